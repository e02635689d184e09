"""Replaces the tags in a batch with the readings that they make. Whole readings pass it by.

A reading has the time of its earliest tag, and the source of the first to arrive. In the batch it takes the place of
the tag that made it ready. Readings follow each other by time and then by sensor in a file, and where some overtake
others.

The stage reads no clock, so what waits for a tag that never comes must be asked for with `release`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat

import numpy as np

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.assembly.clocks import TagClocks
from stream_blr.engine.stages.assembly.columns import Columns
from stream_blr.engine.stages.assembly.problems import problem_of
from stream_blr.engine.stages.assembly.table import TagWindows
from stream_blr.errors import Unusable
from stream_blr.events.flags import OFF_THE_RECORD, Mark
from stream_blr.events.readings import Readings
from stream_blr.events.rows import Mask
from stream_blr.events.tags import GRACE_SECONDS, EndOfInput, Waited
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.tag_windows.kernel import close_overtaken, close_windows, take_tags
from stream_blr.model.tag_windows.layout import NONE, Arrivals, Closed, room_for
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
        self._windows = TagWindows(self._columns)
        self._clocks = TagClocks(settings)
        self.tables = [self._windows, *self._clocks.tables]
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
        events = batch.readings.with_columns(position=batch.readings.position * _ROOM)
        events, rows = self._admitted(events, batch.notes)
        is_tag = events.quantity.astype(np.bool_)
        made = self._assemble(events, events[is_tag], rows, batch.notes) if len(events) else events
        whole = events[~is_tag]
        # A whole reading follows the readings that it overtakes.
        readings = Readings.joined([whole.with_columns(position=whole.position + _ROOM / 2), made])
        if len(whole) and len(made):
            readings = readings[np.argsort(readings.position)]
        references = batch.references.with_columns(position=batch.references.position * _ROOM)
        yield replace(batch, readings=readings, references=references)

    def _admitted(self, events: Readings, notes: Notes) -> tuple[Readings, Integers]:
        """Reject the tags that no window can take. Return the other events, and the row of each tag's sensor."""
        places = np.flatnonzero(events.quantity.astype(np.bool_))
        if not len(places):
            return events, places
        tags, is_kept = events[places], np.ones(len(events), np.bool_)
        if not (fits := self._fit_the_settings(tags)).all():
            notes.reject(tags[~fits], [_OTHER_SETTINGS] * np.count_nonzero(~fits))
            is_kept[places[~fits]] = False
            tags, places = tags[fits], places[fits]
        sensor_rows = self._rows_of(tags.sensors.values)
        self._windows.mark_rows(sensor_rows[sensor_rows != NONE].tolist())
        rows = sensor_rows[tags.sensors.places]
        if (is_refused := rows == NONE).any():
            notes.reject(tags[is_refused], [_STATE_FULL] * np.count_nonzero(is_refused))
            is_kept[places[is_refused]] = False
        return events[is_kept], rows[~is_refused]

    def _assemble(self, events: Readings, tags: Readings, rows: Integers, notes: Notes) -> Readings:
        """Return the readings that go out on these events, of which `tags` are those that are not whole."""
        is_in_order = bool(events.flagged(Mark.IN_ORDER).all())
        if is_in_order and not len(tags):
            return tags
        windows = self._windows
        windows.tidy_words()
        given = self._columns.as_tags(tags, rows, windows.words)
        arrivals, closed = self._clocks.hear(events), self._room_for(len(tags) + self.waiting)
        front = self._clocks.front(may_move=bool(np.isfinite(arrivals.fleet_times).any()))
        with self._marking_what_closes():
            take_tags(windows.state, self._rules, given, arrivals, front, closed)
        if given.is_conflict.any():
            conflicting = tags[given.is_conflict]
            notes.reject(conflicting, list(map(_conflict, conflicting.quantity)))
        if is_in_order:
            return self._in_order_of_file(tags, closed, notes)
        closed = self._in_order_of_topic(closed, arrivals)
        return self._as_readings(closed, events.position[closed.causes], notes)

    def _in_order_of_topic(self, closed: Closed, arrivals: Arrivals) -> Closed:
        """Keep the order of closing, but sort the windows that have closed on an event that overtook some."""
        closed = _part(closed, slice(closed.length[0]))
        is_sorted = arrivals.has_overtaken[closed.causes]
        if not is_sorted.any():
            return closed
        ranks, times = self._ranks_of_sensors(closed.rows), closed.windows["time"]
        return _part(closed, np.lexsort((ranks * is_sorted, times * is_sorted, closed.causes)))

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
            front = self._clocks.front(may_move=bool(closed.length[0]))
            with self._marking_what_closes():
                close_overtaken(self._windows.state, self._rules, front, self._clocks.fleet_time, closed)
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
        # Tags outlive a discard of the state, but the fleet's seconds then start again.
        heard = np.flatnonzero(is_own_row & (np.isnan(sensors["heard"]) | (sensors["heard"] > now)))
        sensors["heard"][heard] = now
        self._windows.mark_rows(heard.tolist())
        return np.flatnonzero(is_own_row & (sensors["begun"] > 0) & (now - sensors["heard"] > self._longest_silence))

    def _open_rows(self) -> Integers:
        return np.flatnonzero(self._windows.state.sensors["open_count"])

    def _room_for(self, count: int) -> Closed:
        return room_for(count, len(self._columns.names))

    def _close(self, rows: Integers, until: Floats | float, spares_last: bool, closed: Closed) -> None:
        with self._marking_what_closes():
            close_windows(self._windows.state, self._rules, rows, np.zeros(len(rows)) + until, spares_last, closed)

    @contextmanager
    def _marking_what_closes(self) -> Iterator[None]:
        """Have the records of the sensors written whose windows close meanwhile."""
        counts = self._windows.state.sensors["open_count"]
        before = counts.copy()
        yield
        self._windows.mark_rows(np.flatnonzero(counts < before).tolist())

    def _by_time_and_sensor(self, closed: Closed) -> Closed:
        count = closed.length[0]
        return _part(closed, np.lexsort((self._ranks_of_sensors(closed.rows[:count]), closed.windows["time"][:count])))

    def _ranks_of_sensors(self, rows: Integers) -> Integers:
        """Return numbers that are in the order of these rows' names."""
        used, places = np.unique(rows, return_inverse=True)
        ranks: Integers = self._windows.names[used].argsort().argsort()[places]
        return ranks

    def _as_readings(self, closed: Closed, after: Floats, notes: Notes) -> Readings:
        """Make readings of closed windows, each just after a position, and reject those that lack something."""
        ranks = np.arange(len(after)) - after.searchsorted(after)
        given = {"sensor": self._windows.names[closed.rows], "channel": self._channel, "position": after + 1 + ranks}
        readings = self._columns.as_readings(closed, self._windows.words, **given)
        problems = {}
        for row in np.flatnonzero(~closed.is_usable & closed.windows["has_numbers"]).tolist():
            if problem := problem_of(self._columns, closed, row):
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
