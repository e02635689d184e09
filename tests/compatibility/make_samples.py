"""Writes the samples of the present format, which between them hold every kind of record. It replaces none."""

import json
from pathlib import Path

import msgspec

from stream_blr.daemon.routing.routed import bundle, encode_events, encode_waited
from stream_blr.engine.engine import Engine
from stream_blr.engine.exports import stored_calibrations
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.record_types import ActivityRecord, HistoryRecord, Imported, SensorRecord
from stream_blr.events.readings import Events, References
from stream_blr.events.tags import Waited
from stream_blr.records import FORMAT, EarlierInput, pack, unpack
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.control import CommandRecord, _Routing, _StateTopic, _Summary
from stream_blr.transport.kafka.markers import Marker
from stream_blr.transport.local.store import open_store
from tests.support import tags
from tests.support.in_process import Partition, decode, plain
from tests.support.product import fleet_events, stream_blr, write_config, write_events

START, SEEN = 1_772_000_000, 130
HISTORY = {"history": {"pairs": 100}}
SETTINGS = {
    "exact": {"model": {"kind": "exact"}, "input": {"serial": "serial"}, **HISTORY},
    "audited": {"input": {"raw": "raw"}, "output": {"audit": True, "tolerance": 2, "thresholds": [20]}, **HISTORY},
    "adaptive": {
        "channels": {"a": {"x": "x", "y": "y", "unit": "ppb"}, "b": {"x": ["x.raw"], "y": "y"}},
        "input": {"family": "family", "site": "site"},
        "model": {"fleet_prior": True, "network": True},
        "output": {"periods": ["1m"]},
    },
    "delayed": {"input": {"delay": {"raw": "3s"}, "carry": ["serial"]}},
    "serviced": {"input": {"mode": {"serviced": "cleaned"}}},
    "late": {"reference": {"stamp": "start", "period_seconds": 4}, **HISTORY},
    "tags": {"input": tags.LONG | {"serial": "serial"}},
}


def write_sample(folder, settings):
    def run(*arguments):
        return stream_blr(*arguments, "--state", "state.db", cwd=folder).stdout

    folder.mkdir(parents=True)
    write_config(folder / "config.yaml", settings)
    events = [each | {"serial": "A", "family": "f", "site": each["sensor"]} for each in fleet_events(SEEN + 10, 2)]
    if "mode" in settings.get("input", {}):
        events[50]["state"] = events[90]["state"] = "cleaned"
    options = ["--windows", "100s/110s"] if "channels" in settings else []
    if "reference" in settings:
        # One sensor's periods wait for their references, and the other's references for their periods.
        def references(site, periods):
            return [{"site": site, "time": START + 4 * period, "y": 15 + period * 7 % 11} for period in periods]

        events, options = [each | {"y": None} for each in events], ["--reference", "references.jsonl"]
        write_events(folder / "references.jsonl", references("s0", range(28)) + references("s1", range(35)))
    if "long" in settings.get("input", {}):
        # The stored state ends within the first reading of a new sensor.
        rows = tags.wide_rows(SEEN, 2)
        last = tags.as_tags([row | {"sensor": "new"} for row in rows[-10:]])
        events = [each | {"serial": "A"} for each in tags.as_tags(rows[:-10])[-(SEEN - 1) :] + last]
    run("replay", write_events(folder / "events.jsonl", events[:SEEN]).name, *options)
    if "history" in settings:
        run("retract", "s0", "--from", str(START + 40), "--until", str(START + 60))
    run("export", "export.json")
    stored, options = (folder / "state.db").read_bytes(), options if "reference" in settings else []
    if options:
        write_events(folder / "references.jsonl", references("s0", range(28, 35)))
    (folder / "predictions.jsonl").write_text(
        run("replay", write_events(folder / "events.jsonl", events).name, *options)
    )
    (folder / "state.db").write_bytes(stored)
    (folder / "state.db.lock").unlink(missing_ok=True)


def kafka_records(folder):
    """Those that only Kafka holds."""

    def stored(name):
        with open_store(folder / name / "state.db") as store:
            return store.read()

    exact = stored("exact")
    kinds = {b"meaning": Meaning, b"sensor:s0": SensorRecord, b"watch:s0": ActivityRecord, b"history:s0": HistoryRecord}
    imported = Imported(*(unpack(key, exact[key], kind) for key, kind in kinds.items()), [(40.0, 60.0)])
    summary = Engine(Settings(**SETTINGS["adaptive"]), stored("adaptive")).post_summaries()["a"]
    stations = Engine(Settings(**SETTINGS["adaptive"]), stored("adaptive")).post_stations()["a"].entries
    contents = {
        b"marker:input:0": Marker("sensor-events", "id-1", 42, "id-2", 3, event=5, rejected_until=44),
        b"routing:0": _Routing(True),
        b"state-topic": _StateTopic("id-3", 6),
        b"earlier-input": EarlierInput("sensor-events", 2),
        b"reset:s0": CommandRecord(),
        b"import:s0": CommandRecord(pack(b"s0", imported)),
        b"retract@a@0:s0": CommandRecord(retract=(40.0, 60.0), channel="a"),
        b"summary:0:a": _Summary(msgspec.msgpack.encode(summary)),
        b"stations:0:a": _Summary(msgspec.msgpack.encode({name: each.to_record() for name, each in stations.items()})),
    }
    event = {"sensor": "s0", "time": 60, "x": {"raw": 1.5}, "y": 2, "family": "f", "site": "park"}
    reference = References.of(1, sensor="s0", time=3600, y=2.5, y_variance=0.25, channel="a")
    routed = Events.interleaved(decode(event, **SETTINGS["adaptive"]).rows, reference, [2])
    records = {key.decode(): pack(key, content) for key, content in contents.items()}
    tag = decode({"sensor": "s0", "time": 60, "tag": "raw", "value": 1.5}, **SETTINGS["tags"]).rows
    records |= {"routed-tag": next(bundle(encode_events(Events.of_readings(tag))[1], 10**6))}
    records |= {"routed-waited": encode_waited(Waited(1.5))}
    return records | {"routed": next(bundle(encode_events(routed)[1], 10**6))}


def with_recent_pairs():
    """A partition whose calibrations, as on Kafka, have yet to learn their latest pairs, and what they then are."""
    partition = Partition(storage="topic")
    for event in fleet_events(SEEN, 2):
        partition.feed(event)
        partition.checkpoint()
    records = {key.decode(): record.hex() for key, record in partition.stored.items()}
    return {"records": records, "calibrations": plain(list(stored_calibrations(partition.stored, None, False)))}


def with_tags_on_a_topic():
    """A partition that has had half of some tags, as on Kafka, and what it predicts for the rest."""
    partition, events = Partition(storage="topic", input=tags.LONG), tags.as_tags(tags.wide_rows(SEEN, 2))
    partition.feed(*events[: len(events) // 2])
    partition.checkpoint()
    records, rest = {key.decode(): record.hex() for key, record in partition.stored.items()}, events[len(events) // 2 :]
    means = [each["mean"] for each in partition.feed(*rest)]
    return {"settings": {"input": tags.LONG}, "records": records, "events": rest, "means": means}


if __name__ == "__main__":
    samples = Path(__file__).parent / f"format-{FORMAT}"
    for name, sections in SETTINGS.items():
        write_sample(samples / name, sections)
    spelt = {key: value.hex() for key, value in kafka_records(samples).items()}
    (samples / "kafka.json").write_text(json.dumps(spelt, indent=1) + "\n")
    (samples / "recent-pairs.json").write_text(json.dumps(with_recent_pairs(), indent=1) + "\n")
    (samples / "topic-tags.json").write_text(json.dumps(with_tags_on_a_topic()) + "\n")
