"""What a person and a program each get to see of a rejection."""

import ast
import json
import logging
import os
import pty
import re
import subprocess
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import pytest

from stream_blr.errors import Unusable
from stream_blr.events.readings import Source
from stream_blr.observe import advice
from stream_blr.outputs.reasons import WHAT_TO_DO
from stream_blr.outputs.table import Rejection, as_json_lines
from stream_blr.settings.schema import Settings
from tests.support.product import COMMAND, clean_environment, json_lines, stream_blr, write_config, write_events

ROOT = Path(__file__).parents[2]
SOURCES = [path.read_text() for path in (ROOT / "stream_blr").rglob("*.py") if path.name != "reasons.py"]
WITH_CONTROLS = "not json \x1b[2J\x9b31m\x7f\u202e µg/m³"
GOOD = [{"sensor": "a", "time": 3600 * hour + 60, "x": hour % 7} for hour in range(3)]


def rejection_of(payload):
    return Rejection.of(Unusable("invalid_json", "no JSON"), Source("topic", 0, 7, 0), None, payload)


def is_harmless(text):
    return text.replace("\r\n", "").replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("payload", "text"),
    [
        (WITH_CONTROLS.encode(), WITH_CONTROLS),
        (b"a,b\r\n\t1,2", "a,b\r\n\t1,2"),
        (b"x" * 20_000, "x" * 20_000),
        (b"", ""),
        (b"caf\xe9", None),
        (b"\0\0\0\0\x07a long name in Avro", None),
        (b"\n\x02s1\x10\x05", None),
    ],
    ids=["controls", "lines", "long", "empty", "latin-1", "avro", "protobuf"],
)
def test_text_is_shown_as_text_beside_the_exact_bytes(payload, text):
    line = as_json_lines([rejection_of(payload)]).decode()
    record = json.loads(line)
    assert (record["value"], b64decode(record["value_base64"])) == (text, payload)
    assert record["advice"] == WHAT_TO_DO["invalid_json"] and is_harmless(line)


@pytest.mark.parametrize("piece", ["x", '"', "€", "\x7f", "\x9b", "😀", "\x1b[31m"])
@pytest.mark.parametrize("size", [40_000, 2**16, 2**17])
def test_a_long_text_shows_its_start_within_the_documented_size(piece, size):
    text = piece * (size // len(piece.encode()))
    line = as_json_lines([rejection_of(text.encode())])
    shown = json.loads(line)["value"]
    assert len(line) < 90_000 and len(shown) > 80 and shown.endswith("…") and text.startswith(shown[:-1])


def test_the_table_has_just_the_reasons_that_the_code_gives():
    given = set()
    for source in (each for each in SOURCES if re.search(r"Unusable\(|because\(|reject", each)):
        for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
            if re.search(r"Unusable$|because$|reject", getattr(call.func, "attr", getattr(call.func, "id", ""))):
                words = (each.value for each in call.args if isinstance(each, ast.Constant))
                given.update(word for word in words if isinstance(word, str) and re.fullmatch(r"[a-z_]+", word))
    assert len(given) > 15 and given <= WHAT_TO_DO.keys()
    assert all(any(f'"{reason}"' in source for source in SOURCES) for reason in WHAT_TO_DO)


def test_the_docs_give_the_same_advice_and_its_settings_exist():
    section = (ROOT / "docs/events.md").read_text().split("## Reasons for a rejection")[1].split("\n## ")[0]
    assert dict(re.findall(r"^\| (\w+) \| .* \| (.*\.) \|$", section.replace("`", ""), re.MULTILINE)) == WHAT_TO_DO
    settings = Settings(reference={"stamp": "start"}, schema_registry={"url": "http://registry"})
    for section, name in re.findall(r"(\w+)\.(\w+)", " ".join(WHAT_TO_DO.values())):
        fields = type(getattr(settings, section)).model_fields
        assert name in fields or name in {field.alias for field in fields.values()}, (section, name)


def test_the_log_has_the_first_in_full_and_then_counts(caplog, monkeypatch):
    monkeypatch.setattr(advice, "log", logging.getLogger("test"))
    caplog.set_level(logging.INFO)
    adviser = advice.Advice(Settings())
    for _ in range(50):
        adviser.note_rejections([rejection_of(b"\xff\x01")] * 7)
    first, *counts = caplog.messages
    assert "topic[0] offset 7" in first and WHAT_TO_DO["invalid_json"] in first and first.endswith("binary ff 01")
    assert counts == [f"{count} rejections for invalid_json since the start" for count in (10, 100)]


@pytest.fixture
def arguments(tmp_path):
    """Of a run with 20 unusable events, and 30 references that meet no readings."""
    references = [{"site": "a", "time": 3600 * hour, "y": 5} for hour in range(100, 130)]
    return [
        write_events(tmp_path / "in.jsonl", GOOD + [WITH_CONTROLS.encode()] * 20),
        *("--reference", write_events(tmp_path / "references.jsonl", references)),
        *("--config", write_config(tmp_path / "config.yaml", {"reference": {"stamp": "start"}})),
    ]


def test_a_pipe_gets_every_unusable_event_and_a_few_unused_references(arguments):
    text = stream_blr("replay", *arguments).stderr
    assert [each["reason"] for each in json_lines(text)] == ["invalid_json"] * 20 + ["expired_reference"] * 3
    assert "30 expired_reference" in text and "27 more rejection(s)" in text and is_harmless(text)
    assert f"what to do about expired_reference: {WHAT_TO_DO['expired_reference']}" in text


def test_a_terminal_gets_a_few_of_each_as_text(arguments):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "replay", *map(str, arguments)]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=clean_environment()):
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:  # Linux ends a terminal with an error.
            while more := terminal.read(4096):
                shown += more
    text = shown.decode()
    assert text.count(r"sent: not json \x1b[2J\x9b31m\x7f\u202e µg/m³") == 3 and is_harmless(text)
    assert "20 invalid_json" in text and "44 more rejection(s)" in text and "base64" not in text


def test_the_file_gets_them_all_even_from_a_failed_run_and_none_from_a_clean_one(arguments, tmp_path):
    path = tmp_path / "rejected.jsonl"
    text = stream_blr("replay", *arguments, "--rejections", path, "--format", "csv").stderr
    assert len(json_lines(path.read_text())) == 50 and not json_lines(text) and text.count(" is rejected (") == 6
    stream_blr("replay", write_events(tmp_path / "bad.jsonl", [{"z": 1}]), "--rejections", path, status=1)
    assert [each["reason"] for each in json_lines(path.read_text())] == ["missing_field"]
    stream_blr("replay", write_events(tmp_path / "good.jsonl", GOOD), "--rejections", path)
    assert path.read_text() == ""


def test_check_shows_the_payload_once_with_a_count_and_advice(arguments):
    text = stream_blr("check", *arguments).stdout
    assert text.count(r"sent: not json \x1b[2J") == 1 and is_harmless(text)
    assert re.search(r"rejected in all: \d+ invalid_json", text) and WHAT_TO_DO["invalid_json"] in text
