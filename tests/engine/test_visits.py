import math
from collections import Counter

import numpy as np
import pytest

from stream_blr.engine.copies import restore_copies
from stream_blr.engine.engine import Engine
from stream_blr.engine.visits import gather_numbers, plan_visits
from stream_blr.settings.schema import Settings
from tests.support.in_process import Partition
from tests.support.visits import DAY, HOUR, SETTINGS, START, as_events, planted_fleet, real_faults


def visits_of(snapshots, at=None):
    names, numbers = gather_numbers(snapshots)
    visits = plan_visits(names, numbers, at)
    reasons = {names[place]: [name for name in visits.reasons if visits.reasons[name][place]] for place in visits.order}
    return reasons, dict(zip(names, visits.due.tolist(), strict=True)), visits.now


def reasons_in(*partitions, at=None):
    """As the running engines give them, which must be as their stored state does."""
    for partition in partitions:
        partition.checkpoint()
    live = visits_of([partition.engine.snapshots[None] for partition in partitions], at)
    stored = restore_copies([partition.stored for partition in partitions], partitions[0].settings).snapshots[None]
    assert list(live[0].items()) == list(visits_of(stored, at)[0].items())
    return live[0]


def readings(sensor, hours, offset=0.0, with_y=True):
    draw, events = np.random.default_rng(len(hours)), []
    for hour in hours:
        truth = draw.uniform(10, 40)
        events.append({"sensor": sensor, "time": START + hour * HOUR, "x": {"raw": truth + offset}})
        events[-1] |= {"y": truth + draw.normal(0, 0.3)} if with_y else {}
    return events


def fed(*sensors, **sections):
    partition = Partition(**sections)
    partition.feed(*sorted((event for events in sensors for event in events), key=lambda event: event["time"]))
    return partition


def test_each_planted_fault_in_a_fleet_of_a_thousand_is_named_and_few_healthy_sensors_are():
    events, faults = planted_fleet()
    published = (engine := Engine(settings := Settings(**SETTINGS))).process(events).predictions
    reasons, due, now = visits_of(restore_copies([engine.take_changes()], settings).snapshots[None])
    real = real_faults(faults, published)
    assert len(real) >= 58 and {name: fault for name, fault in real.items() if fault not in reasons[name]} == {}
    assert len([name for name in reasons if reasons[name] and name not in faults]) < 0.02 * (1000 - len(faults))
    assert START + 29.5 * DAY < now < START + 30 * DAY
    live_reasons, live_due, _ = visits_of(engine.snapshots.values())
    assert list(live_reasons.items()) == list(reasons.items()) and live_due == pytest.approx(due, nan_ok=True, abs=0)
    is_named = [bool(each) for each in reasons.values()]
    assert is_named == sorted(is_named, reverse=True) and "stuck" in next(iter(reasons.values()))


@pytest.mark.parametrize(
    ("model", "wander"), [({}, 0.1), ({"kind": "exact", "drift": {"every": "1d", "offset": 0.05}}, 0)]
)
def test_real_intervals_pass_the_tolerance_at_the_due_date(model, wander):
    draw, names = np.random.default_rng(1), [f"s{number}" for number in range(20)]
    engine, offset = Engine(Settings(model=model, output={"tolerance": 3})), np.zeros(20)

    def step(time, with_y):
        raw, rh = draw.uniform(10, 40, (2, 20))
        y = raw + offset + draw.normal(0, 0.5, 20) if with_y else np.full(20, math.nan)
        found = engine.process(as_events(names, START + time + np.zeros(20), raw, rh, y)).predictions.estimates
        return (found.upper - found.lower) / 2

    for hour in range(0, 30 * 24, 3):
        offset += draw.normal(0, 2 * wander, 20)
        step(hour * HOUR, True)
    waits = np.array(list(visits_of(engine.snapshots.values())[1].values())) - START - hour * HOUR
    assert np.isfinite(waits).all() and waits.min() > 0
    shares = np.arange(1, 201) / 100
    widths = np.array([step(hour * HOUR + share * waits, False) for share in shares])
    assert np.median(widths[abs(shares - 1) < 0.1]) == pytest.approx(3, rel=0.1)
    assert np.mean(widths[shares < 0.3] > 3) < 0.05 and np.mean(widths[shares > 1.8] > 3) > 0.9
    assert all("overdue" in each for each in visits_of(engine.snapshots.values())[0].values())


def test_a_sensor_that_never_drifts_is_never_due_and_one_that_is_too_noisy_is_overdue():
    for tolerance, due, reasons in ((5, math.inf, []), (0.1, START + 99 * HOUR, ["overdue"])):
        partition = fed(readings("a", range(100)), model={"kind": "exact"}, output={"tolerance": tolerance})
        assert visits_of(partition.engine.snapshots.values())[:2] == ({"a": reasons}, {"a": due})


def test_silence_goes_by_each_sensors_own_pace_and_one_outage_does_not_lengthen_it():
    end = 24 * 100 + 6
    found = reasons_in(
        fed(
            *(readings(name, range(end - 200, end + 1)) for name in ("a", "b")),
            readings("missed one", range(end - 200, end - 1)),
            readings("hourly", range(end - 200, end - 4)),
            readings("at night", [hour for hour in range(end - 200, end) if 8 <= hour % 24 < 17]),
            readings("monthly", range(0, end, 720)),
            readings("long gone", range(100)),
            readings("had an outage", [*range(end - 500, end - 400), *range(end - 200, end - 70)]),
        )
    )
    assert {name for name in found if "silent" in found[name]} == {"hourly", "long gone", "had an outage"}


@pytest.mark.parametrize(
    ("is_paused", "patience"),
    [
        (lambda hour: 100 < hour % 144 < 103, 4.5),
        (lambda hour: 300 < hour < 303, 4.5),
        (lambda hour: 12 < hour % 24 < 15, 7.5),
        (lambda hour: 24 < hour % 168 < 72, 120),
    ],
    ids=["every sixth day", "once", "daily", "weekends"],
)
def test_a_rare_pause_earns_less_patience_than_one_that_is_part_of_the_rhythm(is_paused, patience):
    partition = fed(readings("a", [hour for hour in np.arange(0, 420.5, 0.5).tolist() if not is_paused(hour)]))
    for share in (0.98, 1.02):
        assert ("silent" in reasons_in(partition, at=START + (420 + share * patience) * HOUR)["a"]) == (share > 1)


def test_a_sensor_that_uploads_once_a_day_is_not_silent_between_uploads():
    partition = Partition()
    for hour in range(24 * 5 + 20):
        upload = readings("daily", range(hour - 24, hour)) if hour % 24 == 0 and hour else []
        partition.feed(*(event for name in "abc" for event in readings(name, [hour])), *upload)
    assert "silent" not in reasons_in(partition)["daily"]


def test_now_is_moved_neither_by_a_wrong_clock_nor_by_a_partition_that_has_stopped():
    ahead = fed(readings("ahead", range(9000, 9050)))
    sound, stopped = fed(readings("a", range(50)), readings("b", range(50))), fed(readings("stopped", range(30)))
    assert reasons_in(ahead, sound, stopped) == {"stopped": ["silent"], "a": [], "b": [], "ahead": []}
    assert reasons_in(fed(readings("a", range(50)), readings("b", range(30)))) == {"b": ["silent"], "a": []}
    assert reasons_in(sound, at=START + 60 * HOUR)["a"] == ["silent"]
    assert reasons_in(sound, at=START + 200 * HOUR)["a"] == ["silent", "unverified"]


def test_a_sensor_whose_clock_has_reset_is_not_silent():
    partition = fed(*(readings(name, range(50)) for name in "abc"))
    for hour in range(50, 70):
        partition.feed(
            *readings("a", [hour]), *readings("b", [hour]), {"sensor": "c", "time": hour, "x": {"raw": hour}}
        )
    assert "silent" not in reasons_in(partition)["c"]


def test_a_sensor_without_any_reference_is_listed():
    never, gone = readings("never", range(50), with_y=False), readings("gone", range(30), with_y=False)
    found = reasons_in(fed(readings("a", range(50)), never, gone, **SETTINGS))
    assert list(found.items()) == [("gone", ["silent", "unverified"]), ("never", ["unverified"]), ("a", [])]


def test_the_flag_follows_from_the_published_interval_and_it_takes_three_to_be_listed():
    # The raw value is twice the truth, so it is out of tolerance from about 10 upwards.
    partition = Partition(input={"raw": "raw"}, output={"tolerance": 5, "bounds": [0, None]})
    draw, raws = np.random.default_rng(0), np.linspace(20, 0, 60).tolist()
    pairs = [{"time": n, "x": {"raw": raw}, "y": raw / 2 + draw.normal(0, 0.1)} for n, raw in enumerate(raws)]
    found = partition.feed(*({"sensor": "a"} | each for each in pairs))
    expected = [each["upper"] is not None and each["x"]["raw"] > each["upper"] + 5 for each in found]
    assert ["out_of_tolerance" in each["flags"] for each in found] == expected and 15 < sum(expected) < 30
    for count in (1, 2, 3):
        (last,) = partition.feed({"sensor": "a", "time": 60 + count, "x": {"raw": 14 + count}})
        assert "out_of_tolerance" in last["flags"]
        assert reasons_in(partition)["a"] == ["out_of_tolerance"] * (count == 3)
        partition.restart()
    partition.feed(*({"sensor": "a", "time": 70 + n, "x": {"raw": n / 2}} for n in range(10)))
    assert reasons_in(partition)["a"] == []


def test_each_channel_is_flagged_by_its_own_raw_value_and_tolerance():
    own = {"usual": {}, "loose": {"tolerance": 20}, "other": {"raw": "sound"}}
    partition = Partition(channels={name: {"x": "x", "y": "y"} | each for name, each in own.items()}, **SETTINGS)
    events = readings("a", range(40), offset=9)
    for number, event in enumerate(events):
        event["x"]["sound"] = event["y"] + number % 3
    flagged = Counter(each["channel"] for each in partition.feed(*events) if "out_of_tolerance" in each["flags"])
    assert list(flagged) == ["usual"] and flagged["usual"] > 25


def test_a_tolerance_may_come_and_go_and_is_asked_of_state_that_was_learned_without_one():
    model = {"kind": "exact", "drift": {"every": "1d", "offset": 0.1}}
    partition = fed(readings("a", range(100)), model=model)
    for output in ({"tolerance": 2}, {}, {"tolerance": 2}):
        partition.checkpoint()
        partition = Partition(partition.stored, model=model, output=output)
        wait = visits_of(partition.engine.snapshots.values())[1]["a"] - START - 99 * HOUR
        # 2 = 1.98·√(0.3² + (0.1·days)²)
        assert wait / DAY == pytest.approx(9.6 if output else math.nan, rel=0.05, nan_ok=True)
        partition.feed(*readings("a", [99], with_y=False))


def test_a_sensor_whose_references_keep_being_held_back_is_disputed():
    def broken(name, hours):
        return [each | {"x": {"raw": 3000 + each["y"] % 1}} for each in readings(name, hours)]

    lasting = readings("lasting", range(190)) + broken("lasting", range(190, 200))
    once = readings("once", range(199)) + broken("once", [199])
    assert reasons_in(fed(lasting, once)) == {"lasting": ["disputed"], "once": []}


def test_a_name_that_never_had_a_reference_leaves_both_lists_together():
    def stopped_for(hours):
        return fed(*(readings(name, range(100 + hours)) for name in "abc"), readings("u", range(100), with_y=False))

    assert "silent" in reasons_in(stopped_for(300))["u"]
    assert "u" not in reasons_in(stopped_for(1200))


def test_without_samples_one_episode_does_not_make_a_sensor_due():
    events = readings("a", range(300))
    events[100] |= {"x": {"raw": 400}, "y": 400}
    model = {"drift": {"every": "1d", "gain": 0.002}, "trust_reference": True}
    (partition := fed(events, model=model)).checkpoint()
    partition = Partition(partition.stored, model=model, output={"tolerance": 2})
    wait = visits_of(partition.engine.snapshots.values())[1]["a"] - START - 299 * HOUR
    # 2 = 1.97·√(0.3² + (0.002·26·days)²), at the mean of 26. The middle of the range would give 2.4 days.
    assert wait / DAY == pytest.approx(18.6, rel=0.1)


def test_a_far_due_date_does_not_hang_on_the_latest_reading():
    draw, events = np.random.default_rng(0), readings("a", range(300))
    for event, offset in zip(events, draw.normal(0, 0.03, 300).cumsum(), strict=True):
        event["y"] += offset
    dates = []
    for raw in (25, 39):
        partition = fed(events, [{"sensor": "a", "time": START + 299.01 * HOUR, "x": {"raw": raw}}], **SETTINGS)
        dates.append(visits_of(partition.engine.snapshots.values())[1]["a"])
    assert START + 600 * HOUR < dates[0] == dates[1] < math.inf
