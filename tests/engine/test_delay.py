"""`input.delay` gives the numbers of a shift by hand, from a bounded past, and never fills a gap."""

import random

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from stream_blr import Calibrator
from stream_blr.engine.exports import prepare_import, stored_calibrations
from stream_blr.engine.stages.delay import pasts
from stream_blr.errors import Failure
from stream_blr.events.flags import EngineFlag
from stream_blr.events.readings import Events
from stream_blr.records import DamagedRecord, pack
from stream_blr.settings.schema import Settings
from tests.engine.test_batches import play
from tests.support.in_process import Partition
from tests.support.product import json_lines, stream_blr, write_config, write_events
from tests.support.seeds import seeds
from tests.support.streams import random_delayed

START, DAY = 1_772_000_000, 86400
FEATURES = {"x": ["feed", "temp"]}


def plant(seconds, delay, seed=0):
    """A feed that wanders, and acts on y after a delay."""
    draw, fine = np.random.default_rng(seed), np.arange(-DAY, seconds[-1] + 600, 300)
    feed = draw.normal(10, 2, len(fine))
    temp = draw.normal(20, 1, len(seconds))
    y = 1.5 * np.interp(seconds - delay, fine, feed) + 0.3 * temp + draw.normal(0, 0.1, len(seconds))
    return pd.DataFrame({"time": START + seconds, "feed": np.interp(seconds, fine, feed), "temp": temp, "y": y})


def assert_same_estimates(found, expected):
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found[["mean", "std"]], expected[["mean", "std"]], rtol=1e-6)


@pytest.mark.parametrize("hindsight", [False, True])
def test_a_stated_delay_gives_the_error_of_shifting_by_hand(hindsight):
    frame = plant(np.arange(1500) * 60, 24 * 60)
    calibrator = Calibrator({"input": FEATURES | {"delay": {"feed": "24m"}}})
    found = calibrator.process(frame, hindsight=hindsight)
    by_hand = frame.assign(feed=frame["feed"].shift(24)).dropna()
    assert_same_estimates(found, Calibrator({"input": FEATURES}).process(by_hand, hindsight=hindsight))
    assert (found["mean"] - found["y"])[100:].std() < 0.11
    assert calibrator.rejections.index.tolist() == list(range(24))
    assert set(calibrator.rejections["reason"]) == {"no_past_value"}
    assert calibrator.rejections["message"].str.contains("'feed' has no value from 24m before").all()


@pytest.mark.parametrize("steps", [(60, 61), (40, 81)], ids=["even", "uneven"])
def test_between_readings_the_value_is_interpolated(steps):
    frame = plant(np.random.default_rng(1).integers(*steps, 900).cumsum(), 1000)
    earlier = np.interp(frame["time"] - 1000, frame["time"], frame["feed"], left=np.nan)
    found = Calibrator({"input": FEATURES | {"delay": {"feed": 1000}}}).process(frame)
    assert_same_estimates(found, Calibrator({"input": FEATURES}).process(frame.assign(feed=earlier).dropna()))


def test_a_held_value_stands_for_at_most_the_hold():
    frame = plant(np.random.default_rng(1).integers(1, 400, 900).cumsum(), 1000)
    earlier = pd.merge_asof(frame[["time"]] - 1000, frame, on="time", tolerance=300)["feed"]
    settings = FEATURES | {"hold": "5m"}
    found = Calibrator({"input": settings | {"delay": {"feed": 1000}}}).process(frame)
    assert earlier[20:].isna().any()
    assert_same_estimates(found, Calibrator({"input": settings}).process(frame.assign(feed=earlier).dropna()))


def test_a_late_reference_is_paired_with_the_delayed_values():
    frame = plant(np.arange(3000) * 60, 24 * 60)
    reference = frame.groupby(frame["time"] // 600 * 600)["y"].mean().reset_index()
    late, readings = {"reference": {"stamp": "start", "period_seconds": 600}}, frame.drop(columns="y")
    found = Calibrator({"input": FEATURES | {"delay": {"feed": "24m"}}} | late).process(readings, reference)
    by_hand = readings.assign(feed=frame["feed"].shift(24)).dropna()
    assert found["n"].iloc[-1] > 250
    assert_same_estimates(found, Calibrator({"input": FEATURES} | late).process(by_hand, reference))


def test_the_past_outlasts_a_call_and_a_file(tmp_path):
    frame, settings = plant(np.arange(600) * 60, 1440), {"input": FEATURES | {"delay": {"feed": "24m", "temp": 90}}}
    first = Calibrator(settings)
    parts = [first.process(frame[:10]), first.process(frame[10:333])]
    first.save(tmp_path / "state.db")
    parts.append(Calibrator.load(tmp_path / "state.db", settings).process(frame[333:]))
    assert_same_estimates(pd.concat(parts[1:]), Calibrator(settings).process(frame))


def reading(minute, sensor="a", **more):
    """Its feed tells its time."""
    return {"sensor": sensor, "time": START + 60 * minute, "x": {"feed": minute, "temp": -minute}} | more


def delayed(delay="5m", sections=None, **more):
    return Partition(input={"delay": {"feed": delay}} | more, **sections or {})


def feeds(predictions):
    """The feed that was used, by the reading's minute."""
    return {-each["x"]["temp"]: each["x"]["feed"] for each in predictions}


def shifted(minutes, by=5):
    return {minute: minute - by for minute in minutes}


@pytest.mark.parametrize("missing", [1, 3, 60])
def test_no_value_is_made_up_in_a_gap(missing):
    partition, minutes = delayed(), [*range(40), *range(40 + missing, 120)]
    assert feeds(partition.feed(*map(reading, minutes))) == shifted(each for each in minutes if each - 5 in minutes)
    assert "the readings have a gap" in partition.rejections[-1]["message"]


def test_a_delay_that_is_shorter_than_the_pace_uses_the_reading_itself():
    assert feeds(delayed("15s").feed(*map(reading, range(6)))) == shifted(range(2, 6), 0.25)


def test_a_late_reading_takes_its_place():
    minutes = [*range(20), 21, 22, 23, 20, *range(24, 30)]
    assert feeds(delayed().feed(*map(reading, minutes))) == shifted(range(5, 30))


def test_a_long_backlog_builds_its_own_past_and_spares_the_live_one():
    partition = delayed()
    partition.feed(*map(reading, [*range(100), *range(2000, 2400)]))
    assert feeds(partition.feed(*map(reading, range(100, 1000)))) == shifted(range(105, 1000))
    assert feeds(partition.feed(*map(reading, range(2400, 2410)))) == shifted(range(2400, 2410))


@pytest.mark.parametrize("wrong", [-29_000_000, 40_000_000])
def test_a_wrong_clock_costs_no_true_readings(wrong):
    partition = delayed()
    partition.feed(*map(reading, range(300)))
    found = partition.feed(*map(reading, range(wrong, wrong + 100)), *map(reading, range(300, 320)))
    assert feeds(found) == shifted([*range(wrong + 5, wrong + 100), *range(300, 320)])


def test_a_repeat_is_known_though_its_past_has_changed():
    partition = delayed(hold="5m")
    first = partition.feed(*(reading(minute, y=minute) for minute in [0, 1, 2, 4, 5, 6, 7, 8]))[-1]
    (again,) = partition.feed(reading(3), reading(8, y=8))
    assert (first["x"]["feed"], again["x"]["feed"], "duplicate" in again["flags"]) == (2, 3, True)


def test_of_two_values_with_one_stamp_the_later_stands():
    events = [*map(reading, range(5)), reading(2, x={"feed": 50, "temp": 0}), reading(2), reading(7)]
    assert feeds(delayed().feed(*events)) == {7: 50}


def test_each_unit_has_its_own_past():
    partition = delayed(serial="serial")
    old, new = (lambda minute: reading(minute, serial="old")), (lambda minute: reading(minute, serial="new"))
    found = partition.feed(*map(old, range(9)), *map(new, range(10, 17)), old(9), new(17))
    assert feeds(found) == shifted([5, 6, 7, 8, 9, 15, 16, 17])


def test_maintenance_and_queries_leave_the_past_as_it_was():
    partition = delayed("30s")
    partition.feed(*map(reading, range(10)))
    partition.checkpoint()
    readings = partition._decode([reading(10), reading(10.5), reading(0, "b"), reading(1, "b")]).readings
    readings = readings.with_flag(EngineFlag.MAINTENANCE, [0, 2]).with_flag(EngineFlag.QUERY, [1, 3])
    results = partition.engine.process(Events.of_readings(readings))
    assert results.predictions.steps.x[:, 0].tolist() == [9.5, 10.5, 0, 1]
    assert not results.rejections
    assert not [key for key in partition.checkpoint() if key.startswith(b"past")]
    assert feeds(partition.feed(reading(10, x={"feed": 19, "temp": -10}))) == {10: 14}


def test_maintenance_keeps_its_own_value_of_each_feature_that_has_no_past():
    partition = Partition(input={"delay": {"feed": "1m", "temp": "3m"}, "mode": {"maintenance": "off"}})
    partition.feed(*map(reading, range(10)))
    partition.rejections.clear()
    spell = partition.feed(*(reading(minute) | {"state": "off"} for minute in (10, 11, 13)))
    assert [(each["x"]["feed"], each["x"]["temp"]) for each in spell] == [(9, -7), (11, -8), (13, -13)]
    assert all("maintenance" in each["flags"] for each in spell) and not partition.rejections


def test_each_rejection_around_a_start_and_maintenance_names_its_true_cause():
    """Every value is good. The temperature is not sent again until two minutes after the maintenance."""
    tags = [(10, "state", "off"), (20, "state", "on"), *((minute, "feed", minute) for minute in range(30))]
    tags += [(minute, "temp", -minute) for minute in (*range(20), *range(22, 30))]
    partition = delayed(long={"name": "tag", "value": "value"}, hold="3m", mode={"maintenance": "off"}, **FEATURES)
    partition.feed(*({"time": START + 60 * minute, "tag": tag, "value": value} for minute, tag, value in sorted(tags)))
    partition.wait(60)
    messages = [each["message"] for each in partition.rejections if each["reason"] == "no_past_value"]
    assert [message.partition(": ")[2].partition(". ")[0] for message in messages] == [
        *["that is expected in a sensor's first 5m"] * 5,
        *["its last value before then was older than input.hold, leaving maintenance aside"] * 3,
        *["the sensor's last reading before then was rejected, for a feature that was stale, missing or bad"] * 2,
    ]


@pytest.mark.parametrize(("delay", "scans"), [("3m", 3), ("150s", 3), ("1s", 1)])
def test_held_tags_with_their_own_stamps_look_back_to_the_right_scan(delay, scans):
    draw, long = random.Random(0), {"name": "tag", "value": "value", "within": "2s"}
    tags = [
        {"time": START + 60 * scan + draw.uniform(0, 2), "tag": name, "value": scan}
        for scan in range(100)
        for name in ("feed", "temp")
    ]
    partition = delayed(delay, long=long, hold="10m", **FEATURES)
    partition.feed(*(tag | {"sensor": "a"} for tag in tags))
    partition.wait(60)
    found = [(each["x"]["feed"], each["x"]["temp"]) for each in partition.predictions]
    assert found == [(scan - scans, scan) for scan in range(scans, 100)]


def test_the_past_is_bounded_and_a_reading_rewrites_one_block():
    partition = delayed("500m")
    partition.feed(*map(reading, range(5000)))
    partition.checkpoint()
    assert 1000 <= 32 * sum(key.startswith(b"past-block:") for key in partition.stored) < 1400
    assert 40_000 < partition.engine.snapshots[None].past_bytes < 60_000
    partition.feed(reading(4500.5))
    written = {key: len(value) for key, value in partition.checkpoint().items() if key.startswith(b"past")}
    assert written.keys() == {b"past:a", b"past-block:156:a", b"past-time:"} and sum(written.values()) < 600


def test_a_delay_beyond_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(pasts, "MOST_READINGS", 256)
    partition = delayed("400m")
    assert not partition.feed(*map(reading, range(2000)))
    assert "the delay spans more than" in partition.rejections[-1]["message"]
    assert partition.engine.snapshots[None].past_bytes <= 200 + (256 + 128) * 40


def test_a_flood_of_names_stays_within_the_budget_and_is_freed_in_time():
    partition = delayed("1h", {"checkpoint": {"max_state_bytes": 20_000}})
    partition.feed(reading(0), *(reading(0, f"n{number}") for number in range(50)))
    assert partition.reasons.count("state_full") == 51 - 20_000 // (200 + 32 * 40)
    partition.feed(*map(reading, range(1, 13 * 1440, 5)))
    assert b"past:n0" in partition.checkpoint()
    assert partition.engine.snapshots[None].past_bytes <= 20_000
    partition.feed(*map(reading, range(13 * 1440 + 1, 17 * 1440, 5)))
    partition.checkpoint()
    assert not [key for key in partition.stored if key.endswith(b":n0")]
    assert partition.feed(reading(0, "late"), reading(60, "late"))


def test_a_reset_frees_the_past():
    partition = delayed()
    partition.feed(*map(reading, range(100)))
    partition.checkpoint()
    partition.reset("a")
    partition.checkpoint()
    assert [key for key in partition.stored if key.startswith(b"past")] == [b"past-time:"]
    assert not partition.feed(reading(100))


@pytest.mark.parametrize("seed", range(4))
def test_restarts_and_batches_change_nothing(seed):
    draw, events = random.Random(seed), []
    for minute in range(2800):
        late = draw.choice([0] * 30 + [0.5, 3, 500, -(10**6)])
        events += [reading(10 * (minute - late), sensor) for sensor in "abc" if sensor != "c" or minute < 100]
        events += [reading(10 * minute, f"n{minute}")] * (draw.random() < 0.02)
    sections = {"checkpoint": {"max_state_bytes": 30_000 if seed % 2 else 2**30}}
    whole, cut = delayed("15h", sections), delayed("15h", sections)
    whole.feed(*events)
    while events:
        size = draw.choice([1, 30, 400])
        cut.feed(*events[:size])
        draw.choice([cut.restart, cut.checkpoint, list])()
        events = events[size:]
    whole.checkpoint(), cut.checkpoint()
    assert whole.predictions and b"past:c" not in whole.stored
    assert (cut.predictions, cut.rejections, cut.stored) == (whole.predictions, whole.rejections, whole.stored)


@pytest.mark.parametrize("seed", seeds(2, 6))
def test_results_do_not_depend_on_where_batches_end(seed):
    (sections, stream), draw = random_delayed(seed, count=400), random.Random(seed)
    singly = play(sections, stream, lambda: True)
    assert singly[0]
    assert play(sections, stream, lambda: draw.random() < 0.05) == singly
    assert play(sections, stream, lambda: False) == singly


@pytest.mark.parametrize("key", [b"past:a", b"past-block:1:a"])
def test_a_damaged_past_stops_a_start_unless_that_is_accepted(key):
    partition = delayed()
    partition.feed(*map(reading, range(100)))
    partition.checkpoint()
    stored = partition.stored | {key: pack(key, pasts.Numbers(bytes(160)))}
    with pytest.raises(DamagedRecord):
        delayed(sections={"stored": stored})
    mended = delayed(sections={"stored": stored, "recovery": {"accept": "damaged_state"}})
    assert feeds(mended.feed(*map(reading, range(100, 400)))).items() >= shifted(range(105, 400)).items()


@pytest.mark.parametrize(("before", "after"), [({}, {"feed": 60}), ({"feed": 60}, {}), ({"feed": 60}, {"feed": 61})])
def test_a_calibration_does_not_go_on_under_another_delay(before, after):
    partition = Partition(input={"delay": before})
    partition.feed(*(reading(minute, y=minute) for minute in range(20)))
    partition.checkpoint()
    with pytest.raises(Failure, match=r"input\.delay was"):
        Partition(partition.stored, input={"delay": after})


def test_a_delay_that_names_no_feature():
    with pytest.raises(ValidationError, match="delay names 'fed', and the features are feed, temp"):
        Settings(input=FEATURES | {"delay": {"fed": 60}})
    with pytest.raises(ValidationError, match="'fed', which is a feature of no channel"):
        Settings(input={"delay": {"fed": 60}}, channels={"a": FEATURES})
    partition = Partition(input={"delay": {"fed": 60}})
    partition.feed(reading(0))
    assert partition.reasons == ["unknown_feature"] and "'fed'" in partition.rejections[0]["message"]


def test_each_channel_takes_the_delays_of_its_features():
    feed = {"x": {"feed": "x.feed"}}
    channels = {"shared": feed, "own": feed | {"delay": {"feed": "2m"}}, "other": {"x": "x.temp"}}
    found = delayed(sections={"channels": channels}).feed(*map(reading, range(10)))[-3:]
    assert {each["channel"]: each["x"] for each in found} == {"shared": {"feed": 4}, "own": {"feed": 7}, "other": -9}


def test_replay_goes_on_from_its_state_and_check_takes_a_short_sample(tmp_path):
    write_config(tmp_path / "config.yaml", {"input": {"delay": {"feed": "5m"}}})
    for count in (3, 12):
        write_events(tmp_path / "events.jsonl", map(reading, range(count)))
        done = stream_blr("replay", "events.jsonl", "--state", "state.db", cwd=tmp_path, status=int(count < 5))
        assert feeds(json_lines(done.stdout)) == shifted(range(5, count))
        assert f"{count} usable, 0 rejected" in stream_blr("check", "events.jsonl", cwd=tmp_path).stdout
    write_config(tmp_path / "config.yaml", {"input": {"delay": {"fed": "5m"}}})
    assert "input.delay names 'fed'" in stream_blr("check", "events.jsonl", cwd=tmp_path, status=1).stdout


def test_tags_are_delayed_and_carried_as_the_wide_table_is():
    wide, settings = plant(np.arange(200) * 60, 300), FEATURES | {"delay": {"feed": "5m"}, "carry": "asset"}
    tags = wide.melt("time", var_name="tag").assign(asset="007")
    found = Calibrator({"input": settings | {"long": {"name": "tag", "value": "value"}}}).process(tags)
    assert_same_estimates(found, Calibrator({"input": settings}).process(wide.assign(asset="007")))
    assert found["carried"].tolist() == [{"asset": "007"}] * 195


@pytest.mark.parametrize(("learned", "wanted"), [({"a": 60}, {}), ({}, {"a": 60}), ({"a": 60}, {"a": 120})])
def test_a_calibration_is_imported_only_under_its_own_delays(learned, wanted):
    partition = Partition(input={"x": ["a"], "delay": learned})
    partition.feed(*({"time": 1_772_000_000 + 60 * step, "a": step % 5, "y": step % 7} for step in range(20)))
    (calibration,) = stored_calibrations(partition.checkpoint(), None, with_state=True)
    assert prepare_import(calibration, partition.settings).record.layout.names == ("a",)
    with pytest.raises(Failure, match=r"input\.delay was"):
        prepare_import(calibration, Settings(input={"x": ["a"], "delay": wanted}))
