"""The promised figures for a reference that is rare, gone or later. docs/accuracy.md explains the scoring."""

import numpy as np
import pytest

from tests.benchmarks import accuracy_scoring as scoring
from tests.benchmarks import fleets, looking_back, period_coverage, rare_references
from tests.benchmarks.accuracy_series import main_series, plateaus


def test_after_fourteen_days_what_is_not_unverified_is_covered_and_nothing_is_stuck():
    for verified, _, _, stuck in map(rare_references.fortnight_results, main_series()):
        assert verified >= 0.92 and stuck < 0.01


def test_a_sensor_that_lags_between_plateaus_keeps_its_slope():
    assert np.median(rare_references.ratios_between_windows([plateaus(seed) for seed in range(8)])) < 1.3


@pytest.mark.parametrize("own_pairs", fleets.OWN_PAIRS)
def test_the_fleet_prior_on_denver(own_pairs):
    score = fleets.hidden_site_score("Denver", own_pairs)
    assert score.rmse <= 3.8 and 0.92 <= score.coverage <= 0.99


@pytest.mark.parametrize(
    ("name", "interval_score"), [("Denver", 31.3), ("Antwerp", 17), ("Antwerp, all units", 290), ("Kampala", 155)]
)
def test_a_unit_without_a_pair_is_covered_by_the_fleet_prior(name, interval_score):
    table = fleets.hidden_site_table(name, 0)
    score = scoring.score_table(table[:4])
    assert 0.93 <= score.coverage <= 0.98 and score.interval_score <= interval_score
    assert score.rmse <= 1.02 * fleets.raw_rmse(table)


def test_so_it_is_through_the_calibrator():
    table = fleets.calibrator_table("Kampala")
    score = scoring.score_table(table[:4])
    assert 0.93 <= score.coverage <= 0.98 and score.rmse <= 1.02 * fleets.raw_rmse(table)


def test_ample_pairs_are_no_worse_with_the_fleet_prior():
    with_prior, without = (fleets.hidden_site_score("Denver", np.inf, with_prior=each) for each in (True, False))
    assert with_prior.rmse < 1.005 * without.rmse and with_prior.interval_score < 1.005 * without.interval_score


@pytest.mark.parametrize(
    ("units", "unlikeness", "broken", "count"),
    [(3, 0.01, 0, 60), (3, 0.3, 0, 60), (10, 0.1, 0.1, 20), (200, 0.3, 0, 20)],
)
@pytest.mark.slow
def test_simulated_fleets_are_covered(units, unlikeness, broken, count):
    tables = fleets.simulated_tables("adaptive", units, unlikeness, broken, count)
    assert all(0.9 <= scoring.score_table(table[:4]).coverage <= 0.99 for table in tables)


def test_calibrated_units_at_three_unlike_sites_do_better_than_by_the_pooled_fit():
    model, random, errors = scoring.MODELS["adaptive"](3), np.random.default_rng(0), {True: [], False: []}
    for _ in range(60):
        *units, new = (fleets.calibrated_unit(random, 0.1) for _ in range(4))
        sensors = [fleets.new_sensor(model) for _ in units]
        for sensor, unit in zip(sensors, units, strict=True):
            fleets.step(model, sensor, unit, unit.y, None)
        prior = fleets.prior_of(model, sensors, np.arange(3))
        found = fleets.step(model, fleets.new_sensor(model), new, np.full(len(new.y), np.nan), prior)
        *designs, design = (np.column_stack([np.ones(len(unit.y)), unit.x]) for unit in (*units, new))
        pooled = design @ np.linalg.lstsq(np.vstack(designs), np.hstack([unit.y for unit in units]))[0]
        errors[prior.raw_column == 1].append(
            np.mean((np.array([found.mean, new.x[:, 0], pooled]) - new.y) ** 2, axis=1)
        )
    ours, raw, pooled = np.mean(errors[True], axis=0)
    assert len(errors[True]) >= 40 and ours == pytest.approx(raw) and raw < 0.8 * pooled


def test_hindsight_beats_the_live_estimate():
    between = looking_back.compare_with_live("adaptive", main_series(), scoring.first_run(scoring.windows))
    assert between.rmse <= 0.91 and between.interval_score <= 0.90
    assert 0.93 <= np.mean([*between.coverages.values()]) <= 0.98
    apart = looking_back.compare_with_live("adaptive", main_series(), scoring.first_run(scoring.both_fortnights))
    assert apart.rmse <= 0.84 and apart.interval_score <= 0.76


def test_daily_means_are_covered_by_a_narrower_interval():
    coverage, width = period_coverage.daily_results("adaptive", main_series(), scoring.windows)
    assert 0.92 <= coverage <= 0.98 and width <= 0.75


def test_hourly_means_of_minute_readings_are_covered():
    for minutes in period_coverage.epa_minutes():
        assert 0.90 <= period_coverage.hourly_results("adaptive", minutes, np.inf)[0] <= 0.98
