"""What each documented payload, feature and format costs over the default. Name parts to run only those."""

import json
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import closing, suppress
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from statistics import median
from zoneinfo import ZoneInfo

import pandas as pd
import yaml

from stream_blr import Calibrator
from tests.benchmarks.pipeline_speed import LONG, SHORT, compare
from tests.benchmarks.workload import (
    OURS,
    TAG_SETTINGS,
    Bench,
    Load,
    cost_at_exit,
    events,
    launch,
    peak_bytes,
    tags_of,
    write_csv,
)
from tests.events.test_payloads import RECIPES
from tests.support import serializers, services
from tests.support.broker import Broker
from tests.support.product import COMMAND, write_config, write_events

REPEATS, FRAME_ROWS, SENSORS = 5, 1_000_000, 1000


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
    return cost_at_exit(launch([*COMMAND, "replay", *arguments]))


def show_ratios(costs):
    """Each is a cost in seconds for each round, and the first is the base."""
    base = next(iter(costs.values()))
    for name, own in costs.items():
        ratio = median(one / other for one, other in zip(own, base, strict=True))
        print(f"{name}: {1e6 * median(own):.1f} µs an event, {ratio:.2f}×", flush=True)


def replays(short, long, events_between=LONG - SHORT, repeats=REPEATS):
    rounds = [{name: replay_seconds(long[name]) - replay_seconds(short[name]) for name in long} for _ in range(repeats)]
    show_ratios({f"replay, {name}": [each[name] / events_between for each in rounds] for name in long})


def shapes(folder):
    replays(jobs(folder, SHORT), jobs(folder, LONG))


def channels(folder):
    def channel_jobs(count):
        devices = (e | {"a": e["x"], "b": e["x"], "c": e["x"], "x": None} for e in two_features(count))
        file = write_events(folder / f"devices-{count}.jsonl", devices)
        sections = {title: {name: {"x": name, "y": "y"} for name in title} for title in ("a", "abc")}
        return {
            f"{len(own)} channel(s)": [file, "--config", write_config(folder / f"{title}.yaml", {"channels": own})]
            for title, own in sections.items()
        }

    replays(channel_jobs(SHORT), channel_jobs(LONG))


def answers(folder):
    """What the audit, a tolerance and thresholds each add, where every reading has a y and where none has."""
    asked = {"neither": {}, "a tolerance": {"tolerance": 2}, "two thresholds": {"thresholds": [15, 35]}}
    configs = {
        name: write_config(folder / f"{number}.yaml", {"input": {"raw": "pm25"}, "output": output})
        for number, (name, output) in enumerate(asked.items())
    }
    audit = folder / "audit.jsonl"

    def answer_jobs(count, pairs):
        stream = (event | {"y": None} if number >= pairs else event for number, event in enumerate(two_features(count)))
        file = write_events(folder / f"answers-{count}.jsonl", stream)
        found = {name: [file, "--config", config] for name, config in configs.items()}
        return found | {"the audit": [*found["neither"], "--audit", audit]}

    for title, pairs in (("Every reading has a y", LONG), ("The reference has left", SHORT)):
        print(title)
        short, long = answer_jobs(SHORT, pairs), answer_jobs(LONG, pairs)
        replays(short, long, repeats=3)
        sizes = []
        for job in (short, long):
            replay_seconds(job["the audit"])
            sizes.append(audit.stat().st_size)
        print(f"The audit writes {(sizes[1] - sizes[0]) / (LONG - SHORT):,.0f} bytes an event", flush=True)


def audit_on_kafka(folder):
    cases = {"no audit": {}, "the audit": {"output": {"audit": True}}}
    with Broker() as broker:
        bench = Bench(broker.address, folder)

        def measure(name, count):
            return bench.run(OURS, count, Load(), **cases[name]).discard().cpu_seconds

        show_ratios({f"run, {name}": [cost / 1e6] for name, cost in compare(cases, measure).items()})


def tags(folder):
    """As many messages either way: each is a whole event, or one of a reading's three tags, each with its own stamp."""
    config = "--config", write_config(folder / "tags.yaml", {"input": TAG_SETTINGS})

    def in_order(count):
        return {
            "plain events": [write_events(folder / f"plain-{count}.jsonl", two_features(count))],
            "tags": [write_events(folder / f"tags-{count}.jsonl", tags_of(count, SENSORS)), *config],
        }

    def out_of_order(count):
        newest_first = [*two_features(count)][::-1]
        by_tag = sorted(tags_of(count, SENSORS), key=itemgetter("tag"))
        return {
            "plain events that must be sorted": [write_events(folder / f"plain-{count}.jsonl", newest_first)],
            "tags that must be sorted": [write_events(folder / f"tags-{count}.jsonl", by_tag), *config],
        }

    for files in (in_order, out_of_order):
        replays(files(SHORT), files(LONG))


def tags_on_kafka(folder):
    cases = {
        "plain events": (Load(), {}),
        "tags keyed by sensor": (Load(as_tags=True), {"input": TAG_SETTINGS | {"repartition": False}}),
        "plain events, routed": (Load(), {"input": {"repartition": True}}),
        "tags, routed": (Load(as_tags=True), {"input": TAG_SETTINGS}),
    }
    with Broker() as broker:
        bench = Bench(broker.address, folder)

        def measure(name, count):
            return bench.run(OURS, count, cases[name][0], **cases[name][1]).discard().cpu_seconds

        show_ratios({f"run, {name}": [cost / 1e6] for name, cost in compare(cases, measure).items()})


def prior(folder, sensors=100_000, rounds=30):
    """Nine units in ten never have a reference. The others pass the pairs at which they join the prior."""

    def prior_jobs(count):
        with (file := folder / f"fleet-{count}.jsonl").open("wb") as lines:
            for number, (_, value) in enumerate(events(count, sensors)):
                lines.write(value.partition(b',"y"')[0] + b"}\n" if number % 10 else value + b"\n")
        settings = {
            is_on: write_config(folder / f"{is_on}.yaml", {"model": {"fleet_prior": is_on}}) for is_on in (False, True)
        }
        return {
            f"{sensors:,} sensors, fleet_prior {is_on}": [file, "--config", each] for is_on, each in settings.items()
        }

    # The difference is taken once the prior is in use.
    replays(prior_jobs(rounds * sensors), prior_jobs(2 * rounds * sensors), rounds * sensors, repeats=3)


def formats(folder):
    with Broker() as broker, closing(services.Registry()) as registry:
        bench, known = Bench(broker.address, folder), {"schema_registry": {"url": registry.url}}

        def written_by(write):
            def encode(event):
                return write({"time": seconds(event), "x": {k: event["x"][k] for k in ("raw", "rh")}, "y": event["y"]})

            return Load(encode=encode)

        plain = written_by(lambda event: json.dumps(event).encode())
        cases = {"plain JSON": (plain, {}), "a jq transform": (plain, {"input": {"transform": "{time, x, y}"}})}
        for kind in ("json", "avro", "protobuf"):
            cases[f"framed {kind}"] = (
                written_by(serializers.serializer(kind, registry)),
                known | {"input": {"format": kind}},
            )
        cases["Avro output"] = plain, known | {"output": {"format": "avro"}}

        def measure(name, count):
            return bench.run(OURS, count, cases[name][0], **cases[name][1]).discard().cpu_seconds

        show_ratios({f"run, {name}": [cost / 1e6] for name, cost in compare(cases, measure).items()})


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


def memory(folder):
    def peak_megabytes(*arguments):
        process, peak = launch([*COMMAND, "replay", *arguments]), 0
        while process.poll() is None:
            with suppress(TypeError):  # a process that has just ended has no figure
                peak = peak_bytes(process)
            time.sleep(0.05)
        assert process.returncode == 0
        return peak / 1e6

    config = write_config(folder / "memory.yaml", {"input": {"x": ["raw", "rh", "temp"]}})
    for count in (FRAME_ROWS, 10 * FRAME_ROWS):
        file = write_csv(folder / "rows.csv", count)
        for options in ([], ["--hindsight"]):
            peak = peak_megabytes(file, "--config", config, *options)
            print(f"{' '.join(['replay', *options])} of {count:,} rows: {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    every_part = shapes, frames, channels, answers, audit_on_kafka, tags, tags_on_kafka, prior, formats, memory
    parts = {part.__name__: part for part in every_part}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[chosen](Path(scratch))
