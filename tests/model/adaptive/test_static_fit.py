"""The fit to all pairs as a candidate, and the calibration that lasts."""

import numpy as np
import pytest

from stream_blr.model.adaptive import state as at
from stream_blr.model.contract import Flag
from tests.benchmarks.accuracy_series import plumes
from tests.benchmarks.rare_references import ratios_between_windows
from tests.model.support import NOISE, WEIGHTS, adaptive, flagged, pairs, rmse


def test_the_static_fit_is_least_squares():
    design, y = pairs(300)
    sensor = adaptive()
    sensor.step(design, y)
    np.testing.assert_allclose(at.static_fit_of(sensor.states[0], 3).mean, np.linalg.lstsq(design, y)[0], rtol=1e-6)


@pytest.mark.parametrize("fault", ["lags", "saturates", "lags and saturates"])
def test_a_slow_or_saturating_sensor_stays_near_the_static_fit(fault):
    assert np.exp(np.log(ratios_between_windows([plumes(fault, seed) for seed in range(8)])).mean()) < 1.15


def test_a_restart_on_nearly_identical_pairs_keeps_the_slopes():
    design, y = pairs(2200)
    random = np.random.default_rng(1)
    design[2000:2070] = design[0] + [0, 1e-3, 1e-3] * random.normal(size=(70, 3))
    y = design @ WEIGHTS + NOISE * random.normal(size=2200) + 1e4 * (np.arange(2200) >= 2000)
    sensor = adaptive()
    assert flagged(sensor.step(design[:2070], y[:2070]), Flag.WARMING_UP)[2000:].any()
    assert rmse(sensor.step(design[2070:], np.nan), y[2070:]) < 2 * NOISE


@pytest.mark.parametrize("gain", [1.0, 1.3])
def test_a_change_that_lasts_is_not_pulled_back(gain):
    design, y = pairs(2000)
    y[1000:] += 2 + (gain - 1) * design[1000:, 1]
    shown = np.where(np.arange(2000) < 1050, y, np.nan)
    assert rmse(adaptive().step(design, shown), y, slice(1050, None)) < 1.5 * NOISE


def test_coefficients_give_the_late_estimate_and_with_the_correction_the_next():
    design, y = pairs(2000)
    passing = np.convolve(np.random.default_rng(1).normal(size=2000), 0.9 ** np.arange(60))[:2000] * NOISE
    passing[-8:] += np.linspace(0, 1, 8)
    sensor = adaptive()
    sensor.step(design, y + passing)
    found, x = sensor.coefficients, design[:50]
    np.testing.assert_allclose(sensor.ask(x, 1e8).mean, x @ found.values, atol=1e-4)
    assert np.mean(x @ found.correction) > 0.3
    np.testing.assert_allclose(sensor.ask(x).mean, x @ (found.values + found.correction), atol=0.15)
    assert (abs(found.values - WEIGHTS) < 3 * found.stds).all()
