"""What every kind of model promises the engine."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_blr.model import header
from stream_blr.model.compiling import compile_kernels
from stream_blr.model.contract import LARGEST_VALUE, Coefficients, Drift, Flag
from tests.model.support import NOISE, START, WEIGHTS, adaptive, coverage, eventful, exact, flagged, pairs, rmse

FACTORY = Coefficients(WEIGHTS * 1.02, np.array([0.5, 0.05, 0.01]), NOISE)
KINDS = {
    "adaptive": adaptive,
    "adaptive, no intercept": partial(adaptive, intercept=False),
    "adaptive, warm start": partial(adaptive, warm_start=FACTORY),
    "adaptive, trusting": partial(adaptive, trust_reference=True),
    "adaptive, drift": partial(adaptive, warm_start=FACTORY, drift=Drift(3e7, 0.5, 0.02)),
    "exact, drift": partial(exact, drift=Drift(3e7, 0.5, 0.02)),
    "exact": exact,
    "exact, textbook": partial(exact, prior=100.0, noise=NOISE**2),
    "exact, forgetting": partial(exact, forgetting=0.99),
    "exact, warm start": partial(exact, warm_start=FACTORY),
}
every_kind = pytest.mark.parametrize("new", KINDS.values(), ids=KINDS.keys())
both_kinds = pytest.mark.parametrize("new", [adaptive, exact])


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_kernels()


@every_kind
def test_a_model_restored_before_every_step_continues_bit_for_bit(new):
    design, y, time = eventful(400, seed=1)
    whole = new()
    expected = np.array(whole.step(design, y, time))
    stored, activity = new().states.tobytes(), new().activities.tobytes()
    for i in range(len(y)):
        restored = new()
        restored.states = np.frombuffer(stored).reshape(1, -1).copy()
        restored.activities = np.frombuffer(activity).reshape(1, -1).copy()
        assert restored.model.is_valid(restored.states[0])
        assert restored.model.is_valid_activity(restored.activities[0])
        np.testing.assert_array_equal(np.ravel(restored.step(design[i], y[i], time[i])), expected[:, i])
        stored, activity = restored.states.tobytes(), restored.activities.tobytes()
    assert stored == whole.states.tobytes()


@every_kind
def test_interleaved_sensors_do_not_affect_each_other(new):
    design, y, time = eventful(900, seed=2)
    rows = np.random.default_rng(0).integers(3, size=len(y))
    states = np.repeat(new().states, 3, axis=0)
    together = np.array(
        new().model.step(states, np.repeat(new().activities, 3, axis=0), rows, design, y, np.zeros(len(y)), time)
    )
    for row in range(3):
        alone, own = new(), rows == row
        np.testing.assert_array_equal(alone.step(design[own], y[own], time[own]), together[:, own])
        assert alone.states.tobytes() == states[row].tobytes()


@every_kind
def test_predictions_between_pairs_change_nothing(new):
    design, y, time = eventful(400, seed=3)
    asked, unasked, is_pair = new(), new(), ~np.isnan(y)
    unasked.step(design[0], np.nan, time[0])  # A warm start ages from the first reading.
    asked.step(design, y, time)
    unasked.step(design[is_pair], y[is_pair], time[is_pair])
    assert asked.states.tobytes() == unasked.states.tobytes()


@every_kind
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(seed=st.integers(0, 2**32), wild=st.sampled_from([0.02, 0.3, 1.0]), run=st.sampled_from([1, 7, 60]))
def test_no_allowed_input_spoils_a_state_or_an_estimate(new, seed, wild, run):
    random = np.random.default_rng(seed)
    design, y = pairs(420, seed)
    values = np.column_stack([design[:, 1:], y, np.zeros(420), START + np.arange(420)])
    extremes = [0.0, 5e-324, 1e-200, 1e-100, 1e-30, 1.0, 1e30, LARGEST_VALUE]
    faults = np.repeat(random.choice(extremes, (420 // run, 5)), run, axis=0)
    faults *= random.uniform(-1, 1, faults.shape) if seed % 2 else 1.0
    values = np.where(np.repeat(random.random((420 // run, 5)) < wild, run, axis=0), faults, values)
    design[:, 1:] = values[:, :2]
    sensor = new()
    for part in np.split(np.arange(420), 20):
        estimates = sensor.step(design[part], values[part, 2], values[part, 4], abs(values[part, 3]))
        assert sensor.model.is_valid(sensor.states[0])
        assert not np.isinf(estimates).any()
        assert not (estimates.epistemic_variance < 0).any()
        assert not (estimates.std <= 0).any()
        assert flagged(estimates, Flag.WARMING_UP | Flag.REFUSED)[np.isnan(estimates.upper)].all()
        if found := sensor.coefficients:
            assert np.isfinite([*found.values, found.noise_std]).all()
            assert not np.isinf(found.stds).any()
    assert not np.isinf(sensor.vitals).any()


@every_kind
@pytest.mark.parametrize(("x", "y"), [(1e200, 1.0), (1.0, 1e308), (np.nan, 1.0), (1.0, np.inf)])
def test_a_step_that_would_overflow_is_refused(new, x, y):
    for learned in (0, 5, 50):
        sensor = new()
        sensor.step(*(values[: learned + 1] for values in pairs(60)))
        before = sensor.states.tobytes()
        estimates = sensor.step([1.0, x, 50.0], y)
        assert estimates.flags[0] == Flag.REFUSED
        assert np.isnan(estimates.mean[0])
        assert sensor.states.tobytes() == before


@both_kinds
@pytest.mark.parametrize("features", [0, 1, 9, 10, 64])
def test_estimates_start_within_twelve_pairs_or_features_plus_three(new, features):
    random = np.random.default_rng(features)
    design = np.column_stack([np.ones(200), random.normal(size=(200, features))])
    y = design.sum(axis=1) + random.normal(size=200)
    estimates = new(features + 1).step(design, y)
    assert np.isnan(estimates.mean[0])
    assert np.isfinite(np.array(estimates)[:, max(12, features + 3) :]).all()
    assert coverage(estimates, y, slice(100, None)) > 0.88


@pytest.mark.parametrize("new", [new for name, new in KINDS.items() if "trusting" not in name])
def test_counts_ages_and_vitals(new):
    design, y = pairs(1200)
    sensor = new()
    assert np.isnan(sensor.vitals.last_pair_time[0])
    assert sensor.model.is_warming_up(sensor.states[0])
    y[900] += 30 * NOISE
    estimates = sensor.step(design, y)
    assert not sensor.model.is_warming_up(sensor.states[0])
    assert estimates.pairs.tolist() == list(range(1200))
    assert np.flatnonzero(flagged(estimates, Flag.WARMING_UP)).tolist() == list(range(12))
    assert np.flatnonzero(flagged(estimates, Flag.OUTLIER)).tolist() == [900]
    np.testing.assert_array_equal(estimates.reference_age[:3], [np.nan, 60, 60])
    vitals = [values[0] for values in sensor.vitals]
    assert vitals[:3] == [1200, sensor.now, y[-1]]
    assert vitals[3:7] == [pytest.approx(0.95, abs=0.04), pytest.approx(1.3 * NOISE, rel=0.3), 1, 0]


@every_kind
def test_uncertainty_grows_away_from_the_inputs_seen(new):
    sensor = new()
    sensor.step(*pairs(300))
    estimates = sensor.ask([[1, 10, 50], [1, 14.9, 50], [1, 20, 50], [1, -30, 50]])
    assert flagged(estimates, Flag.EXTRAPOLATING).tolist() == [False, False, True, True]
    assert (np.diff(estimates.epistemic_variance) > 0).all()
    np.testing.assert_allclose(estimates.std**2, estimates.epistemic_variance + estimates.aleatoric_variance)


@every_kind
def test_coefficients_are_in_raw_units_with_honest_uncertainties(new):
    sensor = new()
    sensor.step(*pairs(1000))
    found = sensor.coefficients
    assert (abs(found.values - WEIGHTS) < 3.5 * found.stds).all()
    assert (found.stds < [0.1, 0.005, 0.002]).all()
    assert found.noise_std == pytest.approx(NOISE, rel=0.15)


@both_kinds
@pytest.mark.parametrize("level", [0.5, 0.8, 0.99])
def test_any_coverage_is_met_and_leaves_the_posterior_alone(new, level):
    design, y = pairs(6000)
    sensor, usual = new(coverage=level), new()
    assert coverage(sensor.step(design, y), y, slice(24, None)) == pytest.approx(level, abs=0.06 * (1.1 - level))
    usual.step(design, y)
    np.testing.assert_array_equal(sensor.coefficients.values, usual.coefficients.values)


@both_kinds
def test_a_warm_start_gives_estimates_from_the_first_reading(new):
    assert new().coefficients is None
    sensor, x = new(warm_start=FACTORY), np.array([1.0, 10.0, 50.0])
    first = sensor.ask(x)
    assert first.mean[0] == pytest.approx(x @ FACTORY.values)
    assert first.epistemic_variance[0] == pytest.approx(x**2 @ FACTORY.stds**2)
    assert first.aleatoric_variance[0] == pytest.approx(NOISE**2)
    np.testing.assert_allclose(sensor.coefficients.values, FACTORY.values)
    np.testing.assert_allclose(sensor.coefficients.stds, FACTORY.stds)
    design, y = pairs(12)
    assert rmse(sensor.step(design, y), y, slice(3, None)) < 2 * NOISE


@both_kinds
def test_a_partial_warm_start_learns_the_rest(new):
    only_gain = Coefficients(np.array([np.nan, 0.8, np.nan]), np.array([np.nan, 0.05, np.nan]), NOISE)
    design, y = pairs(200)
    estimates = new(warm_start=only_gain).step(design, y)
    assert estimates.mean[0] == pytest.approx(0.8 * design[0, 1])
    assert abs(y[0] - estimates.mean[0]) < estimates.std[0] < 3 * y[0]
    assert rmse(estimates, y, slice(8, None)) < 1.2 * NOISE


@both_kinds
def test_an_uncertain_reference_counts_for_less(new):
    design, y = pairs(2000)
    rough = np.arange(2000) % 2 == 1
    rough[:20] = False
    noisy = y + rough * np.random.default_rng(5).normal(size=2000)
    estimates = new().step(design, noisy, y_variance=rough * 1.0)
    assert rmse(estimates, design @ WEIGHTS, slice(500, None)) < 0.15 * NOISE
    assert estimates.aleatoric_variance[-1] == pytest.approx(NOISE**2, rel=0.2)
    assert not flagged(estimates, Flag.OUTLIER).any()


@both_kinds
def test_a_damaged_row_is_not_valid(new):
    sensor = new()
    sensor.step(*pairs(50))
    row = sensor.states[0]
    negative_count = np.where(np.arange(len(row)) == header.PAIRS, -1.0, row)
    for damaged in (row[:-1], -row, np.append(row[:-1], np.nan), negative_count):
        assert not sensor.model.is_valid(damaged)


@both_kinds
def test_arrays_that_do_not_fit_never_reach_compiled_code(new):
    sensor, one = new(), np.ones(1)
    with pytest.raises(ValueError, match="3 columns"):
        sensor.step([1.0, 2.0], 1.0)
    with pytest.raises(ValueError, match="does not exist"):
        sensor.model.step(sensor.states, sensor.activities, np.array([1]), np.ones((1, 3)), one, one, one)


@pytest.mark.parametrize(("new", "limit"), [(adaptive, 64), (exact, 256)])
def test_rows_are_small_and_features_are_limited(new, limit):
    assert new(4).states.nbytes <= 2560
    assert new(limit + 1).states.nbytes < 400_000
    with pytest.raises(ValueError, match=f"up to {limit} features"):
        new(limit + 2)
