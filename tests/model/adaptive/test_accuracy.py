"""The adaptive model's promised figures. docs/accuracy.md explains the scoring."""

import ast
import shutil

import pytest

from tests.benchmarks import ablation
from tests.benchmarks.accuracy_scoring import Comparison, adaptive, always, compare, score, spot_checks, static, windows
from tests.benchmarks.accuracy_series import HOUR, NOISE, epa_series, main_series, one_feature_series, simulated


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


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_step_is_followed(seed):
    assert_meets(compare(adaptive, [simulated("offset step", seed)], always), 0.50, 0.40, 0.93, 0.97)


@pytest.mark.parametrize("seed", range(3))
def test_a_gain_ramp_is_followed_nearly_as_well_as_by_knowing_it(seed):
    # The noise alone is about 0.4 of the static model's error, by seed, so the limit on RMSE is set from it.
    ramp = simulated("gain ramp", seed)
    floor = NOISE / score(static, ramp, always).rmse
    assert_meets(compare(adaptive, [ramp], always), 0.50, 1.06 * floor, 0.93, 0.97)


def test_the_ablation_finds_every_mechanism_in_the_source(tmp_path):
    copy = shutil.copytree(ablation.ROOT / ablation.MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("__py*"))
    ablation.add_switches(copy)
    sources = [path.read_text() for path in copy.rglob("*.py")]
    for source in sources:
        ast.parse(source)
    assert all(f"IS_OFF[{number}]" in "".join(sources) for number in range(len(ablation.MECHANISMS)))
