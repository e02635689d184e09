"""Pairs that are inserted, withdrawn or given other terms leave the state of a run on the right pairs, in order."""

import base64
import json
import random

import numpy as np
import pytest

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.pipeline import _run
from stream_blr.engine.stages.retractions import RetractedPairs
from stream_blr.engine.state import histories
from stream_blr.engine.state.history import teach
from stream_blr.events.flags import EngineFlag, Mark
from stream_blr.events.readings import Change, Events, Layout, Pairs, Readings, Revisions
from stream_blr.model.contract import Flag
from tests.support.in_process import Partition
from tests.support.late import HOUR, START

LAYOUT = Layout("number", ("x",))


def pair(hour, change=None, **own):
    """A pair in its turn, or with "insert" one out of turn, or with a `Change` a revision."""
    x = 20 + 10 * np.sin(hour)
    return {"time": START + (hour + 0.5) * HOUR, "x": x, "y": 2 * x + np.cos(7 * hour), "change": change} | own


def table(kind, rows):
    """`rows` are pairs by their position, which also serves as their offset."""
    columns = {name: [row[name] for row in rows.values()] for name in ("time", "y")}
    if kind is Revisions:
        columns["change"] = [row["change"] for row in rows.values()]
    else:
        columns["flags"] = [Mark.OUT_OF_TURN if row["change"] else 0 for row in rows.values()]
    x = np.array([[1.0, row["x"]] for row in rows.values()])
    source = {"topic": "references", "offset": list(rows)}
    return kind.of(len(rows), position=list(rows), sensor="s", layouts=[LAYOUT], x=x, **source, **columns)


def send(partition, *rows):
    """Give one batch to the stages after the join, and return its notes."""
    stages = partition.engine._pipelines[None]._learning
    first = [type(stage) for stage in stages].index(RetractedPairs)
    revisions = {place: row for place, row in enumerate(rows) if isinstance(row["change"], Change)}
    pairs = {place: row for place, row in enumerate(rows) if place not in revisions}
    batch = Batch(Notes(), pairs=table(Pairs, pairs), revisions=table(Revisions, revisions))
    list(_run(stages[first:], batch))
    return batch.notes


def new(wait="14d", pairs=0):
    return Partition(reference={"stamp": "start", "wait": wait}, history={"pairs": pairs})


def learned(*rows, **settings):
    partition = new(**settings)
    send(partition, *rows)
    return partition


def records(partition):
    partition.checkpoint()
    return {key: value for key, value in partition.stored.items() if not key.startswith(b"watch:")}


@pytest.mark.parametrize(("wait", "at_once"), [("14d", 1), ("60d", 100), ("60d", 2000)])
def test_references_that_come_newest_first_cost_one_pass(monkeypatch, wait, at_once):
    expected, taught = records(learned(*map(pair, range(1079)), wait=wait)), []
    monkeypatch.setattr(histories, "teach", lambda *given: taught.append(len(given[-1])) or teach(*given))
    partition, older = learned(pair(1078), wait=wait), [pair(hour, "insert") for hour in range(1077, -1, -1)]
    notes = [send(partition, *older[start : start + at_once]) for start in range(0, 1078, at_once)]
    assert records(partition) == expected
    assert sum(each.outcomes["learned"] for each in notes) == 1078 and sum(taught) < 1.1 * 1079


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_changes_and_restarts_gives_the_state_of_the_right_pairs(seed):
    draw, right, rows = random.Random(seed), {}, []
    for hour in range(200):
        if hour == 0 or draw.random() < 0.7:
            right[hour] = pair(hour)
            rows.append(right[hour])
        earlier = draw.randint(max(0, hour - 20), hour)
        change = draw.choice(["insert", "insert", Change.NEW_X, Change.NEW_Y, Change.WITHDRAW])
        row = pair(earlier, change, x=draw.uniform(10, 30), y=draw.uniform(20, 60))
        rows.append(row)
        if change == "insert":
            right[earlier] = row | {"change": None}
        elif change == Change.WITHDRAW:
            right.pop(earlier, None)
        elif earlier in right:
            field = "x" if change == Change.NEW_X else "y"
            right[earlier] = right[earlier] | {field: row[field]}
    partition = new("1h", pairs=30)
    while rows:
        count = draw.choice([1, 2, 5, 40])
        send(partition, *rows[:count])
        rows = rows[count:]
        draw.choice([partition.restart, partition.checkpoint, lambda: None])()
    assert partition.models == learned(*(right[hour] for hour in sorted(right))).models
    partition.restart()
    assert partition.engine.obsolete_records == 0


def test_a_rearranged_history_asks_for_a_checkpoint_of_its_size():
    partition = learned(*map(pair, range(1, 300)))
    partition.checkpoint()
    send(partition, pair(0, "insert"))
    expected = partition.engine.changed_bytes
    assert expected >= sum(map(len, partition.checkpoint().values())) > 300 * 40


def test_without_history_pairs_another_value_is_rejected_and_the_first_stands():
    partition = learned(*map(pair, range(20)))
    before = records(partition)
    notes = send(partition, pair(3, Change.NEW_Y), pair(4, Change.NEW_Y, y=7.25), pair(-5, Change.NEW_Y))
    assert +notes.outcomes == {"repeated": 1, "revised": 1, "late": 1} and records(partition) == before
    (rejection,) = notes.rejections_in_order()
    assert (rejection.reason, rejection.source.topic, rejection.source.offset) == ("revised", "references", 1)
    kept = json.loads(base64.b64decode(rejection.value_base64))
    assert (kept["sensor"], kept["y"]) == ("s", 7.25) and kept["time"].endswith(":30:00Z")
    assert "7.25" in rejection.message and kept["time"] in rejection.message


def test_only_references_are_rejected_in_a_retracted_stretch_or_for_an_overflow():
    partition = learned(*map(pair, range(20)))
    partition.retract("s", (START + 10 * HOUR, START + 22 * HOUR))
    changes = pair(11, Change.NEW_Y), pair(12, Change.NEW_X), pair(13, Change.WITHDRAW), pair(14, "insert"), pair(21)
    notes = send(partition, *changes, pair(30, x=1e200), pair(25, "insert", x=1e200))
    found = [(each.source.offset, each.reason) for each in notes.rejections_in_order()]
    assert found == [(0, "retracted"), (3, "retracted"), (4, "retracted"), (5, "unusable"), (6, "unusable")]
    assert +notes.outcomes == {"retracted": 3, "unusable": 2}


@pytest.mark.parametrize("pairs", [0, 50])
def test_a_departure_drops_only_a_history_that_nobody_asked_for(pairs):
    partition = learned(*map(pair, range(1, 20)), pairs=pairs)
    partition.checkpoint()
    send(partition, pair(0, "insert"), pair(5, Change.WITHDRAW), pair(0, Change.DEPARTURE))
    assert partition.models == learned(*(pair(hour) for hour in range(20) if hour != 5)).models
    assert any(key.startswith((b"history:", b"pair:")) for key in partition.stored) == bool(pairs)


def test_duplicates_are_neither_stuck_nor_suspect_and_restart_nothing():
    partition = Partition(input={"serial": "serial"})
    partition.feed(*({"sensor": "s", "time": START + n, "x": n % 17, "y": n % 17, "serial": "b"} for n in range(60)))
    before = records(partition)

    def repeat(serial, flags):
        given = {"layouts": [LAYOUT], "x": np.full((100, 1), 3.0), "serial": serial, "flags": flags}
        readings = Readings.of(100, sensor="s", time=START + 3, **given)
        return partition.engine.process(Events.of_readings(readings)).predictions

    assert not repeat("b", EngineFlag.DUPLICATE).flagged(Flag.STUCK | Flag.SUSPECT_TIME).any()
    assert START + 3 not in [column[0] for column in partition.engine.snapshots[None].sensor_numbers()[1].values()]
    repeat("a", EngineFlag.DUPLICATE)
    assert records(partition) == before
    assert repeat("b", 0).flagged(Flag.SUSPECT_TIME)[0]
