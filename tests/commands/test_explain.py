"""`replay --audit` and `explain`, as a user runs them."""

import csv
import io
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.engine.test_audit import hourly
from tests.support import networks
from tests.support.audit import assert_explained, recomputed
from tests.support.late import HOUR, START
from tests.support.product import json_lines, stream_blr, write_config, write_events
from tests.test_manual import ROOT, Shell, blocks

WILD, LAST_PAIR = 60, 79


def replay(folder, events, *options):
    """Returns the predictions, and all the audit records so far."""
    file = write_events(folder / "events.jsonl", events)
    done = stream_blr("replay", file, "--audit", "audit.jsonl", *options, cwd=folder)
    return json_lines(done.stdout), json_lines((folder / "audit.jsonl").read_text())


def explain(folder, *arguments, **options):
    return stream_blr("explain", *arguments, "--audit", "audit.jsonl", cwd=folder, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One wild reference among good ones, and then none."""
    folder, events = tmp_path_factory.mktemp("explain"), hourly(LAST_PAIR + 1) + hourly(20, LAST_PAIR + 1, y=None)
    events[WILD]["y"] = 500
    predictions, _ = replay(folder, events, "--state", "state.db")
    return SimpleNamespace(folder=folder, events=events, predictions=predictions)


@pytest.mark.parametrize("row", [40, WILD + 1, 99])
def test_an_id_or_a_time_gives_the_equation_of_that_prediction(run, row):
    prediction = run.predictions[row]
    for question in (("--calibration", prediction["calibration"]), ("--at", prediction["time"])):
        account = json.loads(explain(run.folder, "a", *question, "--json").stdout)
        assert account["calibration"] == prediction["calibration"]
        assert recomputed(prediction, account)[0] == pytest.approx(prediction["mean"], rel=1e-9)
        earlier = [each["y"] for each in run.events[:row] if each["y"] is not None]
        assert [each["y"] for each in account["references"]] == [y for y in earlier if y != 500]
        assert [(each["pair"]["y"], each["reason"]) for each in account["set_aside"]] == (
            [(500, "held_back")] if row > WILD else []
        )


def test_the_words_hold_the_equation_the_value_and_what_was_set_aside(run):
    prediction = run.predictions[-1]
    words = explain(run.folder, "a", "--at", prediction["time"]).stdout
    assert " × x" in words and f"{prediction['mean']:.7g}" in words
    assert f"It rests on {LAST_PAIR} references" in words
    assert "1 because it contradicted the calibration" in words


def test_the_latest_equation_is_that_of_inspect_with_its_correction(run):
    found = json.loads(explain(run.folder, "a", "--json").stdout)["coefficients"]
    (shown,) = json.loads(stream_blr("inspect", "--state", run.folder / "state.db", "--json").stdout)
    assert list(found) == ["intercept", "x"]
    for term, lasting in shown["coefficients"].items():
        assert found[term]["value"] == pytest.approx(
            lasting["value"] + shown["correction"][term], abs=lasting["std"] / 100
        )
        assert found[term]["std"] == pytest.approx(lasting["std"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["b"], 1, "no record of the sensor 'b'"),
        (["a", "--calibration", "c0"], 1, "no calibration 'c0'"),
        (["a", "--at", "2001-01-01"], 1, "no equation from before 2001-01-01"),
        (["a", "--at", "noon"], 2, "--at"),
        (["a", "--at", "2001-01-01", "--calibration", "c0"], 2, "either"),
        (["a", "--channel", "o3"], 2, "no channel 'o3'"),
    ],
)
def test_a_question_without_an_answer_is_told_why(run, arguments, status, message):
    assert message in explain(run.folder, *arguments, status=status).stderr


def test_a_file_of_another_kind_is_named(run):
    done = stream_blr("explain", "a", "--audit", run.folder / "events.jsonl", status=1)
    assert "line 1 is no audit record" in done.stderr


def test_commands_on_a_state_file_reach_the_audit_with_the_next_run(tmp_path):
    write_config(tmp_path / "config.yaml", {"history": {"pairs": 100}})
    state, predictions = ("--state", "state.db"), []
    span = "--from", START + 10 * HOUR, "--until", START + 12 * HOUR
    for number, command in enumerate([("export", "export.json"), ("retract", "a", *span), ("reset", "a")]):
        predictions += replay(tmp_path, hourly(30 * (number + 1)), *state)[0]
        stream_blr(*command, *state, cwd=tmp_path)
    stream_blr("import", "export.json", *state, cwd=tmp_path)
    last, records = replay(tmp_path, hourly(91), *state)
    assert_explained(predictions + last, records)
    causes = [each["cause"] for each in records if each["cause"] not in ("pair", "estimate")]
    assert causes == ["start", "revision", "reset", "import"]

    before_reset = json.loads(explain(tmp_path, "a", "--at", predictions[-1]["time"], "--json").stdout)
    assert [each["reason"] for each in before_reset["set_aside"]] == ["retracted"] * 2
    imported = json.loads(explain(tmp_path, "a", "--json").stdout)
    assert (imported["earlier_pairs"], len(imported["references"])) == (30, 1)


def test_half_a_line_that_a_kill_has_left_is_written_again(tmp_path):
    predictions, _ = replay(tmp_path, hourly(20), "--state", "state.db")
    with (tmp_path / "audit.jsonl").open("a") as audit:
        audit.write('{"sensor":"a","calibration":"c12')
    later, records = replay(tmp_path, hourly(25), "--state", "state.db")
    assert_explained(predictions + later, records)


def test_hindsight_is_explained_with_the_fleet_and_the_network(tmp_path):
    model = {"network": True, "fleet_prior": True, "degree": 2}
    write_config(tmp_path / "config.yaml", {"input": {"site": "place"}, "model": model, "output": {"bounds": [8, 25]}})
    predictions, records = replay(tmp_path, networks.network(hours=130), "--hindsight")
    assert_explained(predictions, records)
    assert "With hindsight" in explain(tmp_path, "a", "--at", predictions[200]["time"]).stdout


def test_channels_have_ids_of_their_own_in_the_last_column_of_csv(tmp_path):
    write_config(tmp_path / "config.yaml", {"channels": {"one": {"x": "x", "y": "y"}, "two": {"x": "y", "y": "x"}}})
    options = write_events(tmp_path / "events.jsonl", hourly(30)), "--audit", "audit.jsonl", "--format", "csv"
    *_, last = csv.DictReader(io.StringIO(stream_blr("replay", *options, cwd=tmp_path).stdout))
    assert list(last)[-1] == "calibration"
    assert "channel two" in explain(tmp_path, "a", "--calibration", last["calibration"]).stdout
    assert "--channel: one, two" in explain(tmp_path, "a", status=2).stderr


def test_a_name_cannot_steer_the_terminal(tmp_path):
    replay(tmp_path, hourly(30, sensor="\x1b[2Ja"))
    assert "\x1b" not in explain(tmp_path, "\x1b[2Ja").stdout


def test_the_manuals_commands_and_its_sum(tmp_path):
    page = (ROOT / "docs/audit.md").read_text()
    (block,), (program,) = blocks(page), re.findall(r"```python\n(.*?)```", page, re.S)
    shell = Shell(tmp_path)
    assert "It rests on 356 references" in shell.run(block)
    subprocess.run([sys.executable, "-c", program], cwd=shell.folder, check=True)


@pytest.mark.parametrize("first_hour", [LAST_PAIR + 30, WILD])
def test_an_import_answers_for_its_own_readings_and_no_earlier_time(run, tmp_path, first_hour):
    stream_blr("export", "--state", run.folder / "state.db", "export.json", cwd=tmp_path)
    write_config(tmp_path / "config.yaml", {"output": {"audit": True}})
    stream_blr("import", "export.json", "--state", "new.db", cwd=tmp_path)
    predictions, _ = replay(tmp_path, hourly(3, first_hour, y=None), "--state", "new.db")
    account = json.loads(explain(tmp_path, "a", "--at", predictions[1]["time"], "--json").stdout)
    assert account["calibration"] == predictions[1]["calibration"]
    assert "was imported" in explain(tmp_path, "a", "--at", run.predictions[40]["time"], status=1).stderr
