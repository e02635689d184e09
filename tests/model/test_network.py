"""The network's mathematics against plain numpy, and the figures that it promises on public data."""

import numpy as np
import pytest

from stream_blr.model.network.kernel import NetworkSteps, step_network
from stream_blr.model.network.signals import centre, empty_window
from tests.benchmarks import networks


@pytest.mark.parametrize("count", range(3, 11))
def test_the_centre_is_the_mean_of_the_middle_half_of_the_others(count):
    values = np.sort(np.random.default_rng(count).normal(1, 1, size=count + 1))
    for left_out in range(count + 1):
        trimmed = max(count // 4, 1)
        assert centre(values, count + 1, left_out) == pytest.approx(
            np.delete(values, left_out)[trimmed:-trimmed].mean()
        )


def test_two_sites_count_as_far_as_they_agree():
    assert [centre(np.array(pair), 2, -1) for pair in ([1.0, 90.0], [-90.0, -1.0], [-3.0, 5.0])] == [1, -1, 0]
    assert [centre(np.array([-1.0, 2.0, 3.0]), 3, left_out) for left_out in range(3)] == [2, 0, 0]


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e90])
@pytest.mark.parametrize("age", [0, 1, 3])
def test_the_weight_is_the_correlation_of_the_common_error_at_that_age(age, scale):
    random, hours, sites = np.random.default_rng(0), 3000, 4
    common = networks.data._autoregressive(random, hours, 0.8)
    # Each hour, the stations give their residuals, and then a unit elsewhere asks about a time `age` hours later.
    station = np.tile([*range(sites), -1], hours)
    is_query = station < 0
    time = 3600.0 * (np.repeat(np.arange(hours), sites + 1) + age * is_query)
    residual = scale * (np.repeat(common, sites + 1) + 0.01 * random.normal(size=len(time)))
    nothing, zeros = np.full(len(time), np.nan), np.zeros(len(time))
    steps = NetworkSteps(
        time, station, np.where(is_query, time, np.nan), nothing, zeros, zeros, station, residual, zeros
    )
    found = step_network(np.array([empty_window()] * sites), np.arange(sites), steps, 3600.0, False)
    weights = found.weight[is_query][400:]
    assert weights.mean() == pytest.approx(0.8**age, abs=0.06)
    assert found.term[is_query][400:] / scale == pytest.approx(weights * common[400:], abs=0.03)


@pytest.mark.parametrize(("name", "most_rmse"), [("Antwerp", 0.80), ("Denver", 1.0), ("Kampala", 1.02)])
@pytest.mark.slow
def test_public_networks_with_references_two_hours_late(name, most_rmse):
    gain = networks.public_gain(name)
    assert gain.rmse <= most_rmse and gain.coverage >= 0.9
    assert round(gain.interval_score, 2) <= 1 and gain.worst_rmse < 1.02
