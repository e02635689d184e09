"""Hands each reference to the engine just as its sensor's period ends, however far ahead it was read."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stream_blr.events.periods import PeriodGrid
from stream_blr.events.readings import REFERENCE, Mask, Objects, Readings, runs
from stream_blr.model.contract import Integers
from stream_blr.settings.schema import Settings

# The series, the period, y and its variance.
Reference = tuple[str, int, float, float]
# Removes a series' references for a range of periods from wherever they wait.
Take = Callable[[str, float, float], list[Reference]]


def series_name(channel: str | None, sensor: str) -> str:
    return f"{channel}:{sensor}" if channel else sensor


class ReferenceFeed:
    """A series is a sensor, or one channel of it."""

    def __init__(self, settings: Settings, take: Take) -> None:
        self.current: dict[str, int] = {}  # each series' period
        served = ((name, own.reference, own.input.stamp) for name, own in settings.by_channel().items())
        self._grids = {name: PeriodGrid(reference, stamp) for name, reference, stamp in served if reference}
        self._has_channels = bool(settings.channels)
        self._take = take

    def locate(self, batch: Readings) -> tuple[Objects, Integers]:
        """Each row's series and period."""
        periods = np.zeros(len(batch), np.int64)
        for channel, grid in self._grids.items():
            periods = np.where(batch.channel == channel if channel else True, grid.of_rows(batch), periods)
        return (batch.channel + ":" + batch.sensor if self._has_channels else batch.sensor), periods

    def is_over(self, references: Readings) -> Mask:
        series, periods = self.locate(references)
        return periods < np.array([self.current.get(name, -np.inf) for name in series])

    def rows(self, references: Readings) -> Iterable[tuple[str, int, float, float, int, int, int]]:
        """Each reference, followed by its partition, offset and index."""
        columns = *self.locate(references), references.y, references.y_variance
        source = references.partition, references.offset, references.index
        return zip(*(column.tolist() for column in (*columns, *source)), strict=True)

    def batch(self, references: list[Reference]) -> Readings:
        series, periods, y, variance = zip(*references, strict=True) if references else [()] * 4
        names: dict[str, Any] = {"sensor": series, "channel": None}
        if self._has_channels and references:
            names["channel"], names["sensor"] = np.array([name.split(":", 1) for name in series], object).T
        time = np.zeros(len(references))
        for channel, grid in self._grids.items():
            time = np.where(names["channel"] == channel, grid.start(np.array(periods, np.int64)), time)
        return Readings.of(len(references), kind=REFERENCE, time=time, y=y, y_variance=variance, **names)

    def interleave(self, readings: Readings) -> Readings:
        references: list[Reference] = []
        before: list[int] = []
        series, periods = self.locate(readings)
        order, starts = runs(series, periods)
        firsts = order[starts]
        for row, name, period in zip(firsts.tolist(), series[firsts], periods[firsts].tolist(), strict=True):
            if period != (left := self.current.setdefault(name, period)):
                self.current[name] = period
                references += self._take(name, left, left)
                before += [row] * (len(references) - len(before))
        return readings.with_inserted(self.batch(references), before)
