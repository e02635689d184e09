"""The cost of each documented payload and of a late reference over the default shape, and that of `Calibrator`."""

import json
import tempfile
import time
from base64 import b64encode
from datetime import datetime
from pathlib import Path
from statistics import median
from zoneinfo import ZoneInfo

import pandas as pd
import yaml

from stream_blr import Calibrator
from tests.benchmarks.workload import cost_at_exit, events, launch
from tests.events.test_payloads import RECIPES
from tests.support.product import COMMAND, write_config, write_events

REPEATS, SHORT, LONG, FRAME_ROWS, SENSORS = 5, 30_000, 330_000, 1_000_000, 1000


def seconds(event):
    return int(datetime.fromisoformat(event["time"]).timestamp())


def local(event, pattern):
    return datetime.fromisoformat(event["time"]).astimezone(ZoneInfo("Europe/Berlin")).strftime(pattern)


# Each recipe's payload with a y added. Those that take the sensor from a key have it as a field, since a file has none.
PAYLOADS = {
    "Telegraf": lambda e, x: {"name": "air", "tags": {"sensor": e["sensor"]}, "fields": x, "timestamp": seconds(e)},
    "Kafka Connect with a schema": lambda e, x: {
        "sensor": e["sensor"],
        "schema": {"type": "struct"},
        "payload": {"ts": 1000 * seconds(e), **x},
    },
    "An MQTT bridge with base64": lambda e, x: {
        "schema": {"type": "bytes", "optional": False},
        "payload": b64encode(json.dumps({"sensor": e["sensor"], "y": e["y"], **x}).encode()).decode(),
    },
    "ChirpStack 4": lambda e, x: {
        "time": e["time"].replace("Z", ".000000400Z"),
        "deviceInfo": {"devEui": f"a1b2c3d4{e['sensor']}", "deviceName": e["sensor"]},
        "object": x,
    },
    "The Things Stack": lambda e, x: {
        "end_device_ids": {"device_id": e["sensor"]},
        "received_at": e["time"],
        "uplink_message": {"decoded_payload": x},
    },
    "Numbers as text, local times, and a list of events": lambda e, x: {
        "id": e["sensor"],
        "day": local(e, "%d.%m.%Y"),
        "at": local(e, "%H:%M"),
        "values": list(map(str, x.values())),
    },
}


def two_features(count):
    for _, value in events(count, SENSORS):
        event = json.loads(value)
        yield event | {"x": {"pm25": event["x"]["raw"], "rh": event["x"]["rh"]}}


def jobs(folder, count):
    """The arguments of `replay`, by shape."""
    stream = list(two_features(count))
    found = {"The default shape": [write_events(folder / f"default-{count}.jsonl", stream)]}
    for number, (title, _, settings) in enumerate(RECIPES):
        payloads = (PAYLOADS[title](event, event["x"]) | {"y": event["y"]} for event in stream)
        file = write_events(
            folder / f"{number}-{count}.jsonl", ([each] if "list" in title else each for each in payloads)
        )
        found[title] = [file, "--config", write_config(folder / f"{number}.yaml", yaml.safe_load(settings))]
    hours = range(seconds(stream[0]) // 3600, seconds(stream[-1]) // 3600 + 1)
    references = ({"site": f"s{n}", "time": 3600 * hour, "y": 20 + hour % 7} for hour in hours for n in range(SENSORS))
    found["An hourly late reference"] = [
        write_events(folder / f"late-{count}.jsonl", ({**event, "y": None} for event in stream)),
        *("--reference", write_events(folder / f"references-{count}.jsonl", references)),
        *("--config", write_config(folder / "late.yaml", {"reference": {"stamp": "start"}})),
    ]
    return found


def replay_seconds(arguments):
    return cost_at_exit(launch([*COMMAND, "replay", *arguments])).cpu_seconds


def shapes(folder):
    short, long = jobs(folder, SHORT), jobs(folder, LONG)
    rounds = [{name: replay_seconds(long[name]) - replay_seconds(short[name]) for name in long} for _ in range(REPEATS)]
    print("\n| `replay` of | CPU µs per event | Over the default shape |\n|---|---|---|")
    for name in long:
        cost = 1e6 * median(each[name] for each in rounds) / (LONG - SHORT)
        print(f"| {name} | {cost:.1f} | {median(each[name] / each['The default shape'] for each in rounds):.2f}× |")


def frames(folder):
    def files(count):
        rows = [event | event["x"] for event in two_features(count)]
        frame = pd.DataFrame(rows, columns=["sensor", "time", "pm25", "rh", "y"])
        frame.to_csv(file := folder / f"{count}.csv", index=False)
        return frame, [file, "--config", write_config(folder / "frame.yaml", settings)]

    settings = {"input": {"x": ["pm25", "rh"]}}
    (few, short), (frame, long) = files(SHORT), files(FRAME_ROWS)
    Calibrator(settings).process(few)
    rounds = []
    for _ in range(REPEATS):
        started = time.process_time()
        Calibrator(settings).process(frame)
        own = (time.process_time() - started) / FRAME_ROWS
        rounds.append((own, (replay_seconds(long) - replay_seconds(short)) / (FRAME_ROWS - SHORT)))
    own, replay = (1e6 * median(column) for column in zip(*rounds, strict=True))
    ratio = median(own / replay for own, replay in rounds)
    print(f"\nCalibrator.process on {FRAME_ROWS:,} rows: {own:.2f} µs a row,", end=" ")
    print(f"{ratio:.2f}× `replay` of them as CSV ({replay:.1f} µs)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        shapes(Path(scratch))
        frames(Path(scratch))
