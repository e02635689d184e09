"""Tags in files and frames make the readings of the wide table, also over several runs."""

import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from stream_blr import Calibrator
from tests.support import tags
from tests.support.product import by_sensor, json_lines, stream_blr, write_config, write_events
from tests.support.tags import LONG, START, WIDE

ROWS = tags.wide_rows(300, 3)
TAGS = tags.as_tags(ROWS)
COLUMNS = ["sensor", "time", "y", "mean", "std", "n", "flags"]


def numbers(*predictions):
    return pd.concat(predictions)[COLUMNS].sort_values(["time", "sensor"]).reset_index(drop=True)


def replay(folder, settings, file, *options):
    write_config(folder / "config.yaml", settings)
    return json_lines(stream_blr("replay", file, *options, cwd=folder).stdout)


@pytest.mark.parametrize("order", ["time", "tag"])
@pytest.mark.parametrize("hindsight", [False, True])
def test_tags_with_their_own_stamps_are_the_wide_table(order, hindsight):
    # Each of these depends on the order of readings across sensors.
    shared = {"model": {"fleet_prior": True, "network": True}}
    labels = {"site": "sensor"}
    frame = pd.DataFrame(TAGS).sort_values(order, kind="stable")
    found = Calibrator({"input": LONG | labels, **shared}).process(frame, hindsight=hindsight)
    expected = Calibrator({"input": WIDE | labels, **shared}).process(pd.DataFrame(ROWS), hindsight=hindsight)
    pd.testing.assert_frame_equal(numbers(found), numbers(expected))
    assert set(frame.loc[found.index, "tag"]) == {"raw"}


def test_a_reading_that_lacks_a_feature_waits_for_the_next_call_or_run(tmp_path):
    settings, events = {"input": LONG | {"hold": None}}, []
    for row in ROWS:
        events += tags.as_tags([row])
    cut = 1 + max(at for at, each in enumerate(events[:400]) if each["tag"] == "raw")
    frame, calibrator = pd.DataFrame(events), Calibrator(settings)
    first = calibrator.process(frame[:cut])
    calibrator.save(tmp_path / "saved.db")
    second = Calibrator.load(tmp_path / "saved.db", settings).process(frame[cut:])
    pd.testing.assert_frame_equal(numbers(first, second), numbers(Calibrator(settings).process(frame)))
    assert calibrator.rejections.empty and second.index[0] == cut

    runs = [
        replay(tmp_path, settings, write_events(tmp_path / "in.jsonl", events[:end]), "--state", "s.db")
        for end in (cut, None)
    ]
    assert by_sensor(runs[0] + runs[1]) == by_sensor(replay(tmp_path, settings, "in.jsonl"))
    assert (
        "the tag 'rh' is missing"
        in stream_blr("replay", write_events(tmp_path / "in.jsonl", events[:cut]), cwd=tmp_path).stderr
    )


def test_a_y_in_the_next_call_is_learned_once_and_averaged_once():
    settings = {"input": LONG, "output": {"periods": ["1d"]}}
    frame, calibrator, whole = pd.DataFrame(TAGS), Calibrator(settings), Calibrator(settings)
    cut = frame.index[frame["tag"] == "y"][100]
    found = numbers(calibrator.process(frame[:cut]), calibrator.process(frame[cut:]))
    expected = numbers(whole.process(frame))
    assert len(found) == len(expected) + 1
    assert found["mean"].tail(100).tolist() == pytest.approx(expected["mean"].tail(100).tolist())
    assert calibrator.periods["count"].tolist() == whole.periods["count"].tolist()


@pytest.mark.parametrize("count", [9, len(TAGS)])
def test_a_frame_that_is_given_again_is_predicted_and_not_learned(count):
    calibrator, frame = Calibrator({"input": LONG}), pd.DataFrame(TAGS[:count])
    first, again = calibrator.process(frame), calibrator.process(frame)
    assert again.index.equals(first.index) and all("duplicate" in flags for flags in again["flags"])


def test_columns_beside_the_tags_are_features_too():
    wide = pd.DataFrame(ROWS)
    long = wide.melt(["sensor", "time", "rh"], var_name="tag")
    expected = Calibrator({"input": WIDE}).process(wide)
    pd.testing.assert_frame_equal(numbers(Calibrator({"input": LONG}).process(long)), numbers(expected))


def test_a_serial_among_the_values_of_a_table_stays_text(tmp_path):
    rows = [("0", "serial", "007"), ("1", "x", "1,5 ppb"), ("1", "y", "2,5")]
    (tmp_path / "in.csv").write_text("time;tag;value\n" + "".join(f"{START}.{a};{b};{c}\n" for a, b, c in rows))
    settings = {"input": {"long": {"name": "tag", "value": "value"}, "serial": "serial"}}
    (found,) = replay(tmp_path, settings, "in.csv", "--state", "s.db")
    assert (found["x"], found["y"]) == (1.5, 2.5)
    calibrator = Calibrator(settings)
    calibrator.process(pd.read_csv(tmp_path / "in.csv", sep=";"))
    for each in (calibrator, Calibrator.load(tmp_path / "s.db", settings)):
        assert each.calibrations()[0]["serial"] == "007"


def test_a_long_reference_with_its_uncertainty_as_a_tag():
    readings = pd.DataFrame({"time": START // 3600 * 3600 + 1800 * step, "x": step % 11} for step in range(80))
    wide = readings[::2].assign(pm=lambda own: 2 * own.pop("x") + own.index % 3, u=lambda own: 1 + own.index % 5)
    long = wide.assign(other=1).melt("time", ["u", "other", "pm"])
    section = {"stamp": "start", "y": "pm", "uncertainty": "u"}
    expected = Calibrator({"reference": section}).process(readings, wide)
    calibrator = Calibrator({"reference": section | {"long": {"name": "variable", "value": "value"}}})
    found = calibrator.process(readings, pd.concat([long, long.tail(2), long.tail(1).assign(value=99)]))
    pd.testing.assert_frame_equal(found, expected)
    assert found["n"].iloc[-1] > 30 and calibrator.rejections["reason"].tolist() == ["bad_row"]


def test_check_shows_the_assembled_readings(tmp_path):
    write_config(tmp_path / "config.yaml", {"input": LONG})
    shown = stream_blr("check", write_events(tmp_path / "in.jsonl", TAGS), cwd=tmp_path).stdout
    assert f"{len(ROWS)} usable, 0 rejected" in shown and "rh = " in shown


def test_the_recipe_for_names_that_hold_the_instrument():
    blocks = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/plant.md").read_text(), re.DOTALL)
    (recipe,) = (yaml.safe_load(block) for block in blocks if "$loop" in block)
    rows = [("FIC101.PV", 1), ("FIC102.PV", 4), ("FIC101.TEMP", 2), ("FIC102.TEMP", 5), ("FIC101.LAB", 3)]
    frame = pd.DataFrame(rows, columns=["tag", "value"]).assign(time=lambda own: START + own.index / 4)
    found = Calibrator(recipe).process(frame)
    assert found["sensor"].tolist() == ["FIC101", "FIC102"] and found["y"].fillna(0).tolist() == [3, 0]


def test_tags_on_a_pipe_are_sorted_and_the_user_is_told_of_the_wait(tmp_path):
    expected = replay(tmp_path, {"input": LONG}, write_events(tmp_path / "in.jsonl", TAGS))
    by_tag = write_events(tmp_path / "in.jsonl", sorted(TAGS, key=lambda each: each["tag"]))
    done = stream_blr("replay", "-", stdin=by_tag.read_bytes(), cwd=tmp_path)
    assert "nothing comes out until the pipe closes" in done.stderr
    assert by_sensor(sorted(json_lines(done.stdout), key=lambda each: each["time"])) == by_sensor(expected)
