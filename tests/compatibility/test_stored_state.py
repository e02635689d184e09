"""State that a release stored must open in every later one. Add a folder for a new format; never change one."""

import copy
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest

from stream_blr.daemon.routing.routed import decode_routed
from stream_blr.engine.exports import stored_calibrations
from stream_blr.engine.priors import Board, Summary
from stream_blr.engine.state.keys import KINDS
from stream_blr.engine.state.record_types import ActivityRecord, Imported
from stream_blr.events.readings import Source
from stream_blr.records import FORMAT, EarlierInput, unpack
from stream_blr.transport.kafka.control import CommandRecord, _Routing, _StateTopic, _Summary
from stream_blr.transport.kafka.markers import Marker
from tests.support.in_process import Partition, listed, plain
from tests.support.product import json_lines, stream_blr

HERE = Path(__file__).parent
SAMPLES = sorted(path.parent for path in HERE.glob("format-*/*/state.db"))


def flat(value):
    if isinstance(value, dict):
        return [leaf for item in sorted(value.items()) for leaf in flat(list(item))]
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, list) else [value]


def assert_close(found, expected):
    """Later releases may add fields."""
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        close = [pytest.approx(leaf, rel=1e-7) if isinstance(leaf, float) else leaf for leaf in flat(other)]
        assert flat({name: one[name] for name in other}) == close


def assert_continues(found, expected, may_differ, exact=("sensor", "time", "x", "y", "n", "source")):
    """Where today's release does better, its numbers come from the same calibration, and so are near the old ones."""
    for one, other in zip(found, expected, strict=True):
        if not may_differ(other):
            assert_close([one], [other])
            continue
        assert_close([one], [{name: other[name] for name in exact}])
        if other["mean"] is not None:
            assert one["mean"] == pytest.approx(other["mean"], abs=0.1 * other["std"])
            assert one["std"] == pytest.approx(other["std"], rel=0.15)


def has_fleet_prior(record):
    """It is derived anew, at other moments, and its interval has changed since format 2."""
    return "fleet_prior" in record["flags"]


def as_format_2_showed(calibrations):
    """Its adaptive rows lacked the pool with which they now end, and its plateaus the unrest. Both start at zero."""

    def without_last_zeros(row):
        return np.trim_zeros(row, "b")

    shown = copy.deepcopy(calibrations)
    for each in shown:
        each["state"] = without_last_zeros(each["state"])
        if each.get("rests"):
            each["rests"] = without_last_zeros(each["rests"])
        if each.get("history"):
            each["history"]["base"] = without_last_zeros(each["history"]["base"])
    return shown


def as_format_1_showed(calibrations):
    """Its rows were laid out differently, its coefficients held the correction, and warming up it showed none."""
    return [
        {name: value for name, value in each.items() if name != "state"}
        | {
            "coefficients": {
                k: c["value"] + each.get("correction", {}).get(k, 0) for k, c in each["coefficients"].items()
            }
        }
        if each["n"] >= 12
        else {name: each[name] for name in ("sensor", "model", "features", "serial", "n", "last_learned")}
        for each in calibrations
    ]


def test_the_present_format_has_a_sample_of_every_kind_of_record():
    on_a_topic = json.loads((HERE / f"format-{FORMAT}/topic-tags.json").read_text())["records"]
    kinds = {key.partition(":")[0] for key in on_a_topic}
    for sample in (path for path in SAMPLES if path.parent.name == f"format-{FORMAT}"):
        with closing(sqlite3.connect(f"file:{sample / 'state.db'}?immutable=1", uri=True)) as database:
            keys = (key.decode() for (key,) in database.execute("select key from records"))
            kinds |= {re.match(r"(channel:\w+:)?(marker:\w+|[\w-]+)", key)[2] for key in keys}
    written = (name for name, kind in KINDS.items() if kind.is_written)
    assert kinds == {*written, "meaning", "marker:file", "marker:rows", "marker:windows"}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_sample_opens_whole_and_continues(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "sample")

    def run(*arguments):
        return stream_blr(*arguments, cwd=folder).stdout

    shown = {"format-1": as_format_1_showed, "format-2": as_format_2_showed}.get(sample.parent.name, list)
    exported = shown(json.loads((folder / "export.json").read_text())["calibrations"])
    run("import", "export.json", "--state", "imported.db")
    for state in ("state.db", "imported.db"):
        assert_close(shown(json.loads(run("export", "--state", state))["calibrations"]), exported)
    # The state has seen the start of these events, and holds periods that wait for these references.
    references = ["--reference", "references.jsonl"] if (folder / "references.jsonl").exists() else []
    continued = json_lines(run("replay", "events.jsonl", "--state", "state.db", *references))
    expected = json_lines((folder / "predictions.jsonl").read_text())
    # The adaptive model has changed since format 1. Since format 2, a period's uneven readings are weighted by time.
    has_changed = sample.name in {"format-1": ("adaptive", "late"), "format-2": ("late",)}.get(sample.parent.name, ())
    assert_continues(continued, expected, lambda each: has_changed or has_fleet_prior(each))


@pytest.mark.parametrize("origin", ["state file", "export"])
def test_format_2_with_every_feature_on_continues_as_that_release_did(origin, tmp_path):
    folder = shutil.copytree(HERE / "format-2" / "combined", tmp_path / "sample")
    events, state, suffix = "events.jsonl", "state.db", ""
    if origin == "export":
        events, state, suffix = "later-events.jsonl", "imported.db", "-after-import"
        stream_blr("import", "export.json", "--state", state, cwd=folder)
    options = "--state", state, "--reference", "references.jsonl", "--periods", "found.jsonl"
    predictions = json_lines(stream_blr("replay", events, *options, cwd=folder).stdout)
    expected = json_lines((folder / f"predictions{suffix}.jsonl").read_text())
    assert_continues(predictions, expected, has_fleet_prior)
    # A mean's interval is worked out in another way now, and that of an open period from less than it was.
    means = (json_lines((folder / name).read_text()) for name in ("found.jsonl", f"means{suffix}.jsonl"))
    assert_continues(*means, lambda _: True, exact=("sensor", "channel", "start", "count", "completeness", "flags"))
    assert {each["channel"] for each in predictions if "fleet_prior" in each["flags"]} == {"late", "own"}


def kafka_records(version):
    stored = json.loads((HERE / f"format-{version}" / "kafka.json").read_text())
    records = {key.encode(): bytes.fromhex(value) for key, value in stored.items()}
    return records, lambda key, kind: unpack(key, records[key], kind)


def test_the_records_that_only_kafka_holds_open_from_format_1():
    records, read = kafka_records(1)
    assert read(b"marker:input:0", Marker) == Marker("sensor-events", "id-1", 42, "id-2", 3)
    assert (read(b"routing:0", _Routing).routed, read(b"state-topic", _StateTopic).id) == (True, "id-3")
    assert read(b"reset:s0", CommandRecord) == CommandRecord()
    imported = unpack(b"s0", read(b"import:s0", CommandRecord).calibration, Imported)
    assert (imported.meaning.model["kind"], imported.record.layout.names) == ("exact", ("raw", "rh"))
    routed, _ = decode_routed([(0, records[key]) for key in (b"reading", b"reference")], "t", False)
    assert listed(routed.readings) + listed(routed.references) == [
        ("s0", 60, ("list", ("x[0]",)), (1.5,), 2, "A", Source("t", 1, 2, 3)),
        ("s0", 3600, None, (), 2.5, None, Source("", 0, 0, 0)),
    ]
    assert (next(routed.readings.originals()), routed.references.y_variance[0]) == (b"{}", 0.25)


def test_the_records_that_only_kafka_holds_open_from_format_2():
    records, read = kafka_records(2)
    assert read(b"marker:input:0", Marker) == Marker("sensor-events", "id-1", 42, "id-2", 3, 5, 44)
    assert (read(b"routing:0", _Routing).routed, read(b"state-topic", _StateTopic)) == (True, _StateTopic("id-3", 6))
    assert read(b"earlier-input", EarlierInput) == EarlierInput("sensor-events", 2)
    assert (read(b"reset:s0", CommandRecord), read(b"retract@a@0:s0", CommandRecord)) == (
        CommandRecord(),
        CommandRecord(retract=(40, 60), channel="a"),
    )
    imported = unpack(b"s0", read(b"import:s0", CommandRecord).calibration, Imported)
    assert imported.activity and imported.history and (imported.record.serial, imported.retracted) == ("A", [(40, 60)])
    (board := Board()).post({0: msgspec.msgpack.decode(read(b"summary:0:a", _Summary).content, type=Summary)})
    assert {key: prior.numbers.sites for key, prior in board.priors.items()} == {(("intercept", "raw", "rh"), "f"): 2}
    (readings, references), _ = decode_routed([(0, records[b"routed"])], "t", False)
    columns = readings.channel, readings.time, readings.y, readings.family, readings.site
    assert list(zip(*columns, strict=True)) == [("a", 60, 2, "f", "park"), ("b", 60, 2, "f", "park")]
    columns = references.channel, references.time, references.y, references.position
    assert list(zip(*columns, strict=True)) == [("a", 3600, 2.5, 2)]


def test_pairs_that_format_3_stored_in_place_of_a_state_are_learned():
    sample = json.loads((HERE / "format-3/recent-pairs.json").read_text())
    records = {key.encode(): bytes.fromhex(value) for key, value in sample["records"].items()}
    assert unpack(b"watch:s1", records[b"watch:s1"], ActivityRecord).recent_pairs
    assert_close(plain(list(stored_calibrations(records, None, False))), sample["calibrations"])


def test_tags_that_format_3_stored_on_a_topic_go_on():
    sample = json.loads((HERE / "format-3/topic-tags.json").read_text())
    records = {key.encode(): bytes.fromhex(value) for key, value in sample["records"].items()}
    partition = Partition(records, storage="topic", **sample["settings"])
    assert not partition.engine.obsolete_records
    assert_close(partition.feed(*sample["events"]), [{"mean": mean} for mean in sample["means"]])
