"""Decides what becomes of each reading, before any state has changed for it.

A reading is rejected if the model's settings cannot apply to its features, if its sensor is past warm-up on other
features, or if it needs a new calibration and the budget has no room. One that comes from a unit that has since been
replaced is flagged `late`. All others go on, and no later stage turns them away.

Those rules look at the sensor's calibration, which earlier events of the same batch may be about to change. Nearly
always that makes no difference, and the whole batch is decided at once. An event for which it could is *doubtful*: it
waits until those before it have passed every stage, and then goes through them alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.admission.doubts import Doubts, precedes
from stream_blr.engine.stages.join.stage import Join
from stream_blr.engine.state.calibrations import Calibrations, Unit
from stream_blr.errors import Unusable
from stream_blr.events.flags import ONLY_PREDICTED, EngineFlag, Mark
from stream_blr.events.readings import Readings
from stream_blr.events.rejections import brief

_STATE_FULL = "a new sensor would take the partition past checkpoint.max_state_bytes"
_SHORTEST_LOOK_AHEAD = 32


class Admission(Stage):
    def __init__(self, calibrations: Calibrations, join: Join | None) -> None:
        """There is a `join` if references arrive apart from the readings. It is only asked what it holds."""
        self._calibrations, self._join = calibrations, join

    def process(self, batch: Batch) -> Iterator[Batch]:
        # The routed topic may hold services from before `input.mode.serviced` was unset.
        batch = replace(batch, readings=batch.readings[~batch.readings.flagged(Mark.NO_READING)])
        done, look_ahead = 0, len(batch)
        while done < len(batch):
            part = self._with_own_rows(batch.part(done, look_ahead))
            doubts = Doubts(part, self._calibrations, self._join)
            if doubts.first_position < math.inf:
                part = part.between(-math.inf, doubts.first_position) or part.part(0, 1)
            # Looking only twice as far as the last part reached keeps the cost linear, however many doubts there are.
            done, look_ahead = done + len(part), max(2 * len(part), _SHORTEST_LOOK_AHEAD)
            yield self._decide(part, np.flatnonzero(doubts.needs_a_decision[: len(part.readings)]).tolist())

    def _with_own_rows(self, batch: Batch) -> Batch:
        own_rows = self._calibrations.own_rows(batch.readings)
        return replace(batch, readings=batch.readings.with_columns(state_row=own_rows))

    def _decide(self, batch: Batch, rows: list[int]) -> Batch:
        """Apply the rules to these readings. The others plainly pass."""
        if not rows:
            return batch
        flags, problems = batch.readings.flags.copy(), dict[int, Unusable]()
        for row, teaches in zip(rows, batch.readings.teaches[rows].tolist(), strict=True):
            try:
                flags[row] |= self._judge(batch.readings, row, teaches, batch.notes)
            except Unusable as problem:
                problems[row] = problem.with_traceback(None)
        readings = batch.readings.with_columns(flags=flags)
        # The event of a lapse has been rejected already.
        if news := {row: problem for row, problem in problems.items() if not flags[row] & int(Mark.LAPSE)}:
            batch.notes.reject(readings[np.array(list(news))], list(news.values()))
        if problems:
            readings = readings[np.delete(np.arange(len(readings)), list(problems))]
        return replace(batch, readings=readings)

    def _judge(self, readings: Readings, row: int, teaches: bool, notes: Notes) -> int:
        """Return the flags that one reading gets, or raise Unusable if it is rejected."""
        sensor, time = readings.sensor[row], readings.time.item(row)
        unit = Unit(readings.layouts[readings.layout[row]], readings.serial[row])
        calibration = self._calibrations.get(sensor)
        if calibration and not unit.differs_from(calibration.unit):
            return 0
        is_another_device = calibration is not None and unit.has_other_serial(calibration.unit)
        self._calibrations.cohort(unit.layout)  # It raises if the model cannot take these features.
        is_lapse = readings.flags[row] & int(Mark.LAPSE)  # An x that is null has no features to compare.
        if calibration and not is_another_device and not calibration.is_warming_up and not is_lapse:
            raise Unusable(
                "features_changed",
                f"x has {brief(unit.layout.names)}, but the sensor is calibrated on "
                f"{brief(calibration.cohort.layout.names)}: reset the sensor to change its features",
            )
        self._calibrations.prior_row(sensor, unit.layout)  # It raises if the warm start does not fit them.
        if readings.flags[row] & int(ONLY_PREDICTED):
            return 0
        # A late reading starts no calibration, and so needs no room.
        if is_another_device and self._join and self._join.has_learned(sensor, time):
            notes.outcomes["straggler"] += 1
            return int(EngineFlag.LATE)
        if calibration and is_another_device and precedes(time, calibration.last_pair_time):
            return int(EngineFlag.LATE)
        if (is_another_device or teaches) and not self._calibrations.has_room_for(sensor, unit.layout):
            raise Unusable("state_full", _STATE_FULL)
        return 0
