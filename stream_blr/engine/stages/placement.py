"""Gives each reading and pair the row of model state that it uses, and starts calibrations where they are needed.

- A sensor's first y starts its calibration. Until then it is predicted from the prior.
- Another serial number starts it afresh, and so does a y with other features during warm-up. A late or
  duplicate reading may be the old unit's, so its serial number restarts nothing.
- A pair that would need a calibration which it cannot have is rejected as `unusable`. No reading is, since admission
  has already let it in.

A part ends before each restart, so the later stages see at most one calibration per sensor.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.happenings import Happening
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibration, Calibrations, Unit
from stream_blr.engine.unused_references import reject_pairs
from stream_blr.errors import Unusable
from stream_blr.events.flags import ONLY_PREDICTED, EngineFlag
from stream_blr.events.readings import Readings, Steps
from stream_blr.model.contract import Integers


class _Step(NamedTuple):
    position: float
    sensor: str
    unit: Unit
    teaches: bool  # whether it has a y that is to be learned
    is_old: bool  # whether it is late or a duplicate
    is_pair: bool
    time: float


def _listed(steps: Steps) -> Iterator[_Step]:
    units = map(Unit, map(steps.layouts.__getitem__, steps.layout.tolist()), steps.serial.tolist())
    teaches, is_old = steps.teaches.tolist(), steps.flagged(EngineFlag.LATE | EngineFlag.DUPLICATE).tolist()
    named = steps.position.tolist(), steps.sensor.tolist(), units
    return map(_Step, *named, teaches, is_old, repeat(steps.is_mean), steps.time.tolist())


def _start_of(started: Calibration, step: _Step, before: Calibration | None) -> Happening:
    """Tell the audit that a step has started a calibration, and why if it takes the place of one."""
    time = None if step.is_pair else step.time
    if before is None:
        return Happening(step.position, step.sensor, "start", None, started.frozen(), time)
    reason = "new_serial" if step.unit.has_other_serial(before.unit) else "new_features"
    return Happening(step.position, step.sensor, "restart", reason, started.frozen(), time)


class Placement(Stage):
    def __init__(self, calibrations: Calibrations) -> None:
        self._calibrations = calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        if not (candidates := self._steps_that_may_start(batch)):
            # Admission has already found the rows of the readings that fit their sensor's calibration.
            yield self._placed(batch, batch.readings.state_row, self._calibrations.own_rows(batch.pairs))
            return
        part_start, started_at = -math.inf, dict[str, float]()
        for step in candidates:
            calibration = self._calibrations.get(step.sensor)
            if not self._needs_a_start(step, calibration):
                if calibration and calibration.serial is None and step.unit.serial:
                    self._calibrations.edit(step.sensor).serial = step.unit.serial
                continue
            if calibration:
                if earlier := batch.between(part_start, step.position):
                    yield self._placed_after_starts(earlier, started_at)
                part_start, started_at = step.position, {}
            with suppress(Unusable):  # A period may have waited since before the model's settings were changed.
                started = self._calibrations.start(step.sensor, step.unit)
                if batch.notes.is_audited:
                    batch.notes.tell_the_audit(_start_of(started, step, calibration))
                started_at[step.sensor] = step.position
                if calibration is None and step.teaches:
                    batch.notes.new_sensors.append(step.sensor)
        yield self._placed_after_starts(batch.between(part_start, math.inf), started_at)

    def _steps_that_may_start(self, batch: Batch) -> list[_Step]:
        """List, in order, the few steps at which a calibration may start or change.

        Admission passes a reading of another unit on alone. So of a sensor's other readings, only the first and the
        first with a y can matter.
        """
        calibrations, readings = self._calibrations, batch.readings
        pairs = batch.pairs[calibrations.own_rows(batch.pairs) < 0]
        restarting = {sensor for sensor in pairs.sensors.values if sensor in calibrations}
        is_unfitting = readings.state_row < 0
        if restarting:
            is_unfitting |= np.array([sensor in restarting for sensor in readings.sensor], np.bool_)
        is_unfitting &= ~readings.flagged(ONLY_PREDICTED)
        if not len(pairs) and not is_unfitting.any():
            return []
        unfitting = readings[is_unfitting]
        firsts = unfitting[unfitting.sensors.firsts]
        may_change = calibrations.may_change_without_y(firsts.sensor.tolist())
        if len(pairs):
            sensors_with_pairs = set(pairs.sensors.values)
            may_change |= np.array([sensor in sensors_with_pairs for sensor in firsts.sensor], np.bool_)
        firsts = firsts[may_change & ~firsts.teaches]
        with_y = unfitting[unfitting.teaches]
        return sorted([*_listed(firsts), *_listed(with_y[with_y.sensors.firsts]), *_listed(pairs)])

    def _needs_a_start(self, step: _Step, calibration: Calibration | None) -> bool:
        """Say whether a step starts a calibration, in place of any that its sensor has."""
        if calibration is None:
            is_wanted = step.teaches or self._calibrations.has_ageing_start(step.sensor)
        elif step.unit.has_other_serial(calibration.unit):
            is_wanted = not step.is_old
        elif step.unit.layout != calibration.cohort.layout:
            is_wanted = step.teaches and (calibration.is_warming_up or not step.is_pair)
        else:
            return False
        # Admission has made sure of the room for a reading that needs it.
        is_admitted = not step.is_pair and (step.teaches or calibration is not None)
        return is_wanted and (is_admitted or self._calibrations.has_room_for(step.sensor, step.unit.layout))

    def _placed_after_starts(self, batch: Batch, started_at: dict[str, float]) -> Batch:
        """Place a part in which some calibrations have started. Each serves only the steps from its start on."""

        def own_rows(steps: Steps) -> Integers:
            sensors, places = steps.sensors
            starts = np.array(list(map(started_at.get, sensors, repeat(-math.inf))))
            return np.where(steps.position >= starts[places], self._calibrations.own_rows(steps), -1)

        return self._placed(batch, own_rows(batch.readings), own_rows(batch.pairs))

    def _placed(self, batch: Batch, reading_rows: Integers, pair_rows: Integers) -> Batch:
        """Fill in the rows. A reading that has none of its own gets a prior's, and such a pair is dropped."""
        if len(pair_rows):
            if (is_unplaced := pair_rows < 0).any():
                reject_pairs(batch.notes, batch.pairs[is_unplaced], "unusable")
            batch = replace(batch, pairs=batch.pairs.with_columns(state_row=pair_rows)[pair_rows >= 0])
        return replace(batch, readings=self._with_rows(batch.readings, reading_rows))

    def _with_rows(self, readings: Readings, rows: Integers) -> Readings:
        if (needs_prior := rows < 0).any():
            rows = rows.copy()
            rows[needs_prior] = self._calibrations.prior_rows(readings[needs_prior])
        return readings if rows is readings.state_row else readings.with_columns(state_row=rows)
