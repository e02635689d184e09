import pytest

from tests.faults.soak import Verdict, compare, soak
from tests.faults.workloads import WORKLOADS


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_short_soak(can_run_kafka, tmp_path, name):
    assert soak(tmp_path, name, seed=1, faults=7, events=21_000, sensors=100) == Verdict(0, 0, 0, 0, 0)


def test_the_verdict_counts_each_kind_of_harm():
    a, b, c = ({"sensor": "s", "time": time, "mean": 1.0} for time in "abc")
    models = [{"sensor": "s", "n": 3}, {"sensor": "t", "n": 1}]
    found = [a, a, a, b | {"mean": 1.1}], [{"sensor": "s", "n": 4}]
    assert compare(([a, b, c], models), found, ["junk"]) == Verdict(1, 2, 1, 1, 2)
