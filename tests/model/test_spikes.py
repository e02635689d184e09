"""A lone reading far beyond the sensor's range is `implausible`, and a real episode is followed."""

import numpy as np
import pytest

from stream_blr.model.contract import Flag
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import away, looking_back
from tests.benchmarks.accuracy_series import Series
from tests.model.support import WEIGHTS, adaptive, exact, flagged, pairs

both_kinds = pytest.mark.parametrize("new", [adaptive, exact])


def calibrated(new, **options):
    sensor = new(**options)
    sensor.step(*pairs(300))
    return sensor


def readings(*raw):
    return np.array([[1.0, value, 50.0] for value in raw])


def doubted(sensor, *raw):
    return np.flatnonzero(flagged(sensor.step(readings(*raw), np.nan), Flag.IMPLAUSIBLE)).tolist()


@both_kinds
@pytest.mark.parametrize("coverage", [0.5, 0.95])
@pytest.mark.parametrize("spike", [900.0, -9999.0, 1e30])
def test_a_spike_keeps_its_estimate_and_holds_the_level_before_it(new, coverage, spike):
    found = calibrated(new, coverage=coverage).step(readings(10, spike, 10), np.nan)
    assert flagged(found, Flag.IMPLAUSIBLE).tolist() == [False, True, False]
    assert found.mean[1] == pytest.approx(WEIGHTS[1] * spike, rel=0.02)
    rounding = 1e-12 * abs(spike)
    assert found.lower[1] - rounding <= found.lower[0] and found.upper[0] <= found.upper[1] + rounding
    assert found.std[1] == pytest.approx(abs(found.mean[1] - found.mean[0]), rel=0.05)
    assert found.std[2] == pytest.approx(found.std[0], rel=0.05)


@both_kinds
def test_spikes_that_recur_are_never_believed(new):
    assert doubted(calibrated(new), *[10, 900, 900] * 20) == [place for place in range(60) if place % 3]


@both_kinds
def test_an_episode_is_believed_from_its_third_reading_and_one_that_builds_at_once(new):
    assert doubted(calibrated(new), 10, 900, 950, 900, 1200, 10, 900) == [1, 2]
    assert doubted(calibrated(new), *10 * 2.0 ** np.arange(10)) == []


@both_kinds
def test_a_leap_within_the_learned_range_is_no_spike(new):
    assert doubted(calibrated(new), *[5, 5.001] * 3000, 15) == []


@both_kinds
def test_a_burst_of_error_codes_is_forgotten(new):
    sensor = calibrated(new)
    doubted(sensor, *[65535] * 5, *[10, 11] * 500)
    assert doubted(sensor, 65535) == [0]


@both_kinds
def test_a_step_out_of_sequence_is_judged_and_changes_nothing(new):
    sensor = calibrated(new)
    before, steps = sensor.activities.copy(), np.zeros(4)
    given = readings(900, 900, 900, 10), steps + np.nan, steps, steps + sensor.now
    found = sensor.model.step(sensor.states, sensor.activities, steps.astype(int), *given, is_mean=steps == 0)
    assert flagged(found, Flag.IMPLAUSIBLE).tolist() == [True, True, True, False]
    np.testing.assert_array_equal(sensor.activities, before)


@both_kinds
def test_the_first_reading_after_an_import_is_judged(new):
    sensor = calibrated(new)
    sensor.activities[:] = 0.0
    assert doubted(sensor, 900, 10) == [0]


@pytest.mark.parametrize("kind", scoring.MODELS)
def test_hindsight_doubts_a_spike_and_no_reading_of_an_episode(kind):
    design, y = pairs(900)
    design[400, 1], design[500:520, 1] = -9999.0, 900.0
    y[300:600] = np.nan
    series = Series("spiky", 60.0 * np.arange(900), design[:, 1:], y)
    live, later = looking_back.both_estimates(scoring.MODELS[kind](3), series, y)
    assert np.flatnonzero(flagged(live, Flag.IMPLAUSIBLE)).tolist() == [400, 500, 501]
    assert np.flatnonzero(flagged(later, Flag.IMPLAUSIBLE)).tolist() == [400]
    assert later.std[400] == pytest.approx(live.std[400], rel=0.05) and later.std[500] < 0.1 * live.std[500]


def test_few_public_readings_are_flagged():
    for group in away.public_sets().values():
        count, total = away.implausible_readings(group, scoring.first_fortnight)
        assert count < 0.001 * total
