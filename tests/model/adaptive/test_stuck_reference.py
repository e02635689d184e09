"""A y that repeats exactly: a fault if the prediction leaves it behind, and otherwise a value like any other."""

import numpy as np
import pytest

from stream_blr.model.contract import Flag
from tests.model.support import NOISE, WEIGHTS, adaptive, coverage, flagged, pairs, rmse

WIDTH = 2 * 1.96 * NOISE  # of a true 95% interval


def wave(size: int, period: float) -> tuple[np.ndarray, np.ndarray]:
    """A smooth truth from 4 to 16, and a sensor that reads it with noise."""
    truth = 10 + 6 * np.sin(2 * np.pi * np.arange(size) / period)
    return np.column_stack([np.ones(size), truth + NOISE * np.random.default_rng(0).normal(size=size)]), truth


@pytest.mark.parametrize("length", [6, 12, 200])
@pytest.mark.parametrize("value", [None, 7.0, 0.0, -9999.0], ids=["last", "plausible", "zero", "absurd"])
def test_a_stuck_reference_is_held_back_and_leaves_the_calibration_alone(value, length):
    design, y = pairs(800 + length)
    run, later = slice(500, 500 + length), slice(500 + length, None)
    shown = y.copy()
    shown[run], shown[later] = y[499] if value is None else value, np.nan
    estimates = adaptive().step(design, shown)
    wrong = abs(shown - design @ WEIGHTS) > 5 * NOISE
    assert flagged(estimates, Flag.OUTLIER)[run][wrong[run]].all()
    assert not flagged(estimates, Flag.SHIFTED).any()
    assert rmse(estimates, y, later) < 1.15 * NOISE
    assert 0.92 < coverage(estimates, y, later) < 0.99


def test_a_stuck_reference_is_found_when_x_moves_slowly():
    design, y = wave(2300, period=1000)
    shown = y.copy()
    shown[2000:2200], shown[2200:] = y[1999], np.nan
    estimates = adaptive(2).step(design, shown)
    assert flagged(estimates, Flag.OUTLIER)[2030:2200].all()
    assert rmse(estimates, y, slice(2200, None)) < 2 * NOISE
    assert coverage(estimates, y, slice(2200, None)) > 0.9


@pytest.mark.parametrize("value", [7.0, 0.0])
@pytest.mark.parametrize(("good", "recovery"), [(30, 900), (1000, 300)])
def test_a_reference_that_stays_stuck_is_believed_but_the_noise_is_remembered(good, recovery, value):
    """A young sensor may have taken the run for drift, and then comes back as slowly."""
    design, y = pairs(good + 3000)
    end = good + 2000
    y[good:end] = value
    estimates = adaptive().step(design, y)
    assert not flagged(estimates, Flag.OUTLIER)[good + 700 : end].any()
    assert estimates.mean[end - 1] == pytest.approx(value, abs=NOISE)
    assert (estimates.upper - estimates.lower)[good:].min() > 0.5 * WIDTH
    assert rmse(estimates, y, slice(end + recovery, None)) < (1.15 if good > 100 else 1.35) * NOISE
    assert 0.92 < coverage(estimates, y, slice(end + 300, None)) < 0.99


def test_a_restart_on_a_few_frozen_pairs_does_not_lose_the_noise():
    design, y = pairs(400)
    sensor = adaptive(intercept=False)
    sensor.step(design[:300], y[:300])
    for i in range(300, 320):
        if flagged(sensor.step(design[i], y[i] + 5), Flag.SHIFTED)[0]:
            break
    assert sensor.vitals.shifts[0] == 1
    frozen = np.repeat([350, 351], 6)  # Two points, through which a line passes exactly.
    sensor.step(design[frozen], y[frozen] + 5)
    assert sensor.ask(design[351]).std[0] > 0.5 * NOISE


@pytest.mark.parametrize("period", [25, 300, 3000])
def test_an_integer_reference_is_not_taken_for_stuck(period):
    design, truth = wave(6000, period)
    estimates = adaptive(2).step(design, np.round(truth))
    assert flagged(estimates, Flag.OUTLIER).mean() < 0.01
    assert coverage(estimates, np.round(truth), slice(100, None)) > 0.9


def test_a_step_is_followed_with_an_integer_reference():
    design, truth = wave(1000, period=100)
    y = np.round(truth + 5 * (np.arange(1000) >= 500))
    estimates = adaptive(2).step(design, y)
    assert flagged(estimates, Flag.SHIFTED)[500:520].any()
    assert rmse(estimates, y, slice(540, None)) < 1.2 * np.sqrt(1 / 12 + NOISE**2)


@pytest.mark.parametrize("floor", [5.0, 8.0, 11.0])
def test_a_reference_with_a_detection_floor_is_still_learned(floor):
    design, truth = wave(3000, period=25)
    y = np.maximum(truth, floor)
    estimates = adaptive(2).step(design, y)
    assert flagged(estimates, Flag.OUTLIER)[500:].mean() < 0.03
    assert coverage(estimates, y, slice(500, None)) > 0.9


def test_a_y_that_rests_with_x_is_not_flagged():
    design, y = pairs(1500)
    design[500:], y[500:] = design[0], design[0] @ WEIGHTS
    assert not flagged(adaptive().step(design, y), Flag.OUTLIER | Flag.SHIFTED)[500:].any()


def test_nominal_set_points_are_learned_although_no_line_fits_them():
    random = np.random.default_rng(0)
    y = np.repeat(10.0 * random.permutation(30), 100)
    x = y + 3e-4 * y**2 + 0.3 * random.normal(size=3000)
    assert flagged(adaptive(2).step(np.column_stack([np.ones(3000), x]), y), Flag.OUTLIER).mean() < 0.02
