"""The adaptive model's promised figures. docs/accuracy.md explains the scoring."""

import pytest

from tests.benchmarks.accuracy_scoring import Comparison, adaptive, always, compare, spot_checks, windows
from tests.benchmarks.accuracy_series import HOUR, epa_series, main_series, one_feature_series, simulated


def assert_meets(result: Comparison, interval_score: float, rmse: float, lowest: float, highest: float):
    assert result.interval_score <= interval_score
    assert result.rmse <= rmse
    assert {name: share for name, share in result.coverages.items() if not lowest <= share <= highest} == {}


@pytest.mark.parametrize(
    "factors", [{}, {"time": 0.1 / HOUR}, {"time": 24.0}, {"x": 1e6, "y": 1e-6}, {"x": 1e-6, "y": 1e6}], ids=str
)
def test_public_co_locations_in_any_units(factors):
    group = [series.rescaled(**factors) for series in main_series()]
    assert_meets(compare(adaptive, group, always), 0.42, 0.55, 0.93, 0.97)
    assert_meets(compare(adaptive, group, windows), 0.83, 0.98, 0.92, 0.98)


def test_dense_co_location_and_then_spot_checks():
    assert_meets(compare(adaptive, main_series(), spot_checks), 0.6, 0.9, 0.89, 0.98)


@pytest.mark.parametrize("group", [epa_series, one_feature_series])
def test_other_public_series_between_windows(group):
    assert_meets(compare(adaptive, group(), windows), 1.0, 1.0, 0.92, 0.98)


@pytest.mark.parametrize("schedule", [always, windows])
@pytest.mark.parametrize("seed", range(3))
def test_a_stable_sensor_loses_almost_nothing(schedule, seed):
    assert_meets(compare(adaptive, [simulated("stable", seed)], schedule), 1.03, 1.02, 0.93, 0.97)


@pytest.mark.parametrize("fault", ["gain ramp", "offset step"])
def test_a_drifting_sensor_is_followed(fault):
    assert_meets(compare(adaptive, [simulated(fault)], always), 0.50, 0.40, 0.93, 0.97)
