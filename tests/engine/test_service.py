"""With `input.mode.serviced`, the time since the last service is a term of the model."""

import numpy as np
import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.engine.commands import Import
from stream_blr.engine.exports import prepare_import, stored_calibrations
from stream_blr.errors import Failure
from tests.support.fouling import DAY, FOULING, MODE, NOISE, START, fouling_probe, rmse_in_noises
from tests.support.in_process import Partition

GAIN = {"products": [["raw", "days_since_service"]]}
SETTINGS = {"input": {"x": ["raw"], "mode": MODE}}


@pytest.mark.parametrize("kind", ["adaptive", "exact"])
@pytest.mark.parametrize(("fouls", "model"), [("offset", {}), ("gain", GAIN)])
@pytest.mark.parametrize("seed", range(6))
def test_a_fouling_probe_is_within_twice_its_noise_after_five_months(seed, fouls, model, kind):
    probe, calibrator = fouling_probe(seed, fouls), Calibrator(SETTINGS | {"model": model | {"kind": kind}})
    found = calibrator.process(probe.drop(columns="truth"))
    assert rmse_in_noises(found["mean"], probe) < 2 < 8 < rmse_in_noises(probe["raw"], probe)
    assert not any({"implausible", "shifted"} & set(flags) for flags in found["flags"])
    assert calibrator.rejections.empty


@pytest.mark.parametrize("hours", [1, 24])
@pytest.mark.parametrize("seed", range(6))
def test_no_cleaning_is_implausible_or_a_shift_with_frequent_references(seed, hours):
    found = Calibrator(SETTINGS).process(fouling_probe(seed, sampled_every=hours).drop(columns="truth"))
    assert not any({"implausible", "shifted"} & set(flags) for flags in found["flags"])


@pytest.mark.parametrize("stamp", ["instant", "start"])
@pytest.mark.parametrize("hindsight", [False, True])
def test_lab_samples_may_come_as_references(stamp, hindsight):
    probe = fouling_probe(1)
    calibrator = Calibrator(SETTINGS | {"reference": {"stamp": stamp, "period_seconds": 3600}})
    found = calibrator.process(probe[["time", "raw", "state"]], probe[["time", "y"]].dropna(), hindsight)
    assert rmse_in_noises(found["mean"], probe) < 2
    (shown,) = calibrator.calibrations()
    assert shown["coefficients"]["days_since_service"]["value"] == pytest.approx(-FOULING / 21, rel=0.1)


def test_a_cycle_three_times_as_long_as_any_before_is_extrapolated_and_flagged():
    probe = fouling_probe(2, last_cleaning_by=140)
    probe.loc[probe["time"] > START + 140 * DAY, "y"] = np.nan
    found = Calibrator(SETTINGS).process(probe.drop(columns="truth"))
    last, truth = found.iloc[-1], probe["truth"].iloc[-1]
    assert "extrapolating" in last["flags"] and last["lower"] < truth < last["upper"]
    assert abs(last["mean"] - truth) < 6 * NOISE < 60 * NOISE < abs(probe["raw"].iloc[-1] - truth)


def reading(day, **more):
    return {"sensor": "s", "time": START + day * DAY, "x": {"raw": 7.0}, **more}


def cleaning(day, **more):
    return {"sensor": "s", "time": START + day * DAY, "state": "cleaned", **more}


def terms(partition, *events):
    """The days since service of each reading, and for one of the first cycle also that word."""
    steps = partition.engine.process(partition._decode(events)).predictions.steps
    regression = partition.engine._pipelines[None].calibrations.regressions(("raw",))
    return [("first", days) if first else days for *_, days, first in regression.design(steps).tolist()]


def test_each_reading_counts_from_the_last_service_before_its_own_time():
    partition = Partition(input={"mode": MODE})
    assert terms(partition, reading(1), reading(3), cleaning(4), reading(6)) == [("first", 0), ("first", 2), 2]
    partition.restart()
    late_and_twice = cleaning(4), cleaning(9, x={"raw": 7}), reading(8), reading(2), cleaning(7), reading(8.5)
    assert terms(partition, *late_and_twice) == [0, 4, ("first", 1), 1.5]
    assert terms(partition, cleaning(30), reading(11), reading(32, state="what-if")) == [2, 2]
    partition.reset("s")
    assert terms(partition, reading(12)) == [("first", 0)]


def test_wrong_clocks_give_no_absurd_days():
    partition, in_1970 = Partition(input={"mode": MODE}), {"time": 5}
    found = terms(partition, reading(0) | in_1970, cleaning(0) | in_1970, reading(1), reading(2), cleaning(3))
    assert found == [("first", 0), ("first", 0), ("first", 1)]
    assert terms(partition, reading(4), reading(5) | {"time": 99}, reading(6)) == [1, 1, 3]


def test_a_mode_that_stays_on_does_not_push_out_the_service_before():
    partition = Partition(input={"mode": MODE})
    partition.feed(cleaning(0), *(cleaning(10 + minute / 1440) for minute in range(100)))
    assert terms(partition, reading(9), reading(11 + 99 / 1440)) == [9, pytest.approx(1)]


@pytest.mark.parametrize(
    ("given", "reasons"),
    [({}, []), ({"y": 7}, []), ({"x": {"raw": None}}, []), ({"x": {}}, []), ({"x": {"raw": 99}}, ["out_of_range"])],
)
def test_a_service_counts_even_if_it_makes_no_reading(given, reasons):
    partition = Partition(input={"mode": MODE, "ranges": {"raw": [0, 14]}})
    assert partition.feed(cleaning(1, **given)) == []
    assert (partition.reasons, partition.outcomes) == (reasons, {"service": 1})
    assert terms(partition, reading(3)) == [2]


def test_a_service_reaches_every_channel_and_x_is_published_as_it_was_sent():
    partition = Partition(input={"mode": MODE}, channels={"a": {"x": ["a"]}, "b": {"x": "b"}})
    (prediction,) = partition.feed(cleaning(1, a=2.5))
    assert (prediction["channel"], prediction["x"], partition.reasons) == ("a", {"a": 2.5}, [])
    assert {b"channel:a:service:s", b"channel:b:service:s"} <= partition.checkpoint().keys()


def test_names_without_a_calibration_are_bounded_and_freed():
    partition = Partition(input={"mode": MODE}, checkpoint={"max_state_bytes": 4000})
    partition.feed(*(cleaning(0, sensor=f"n{number}") for number in range(12)))
    assert partition.reasons == ["state_full"] * 2
    partition.feed(*(reading(quarter / 4, y=quarter % 5) for quarter in range(4 * 45)))
    assert [key for key in partition.stored_beside_clocks if key.startswith(b"service:")] == [b"service:s"]


def test_the_degree_applies_to_the_features_alone():
    calibrator = Calibrator(SETTINGS | {"model": {"degree": 2}})
    calibrator.process(fouling_probe(0).drop(columns="truth"))
    (shown,) = calibrator.calibrations()
    assert list(shown["coefficients"]) == ["intercept", "raw", "days_since_service", "first_cycle", "raw^2"]
    assert shown["features"] == ["raw"]


def events_of(probe):
    return [{name: value for name, value in row.items() if pd.notna(value)} for row in probe.to_dict("records")]


@pytest.mark.parametrize("is_offered", [False, True])
def test_an_import_goes_on_in_the_middle_of_a_cycle(is_offered):
    events, donor, taker = events_of(fouling_probe(3)), Partition(**SETTINGS), Partition(**SETTINGS)
    donor.feed(*events[:3000])
    donor.checkpoint()
    (exported,) = stored_calibrations(donor.stored, None, with_state=True)
    imported = prepare_import(exported, taker.settings)
    if is_offered:
        taker.imports[None]["default"] = imported
    else:
        taker.engine.apply(Import(None, "default", imported, replace=True))
    expected = [each["mean"] for each in donor.feed(*events[3000:])]
    assert [each["mean"] for each in taker.feed(*events[3000:])] == expected
    with pytest.raises(Failure, match=r"input\.mode\.serviced was 'set' and is now 'unset'"):
        prepare_import(exported, Partition(input={"x": ["raw"]}).settings)


def test_turning_it_on_over_stored_calibrations_needs_consent():
    before = Partition()
    before.feed(reading(0, y=1))
    before.checkpoint()
    assert Partition(before.stored, input={"mode": {"query": "what-if"}}).engine.sensor_count == 1
    with pytest.raises(Failure, match=r"input\.mode\.serviced was 'unset' and is now 'set'"):
        Partition(before.stored, input={"mode": MODE})
    assert Partition(before.stored, input={"mode": MODE}, recovery={"accept": "changed_settings"}).models == {}


def test_a_feature_may_not_have_the_name_of_the_term():
    partition = Partition(input={"mode": MODE})
    partition.feed(reading(0) | {"x": {"days_since_service": 1}})
    assert partition.reasons == ["unknown_feature"]


def test_a_service_counts_though_its_reading_has_no_past_to_look_back_on():
    partition = Partition(input={"mode": MODE, "delay": {"raw": "1d"}})
    partition.feed(cleaning(0), cleaning(1, x={"raw": 7}))
    assert partition.reasons == ["no_past_value"]
    assert terms(partition, reading(2)) == [1]


def test_a_service_may_come_as_a_tag():
    probe = fouling_probe(1).drop(columns="truth")
    changes = probe["state"].where(probe["state"] != probe["state"].shift())
    tags = probe.assign(state=changes).melt("time", var_name="tag").dropna().sort_values("time", kind="stable")
    from_tags = Calibrator({"input": SETTINGS["input"] | {"long": {"name": "tag", "value": "value"}}}).process(tags)
    np.testing.assert_array_equal(from_tags["mean"], Calibrator(SETTINGS).process(probe)["mean"])
