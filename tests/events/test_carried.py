"""Carried fields reach every output as text, by every way."""

import csv
import io
import json

import fastavro
import pandas as pd
import pytest
from pydantic import ValidationError

from stream_blr import Calibrator
from stream_blr.daemon.routing.routed import bundle, decode_routed, encode_events
from stream_blr.engine.engine import Engine
from stream_blr.events.predictions import as_records
from stream_blr.events.readings import Events
from stream_blr.formats.avro_writer import AvroWriter
from stream_blr.outputs.table import PREDICTIONS
from stream_blr.settings.schema import Settings
from tests.support.in_process import Partition, decode
from tests.support.product import json_lines, stream_blr, write_config

START, LONG_ID = 1_772_000_000, 123456789012345678901234567
CARRY = {"carry": ["asset", "at.lat"]}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("007", "007"),
        (" é ", " é "),
        ("", ""),
        (LONG_ID, str(LONG_ID)),
        (7.0, "7"),
        (-0.25, "-0.25"),
        (True, "true"),
        ({"a": [1]}, '{"a":[1]}'),
        (None, None),
        ("é" * 512, "é" * 512),
    ],
)
def test_every_value_becomes_text(value, text):
    found = Partition(input=CARRY).feed({"x": 1, "asset": value, "at": {"lat": 45.07}}, {"x": 1, "asset": 1})
    assert [each["carried"] for each in found] == [{"asset": text, "at.lat": "45.07"}, {"asset": "1", "at.lat": None}]


@pytest.mark.parametrize(("value", "reason"), [("é" * 513, "too_large"), ([0] * 600, "too_large"), (1e17, "bad_value")])
def test_a_value_that_cannot_be_carried_whole_rejects_its_event(value, reason):
    partition = Partition(input=CARRY)
    assert len(partition.feed({"x": 1, "asset": value}, {"x": 1})) == 1
    assert partition.reasons == [reason] and "'asset'" in partition.rejections[0]["message"]


@pytest.mark.parametrize("carry", [["a", "a"], [f"f{number}" for number in range(33)]])
def test_the_list_is_checked(carry):
    with pytest.raises(ValidationError, match="carry"):
        Settings(input={"carry": carry})


def test_nothing_changes_without_the_setting():
    assert "carried" not in Partition().feed({"x": 1, "asset": "007"})[0]
    assert "carried" not in PREDICTIONS.avro_schema(Settings())
    assert "carried" not in Calibrator().process(pd.DataFrame({"x": [1]}))


def test_through_the_router_to_avro():
    settings = Settings(input=CARRY)
    readings = decode({"x": 1, "asset": "007"}, input=CARRY).rows
    routed, _ = decode_routed(enumerate(bundle(encode_events(Events.of_readings(readings))[1], 10**6)), "", False)
    records, schema = as_records(Engine(settings).process(routed).predictions, "m"), PREDICTIONS.avro_schema(settings)
    (body,) = AvroWriter(schema, PREDICTIONS.schema_fields(settings), b"").encode(records)
    read = fastavro.schemaless_reader(io.BytesIO(body), json.loads(schema))
    assert read["carried"] == {"asset": "007", "at.lat": None}
    # A consumer with the schema from before the setting still reads it.
    old_schema = json.loads(PREDICTIONS.avro_schema(Settings()))
    assert fastavro.schemaless_reader(io.BytesIO(body), json.loads(schema), old_schema)["x"] == 1


@pytest.mark.parametrize("options", [[], ["--hindsight"]])
@pytest.mark.parametrize("more", [{}, {"transform": "."}], ids=["plain", "transform"])
def test_a_table_that_is_sorted_keeps_each_rows_text(tmp_path, options, more):
    assets = ["007", str(LONG_ID), "=1+1", "-71.1", "@a,b", ""] * 5
    rows = [[START - 60 * row, row, 2 * row, asset] for row, asset in enumerate(assets)]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["time", "raw", "y", "device"], *rows])
    # Were it not carried, a column `device` with several values would be an ambiguity.
    settings = {"input": {"carry": "device"} | more, "channels": {"a": {"x": "raw", "y": "y"}}}
    write_config(tmp_path / "config.yaml", settings)
    expected = [{"device": asset or None} for asset in assets]

    found = json_lines(stream_blr("replay", "in.csv", *options, cwd=tmp_path).stdout)
    assert [each["carried"] for each in found] == expected
    assert found[0]["n"] > found[-1]["n"] or options  # The last row was learned first.
    written = stream_blr("replay", "in.csv", "--format", "csv", *options, cwd=tmp_path).stdout
    header, *table = csv.reader(io.StringIO(written))
    assert header[-2:] == ["channel", "carried"]
    assert [json.loads(row[-1]) for row in table] == expected


def test_frames():
    time = pd.date_range("2026-03-01", periods=3, freq="min", tz="UTC")
    frame = pd.DataFrame({"time": time, "x": 1.5, "asset": "007", "id": 2**63 - 1, "line": [7, None, 7]})
    found = Calibrator({"input": {"carry": ["asset", "id", "line"]}}).process(frame)["carried"]
    assert found[0] == {"asset": "007", "id": str(2**63 - 1), "line": "7"} and found[0] is not found[2]
    assert found[1]["line"] is None and found.str["asset"].tolist() == ["007"] * 3
    found = Calibrator({"input": {"carry": ["time", "x"]}}).process(frame)["carried"]
    assert found[1] == {"time": "2026-03-01T00:01:00Z", "x": "1.5"}
