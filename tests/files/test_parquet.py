import io
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_blr.errors import DamagedFile, Failure
from stream_blr.transport.local import parquet as parquet_module
from stream_blr.transport.local.bookmark import Bookmark
from tests.support.product import fleet_events, json_lines, stream_blr, write_config

MOMENTS = [datetime(2026, 3, 1), datetime(2026, 3, 1, 1)]
HOURS = ["2026-03-01T00:00:00Z", "2026-03-01T01:00:00Z"]


def parquet(table):
    pq.write_table(pa.table(table), saved := io.BytesIO(), row_group_size=3)
    return saved.getvalue()


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timestamps_without_a_zone_are_local(read, unit):
    def times(zone):
        content = parquet({"Time": pa.array(MOMENTS, pa.timestamp(unit, zone)), "x": [1, 2]})
        return read.column("time", content, timezone="-01:00", time_format="%d/%m/%Y")

    assert times("Asia/Tokyo") == HOURS
    assert times(None) == ["2026-03-01T01:00:00Z", "2026-03-01T02:00:00Z"]


@pytest.mark.parametrize(
    "columns",
    [
        {"day": [date(2026, 3, 1)] * 2, "clock": pa.array([time(0), time(1)], pa.time64("ns"))},
        {"day": MOMENTS[:1] * 2, "clock": [timedelta(0), timedelta(hours=1)]},
        {"day": ["1 March 2026", "1 March 2026 1:00"]},
    ],
)
def test_dates_and_clocks(read, columns):
    assert read.column("day", parquet({"x": [1, 2], **columns}), time=list(columns)) == HOURS


def test_the_repeated_hour_is_told_apart_across_batches(read, monkeypatch):
    monkeypatch.setattr(parquet_module, "_ROWS_AT_ONCE", 7)
    times = pd.date_range("2026-10-23T12:00Z", periods=100, freq="30min")
    content = parquet({"time": times.tz_convert("Europe/Rome").tz_localize(None), "x": [1] * 100})
    assert read.column("time", content, timezone="Europe/Rome") == list(times.strftime("%Y-%m-%dT%H:%M:%SZ"))


def test_each_type_of_column(read):
    columns = {
        "sensor": pa.array(["a", "b"]).dictionary_encode(),
        "PM2.5": pa.array([14.1, float("nan")], pa.float32()),
        "count": [None, 3],
        "price": [Decimal("1.25"), Decimal(2**70)],
        "air": [{"rh": 40.5}, None],
        "bins": [[1, 2], [3]],
        "tags": pa.array([[("t", 5)], []], pa.map_(pa.string(), pa.int8())),
        "text": ["12,5", "n/a"],
    }
    events = read(parquet(columns), x=["PM2.5", "count", "price", "air.rh", "bins.1", "tags.t", "text"])
    assert [list(event.values()) for event in events] == [
        [14.1, None, 1.25, 40.5, 2, 5, 12.5, "a"],
        [None, 3, 2**70, None, None, None, None, "b"],
    ]


@pytest.mark.parametrize("name", [None, "stamp"])
def test_a_pandas_index_of_timestamps_is_the_time(read, name):
    assert read.column("time", parquet(pd.DataFrame({"x": 1}, pd.DatetimeIndex(MOMENTS, name=name)))) == HOURS


def test_a_transform_gets_each_row_as_an_object(read):
    content = parquet({"at": MOMENTS[:1], "a": [1.5], "b": [2]})
    events = read(content, transform='{time: .at, sensor: "a", x: .a}, {time: .at, sensor: "b", x: .b}')
    assert [list(event["stream-blr:transformed"].values()) for event in events] == [
        [HOURS[0], "a", 1.5],
        [HOURS[0], "b", 2],
    ]


def test_a_transform_finds_its_columns_in_any_case_and_spacing(read):
    events = read(parquet({"Raw PM": [1.5], "REF": ["2"]}), transform='{x: .["raw pm"], y: .ref}')
    assert [event["stream-blr:transformed"] for event in events] == [{"x": 1.5, "y": 2}]


def test_a_bookmark_knows_a_grown_file_and_a_changed_one(read):
    markers = {}

    def skipped(values):
        with read.open(parquet({"x": values})) as file:
            raw, bookmark = file.read(1).raw, Bookmark(markers, "f")
        bookmark.identify(raw[0], resume=True)
        count = bookmark.advance(raw)
        markers.update(bookmark.changes())
        return count

    assert [skipped([1, 2, 3]), skipped([1, 2, 3, 4])] == [0, 3]
    with pytest.raises(Failure, match="have changed"):
        skipped([1, 2, 9, 4])


def test_damage_and_the_missing_extra_are_named(read, monkeypatch):
    content = parquet({"x": [1, 2]})
    assert read(parquet({"x": pa.array([], pa.int8())})) == []
    for damaged in content[:-20], content[:5] + bytes(20) + content[25:]:
        with pytest.raises(DamagedFile, match="Parquet file that is damaged"):
            read(damaged)
    assert "input.sheet cannot apply" in read.refusal(content, sheet="Lab")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "the extra `parquet`" in read.refusal(content)


@pytest.mark.slow
def test_replay_sorts_and_resumes_alike_from_csv_parquet_and_a_workbook(tmp_path):
    frame = pd.DataFrame([event | event["x"] for event in fleet_events(90, sensors=2)]).drop(columns="x")
    frame = frame.assign(time=pd.date_range("2026-03-01", periods=90, freq="h")).round({"raw": 4, "rh": 4, "y": 4})
    config = write_config(tmp_path / "settings.yaml", {"input": {"x": ["raw", "rh"]}})
    found = []
    for suffix, write in {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}.items():
        path, predictions = tmp_path / f"in.{suffix}", []
        for rows in frame[:60][::-1], pd.concat([frame[:60][::-1], frame[60:]]):
            getattr(rows, write)(path, index=False)
            done = stream_blr("replay", path, "--config", config, "--state", tmp_path / f"{suffix}.db")
            predictions += [each | {"source": each["source"]["offset"]} for each in json_lines(done.stdout)]
        found.append(predictions)
    assert len(found[0]) == 90 and found[0] == found[1] == found[2]


def test_an_unused_column_is_read_on_demand_in_any_run(read, monkeypatch):
    monkeypatch.setattr(parquet_module, "_ROWS_AT_ONCE", 4)
    with read.open(parquet({"x": [1] * 10, "unit": list("abcdefghij")})) as file:
        runs = [file.read(1) for _ in range(3)]
        assert ["".join(runs[at].all_columns.column("unit")) for at in (1, 2, 0)] == ["efgh", "ij", "abcd"]
