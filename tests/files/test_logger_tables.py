"""Tables as loggers save them, and tables whose rows are read as messages."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml

from stream_blr.errors import UsageError
from stream_blr.files.file_parser import FileParser
from stream_blr.files.repeated_names import numbered
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.transform import Program
from stream_blr.settings.fields import InputSettings
from tests.support.reading import listed, parsed

COLUMNS = ["sensor", "x", "y"]
EVENTS = [{"sensor": "a", "x": 1.5, "y": 2}, {"sensor": "b", "x": 3.5, "y": 4}]


def piped(content, **given):
    """The events of a pipe that delivers one line at a time."""
    settings = InputSettings(**given)
    program = settings.transform and Program(settings.transform)

    def transform(inputs):
        return [program.apply(each.decode()).encode() if isinstance(each, bytes) else each for each in inputs]

    content = content.encode() if isinstance(content, str) else content
    parser = FileParser(iter(content.splitlines(True)), None, settings, "FILE", transform if program else None)
    return parsed([row for rows in parser.runs for row in listed(rows, settings)])


def unsealed(events):
    return [event["stream-blr:transformed"] if isinstance(event, dict) else event for event in events]


@pytest.fixture(params=["file", "pipe"])
def either(request, read):
    return read if request.param == "file" else piped


@pytest.mark.parametrize(
    "content",
    [
        "a,1.5,2\nb,3.5,4\n",
        "a;1,5;2\nb;3,5;4\n",
        "Logger 7\nSerial no.\tA12\n\na\t1.5\t2\nb\t3.5\t4\n",
        "sensor,x,y\na,1.5,2\nb,3.5,4\n",
        "unit,PM2.5,ref\n,ug,ug\na,1.5,2\nb,3.5,4\n",
        '"a,1.5,2"\n"b,3.5,4"\n',
    ],
)
def test_the_settings_name_the_columns(either, content):
    assert either(content, columns=COLUMNS) == EVENTS


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("a,1.5,2\nb,3.5,4\n", {}, "input.columns"),
        ("a,1.5,2\nb,3.5,4\n", {"transform": "."}, "input.columns"),
        ("a,1,2,3\nb,3,4,5\n", {"columns": COLUMNS}, "3 names in input.columns: line 2 has 4 cells"),
        ("sensor,y,x\na,1,2\n", {"columns": COLUMNS}, "line 1 is a header that has"),
        ("x,qc,y,qc\n1,a,2,b\n", {"where": {"qc": "a"}}, "write 'qc.1'"),
        ("air,id=a\\ b x=1.5,y=2i 1773446400000000000\n", {}, "line protocol"),
        ('# DML\nair x=1.5,note="a, b"\n', {"transform": "."}, "line protocol"),
        ("x\n2\n", {"base64": "payload"}, "input.base64"),
        ("x\n2\n", {"sheet": "Data"}, "input.sheet"),
        ('{"x": 1}\n', {"columns": ["x"]}, "input.columns"),
        ('{"x": 1}\n', {"decimal": ","}, "input.decimal"),
    ],
)
def test_what_cannot_be_read_names_the_way_on(either, content, settings, message):
    with pytest.raises(UsageError, match=message):
        either(content, **settings)


@pytest.mark.parametrize("title", ["", "Logger 7\n", '"Logger\n7"\n'])
def test_the_first_row_without_a_header_may_span_lines(either, title):
    events = either(f'{title}a,"moved\nto the\nroof",1.5,2\nb,,3.5,4\n', columns=["sensor", "note", "x", "y"])
    assert events == EVENTS


def test_a_stray_quote_in_a_title_costs_no_row(either):
    assert either('"Logger 7\na,1.5,2\nb,3.5,4\n', columns=COLUMNS) == EVENTS


def test_a_title_is_not_line_protocol(either):
    assert either("Logger id=7\nx\n1\n") == [{"x": 1}]


def test_repeated_names_are_numbered(either):
    assert numbered(["a", "a", "a.1", "", "", "a"]) == ["a", "a.2", "a.1", "", "", "a.3"]
    content = "x,qc,x,qc\n1,a,2,b\nx,qc,x,qc\n"
    assert either(content, x=["x", "x.1"], where={"qc.1": "b"}) == [{"x": 1, "x.1": 2, "qc.1": "b"}]


def test_empty_last_cells_may_be_left_out(either):
    events = either("sensor,x,y\n" + "a,1\na,2,3\n" * 10)
    assert [event["y"] for event in events] == [None, 3] * 10


@pytest.mark.parametrize(
    "rows",
    ["a,1,2,ok\n" * 30 + "a,1,2\n", "a,1,2,\n" * 2 + "a,1,2\n", "a,1,2\n" * 30 + "a,2\n", "a,1,2.25\n" * 9 + "a,1,2."],
)
def test_a_cut_or_shifted_row_is_rejected(either, rows):
    *others, last = either("sensor,x,y,note\n" + rows)
    assert last.endswith("cells, and the header 4")
    assert all(isinstance(event, dict) for event in others)


@pytest.mark.parametrize("header", ["sensor,x,y,note", '"sensor,x,y,note"'])
def test_rows_may_be_quoted_whole(either, header):
    assert either(f'{header}\n"a,1.5,2,""on, shut"""\nb,3.5,4,\n') == EVENTS


def test_a_column_has_one_unit(either):
    cells = ["1,5 ppb", "2ppb", "3 ppm", "<0,5 ppb", "4", "-9999 ppb", "5 ppb", "6 ppb"]
    events = either("x;y\n" + "".join(f"{cell};7 °C\n" for cell in cells), missing=[-9999])
    assert [event["x"] for event in events] == [1.5, 2, "3 ppm", "<0,5 ppb", 4, None, 5, 6]
    assert {event["y"] for event in events} == {7}


@pytest.mark.parametrize("cells", [["1", "2", "3 ERR"], ["1.2k", "1.3k"], ["0x1F", "0x2F"]])
def test_not_every_suffix_is_a_unit(either, cells):
    assert either("x\n" + "\n".join(cells))[-1] == {"x": cells[-1]}


def test_each_quantity_of_a_long_table_has_its_unit(either):
    events = either("time,tag,v\n1,x,5 ppb\n1,rh,60%\n2,x,6 ppb\n", long={"name": "tag", "value": "v"})
    assert [event["v"] for event in events] == [5, 60, 6]


def test_a_transform_is_given_each_row_as_an_object(either):
    content = "[Export]\nSerial;12\nid;n;a;a;note\n007;9007199254740993;1,5;;2 ppb\nid;n;a;a;note\n8;0;2,5;NA;\n"
    assert unsealed(either(content, transform='{id, n, a, b: .["a.1"], note}')) == [
        {"id": "007", "n": 9007199254740993, "a": 1.5, "b": None, "note": 2},
        {"id": 8, "n": 0, "a": 2.5, "b": None, "note": None},
    ]


@pytest.mark.parametrize("header", ["RH,Unit A,REF (µG/M³)", "rh,Unit A,ref（µg/m³）", "# rh,Unit A,ref(μg/m3)"])
def test_a_transform_finds_its_columns_in_any_case_and_spacing(either, header):
    program = '{rh: .rh, y: .["ref (µg/m³)"], rest: del(.rh, ."ref (µg/m³)")}'
    assert unsealed(either(f"{header}\n61,2,3\n", transform=program)) == [{"rh": 61, "y": 3, "rest": {"Unit A": 2}}]


def test_a_name_that_is_relied_on_keeps_its_spelling(either):
    assert unsealed(either("RH,b\n1,2\n", transform="{RH} | .rh = .RH")) == [{"RH": 1, "rh": 1}]
    assert unsealed(either("T,t\n1,2\n", transform=".x = .t")) == [{"T": 1, "t": 2, "x": 2}]
    program = "with_entries(select(.value > 1))"
    assert unsealed(either("Value,b\n2,1\n", transform=program, y="Value")) == [{"Value": 2}]


def test_a_transform_takes_given_columns_and_leaves_a_broken_row_its_problem(either):
    events = unsealed(either("a,1,2\nb,1,2,3\n", columns=COLUMNS, transform="{x: (.x + .y)}"))
    assert events == [{"x": 3}, "line 2 has 4 cells, and the header 3"]


def test_times_that_a_transform_yields_are_placed_like_a_tables(read):
    events = read("when,101,102\n01/02/2024,1,2\n13/02/2024,3,4\n", transform='{time: .when, x: (.["101"], .["102"])}')
    expected = [("02-01", 1), ("02-01", 2), ("02-13", 3), ("02-13", 4)]
    assert [(event["time"][5:10], event["x"]) for event in unsealed(events)] == expected


def test_a_damaged_name_costs_a_transform_no_row(either):
    assert unsealed(either(b"x,n\x81\n1,2\n", transform="{x}")) == [{"x": 1}]


def test_a_broken_row_below_a_later_header_without_times(read):
    assert read("time,x,y\n1,2,3\nx,y\n1,2,3\n")[1] == "line 4 has 3 cells, and the header 2"


def test_a_column_may_hold_base64(read):
    with read.open(
        f"topic,payload\nair,{base64.b64encode(json.dumps({'x': 2}).encode()).decode()}\n", base64="payload"
    ) as file:
        assert file.read(0).fields(Envelope(file.settings)).column("x") == [2]


def test_the_recipe_for_a_wide_table(either):
    page = (Path(__file__).parents[2] / "docs/payloads.md").read_text()
    table, settings = re.search(r"```csv\n(.*?)```.*?```yaml\n(.*?)```", page, re.S).groups()
    events = unsealed(either(table, **yaml.safe_load(settings)["input"]))
    assert [(each["sensor"], each["time"][11:13], each["pm25"], each["rh"], each["y"]) for each in events] == [
        ("s17", "10", 14.2, 61, 9.5),
        ("s18", "10", 15.1, 61, 9.5),
        ("s18", "11", 16.4, 60, 10.1),
    ]


NAMES = {
    "cp1250": ["Łódź", "Wrocław", "Gdańsk", "Poznań", "Plzeň", "Třebíč", "České Budějovice", "čidlo-1", "Győr"],
    "cp1252": ["Liège", "São Paulo", "Tromsø", "A Coruña", "Forlì", "Århus", "Køge"],
    "cp1251": ["Москва", "Київ", "София", "Датчик-7"],
    "utf-8": ["Łódź", "Genève", "東京"],
}


@pytest.mark.parametrize(("encoding", "name"), [(each, name) for each in NAMES for name in NAMES[each]])
def test_a_name_keeps_its_letters(read, encoding, name):
    content = "time,sensor,x\n" + f"2026-03-01T00:00:00Z,{name},4.5\n" * 30
    assert set(read.column("sensor", content.encode(encoding))) == {name}


def test_a_name_that_fits_two_code_pages_is_settled_by_others_or_by_the_settings(read):
    def content(*names):
        return ("sensor,x\n" + "".join(f"{name},1\n" for name in names) * 30).encode("cp1252")

    assert set(read.column("sensor", content("Genève", "Zürich", "Neuchâtel"))) == {"Genève", "Zürich", "Neuchâtel"}
    assert set(read.column("sensor", content("Genève"), where={"sensor": "Genève"})) == {"Genève"}
    assert set(read.column("sensor", content("Hélène à Sète"), encoding="cp1252")) == {"Hélène à Sète"}


@pytest.mark.parametrize("name", ["PM2.5 (µg/m³)", "mg/m³", "débit m³/h", "año", "W/m²"])
def test_a_unit_in_a_western_header_is_found(read, name):
    assert read(f"sensor,{name}\na,1\n".encode("cp1252"), x=name) == [{"sensor": "a", name: 1}]


@pytest.mark.parametrize("name", ["Łódź", "Plzeň", "Győr", "Třebíč"])
def test_a_unit_in_the_header_does_not_decide_the_code_page_alone(read, name):
    content = "time,sensor,x,pm (µg/m3)\n" + f"2026-03-01T00:00:00Z,{name},4.5,1\n" * 30
    assert set(read.column("sensor", content.encode("cp1250"))) == {name}


@pytest.mark.slow
def test_the_code_page_is_found_deep_in_a_file(read):
    content = "time,sensor,x\n" + "1,a,2\n" * 200_000 + "1,Kraków-Bieżanów,2\n"
    assert read.column("sensor", content.encode("cp1250"))[-1] == "Kraków-Bieżanów"


def test_a_mark_wins_over_the_setting(read):
    assert read("sensor,x\nč,1\n".encode("utf-8-sig"), encoding="cp1250") == [{"sensor": "č", "x": 1}]
