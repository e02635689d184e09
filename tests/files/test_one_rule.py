"""The same table and settings mean the same from every kind of source."""

import unicodedata
from datetime import datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.errors import UsageError
from stream_blr.events.decoder import Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.files.typed_cells import as_date_and_clock
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.row_file import RowFile
from tests.support.wire import decoding

STAMPS = [datetime(2026, 3, 1, 22, 30) + timedelta(hours=hours) for hours in range(3)]
SECONDS = [pd.Timestamp(stamp, tz="+01:00").timestamp() for stamp in STAMPS]
MIDNIGHTS = [datetime.combine(stamp, time()) for stamp in STAMPS]


def write_workbook(frame, path):
    book = openpyxl.Workbook()
    for row in [frame.columns, *frame.itertuples(index=False)]:
        book.active.append(list(row))
    book.save(path)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": write_workbook,
}


@pytest.fixture
def readings(tmp_path):
    """Return the times and the y of a table's rows, as read from a kind of source."""

    def read(kind, columns, /, **fields):
        frame, settings = pd.DataFrame({"x": 1.0} | columns), {"input": {"timezone": "+01:00"} | fields}
        if kind == "frame":
            predictions = Calibrator(settings).process(frame)
            return [stamp.timestamp() for stamp in predictions.time], predictions.y.tolist()
        WRITERS[kind](frame, path := tmp_path / f"data.{kind}")
        decoder = ReadingDecoder(Settings(**settings))
        with RowFile(str(path), Settings(**settings).input) as file:
            while not (rows := file.read(5)):
                assert rows is not None
            decoded = decoder.decode(rows.fields(decoder.envelope), Origin.of_rows("data", 0, len(rows), 0)).rows
        return decoded.time.tolist(), decoded.y.tolist()

    return read


SPLIT = {"time": ["day", "clock"]}
TYPED_TIMES = [
    ({"time": STAMPS}, {"time_format": "%d/%m/%Y %H:%M"}),
    ({"time": STAMPS}, {"time_format": "spreadsheet_days"}),
    ({"time": [f"{stamp:%Y-%d-%m %H%M}" for stamp in STAMPS]}, {"time_format": "%Y-%d-%m %H%M"}),
    ({"day": MIDNIGHTS, "clock": [stamp.time() for stamp in STAMPS]}, SPLIT),
    ({"day": MIDNIGHTS, "clock": [stamp.time() for stamp in STAMPS]}, SPLIT | {"time_format": "%d.%m.%Y %H:%M"}),
    ({"day": MIDNIGHTS, "clock": [2230, 2330, 30]}, SPLIT | {"time_format": "%d.%m.%Y %H%M"}),
    ({"day": STAMPS, "clock": STAMPS}, SPLIT),
]


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "frame"])
@pytest.mark.parametrize("transform", [None, "."])
@pytest.mark.parametrize(("columns", "fields"), TYPED_TIMES)
def test_typed_times_mean_the_same_with_and_without_a_transform(readings, kind, transform, columns, fields):
    assert readings(kind, columns | {"y": [1, 2, 3]}, transform=transform, **fields) == (SECONDS, [1, 2, 3])


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "frame"])
@pytest.mark.parametrize("unit", [" µg/m³", "%", "ppb", " C", " °C"])
def test_a_transform_can_compute_with_a_cell_that_has_a_unit(readings, kind, unit):
    columns = {"day": MIDNIGHTS, "at": STAMPS, "lab": [f"{number}{unit}" for number in ("1,5", "2,5", "3")]}
    assert readings(kind, columns, transform="{x, time: .at, y: (.lab * 2)}") == (SECONDS, [3, 5, 6])


@pytest.mark.parametrize("name", ["17a", "12 Elm", "17C", "6.30 PM", "4/B"])
def test_a_transform_is_given_a_name_whole(read, name):
    (event,) = read(f"id,x\n{name},1\n", transform="{sensor: .id, x}")
    assert event["stream-blr:transformed"]["sensor"] == name


@pytest.mark.parametrize(
    ("joined", "meant"),
    [
        ("2026-03-01T00:00:00T10:30:00", "2026-03-01 10:30:00"),
        ("2026-03-01T00:00:00 1899-12-30T10:30:00 EST", "2026-03-01 10:30:00 EST"),
        ("2026-03-01T00:00:00 Europe/Rome", "2026-03-01T00:00:00 Europe/Rome"),
        ("2026-03-01T07:00:00 10:30:00", "2026-03-01T07:00:00 10:30:00"),
    ],
)
def test_a_date_loses_only_a_time_that_its_cell_does_not_mean(joined, meant):
    assert as_date_and_clock(joined) == meant


GIVEN = {"sheet": "Sheet", "columns": ["x", "y"], "delimiter": ",", "encoding": "utf-8", "decimal": "."}
GIVEN |= {"date_order": "day_first", "key_format": "json"}
REFUSED = {
    "csv": {"sheet"},
    "jsonl": {"sheet", "columns", "delimiter", "decimal"},
    "xlsx": {"delimiter", "encoding"},
    "parquet": {"sheet", "delimiter", "encoding"},
    "frame": {"sheet", "delimiter", "encoding", "key_format"},
}


@pytest.mark.parametrize("kind", REFUSED)
@pytest.mark.parametrize("name", GIVEN)
def test_a_setting_applies_or_is_an_error(readings, kind, name):
    if name in REFUSED[kind]:
        with pytest.raises(UsageError, match=rf"to which input\.{name} cannot apply: it \w+"):
            readings(kind, {"y": [2, 3]}, **{name: GIVEN[name]})
    else:
        assert readings(kind, {"y": [2, 3]}, **{name: GIVEN[name]})[1] == [2, 3]


@pytest.mark.parametrize("name", ["sheet", "columns"])
def test_a_topic_refuses_the_settings_of_tables(name):
    with pytest.raises(UsageError, match=rf"the input is a Kafka topic, to which input\.{name} cannot apply"):
        decoding(**{name: GIVEN[name]})


@pytest.mark.parametrize("name", ["delimiter", "encoding", "decimal", "date_order"])
def test_a_topic_says_which_settings_are_left_to_send(name, caplog):
    assert decoding(**{name: GIVEN[name]})([b'{"x": 1, "y": 2.5}']).rows.y.tolist() == [2.5]
    assert f"input.{name} applies to the files that `send` reads" in caplog.text


@pytest.mark.parametrize(("listed", "written"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_site_matches_in_either_form_of_unicode(listed, written):
    times = pd.date_range("2026-03-01", periods=12, freq="h")
    sites = {unicodedata.normalize(listed, "Liège"): ["a"]}
    reference = pd.DataFrame({"time": times, "site": unicodedata.normalize(written, "Liège"), "y": range(12)})
    calibrator = Calibrator({"reference": {"stamp": "start", "sites": sites}})
    predictions = calibrator.process(pd.DataFrame({"time": times, "sensor": "a", "x": range(12)}), reference)
    assert predictions["mean"].iloc[-1] == pytest.approx(11, abs=0.1)
