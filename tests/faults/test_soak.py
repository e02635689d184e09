import pytest

from tests.faults.soak import Verdict, compare, compare_audit, compare_means, soak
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


def test_a_reading_that_is_sent_twice_needs_two_predictions():
    first = {"sensor": "s", "time": "a", "flags": []}
    repeat = first | {"flags": ["duplicate"]}
    expected = [first, repeat], []
    assert compare(expected, expected) == Verdict(0, 0, 0, 0, 0)
    assert compare(expected, ([first], [])) == Verdict(1, 0, 0, 0, 0)
    assert compare(expected, ([first, repeat, repeat], [])) == Verdict(0, 1, 0, 0, 0)
    assert compare(expected, ([first, first], [])) == Verdict(0, 0, 0, 1, 0)
    assert compare(expected, ([first, repeat, first | {"time": "b"}], [])) == Verdict(0, 0, 0, 1, 0)


def test_means_are_judged_by_their_highest_revision():
    def mean(start, revision, value):
        return {"sensor": "s", "period": "1h", "start": start, "revision": revision, "mean": value, "count": 1}

    expected = [mean("a", 0, 1), mean("b", 0, 2), mean("c", 0, 3), mean("open", 0, 4)]
    unharmed = [mean("a", 0, 9), mean("a", 1, 1), *expected[1:3]]
    assert not any(compare_means(expected, unharmed).values())
    harmed = [mean("a", 0, 1), mean("a", 1, 9), mean("b", 0, 2), mean("b", 0, 2)]
    assert compare_means(expected, harmed) == {"lost_means": 1, "duplicated_means": 1, "differing_means": 1}


def test_a_prediction_needs_a_record_that_gives_its_value():
    coefficients = {"intercept": {"value": 1}, "x": {"value": 2}}
    record = {"sensor": "s", "calibration": "c1", "coefficients": coefficients, "estimate": None, "bounds": None}
    right = {"sensor": "s", "calibration": "c1", "x": 3, "mean": 7, "std": 1}
    assert not any(compare_audit([right], [record]).values())
    harmed = compare_audit([right, right | {"mean": 7.001}, right | {"calibration": "c2"}], [record, record])
    assert harmed == {"unexplained_predictions": 2, "duplicated_audit_records": 1}
