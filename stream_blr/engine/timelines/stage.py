"""Sorts each sensor's readings into periods, and closes a period when it is over. A subclass says what closing does.

A period is *open* while it has readings that no closing has taken in. It closes in one of three ways:

- Its sensor goes to another period. Only the latest period stays open while the sensor sends older readings.
- A late reading fills its last gap.
- Its sensor falls silent while most others go on.

A late reading opens its period again, for as long as the period is kept. That is up to the *horizon*, in the sensor's
own time. Of the periods that are *finished*, that is published or learned, only so many are kept.

Silence is measured as in this example, with hourly periods. A sensor is last heard at 10:20 by its own clock (`time`),
when the fleet has run for 500 hours (`heard`). At 502 hours its alarm rings. It must have reached 12:20, and the
fleet's own time is 12:00, so 12:00 is certain. That is a period's length past 11:00, and its last period closes.
"""

import math
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Protocol

from stream_blr.engine.stage import Stage
from stream_blr.engine.state.record_types import Period
from stream_blr.engine.timelines.table import PeriodSpan, Timeline, Timelines
from stream_blr.events.flags import Mark
from stream_blr.events.periods import NUDGE, STAMP_LEADS
from stream_blr.events.readings import Readings
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.model.timing.fleet_time import PATIENT_BEATS, time_reached
from stream_blr.model.timing.limits import DAY
from stream_blr.settings.schema import Settings

# How many finished periods a sensor keeps: those without room for a missing reading, and those with.
MOST_WHOLE_PERIODS, MOST_GAPPY_PERIODS = 32, 128
# Periods after a leap that is not settled may yet have to be voided, so more of them are kept.
_MOST_UNSETTLED_PERIODS = 400
# Past this much in rows, a sensor's oldest periods are squeezed.
MOST_LOOSE_BYTES = 2**16
# Past this share of the budget no finished period is kept, so that the rest is left for new sensors.
_SHARE_FOR_FINISHED_PERIODS = 0.5
_LONGEST_BEAT_SECONDS = 6 * 3600.0
_PUT_RIGHT, _LAPSE = int(Mark.CLOCK_PUT_RIGHT), int(Mark.LAPSE)

# A reading on its way to a period: its place in the batch, its sensor, its time, the fleet's seconds, its row or None
# if it belongs to no period, and its *label*, which is whatever else about it matters to the stage.
Arrival = tuple[int, str, float, float, bytes | None, Any]


def beat_seconds(period_lengths: Iterable[float]) -> float:
    """Return how finely the fleet's time must be counted to notice silence in periods of these lengths."""
    return min([_LONGEST_BEAT_SECONDS, *period_lengths])


class RowKeeping(Protocol):
    """A way to keep a period's readings in its rows."""

    tidy_every: int  # so many readings

    def tidy(self, timeline: Timeline, period: Period) -> None:
        """Bring a period's rows down to those that are needed."""

    def lapse_row(self, time: float, width: int) -> bytes:
        """Return a row of so many numbers, which says that there is no value from this time on."""

    def squeeze(self, period: Period) -> None:
        """Bring a loose period down to a few rows."""

    def drop_readings_from(self, period: Period, time: float) -> None:
        """Drop a period's readings from this time on."""

    def is_filled(self, period: Period) -> bool:
        """Say whether a period is known to have no room for a missing reading."""


class PeriodStage(Stage):
    def __init__(
        self, timelines: Timelines, keeping: RowKeeping, settings: Settings, horizon: float, most: int
    ) -> None:
        """A sensor may have at `most` so many periods that are not finished."""
        self.tables, self._timelines, self._keeping = [timelines], timelines, keeping
        self._span, length = timelines.span, timelines.length
        self._horizon, self._most_unfinished = horizon, most
        self._budget = settings.checkpoint.max_state_bytes
        self._grace = beat_seconds([length])
        self._reach = length + settings.input.reading_hold  # how far past a reading its periods can end
        self._shift = NUDGE - STAMP_LEADS[settings.input.stamp]
        # The readings of the present batch, and the position of the event that is being taken.
        self._readings, self._position = Readings.of(0), 0.0

    @abstractmethod
    def _timeline_for(self, sensor: str, place: int) -> Timeline | None:
        """Return the timeline for a reading, which is made if there is none. Return None if there is no room."""

    @abstractmethod
    def _accepts(self, timeline: Timeline, period: Period, place: int) -> bool:
        """Get a period ready for a reading, and say whether it takes it."""

    @abstractmethod
    def _turn_away(self, timeline: Timeline | None, span: PeriodSpan, place: int) -> None:
        """Account for a reading whose period is not kept."""

    @abstractmethod
    def _take_in(self, timeline: Timeline, period: Period) -> None:
        """Do what follows from a period's readings, as it closes."""

    @abstractmethod
    def _void(self, timeline: Timeline, period: Period) -> None:
        """Undo what can be undone of a period that is about to be dropped, because a wrong clock made it."""

    def _arrivals(self, readings: Readings, rows: Sequence[bytes | None], labels: Iterable[Any]) -> Iterator[Arrival]:
        """Start on a batch, and return its readings for `_take`."""
        self._readings = readings
        columns = readings.sensor, readings.time + self._shift, readings.fleet_seconds
        sensors, times, seconds = (column.tolist() for column in columns)
        return zip(range(len(rows)), sensors, times, seconds, rows, labels, strict=True)

    def _end_batch(self) -> None:
        self._timelines.mark_filled(self._readings.sensors.values)
        self._readings = Readings.of(0)

    def _take(self, arrivals: Iterable[Arrival]) -> None:
        """Add readings to their periods, in order. On the way, look at each sensor that has fallen silent."""
        find, alarms, tidy_every = self._timelines.entries.get, self._timelines.alarms, self._keeping.tidy_every
        for place, sensor, time, seconds, row, label in arrivals:
            if row is not None:
                timeline = find(sensor)
                if (
                    timeline is not None
                    and (period := timeline.filling) is not None
                    and period.start <= time < period.end
                    and timeline.head.heard == seconds
                    and timeline.label == label
                ):
                    period.rows += row
                    if len(period.rows) >= period.tidy_bytes + tidy_every * len(row):
                        self._keeping.tidy(timeline, period)
                else:
                    self._position = self._readings.position.item(place)
                    self._place(place, sensor, time, row, label)
            if alarms and alarms[0][0] <= seconds:
                self._position = self._readings.position.item(place)
                for silent in self._timelines.take_due(seconds):
                    self._look_at_silent(silent, seconds, self._readings.fleet_time.item(place))

    def _place(self, place: int, sensor: str, time: float, row: bytes, label: Any) -> None:
        """Do the work for a reading that may begin a period, or close one."""
        span, timelines = self._span(time), self._timelines
        is_lapse = self._readings.flags.item(place) & _LAPSE
        if (timeline := timelines.get(sensor) if is_lapse else self._timeline_for(sensor, place)) is None:
            if not is_lapse:
                self._turn_away(None, span, place)
            return
        timelines.stop_filling(timeline)
        if self._readings.flags.item(place) & _PUT_RIGHT:
            self._put_right(timeline, span, time - self._shift)
        head = timeline.head
        has_moved = span.number != head.current
        if has_moved or head.heard != self._readings.fleet_seconds.item(place):
            self._hear(timeline, place)
        # A lapse has no features of its own, so it takes the shape of the readings that it ends.
        ended = _nearest_with_readings(timeline, span.number) if is_lapse else None
        if is_lapse and ended is None:
            return
        if (period := timeline.periods.get(span.number)) is None:
            if self._is_over(timeline, span):
                if not is_lapse:
                    self._turn_away(timeline, span, place)
                return
            period = timelines.begin(timeline, span)
        if ended is not None:
            period.layout, period.site = ended.layout, ended.site
            row, label = self._keeping.lapse_row(self._readings.time.item(place), ended.width), None

        if is_accepted := ended is not None or self._accepts(timeline, period, place):
            period.width, period.is_open = len(row) // 8, True
            period.rows += row
            timelines.changed(timeline, period)
            if len(period.rows) >= period.tidy_bytes + self._keeping.tidy_every * len(row):
                self._keeping.tidy(timeline, period)
        if has_moved:
            self._move_to(timeline, period)
        if is_accepted and period.number == head.latest and not period.digest:
            timeline.filling, timeline.label = period, label
        elif is_accepted and period.has_room and self._keeping.is_filled(period):
            self._close(timeline, period)

    def _hear(self, timeline: Timeline, place: int) -> None:
        """Note how far a sensor has come, and put off the time at which it counts as silent."""
        readings, head = self._readings, self._timelines.edit(timeline.sensor).head
        head.heard, head.settled = readings.fleet_seconds.item(place), readings.settled_time.item(place)
        head.time = max(readings.time.item(place), head.settled)
        self._timelines.set_alarm(timeline, head.heard + readings.patience.item(place))

    def _is_over(self, timeline: Timeline, span: PeriodSpan) -> bool:
        """Say whether it is too late to begin a period that is not kept."""
        return span.end + self._horizon < timeline.head.settled or timeline.is_past(span.start, span.end)

    def _move_to(self, timeline: Timeline, period: Period) -> None:
        """Follow a sensor to another period. Close those that it has left, and let go of those that are old."""
        head = timeline.head
        head.current = period.number
        latest = None if head.latest is None else timeline.periods.get(head.latest)
        # A latest period that is too far ahead for this one to be late belongs to a clock that has been given up.
        if latest is None or not period.start < latest.start <= period.end + self._horizon:
            latest, head.latest = period, period.number
        # Closing may begin periods that a held value covers. Those after the latest one are not over.
        while left := [
            number
            for number in timeline.open
            if number not in (period.number, latest.number)
            and (number < latest.number or timeline.periods[number].rows)
        ]:
            self._close(timeline, timeline.periods[min(left)])
        self._expire(timeline, head.settled)
        self._keep_within_limits(timeline)

    def _close(self, timeline: Timeline, period: Period) -> None:
        self._timelines.stop_filling(timeline)
        period.is_open = False
        self._take_in(timeline, period)
        self._timelines.changed(timeline, period)

    def _expire(self, timeline: Timeline, time: float) -> None:
        """Let go of what lies beyond the horizon, now that the sensor has reached this time."""
        while timeline.numbers and (oldest := timeline.periods[timeline.numbers[0]]).end + self._horizon < time:
            self._let_go(timeline, oldest)

    def _let_go(self, timeline: Timeline, period: Period) -> None:
        if period.is_open:
            self._close(timeline, period)
        self._timelines.let_go(timeline, period, self._horizon)

    def _keep_within_limits(self, timeline: Timeline) -> None:
        """Bound what one sensor keeps, whatever it sends."""
        head, periods = timeline.head, timeline.periods
        is_short_of_room = self._timelines.state_bytes > _SHARE_FOR_FINISHED_PERIODS * self._budget
        for numbers, most in ((timeline.whole, MOST_WHOLE_PERIODS), (timeline.gappy, MOST_GAPPY_PERIODS)):
            while len(numbers) > (0 if is_short_of_room else most):
                oldest = periods[min(numbers)]
                if oldest.start > head.settled and len(numbers) <= _MOST_UNSETTLED_PERIODS and not is_short_of_room:
                    break
                self._let_go(timeline, oldest)

        # The sensor's current period is one more than those that wait.
        while len(periods) - len(timeline.whole) - len(timeline.gappy) > self._most_unfinished + 1:
            ends = periods[timeline.numbers[0]], periods[timeline.numbers[-1]]
            others = [period for period in ends if period.number != head.current]
            self._let_go(timeline, max(others, key=lambda period: abs(period.start - head.time)))

        while sum(periods[number].tidy_bytes for number in timeline.loose) > MOST_LOOSE_BYTES:
            oldest = periods[min(timeline.loose)]
            self._keeping.squeeze(oldest)
            self._timelines.changed(timeline, oldest)

    def _put_right(self, timeline: Timeline, span: PeriodSpan, time: float) -> None:
        """Drop all that a wrong clock has stamped, now that the sensor has given its true time."""
        head = self._timelines.edit(timeline.sensor).head
        if first_wrong := timeline.after(span.number):
            head.next_context = first_wrong.context
        for period in list(timeline.periods.values()):
            if period.number > span.number or span.start - period.start > LONGEST_GAP_SECONDS:
                self._void(timeline, period)
                self._timelines.drop(timeline, period)
            elif period.number == span.number:
                self._keeping.drop_readings_from(period, time)
        head.past = [(since, min(until, span.start)) for since, until in head.past if since < span.start]
        head.current = head.latest = head.last_paired = None

    def _look_at_silent(self, timeline: Timeline, fleet_seconds: float, fleet_time: float) -> None:
        """Close and expire a silent sensor's periods as its time must have passed them, and at last free it."""
        head = timeline.head
        if head.heard is None:  # It has not been heard at all, so its silence starts here.
            head.heard = fleet_seconds
            self._timelines.set_alarm(timeline, fleet_seconds + PATIENT_BEATS * self._grace)
            return
        silence = fleet_seconds - head.heard
        reached = time_reached(head.time, silence, fleet_time)
        until_next = DAY
        while timeline.open:
            earliest = timeline.periods[min(timeline.open)]
            if earliest.end + self._grace > reached:
                until_next = min(earliest.end + self._grace - reached, DAY)
                break
            self._close(timeline, earliest)

        has_departed = reached - head.time > self._reach + self._horizon
        self._expire(timeline, reached if has_departed else min(reached, head.settled + silence))
        while has_departed and timeline.numbers:
            self._let_go(timeline, timeline.periods[timeline.numbers[0]])
        if has_departed and not timeline.references:
            self._timelines.set_alarm(timeline, math.inf)
            self._free(timeline)
        else:
            self._keep_within_limits(timeline)
            self._timelines.set_alarm(
                timeline, max(fleet_seconds + until_next, math.nextafter(fleet_seconds, math.inf))
            )

    def _free(self, timeline: Timeline) -> None:
        """Drop the timeline of a sensor that has departed, and has no periods or references left."""
        self._timelines.remove(timeline.sensor)


def _nearest_with_readings(timeline: Timeline, number: int) -> Period | None:
    """Return the latest period up to this one that has rows or a held value, or else the first later one that has."""
    numbers, after = timeline.numbers, bisect_right(timeline.numbers, number)
    places = chain(reversed(range(after)), range(after, len(numbers)))
    periods = (timeline.periods[numbers[place]] for place in places)
    return next((period for period in periods if period.rows or period.held), None)
