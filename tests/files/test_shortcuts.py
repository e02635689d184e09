"""Each quick way through a column or a file gives what the plain way does."""

import json
import random
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from stream_blr.events.decoder import Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.files.numbers import NumberReader
from stream_blr.formats.times import TimeParser, to_datetimes
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.row_file import RowFile


def test_a_column_of_numbers_has_the_bits_that_python_reads():
    draw = random.Random(0)
    long = [f"{draw.getrandbits(70)}.{draw.getrandbits(40)}e{draw.randint(-340, 280)}" for _ in range(2000)]
    whole = [str(draw.getrandbits(draw.randint(50, 70))) for _ in range(2000)]
    for cells in (long, whole, ["-0", "1"], ["1", "-0 "], ["-0.0", "-0e1"], ["007", "+1", "1.", ".5"]):
        found = NumberReader(".", [], ",").read_column(cells, ".")
        assert list(map(float.hex, found)) == [float(cell).hex() for cell in cells]


@pytest.mark.parametrize("cell", ["1,2", "true", "[1]", '"1"', "1e999", "1]"])
def test_what_only_json_could_read_is_no_number(cell):
    assert NumberReader(".", [], ";").read_column(["3", "", cell], ".") == [3, None, cell]


def test_times_of_unequal_length_are_not_read_as_one_block():
    times = TimeParser(Settings().input, "input")
    first = "2026-03-01T10:00:00Z"
    for others in ([first[:-1], "Z" + first], [first + "\n" + first, ""], [first, 5]):
        found = times.parse_usual([first, *others])
        assert np.isnan(found[-1])


def test_repeated_times_are_each_written():
    seconds = [5.0, 5.0, 7.5, 5.0, -1.0, -1.0]
    assert list(to_datetimes(np.array(seconds))) == [datetime.fromtimestamp(each, UTC) for each in seconds]


def times_by(path, way, **fields):
    settings = Settings(input=fields)
    with RowFile(str(path), settings.input) as file:
        return np.concatenate(list(map(ReadingDecoder(settings).times, getattr(file, way)())))


@pytest.mark.parametrize("odd", ["", "oops", '[{"time": 1}, {"time": 2}]', '{"time": 1}, {"time": 2}', "7", '{"a": ['])
def test_a_skim_of_json_sees_the_times_of_a_scan(odd, tmp_path):
    lines = [json.dumps({"time": time, "x": 1}) for time in (10, 30, 20)]
    (path := tmp_path / "a.jsonl").write_text("\n".join([*lines[:2], odd, lines[2], "]}" * odd.endswith("["), ""]))
    found = times_by(path, "skim")
    np.testing.assert_array_equal(found, times_by(path, "scan"))
    assert found[found >= 10].tolist() == [10, 30, 20]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_skim_places_each_sensors_repeated_hour(suffix, tmp_path):
    true = pd.date_range("2025-10-25 23:00", periods=9, freq="30min", tz="UTC").repeat(2)
    local = true.tz_convert("Europe/Berlin").tz_localize(None)
    frame = pd.DataFrame({"sensor": ["a", "b"] * 9, "time": local, "x": 1.5})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"a.{suffix}", index=False)
    assert times_by(path, "skim", timezone="Europe/Berlin").tolist() == [each.timestamp() for each in true]


def test_a_short_row_and_a_long_one_do_not_pass_for_two_whole_ones(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,time,y\n1,10,1\n1,20,1\n1,30\n1,40,1,1\n1,50,1\n")
    with RowFile(str(path), Settings().input) as file:
        (fields,) = file.skim()
    assert fields.column("time") == ["10", "20", None, None, "50"] and list(fields.problems) == [2, 3]


def test_a_damaged_byte_in_a_number_or_a_name_costs_only_its_row(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"sensor,x,y\na,1,1\na,\xff,1\n\xff,1,1\na,2,1\n")
    settings = Settings(input={"encoding": "utf-8"})
    decoder = ReadingDecoder(settings)
    with RowFile(str(path), settings.input) as file:
        decoded = decoder.decode(file.read(0).fields(decoder.envelope), Origin.of_rows("a", 0, 4))
    assert decoded.rows.offset.tolist() == [0, 3] and [each.reason for each in decoded.rejections] == ["bad_row"] * 2
