"""Hands each reference to the engine just as its sensor's readings enter its period, however far ahead it was read.

The engine then has it in hand whenever the pair can be made, so a backlog gives the predictions that a live run with
punctual references would have given, and the engine holds few references at a time. A *series* is a sensor, or one
channel of it. With the references of the period that it enters go those that the same readings may serve:

- Spot samples of the periods on either side, since the reading nearest to a sample may lie across a boundary.
- With `input.hold`, the references of the periods that it has skipped, in which its last value held.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from stream_blr.events.flags import UNPLACED
from stream_blr.events.periods import PeriodGrid
from stream_blr.events.readings import Events, Readings, References
from stream_blr.events.rows import Mask, Objects, distinct, find_runs
from stream_blr.model.contract import Integers
from stream_blr.settings.schema import Settings

# The series, the period's number, the time, y and its variance, and the source: topic, partition, offset and index.
Reference = tuple[str, int, float, float, float, str, int, int, int]
# Removes a series' references for a range of periods from wherever they wait, and returns them.
Take = Callable[[str, float, float], list[Reference]]


def series_name(channel: str | None, sensor: str) -> str:
    return f"{channel}:{sensor}" if channel else sensor


class _Reach(NamedTuple):
    """Which other periods' references go with those of the period that a series enters."""

    around: int  # how many on either side
    skipped: int  # at most how many of those since the period that it left

    @classmethod
    def of(cls, settings: Settings) -> "_Reach":
        assert settings.reference
        waited_for = math.ceil(settings.reference.wait / settings.reference.period_seconds)
        return cls(int(settings.reference.stamp == "instant"), waited_for if settings.input.reading_hold else 0)


class ReferenceSchedule:
    def __init__(self, settings: Settings, take: Take) -> None:
        self.current: dict[str, int] = {}  # the period of each series' latest reading
        self._grids = {
            name: PeriodGrid(own.reference, own.input.stamp)
            for name, own in settings.by_channel().items()
            if own.reference
        }
        self._reaches = {name: _Reach.of(own) for name, own in settings.by_channel().items() if own.reference}
        self._has_channels = bool(settings.channels)
        self._take = take

    def locate(self, rows: Readings | References) -> tuple[Objects, Integers]:
        """Return each row's series, and the number of its period."""
        periods = np.zeros(len(rows), np.int64)
        for channel, grid in self._grids.items():
            numbers = grid.of_readings(rows.time) if isinstance(rows, Readings) else grid.of_references(rows.time)
            periods = np.where(rows.channel == channel, numbers, periods) if channel else numbers
        series = rows.channel + ":" + rows.sensor if self._has_channels else rows.sensor
        return series, periods

    def last_handed(self, channel: str | None, period: int) -> int:
        """Return the last period whose references a series has been handed once it is in this one."""
        return period + self._reach(channel).around

    def _reach(self, channel: str | None) -> _Reach:
        return self._reaches.get(channel) or _Reach(0, 0)

    def is_over(self, references: References) -> Mask:
        """Say which references have missed their turn, as their series has already reached them."""
        series, periods = self.locate(references)
        around = np.array([self._reach(channel).around for channel in references.channel.tolist()])
        is_over: Mask = periods - around <= np.array([self.current.get(name, -np.inf) for name in series])
        return is_over

    def listed(self, references: References) -> Iterable[Reference]:
        """Give each row as a `Reference`."""
        columns = *self.locate(references), references.time, references.y, references.y_variance
        source = references.topic, references.partition, references.offset, references.index
        return zip(*(column.tolist() for column in (*columns, *source)), strict=True)

    def as_table(self, references: list[Reference]) -> References:
        if not references:
            return References.of(0)
        series, _, *columns = zip(*references, strict=True)
        names = "time", "y", "y_variance", "topic", "partition", "offset", "index"
        given: dict[str, Any] = dict(zip(names, columns, strict=True), sensor=series)
        if self._has_channels:
            given["channel"], given["sensor"] = np.array([name.split(":", 1) for name in series], object).T
        return References.of(len(references), **given)

    def interleave(self, readings: Readings) -> Events:
        """Put the references for each period that a series enters just before the reading with which it does."""
        references: list[Reference] = []
        before: list[int] = []
        placed = np.flatnonzero(~readings.flagged(UNPLACED))
        series, periods = self.locate(readings)
        order, starts = find_runs(distinct(series[placed].tolist()).places, periods[placed])
        firsts = placed[order[starts]]
        for row, name, period in zip(firsts.tolist(), series[firsts], periods[firsts].tolist(), strict=True):
            if period != self.current.get(name):
                taken = self._enter(name, period, self._reach(readings.channel[row]))
                references += taken
                before += [row] * len(taken)
        return Events.interleaved(readings, self.as_table(references), before)

    def _enter(self, series: str, period: int, reach: _Reach) -> list[Reference]:
        """Move a series to a period, and take the references that are then due."""
        left, self.current[series] = self.current.get(series, period), period
        first_skipped = max(left + 1, period - reach.skipped)
        return self._take(series, min(first_skipped, period - reach.around), period + reach.around)
