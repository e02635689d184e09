"""Gives each feature of `input.delay` the value that it had that long ago, for all the stages after it.

- A reading's own values enter its sensor's past, even if it is then rejected. `model/timing/delays.py` looks back.
- A measurement is rejected if a value of that long ago is not known. Nothing is ever put in its place.
- Maintenance looks back, keeps its own value where it finds none, and enters no past. A query asks what its own values
  would give, so it passes as it is.
- With a hold, a lapse enters the past too. A reading that looks back to one is rejected, and becomes a lapse itself.
- A repeat is flagged here if the past holds it. The clock stage would miss one whose delayed values have changed since.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.clock.stage import lateness_seconds
from stream_blr.engine.stages.delay.departures import Departures
from stream_blr.engine.stages.delay.pasts import MOST_READINGS, Pasts
from stream_blr.engine.stages.lapses import LAPSED
from stream_blr.errors import Unusable
from stream_blr.events.fingerprints import fingerprints
from stream_blr.events.flags import OFF_THE_RECORD, EngineFlag, Mark
from stream_blr.events.readings import Layout, Readings
from stream_blr.events.rejections import NO_PAST_VALUE, brief
from stream_blr.events.rows import distinct
from stream_blr.model.contract import Integers
from stream_blr.model.timing import delays
from stream_blr.model.timing.delays import ARRIVALS, NO_PAST, Lookups
from stream_blr.settings.fields import spell_duration
from stream_blr.settings.schema import Settings

_STATE_FULL = Unusable(
    "state_full", "the past that input.delay needs of a new sensor would pass checkpoint.max_state_bytes"
)
_NO_ROOM, _IN_A_LAPSE = -1, -2  # outcomes, beside those of looking back


class Delaying(Stage):
    def __init__(self, settings: Settings) -> None:
        self._names = sorted(settings.input.delay)
        self._delays = np.array([settings.input.delay[name] for name in self._names])
        self._hold = settings.input.reading_hold
        self._has_maintenance = bool(settings.input.mode and settings.input.mode.maintenance)
        # Tags of one scan have stamps up to `within` apart. A held value changes in a step, so a look that fell just
        # short of a scan would find the value of a whole scan earlier. It therefore aims that much later.
        within = settings.input.long.within if settings.input.long and self._hold else 0.0
        self._leeway = min(within, float(self._delays.min()) / 2)
        self.pasts = Pasts(self._delays, settings.checkpoint.max_state_bytes)
        patience = lateness_seconds(settings) + float(self._delays.max()) + self._hold
        self._departures = Departures(self.pasts, patience)
        self.tables = [self.pasts, self._departures]

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings = batch.readings
        if not len(readings):
            yield batch
            return
        columns = np.array([self._columns_in(layout) for layout in readings.layouts])[readings.layout]
        is_lapse = readings.flagged(Mark.LAPSE)
        is_reading = ~readings.flagged(Mark.NO_READING) & ~is_lapse
        lacks_a_feature = (columns < 0).any(axis=1) & is_reading
        problems = {
            row: self._unknown_feature(readings.layouts[readings.layout[row]])
            for row in np.flatnonzero(lacks_a_feature).tolist()
        }
        looks = is_reading & ~lacks_a_feature & ~readings.flagged(EngineFlag.QUERY)
        rows = np.flatnonzero(looks | (is_lapse & bool(self._hold)))  # Without a hold, a lapse leaves a gap.
        found = self._look_back(readings, rows, columns[rows])
        found.outcomes[found.values == LAPSED] = _IN_A_LAPSE
        is_unknown = found.outcomes != delays.FOUND
        needs_a_past = ~readings.flagged(EngineFlag.MAINTENANCE | Mark.LAPSE)[rows]
        for place in np.flatnonzero(is_unknown.any(axis=1) & needs_a_past).tolist():
            problems[rows.item(place)] = self._problem(found.outcomes[place].tolist())

        x = readings.x.copy()
        x[rows[:, None], columns[rows]] = np.where(is_unknown, found.rows[:, delays.VALUES :], found.values)
        is_rejected = np.zeros(len(readings), np.bool_)
        is_rejected[list(problems)] = True
        if problems:
            batch.notes.reject(readings[is_rejected], [problems[row] for row in sorted(problems)])
        is_lapse[rows[(found.outcomes == _IN_A_LAPSE).any(axis=1) & needs_a_past]] = True
        if is_lapse.any():
            x[is_lapse] = 0.0
            readings = readings.with_flag(Mark.LAPSE, is_lapse).with_columns(y=np.where(is_lapse, np.nan, readings.y))
        delayed = readings.with_columns(x=x).with_flag(EngineFlag.DUPLICATE, rows[found.is_repeat > 0].tolist())
        yield replace(batch, readings=delayed[~is_rejected | is_lapse])

    def _columns_in(self, layout: Layout) -> list[int]:
        """Return where each delayed feature is in x, or -1."""
        return [layout.names.index(name) if name in layout.names else -1 for name in self._names]

    def _look_back(self, readings: Readings, rows: Integers, columns: Integers) -> Lookups:
        """Take these rows in order. The compiled code stops wherever a past must be made, tidied or freed."""
        pasts, sensors = self.pasts, readings.sensors.values
        found = self._lookups(readings, rows, columns)
        heads = found.heads_of_sensors
        # How many of each sensor's arrivals the table has been told of.
        marked = np.zeros(len(sensors), np.int64)
        marked[heads != NO_PAST] = pasts.heads[heads[heads != NO_PAST], ARRIVALS]
        entered = np.append(0, np.cumsum(found.tasks == delays.ENTERS))  # before each row
        spans, hold = self._delays - self._leeway, self._hold + self._leeway

        done = 0
        while done < len(rows):
            now = self._departures.round
            end = min(int(entered.searchsorted(entered[done] + now.readings_left)), len(rows))
            stop = delays.look_back(pasts.pool, pasts.heads, found, done, end, spans, hold, now.seconds)
            if stop < end:
                place = found.sensors.item(stop)
                if heads[place] != NO_PAST:
                    arrivals = int(pasts.heads[heads[place], ARRIVALS])
                    if arrivals > marked[place]:
                        pasts.mark_arrivals(sensors[place], marked.item(place), arrivals)
                    marked[place] = arrivals
                    pasts.make_room(sensors[place])
                elif (head := pasts.add(sensors[place])) is not None:
                    heads[place], marked[place] = head, 0
                else:
                    found.outcomes[stop] = _NO_ROOM
                    stop += 1
            if self._departures.count(int(entered[stop] - entered[done])):
                heads[:] = self._heads_of(sensors)
            done = stop

        places = np.flatnonzero(heads != NO_PAST)
        arrived = pasts.heads[heads[places], ARRIVALS].astype(np.int64)
        for place, since, until in zip(places.tolist(), marked[places].tolist(), arrived.tolist(), strict=True):
            if until > since:
                pasts.mark_arrivals(sensors[place], since, until)
        return found

    def _heads_of(self, sensors: list[str]) -> Integers:
        return np.fromiter(map(self.pasts.entries.get, sensors, repeat(NO_PAST)), np.int64, len(sensors))

    def _lookups(self, readings: Readings, rows: Integers, columns: Integers) -> Lookups:
        serials, serial_places = distinct(readings.serial.tolist())
        units = np.array([zlib.crc32((serial or "").encode()) for serial in serials])[serial_places]
        # The highest 52 bits, which a float holds exactly, made odd so that none is taken for NO_PRINT.
        prints = np.where(
            readings.is_stamped, (fingerprints(readings) >> np.uint64(12)) | np.uint64(1), delays.NO_PRINT
        )
        own = np.zeros((len(rows), delays.VALUES + len(self._names)))
        own[:, delays.UNIT], own[:, delays.TIME], own[:, delays.PRINT] = units[rows], readings.time[rows], prints[rows]
        own[:, delays.VALUES :] = readings.x[rows[:, None], columns]
        own[readings.flagged(Mark.LAPSE)[rows], delays.VALUES :] = LAPSED
        return Lookups(
            rows=own,
            tasks=np.where(readings.flagged(OFF_THE_RECORD)[rows], delays.ONLY_LOOKS, delays.ENTERS),
            sensors=readings.sensors.places[rows],
            heads_of_sensors=self._heads_of(readings.sensors.values),
            values=np.zeros(columns.shape),
            outcomes=np.full(columns.shape, delays.FOUND),
            is_repeat=np.zeros(len(rows), np.int64),
        )

    def _unknown_feature(self, layout: Layout) -> Unusable:
        lacking = tuple(name for name in self._names if name not in layout.names)
        return Unusable("unknown_feature", f"input.delay names {brief(lacking)}, and x has {brief(layout.names)}")

    def _problem(self, outcomes: list[int]) -> Unusable:
        """Word the rejection of a reading, by the first of its features that has no value."""
        feature = next(place for place, outcome in enumerate(outcomes) if outcome != delays.FOUND)
        if outcomes[feature] == _NO_ROOM:
            return _STATE_FULL
        name, delay = self._names[feature], spell_duration(self._delays.item(feature))
        cause = self._cause(outcomes[feature], delay)
        return Unusable(NO_PAST_VALUE, f"the feature {name!r} has no value from {delay} before this reading: {cause}")

    def _cause(self, outcome: int, delay: str) -> str:
        if outcome == delays.BEFORE_THE_PAST:
            return (
                f"that is expected in a sensor's first {delay}. Later on, it means that the reading is late, or that "
                f"the delay spans more than {MOST_READINGS:,} readings or than checkpoint.max_state_bytes allows"
            )
        if outcome == _IN_A_LAPSE:
            return "the sensor's last reading before then was rejected, for a feature that was stale, missing or bad"
        # Maintenance leaves no trace, so a gap that it made cannot be told from any other.
        aside = ", leaving maintenance aside" if self._has_maintenance else ""
        if self._hold:
            return f"its last value before then was older than input.hold{aside}"
        return f"the readings have a gap there{aside}. If the sensor reports only on change, set input.hold"
