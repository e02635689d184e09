"""The table of the period means, which also takes over the open periods that format 2 stored as `mean:SECONDS:NAME`."""

import math
from statistics import median_high

import numpy as np
from msgspec import Struct

from stream_blr.engine.state.record_types import Bounded
from stream_blr.engine.state.table import Loaded, RecordKind
from stream_blr.engine.timelines.format_2 import even_rows
from stream_blr.engine.timelines.table import PeriodSpan, Timelines
from stream_blr.events.calendar import Calendar
from stream_blr.events.periods import NUDGE, STAMP_LEADS, Span
from stream_blr.model.contract import Floats
from stream_blr.model.period_means import Values
from stream_blr.model.tails import lightest_weight
from stream_blr.model.timing import period_rows
from stream_blr.model.timing.pace import new_context
from stream_blr.records import DamagedRecord
from stream_blr.settings.fields import InputSettings

# The places of the sums that are still of use, and how many there were.
_COUNT, _MEAN, _SCATTER, _COVARIANCE, _NOISE, _SHARED_NOISE, _WIDTH = range(7)
_FIRST_TIME, _LAST_TIME, _SUMS = 11, 12, 14


class _OpenMean(Struct, array_like=True):
    start: Bounded
    end: Bounded
    sums: bytes
    readings: int
    flags: int


class _MeanRecord(Struct, array_like=True):
    open: list[_OpenMean]  # The one that was added to last comes last.
    published: list[Span]
    rates: list[Bounded]  # readings per second in recent periods


class MeanTimelines(Timelines):
    def __init__(self, calendar: Calendar, source: InputSettings, coverage: float) -> None:
        seconds = calendar.length
        super().__init__(seconds, f"means@{seconds}", f"mean-period@{seconds}", RecordKind("mean", _MeanRecord, size=0))
        self._calendar, self._source, self._coverage = calendar, source, coverage

    def span(self, time: float) -> PeriodSpan:
        start, end = self._calendar.span(time)
        return PeriodSpan(int(start), start, end)

    def takes(self, kind: str, number: int) -> bool:
        return kind != "mean" or number == self.length

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        if kind != "mean":
            return super().load(kind, records)
        for record in records:
            _check(record.key, record.content)
        for _, sensor, number, stored in records:
            self._take_over(sensor, stored)
            self.mark(kind, sensor, number)  # It has no content any more, so the next checkpoint deletes it.
        return []

    def _take_over(self, sensor: str, stored: _MeanRecord) -> None:
        timeline = self.add(sensor)
        head, rate = timeline.head, median_high(stored.rates or [0.0])
        gap = 1 / rate if rate > 0 else 0.0
        head.past, head.next_context = stored.published, new_context(gap, has_coverage=False).tobytes()
        head.time = max((until for _, until in stored.published), default=0.0)
        for each in stored.open:
            period = self.begin(timeline, PeriodSpan(int(each.start), each.start, each.end))
            rows = self._rows(each, gap or math.inf)
            period.rows, period.width = bytearray(rows.tobytes()), rows.shape[1]
            period.flags, period.is_open, period.is_mirrored = each.flags, True, self._source.counts_backwards
            self.keep_rows(period, len(rows))
            self.changed(timeline, period)
            head.current = head.latest = period.number
            head.time = head.settled = period.start

    def _rows(self, stored: _OpenMean, gap: float) -> Floats:
        sums = np.frombuffer(stored.sums, "<f8")
        if (count := sums[_COUNT]) < 1:
            no_values = np.zeros((1, len(Values._fields)))
            return period_rows.new_rows(np.array([stored.start]), np.array([period_rows.NO_VALUE]), no_values)
        # How the errors were shared is lost, so the variance of their mean is taken to last.
        values = Values(
            estimate=sums[_MEAN],
            lasting_std=np.sqrt(sums[_COVARIANCE]) / count,
            fading_std=0 * count,
            fading_seconds=0 * count,
            noise=sums[_NOISE] / count,
            shared_noise=sums[_SHARED_NOISE] / count,
            tail_weight=0 * count + lightest_weight(self._coverage, sums[_WIDTH] / count),
            unsettled_seconds=0 * count + self.length,
        )
        first, last = sums[[_FIRST_TIME, _LAST_TIME]] - NUDGE + STAMP_LEADS[self._source.stamp]
        if self._source.counts_backwards:
            first, last = stored.start + (stored.end - last), stored.start + (stored.end - first)
        return even_rows(first, last, int(count), gap, np.array(values), sums[_SCATTER] / count)


def _check(key: bytes, stored: _MeanRecord) -> None:
    has_distinct_starts = len({int(each.start) for each in stored.open}) == len(stored.open)
    if has_distinct_starts and all(len(each.sums) == 8 * _SUMS and each.start < each.end for each in stored.open):
        sums = np.frombuffer(b"".join(each.sums for each in stored.open), "<f8").reshape(-1, _SUMS)
        if np.isfinite(sums).all() and (sums[:, _SCATTER:_WIDTH] >= 0).all():
            return
    raise DamagedRecord(key, "its numbers are not sums over a period")
