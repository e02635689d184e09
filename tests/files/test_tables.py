import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_blr.errors import Failure
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.transport.local.row_file import RowFile
from tests.support.reading import BadRow, Reader, drain, listed, parsed

CLEAN = "sensor,time,x,y\n007,2024-03-13T10:00:00Z,1234.5,-2\nZürich,2024-03-14T11:30:00Z,0.25,\n"
EVENTS = [
    {"sensor": "007", "time": "2024-03-13T10:00:00Z", "x": 1234.5, "y": -2},
    {"sensor": "Zürich", "time": "2024-03-14T11:30:00Z", "x": 0.25, "y": None},
]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '" , "') + '"\n' for line in CLEAN.splitlines()),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("\n", '\n\n , ,,\n"",""\n'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "titles": '[Export]\nplot of x, y\nUnit,x\n"stray\n\n' + CLEAN,
    "separator hint": "sep=~\n" + CLEAN.replace(",", "~"),
    "header case": CLEAN.replace("sensor,time,x,y", " Sensor,TIME ,X,Y"),
    "commented header": "# " + CLEAN,
    "wrapped header": CLEAN.replace("\n", ",a\n").replace("y,a", 'y,"long\nwrapped\nnote"'),
    "joined files": CLEAN.replace("\nZ", "\n\ufeffsensor,time,x,y\nZ"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in members": gzip.compress(CLEAN.encode()[:30]) + gzip.compress(CLEAN.encode()[30:]) + b"\0\0",
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
} | {name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_events_of_the_clean_file(read, form):
    assert read(FORMS[form]) == EVENTS


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.from_regex(r'[aé0]([b,;"\t\n]{0,2}[aé0])?', fullmatch=True),
            st.floats(allow_nan=False, allow_infinity=False),
        )
    ),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_what_a_csv_library_writes_is_read_back(tmp_path_factory, rows, delimiter, mark, encoding):
    text = io.StringIO()
    table = [(name, repr(x).replace(".", mark), "end") for name, x in rows]
    csv.writer(text, delimiter=delimiter).writerows([("sensor", "x", "unused"), *table])
    events = Reader(tmp_path_factory.getbasetemp())(text.getvalue().encode(encoding), decimal=mark)
    assert events == [{"sensor": name, "x": x} for name, x in rows]


def test_oddities_deep_in_a_long_file_are_handled_like_those_at_its_start(read):
    filler = "".join(f"{row},1\n" for row in range(20000))
    events = read(f"x,y\n{filler},\n{filler}x,y\n{filler}1\n2,3,4\n{filler}")
    assert [event["x"] for event in events if isinstance(event, dict)] == [*range(20000)] * 4
    assert events[60000:60002] == [
        "line 60004 has 1 cell, and the header 2",
        "line 60005 has 3 cells, and the header 2",
    ]


def test_keys_are_spelt_as_in_the_settings_and_unused_columns_are_dropped(read):
    events = read("PM 2.5,Note,SN,Ref\n1,a,0012,2\n", x={"raw": "pm2.5"}, y="REF", serial="sn")
    assert events == [{"pm2.5": 1, "REF": 2, "sn": "0012"}]


def test_a_reference_file_has_its_own_fields(read):
    read.path.write_text("Site;sensor;time;y;u\n01;a;0;1,5;0,25\n")
    with RowFile(str(read.path), ReferenceSettings(stamp="end", uncertainty="u")) as file:
        assert parsed(drain(file)) == [{"site": "01", "time": "1970-01-01T00:00:00Z", "y": 1.5, "u": 0.25}]


def test_an_exact_name_wins_and_a_doubtful_one_is_refused(read):
    assert read("T,t\n1,2\n", x="t") == [{"t": 2}]
    assert "'Rh' (column 1) and 'RH' (column 2)" in read.refusal("Rh,RH\n1,2\n", x="rh")
    assert "'x' (column 1) and 'x' (column 3). The name occurs twice" in read.refusal("x,y,x\n1,2,3\n")


def test_a_wrong_name_lists_the_columns(read):
    assert read.refusal("Title\nraw;humidity;y\n1;2;3\n", x=["raw", "humidty"]) == (
        "FILE has no column 'humidty', which input.x names. "
        "Its columns are 'raw', 'humidity', 'y'. Did you mean 'humidity'?"
    )
    assert "needs a header line" in read.refusal("1,2\n3,4\n")


def test_only_a_default_y_may_be_absent(read):
    assert read("x\n1\n") == [{"x": 1}]
    assert "no column 'y', which input.y names" in read.refusal("x\n1\n", y="y")


def test_columns_aligned_with_spaces_need_the_delimiter(read):
    content = "  x    y\n1.5   -2 \n"
    assert "set input.delimiter" in read.refusal(content)
    assert read(content, delimiter=" ") == [{"x": 1.5, "y": -2}]


def test_a_broken_row_costs_only_itself(read):
    assert read('x,y\n1,2\n1,5,2\n3\n"4,5\n6,7\n"8"9,1\n9,9\n"1,') == [
        {"x": 1, "y": 2},
        "line 3 has 3 cells, and the header 2",
        "line 4 has 1 cell, and the header 2",
        "line 5 opens a quote and never closes it",
        {"x": 6, "y": 7},
        "line 7 has a misplaced quote or an overlong cell",
        {"x": 9, "y": 9},
        "line 9 opens a quote and never closes it",
    ]


def test_a_note_may_hold_a_line_that_looks_like_a_row(read):
    content = 'x,y,note\n1,2,"from the log:\n3,4,checked\n\nend"\n5,6,\n'
    assert read(content) == [{"x": 1, "y": 2}, {"x": 5, "y": 6}]
    with read.open(content) as file:
        assert file.read(0).raw == [b'1,2,"from the log:\n3,4,checked\n\nend"', b"5,6,"]


@pytest.mark.parametrize("last_note", ["", '5"', '"quoted"', '""', '"a\nb"'])
@pytest.mark.parametrize("between", [1, 98, 200, 30000])
def test_a_stray_quote_in_a_note_swallows_no_row(read, between, last_note):
    stray, *others = read('x,note\n1,"oops\n' + "2,\n" * between + f"3,{last_note}\n")
    assert stray == "line 2 opens a quote and never closes it"
    assert others == [{"x": 2}] * between + [{"x": 3}]


def test_rows_after_a_stray_quote_are_given_before_the_damage_is_reported(read):
    with read.open(gzip.compress(b'x,note\n1,"oops\n2,\n')[:-4]) as file:
        assert parsed(listed(file.read(0))) == ["line 2 opens a quote and never closes it", {"x": 2}]
        with pytest.raises(Failure, match="cut short"):
            file.read(0)


def test_totals_and_rows_that_lost_their_time_are_not_readings(read):
    assert read("sensor,x\na,1\nTotal,1\n")[1] == "line 3 holds totals, not a reading"
    assert read("time,x\n5,1\n,1\n")[1] == "line 3 has no time, though the rows before it have one"


def test_an_overlong_row_is_cut(read):
    long, short = read.raw(b"x,y\n1," + b"2" * 3_000_000 + b"\n3,4\n")
    assert long == BadRow(b"1," + b"2" * (2**20 - 1), "line 2 is longer than 1 MiB")
    assert json.loads(short) == {"x": 3, "y": 4}


def test_another_script_needs_its_encoding(read):
    content = ("sensor,x\n" + "a,1\n" * 40000 + "Αθήνα,2\n").encode("cp1253")
    assert read(content, encoding="cp1253")[-1] == {"sensor": "Αθήνα", "x": 2}


def test_a_header_in_another_script_names_the_encoding(read):
    assert "set input.encoding" in read.refusal("Ώρα,Τιμή\n1,2\n".encode("cp1253"), x="Τιμή")


@pytest.mark.parametrize("name", ["Москва", "Киев", "€5", "−3", "°C", "m²"])
def test_a_short_utf8_file_is_not_taken_for_another_encoding(read, name):
    assert read(f"sensor,x\n{name},1\n") == [{"sensor": name, "x": 1}]


def test_damage_in_utf8_never_becomes_another_name(read):
    first, _, second = read("sensor,x\nZürich,1\nZürich,1\n".encode() + b"Z\xfcrich,2\n")
    assert first == {"sensor": "Zürich", "x": 1}
    assert second.startswith("line 4 holds bytes that are not text")


def test_notes_say_how_the_file_was_understood(read):
    with read.open(
        gzip.compress("Données relevées à Besançon, même période\ntime;x\n13/01/2024;1,5\n".encode("cp1252"))
    ) as file:
        assert file.notes == [
            "compression: gzip",
            "format: CSV, with the header on line 2",
            "encoding: cp1252",
            "delimiter: semicolon",
            "decimal mark: comma",
            "no y column: every row is only predicted",
            "dates: day first",
        ]


@pytest.mark.parametrize(
    "later",
    ["y,sensor,x\n4,b,3", "\nsensor,battery,x,y\nb,9,3,4", '"Y"; "X"; "Sensor"\n4;3;b', "\ufeff# x,sensor,y\n3,b,4"],
)
def test_a_later_header_governs_the_rows_below_it(read, later):
    filler = 180_000 if later.startswith("y") else 0  # one of them lies past the first chunk
    with read.open("sensor,x,y\n" + "a,1,2\n" * (1 + filler) + f"{later}\nsensor,x,y\nx,5,6\n") as file:
        runs = list(iter(lambda: file.read(0), None))
    assert sum(map(len, runs)) == 3 + filler
    assert [parsed(listed(rows[-1:]))[0] for rows in runs[-3:]] == [
        {"sensor": name, "x": x, "y": x + 1} for name, x in (("a", 1), ("b", 3), ("x", 5))
    ]


def test_rows_under_a_header_that_lost_a_column_are_rejected(read):
    assert read("sensor,x,y\na,1,2\nsensor,y,raw\na,4,3\nsensor,x\na,5\n") == [
        {"sensor": "a", "x": 1, "y": 2},
        "line 4 follows the header on line 3, which lacks 'x'",
        {"sensor": "a", "x": 5},
    ]
