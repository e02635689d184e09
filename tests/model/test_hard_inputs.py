"""Faults that sensors and references really have, and what the models must make of them."""

from functools import partial

import numpy as np
import pytest

from stream_blr.model.contract import Coefficients, Flag
from tests.model.support import NOISE, WEIGHTS, adaptive, coverage, exact, flagged, pairs, rmse

both_kinds = pytest.mark.parametrize("new", [adaptive, exact])
FACTORY = Coefficients(WEIGHTS, np.array([0.5, 0.05, 0.01]), NOISE)


def spoil(design, y, field: str, rows: slice, value: float):
    design, y = design.copy(), y.copy()
    if field in ("y", "both"):
        y[rows] = value
    if field in ("x", "both"):
        design[rows, 1] = value
    if field == "weak x":
        design[rows, 2] = value
    return design, y


@pytest.mark.parametrize("field", ["y", "x", "weak x", "both"])
@pytest.mark.parametrize(("value", "length"), [(1e6, 1), (1e6, 25), (-9999.0, 10), (1e90, 3), (500.0, 4)])
def test_spikes_are_flagged_and_barely_move_the_model(field, value, length):
    design, y = pairs(300)
    spike, later = slice(100, 100 + length), slice(100 + length, None)
    clean, spoiled = adaptive().step(design, y), adaptive().step(*spoil(design, y, field, spike, value))
    assert flagged(spoiled, Flag.OUTLIER)[spike].all()
    assert not flagged(spoiled, Flag.OUTLIER | Flag.SHIFTED)[later].any()
    assert abs(spoiled.mean - clean.mean)[later].max() < 0.5 * NOISE
    assert (spoiled.std / clean.std)[later].max() < 1.3


@pytest.mark.parametrize("warm_start", [None, FACTORY], ids=["cold", "warm"])
@pytest.mark.parametrize("field", ["y", "x", "weak x", "both"])
@pytest.mark.parametrize(("start", "length"), [(0, 1), (5, 1), (11, 1), (0, 5), (4, 3), (9, 6), (12, 1)])
def test_spikes_during_warm_up_leave_no_trace(warm_start, field, start, length):
    design, y = pairs(200)
    spoiled = adaptive(warm_start=warm_start).step(*spoil(design, y, field, slice(start, start + length), 1e6))
    assert flagged(spoiled, Flag.OUTLIER)[start] or start < 3
    assert rmse(spoiled, y, slice(24, None)) < 1.15 * NOISE
    assert np.median(spoiled.std[24:]) < 1.25 * NOISE


@pytest.mark.parametrize("length", [1, 3])
def test_a_warm_up_fault_within_the_range_of_y_is_found(length):
    design, y = pairs(200)
    y[4 : 4 + length] += 80 * NOISE
    estimates = adaptive().step(design, y)
    assert rmse(estimates, y, slice(24, None)) < 1.15 * NOISE
    assert np.median(estimates.std[24:]) < 1.25 * NOISE


@pytest.mark.parametrize("field", ["y", "x", "both"])
@pytest.mark.parametrize(("start", "length"), [(0, 8), (0, 40), (3, 6), (100, 60), (100, 300)])
def test_the_model_recovers_from_a_fault_that_lasted_long_enough_to_be_believed(field, start, length):
    design, y = pairs(1000)
    estimates = adaptive().step(*spoil(design, y, field, slice(start, start + length), 1e6))
    assert rmse(estimates, y, slice(700, None)) < 1.2 * NOISE
    assert np.median(estimates.std[700:]) < 1.3 * NOISE


def test_scattered_spikes_are_not_mistaken_for_noise():
    design, y = pairs(3000)
    spikes = np.random.default_rng(1).random(3000) < 0.05
    estimates = adaptive().step(design, y + 300 * NOISE * spikes)
    assert rmse(estimates, y, slice(100, None)) < 1.05 * NOISE
    assert estimates.aleatoric_variance[-1] == pytest.approx(NOISE**2, rel=0.2)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("step", "within"), [(10 * NOISE, 5), (-100 * NOISE, 6), (1e3, 30), (1e6, 50)])
def test_a_lasting_step_is_flagged_and_followed(intercept, step, within):
    design, y = pairs(600)
    y[300:] += step
    sensor = adaptive(intercept=intercept)
    estimates = sensor.step(design, y)
    assert flagged(estimates, Flag.SHIFTED)[300 : 300 + within].any()
    assert sensor.vitals.shifts[0] == 1
    assert rmse(estimates, y, slice(300 + within + 12, None)) < 1.15 * NOISE


@pytest.mark.parametrize("gain", [-1.0, 1e-3, 0.5, 1.2, 2.0, 1e3])
def test_a_change_of_gain_or_unit_is_followed(gain):
    design, y = pairs(1500)
    y[500:] = gain * (design @ WEIGHTS)[500:] + (y - design @ WEIGHTS)[500:] * (gain if gain > 100 else 1)
    noise = NOISE * (gain if gain > 100 else 1)
    estimates = adaptive().step(design, y)
    assert flagged(estimates, Flag.SHIFTED)[500:600].any()
    assert rmse(estimates, y, slice(700, None)) < 1.3 * noise
    assert 0.92 < coverage(estimates, y, slice(700, None)) < 0.985


def test_a_wrong_warm_start_is_overruled():
    design, y = pairs(200)
    wrong = Coefficients(WEIGHTS * 5, np.full(3, 1e-3), NOISE)
    assert rmse(adaptive(warm_start=wrong).step(design, y), y, slice(12, None)) < 1.2 * NOISE


@pytest.mark.parametrize("new", [adaptive, partial(exact, forgetting=0.99)], ids=["adaptive", "forgetting"])
@pytest.mark.parametrize("stuck", ["x", "x with jitter", "x and y"])
def test_a_sensor_that_sat_at_one_value_is_still_calibrated(new, stuck):
    design, y = pairs(202_300)
    still = slice(2000, 202_000)
    noise = y - design @ WEIGHTS
    design[still] = design[0] + (1e-4 * design[still] * [0, 1, 1] if stuck == "x with jitter" else 0)
    y = design @ WEIGHTS + noise
    if stuck == "x and y":
        y[still] = design[0] @ WEIGHTS
    estimates = new().step(design, y)
    assert np.isfinite(np.array(estimates)[:, 12:]).all()
    assert rmse(estimates, y, slice(202_000, None)) < 1.3 * NOISE
    assert coverage(estimates, y, slice(202_000, None)) > 0.88


@both_kinds
def test_small_noise_on_a_large_value(new):
    y = 1e7 + 0.01 * np.random.default_rng(0).normal(size=100)
    assert new(1).step(np.ones((100, 1)), y).aleatoric_variance[-1] == pytest.approx(1e-4, rel=0.3)


@both_kinds
@pytest.mark.parametrize("noise", [0.0, 1e-2])
def test_a_precise_cubic_in_raw_counts(new, noise):
    random = np.random.default_rng(0)
    design = random.uniform(2e4, 6e4, (1000, 1)) ** np.arange(4)
    y = design @ [3.0, 0.1, 2e-6, -1e-11] + noise * random.normal(size=1000)
    estimates = new(4).step(design, y)
    assert rmse(estimates, y, slice(50, None)) < 1.1 * noise + 1e-6
    assert coverage(estimates, y, slice(50, None)) > 0.92


@both_kinds
def test_a_feature_that_copies_another(new):
    design, y = pairs(5000)
    estimates = new(4).step(np.column_stack([design, 1.8 * design[:, 1] + 32]), y)
    assert rmse(estimates, y, slice(24, None)) < 1.03 * NOISE
    assert 0.93 < coverage(estimates, y, slice(24, None)) < 0.97


@both_kinds
@pytest.mark.parametrize(("constant", "jitter"), [(0.0, 0.0), (50.0, 0.0), (50.0, 1e-3), (0.0, 1e-9)])
@pytest.mark.parametrize("column", [1, 2])
def test_a_feature_that_is_constant_at_first_is_learned_later(new, constant, jitter, column):
    design, y = pairs(800)
    noise = y - design @ WEIGHTS
    design[:40, column] = constant + jitter * np.random.default_rng(1).normal(size=40)
    y = design @ WEIGHTS + noise
    estimates = new().step(design, y)
    assert rmse(estimates, y, slice(120, None)) < 1.1 * NOISE
    assert 0.92 < coverage(estimates, y, slice(120, None)) < 0.98


@pytest.mark.parametrize("constant", [0.0, 6.0])
@pytest.mark.parametrize("x_too", [False, True])
def test_a_y_that_is_constant_at_first_is_learned_later(constant, x_too):
    design, y = pairs(600)
    y[:40] = constant
    if x_too:
        design[:40] = design[0]
    estimates = adaptive().step(design, y)
    assert rmse(estimates, y, slice(100, None)) < 1.1 * NOISE
    assert 0.92 < coverage(estimates, y, slice(100, None)) < 0.98


def test_a_humidity_that_starts_saturated_is_soon_believed():
    design, y = pairs(100)
    noise = y - design @ WEIGHTS
    design[:30, 2] = 99.9 - 0.01 * (np.arange(30) % 2)
    y = design @ WEIGHTS + noise
    assert rmse(adaptive().step(design, y), y, slice(38, None)) < 1.3 * NOISE


def test_a_rain_gauge_that_starts_dry():
    random = np.random.default_rng(0)
    rain = random.exponential(3, 3000) * (random.random(3000) < 0.1) * (np.arange(3000) > 50)
    y = 1.2 * rain * (1 + 0.1 * random.normal(size=3000))
    estimates = adaptive(2).step(np.column_stack([np.ones(3000), rain]), y)
    assert rmse(estimates, y, slice(500, None)) < 0.2 * y.std()


def test_a_coarse_reference_that_moves_rarely():
    x = np.sin(np.arange(5000) / 300)
    y = np.round(3 * x)
    estimates = adaptive(2).step(np.column_stack([np.ones(5000), x]), y)
    assert flagged(estimates, Flag.OUTLIER).mean() < 0.02
    assert coverage(estimates, y, slice(24, None)) > 0.93


def test_a_laboratory_calibration_at_zero_and_span():
    random = np.random.default_rng(0)
    x = np.repeat([0.0, 400.0], 40) + 0.5 * random.normal(size=80)
    sensor = adaptive(2)
    sensor.step(np.column_stack([np.ones(80), x]), 2 + 0.9 * x + 0.5 * random.normal(size=80))
    estimates = sensor.ask([1, 200])
    assert abs(estimates.mean[0] - 182) < estimates.std[0] < 3
