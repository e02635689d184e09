"""The join's table, which also takes over the `join:`, `period:` and `reference:` records of formats 1 and 2."""

from statistics import median_high
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from stream_blr.engine.stages.join.table import JoinTable
from stream_blr.engine.state.record_types import Bounded, Reference
from stream_blr.engine.state.table import Loaded, RecordKind
from stream_blr.engine.timelines.format_2 import even_rows
from stream_blr.engine.timelines.table import Timeline
from stream_blr.events.readings import Layout, Source
from stream_blr.model.timing.pace import new_context
from stream_blr.settings.schema import Settings


class _Sums(Struct, array_like=True):
    """`period:N:NAME`: the sum of each of the model's terms over a period's readings."""

    number: int
    layout: Layout
    readings: Annotated[int, Meta(ge=1)]
    sums: Annotated[list[Bounded], Meta(min_length=1)]
    site: str | None = None


class _Value(Struct, array_like=True):
    """`reference:N:NAME`: a reference that waits for its period."""

    y: Bounded
    variance: Annotated[float, Meta(ge=0, le=1e200)]


class _Head(Struct, array_like=True):
    """`join:NAME`"""

    open: _Sums | None = None
    stray: _Sums | None = None  # readings from a clock that may have been wrong
    counts: list[Annotated[int, Meta(ge=1)]] = []  # of the readings in recent periods
    last_closed: int | None = None
    first_learned: int | None = None
    last_learned: int | None = None
    serial: str | None = None
    family: str | None = None


_EARLIER_KINDS = RecordKind("join", _Head, 0), RecordKind("period", _Sums, 0), RecordKind("reference", _Value, 0)
_UNKNOWN_SOURCE = Source("", 0, 0)


class JoinTimelines(JoinTable):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, *_EARLIER_KINDS)
        self._constant_terms = int(settings.model.intercept)
        self._is_held = bool(settings.input.reading_hold)
        self._gaps: dict[str, float] = {}  # each sensor's usual gap, while its records are being taken over

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        if kind not in ("join", "period", "reference"):
            return super().load(kind, records)
        for _, sensor, number, content in records:
            timeline = self.get(sensor) or self.add(sensor)
            if kind == "join":
                self._take_over_head(timeline, content)
            elif kind == "period":
                self._take_over_period(timeline, content, is_open=False)
            else:
                time = float(self.grid.middle(np.array(number)))
                reference = Reference(time, content.y, content.variance, _UNKNOWN_SOURCE)
                self.add_reference(timeline, self.number_of(reference), reference)
            # It has no content any more, so the next checkpoint deletes it.
            self.mark(kind, sensor, None if kind == "join" else number)
        return []

    def finish_loading(self) -> list[bytes]:
        self._gaps = {}
        return super().finish_loading()

    def _take_over_head(self, timeline: Timeline, stored: _Head) -> None:
        head, grid = timeline.head, self.grid
        gap = self._gaps[timeline.sensor] = grid.length / median_high(stored.counts) if stored.counts else 0.0
        head.serial, head.family = stored.serial, stored.family
        head.next_context = new_context(gap, has_coverage=not self._is_held).tobytes()
        if (last := stored.last_learned) is not None:
            first = last if stored.first_learned is None else min(stored.first_learned, last)
            head.past = [(self.numbered(first).start, self.numbered(last).end)]
            head.last_paired = float(grid.middle(np.array(last)))
        for sums in filter(None, (stored.stray, stored.open)):
            self._take_over_period(timeline, sums, is_open=True)
            head.current = head.latest = sums.number
            head.time = head.settled = self.numbered(sums.number).start

    def _take_over_period(self, timeline: Timeline, sums: _Sums, is_open: bool) -> None:
        if sums.number in timeline.periods:
            return
        span, count = self.numbered(sums.number), sums.readings
        means = np.array(sums.sums[min(self._constant_terms, len(sums.sums) - 1) :]) / count
        if self.has_samples:
            # Their mean is all that is known of the readings, so it stands as one in the middle.
            rows = np.append((span.start + span.end) / 2, means)[np.newaxis]
        else:
            # They are taken to have come at the usual pace, from the period's start.
            gap = min(self._gaps.get(timeline.sensor) or self.grid.length, self.grid.length / count)
            start = span.end - count * gap if is_open and self.counts_backwards else span.start
            rows = even_rows(start, start + (count - 1) * gap, count, gap, means)
        period = self.begin(timeline, span)
        period.rows, period.width = bytearray(rows.tobytes()), rows.shape[1]
        period.layout, period.site, period.is_open, period.is_complete = sums.layout, sums.site, is_open, not is_open
        period.is_mirrored = self.counts_backwards
        self.keep_rows(period, len(rows))
        self.changed(timeline, period)
