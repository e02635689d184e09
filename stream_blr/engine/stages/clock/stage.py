"""Decides what each reading's time is worth, so that no later stage has to.

- A repeat is flagged `duplicate`.
- A stamp that cannot be true is flagged `suspect_time`, and the reading's `time` becomes a guess at the true one.
- A stamp that shows earlier ones to have been wrong is marked, so that the later stages drop what came of those.
- Every reading is told how far its sensor has surely come, and how far the fleet has, by which periods expire.

`model/timing` has the rules. A file may know better, having seen what follows. So flags that a reading brings stand.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.clock.clocks import CLOCK_BYTES, Clocks, FleetTimes
from stream_blr.engine.state.calibrations import Calibrations, Unit
from stream_blr.engine.state.histories import Histories
from stream_blr.engine.timelines.stage import beat_seconds
from stream_blr.events.fingerprints import fingerprints
from stream_blr.events.flags import OFF_THE_RECORD, UNPLACED, WRONG_CLOCK, EngineFlag, Mark
from stream_blr.events.readings import Readings
from stream_blr.model.contract import Integers
from stream_blr.model.timing import stamps
from stream_blr.model.timing.kernel import NO_CLOCK, NO_PRINT, judge_stamps
from stream_blr.model.timing.limits import DAY, LATENESS_SECONDS
from stream_blr.settings.schema import Settings

_FLAGS_BY_VERDICT = np.zeros(4, np.int64)
_FLAGS_BY_VERDICT[stamps.REPEATED] = EngineFlag.DUPLICATE
_FLAGS_BY_VERDICT[stamps.SUSPECT] = WRONG_CLOCK
_FLAGS_BY_VERDICT[stamps.PUT_RIGHT] = Mark.CLOCK_PUT_RIGHT


def lateness_seconds(settings: Settings) -> float:
    """Return how far behind its sensor's latest a reading may be. It may be as late as a reference."""
    return max(LATENESS_SECONDS, settings.reference.wait if settings.reference else 0.0)


class Timekeeping(Stage):
    def __init__(self, settings: Settings, calibrations: Calibrations, histories: Histories) -> None:
        self.clocks, self.fleet_times = Clocks(), FleetTimes()
        self.tables = [self.clocks, self.fleet_times]
        self._calibrations, self._histories = calibrations, histories
        self._lateness, self._beat_seconds = lateness_seconds(settings), beat_seconds(settings.period_lengths)
        self._budget = settings.checkpoint.max_state_bytes
        self._day = -1.0  # of the fleet's seconds, when departed sensors were last removed

    def fleet_seconds(self) -> float:
        """Say how much time has passed for most of the partition's sensors."""
        return self.fleet_times.seconds

    def process(self, batch: Batch) -> Iterator[Batch]:
        if not len(batch.readings):
            yield batch
            return
        batch = replace(batch, readings=self._judged(batch.readings))
        if not (is_put_right := batch.readings.flagged(Mark.CLOCK_PUT_RIGHT)).any():
            yield batch
            return
        # The model keeps the time of its pairs, which must be put right between the readings before and after.
        put_right = batch.readings[is_put_right]
        starts = put_right.position.tolist()
        if earlier := batch.between(-math.inf, starts[0]):
            yield earlier
        for row, (start, end) in enumerate(pairwise([*starts, math.inf])):
            self._put_calibration_right(put_right, row)
            yield batch.between(start, end)

    def _judged(self, readings: Readings) -> Readings:
        """Maintenance and queries are not judged, and no time passes with them."""
        is_judged = ~readings.flagged(OFF_THE_RECORD)
        if is_judged.all():
            return readings.with_columns(**self._timing(readings))
        readings = readings.with_columns(fleet_seconds=np.full(len(readings), -math.inf))
        columns = {}
        for name, values in self._timing(readings[is_judged]).items() if is_judged.any() else ():
            columns[name] = getattr(readings, name).copy()
            columns[name][is_judged] = values
        return readings.with_columns(**columns)

    def _timing(self, readings: Readings) -> dict[str, Any]:
        """Judge these readings, and return the columns that say what was found."""
        clocks, (sensors, places) = self.clocks, readings.sensors
        sensor_rows = self._rows_of_sensors(readings)
        rows = np.where(readings.flagged(UNPLACED), NO_CLOCK, sensor_rows[places])
        # The highest 32 bits, made odd so that none is taken for NO_PRINT.
        prints = np.where(readings.is_stamped, (fingerprints(readings) >> np.uint64(32)).astype(np.int64) | 1, NO_PRINT)
        state = clocks.numbers[: clocks.size], clocks.recent_prints[: clocks.size], self.fleet_times.for_changing()
        timing = judge_stamps(
            *state, rows, readings.time, prints, ~np.isnan(readings.y), self._lateness, self._beat_seconds
        )

        clocks.mark_sensors("clock", filter(clocks.entries.__contains__, sensors))
        day, self._day = self._day, timing.fleet_seconds[-1] // DAY
        clocks.remove_blank(sensor_rows[sensor_rows != NO_CLOCK] if day == self._day else np.arange(clocks.size))
        columns = timing._asdict()
        flags = readings.flags | _FLAGS_BY_VERDICT[columns.pop("verdict").astype(np.int64)]
        return columns | {"flags": flags}

    def _rows_of_sensors(self, readings: Readings) -> Integers:
        """Return the row of each distinct sensor's clock, which is made if there is none."""
        clocks, (sensors, places) = self.clocks, readings.sensors
        rows = np.fromiter(map(clocks.entries.get, sensors, repeat(NO_CLOCK)), np.int64, len(sensors))
        if (is_new := rows == NO_CLOCK).any():
            teaches = np.bincount(places, readings.teaches) > 0
            for place in np.flatnonzero(is_new).tolist():
                # A flood of names may fill the budget. Sensors that learn have a budget of their own, and still pass.
                has_room = clocks.state_bytes + CLOCK_BYTES <= self._budget
                if has_room or teaches[place] or sensors[place] in self._calibrations:
                    rows[place] = clocks.add(sensors[place])
        return rows

    def _put_calibration_right(self, readings: Readings, row: int) -> None:
        sensor, unit = readings.sensor[row], Unit(readings.layouts[readings.layout[row]], readings.serial[row])
        self._histories.catch_up([sensor])
        if (calibration := self._calibrations.get(sensor)) and not unit.differs_from(calibration.unit):
            calibration.cohort.model.put_clock_right(calibration.state, readings.time.item(row))
            self._calibrations.mark_edited(sensor)
