"""A bad sensor fails the comparison with published targets."""

import json

import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from tests.scoring.test_backtest import co_location, figures
from tests.support.product import stream_blr, write_config

DAY = 86400
MIDNIGHT = 1_772_064_000
SETTINGS = {"input": {"x": ["raw"]}}


def sensors(days, seed=0, **gains):
    """Hourly pairs of air that changes from day to day. A sensor with a gain of 0 gives only noise."""
    random, hours = np.random.default_rng(seed), 24 * days
    truth = 25 + np.convolve(random.normal(size=hours + 47), np.hanning(48), "valid") * 2
    time = MIDNIGHT + 3600 * np.arange(hours)
    units = [
        pd.DataFrame({"sensor": name, "time": time, "raw": gain * truth + random.uniform(0, 3, hours), "y": truth})
        for name, gain in gains.items()
    ]
    return pd.concat(units).sort_values("time", kind="stable", ignore_index=True)


def replay(folder, frame, *options):
    frame.to_csv(folder / "in.csv", index=False)
    options = "--targets", "epa-pm2.5", "--scores", "s.json", "--report", "r.html", *options
    done = stream_blr("replay", "in.csv", "--config", write_config(folder / "c.yaml", SETTINGS), *options, cwd=folder)
    return json.loads((folder / "s.json").read_text()), done.stderr, (folder / "r.html").read_text()


def passes(scores, sensor):
    return {row["metric"]: row["calibrated"]["passes"] for row in scores["targets"] if row["subject"] == sensor}


@pytest.mark.parametrize("options", [[], ["--windows", "1w/3w"]])
def test_noise_fails_and_a_good_sensor_passes(options, tmp_path):
    scores, said, _ = replay(tmp_path, sensors(60, good=1.7, noise=0), *options)
    assert passes(scores, "good") == {"slope": True, "intercept": True, "r2": True, "rmse": True}
    assert not passes(scores, "noise")["r2"] and not passes(scores, "noise")["slope"]
    span = scores["targets"][0]
    assert f"from {span['since']} to {span['until']}" in said and scores["unjudged"] == []


def test_windows_that_hide_the_reference_for_an_hour_judge_nobody(tmp_path):
    scores, said, page = replay(tmp_path, sensors(30, noise=0), "--windows", "1h/2h")
    assert scores["targets"] == [] and [each["sensor"] for each in scores["unjudged"]] == ["noise"]
    assert "noise is not judged" in said and "hide the reference for longer" in page


@pytest.mark.slow
def test_every_sensor_is_listed_or_named(tmp_path):
    frame = sensors(20, **{f"unit{number:02}": 1 + number / 10 for number in range(14)})
    frame.loc[frame["sensor"] == "unit12", "y"] = np.nan
    frame = frame[(frame["sensor"] != "unit13") | (frame["time"] < MIDNIGHT + 4 * DAY)]
    scores, said, page = replay(tmp_path, frame)
    assert all(f"unit{number:02} r2" in said for number in range(12))
    reasons = {each["sensor"]: each["reason"] for each in scores["unjudged"]}
    assert list(reasons) == ["unit12", "unit13"]
    assert "no reference" in reasons["unit12"] and "fewer than 5 complete 1d means" in reasons["unit13"]
    assert all(f"{name} is not judged: {reason}" in said and reason in page for name, reason in reasons.items())


def test_the_figures_are_those_of_a_run_whose_reference_ends_half_way():
    frame, settings = co_location(), {"input": {"x": ["raw"], "site": "place"}}
    calibrator, half_way = Calibrator(settings), frame["time"].min() + 10 * DAY
    calibrator.process(frame)
    rows = calibrator.scores(targets="epa-pm2.5")["targets"]

    frame["mean"] = Calibrator(settings).process(frame.assign(y=frame["y"].where(frame["time"] < half_way)))["mean"]
    judged = frame[frame["time"] >= half_way + DAY]
    daily = judged.groupby(["sensor", judged["time"] // DAY])[["mean", "raw", "y"]].mean()
    for column, side in (("mean", "calibrated"), ("raw", "raw")):
        table = daily[column].unstack("sensor")
        std = np.sqrt((table.sub(table.mean(axis=1), axis=0) ** 2).sum().sum() / (table.size - 1))
        expected = figures(daily[column]["c"], daily["y"]["c"]) | {"std": std}
        found = {row["metric"]: row[side] for row in rows if row["subject"] in ("c", "roof")}
        assert {name: each["value"] for name, each in found.items()} == pytest.approx(
            {name: expected[name] for name in ("slope", "intercept", "r2", "rmse", "std")}
        )
        assert [found[name]["passes"] for name in ("slope", "r2", "rmse")] == [side != "raw", True, side != "raw"]
    assert {(row["periods"], pd.Timestamp(row["since"]).timestamp()) for row in rows} == {(9, half_way + DAY)}
