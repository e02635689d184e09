"""Checks on the bench, checks that disagree, and a reference that is trusted."""

import numpy as np
import pytest

from stream_blr.model.contract import Coefficients, Flag
from tests.benchmarks.bench_checks import CHANGES, DAY, PROBES, START, VARIANTS, Bench
from tests.benchmarks.rare_references import bench_results
from tests.model.support import NOISE, adaptive, coverage, flagged, pairs, rmse

BENCH_NOISE = 0.004
HARDER = ("In the second session", "Zero and span only")


def checked(bench: Bench, seed: int = 0, **options):
    """A sensor after every session but the last, and the generator for more."""
    sensor, random = adaptive(bench.columns, **options), np.random.default_rng(seed)
    for number in range(1, bench.sessions):
        sensor.step(*bench.session(number, random))
    return sensor, random


def probe(sensor, bench: Bench, random, number: int, days_later: float = 1.0):
    design, truth, time = bench.session(number, random, PROBES, days_later)
    return sensor.step(design, np.nan, time), truth


def test_the_first_session_gives_least_squares_with_an_honest_interval():
    bench, covered = Bench(), []
    for seed in range(50):
        sensor, random = adaptive(2), np.random.default_rng(seed)
        design, y, time = bench.session(1, random)
        assert np.isnan(sensor.step(design, y, time).mean).all()
        np.testing.assert_allclose(sensor.coefficients.values, np.linalg.lstsq(design, y)[0], atol=1e-9)
        estimates, truth = probe(sensor, bench, random, 1)
        assert (estimates.upper - estimates.mean < 25 * BENCH_NOISE).all()
        covered.append(coverage(estimates, truth))
    assert np.mean(covered) > 0.93


@pytest.mark.parametrize("change", ["None", "Span 2%", "Zero 1%", "Zero 1%, span −2%"])
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in HARDER])
def test_a_change_is_followed_by_the_end_of_the_session(variant, change):
    followed, covered = bench_results(Bench(**VARIANTS[variant], **CHANGES[change]), range(20))
    assert followed >= 0.85
    assert covered >= 0.85


def test_a_change_in_the_second_session_is_followed():
    assert bench_results(Bench(sessions=2, span_change=0.02), range(20))[0] >= 0.9


def test_a_session_refutes_a_wrong_warm_start():
    bench = Bench(sessions=1, span_change=0.02)
    sensor, random = checked(bench, warm_start=Coefficients(np.array([0.0, 1.0]), np.array([1e-3, 1e-4]), BENCH_NOISE))
    sensor.step(*bench.session(1, random))
    estimates, truth = probe(sensor, bench, random, 1)
    assert abs(estimates.mean - truth).max() < 5 * BENCH_NOISE


@pytest.mark.parametrize("change", [{"zero_change": 0.03}, {"span_change": -0.06}], ids=["zero", "span"])
@pytest.mark.parametrize("point", [0.5, 1.0])
@pytest.mark.parametrize("was_real", [True, False])
def test_a_lone_check_is_disputed_until_a_session_settles_it(change, point, was_real):
    changed, unchanged = Bench(**change), Bench()
    sensor, random = checked(changed)
    before = sensor.vitals
    assert flagged(sensor.step(*changed.session(9, random, [point])), Flag.OUTLIER)[0]
    assert (sensor.vitals.last_y, sensor.vitals.last_reference_time) == (before.last_y, before.last_reference_time)
    assert sensor.vitals.disputed[0] == 1
    for bench in (changed, unchanged):
        estimates, truth = probe(sensor, bench, random, 9)
        assert flagged(estimates, Flag.DISPUTED).all()
        assert coverage(estimates, truth) == 1
        assert estimates.reference_age[0] == START + 241 * DAY - before.last_reference_time[0]

    bench = changed if was_real else unchanged
    sensor.step(*bench.session(10, random))
    estimates, truth = probe(sensor, bench, random, 10)
    assert not flagged(estimates, Flag.DISPUTED).any()
    assert abs(estimates.mean - truth).max() < 5 * BENCH_NOISE
    assert estimates.std.max() < 4 * BENCH_NOISE


def test_a_second_check_at_the_same_set_point_confirms_the_first():
    bench = Bench(zero_change=0.03)
    sensor, random = checked(bench)
    for number in (9, 10):
        sensor.step(*bench.session(number, random, [0.5]))
    estimates, truth = probe(sensor, bench, random, 10)
    assert not flagged(estimates, Flag.DISPUTED).any()
    assert estimates.mean[1] == pytest.approx(truth[1], abs=5 * BENCH_NOISE)
    assert coverage(estimates, truth) == 1


@pytest.mark.parametrize("place", range(4))
def test_a_slip_of_the_pen_within_a_session_changes_nothing(place):
    bench = Bench()
    sensor, random = checked(bench)
    design, y, time = bench.session(9, random)
    y[place] += 0.4
    assert not flagged(sensor.step(design, y, time), Flag.SHIFTED).any()
    estimates, truth = probe(sensor, bench, random, 9)
    assert abs(estimates.mean - truth).max() < 5 * BENCH_NOISE


def test_a_warm_start_is_disputed_by_a_lone_check():
    sensor = adaptive(2, warm_start=Coefficients(np.array([0.0, 1.0]), np.array([1e-3, 1e-4]), BENCH_NOISE))
    sensor.step([1, 5.3], 5.0)
    estimates = sensor.ask([1, 5.3], DAY)
    assert flagged(estimates, Flag.DISPUTED)[0]
    assert estimates.lower[0] < 5.0 < 5.3 < estimates.upper[0]


@pytest.mark.parametrize("size", [10, 50, 1e4])
def test_one_spike_among_dense_pairs_costs_next_to_nothing(size):
    design, y = pairs(1000)
    spiked = y + size * NOISE * (np.arange(1000) == 500)
    clean, estimates = adaptive().step(design, y), adaptive().step(design, spiked)
    assert np.flatnonzero(flagged(estimates, Flag.DISPUTED)).tolist() == [501]
    assert rmse(estimates, y, slice(501, None)) < 1.005 * rmse(clean, y, slice(501, None))
    assert estimates.std[501:].mean() < 1.07 * clean.std[501:].mean()


@pytest.mark.parametrize("points", [(0.5,), (0, 1), (0, 0.25, 0.5, 0.75, 1)])
def test_a_trusted_reference_is_believed_at_once(points):
    bench = Bench(span_change=0.05)
    sensor, random = checked(bench, trust_reference=True)
    assert not flagged(sensor.step(*bench.session(9, random, points)), Flag.OUTLIER).any()
    estimates, truth = probe(sensor, bench, random, 9)
    assert not flagged(estimates, Flag.DISPUTED).any()
    assert abs(estimates.mean - truth)[np.isin(PROBES, points)].max() < 5 * BENCH_NOISE
    assert (abs(estimates.mean - truth) < 3 * estimates.std).all()
