import json
import re

import pytest

from stream_blr.errors import Unusable, UsageError
from stream_blr.formats.transform import Program
from stream_blr.settings.loading import settings_from
from tests.support.in_process import decode, listed
from tests.support.product import json_lines, stream_blr, write_config

SENML = [{"bn": "s17", "bt": 1772359260, "n": "pm", "v": 14.2}, {"n": "rh", "v": 61}]
FROM_SENML = "{sensor: .[0].bn, time: .[0].bt, x: (map({(.n): .v}) | add)}"


def test_a_program_that_does_not_compile_is_a_settings_error():
    with pytest.raises(UsageError, match=r"input\.transform: it is no jq program: syntax error"):
        settings_from({"input": {"transform": "{a: "}})


@pytest.mark.parametrize(
    ("program", "reasons", "readings", "filtered"),
    [
        ("{x: .n}, {x: 2}", [], 2, 0),
        ("[{x: .n}, {x: 2}]", [], 2, 0),
        ("select(.other)", [], 0, 1),
        ("{x: 1}, (.n | ascii_downcase)", ["transform_failed"], 0, 0),
        (".n", ["invalid_json"], 0, 0),
        ("{x: range(.n)}", ["too_large"], 0, 0),
        ("reduce range(40) as $level (1; {x: .})", ["too_deep"], 0, 0),
    ],
)
def test_what_a_program_yields(program, reasons, readings, filtered):
    decoded = decode({"n": 10**12}, input={"transform": program})
    assert [each.reason for each in decoded.rejections] == reasons
    assert (len(listed(decoded.rows)), decoded.filtered) == (readings, filtered)


def test_a_few_huge_outputs_are_too_large():
    """This runs without the worker, whose limit on CPU time would race with the one on size on a slow machine."""
    program = Program('("a" * 1e3 * 1e3) as $long | range(99) | {x: 1, note: $long}')
    with pytest.raises(Unusable, match="16 MiB") as refusal:
        program.apply("{}")
    assert refusal.value.reason == "too_large"


@pytest.mark.parametrize("text", [json.dumps(SENML), json.dumps(SENML, indent=2), f"{json.dumps(SENML)}\n" * 2])
def test_a_file_gives_the_program_each_message_whole(text, tmp_path):
    write_config(tmp_path / "config.yaml", {"input": {"transform": FROM_SENML}})
    (tmp_path / "in.json").write_text(text)
    found = json_lines(stream_blr("replay", "in.json", cwd=tmp_path).stdout)
    assert [(each["sensor"], each["x"]) for each in found] == [("s17", {"pm": 14.2, "rh": 61})] * text.count("s17")


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("{x, sensor: env.HOME}", "env"),
        ("{x, sensor: $ENV.HOME}", "$ENV"),
        ("{x, $ENV}", "$ENV"),
        ("if .x then$ENV else . end", "$ENV"),
        ('{x, sensor: "at \\(env.HOME)"}', "env"),
        ("def stamp: now; {x, time: stamp}", "now"),
        ("(def now: 1; now), now", "now"),
        ("{x, time: (.t | localtime | mktime)}", "localtime"),
        ('{x, time: (.t | strflocaltime("%FT%T"))}', "strflocaltime"),
        ("., input", "input"),
        ("[inputs]", "inputs"),
        ("{x, sensor: input_filename}", "input_filename"),
        ("{x: input_line_number}", "input_line_number"),
        ("get_search_list", "get_search_list"),
        ("get_jq_origin", "get_jq_origin"),
        ("get_prog_origin", "get_prog_origin"),
        (".name | modulemeta", "modulemeta"),
    ],
)
def test_a_program_that_reads_more_than_its_message_is_refused(program, name):
    for section in ("input", "reference"):
        with pytest.raises(UsageError, match=rf"{section}\.transform: it uses `{re.escape(name)}`"):
            settings_from({section: {"transform": program}})


@pytest.mark.parametrize(("program", "name"), [('import "table" as $t', "import"), ('include "helpers"', "include")])
def test_a_program_that_reads_a_file_is_refused(program, name, tmp_path):
    (tmp_path / "table.json").write_text("1")
    (tmp_path / "helpers.jq").write_text("def one: 1;")
    with pytest.raises(UsageError, match=f"it uses `{name}`"):
        settings_from({"input": {"transform": f"{program} {json.dumps({'search': str(tmp_path)})}; ."}})


@pytest.mark.parametrize(
    "program",
    [
        "{x: .env.now}",
        "{x: .input, env, now: 1}",
        '{x: .["input"], note: "now, env and $ENV"} # or input',
        "def now: .input; {x: now}",
        ".env as {now: $now} | {x: $now}",
        "debug | {x: .input}",
    ],
)
def test_fields_strings_and_definitions_may_have_the_names_that_are_refused(program):
    decoded = decode({"env": {"now": 3}, "input": 3}, input={"transform": program})
    assert [event.values for event in listed(decoded.rows)] == [(3,)]


@pytest.mark.parametrize("program", ["error", "error(null)", "error({x})", "error(.x)"])
def test_an_error_that_is_not_text_rejects_the_message(program):
    (rejection,) = decode({"x": 1}, input={"transform": program}).rejections
    assert rejection.reason == "transform_failed"


# A double holds the second, and rounds the first to it.
ODD, EVEN = 12345678901234567, 12345678901234568


def sensors_and_rejections(program, message):
    decoded = decode(message, input={"transform": program})
    return [event.sensor for event in listed(decoded.rows)], [each.message for each in decoded.rejections]


@pytest.mark.parametrize("name", [".id", "(.id | tostring)", '"\\(.id)"', "(.text | tonumber)", "(.text | fromjson)"])
@pytest.mark.parametrize("number", [ODD, -ODD, 2**53 + 1, 2**64 - 1, 10**17 + 1, 10**40 + 1])
def test_a_long_id_keeps_every_digit(name, number):
    message = {"id": number, "text": str(number)}
    assert sensors_and_rejections(f"{{sensor: {name}, x: 1}}", message) == ([str(number)], [])


@pytest.mark.parametrize("number", [ODD, 2**53 + 1, 2**64 - 1, 10**17 + 1])
@pytest.mark.parametrize("others", ["x: 1", "x: 1, id"])
def test_a_long_id_that_arithmetic_has_rounded_is_rejected_by_name(number, others):
    sensors, (message,) = sensors_and_rejections(f"{{sensor: (.id + 0), {others}}}", {"id": number})
    assert not sensors and "'sensor' is a float beyond 2^53" in message
    sensors, (message,) = sensors_and_rejections(f'{{sensor: "unit-\\(.id | floor)", {others}}}', {"id": number})
    assert not sensors and f"rounds the whole number {number}" in message


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (".ids[] | {sensor: ., x: 1}", [ODD, EVEN]),
        ("{sensor: .ids[0], x: 1}", [ODD]),
        ("{sensor: .ids[1], x: 1}", [EVEN]),
        (f".ids[] | select(. != {ODD}) | {{sensor: tostring, x: 1}}", [EVEN]),
        (".ids[] | {sensor: (. + 0), x: 1}", []),
        (".ids[] | {sensor: (. + 0 | tostring), x: 1}", []),
    ],
)
def test_neighbouring_ids_in_one_message_stay_apart(program, expected):
    sensors, rejections = sensors_and_rejections(program, {"ids": [ODD, EVEN]})
    assert sensors == list(map(str, expected))
    assert bool(rejections) == (not expected)


def test_arithmetic_on_nanoseconds_still_gives_a_time():
    program = "{x: 1, time: (.start + range(2) * 1e9)}"
    decoded = decode({"start": 1_772_359_260_123_456_789}, input={"transform": program})
    seconds = [event.time - 1_772_359_260 for event in listed(decoded.rows)]
    assert seconds == pytest.approx([0.123457, 1.123457], abs=1e-3)


@pytest.mark.parametrize("name", [".id", "(.id * 1)"])
def test_a_short_whole_number_with_a_point_is_still_a_name(name):
    assert sensors_and_rejections(f"{{sensor: {name}, x: 1}}", {"id": 7.0}) == (["7"], [])


def test_an_infinity_reaches_the_program_as_a_number():
    (rejection,) = decode(b'{"x": 1, "y": 1e999}', input={"transform": "."}).rejections
    assert rejection.reason == "bad_value"
