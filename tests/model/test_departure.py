"""Beyond the checked span, the interval widens with how far the estimates have moved from the checks."""

import numpy as np
import pytest

from stream_blr.model.activity import LEVEL
from stream_blr.model.contract import Flag
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import away
from tests.benchmarks.accuracy_series import simulated
from tests.model.support import adaptive, coverage, flagged, pairs

USUAL, FAR = [1.0, 10.0, 50.0], [1.0, 16.0, 50.0]


def wandering():
    design, y = pairs(300)
    sensor = adaptive()
    sensor.step(design, y + np.cumsum(0.1 * np.random.default_rng(1).normal(size=300)))
    return sensor


def std_after(*stretches):
    """The standard deviation at one and the same x and time, after these readings."""
    sensor = wandering()
    sensor.step(np.concatenate([np.tile(x, (count, 1)) for x, count in stretches]), np.nan)
    return sensor.ask(USUAL).std[0]


def test_recent_estimates_far_from_the_checks_widen_the_interval_and_old_ones_do_not():
    usual = std_after((USUAL, 3000))
    assert std_after((USUAL, 1500), (FAR, 1500)) > 1.2 * usual
    assert std_after((FAR, 600), (USUAL, 2400)) == pytest.approx(usual, rel=0.02)


def test_a_spike_is_no_departure():
    spiked = std_after((USUAL, 2990), ([1.0, 900.0, 50.0], 1), (USUAL, 9))
    assert spiked == pytest.approx(std_after((USUAL, 3000)), rel=1e-3)


def test_the_interval_does_not_jump_when_unverified_starts():
    found = wandering().step(np.tile(FAR, (900, 1)), np.nan)
    start = flagged(found, Flag.UNVERIFIED).argmax()
    assert start > 0 and (np.diff(np.log(found.std[start - 5 :])) < 0.005).all()


def test_the_row_does_not_depend_on_the_readings_between_its_pairs():
    read, unread = wandering(), wandering()
    read.step(np.tile(FAR, (3000, 1)), np.nan)
    for sensor in (read, unread):
        design, y = pairs(20, seed=2)
        sensor.step(design, y + 6, read.now + 60.0 * np.arange(1, 21))
    np.testing.assert_array_equal(read.states, unread.states)


def test_a_precise_sensor_stays_precise_far_from_the_middle_of_its_checks():
    sensor = adaptive()
    sensor.step(*pairs(300))
    design, y = pairs(6000, seed=3)
    high = design[:, 1] > 13
    found = sensor.step(design[high], np.nan)
    assert coverage(found, y[high]) > 0.93 and found.std.max() < 0.2


@pytest.mark.parametrize("factors", [{"time": 10}, {"x": 1e6, "y": 1e-6}], ids=str)
def test_units_change_nothing(factors):
    series = simulated("random walk")
    plain, scaled = (
        scoring.estimate(scoring.MODELS["adaptive"](3), one, np.where(np.arange(len(one.y)) < 336, one.y, np.nan)).std
        for one in (series, series.rescaled(**factors))
    )
    np.testing.assert_allclose(scaled[336:], factors.get("y", 1) * plain[336:], rtol=1e-4)


@pytest.mark.parametrize(("place", "value"), [(0, -1.0), (1, 1e300), (7, -1.0), (8, -1.0)])
def test_a_damaged_activity_is_refused(place, value):
    sensor = wandering()
    assert sensor.model.is_valid_activity(sensor.activities)
    sensor.activities[0, LEVEL + place] = value
    assert not sensor.model.is_valid_activity(sensor.activities)


def test_public_sensors_stay_covered_after_their_reference_has_gone():
    result = away.over_sets([away.result_of(group) for group in away.public_sets().values()])
    assert result.coverage >= 0.92 and len(result.poor_runs) <= 2 and result.interval_score <= 0.66
