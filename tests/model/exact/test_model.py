"""The exact model against independent answers: closed forms, and NIST's certified coefficients."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from stream_blr import BayesianLinearRegression
from tests import public_data
from tests.model.support import NOISE, WEIGHTS, coverage, exact, pairs, rmse

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
variances = st.floats(0.01, 100)


def random_problem(seed: int, size: int, columns: int):
    random = np.random.default_rng(seed)
    design = random.normal(size=(size, columns))
    return design, design @ random.normal(size=columns) + random.normal(size=size), random.normal(size=columns)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


@seeded
@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 11), variances, variances)
def test_known_noise_matches_the_closed_form(seed, size, columns, prior, noise):
    design, y, x = random_problem(seed, size, columns)
    covariance = np.linalg.inv(design.T @ design / noise + np.eye(columns) / prior)
    mean = covariance @ design.T @ y / noise
    std = np.sqrt(x @ covariance @ x + noise)
    expected = [x @ mean, x @ covariance @ x, noise, std]

    sensor = exact(columns, prior, noise)
    sensor.step(design, y)
    reach = special.ndtri(0.975) * std
    assert_close(np.ravel(sensor.ask(x)[:6]), [*expected, x @ mean - reach, x @ mean + reach])
    assert_close(sensor.coefficients.values, mean)
    assert_close(sensor.coefficients.stds, np.sqrt(covariance.diagonal()))

    regression = BayesianLinearRegression(columns, prior, noise)
    regression.learn_many(design, y)
    assert_close(regression.predict(x), expected)
    assert_close(regression.mean, mean)
    assert_close(regression.covariance, covariance)


@seeded
@given(st.integers(0, 2**32), st.integers(3, 300), st.integers(1, 6), st.floats(0.01, 0.999999))
def test_learned_noise_matches_the_batch_normal_inverse_gamma(seed, degrees, columns, level):
    design, y, x = random_problem(seed, columns + degrees, columns)
    mean, (squares,), *_ = np.linalg.lstsq(design, y)
    leverage = x @ np.linalg.solve(design.T @ design, x)
    noise = squares / (degrees - 2)
    reach = special.stdtrit(degrees, (1 + level) / 2) * np.sqrt(squares / degrees * (1 + leverage))

    sensor = exact(columns, coverage=level)
    sensor.step(design, y)
    estimates = sensor.ask(x)
    assert_close(np.ravel(estimates[:3]), [x @ mean, noise * leverage, noise])
    assert_close(estimates.upper - estimates.mean, reach)


def test_reference_variances_give_weighted_least_squares():
    design, y, _ = random_problem(0, 50, 3)
    extra = np.linspace(0, 5, 50)
    sensor = exact(3, prior=2.0, noise=0.5)
    sensor.step(design, y, y_variance=extra)
    weighted = design.T / (0.5 + extra)
    assert_close(sensor.coefficients.values, np.linalg.solve(weighted @ design + np.eye(3) / 2, weighted @ y))


@pytest.mark.parametrize("forgetting", [0.9, 0.99, 0.999])
def test_forgetting_on_varied_inputs_is_exponential_weighting(forgetting):
    design, y, _ = random_problem(0, 500, 3)
    sensor = exact(3, prior=1e12, noise=1.0, forgetting=forgetting)
    sensor.step(design, y)
    weighted = design.T * forgetting ** np.arange(499, -1, -1)
    assert_close(sensor.coefficients.values, np.linalg.solve(weighted @ design, weighted @ y))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_automatic_prior_has_no_units(unit):
    design, y = pairs(100)
    plain, scaled = exact().step(design, y), exact().step(design * [1, unit, 1 / unit], y * unit)
    np.testing.assert_allclose(np.array(scaled[3:6]) / unit, plain[3:6], rtol=1e-7)


NIST_DIGITS = {"Norris": 9, "Pontius": 9, "Longley": 9, "Filip": 4, "NoInt1": 5, "Wampler1": 5, "Wampler4": 5}


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist_certified_coefficients(name, digits):
    design, y, certified = public_data.nist(name)
    sensor = exact(len(certified), prior=1e20, noise=1.0)
    regression = BayesianLinearRegression(len(certified), prior_variance=1e20, noise_variance=1.0)
    for x, target in zip(design, y, strict=True):
        sensor.step(x, target)
        regression.learn(x, target)
    np.testing.assert_allclose(sensor.coefficients.values, certified, rtol=10.0**-digits)
    np.testing.assert_allclose(regression.mean, certified, rtol=10.0**-digits)


def test_the_prediction_includes_the_noise_and_scales_with_x():
    sensor = exact(1, prior=1.0, noise=4.0)
    sensor.step([1.0], 2.0)
    estimates = sensor.ask([3.0])
    assert_close([estimates.mean[0], estimates.std[0] ** 2], [1.2, 11.2])


def test_a_wide_prior_with_little_noise_keeps_variances_positive():
    t = np.linspace(20.1, 20.5, 5)
    estimates = exact(2, prior=1e12, noise=1e-6).step(np.column_stack([np.ones(5), t]), 2 * t)
    assert (estimates.epistemic_variance > 0).all()


def test_repeated_inputs_under_a_wide_prior():
    sensor = exact(2, prior=1e16, noise=1.0)
    sensor.step([[1, t] for t in (5, 5, 5, 6, 7)], [10, 10.2, 9.8, 12, 14])
    np.testing.assert_allclose(sensor.coefficients.values, [0, 2], atol=1e-9)


def test_an_epoch_time_as_a_feature():
    sensor = exact(2, prior=1e20, noise=1.0)
    sensor.step([[1, 1.7e9 + 60 * i] for i in range(10)], np.arange(10))
    assert sensor.ask([1, 1.7e9 + 600]).mean[0] == pytest.approx(10, abs=1e-5)


@pytest.mark.parametrize(("prior", "noise"), [(1.0, 1.0), (None, 1.0), (None, None)])
def test_forgetting_does_not_wind_up_on_zeros(prior, noise):
    sensor = exact(2, prior, noise, forgetting=0.5)
    sensor.step(np.zeros((1100, 2)), 0.0)
    assert np.isfinite(sensor.step([1, 1], 2.0)).all()
    assert 1 < sensor.ask([1, 1]).mean[0] <= 2


def test_forgetting_resumes_after_a_spike():
    design, y = pairs(6000)
    design[500, 1] = 1e6
    y[4000:] += 0.3 * design[4000:, 1]
    assert rmse(exact(forgetting=0.99).step(design, y), y, slice(5000, None)) < 1.1 * NOISE


def test_a_column_of_zeros_takes_its_prior_when_it_first_moves():
    design, y = pairs(300)
    y[:100] -= WEIGHTS[2] * design[:100, 2]
    design[:100, 2] = 0
    estimates = exact().step(design, y)
    assert estimates.std[100] > 1e6 * estimates.std[99]
    assert coverage(estimates, y, slice(100, None)) > 0.9
