import json
import subprocess
import sys

import pytest

from tests.support.product import by_sensor, fleet_events, json_lines, stream_blr, write_events


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        (["replay", "absent.csv"], 2, "absent.csv"),
        (["replay", "a.csv", "--config", "absent.yaml"], 2, "absent.yaml"),
        (["replay", "a.csv", "--reference", "a.csv"], 2, "reference.stamp"),
        (["replay", "a.csv", "--reference", "a.csv", "--reference=b.csv"], 2, "--reference is given 2 times"),
        (["replay", "a.csv", "--windows", "4w/1w"], 2, "1w/4w"),
        (["inspect", "--state", "a.csv"], 1, "not a state file"),
        (["inspect", "--state", "absent.db"], 2, "absent.db"),
        (["import", "a.csv", "--state", "new.db"], 1, "export"),
        (["send"], 2, "FILE"),
        (["frobnicate"], 2, "frobnicate"),
    ],
)
def test_a_wrong_call_is_one_clear_message(tmp_path, arguments, status, named):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    assert named in stream_blr(*arguments, status=status, cwd=tmp_path).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "x,y\n1,2\n")]


def test_help_loads_nothing_heavy():
    heavy = {"numpy", "numba", "kafka", "pydantic", "matplotlib", "pandas"}
    code = f"import sys, stream_blr.commands; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_check_shows_how_a_file_is_understood(tmp_path):
    (tmp_path / "a.csv").write_text("time;x;y\n13.01.2026 10:00;1,5;3\n13.01.2026 11:00;oops;3\n")
    shown = stream_blr("check", tmp_path / "a.csv").stdout
    assert "sensor 'default' at 2026-01-13T10:00:00Z: x = 1.5; y = 3" in shown and "offset 1 is rejected" in shown
    assert "'x' is missing" in stream_blr("check", write_events(tmp_path / "b.jsonl", [{"X": 1}]), status=1).stdout


def test_inspect_keeps_users_text_as_text(tmp_path):
    events = [{**event, "sensor": "[red]\x1b[2J"} for event in fleet_events(50)]
    stream_blr("replay", write_events(tmp_path / "a.jsonl", events), "--state", tmp_path / "s.db")
    shown = stream_blr("inspect", "--state", tmp_path / "s.db").stdout
    assert "[red]\\x1b[2J" in shown and all(word in shown for word in ("intercept", "raw", "noise", "coverage", "age"))


def test_export_import_and_reset_on_files(tmp_path):
    events, old, new, backup = fleet_events(400), tmp_path / "old.db", tmp_path / "new.db", tmp_path / "backup.json"
    whole = write_events(tmp_path / "whole.jsonl", events)
    stream_blr("replay", write_events(tmp_path / "half.jsonl", events[:200]), "--state", old)
    stream_blr("export", backup, "--state", old)
    stream_blr("import", backup, "--state", new)
    assert "--replace" in stream_blr("import", backup, "--state", new, status=1).stderr
    assert (
        "model.degree"
        in stream_blr("import", backup, "--state", new, status=1, env={"STREAM_BLR_MODEL__DEGREE": "2"}).stderr
    )

    again = json_lines(stream_blr("replay", whole, "--state", new).stdout)
    assert all(("already_learned" in each["flags"]) == (each["y"] is not None) for each in again[:200])
    assert by_sensor(again[200:]) == by_sensor(json_lines(stream_blr("replay", whole, "--state", old).stdout))

    stream_blr("reset", "s0", "--state", new)
    assert "no stored calibration" in stream_blr("reset", "s0", "--state", new, status=1).stderr
    edited = json.loads(backup.read_text())
    edited["calibrations"][0]["coefficients"]["raw"]["value"] = 7
    assert "edited" in stream_blr("import", "-", "--state", new, stdin=json.dumps(edited).encode(), status=1).stderr


def test_an_imported_time_without_a_zone_is_in_utc_on_any_machine(tmp_path):
    events = write_events(tmp_path / "a.jsonl", fleet_events(50, sensors=1))
    stream_blr("replay", events, "--state", tmp_path / "old.db")
    export = json.loads(stream_blr("export", "--state", tmp_path / "old.db").stdout)
    (calibration,) = export["calibrations"]
    calibration["last_learned"] = calibration["last_learned"].removesuffix("Z")
    stream_blr("import", "-", "--state", tmp_path / "new.db", stdin=json.dumps(export).encode(), env={"TZ": "JST-9"})
    again = json_lines(stream_blr("replay", events, "--state", tmp_path / "new.db").stdout)
    assert all("already_learned" in each["flags"] for each in again if each["y"] is not None)


def test_a_reference_setup_that_cannot_work_is_pointed_out(tmp_path):
    readings = write_events(
        tmp_path / "a.jsonl", [{"sensor": n % 2, "time": 60 * n, "x": n - 200} for n in range(1000)]
    )
    mixed = [{"site": "park", "time": 3600 * (n // 5), "y": n} for n in range(100)]
    files = readings, "--reference", write_events(tmp_path / "r.jsonl", mixed)
    settings = {"STREAM_BLR_REFERENCE__STAMP": "start"}
    shown = stream_blr("check", *files, env=settings).stdout
    assert "from '0', '1' and the references for 'park'" in shown and "x runs from -200 to 799" in shown
    said = stream_blr("replay", *files, env=settings | {"STREAM_BLR_REFERENCE__SITES": '{"park": ["0"]}'}).stderr
    assert "does not list '1'" in said and "reference.where" in said
