"""An x that stands still: a fault on a sensor that always varied, and nothing on one that rests."""

import numpy as np
import pytest

from stream_blr.model.contract import Coefficients, Flag
from tests.model.support import NOISE, START, WEIGHTS, adaptive, exact, flagged, pairs

both_kinds = pytest.mark.parametrize("new", [adaptive, exact])


@both_kinds
@pytest.mark.parametrize("columns", [[1], [1, 2]], ids=["the reading", "all of x"])
@pytest.mark.parametrize("value", [0.0, 9.0])
@pytest.mark.parametrize("reference_stays", [False, True])
def test_a_frozen_x_is_flagged_within_24_readings_until_it_moves(new, columns, value, reference_stays):
    design, y = pairs(900)
    design[300:800, columns] = value
    y[300:] = y[300:] if reference_stays else np.nan
    sensor = new()
    stuck = flagged(sensor.step(design[:800], y[:800]), Flag.STUCK)
    assert not stuck[:300].any()
    assert stuck[323:].all()
    assert sensor.vitals.stuck[0] == 1
    assert not flagged(sensor.step(design[800:], y[800:]), Flag.STUCK).any()
    assert sensor.vitals.stuck[0] == 0


@both_kinds
def test_a_sensor_that_has_only_a_warm_start_is_found_stuck_too(new):
    design, _ = pairs(100)
    design[50:] = design[50]
    stuck = flagged(new(warm_start=Coefficients(WEIGHTS, np.full(3, 0.01), NOISE)).step(design, np.nan), Flag.STUCK)
    assert np.flatnonzero(stuck).tolist() == list(range(70, 100))


@both_kinds
@pytest.mark.parametrize("rest", [0.0, 12.0])
def test_a_sensor_may_stay_where_it_has_rested_but_not_elsewhere(new, rest):
    design, y = pairs(3000)
    noise = y - design @ WEIGHTS
    design[100:140, 1] = design[200:260, 1] = design[400:2500, 1] = rest
    design[2600:, 1] = 7.0
    shown = np.where(np.arange(3000) < 300, design @ WEIGHTS + noise, np.nan)
    stuck = flagged(new().step(design, shown), Flag.STUCK)
    assert not stuck[:2600].any()
    assert stuck[-1]


@both_kinds
def test_a_minor_feature_may_stand_still(new):
    design, y = pairs(600)
    design[300:, 2], y[300:] = 70.0, np.nan
    assert not flagged(new().step(design, y), Flag.STUCK).any()


@both_kinds
def test_the_means_of_periods_neither_break_a_run_nor_excuse_it(new):
    random, sensor, stuck = np.random.default_rng(0), new(2), []
    for period in range(60):
        truth = random.uniform(5, 15) + random.normal(size=10)
        design = np.column_stack([np.ones(10), truth if period < 50 else np.full(10, 7.1)])
        stuck += flagged(sensor.step(design, np.nan), Flag.STUCK).tolist()
        pair = np.array([[truth.mean() + NOISE * random.normal()], [0.0], [START + 600 * period + 300]])
        mean = design.mean(axis=0, keepdims=True)
        sensor.model.step(sensor.states, sensor.activities, np.zeros(1, int), mean, *pair, is_mean=np.ones(1, bool))
    assert not any(stuck[:520])
    assert all(stuck[530:])


@both_kinds
def test_two_means_that_are_equal_by_chance_are_no_rest(new):
    random, sensor, stuck = np.random.default_rng(0), new(2), []
    for period in range(60):
        truth = (10.0 if period in (30, 31) else random.uniform(5, 15)) + np.array([-1.0, 0.0, 1.0])
        design = np.column_stack([np.ones(3), truth if period < 50 else np.full(3, 7.1)])
        stuck += flagged(sensor.step(design, np.nan), Flag.STUCK).tolist()
        if period < 50:
            pair = np.array([[truth.mean() + NOISE * random.normal()], [0.0], [START + 180 * period + 90]])
            mean = design.mean(axis=0, keepdims=True)
            sensor.model.step(sensor.states, sensor.activities, np.zeros(1, int), mean, *pair, is_mean=np.ones(1, bool))
    assert np.flatnonzero(stuck).tolist() == list(range(170, 180))


@both_kinds
def test_a_coarse_sensor_is_stuck_only_after_four_times_its_longest_run(new):
    design = np.repeat(pairs(16)[0], [10] * 15 + [60], axis=0)
    stuck = flagged(new(warm_start=Coefficients(WEIGHTS, np.full(3, 0.01), NOISE)).step(design, np.nan), Flag.STUCK)
    assert np.flatnonzero(stuck)[0] == 150 + 4 * 9 + 1


def clean_air_after_dirty(seed=0):
    """A particle sensor whose errors last for hours and grow with the level, and whose last 300 hours are clean."""
    random, hour = np.random.default_rng(seed), np.arange(1500)

    def wandering():
        return np.convolve(random.normal(size=1511), np.ones(12) / np.sqrt(12), "valid")

    truth = np.where(hour < 1200, 12 * np.exp(0.7 * wandering()), 4 + 2.5 * np.sin(hour / 4))
    y = truth + NOISE * random.normal(size=1500)
    return np.column_stack([np.ones(1500), truth * (1 + 0.2 * wandering()) - 2]), y


def test_a_sensor_that_dies_at_zero_in_clean_air_is_stuck_while_the_reference_moves_on():
    design, y = clean_air_after_dirty()
    design[1200:, 1] = 0.0
    stuck = flagged(adaptive(2).step(design, y), Flag.STUCK)
    assert not stuck[:1220].any() and stuck[1260:].all()


def test_calm_air_neither_clears_a_dead_sensor_nor_makes_its_run_a_plateau():
    design, y = clean_air_after_dirty()
    design[1200:1400, 1], design[1420:, 1] = 0.0, 40.0
    y[1260:1400] = np.random.default_rng(1).normal(4, NOISE, 140)
    stuck = flagged(adaptive(2).step(design, y), Flag.STUCK)
    assert stuck[1260:1400].all() and not stuck[1400:1420].any() and stuck[1480:].all()


@both_kinds
def test_a_true_zero_is_not_stuck_where_the_calibration_is_a_little_off(new):
    design, y = clean_air_after_dirty()
    design[1200:, 1], y[1200:] = 0.0, np.random.default_rng(1).normal(0, 0.3, 300)
    assert not flagged(new(2).step(design, y), Flag.STUCK).any()


@both_kinds
@pytest.mark.parametrize("reference_rests", [True, False])
def test_a_known_plateau_excuses_a_long_run_only_while_the_reference_rests_too(new, reference_rests):
    design, y = pairs(20_000)
    noise = y - design @ WEIGHTS
    noise[[5000, 5001, 9000]] = 50.0
    design[100:130, 1] = 0.0
    truth = design.copy()
    design[300:, 1] = 0.0
    stuck = flagged(new().step(design, (design if reference_rests else truth) @ WEIGHTS + noise), Flag.STUCK)
    assert not stuck[:400].any() and (stuck[450:] != reference_rests).all()
