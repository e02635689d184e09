"""A feature that changes its unit, against least squares on the pairs in the new unit alone."""

import numpy as np
import pytest
from scipy.signal import lfilter

from stream_blr.model.contract import Flag
from tests.model.support import NOISE, WEIGHTS, adaptive, coverage, flagged, pairs, rmse

CHANGE = 500
LONG_AFTER = 7 * 86400.0  # seconds without a reference, after which only the lasting calibration counts


def assert_relearned(sensor, design, y, learned: int):
    """Teach the first pairs, and compare the estimates of the rest, long after, with those of least squares."""
    estimates = sensor.step(design[:learned], y[:learned])
    assert flagged(estimates, Flag.SHIFTED)[CHANGE:].any()
    sizes = abs(design[CHANGE:]).max(axis=0)  # lstsq would drop a column that is far smaller than the others.
    fit = np.linalg.lstsq(design[CHANGE:learned] / sizes, y[CHANGE:learned])[0] / sizes
    least_error = np.sqrt(np.mean((design[learned:] @ fit - y[learned:]) ** 2))
    later = sensor.ask(design[learned:], after=LONG_AFTER)
    assert rmse(later, y[learned:]) < 1.15 * least_error
    assert coverage(later, y[learned:]) > 0.9
    assert np.median(later.std) < 10 * least_error  # A week is far beyond the checked span.


def particles(size: int, seed: int, noise: float):
    """A skewed concentration that moves slowly, and that often lies far below its mean."""
    random = np.random.default_rng(seed)
    level = 5 * np.exp(lfilter([0.44], [1, -0.9], random.normal(size=size)))
    return np.column_stack([np.ones(size), level]), 2 + 0.8 * level + noise * random.normal(size=size)


@pytest.mark.parametrize("factor", [1e-30, 1e-6, 1e-3, -1e-3, 1e-2, 1e3, 1e6, 1e30])
@pytest.mark.parametrize("columns", [[1], [2], [1, 2]], ids=["strong", "weak", "all"])
def test_a_change_of_unit_is_relearned(factor, columns):
    design, y = pairs(1200)
    design[CHANGE:, columns] *= factor
    assert_relearned(adaptive(), design, y, 800)


@pytest.mark.parametrize("factor", [0.1, 0.5, 2.0, 10.0, -1.0])
def test_a_small_factor_is_relearned_too(factor):
    design, y = pairs(1200)
    design[CHANGE:, 1] *= factor
    assert_relearned(adaptive(), design, y, 800)


@pytest.mark.parametrize("options", [{"intercept": False}, {"trust_reference": True}], ids=str)
@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1e6])
def test_a_change_of_unit_is_relearned_under_other_settings(options, factor):
    design, y = pairs(1200)
    design[CHANGE:, 1] *= factor
    assert_relearned(adaptive(**options), design, y, 800)


@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_unit_is_relearned_by_a_noisy_sensor(seed):
    design, y = particles(2400, seed, noise=3.0)
    design[CHANGE:, 1] /= 1000
    assert_relearned(adaptive(2), design, y, 2000)


def test_the_fleet_is_told_only_of_pairs_in_the_new_unit():
    design, y = pairs(1200)
    design[CHANGE:, 1] /= 1000
    sensor = adaptive()
    sensor.step(design, y)
    (count,), (moments,) = sensor.model.moments(sensor.states)
    latest = np.column_stack([design, y])[-int(count) :]
    assert count <= 1200 - CHANGE
    np.testing.assert_allclose(moments, latest.T @ latest / count, rtol=1e-6)


@pytest.mark.parametrize("x_noise", [0.0, 0.01])
def test_a_feature_that_truly_rests_near_zero_keeps_its_calibration(x_noise):
    design, y = pairs(20_600)
    rest = slice(CHANGE, 20_500)
    y[rest] -= WEIGHTS[1] * design[rest, 1] * (1 - 1e-3)
    design[rest, 1] = design[rest, 1] / 1000 + x_noise * np.random.default_rng(1).normal(size=20_000)
    estimates = adaptive().step(design, y)
    assert not flagged(estimates, Flag.SHIFTED).any()
    assert rmse(estimates, y, slice(20_500, None)) < 2 * NOISE


def test_a_new_offset_during_a_long_rest_near_zero_keeps_the_slope():
    design, y = pairs(6100)
    rest = slice(CHANGE, 6000)
    y[rest] -= WEIGHTS[1] * design[rest, 1] * (1 - 1e-3)
    design[rest, 1] /= 1000
    y[5000:] += 10 * NOISE
    assert rmse(adaptive().step(design, y), y, slice(6000, None)) < 3 * NOISE


def test_a_few_readings_in_another_unit_are_held_back():
    design, y = pairs(800)
    design[CHANGE : CHANGE + 8, 1] /= 1000
    estimates = adaptive().step(design, y)
    assert flagged(estimates, Flag.OUTLIER)[CHANGE : CHANGE + 8].all()
    assert not flagged(estimates, Flag.SHIFTED).any()
    assert rmse(estimates, y, slice(CHANGE + 8, None)) < 1.1 * NOISE
