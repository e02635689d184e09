"""What the engine must keep for a sensor whose reference is rare or gone."""

import random

import pytest

from tests.support.in_process import Partition

START, HOUR, DAY = 1_772_002_800, 3600, 86400
WARM_START = {"coefficients": {"intercept": {"value": 0, "std": 0.01}, "x": {"value": 1, "std": 0.001}}}
WARM_START |= {"noise_std": 0.1}
DRIFT = {"every": "365d", "offset": 0.5, "gain": 0.02}


def hourly(count, first=0, with_y=True, x=None, sensor="s"):
    draw, events = random.Random(first), []
    for hour in range(first, first + count):
        truth = draw.uniform(5, 15)
        events.append({"sensor": sensor, "time": START + hour * HOUR, "x": truth if x is None else x})
        events[-1] |= {"y": 2 * truth + draw.gauss(0, 0.1)} if with_y else {}
    return events


def having(flag, predictions):
    return [place for place, each in enumerate(predictions) if flag in each["flags"]]


@pytest.mark.parametrize("kind", ["adaptive", "exact"])
def test_a_frozen_x_is_noticed_across_restarts_for_a_few_bytes(kind):
    partition = Partition(model={"kind": kind})
    partition.feed(*hourly(200))
    partition.checkpoint()
    for event in hourly(30, 200, with_y=False, x=7.0):
        partition.feed(event)
        written = partition.checkpoint()
        assert list(written) == [b"watch:s", b"clock:s", b"fleet-time:"] and sum(map(len, written.values())) < 750
        partition.restart()
    stuck = having("stuck", partition.predictions)
    assert 200 < stuck[0] < 224 and stuck == list(range(stuck[0], 230))


def test_sensors_that_share_the_prior_do_not_share_a_watch():
    partition = Partition(model={"warm_start": WARM_START})
    partition.feed(*hourly(20, with_y=False), *({"sensor": f"s{number}", "x": 7.0} for number in range(100)))
    assert not having("stuck", partition.predictions)
    assert len(having("unverified", partition.predictions)) == 120
    assert partition.stored_beside_clocks == []


@pytest.mark.parametrize("kind", ["adaptive", "exact"])
def test_a_warm_start_ages_from_each_sensors_first_reading(kind):
    partition = Partition(model={"kind": kind, "warm_start": WARM_START, "drift": DRIFT})
    (new,) = partition.feed({"sensor": "old", "time": START, "x": 10})
    partition.restart()
    old, young = partition.feed(*({"sensor": name, "time": START + 365 * DAY, "x": 10} for name in ("old", "young")))
    assert young["epistemic_variance"] == new["epistemic_variance"]
    assert old["epistemic_variance"] - new["epistemic_variance"] == pytest.approx(0.5**2 + (0.02 * 10) ** 2, rel=0.01)


def test_past_the_budget_a_warm_start_is_still_predicted():
    partition = Partition(model={"warm_start": WARM_START, "drift": DRIFT}, checkpoint={"max_state_bytes": 1})
    assert partition.feed({"x": 10})[0]["mean"] == pytest.approx(10)


def test_a_reset_or_a_new_unit_takes_the_watch_with_it():
    partition = Partition(input={"serial": "serial"})
    partition.feed(*(event | {"serial": "A"} for event in hourly(200) + hourly(30, 200, with_y=False, x=7.0)))
    assert "stuck" in partition.predictions[-1]["flags"]
    assert "stuck" not in partition.feed(hourly(1, 230, x=7.0)[0] | {"serial": "B"})[0]["flags"]
    partition.reset("s")
    partition.checkpoint()
    assert list(partition.stored) == [b"fleet-time:", b"meaning"]
