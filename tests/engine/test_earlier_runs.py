"""Exports that overlap are learned once, also where each is the input of a run of its own."""

import json

import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.engine.stages import earlier_runs
from tests.engine.test_audit import hourly
from tests.support import tags
from tests.support.in_process import Partition
from tests.support.product import stream_blr, write_events


def pairs_of(partition):
    return partition.engine.snapshots[None].progress("a").pairs


def test_rolling_exports_give_the_calibration_of_one_run(tmp_path):
    def calibrations_after(state, *inputs):
        for events in inputs:
            stream_blr("replay", write_events(tmp_path / "export.jsonl", events), "--state", tmp_path / state)
        return json.loads(stream_blr("export", "--state", tmp_path / state).stdout)["calibrations"]

    assert calibrations_after("rolling.db", hourly(300), hourly(300, first=24)) == calibrations_after(
        "once.db", hourly(324)
    )


@pytest.mark.parametrize("as_tags", [False, True])
def test_a_saved_calibrator_knows_its_pairs(tmp_path, as_tags):
    rows, settings = tags.wide_rows(200, 1), {"input": tags.LONG if as_tags else tags.WIDE}

    def frame(part):
        return pd.DataFrame(tags.as_tags(part) if as_tags else part)

    first, whole = Calibrator(settings), Calibrator(settings)
    first.process(frame(rows[:150]))
    first.save(tmp_path / "state.db")
    (second := Calibrator.load(tmp_path / "state.db", settings)).process(frame(rows[20:]))
    whole.process(frame(rows))
    assert [each["n"] for each in second.calibrations()] == [each["n"] for each in whole.calibrations()]


def test_older_pairs_that_are_new_are_learned_and_so_is_everything_after_a_reset():
    partition = Partition(storage="file", model={"kind": "exact"})
    partition.feed(*hourly(100, first=50))
    partition.restart()
    partition.feed(*hourly(100))
    assert pairs_of(partition) == 150
    partition.reset("a")
    partition.restart()
    partition.feed(*hourly(100))
    assert pairs_of(partition) == 100


def test_the_oldest_fingerprints_give_way(monkeypatch):
    monkeypatch.setattr(earlier_runs, "_MOST_BLOCKS", 2)
    partition = Partition(storage="file", model={"kind": "exact"})
    for first in range(0, 400, 100):
        partition.feed(*hourly(100, first))
        partition.restart()
    assert sorted(key for key in partition.stored if key.startswith(b"had:")) == [b"had:2:a", b"had:3:a"]
    assert ["duplicate" in each["flags"] for each in partition.feed(*hourly(2, first=255))] == [False, True]


def test_pairs_that_were_rejected_are_learned_when_they_come_again():
    full = Partition(storage="file", checkpoint={"max_state_bytes": 3000})
    full.feed(*hourly(30, sensor="first"), *hourly(30))
    assert set(full.reasons) == {"state_full"}
    full.checkpoint()
    (roomy := Partition(full.stored, storage="file")).feed(*hourly(30))
    assert pairs_of(roomy) == 30


def test_readings_without_a_y_count_in_their_means_once():
    partition = Partition(storage="file", output={"periods": ["1d"]})
    partition.feed(*hourly(30), *hourly(100, first=30, y=None))
    partition.restart()
    again = partition.feed(*hourly(90, first=50, y=None))
    assert ["duplicate" in each["flags"] for each in again] == [True] * 80 + [False] * 10
    assert {each["revision"] for each in partition.means} == {0}
