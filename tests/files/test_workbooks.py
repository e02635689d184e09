import gzip
import io
import os
import re
import sys
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from stream_blr.errors import DamagedFile, UsageError
from stream_blr.settings.fields import InputSettings
from stream_blr.transport.local import workbook
from stream_blr.transport.local.row_file import RowFile

MIDNIGHT = datetime(2026, 3, 1)
HOURS = ["2026-03-01T00:00:00Z", "2026-03-01T01:00:00Z"]


def xlsx(rows, formats=None, epoch=None, **other_sheets):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for title, content in {"Sheet": rows, **other_sheets}.items():
        sheet = book[title] if title in book else book.create_sheet(title)
        for row in content:
            sheet.append(row)
    for address, number_format in (formats or {}).items():
        book["Sheet"][address].number_format = number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(parts):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return saved.getvalue()


def edited(content, pattern, replacement):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return zipped({name: re.sub(pattern, replacement, archive.read(name)) for name in archive.namelist()})


def test_titles_gaps_notes_and_short_rows(read):
    rows = [["Sensor", "Lab 4"], [], ["Sensor", "Raw\nPM", "Y"], [7, 1.5, 2, None, "recheck"], [], [1.1, " 2.5 "]]
    content = xlsx([*rows, [8, 3, "#N/A"], [9, 3, "#DIV/0!"]], {"A4": "000"})
    assert [list(event.values()) for event in read(content, x=["raw pm"])] == [
        [1.5, 2, "007"],
        [2.5, None, "1.1"],
        [3, None, "8"],
        [3, "#DIV/0!", "9"],
    ]


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904])
@pytest.mark.parametrize(
    ("cells", "formats"),
    [
        ([[MIDNIGHT], [MIDNIGHT + timedelta(seconds=3599.995)]], {}),
        ([[MIDNIGHT.date(), time(0)], [MIDNIGHT.date(), time(1)]], {}),
        ([[MIDNIGHT, "00:00"], [MIDNIGHT, "01:00"]], {}),
        ([["2026-03-01", 0], ["2026-03-01", 1 + 1 / 24]], {"C2": "h:mm", "C3": "h:mm"}),
        ([[date(2026, 2, 28), timedelta(days=1)], [MIDNIGHT, timedelta(hours=1)]], {}),
        ([[MIDNIGHT] * 2, [MIDNIGHT + timedelta(hours=1)] * 2], {}),
    ],
)
def test_date_and_clock_cells(read, cells, formats, epoch):
    names = ["day", "clock"][: len(cells[0])]
    content = xlsx([["x", *names], *([1, *row] for row in cells)], formats, epoch)
    assert read.column("day", content, time=names) == HOURS


def test_a_pattern_for_the_same_table_as_csv_does_not_refuse_date_cells(read):
    content = xlsx([["time", "x"], [MIDNIGHT, 1]])
    assert read.column("time", content, time_format="%d/%m/%Y %H:%M") == HOURS[:1]


@pytest.mark.parametrize("settings", [{}, {"decimal": ","}])
def test_the_mark_of_text_cells_never_changes_a_number(read, settings):
    content = xlsx([["x"], [1.234], [-2.5e-7], *[["12,5"]] * 6, ["1,234"]])
    assert read.column("x", content, **settings) == [1.234, -2.5e-7, *[12.5] * 6, 1.234]


def test_formulas_give_their_saved_results_and_one_without_is_named(read):
    content = xlsx([["time", "x", "y", "note"], [MIDNIGHT, 1, "=B2*2", "=NOW()"]])
    assert "cell C2 has no saved result" in read.refusal(content)
    assert read.column("y", edited(content, rb"B2\*2</f><v ?/?>(</v>)?", b"B2*2</f><v>2</v>")) == [2]
    assert read.column("y", edited(content, rb'<c r="C2"', b'<c r="C2" t="str"')) == [None]
    assert read.column("y", xlsx([["x", "y"], [1]], {"B2": "0.0"})) == [None]


def test_a_wrong_stated_size_cuts_nothing_short(read):
    assert read.column("y", edited(xlsx([["x", "y"], [1, 2], [3, 4]]), b"A1:B3", b"A1:A1")) == [2, 4]


def test_the_sheet_is_the_only_one_with_data_or_is_named(read):
    assert read.column("x", xlsx([], Lab=[["x"], [1]])) == [1]
    content = xlsx([["x"], [1]], Lab=[["x"], [2]])
    assert "set input.sheet to one of 'Sheet', 'Lab'" in read.refusal(content)
    assert "Its sheets are 'Sheet', 'Lab'" in read.refusal(content, sheet="Field")
    assert read.column("x", content, sheet="lab") == [2]
    assert "input.sheet cannot apply" in read.refusal("x\n1\n", sheet="Lab")


def test_a_sheet_of_notes_is_passed_over(read):
    notes, table = [["Read me"], ["Serial", 4711], ["Exported", MIDNIGHT]], [["x", "y"], [1, 2]]
    assert read.column("y", xlsx(notes, Data=table)) == [2]
    assert read.column("y", xlsx(table, Notes=notes)) == [2]
    assert read.column("y", xlsx(notes, Data=table[1:]), columns=["x", "y"]) == [2]


@pytest.mark.parametrize("april", [[["ex", "y"], [3, 4]], [[MIDNIGHT, "3,5"]], [["X"], [3]]])
def test_a_second_table_is_not_taken_for_notes(read, april):
    content = xlsx([["Read me"]], March=[["x", "y"], [1, 2]], April=april)
    assert "set input.sheet to one of 'March', 'April'" in read.refusal(content)


def test_other_containers_are_named(read):
    assert ".ods" in read.refusal(zipped({"content.xml": ""}))
    assert "unpack it" in read.refusal(zipped({"data.csv": "x\n1\n"}))
    assert "old .xls" in read.refusal(b"\xd0\xcf\x11\xe0" + bytes(600), sheet="Lab")
    content = xlsx([["x"], [1]])
    assert "through gzip" in read.refusal(gzip.compress(content))
    for damaged in content[:2000], edited(content, b"</row>", b"</wor>"):
        with pytest.raises(DamagedFile, match="damaged or cut short"):
            read(damaged)


def test_a_workbook_on_a_pipe_is_named():
    reading, writing = os.pipe()
    with io.FileIO(reading), io.FileIO(writing, "w") as pipe:
        pipe.write(xlsx([["x"], [1]])[:500])
        with RowFile(f"/dev/fd/{reading}", InputSettings()) as file, pytest.raises(UsageError, match="from a pipe"):
            file.read(1)


def test_a_workbook_that_unpacks_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_UNPACKED_BYTES", 2**20)
    assert "more than 1 MiB" in read.refusal(edited(xlsx([["x"], [1]]), b"</row>", b"</row>" + b" " * 2**20))


def test_the_missing_extra_is_named(read, monkeypatch):
    content = xlsx([["x"], [1]])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "the extra `xlsx`" in read.refusal(content)


def test_a_sheet_may_lack_a_header_repeat_a_name_or_be_transformed(read):
    assert read.column("y", xlsx([["Lab 4"], [1.5, 2.5], [3]]), columns=["x", "y"]) == [2.5, None]
    assert read.column("flag.1", xlsx([["x", "flag", "flag"], [1, 2, 3.5]]), y="flag.1") == [3.5]
    wide = xlsx([["Lab 4"], ["time", "a", "b"], [MIDNIGHT, 1.5, 2], [MIDNIGHT + timedelta(hours=1), 3]])
    events = [each["stream-blr:transformed"] for each in read(wide, transform="{time, x: .a, y: .b}")]
    assert [list(each.values()) for each in events] == [[HOURS[0], 1.5, 2], [HOURS[1], 3, None]]
