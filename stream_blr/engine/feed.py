"""Hands each reference to the engine just as its sensor's period ends, however far ahead it was read."""

from collections.abc import Callable, Iterable

import numpy as np

from stream_blr.events.periods import PeriodGrid
from stream_blr.events.readings import REFERENCE, Readings, runs

# The sensor, the period, y and its variance.
Reference = tuple[str, int, float, float]
# Removes a sensor's references for a range of periods from wherever they wait.
Take = Callable[[str, float, float], list[Reference]]


class ReferenceFeed:
    def __init__(self, grid: PeriodGrid, take: Take) -> None:
        self.current: dict[str, int] = {}  # each sensor's period
        self._grid = grid
        self._take = take

    def rows(self, references: Readings) -> Iterable[tuple[str, int, float, float, int, int, int]]:
        """Each reference, followed by its partition, offset and index."""
        columns = references.sensor, self._grid.nearest(references.time), references.y, references.y_variance
        source = references.partition, references.offset, references.index
        return zip(*(column.tolist() for column in (*columns, *source)), strict=True)

    def batch(self, references: list[Reference]) -> Readings:
        sensors, periods, y, variance = zip(*references, strict=True) if references else [()] * 4
        time = self._grid.start(np.array(periods, np.int64))
        return Readings.of(len(references), kind=REFERENCE, sensor=sensors, time=time, y=y, y_variance=variance)

    def interleave(self, readings: Readings) -> Readings:
        references: list[Reference] = []
        before: list[int] = []
        periods = self._grid.containing(readings.time)
        order, starts = runs(readings.sensor, periods)
        firsts = order[starts]
        for row, sensor, period in zip(firsts.tolist(), readings.sensor[firsts], periods[firsts].tolist(), strict=True):
            if period != (left := self.current.setdefault(sensor, period)):
                self.current[sensor] = period
                references += self._take(sensor, left, left)
                before += [row] * (len(references) - len(before))
        return readings.with_inserted(self.batch(references), before)
