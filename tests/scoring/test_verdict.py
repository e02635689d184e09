"""Each verdict on data built to deserve it, and the static fit against numpy's least squares."""

import html
import json

import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.scoring.chance import Groups, outcome
from stream_blr.scoring.static_fit import StaticFits
from tests.scoring.test_report import Page
from tests.support.product import stream_blr, write_config

HOUR, DAY = 3600, 86400
MONTH = 30 * DAY
START = 1_772_064_000
RAW = {"input": {"x": ["raw"]}}


def fleet(sensors=3, count=600, step=HOUR, gain=1.6, offset=4.0, drift=0.0, noise=1.0, seed=0):
    """Sensors at separate sites. `drift` is what the offset gains over the whole run."""
    random, units = np.random.default_rng(seed), []
    for number in range(sensors):
        y, rh = random.uniform(5, 45, count), random.uniform(30, 90, count)
        raw = gain * y + offset + np.linspace(0, drift, count) + random.normal(0, noise, count)
        columns = {"sensor": f"s{number}", "time": START + step * np.arange(count), "raw": raw, "rh": rh, "y": y}
        units.append(pd.DataFrame(columns))
    return pd.concat(units).sort_values("time", kind="stable", ignore_index=True)


def scores_of(frame, settings=RAW, **options):
    calibrator = Calibrator(settings)
    calibrator.process(frame, **options)
    return calibrator.scores()


def verdict_of(frame, settings=RAW, **options):
    (verdict,) = scores_of(frame, settings, **options)["verdict"]
    return verdict


def outcomes(verdict):
    return tuple(verdict["against"][rival]["outcome"] for rival in ("raw", "static"))


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def least_squares_rmse(frame, is_shown, is_held_out, features=("raw",)):
    """Each held-out row is estimated from the shown ones before it."""
    errors = []
    for _, own in frame.assign(one=1.0, shown=is_shown, held=is_held_out).groupby("sensor"):
        design, y, shown = own[["one", *features]].to_numpy(), own["y"].to_numpy(), own["shown"].to_numpy()
        for row in np.flatnonzero(own["held"]):
            earlier = np.flatnonzero(shown[:row])
            errors.append(design[row] @ np.linalg.lstsq(design[earlier], y[earlier])[0] - y[row])
    return rmse(errors)


def test_the_static_fit_is_least_squares_whatever_the_batches_the_offset_and_the_copies():
    random = np.random.default_rng(0)
    units, x = random.integers(0, 4, 400), random.normal(size=(400, 2))
    y = x @ [2, -1] + units + random.normal(size=400)
    design = np.column_stack([np.ones(400), 1e8 + x[:, 0], 1e-6 * x[:, 1], 3 * x[:, 1], np.full(400, 7.0)])
    fits = StaticFits(5, 5, True, 1)
    for rows in np.array_split(np.arange(400), 57):
        fits.add(units[rows], design[rows], y[rows])
    for unit in range(4):
        own = units == unit
        plain = np.column_stack([np.ones(400), x])[own]
        expected = plain @ np.linalg.lstsq(plain, y[own])[0]
        assert fits.guess(units[own], design[own]).static == pytest.approx(expected, abs=1e-6)
    assert np.isnan(fits.guess(np.array([4]), design[:1]).static).all()


def test_without_windows_neither_side_sees_the_second_half():
    frame, settings = fleet(drift=6), {"input": {"x": ["raw", "rh"]}}
    is_shown = frame["time"] < START + 300 * HOUR
    alone = Calibrator(settings).process(frame.assign(y=frame["y"].where(is_shown)))
    expected = {
        "calibrated": rmse((alone["mean"] - frame["y"])[~is_shown]),
        "static": least_squares_rmse(frame, is_shown, ~is_shown, ("raw", "rh")),
        "raw": rmse((frame["raw"] - frame["y"])[~is_shown]),
    }
    for hindsight in (False, True):
        verdict = verdict_of(frame, settings, hindsight=hindsight)
        assert (verdict["method"], verdict["count"]) == ("halves", 900)
        assert {name: verdict["scores"][name]["rmse"] for name in expected} == pytest.approx(expected)


def test_a_late_reference_is_compared_on_period_means():
    hours = fleet(1, 200)
    readings = pd.concat([hours.assign(time=hours["time"] + 1800 * half, raw=hours["raw"] + half) for half in (0, 1)])
    settings = RAW | {"reference": {"stamp": "start", "site": "sensor"}}
    verdict = verdict_of(readings.drop(columns="y").sort_values("time"), settings, reference=hours)
    means = hours.assign(raw=hours["raw"] + 0.5)[:-1]  # No later reading ends the last hour.
    assert verdict["count"] == 100
    assert verdict["scores"]["static"]["rmse"] == pytest.approx(
        least_squares_rmse(means, means.index < 99, means.index >= 99)
    )


@pytest.mark.parametrize(
    ("frame", "expected", "words"),
    [
        (fleet(count=120, step=2 * DAY, drift=30), ("better", "better"), "is worth it here"),
        (fleet(), ("better", "same"), "no better than a static fit"),
        (fleet(gain=1, offset=0), ("same", "same"), "no better than the raw value"),
        (fleet(60, 8, MONTH, gain=1, offset=0), ("worse", "better"), "worse than the raw value"),
        (fleet(gain=0), ("better", "same"), "no better than guessing"),
    ],
    ids=["drifts", "stable", "true already", "true, with few checks", "dead"],
)
def test_each_verdict_on_data_that_deserves_it(frame, expected, words):
    verdict = verdict_of(frame)
    assert outcomes(verdict) == expected and words in verdict["headline"]


@pytest.mark.parametrize("days_apart", [0.5, 1, 3])
def test_a_sensor_of_pure_noise_does_not_win_by_following_the_reference(days_apart):
    random, days = np.random.default_rng(0), days_apart * np.arange(365)
    weather = np.convolve(random.normal(0, 3, 365), 0.7 ** np.arange(30))[:365]
    y = 20 + 8 * np.cos(2 * np.pi * days / 365) + weather
    frame = pd.DataFrame({"time": START + DAY * days, "raw": random.normal(30, 8, 365), "y": y})
    assert "no better than guessing" in verdict_of(frame)["headline"]


def test_a_model_that_is_held_to_a_wrong_gain_is_worse_than_the_static_fit():
    wrong = {"coefficients": {"raw": {"value": 0.5, "std": 1e-6}}, "noise_std": 1}
    verdict = verdict_of(fleet(), RAW | {"model": {"kind": "exact", "warm_start": wrong}})
    assert outcomes(verdict) == ("better", "worse") and "worse than a static fit" in verdict["headline"]


def test_a_lucky_lead_on_a_few_checks_is_no_win():
    verdicts = [verdict_of(fleet(1, 10, MONTH, seed=seed))["against"]["static"] for seed in range(20)]
    leads = [each["outcome"] for each in verdicts if each["ratio"] < 0.95]
    assert len(leads) >= 5 and leads.count("better") <= 2 and "unclear" in leads


@pytest.mark.parametrize(("persistence", "most"), [(0, 0.05), (0.99, 0.07)])
def test_equal_methods_seldom_win_even_if_their_errors_come_in_runs(persistence, most):
    errors = np.random.default_rng(0).normal(size=(1200, 2, 400))
    for step in range(1, 1200):
        errors[step] = persistence * errors[step - 1] + np.sqrt(1 - persistence**2) * errors[step]
    sums = (errors**2).reshape(12, 100, 2, 400).sum(axis=1).T
    found = [outcome(np.sqrt(ours.sum() / rivals.sum()), [Groups(ours, rivals, True)]) for ours, rivals in sums]
    assert found.count("better") <= most * 400


def test_copies_of_one_sensor_are_no_more_evidence_than_it_is():
    one = next(
        frame
        for frame in (fleet(1, 8, MONTH, seed=seed) for seed in range(20))
        if outcomes(verdict_of(frame))[1] == "unclear"
    )
    copies = pd.concat(one.assign(sensor=f"copy{number}") for number in range(10)).sort_values("time", kind="stable")
    assert outcomes(verdict_of(copies))[1] == "unclear"


FACTORY = {"warm_start": {"coefficients": {"raw": {"value": 0.6, "std": 0.1}}, "noise_std": 1}}


@pytest.mark.parametrize(
    ("checks", "features", "model", "shown", "fitted"),
    [
        (6, ["raw"], {}, 5, ["raw"]),
        (8, ["raw", "rh"], {}, 6, ["raw", "rh"]),
        (12, ["raw"], {}, 6, ["raw"]),
        (5, ["raw", "rh"], FACTORY, 3, ["raw"]),
    ],
)
def test_monthly_checks_are_scored(checks, features, model, shown, fitted):
    frame, calibrator = fleet(8, checks, MONTH), Calibrator({"input": {"x": features}, "model": model})
    found = calibrator.process(frame)
    scores, is_scored = calibrator.scores(), frame["time"] >= START + shown * MONTH
    assert len(scores["sensors"]) == 8 and scores["unscored"] == []
    (verdict,), (pooled,) = scores["verdict"], scores["pooled"]
    assert verdict["count"] == pooled["count"] == is_scored.sum()
    assert pooled["rmse"] == pytest.approx(rmse((found["mean"] - frame["y"])[is_scored]))
    assert verdict["scores"]["calibrated"]["rmse"] == pytest.approx(pooled["rmse"])
    assert verdict["scores"]["static"]["rmse"] == pytest.approx(
        least_squares_rmse(frame, ~is_scored, is_scored, fitted)
    )
    assert outcomes(verdict)[0] == "better"


def test_a_sensor_that_dominates_the_error_is_named():
    frame = fleet(5, 100)
    frame.loc[frame.index[-3:-103:-5], "y"] = 3000
    assert "most of all 's2'" in " ".join(verdict_of(frame)["findings"])
    assert "helps most sensors" in verdict_of(frame)["headline"]
    assert "dominate" not in " ".join(verdict_of(fleet(5, 100))["findings"])


@pytest.mark.parametrize("typos", [[-3], [-3, -20, -41]])
def test_mistyped_references_are_named_and_do_not_decide_the_headline(typos):
    frame = fleet(2, 112)
    clean, wrong = verdict_of(frame), frame.index[typos]
    is_shown = frame["time"] < START + 56 * HOUR
    frame.loc[wrong, "y"] *= 100
    verdict = verdict_of(frame)
    assert outcomes(verdict)[0] == "same" and verdict["headline"].startswith(clean["headline"])
    assert clean["suspects"] == [] and sorted(each["y"] for each in verdict["suspects"]) == sorted(frame["y"][wrong])
    sensor, time, y = frame.loc[wrong[0], ["sensor", "time", "y"]]
    assert f"{y:.10g} for {sensor!r} at {pd.Timestamp(time, unit='s').isoformat()}Z" in verdict["findings"][0]
    assert verdict["without_suspects"]["scores"]["static"]["rmse"] == pytest.approx(
        least_squares_rmse(frame, is_shown, ~is_shown & ~frame.index.isin(wrong))
    )


def test_a_reference_that_a_rival_gets_right_is_no_suspect():
    frame = fleet(2, 112)
    frame.loc[frame.index[-3], ["raw", "y"]] = 3000
    assert verdict_of(frame)["suspects"] == []


def test_a_feature_is_not_taken_for_the_raw_value_on_a_guess():
    frame = fleet().rename(columns={"raw": "volts"})
    verdict = verdict_of(frame, {"input": {"x": ["rh", "volts"]}})
    assert "raw" not in verdict["scores"] and "raw" not in verdict["headline"] and "--raw" in verdict["notes"][-1]
    assert "raw" in verdict_of(frame, {"input": {"x": ["rh", "volts"], "raw": "volts"}})["scores"]


def test_each_channel_has_its_own_verdict():
    frame = fleet().assign(other=fleet(gain=1, offset=0)["raw"])
    channels = {"off": {"x": ["raw"], "y": "y", "unit": "ppb"}, "true": {"x": ["other"], "y": "y"}}
    verdicts = scores_of(frame, {"channels": channels})["verdict"]
    assert [(each["channel"], outcomes(each)[0]) for each in verdicts] == [("off", "better"), ("true", "same")]
    assert "ppb" in verdicts[0]["findings"][0]


def test_with_windows_the_report_the_summary_and_the_scores_tell_one_story(tmp_path):
    frame = fleet(drift=5)
    is_hidden = (frame["time"] - START) % (5 * DAY) >= 2 * DAY
    own = frame[frame["sensor"] == "s0"]
    unscorable = own.assign(sensor="field", y=np.nan), own[:30].assign(sensor="early")
    pd.concat([frame, *unscorable]).sort_values("time", kind="stable").to_csv(tmp_path / "in.csv", index=False)
    write_config(tmp_path / "config.yaml", RAW)
    done = stream_blr("replay", "in.csv", "--windows", "2d/5d", "--scores", "s", "--report", "r", cwd=tmp_path)
    scores, page = json.loads((tmp_path / "s").read_text()), Page((tmp_path / "r").read_text())
    (verdict,), (pooled,), text = scores["verdict"], scores["pooled"], html.unescape(page.text)

    expected = [pooled["rmse"], least_squares_rmse(frame, ~is_hidden, is_hidden), pooled["raw_rmse"]]
    assert [verdict["scores"][name]["rmse"] for name in ("calibrated", "static", "raw")] == pytest.approx(expected)
    assert [float(row[1]) for row in page.tables["comparison"][1:]] == pytest.approx(expected, rel=1e-3)
    assert next(iter(page.tables)) == "comparison"
    reasons = {each["sensor"]: each["reason"] for each in scores["unscored"]}
    assert list(reasons) == ["early", "field"] and "hid none" in reasons["early"] and "no ref" in reasons["field"]
    for words in (verdict["headline"], *verdict["findings"], *verdict["notes"], *reasons, *reasons.values()):
        assert words in done.stderr and words in text
    assert "Field error" in text and "do not quote it as the accuracy" in text


def test_a_sensor_with_one_check_is_named_and_there_is_no_verdict():
    scores = scores_of(fleet(1, 1))
    assert scores["verdict"] == [] and "first estimate" in scores["unscored"][0]["reason"]
