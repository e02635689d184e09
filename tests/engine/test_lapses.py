"""Once a sensor has said that its value is bad, its last good value no longer stands."""

import random

import pytest
from pydantic import ValidationError

from stream_blr.settings.schema import Settings
from tests.engine.test_modes import START, line
from tests.support.in_process import Partition

HOUR = 3600
HELD = {"hold": "5h", "ranges": {"x": [0, 100]}, "missing": [-999]}
LONG = {"long": {"name": "tag", "value": "value", "within": "2s"}}
HOURLY = {"periods": ["1h"]}
BAD_VALUES = [None, -999, 500, "Comm Fail"]
as_rows_and_tags = pytest.mark.parametrize("form", [{}, LONG], ids=["rows", "tags"])


def at(minute, x, **more):
    return {"sensor": "s", "time": START + 60 * minute, "x": x, **more}


def outage(bad, every=10):
    """Good from 1:00, bad from 2:20 to 4:30, and then good again until 6:00."""
    before = [at(minute, 3 + minute / 1e6) for minute in range(60, 140, 10)]
    after = [at(minute, 5 + minute / 1e6) for minute in range(270, 370, 10)]
    return [*before, *(at(minute, bad) for minute in range(140, 270, every)), *after]


def sent(events, form):
    def as_tags(event):
        common = {name: value for name, value in event.items() if name not in ("x", "y")}
        return [common | {"tag": tag, "value": event[tag]} for tag in ("x", "y") if tag in event]

    return [each for event in events for each in (as_tags(event) if form and "sensor" in event else [event])]


def run(events, form, source=HELD, **sections):
    partition = Partition(input=source | form, **sections)
    for event in sent(events, form):
        partition.feed(event)
    if form:
        partition.wait(60)
    return partition


def by_hour(partition):
    return {int(mean["start"][11:13]) - 7: mean for mean in partition.means}


@as_rows_and_tags
@pytest.mark.parametrize("bad", BAD_VALUES)
@pytest.mark.parametrize("every", [10, 1000], ids=["each scan", "once"])
def test_a_bad_value_ends_the_hold_in_period_means(form, bad, every):
    partition = run([*line(60), *outage(bad, every)], form, output=HOURLY)
    means = by_hour(partition)
    found = [(means[hour]["completeness"], means[hour]["count"], means[hour]["mean"]) for hour in (2, 4)]
    assert found == [pytest.approx((1 / 3, 2, 6), abs=0.02), pytest.approx((1 / 2, 3, 10), abs=0.02)]
    assert (means[3]["completeness"], means[3]["mean"]) == (0, None) if every == 10 else 3 not in means
    assert len(partition.rejections) == len(range(140, 270, every))
    assert len(partition.predictions) == 60 + 8 + 10


@as_rows_and_tags
def test_a_late_reference_is_paired_only_with_the_time_that_is_covered(form):
    references = [{"site": "s", "time": START + HOUR * hour, "y": hour} for hour in (1, 2, 3, 4)]
    partition = run([*outage(None), *references], form, reference={"stamp": "start", "min_share": 0.4})
    assert [(pair["y"], pair["x"]["x"]) for pair in partition.periods] == [
        (1, pytest.approx(3, abs=1e-3)),
        (4, pytest.approx(5, abs=1e-3)),
    ]


@as_rows_and_tags
@pytest.mark.parametrize("source", [HELD, {}], ids=["held", "not held"])
@pytest.mark.parametrize(("minute", "x"), [(139, [3]), (141, []), (175, []), (240, []), (269, [5])])
def test_a_spot_sample_is_not_paired_across_a_bad_value(form, source, minute, x):
    sample = {"site": "s", "time": START + 60 * minute, "y": 1}
    partition = run([*outage(None), sample], form, source, reference={"stamp": "instant"})
    assert [pair["x"]["x"] for pair in partition.periods] == pytest.approx(x, abs=1e-3)


def test_a_bad_value_that_comes_late_takes_back_a_sample_s_pair():
    sample = {"site": "s", "time": START + 60 * 150, "y": 1}
    events = [at(130, 3), at(270, 5), sample, at(140, None), at(280, 5)]
    partition = run(events, {}, reference={"stamp": "instant"}, history={"pairs": 10})
    assert (partition.outcomes["learned"], partition.outcomes["withdrawn"]) == (1, 1)


def test_an_x_that_is_null_as_a_whole_ends_the_hold_too():
    events = [event | {"x": event["x"] and {"a": event["x"], "b": event["time"] % 7}} for event in outage(None)]
    references = [{"site": "s", "time": START + HOUR * hour, "y": hour} for hour in (1, 3)]
    partition = run([*events, *references], {}, {"hold": "5h"}, reference={"stamp": "start"})
    assert [pair["y"] for pair in partition.periods] == [1]


@as_rows_and_tags
@pytest.mark.parametrize(
    ("source", "mark"),
    [({"where": {"kind": "pv"}}, {"kind": "alarm"}), ({"mode": {"field": "kind", "query": "ask"}}, {"kind": "ask"})],
)
def test_a_row_that_is_filtered_or_a_query_ends_nothing(form, source, mark):
    events = [event | (mark if event["x"] is None else {"kind": "pv"}) for event in [*line(60), *outage(None)]]
    mean = by_hour(run(events, form, HELD | source, output=HOURLY))[3]
    assert (mean["completeness"], mean["mean"]) == (1, pytest.approx(6, abs=0.02))


@as_rows_and_tags
@pytest.mark.parametrize("stamp", ["start", "instant"])
def test_results_do_not_depend_on_batches_or_restarts(form, stamp):
    draw, events = random.Random(1), []
    for minute in range(0, 900, 5):
        x = draw.choice([*BAD_VALUES, *(draw.uniform(1, 9) for _ in range(12))])
        events.append(at(minute, x, sensor=draw.choice("st")))
        if minute % 60 == 0:
            events.append({"site": "s", "time": START + 60 * (minute - 60), "y": draw.uniform(1, 9)})
    events = sent(events, form)

    def outputs(size):
        partition = Partition(input=HELD | form, output=HOURLY, reference={"stamp": stamp, "min_share": 0.3})
        for start in range(0, len(events), size):
            partition.feed(*events[start : start + size])
            partition.restart()
        return partition.predictions, partition.means, partition.periods, partition.stored

    assert all(whole := outputs(len(events)))
    assert outputs(7) == whole


@as_rows_and_tags
def test_a_delay_does_not_look_back_to_a_value_that_was_ended(form):
    partition = run([*line(60), *outage(None)], form, HELD | {"delay": {"x": "20m"}}, output=HOURLY)
    assert [each["reason"] for each in partition.rejections[-3:]] == ["missing_field", "no_past_value", "no_past_value"]
    mean = by_hour(partition)[4]
    assert (mean["completeness"], mean["count"]) == (pytest.approx(10 / 60), 1)


def test_a_slow_tag_s_hold_does_not_make_a_fast_one_stand():
    def tag(minute, name, value):
        return {"sensor": "s", "time": START + 60 * minute, "tag": name, "value": value}

    source = LONG | {"x": ["fast", "slow"], "hold": {"slow": "5h", "fast": "15m"}}
    partition = Partition(input=source, output=HOURLY)
    for minute in range(60):
        fast = minute % 7
        partition.feed(tag(minute, "fast", fast), tag(minute, "slow", minute % 3), tag(minute, "y", 2 * fast))
    partition.feed(tag(60, "fast", 3), tag(100, "slow", 1), tag(240, "fast", 4), tag(250, "fast", 4))
    partition.wait(60)
    assert [each["x"] for each in partition.predictions[60:62]] == [{"fast": 3, "slow": 2}, {"fast": 4, "slow": 1}]
    assert "'fast' is stale" in partition.rejections[0]["message"]
    assert by_hour(partition)[1]["completeness"] == pytest.approx(15 / 60)
    assert 2 not in by_hour(partition)


@pytest.mark.parametrize(("form", "message"), [(LONG, "'tmep', which is not a feature"), ({}, "only with input.long")])
def test_holds_by_feature_must_name_tags(form, message):
    with pytest.raises(ValidationError, match=message):
        Settings(input={"x": ["raw", "temp"], "hold": {"tmep": "5h"}} | form)
