"""Works out a period's mean over time from its rows, and keeps the later periods in step with it.

A period hands on two things to the next: its context (see `model/timing/pace.py`) and, with `input.hold`, its last
value. When a late reading changes either, the next period is weighed again, and so on until nothing changes. That is
why a mean depends on what was measured, and not on when it arrived.
"""

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_blr.engine.state.record_types import Period
from stream_blr.engine.timelines.table import Timeline, Timelines, rows_of
from stream_blr.events.flags import Mark
from stream_blr.events.periods import NUDGE
from stream_blr.events.readings import Readings
from stream_blr.model.contract import Floats
from stream_blr.model.timing import period_rows, weights
from stream_blr.model.timing.pace import LATEST_GAPS, new_context
from stream_blr.model.timing.period_rows import END, TIME
from stream_blr.settings.fields import InputSettings

# A period with more rows than this is squeezed at once, and keeps so many of its gaps open.
MOST_ROWS, OPEN_GAPS = 256, 96
# An old period that must make room keeps this many. Any period with more rows than those need is *loose*.
OPEN_GAPS_WHEN_OLD = 2
_ROWS_WHEN_OLD = 2 * (OPEN_GAPS_WHEN_OLD + 1)


class _Weighed(NamedTuple):
    summary: Floats
    weights: Floats  # of the period's own rows
    next_context: bytes
    next_held: bytes


class Weighing:
    """The `RowKeeping` for means over time."""

    tidy_every = 8  # It is few, since each checkpoint writes the rows of an open period again.

    def __init__(self, timelines: Timelines, source: InputSettings, has_coverage: bool) -> None:
        """With `has_coverage`, summaries say how complete the sensor's periods usually are."""
        self._timelines = timelines
        self._hold = source.reading_hold
        # If readings stand for the time before them, a period's rows are laid out backwards.
        self._is_mirrored = source.counts_backwards
        self._blank_context = new_context(0.0, has_coverage).tobytes()
        self._are_checks_told = bool(source.mode and source.mode.check)

    def kinds(self, readings: Readings) -> Floats:
        """Return the kind of each reading's row. Unless the mode tells the checks, they are guessed from their y."""
        if self._are_checks_told:
            return np.where(readings.flagged(Mark.CHECK), period_rows.NO_VALUE, period_rows.MEASURED)
        return np.where(np.isnan(readings.y), period_rows.MEASURED, period_rows.WITH_Y)

    def tidy(self, timeline: Timeline, period: Period) -> None:
        self._tidy(period)

    def lapse_row(self, time: float, width: int) -> bytes:
        no_values = np.zeros((1, width - period_rows.VALUES))
        return as_bytes_per_row(period_rows.new_rows(np.array([time]), np.array([period_rows.NO_VALUE]), no_values))[0]

    def is_filled(self, period: Period) -> bool:
        return not self.summary(period)[weights.HAS_ROOM]

    def _tidy(self, period: Period) -> None:
        """Put a period's new rows in their places, and merge what can be merged."""
        if len(period.rows) == period.tidy_bytes:
            return
        count = self._tidy_in_place(period)
        self._timelines.keep_rows(period, count)
        if count > MOST_ROWS:
            self._squeeze(period, OPEN_GAPS)
        period.is_loose = count > _ROWS_WHEN_OLD

    def _tidy_in_place(self, period: Period) -> int:
        rows = rows_of(period)
        if not period.tidy_bytes:
            period.is_mirrored = self._is_mirrored  # It stays so, even if the settings change.
        if period.is_mirrored:
            new_times = rows[period.tidy_bytes // rows.strides[0] :, TIME : END + 1]
            new_times[:] = period.start + (period.end - new_times)
        if len(rows) == 1:
            return 1
        known_gap = min(filter(None, self._context(period)[LATEST_GAPS].tolist()), default=math.inf)
        return period_rows.tidy(rows, known_gap, self._hold, not period.has_room, np.empty(len(rows)))

    def squeeze(self, period: Period) -> None:
        """Bring an old period down to a few rows."""
        self._squeeze(period, OPEN_GAPS_WHEN_OLD)
        period.is_loose = False

    def _squeeze(self, period: Period, open_gaps: int) -> None:
        own_weights = self._weigh(period).weights
        self._timelines.keep_rows(period, period_rows.squeeze(rows_of(period), own_weights, open_gaps))

    def drop_readings_from(self, period: Period, time: float) -> None:
        self._tidy(period)
        if period.is_mirrored:
            kept = period_rows.between(rows_of(period), period.start + (period.end - time) + NUDGE, math.inf)
        else:
            kept = period_rows.between(rows_of(period), -math.inf, time - NUDGE)
        period.rows[:] = kept.tobytes()
        self._timelines.keep_rows(period, len(kept))

    def summary(self, period: Period) -> Floats:
        """Return a period's summary, as `model/timing/weights.py` lays it out."""
        self._tidy(period)
        return self._weigh(period).summary

    def _context(self, period: Period) -> Floats:
        is_sound = len(period.context) == len(self._blank_context)
        return np.frombuffer(bytearray(period.context if is_sound else self._blank_context), "<f8")

    def _weigh(self, period: Period) -> _Weighed:
        held = period.held if self._hold else b""
        width = max(period.width, period_rows.VALUES + 1)
        rows = np.frombuffer(bytearray(held) + period.rows, "<f8").reshape(-1, width)
        context, found, summary = self._context(period), np.empty(len(rows)), np.zeros(weights.COVERAGE_WIDTH + width)
        first = len(held) // (8 * width)
        weights.weigh(rows, first, period.start, period.end, self._hold, context, found, summary)
        next_held = rows[-1].tobytes() if summary.item(weights.IS_CARRIED_ON) else b""
        return _Weighed(summary, found[first:], context.tobytes(), next_held)

    def changes(self, timeline: Timeline, first: Period) -> Iterator[tuple[Period, Floats]]:
        """Weigh a period that is closing, and the later ones that depend on it. Give each whose summary is news."""
        period: Period | None = first
        while period is not None:
            self._tidy(period)
            weighed = self._weigh(period)
            period.has_room = bool(weighed.summary.item(weights.HAS_ROOM))
            digest = 1 + zlib.crc32(
                weighed.summary[: weights.HAS_ROOM].tobytes() + _mean_row(weighed.summary).tobytes()
            )
            if digest != period.digest:
                yield period, weighed.summary
                period.digest = digest
            if period is not first:
                self._timelines.changed(timeline, period)
            period = self._hand_on(timeline, period, weighed)

    def _hand_on(self, timeline: Timeline, period: Period, weighed: _Weighed) -> Period | None:
        """Give the next period what this one hands on. Return it if it is closed, and must now be weighed again."""
        following = timeline.after(period.number)
        is_next = following is not None and following.start <= period.end
        if weighed.next_held and not is_next:
            span = self._timelines.span(period.end + 1e-5)
            if not timeline.is_past(span.start, span.end):
                following, is_next = self._timelines.begin(timeline, span), True
                following.is_open = True
        if following is None:
            self._timelines.edit(timeline.sensor).head.next_context = weighed.next_context
            return None
        if not is_next and timeline.is_past(period.end, following.start):
            return None

        held = weighed.next_held if is_next and (not following.rows or following.layout == period.layout) else b""
        if following.context == weighed.next_context and following.held == held:
            return None
        following.context, following.held = weighed.next_context, held
        following.held_flags = period.flags if period.rows else period.held_flags
        if held and not following.rows:
            following.width, following.layout, following.site = period.width, period.layout, period.site
        self._timelines.changed(timeline, following)
        return None if following.is_open else following


def _mean_row(summary: Floats) -> Floats:
    return summary[weights.COVERAGE_WIDTH :]


def mean_values(summary: Floats) -> Floats:
    """Return the mean over time of each value in a period's rows."""
    return summary[weights.COVERAGE_WIDTH + period_rows.VALUES :]


def as_bytes_per_row(rows: Floats) -> list[bytes]:
    """Return each row of a matrix as the bytes that a period keeps."""
    listed: list[bytes] = np.ascontiguousarray(rows, "<f8").view(f"V{8 * rows.shape[1]}").ravel().tolist()
    return listed
