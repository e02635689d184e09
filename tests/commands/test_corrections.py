"""Revising, retracting and looking back, on files."""

import json

import pandas as pd
import pytest

from stream_blr import Calibrator
from tests.support import late
from tests.support.product import json_lines, stream_blr, write_config, write_events

SETTINGS = {"reference": {"stamp": "start", "wait": "1h", "sites": {"park": ["s0", "s1"]}}, "history": {"pairs": 50}}
READINGS, RIGHT = late.readings(2, 81, 2), late.references(80)
WRONG = [each | {"y": 0.7 * each["y"]} if 50 <= hour < 60 else each for hour, each in enumerate(RIGHT)]
RANGE = "--from", "2026-02-27T09:00:00Z", "--until", "2026-02-27T19:00:00Z"


@pytest.fixture
def run(tmp_path):
    write_config(tmp_path / "config.yaml", SETTINGS)
    write_events(tmp_path / "in.jsonl", READINGS)
    return lambda *arguments, **options: stream_blr(*arguments, cwd=tmp_path, **options)


def states(calibrator, tmp_path):
    calibrator.save(tmp_path / "oracle.db")
    return exported(tmp_path / "oracle.db")


def exported(state):
    return [each["state"] for each in json.loads(stream_blr("export", "--state", state).stdout)["calibrations"]]


def learned_from(references):
    calibrator = Calibrator(SETTINGS)
    calibrator.process(pd.DataFrame(READINGS), pd.DataFrame(references))
    return calibrator


def test_a_validated_file_revises_a_state_as_far_back_as_its_history(run, tmp_path):
    learned_from(WRONG).save(tmp_path / "s.db")
    (tmp_path / "none.jsonl").touch()
    done = run("replay", "none.jsonl", "--reference", write_events(tmp_path / "r.jsonl", RIGHT), "--state", "s.db")
    assert done.stdout == "" and "80 repeated, 60 late, 20 revised" in done.stderr and "history.pairs" in done.stderr
    assert '"reason"' not in done.stderr  # The late ones only repeat what is learned.
    assert exported(tmp_path / "s.db") == states(learned_from(RIGHT), tmp_path)


def test_retracting_a_site_is_all_or_nothing(run, tmp_path):
    learned_from(WRONG).save(state := tmp_path / "s.db")
    before = state.read_bytes()
    refused = run("retract", "--site", "park", "--from", "2026-02-25", *RANGE[2:], "--state", state, status=1)
    assert "history.pairs is 50" in refused.stderr and state.read_bytes() == before
    assert "no stored calibration" in run("retract", "s9", *RANGE, "--state", state, status=1).stderr
    assert "removed 20 pair(s) of 2 sensor(s)" in run("retract", "--site", "park", *RANGE, "--state", state).stderr
    assert exported(state) == states(learned_from(RIGHT[:50] + RIGHT[60:]), tmp_path)


def test_a_range_that_reaches_ahead_or_holds_nothing_is_told_of_and_can_be_lifted(run, tmp_path):
    learned_from(RIGHT).save(tmp_path / "s.db")
    state = "--state", "s.db"
    assert "warning" not in run("retract", "s1", *RANGE, *state).stderr
    assert "held no pairs" in run("retract", "s1", *RANGE, *state).stderr
    said = run("retract", "s0", *RANGE[:3], "2026-12-01", *state).stderr
    assert "past the latest data of 's0'" in said and "will be refused" in said
    assert "until 2026-12-01" in run("inspect", "s0", *state).stdout
    export = json.loads(run("export", *state).stdout)
    export["calibrations"][0]["retracted"] = []
    (tmp_path / "edited.json").write_text(json.dumps(export))
    run("reset", "s0", *state)
    run("import", "edited.json", "--replace", *state)
    shown = run("inspect", "s0", *state).stdout
    assert "retracted" not in shown and "50 pairs" in shown


def test_a_second_reference_for_a_retracted_time_is_rejected_as_retracted(run, tmp_path):
    write_config(tmp_path / "config.yaml", {"reference": SETTINGS["reference"] | {"wait": "14d"}})
    run("replay", "in.jsonl", "--reference", write_events(tmp_path / "r.jsonl", RIGHT), "--state", "s.db")
    run("retract", "--site", "park", "--from", "2026-02-28T13:00:00Z", "--until", "2026-03-01", "--state", "s.db")
    again = write_events(tmp_path / "again.jsonl", [RIGHT[-1] | {"y": 1.5}])
    said = run("replay", "in.jsonl", "--reference", again, "--state", "s.db").stderr
    assert "2 retracted" in said and "revised" not in said


def test_periods_without_a_reference_get_no_advice_but_json_in_a_csv_file_does(run, tmp_path):
    write_config(tmp_path / "config.yaml", SETTINGS | {"output": {"periods": ["1d"]}})
    few = write_events(tmp_path / "r.jsonl", RIGHT[:10])
    said = run("replay", "in.jsonl", "--reference", few, "--periods", "daily.csv").stderr
    assert "expired_period" in said and "reference.wait" not in said and "add --format csv" in said


def test_a_retraction_in_one_channel_leaves_the_other(run, tmp_path):
    channels = {name: {"x": "raw", "y": name} for name in ("no2", "o3")}
    write_config(tmp_path / "config.yaml", {"channels": channels, "history": {"pairs": 50}})
    events = [{"time": 60 * minute, "raw": minute % 7, "no2": minute % 5, "o3": minute % 3} for minute in range(30)]
    run("replay", write_events(tmp_path / "in.jsonl", events), "--state", "s.db")
    ten_minutes = "--from", "1970-01-01T00:10:00Z", "--until", "1970-01-01T00:20:00Z"
    assert "removed 10 pair(s)" in run("retract", "default", *ten_minutes, "--channel", "o3", "--state", "s.db").stderr
    found = json.loads(run("inspect", "--json", "--state", "s.db").stdout)
    assert [each["channel"] for each in found if each.get("retracted")] == ["o3"]


def test_an_import_with_fewer_settings_leaves_the_other_sensors_records(run, tmp_path):
    learned_from(RIGHT).save(state := tmp_path / "s.db")
    export = json.loads(run("export", "--state", state).stdout)
    export["calibrations"] = [export["calibrations"][0] | {"sensor": "new"}]
    (tmp_path / "one.json").write_text(json.dumps(export))
    run("import", "one.json", "--state", state, "--config", write_config(tmp_path / "bare.yaml", {}))
    assert "removed 20 pair(s)" in run("retract", "--site", "park", *RANGE, "--state", state).stderr


def test_hindsight_uses_later_references_but_never_a_readings_own(run, tmp_path):
    def estimates(references):
        frame = Calibrator(SETTINGS).process(pd.DataFrame(READINGS), pd.DataFrame(references), hindsight=True)
        return frame.set_index((frame["time"].astype("int64") // 10**6 - late.START) // late.HOUR)

    right, moved = estimates(RIGHT), estimates([*RIGHT[:40], RIGHT[40] | {"y": RIGHT[40]["y"] + 1}, *RIGHT[41:]])
    assert right["mean"].notna().all()
    assert (right["mean"][40] == moved["mean"][40]).all()
    assert (right["mean"][39] != moved["mean"][39]).all() and (right["mean"][41] != moved["mean"][41]).all()
    found = json_lines(
        run("replay", "in.jsonl", "--reference", write_events(tmp_path / "r.jsonl", RIGHT), "--hindsight").stdout
    )
    assert [each["mean"] for each in found] == right["mean"].tolist()
    assert [each["source"]["offset"] for each in found] == list(range(len(READINGS)))
    assert "not a pipe" in run("replay", "-", "--hindsight", status=2).stderr


def test_hindsight_goes_by_the_nearer_reference_and_leaves_out_a_pairs_own_y():
    frame = pd.DataFrame({"time": range(1000), "x": [step * 7 % 11 for step in range(1000)]})
    frame["y"] = (2 * frame["x"] + frame["time"] % 3 / 10).where((frame["time"] < 100) | (frame["time"] >= 900))
    found = Calibrator().process(frame, hindsight=True)
    assert found["reference_age_seconds"][[150, 850]].tolist() == [51, 50]
    assert ["unverified" in flags for flags in found["flags"][[150, 500, 850]]] == [False, True, False]
    frame.loc[50, "y"] += 0.2
    assert Calibrator().process(frame, hindsight=True).loc[50, ["mean", "std"]].equals(found.loc[50, ["mean", "std"]])
