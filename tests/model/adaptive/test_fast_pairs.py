"""Pairs that come each minute teach the lasting calibration as much as their hourly means do."""

import numpy as np
import pytest

from stream_blr.model.adaptive import state as at
from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import accuracy_series as data
from tests.benchmarks import fast_pairs
from tests.model.support import START, WEIGHTS, adaptive, pairs


def smooth_pairs(size):
    design, y = pairs(size)
    noise = y - design @ WEIGHTS
    design[:, 1:] = [10, 50] + [5, 20] * np.sin(np.arange(size)[:, np.newaxis] / [40, 170])
    return design, design @ WEIGHTS + noise


def test_delhi_in_october_is_within_five_percent_of_the_paper():
    for series, papers_error in zip(data.delhi_series(), fast_pairs.PAPERS_ERRORS, strict=True):
        assert fast_pairs.october_error(scoring.adaptive, series) <= 1.05 * papers_error


@pytest.mark.parametrize("schedule", [scoring.windows, scoring.first_fortnight])
@pytest.mark.parametrize(
    "group",
    [lambda: data.empa_series("NO"), lambda: data.empa_series("NO2"), data.delhi_series, fast_pairs.simulated_group],
    ids=["Empa NO", "Empa NO2", "Delhi", "simulated"],
)
def test_the_native_cadence_is_as_good_as_hourly_means(group, schedule):
    assert fast_pairs.rmse_over_hourly(group(), schedule) <= 1.04


@pytest.mark.parametrize(("seconds", "size", "expected"), [(60, 4000, 60), (1, 480, 10), (3600, 4000, 1), (9e4, 99, 1)])
def test_a_slow_step_is_an_hour_unless_pairs_are_slow_or_few(seconds, size, expected):
    sensor = adaptive()
    sensor.step(*smooth_pairs(size), START + seconds * np.arange(size))
    assert at.slow_step(sensor.states[0], 3) == expected


def test_pairs_that_each_have_conditions_of_their_own_are_not_pooled():
    sensor = adaptive()
    sensor.step(*pairs(4000))
    assert at.slow_step(sensor.states[0], 3) == 1


def test_short_sessions_are_learned_whole():
    """Each day has a quarter of an hour of pairs. The first of each is a little high, as if it had yet to settle."""
    design, y = smooth_pairs(3000)
    number = np.arange(3000)
    y = y + 0.3 * (number % 15 == 0)
    sensor = adaptive()
    sensor.step(design, y, START + data.DAY * (number // 15) + 60 * (number % 15))
    row = sensor.states[0]
    lasting = (design - at.inputs_of(row, 3)[0]) @ at.member_of(row, 3, at.SLOW).mean[:3]
    assert at.slow_step(row, 3) > 15 and abs(np.mean(lasting - design @ WEIGHTS)) < 0.22


def test_a_step_just_before_the_reference_leaves_is_kept():
    design, y = smooth_pairs(4020)
    y[4000:] += 5
    sensor = adaptive()
    sensor.step(design, y)
    later = sensor.ask(design[4000:], after=3 * data.DAY)
    assert later.mean == pytest.approx(y[4000:], abs=1.0)
