"""Replaces the tags in a batch with the readings that they make. Whole readings pass it by.

A reading has the time of its earliest tag, and the source of the first to arrive. In the batch it takes the place of
the tag that made it ready. In a file, readings follow each other by time and then by sensor.

The stage reads no clock, so what waits for a tag that never comes must be asked for with `release`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.assembly.columns import Columns
from stream_blr.engine.stages.assembly.table import Windows
from stream_blr.errors import Unusable
from stream_blr.events.flags import OFF_THE_RECORD, Mark
from stream_blr.events.readings import Readings
from stream_blr.events.rows import Mask
from stream_blr.events.tags import GRACE_SECONDS, EndOfInput, Waited
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.tag_windows.kernel import close_windows, take_tags
from stream_blr.model.tag_windows.layout import NONE, Closed, room_for
from stream_blr.model.timing.limits import DAY, LATENESS_SECONDS
from stream_blr.settings.schema import Settings

# Positions are multiplied by this, to make room for all the readings that one tag may set free.
_ROOM = 2.0**26
_STATE_FULL = Unusable("state_full", "there is no room for a new sensor's tags: raise checkpoint.max_state_bytes")
_OTHER_SETTINGS = Unusable("unknown_feature", "the router passed the tag on under settings with other tags")


class Assembly(Stage):
    def __init__(self, settings: Settings, channel: str | None, fleet_seconds: Callable[[], float]) -> None:
        """`fleet_seconds` says how much time has passed for most sensors."""
        self._columns = Columns(settings)
        self._windows = Windows(self._columns)
        self.tables = [self._windows]
        self._rules, self._channel = self._columns.rules, channel
        self._budget = settings.checkpoint.max_state_bytes
        self._fleet_seconds, self._heeds_lapses = fleet_seconds, settings.heeds_lapses
        self._longest_silence = LATENESS_SECONDS + max(map(settings.input.hold_of, self._columns.layout.names))
        self._day = -1.0  # of the fleet's seconds, when departed sensors were last removed

    @property
    def waiting(self) -> int:
        """How many readings wait for more tags."""
        return int(self._windows.state.sensors["open_count"].sum())

    def process(self, batch: Batch) -> Iterator[Batch]:
        is_tag = batch.readings.quantity.astype(np.bool_)
        whole, tags = batch.readings[~is_tag], batch.readings[is_tag]
        made = self._assemble(tags.with_columns(position=tags.position * _ROOM), batch.notes) if len(tags) else tags
        readings = Readings.joined([whole.with_columns(position=whole.position * _ROOM), made])
        if len(whole) and len(made):
            readings = readings[np.argsort(readings.position)]
        references = batch.references.with_columns(position=batch.references.position * _ROOM)
        yield replace(batch, readings=readings, references=references)

    def _assemble(self, readings: Readings, notes: Notes) -> Readings:
        windows = self._windows
        windows.tidy_words()
        if not (fits := self._fit_the_settings(readings)).all():
            notes.reject(readings[~fits], [_OTHER_SETTINGS] * np.count_nonzero(~fits))
            readings = readings[fits]
        sensor_rows = self._rows_of(readings.sensors.values)
        rows = sensor_rows[readings.sensors.places]
        if (is_refused := rows == NONE).any():
            notes.reject(readings[is_refused], [_STATE_FULL] * np.count_nonzero(is_refused))
            readings, rows, sensor_rows = readings[~is_refused], rows[~is_refused], sensor_rows[sensor_rows != NONE]
        if not len(readings):
            return readings

        tags = self._columns.as_tags(readings, rows, windows.words)
        is_in_order = readings.flagged(Mark.IN_ORDER).all()
        closed = self._room_for(len(readings) + self.waiting)
        take_tags(windows.state, self._rules, tags, closed)
        windows.mark_rows(sensor_rows.tolist())
        if tags.is_conflict.any():
            conflicting = readings[tags.is_conflict]
            notes.reject(conflicting, list(map(_conflict, conflicting.quantity)))
        if is_in_order:
            return self._in_order_of_file(readings, closed, notes)
        closed = _part(closed, slice(closed.length[0]))
        return self._as_readings(closed, readings.position[closed.causes], notes)

    def _fit_the_settings(self, tags: Readings) -> Mask:
        fits = self._columns.fit(tags)
        return fits if self._windows.rows_each > 1 else fits & ~tags.flagged(OFF_THE_RECORD)

    def _rows_of(self, sensors: list[str]) -> Integers:
        """Return each sensor's row, which is made if there is none, or NONE if there is no room for it."""
        windows = self._windows
        rows = np.fromiter(map(windows.entries.get, sensors, repeat(NONE)), np.int64, len(sensors))
        for place in np.flatnonzero(rows == NONE).tolist():
            if windows.state_bytes + windows.sensor_bytes <= self._budget:
                rows[place] = windows.add(sensors[place])
        return rows

    def _in_order_of_file(self, tags: Readings, closed: Closed, notes: Notes) -> Readings:
        """Close all windows that the file's time has left. Each reading follows the last tag that it could have had."""
        within = self._rules.within
        # A query may ask about any time, and does not move the file's.
        times = np.maximum.accumulate(np.where(tags.flagged(OFF_THE_RECORD), -math.inf, tags.time))
        self._close(self._open_rows(), np.nextafter(times[-1] - within, -math.inf), False, closed)
        closed = self._by_time_and_sensor(closed)
        last_tags = (times - within).searchsorted(closed.windows["time"], "right") - 1
        return self._as_readings(closed, np.append(tags.position, -_ROOM)[last_tags], notes)

    def release(self, cause: Waited | EndOfInput, notes: Notes) -> Readings:
        """Give the readings that have waited long enough, and free the sensors that are long gone.

        A sensor's last window is spared if it lacks a feature that may still come.
        """
        closed, rows = self._room_for(self.waiting), self._open_rows()
        if isinstance(cause, Waited):
            self._close(*self._overdue(rows, cause.seconds), True, closed)
        else:
            self._close(rows, math.inf, cause.may_go_on, closed)
            # A row's number means nothing in the next file.
            self._windows.state.windows["wants_source"][self._open_rows()] = True
            self._windows.mark_rows(rows.tolist())
        departed = self._departed_rows()
        self._close(departed, math.inf, False, closed)
        closed = self._by_time_and_sensor(closed)
        readings = self._as_readings(closed, np.full(len(closed.rows), -_ROOM), notes)
        for sensor in self._windows.names[departed]:
            self._windows.remove(sensor)
        self._windows.remove_blank()
        return readings

    def _overdue(self, rows: Integers, seconds: float) -> tuple[Integers, Floats]:
        """Let these sensors' windows wait. Return the sensors with one that is overdue, and the time of the latest."""
        windows = self._windows.state.windows
        is_open, times, waited = (windows[name][rows] for name in ("is_open", "time", "waited"))
        # Once the sensor has gone on to a later time, whatever a window lacks is late already.
        latest = np.where(is_open, times, -math.inf).max(axis=1, keepdims=True, initial=-math.inf)
        patience = GRACE_SECONDS + np.where(latest - times > self._rules.within, 0.0, self._rules.within)
        # Nobody knows how much of the first stretch a window was there for.
        is_waiting = is_open & ~(waited >= patience)
        waited = np.where(is_waiting, np.nan_to_num(waited + seconds), waited)
        windows["waited"][rows] = waited
        self._windows.mark_rows(rows[is_waiting.any(axis=1)].tolist())
        until = np.where(is_open & (waited >= patience), times, -math.inf).max(axis=1, initial=-math.inf)
        return rows[until > -math.inf], until[until > -math.inf]

    def _departed_rows(self) -> Integers:
        """Once in each of the fleet's days, note who has been heard since, and return who has not for long."""
        now = self._fleet_seconds()
        day, self._day = self._day, now // DAY
        if day == self._day:
            return np.zeros(0, np.int64)
        sensors = self._windows.state.sensors
        is_own_row = np.arange(len(sensors)) % self._windows.rows_each == 0
        heard = np.flatnonzero(is_own_row & np.isnan(sensors["heard"]))
        sensors["heard"][heard] = now
        self._windows.mark_rows(heard.tolist())
        return np.flatnonzero(is_own_row & (sensors["begun"] > 0) & (now - sensors["heard"] > self._longest_silence))

    def _open_rows(self) -> Integers:
        return np.flatnonzero(self._windows.state.sensors["open_count"])

    def _room_for(self, count: int) -> Closed:
        return room_for(count, len(self._columns.names))

    def _close(self, rows: Integers, until: Floats | float, spares_last: bool, closed: Closed) -> None:
        state = self._windows.state
        open_before = state.sensors["open_count"][rows]
        close_windows(state, self._rules, rows, np.zeros(len(rows)) + until, spares_last, closed)
        self._windows.mark_rows(rows[state.sensors["open_count"][rows] != open_before].tolist())

    def _by_time_and_sensor(self, closed: Closed) -> Closed:
        count = closed.length[0]
        rows, places = np.unique(closed.rows[:count], return_inverse=True)
        ranks = self._windows.names[rows].argsort().argsort()
        return _part(closed, np.lexsort((ranks[places], closed.windows["time"][:count])))

    def _as_readings(self, closed: Closed, after: Floats, notes: Notes) -> Readings:
        """Make readings of closed windows, each just after a position, and reject those that lack something."""
        ranks = np.arange(len(after)) - after.searchsorted(after)
        given = {"sensor": self._windows.names[closed.rows], "channel": self._channel, "position": after + 1 + ranks}
        readings = self._columns.as_readings(closed, self._windows.words, **given)
        problems = {}
        for row in np.flatnonzero(~closed.is_usable & closed.windows["has_numbers"]).tolist():
            values, stamps = closed.values[row].tolist(), closed.stamps[row].tolist()
            if problem := self._columns.problem_of(readings.time[row], values, stamps):
                problems[row] = problem
        if problems:
            notes.reject(readings[np.array(list(problems))], list(problems.values()))
        # Every later estimate depends on a service, so it passes even without a reading.
        is_service = ~closed.is_usable & readings.flagged(Mark.SERVICED)
        is_lapse = self._columns.are_lapses(closed) & self._heeds_lapses
        if (is_blank := is_service | is_lapse).any():
            x, y = np.where(is_blank[:, np.newaxis], 0.0, readings.x), np.where(is_blank, np.nan, readings.y)
            readings = readings.with_flag(Mark.NO_READING, is_service & ~is_lapse).with_flag(Mark.LAPSE, is_lapse)
            readings = readings.with_columns(x=x, y=y)
        return readings[closed.is_usable | is_blank]


def _part(closed: Closed, rows: slice | Integers) -> Closed:
    return Closed._make([closed.length, *(column[rows] for column in closed[1:])])


def _conflict(tag: str) -> Unusable:
    return Unusable(
        "bad_row", f"an earlier row has another value of {tag!r} for this time: choose one with input.where"
    )
