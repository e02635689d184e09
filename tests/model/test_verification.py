"""Where the evidence ends: `unverified`, a data sheet's drift, and readings from before the last pair."""

from functools import partial

import numpy as np
import pytest

from stream_blr.model.contract import Coefficients, Drift, Flag
from tests.benchmarks.accuracy_series import DAY, main_series
from tests.benchmarks.rare_references import DATA_SHEET, coverage_under_drift, fortnight_results
from tests.model.support import NOISE, START, WEIGHTS, adaptive, coverage, exact, flagged, pairs

both_kinds = pytest.mark.parametrize("new", [adaptive, exact])
YEAR = 365 * DAY
DRIFT = Drift(YEAR, offset=0.5, gain=0.2)
FACTORY = Coefficients(WEIGHTS, np.array([0.05, 0.005, 0.001]), NOISE)
X = [1.0, 10.0, 50.0]


@both_kinds
def test_unverified_starts_where_the_span_of_the_checks_ends(new):
    sensor = new()
    assert not flagged(sensor.step(*pairs(101)), Flag.UNVERIFIED).any()
    for after, expected in ((5999, 0), (6001, 1)):
        assert flagged(sensor.ask(X, after), Flag.UNVERIFIED)[0] == expected == sensor.vitals.unverified[0]
    assert flagged(sensor.ask(X, -6001), Flag.UNVERIFIED)[0]
    sensor.step(X, X @ WEIGHTS, sensor.now + DAY)
    assert sensor.vitals.unverified[0] == 0


@both_kinds
def test_a_warm_start_is_unverified_and_ages_from_the_first_reading(new):
    sensor = new(warm_start=FACTORY, drift=DRIFT)
    sensor.step(X, np.nan, 0.0)  # A clock that is not set yet.
    first, later = sensor.step(X, np.nan, START), sensor.step(X, np.nan, START + 2 * YEAR)
    assert flagged(first, Flag.UNVERIFIED)[0]
    assert later.std**2 - first.std**2 == pytest.approx(4 * (0.5**2 + (0.2 * first.mean) ** 2))


@both_kinds
def test_drift_adds_its_variance_in_proportion_to_the_squared_age(new):
    plain, drifting = new(), new(drift=DRIFT)
    for sensor in (plain, drifting):
        sensor.step(*pairs(200))
    before, after = plain.ask(X, YEAR / 2), drifting.ask(X, YEAR / 2)
    added = after.epistemic_variance - before.epistemic_variance
    assert added == pytest.approx((0.5**2 + (0.2 * after.mean) ** 2) / 4, rel=1e-3)


@both_kinds
@pytest.mark.parametrize("warm", [False, True])
def test_checks_after_a_year_move_the_calibration_as_far_as_it_drifted(new, warm):
    design, y = pairs(700)
    sensor = new(drift=DRIFT, warm_start=FACTORY if warm else None)
    sensor.step(design[:500], np.nan if warm else y[:500])
    sensor.now += YEAR
    drifted = 0.4 + 1.15 * y
    assert not flagged(sensor.step(design[500:503], drifted[500:503]), Flag.OUTLIER).any()
    assert coverage(sensor.step(design[503:], np.nan), drifted[503:]) > 0.85


@both_kinds
def test_drift_that_starts_after_the_reference_has_left_is_covered(new):
    assert 0.92 < coverage_under_drift(lambda _: new(drift=DATA_SHEET).model, 200) < 0.99


@pytest.mark.parametrize("new", [adaptive, partial(exact, drift=DRIFT)])
@pytest.mark.parametrize("seconds", [600.0, DAY, YEAR])
def test_the_past_is_as_uncertain_as_the_future(new, seconds):
    design, y = pairs(1000)
    past, future = new(), new()
    for sensor in (past, future):
        sensor.step(design, y + np.cumsum(0.5 * NOISE * np.random.default_rng(1).normal(size=1000)))
    np.testing.assert_allclose(past.ask(X, -seconds)[:6], future.ask(X, seconds)[:6])


def test_fourteen_days_of_public_data():
    verified, _, _, stuck = np.array([fortnight_results(series) for series in main_series()]).T
    assert verified.mean() >= 0.92
    assert stuck.max() < 0.01


def test_pairs_that_are_held_back_do_not_renew_the_age_of_the_reference():
    sensor = adaptive()
    sensor.step(*pairs(50))
    assert flagged(sensor.step([X, X], 1e6), Flag.OUTLIER).all()
    assert sensor.ask(X, after=60).reference_age[0] == 180
