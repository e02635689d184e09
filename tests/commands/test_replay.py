import csv
import io
import json
import re
import resource
import subprocess

import numpy as np
import pytest
from scipy import stats

from tests.support.product import (
    COMMAND,
    by_sensor,
    clean_environment,
    fleet_events,
    json_lines,
    stream_blr,
    write_config,
    write_events,
)


def export(state):
    return json.loads(stream_blr("export", "--state", state).stdout)["calibrations"]


def test_replay_agrees_with_the_closed_form(tmp_path):
    draw = np.random.default_rng(0)
    x = draw.normal(size=(60, 2))
    design = np.column_stack([np.ones(60), x])
    y = design @ [1, -2, 0.5] + draw.normal(0, 0.5, 60)
    file = write_events(tmp_path / "a.jsonl", [{"x": list(row), "y": value} for row, value in zip(x, y, strict=True)])
    config = write_config(
        tmp_path / "c.yaml", {"model": {"kind": "exact", "prior_variance": 4, "noise_variance": 0.25}}
    )
    predictions = json_lines(stream_blr("replay", file, "--config", config, "--state", tmp_path / "s.db").stdout)

    def posterior(n):
        covariance = np.linalg.inv(design[:n].T @ design[:n] / 0.25 + np.eye(3) / 4)
        return covariance @ design[:n].T @ y[:n] / 0.25, covariance

    assert len(predictions) == 60
    for n, prediction in enumerate(predictions):
        weights, covariance = posterior(n)
        mean, epistemic = design[n] @ weights, design[n] @ covariance @ design[n]
        std = np.sqrt(epistemic + 0.25)
        names = ("mean", "epistemic_variance", "aleatoric_variance", "std", "lower", "upper", "n")
        expected = (mean, epistemic, 0.25, std, *stats.norm.interval(0.95, mean, std), n)
        assert [prediction[name] for name in names] == pytest.approx(expected, rel=1e-9, abs=1e-12)
        assert prediction["source"] == {"topic": "a.jsonl", "partition": 0, "offset": n, "index": 0}
    (shown,) = json.loads(stream_blr("inspect", "--json", "--state", tmp_path / "s.db").stdout)
    weights, covariance = posterior(60)
    assert list(shown["coefficients"]) == ["intercept", "x[0]", "x[1]"]
    assert [each["value"] for each in shown["coefficients"].values()] == pytest.approx(weights, rel=1e-9)
    assert [each["std"] ** 2 for each in shown["coefficients"].values()] == pytest.approx(np.diag(covariance), rel=1e-9)


def test_the_summary_scores_what_the_windows_hid(tmp_path):
    events = fleet_events(1000, sensors=1)
    done = stream_blr("replay", write_events(tmp_path / "a.jsonl", events), "--windows", "100s/5m")
    predictions = json_lines(done.stdout)
    hidden = [each for number, each in enumerate(predictions) if number % 300 >= 100 and each["y"] is not None]
    assert hidden == [each for each in predictions if "hidden" in each["flags"]]
    assert predictions[299]["n"] == predictions[100]["n"] < predictions[399]["n"]
    y, mean, lower, upper = (np.array([each[name] for each in hidden]) for name in ("y", "mean", "lower", "upper"))
    penalty = 40 * (np.clip(lower - y, 0, None) + np.clip(y - upper, 0, None))
    expected = [
        np.sqrt(np.mean((mean - y) ** 2)),
        np.mean(mean - y),
        100 * np.mean(penalty == 0),
        np.mean(upper - lower + penalty),
    ]
    figures = re.search(r"RMSE (\S+), bias (\S+), coverage (\S+)% .*interval score (\S+)", done.stderr).groups()
    assert list(map(float, figures)) == pytest.approx(expected, rel=0.01)


def test_csv_output_holds_the_same_numbers_and_no_formula(tmp_path):
    file = write_events(tmp_path / "a.jsonl", [{**event, "sensor": "=1+1"} for event in fleet_events(40)])
    rows = list(csv.DictReader(io.StringIO(stream_blr("replay", file, "--format", "csv").stdout)))
    assert float(rows[-1]["mean"]) == json_lines(stream_blr("replay", file).stdout)[-1]["mean"]
    assert len(rows) == 40 and not rows[0]["sensor"].startswith("=")


def test_a_live_pipe_is_answered_line_by_line_and_sigterm_checkpoints(tmp_path):
    command, pipes = [*COMMAND, "replay", "-", "--state", tmp_path / "s.db"], subprocess.PIPE
    environment = clean_environment({"STREAM_BLR_CHECKPOINT__INTERVAL_SECONDS": "3600"})
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, bufsize=0, env=environment) as process:
        for n in range(3):
            process.stdin.write(b'{"x": 1, "y": 2}\n')
            assert json.loads(process.stdout.readline())["n"] == n
        assert "in use" in stream_blr("replay", "-", "--state", tmp_path / "s.db", status=1).stderr
        process.terminate()
        assert process.wait(30) == 0
    # Rows without a time cannot be told from new ones, so on a pipe they are new.
    (prediction,) = json_lines(
        stream_blr("replay", "-", "--state", tmp_path / "s.db", stdin=b'{"x": 1, "y": 2}\n').stdout
    )
    assert (prediction["n"], prediction["time"]) == (3, "1970-01-01T00:00:03Z")


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    file = write_events(
        folder / "a.jsonl", [{**event, "sensor": f"s{n // 100}"} for n, event in enumerate(fleet_events(20_000))]
    )
    return file, json_lines(stream_blr("replay", file, "--state", folder / "s.db").stdout), export(folder / "s.db")


def assert_resumes(long_run, state):
    file, predictions, calibrations = long_run
    rest = json_lines(stream_blr("replay", file, "--state", state).stdout)
    assert 0 < len(rest) < len(predictions) and rest == predictions[-len(rest) :]
    assert export(state) == calibrations


EAGER = {"STREAM_BLR_CHECKPOINT__INTERVAL_SECONDS": "0.000001"}


def test_kill_9_leaves_the_state_whole(long_run, tmp_path):
    state = tmp_path / "s.db"
    for lines in (4500, 12_500, 4100):
        command = [*COMMAND, "replay", long_run[0], "--state", state]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment(EAGER)) as process:
            assert all(process.stdout.readline() for _ in range(lines))
            process.kill()
    assert_resumes(long_run, state)


def test_a_full_disk_leaves_the_state_whole(long_run, tmp_path):
    def limit_file_size():
        half = long_run[0].with_name("s.db").stat().st_size // 2
        resource.setrlimit(resource.RLIMIT_FSIZE, (half, half))

    state = tmp_path / "s.db"
    done = stream_blr("replay", long_run[0], "--state", state, status=1, env=EAGER, preexec_fn=limit_file_size)
    assert "last checkpoint stands" in done.stderr
    assert_resumes(long_run, state)


def test_output_that_cannot_be_written_is_not_checkpointed(long_run, tmp_path):
    command = [*COMMAND, "replay", long_run[0], "--state", tmp_path / "s.db"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=clean_environment(EAGER)
    ) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read() and process.wait() == 1
    assert json.loads(stream_blr("inspect", "--json", "--state", tmp_path / "s.db").stdout) == []


def test_rows_are_learned_once_however_the_file_grows_or_is_named(tmp_path):
    events, state = fleet_events(300), tmp_path / "s.db"

    def replay(name, rows, **options):
        return stream_blr("replay", write_events(tmp_path / name, rows), "--state", state, **options)

    runs = [replay("a", events[:100]), replay("b", events[:200]), replay("a", events[:200]), replay("a", events[200:])]
    assert [len(json_lines(run.stdout)) for run in runs] == [100, 100, 0, 100]
    whole = json_lines(stream_blr("replay", write_events(tmp_path / "whole", events)).stdout)
    assert by_sensor(json_lines("".join(run.stdout for run in runs))) == by_sensor(whole)
    assert stream_blr("replay", "-", "--state", state, stdin=(tmp_path / "b").read_bytes()).stdout == ""
    edited = [*events[:50], *events[51:250]]
    assert "new_input" in replay("a", edited, status=1).stderr
    again = json_lines(replay("a", edited, env={"STREAM_BLR_RECOVERY__ACCEPT": "new_input"}).stdout)
    assert len(again) == 249 and all("duplicate" in each["flags"] for each in again if each["y"] is not None)


@pytest.mark.parametrize(
    ("events", "warning"),
    [([{"x": 1, "Y": 1}] * 1000, "input.y"), ([{"sensor": n, "x": 1, "y": 1} for n in range(1000)], "new sensor")],
)
def test_a_likely_typo_is_warned_about(tmp_path, events, warning):
    assert warning in stream_blr("replay", write_events(tmp_path / "a.jsonl", events)).stderr


def test_a_change_of_settings_does_not_make_a_file_new(tmp_path):
    file, arguments = tmp_path / "a.csv", ("--state", tmp_path / "s.db")
    file.write_text("time,x,y,status\n2026-03-13 10:00,1,2,ok\nbroken\n2026-03-13 11:00,2,4,ok\n")
    assert len(json_lines(stream_blr("replay", file, *arguments).stdout)) == 2
    changed = {"STREAM_BLR_INPUT__TIMEZONE": "Europe/Rome", "STREAM_BLR_INPUT__WHERE": '{"status": "ok"}'}
    assert stream_blr("replay", file, *arguments, env=changed).stdout == ""


def test_a_half_written_last_row_is_read_again_once_it_is_whole(tmp_path):
    file, text = tmp_path / "a.jsonl", "".join(json.dumps(event) + "\n" for event in fleet_events(4))
    offsets = []
    for end in (text.index("\n", 150) - 5, len(text), len(text)):
        file.write_text(text[:end])
        done = stream_blr("replay", file, "--state", tmp_path / "s.db")
        offsets += [each["source"]["offset"] for each in json_lines(done.stdout)]
    assert offsets == [0, 1, 2, 3]


def test_a_file_name_that_is_not_utf_8_is_no_obstacle(tmp_path):
    file = write_events(tmp_path / "caf\udce9.jsonl", [{"x": 1}])
    assert json_lines(stream_blr("replay", file).stdout)[0]["source"]["topic"] == "caf?.jsonl"


def test_an_interrupted_file_is_a_failure(long_run):
    with subprocess.Popen([*COMMAND, "replay", long_run[0]], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"before the end" in process.communicate()[1] and process.returncode == 1
