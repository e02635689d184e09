"""Tags on a topic make the readings of the wide table, in whatever way they come."""

import json
import random
from base64 import b64decode

import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.events.tags import GRACE_SECONDS
from stream_blr.model.tag_windows.layout import KEPT
from stream_blr.records import DamagedRecord, pack
from tests.support import tags
from tests.support.in_process import Partition, decode
from tests.support.product import by_sensor
from tests.support.tags import LONG, START, WIDE

DAY = 86400


def tag(name, value, time=0, sensor="s", **fields):
    return {"sensor": sensor, "time": START + time, "tag": name, "value": value, **fields}


def reading(time, raw=1, rh=2, y=3, **fields):
    return [tag(name, value, time, **fields) for name, value in {"raw": raw, "rh": rh, "y": y}.items()]


def plant(**settings):
    return Partition(input=LONG | settings)


def shown(predictions):
    return [(*each["x"].values(), each["y"]) for each in predictions]


def with_rh_behind(events):
    return sorted(events, key=lambda each: each["time"] + 20 * (each["tag"] == "rh"))


def with_y_first(events):
    return sorted(events, key=lambda each: each["time"] - 10 * (each["tag"] == "y"))


def with_repeats(events):
    draw = random.Random(0)
    return [each for at, own in enumerate(events) for each in [own, draw.choice(events[max(0, at - 30) : at + 1])]]


@pytest.mark.parametrize("arrange", [list, with_rh_behind, with_y_first, with_repeats])
def test_tags_give_the_numbers_of_the_wide_table(arrange):
    rows, wide, long = tags.wide_rows(400, 3), Partition(input=WIDE), plant()
    events = arrange(tags.as_tags(rows))
    for start in range(0, len(events), 100):
        long.feed(*events[start : start + 100])
        long.restart()
    long.wait(GRACE_SECONDS + 1)
    assert by_sensor(long.predictions) == by_sensor(wide.feed(*rows))
    assert long.models == wide.models and not long.rejections


def test_a_reading_goes_out_with_its_last_tag_under_the_time_and_source_of_its_first():
    partition = plant()
    assert partition.feed(tag("other", 9), tag("rh", 2, 0.25), tag("raw", 1, 0)) == []
    assert partition.engine.waiting_readings == 1
    (found,) = partition.feed(tag("y", 3, 0.5))
    assert shown([found]) == [(1, 2, 3)] and found["source"]["offset"] == 1
    assert found["time"] == "2026-02-25T06:13:20Z" and partition.engine.waiting_readings == 0


def test_no_y_is_awaited_where_references_come_apart():
    assert shown(Partition(input=LONG, reference={"stamp": "start"}).feed(*reading(0)[:2])) == [(1, 2, None)]


def test_a_quiet_topic_sets_a_reading_free_unless_it_lacks_a_feature():
    partition = plant(long=LONG["long"] | {"within": 10})
    partition.feed(*reading(0)[:2], *reading(100)[:2], tag("raw", 5, sensor="half"))
    assert partition.wait(GRACE_SECONDS - 1) == []
    partition.restart()
    assert len(partition.wait(1)) == 1  # The sensor has gone on from its first window.
    assert len(partition.wait(11)) == 1
    assert partition.wait(1000) == partition.rejections == []
    partition.checkpoint()
    partition.wait(1000)
    assert not partition.checkpoint()
    assert shown(partition.feed(tag("rh", 6, sensor="half"), tag("y", 7, sensor="half"))) == [(5, 6, 7)]


def test_a_y_is_never_held_and_alone_takes_the_held_features():
    partition = plant()
    partition.feed(*reading(0), tag("raw", 5, 10), tag("y", 7, 20), *reading(30))
    assert shown(partition.predictions) == [(1, 2, 3), (5, 2, None), (5, 2, 7), (1, 2, 3)]


def test_a_late_tag_sends_the_reading_again_and_its_y_is_learned_once():
    partition = Partition(input=LONG, output={"periods": ["1m"]}, model={"kind": "exact"})
    partition.feed(*reading(0), tag("raw", 5, 10), *reading(20))
    assert shown(partition.feed(tag("y", 7, 10), tag("y", 7, 10))) == [(5, 2, 7)]
    assert shown(partition.feed(tag("rh", 4, 10))) == [(5, 4, None)]
    assert partition.feed(*reading(30))[0]["n"] == 3


def test_a_backlog_and_a_wrong_clock_are_assembled_like_the_rest():
    partition = plant()
    times = [*range(1000, 1000 + 2 * KEPT), *range(2 * KEPT), 10**9, *range(2000, 2000 + 2 * KEPT)]
    partition.feed(*(each for time in times for each in reading(time, rh=time)), tag("y", 9, 2000 + 2 * KEPT))
    partition.wait(GRACE_SECONDS + 1)
    assert shown(partition.predictions) == [*((1, time, 3) for time in times), (1, times[-1], 9)]


@pytest.mark.parametrize(
    ("hold", "earlier", "words"),
    [
        (None, reading(0), "the tag 'rh' is missing: if it is sent only on change, set input.hold"),
        (200, [], "the tag 'rh' is missing"),
        (99, reading(0), "the tag 'rh' is stale: its last value, of 2026-02-25T06:13:20Z, is older than input.hold"),
        (
            200,
            [*reading(0), *reading(9, rh=None)],
            "the tag 'rh' is missing: it had no usable value at 2026-02-25T06:13:29Z",
        ),
        (
            200,
            [*reading(0), *reading(9, rh="?")],
            "the tag 'rh' is missing: it had no usable value at 2026-02-25T06:13:29Z",
        ),
    ],
)
def test_a_missing_or_stale_feature_is_rejected_by_name(hold, earlier, words):
    partition = plant(hold=hold)
    partition.feed(*earlier)
    assert shown(partition.feed(tag("raw", 5, 100), tag("y", 7, 100), *reading(101))) == [(1, 2, 3)]
    rejection = partition.rejections[-1]
    assert (rejection["reason"], rejection["message"]) == ("missing_field", words)
    assert json.loads(b64decode(rejection["value_base64"])).items() >= {"raw": 5, "y": 7}.items()


@pytest.mark.parametrize("bad", [{"rh": 500}, {"y": "?"}])
def test_a_bad_tag_is_rejected_once_and_takes_its_reading_along(bad):
    partition = plant(ranges={"rh": [0, 100]})
    assert len(partition.feed(*reading(0), *reading(1, **bad), *reading(2))) == 2
    assert len(partition.rejections) == 1


def test_the_first_of_two_values_for_one_stamp_stands():
    partition = plant()
    assert shown(partition.feed(tag("raw", 9), *reading(0))) == [(9, 2, 3)]
    assert partition.reasons == ["bad_row"]


def test_a_window_that_is_too_wide_loses_no_value():
    partition = plant(long=LONG["long"] | {"within": 5})
    assert shown(partition.feed(*reading(0), *reading(1, 4, 5, 6))) == [(1, 2, 3), (4, 5, 6)]


def test_channels_share_tags():
    channels = {"a": {"x": ["raw", "rh"], "y": "y"}, "b": {"x": ["rh"], "y": "z"}}
    found = Partition(input={"long": LONG["long"]}, channels=channels).feed(*reading(0), tag("z", 4))
    assert [each["channel"] for each in found] == ["a", "b"] and shown(found) == [(1, 2, 3), (2, 4)]


def test_a_serial_stands_until_it_changes():
    partition = plant(serial="serial")
    partition.feed(*reading(0))
    partition.feed(tag("serial", "007", 0.9), *(each for time in range(1, 2 * KEPT) for each in reading(time)))
    partition.restart()
    partition.feed(*reading(100), *reading(101, serial="B"), *reading(102))
    partition.wait(GRACE_SECONDS + 1)
    assert [each["n"] for each in partition.predictions[-3:]] == [2 * KEPT - 1, 0, 1]
    assert partition.rejections[0]["message"] == "the tag 'serial' is missing"


def test_whole_events_pass_among_tags():
    partition = plant()
    assert shown(partition.feed({"sensor": "s", "time": START, "raw": 4, "rh": 5}, *reading(1))) == [
        (4, 5, None),
        (1, 2, 3),
    ]
    partition.feed({"sensor": "s", "time": START, "name": "raw", "value": 5})
    assert partition.rejections[0]["message"] == "the field 'tag' is missing"


@pytest.mark.parametrize(
    ("key", "settings", "sensor"),
    [
        (b"s17", {}, "s17"),
        (None, {}, "default"),
        (b"raw", {}, "default"),
        (b"plant/s17/raw", {}, None),
        (b"plant/s17/raw", {"sensor": None}, "default"),
        (b"FIC101.PV", {"transform": "{tag, value}"}, None),
        (b"FIC101.PV", {"transform": '{sensor: "FIC101", tag, value}'}, "FIC101"),
    ],
)
def test_a_key_that_names_the_tag_is_never_the_sensor(key, settings, sensor):
    decoded = decode({"tag": "raw", "value": 1, "id": "FIC101.PV"}, key, input=LONG | settings)
    assert decoded.rows.sensor.tolist() == [sensor] * bool(sensor)
    assert ["input.sensor" in each.message for each in decoded.rejections] == [True] * (not sensor)


def test_tags_are_bounded_and_freed():
    partition = Partition(input=LONG, checkpoint={"max_state_bytes": 30_000})
    partition.feed(*reading(0), *(tag("raw", 1, sensor=f"gone{number}") for number in range(6)))
    assert partition.reasons == ["state_full"]
    for day in range(20):
        partition.feed(*(each for step in range(1, 145) for each in reading(day * DAY + 600 * step)))
        partition.wait(1)
        assert day > 13 or len(partition.rejections) == 1
    assert partition.reasons.count("missing_field") == 5
    assert [key for key in partition.stored_beside_clocks if key.startswith(b"tags:")] == [b"tags:s"]
    partition.reset("s")
    assert b"tags:s" not in partition.stored_beside_clocks


def test_held_values_outlast_a_change_of_the_settings():
    before = plant()
    before.feed(*reading(0)[:2])
    before.checkpoint()
    after = Partition(before.stored, input=LONG | {"family": "make"})
    assert shown(after.feed(tag("y", 3, make="m"))) == [(1, 2, 3)]


def test_texts_that_never_repeat_do_not_pile_up():
    partition = plant(site="place")
    table, *_ = partition.engine._pipelines[None].assembly.tables
    for start in range(0, 30_000, 3000):
        partition.feed(*(tag("place", f"p{time}", time) for time in range(start, start + 3000)))
    assert len(table.words.texts) < 15_000
    partition.feed(*reading(30_000))
    partition.wait(GRACE_SECONDS + 1)
    assert b"p29999" in partition.models[b"sensor:s"]


def test_a_record_that_would_mislead_the_kernel_is_refused():
    partition = plant()
    partition.feed(tag("raw", 1))
    partition.checkpoint()
    table, *_ = partition.engine._pipelines[None].assembly.tables
    record = table.to_record(table["s"], "tags", None)
    record.windows = b""
    with pytest.raises(DamagedRecord):
        Partition(partition.stored | {b"tags:s": pack(b"tags:s", record)}, input=LONG)


MODES = {"maintenance": "off", "query": "if", "serviced": "cleaned"}


@pytest.mark.parametrize("place", [0, 3], ids=["before its reading", "after it"])
def test_a_mode_tag_stands_until_it_changes(place):
    rows = tags.wide_rows(150, 1)
    events = []
    for step, row in enumerate(rows):
        row["state"] = "off" if 20 <= step < 90 else "on"
        own = tags.as_tags([row])
        if step in (0, 20, 90):
            own.insert(place, tag("state", row["state"], step, "s0"))
        events += own
    long = plant(mode=MODES)
    long.feed(*events)
    long.wait(GRACE_SECONDS + 1)
    assert by_sensor(long.predictions) == by_sensor(Partition(input=WIDE | {"mode": MODES}).feed(*rows))
    assert sum("maintenance" in each["flags"] for each in long.predictions) == 70


def test_a_service_counts_at_its_own_time_with_a_delay_too():
    rows = [row | {"time": START + 20 * step} for step, row in enumerate(tags.wide_rows(200, 1))]
    services = [{"sensor": "s0", "time": START + time, "state": "cleaned"} for time in (510, 1510, 2510)]
    events = tags.as_tags(rows) + [tag("state", "cleaned", time, "s0") for time in (510, 1510, 1510)] + services[2:]
    settings = {"mode": MODES, "delay": {"rh": "20s"}}
    long, wide = plant(**settings), Partition(input=WIDE | settings)
    events.sort(key=lambda each: each["time"])
    before_last = events.index(services[2])
    long.feed(*events[:before_last])
    long.wait(GRACE_SECONDS + 1)
    long.feed(*events[before_last:])
    long.wait(GRACE_SECONDS + 1)
    wide.feed(*sorted(rows + services, key=lambda each: each["time"]))
    assert by_sensor(long.predictions) == by_sensor(wide.predictions) and len(wide.predictions) > 190
    assert long.reasons == wide.reasons and long.outcomes["service"] == 3


def test_a_query_reads_the_held_values_and_leaves_none():
    partition = plant(mode=MODES)
    partition.feed(*reading(0), tag("raw", 5, 10), tag("rh", 99, 10, state="if"), tag("y", 7, 20), *reading(30))
    partition.wait(GRACE_SECONDS + 1)
    assert shown(partition.predictions) == [(1, 2, 3), (5, 2, None), (5, 99, None), (5, 2, 7), (1, 2, 3)]
    assert ["query" in each["flags"] for each in partition.predictions] == [False, False, True, False, False]


def test_values_under_a_standing_maintenance_are_held_only_for_it():
    partition = plant(mode=MODES)
    spell = tag("state", "off", 10), tag("rh", 99, 20), tag("raw", 50, 30), tag("state", "on", 40)
    partition.feed(*reading(0), *spell, tag("raw", 5, 50), tag("y", 7, 50))
    partition.wait(GRACE_SECONDS + 1)
    assert shown(partition.predictions) == [(1, 2, 3), (1, 99, None), (50, 99, None), (5, 2, 7)]


AFTER_MAINTENANCE = (
    "is stale after maintenance: its last value, of 2026-02-25T06:15:00Z, came during that and is not held"
)
TOO_OLD = "is stale: its last value, of 2026-02-25T06:{}Z, is older than input.hold"


@pytest.mark.parametrize(
    ("spell", "words"),
    [
        ([tag("state", "off", 10), tag("rh", 9, 100), tag("state", "on", 110)], AFTER_MAINTENANCE),
        ([tag("state", "off", 10), tag("rh", 9, 20), tag("state", "on", 110)], TOO_OLD.format("13:40")),
        ([tag("state", "on", 10)], TOO_OLD.format("13:20")),
        (
            [tag("rh", 9, 100, state="off")],
            TOO_OLD.format("13:20") + ". Any value that came during maintenance does not count",
        ),
    ],
)
def test_a_rejection_says_when_maintenance_is_why_a_tag_is_stale(spell, words):
    partition = plant(mode=MODES)
    partition.feed(*reading(0), *spell, tag("raw", 5, 120), *reading(130))
    partition.wait(GRACE_SECONDS + 1)
    rejection = partition.rejections[-1]
    assert rejection["message"] == f"the tag 'rh' {words}" and rejection["advice"].startswith("For a stale tag")


@pytest.mark.parametrize("mode", ["if", "off"])
def test_a_query_is_answered_while_a_reading_waits_and_a_stranger_leaves_no_state(mode):
    partition = plant(mode=MODES, hold=None)
    partition.feed(tag("raw", 5, 60), *reading(900, state=mode), *reading(5, sensor="stranger", state=mode))
    partition.wait(GRACE_SECONDS + 1)
    partition.checkpoint()
    assert shown(partition.predictions) == [(1, 2, 3)] * 2 and b"tags:stranger" not in partition.stored


@pytest.mark.parametrize("as_a_tag", [True, False])
def test_maintenance_in_a_long_frame_holds_values_that_are_no_longer_in_a_window(as_a_tag):
    spell = [tag("raw", 8, 21, state="off")]
    if as_a_tag:
        spell = [tag("state", "off", 20), tag("rh", 9, 20), tag("raw", 8, 21), tag("state", "on", 25)]
    later = [each for time in range(30, 30 + 3 * KEPT) for each in reading(time, rh=time)]
    frame = pd.DataFrame([*reading(0), *spell, *later])
    calibrator = Calibrator({"input": LONG | {"mode": MODES}})
    found = calibrator.process(frame)
    assert sum("maintenance" in flags for flags in found["flags"]) == 1 + as_a_tag and calibrator.rejections.empty


def test_half_a_query_outlasts_a_restart():
    before = plant(mode=MODES)
    before.feed(tag("raw", 5, state="if"))
    before.checkpoint()
    after = Partition(before.stored, input=LONG | {"mode": MODES})
    after.feed(tag("rh", 6, state="if"), tag("y", 7, state="if"))
    after.wait(GRACE_SECONDS + 1)
    assert shown(after.predictions) == [(5, 6, 7)]


def test_other_settings_keep_a_standing_mode_and_a_waiting_reading():
    before = plant(mode=MODES)
    before.feed(tag("state", "off", -10), tag("raw", 5))
    before.checkpoint()
    after = Partition(before.stored, input=LONG | {"mode": MODES}, model={"degree": 2})
    after.feed(tag("rh", 6), tag("y", 7))
    after.wait(GRACE_SECONDS + 1)
    assert shown(after.predictions) == [(5, 6, 7)] and "maintenance" in after.predictions[0]["flags"]


def test_a_carried_tag_stands_and_a_carried_field_does_not():
    partition = plant(carry=["asset", "batch"])
    partition.feed(tag("asset", "007", -5), *reading(0, batch="b1"), *reading(1))
    partition.wait(GRACE_SECONDS + 1)
    assert [list(each["carried"].values()) for each in partition.predictions] == [["007", "b1"], ["007", None]]


def test_a_departed_sensor_is_freed_on_time_after_the_state_was_discarded():
    def live(partition, days, *sensors):
        for day in days:
            times = range(day * DAY, (day + 1) * DAY, 3600)
            partition.feed(*(each for time in times for name in sensors for each in reading(time, sensor=name)))
            partition.wait(1)
        partition.checkpoint()

    live(first := plant(), range(30), "s", "t", "gone")
    live(first, range(30, 33), "s", "t")
    second = Partition(first.stored, input=LONG, model={"kind": "exact"}, recovery={"accept": ["changed_settings"]})
    live(second, range(33, 50), "s", "t")
    assert b"tags:gone" in first.stored and b"tags:gone" not in second.stored
