"""The fleet prior in a partition. Its accuracy is tested with the model."""

import random

import pytest

from stream_blr.engine.exports import describe_priors
from tests.support.in_process import Partition
from tests.support.late import START

GAINS = {"plain": 0.8, "inverted": -2.0}


def fleet(steps, cadence=3600, first=0, families=("plain",), units=6):
    """In each family, the unit `lone` never meets a reference."""
    draw = random.Random(first)
    for step in range(first, first + steps):
        for family in families:
            for unit in (*range(units), "lone"):
                x = draw.uniform(0, 50)
                y = (1 + random.Random(str(unit)).gauss(0, 0.03)) * GAINS[family] * x + draw.gauss(0, 0.5)
                event = {"sensor": f"{family}-{unit}", "time": START + step * cadence, "x": x, "make": family}
                yield event | ({"truth": y} if unit == "lone" else {"y": y})


def partition(stored=None, is_on=True, **sections):
    return Partition(stored, **{"model": {"fleet_prior": is_on}, "input": {"family": "make"}} | sections)


@pytest.mark.parametrize("cadence", [0.1, 3600, 86400, 30 * 86400])
def test_each_family_serves_its_own_soon_after_its_units_qualify(cadence):
    events, target = list(fleet(200, cadence, families=GAINS)), partition()
    found = target.feed(*events)
    for family in GAINS:
        lone = [
            (each, event["truth"])
            for each, event in zip(found, events, strict=True)
            if each["sensor"] == f"{family}-lone"
        ]
        assert all(each["mean"] is None for each, _ in lone[:23])
        assert all({"fleet_prior", "unverified"} <= {*each["flags"]} for each, _ in lone[28:])
        assert sum(each["lower"] < truth < each["upper"] for each, truth in lone[28:]) > 0.9 * 172
        assert max(abs(each["mean"] - truth) for each, truth in lone[28:]) < 8
    assert not any(b"lone" in key for key in target.stored_beside_clocks)


def test_a_family_that_joins_an_old_deployment_is_served_within_a_day():
    target = partition()
    target.feed(*fleet(1500))
    found = target.feed(*fleet(50, first=1500, families=GAINS))
    assert found[-1]["sensor"] == "inverted-lone" and "fleet_prior" in found[-1]["flags"]


def test_it_changes_no_calibration_and_no_prediction_without_its_flag():
    on, off, events = partition(), partition(is_on=False), list(fleet(350))
    differing = [one for one, other in zip(on.feed(*events), off.feed(*events), strict=True) if one != other]
    assert differing and all("fleet_prior" in each["flags"] for each in differing)
    assert on.models == off.models and "fleet_prior" not in on.predictions[-2]["flags"]
    assert "fleet_prior" in partition(off.stored).feed(events[-1])[0]["flags"]


def test_one_unit_is_too_few():
    on, off, events = partition(), partition(is_on=False), list(fleet(60, units=1))
    assert on.feed(*events) == off.feed(*events)


@pytest.mark.slow
def test_a_broken_unit_is_left_out_and_a_crowded_site_counts_once():
    def prior(crowd):
        target = partition(input={"site": "place"})
        for event in fleet(100, units=3 + crowd):
            unit = event["sensor"].removeprefix("plain-")
            if "y" in event:
                bias = 4 * (int(unit) >= 3) + 500 * (unit == "0")
                target.feed(event | {"place": min(int(unit), 3), "y": event["y"] + bias})
        return describe_priors([target.engine])[0]

    few, many = prior(1), prior(20)
    assert (many.sites, many.left_out, len(many.units)) == (["1", "2", "3"], ["plain-0"], 22)
    assert many.coefficients["intercept"].value == pytest.approx(few.coefficients["intercept"].value, abs=0.4)


def test_a_unit_counts_for_the_site_where_it_met_its_reference():
    target = partition(input={"site": "place"})
    target.feed(*(event | {"place": "lab"} for event in fleet(30)))
    target.feed(*(event | {"place": event["sensor"], "y": None} for event in fleet(5, first=30)))
    target.restart()
    assert describe_priors([target.engine])[0].sites == ["lab"]


def calibrated_fleet(steps=100):
    """`raw` is right on average, and off by +2, −2 and +2 at the sites. `spare` is a noisier copy, `rh` irrelevant."""
    draw = random.Random(0)
    for step in range(steps):
        for sensor, (offset, climate) in {"north": (2, 40), "south": (-2, 70), "lone": (2, 90)}.items():
            truth = draw.uniform(5, 50)
            raw = truth + offset + draw.gauss(0, 0.5)
            x = {"raw": raw, "rh": climate + draw.gauss(0, 2), "spare": raw + draw.gauss(0, 1)}
            event = {"sensor": sensor, "time": START + step * 3600, "x": x}
            yield event | {"truth" if sensor == "lone" else "y": truth}


@pytest.mark.parametrize(("named", "used"), [(None, "raw"), ("raw", "raw"), ("spare", "spare"), ("rh", None)])
def test_the_raw_value_is_used_where_it_serves_each_site_better_than_the_others_fit(named, used):
    events, target = list(calibrated_fleet()), partition(input={"raw": named})
    lone = list(zip(target.feed(*events), events, strict=True))[2::3][50:]
    assert describe_priors([target.engine])[0].raw == used
    assert all("fleet_prior" in each["flags"] for each, _ in lone)
    if used:
        assert [each["mean"] for each, _ in lone] == pytest.approx([event["x"][used] for _, event in lone])
        assert sum(each["lower"] < event["truth"] < each["upper"] for each, event in lone) >= 45


def test_a_units_own_pairs_correct_the_raw_value():
    events, target = list(calibrated_fleet()), partition(input={})
    for event in events[2::3][50:55]:
        event["y"] = event["truth"]
    lone = list(zip(target.feed(*events), events, strict=True))[2::3][55:]
    assert abs(sum(each["mean"] - event["truth"] for each, event in lone) / len(lone)) < 0.7


def test_a_raw_value_that_needs_calibrating_is_not_used():
    target = partition(input={"raw": "x"})
    target.feed(*fleet(60))
    (prior,) = describe_priors([target.engine])
    assert prior.raw is None and prior.coefficients["x"].value == pytest.approx(0.8, abs=0.03)
