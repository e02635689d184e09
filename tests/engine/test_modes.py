"""Checks are learned and not averaged. Maintenance and queries are predicted, and change nothing at all."""

import random

import numpy as np
import pytest
from pydantic import ValidationError

from stream_blr.engine.exports import prepare_import, stored_calibrations
from stream_blr.settings.schema import Settings
from tests.engine.test_batches import obey
from tests.support import streams, tags
from tests.support.in_process import Partition
from tests.support.modes import MODES, is_reading, with_checks_and_services, with_only_predicted
from tests.support.product import by_sensor
from tests.support.seeds import seeds

START = 1_772_002_800


def is_only_predicted(event):
    return is_reading(event) and event.get("state") in ("off", 7, "what-if")


def play(sections, stream, draw):
    """All that comes of a stream but for maintenance and queries, and apart from it their predictions.

    They take their offsets from a range of their own, so that the sources of the other events stay the same.
    """
    partition, aside = Partition(**sections), 10**6
    decode, offsets = partition._decode, {}

    counts = {False: 0, True: aside}
    for place, event in enumerate(event for event in stream if not isinstance(event, tuple)):
        offsets[place] = counts[is_only_predicted(event)]
        counts[is_only_predicted(event)] += 1

    def renumbered(events):
        first = len(partition.rejections)
        tables = decode(events)
        partition.rejections[first:] = []  # The decoder's own need no engine.
        return type(tables)(*(rows.with_columns(offset=numbers[rows.offset]) for rows in tables))

    numbers, partition._decode, batch = np.array(list(offsets.values())), renumbered, []
    for event in [*stream, ("end",)]:
        if not isinstance(event, tuple):
            batch.append(event)
        if isinstance(event, tuple) or draw.random() < 0.05:
            partition.feed(*batch)
            batch = []
        if isinstance(event, tuple):
            obey(partition, event)
    partition.checkpoint()

    def of_others(rows):
        return sorted(
            (row for row in rows if row["source"]["offset"] < aside), key=lambda row: row.get("channel") or ""
        )

    means = sorted(partition.means, key=lambda mean: (mean.get("channel") or "", mean["period"], mean["sensor"]))
    pairs = sorted(partition.periods, key=lambda pair: pair.get("channel") or "")
    others = of_others(partition.predictions), of_others(partition.rejections), pairs, means
    predicted = [row for row in partition.predictions if row["source"]["offset"] >= aside]
    return (*others, partition.outcomes, partition.stored), predicted


@pytest.mark.parametrize("seed", seeds(8, 30))
def test_maintenance_and_queries_leave_every_other_output_and_all_state_identical(seed):
    draw = random.Random(seed)
    sections = streams.settings(draw)
    sections, stream = with_checks_and_services(draw, sections, streams.events(draw, 400, "reference" in sections))
    alone, _ = play(sections, stream, draw)
    beside, predicted = play(sections, with_only_predicted(draw, stream), draw)
    assert beside == alone
    assert alone[0] and predicted
    assert all({"maintenance", "query"} & set(row["flags"]) for row in predicted)


def with_only_predicted_tags(draw, stream):
    """They come at any place and with any stamp, and now and then in a burst."""
    changed = []
    for tag in stream:
        changed.append(tag)
        for _ in range(draw.choice([*[0] * 90, *[1] * 8, 3, 40])):
            state, seconds = draw.choice(["what-if", "off"]), draw.choice([0, 0, 2, -500, 500, 1e8])
            odd = {"state": state, "time": tag["time"] + seconds, "value": draw.uniform(-99, 99)}
            changed += [tag | odd | {"tag": name} for name in draw.sample(["raw", "rh", "y"], draw.randint(1, 3))]
    return changed


@pytest.mark.parametrize("seed", range(12))
def test_tags_that_say_maintenance_or_query_leave_the_other_predictions_the_means_and_the_models_identical(seed):
    draw = random.Random(seed)
    rows = [row | {"time": START + 10 * step} for step, row in enumerate(tags.wide_rows(200, 2, seed))]
    source = tags.LONG | {"mode": MODES} | draw.choice([{}, {"delay": {"rh": "30s"}}])

    def outputs(stream):
        partition, start = Partition(input=source, output={"periods": ["5m"]}), 0
        while start < len(stream):
            partition.feed(*stream[start : (start := start + draw.randint(1, 200))])
            partition.restart()
        partition.wait(60)
        measured = [row for row in partition.predictions if not {"maintenance", "query"} & set(row["flags"])]
        return (by_sensor(measured), by_sensor(partition.means), partition.models), len(partition.predictions)

    alone, count = outputs(tags.as_tags(rows))
    beside, count_with_them = outputs(with_only_predicted_tags(draw, tags.as_tags(rows)))
    assert beside == alone
    assert all(alone) and count_with_them > count + 50


def line(count, start=0, **more):
    """A reading a minute, whose y is about twice its x."""
    noise = random.Random(start)
    return [
        {"sensor": "s", "time": START + 60 * step, "x": step % 7, "y": 2 * (step % 7) + noise.gauss(0, 0.01), **more}
        for step in range(start, start + count)
    ]


def test_a_query_gets_the_estimate_that_a_reading_in_its_place_would():
    asked = {"sensor": "s", "time": START + 60 * 30, "x": 3.5}
    measured = Partition(input={"mode": MODES}).feed(*line(30), asked, *line(30, start=31))[30]
    queried = Partition(input={"mode": MODES}).feed(*line(30), asked | {"state": "what-if"}, *line(30, start=31))[30]
    assert queried == measured | {"flags": ["query"]}
    assert queried["mean"] == pytest.approx(7, abs=0.02)


def test_a_query_is_answered_from_an_import_without_taking_it():
    donor, partition = Partition(input={"mode": MODES}), Partition(input={"mode": MODES})
    donor.feed(*line(30))
    donor.checkpoint()
    (exported,) = stored_calibrations(donor.stored, None, with_state=True)
    partition.imports[None]["s"] = prepare_import(exported, partition.settings)
    (answer,) = partition.feed({"sensor": "s", "time": START + 1800, "x": 3.5, "state": "what-if"})
    assert answer["mean"] == pytest.approx(7, abs=0.02)
    assert partition.checkpoint() == {}


def hour_with_a_check(check):
    """Fifty minutes at an x of 3, and ten of a check at 6. Then the next hour begins."""
    steady = [{"sensor": "s", "time": START + 60 * minute, "x": 3 + minute % 2 / 1e6} for minute in range(60, 121)]
    return [event | (check if 20 <= minute < 30 else {}) for minute, event in enumerate(steady)]


@pytest.mark.parametrize("y", [12, None])
def test_a_check_is_learned_and_left_out_of_the_mean_even_among_readings_with_a_y(y):
    partition = Partition(input={"mode": MODES}, output={"periods": ["1h"]})
    hour = [{"y": 6 + place % 3 / 1e3} | event for place, event in enumerate(hour_with_a_check({}))]
    hour[20:30] = [event | {"x": 6, "y": y, "state": "span"} for event in hour[20:30]]
    last = partition.feed(*line(60), *hour)[-1]
    mean = partition.means[-1]
    assert last["n"] == (120 if y else 110)
    assert (mean["mean"], mean["count"]) == (pytest.approx(6, abs=0.02), 50)
    assert mean["completeness"] == pytest.approx(50 / 60)


@pytest.mark.parametrize(("mode", "count"), [(MODES, 60), ({"query": "what-if"}, 50)])
def test_checks_are_guessed_only_if_no_mode_names_them(mode, count):
    partition = Partition(input={"mode": mode}, output={"periods": ["1h"]})
    partition.feed(*line(20, start=-600), *line(420, start=-360, y=None), *hour_with_a_check({"x": 6, "y": 12}))
    assert partition.means[-1]["count"] == count


@pytest.mark.parametrize(("stamp", "minute"), [("start", 60), ("instant", 85)])
def test_a_check_is_no_part_of_a_late_reference_s_pair(stamp, minute):
    partition = Partition(input={"mode": MODES}, reference={"stamp": stamp, "period_seconds": 3600})
    partition.feed(*hour_with_a_check({"x": 6, "state": "span"}), {"site": "s", "time": START + 60 * minute, "y": 6})
    assert [pair["x"]["x"] for pair in partition.periods] == [pytest.approx(3)]


@pytest.mark.parametrize(("state", "completeness"), [("off", 1), ("span", 50 / 60)])
def test_a_held_value_runs_on_into_maintenance_and_ends_at_a_check(state, completeness):
    partition = Partition(input={"mode": MODES, "hold": "1h"}, output={"periods": ["1h"]})
    partition.feed(*line(60), *hour_with_a_check({"x": 6, "state": state}))
    assert partition.means[-1]["completeness"] == pytest.approx(completeness)
    assert partition.means[-1]["mean"] == pytest.approx(6, abs=0.02)


@pytest.mark.parametrize(("check", "query"), [("cal", ["idle", "cal"]), (3, "3.0"), (True, "true")])
def test_a_value_under_two_modes_is_refused(check, query):
    with pytest.raises(ValidationError, match="is listed under both check and query"):
        Settings(input={"mode": {"check": check, "query": query}})
