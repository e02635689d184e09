"""How far most sensors' stamps have come on a topic, counting the tags that still wait.

The clock stage knows only of readings that have gone out. This takes the same vote among the events as they arrive, so
it is never behind that stage. `model/tag_windows/overtaking.py` says what it is needed for.
"""

import math
from itertools import repeat

import numpy as np

from stream_blr.engine.stages.clock.clocks import CLOCK_BYTES, Clocks, FleetTimes
from stream_blr.engine.stages.clock.stage import lateness_seconds
from stream_blr.engine.timelines.stage import beat_seconds
from stream_blr.events.flags import UNPLACED, Mark
from stream_blr.events.readings import Readings
from stream_blr.events.tags import GRACE_SECONDS
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.tag_windows.layout import NONE, Arrivals, Front
from stream_blr.model.timing.fleet_time import FLEET_TIME_WIDTH
from stream_blr.model.timing.kernel import NO_CLOCK, NO_PRINT, judge_stamps
from stream_blr.model.timing.limits import DAY
from stream_blr.settings.schema import Settings


class TagClocks:
    def __init__(self, settings: Settings) -> None:
        self._clocks, self._times = Clocks("tag-clock"), FleetTimes("tag-time", more=1)
        self.tables = self._clocks, self._times
        self._lateness, self._beat = lateness_seconds(settings), beat_seconds(settings.period_lengths)
        self._budget = settings.checkpoint.max_state_bytes
        self._day = -1.0  # of the fleet's seconds, when departed sensors were last removed

    @property
    def fleet_time(self) -> float:
        return float(self._times.copy().time)

    def front(self, may_move: bool) -> Front:
        """Return the front, for the kernel to change in place."""
        time = self._times.for_changing()[FLEET_TIME_WIDTH:] if may_move else np.zeros(1)
        return Front(time, self._beat, GRACE_SECONDS)

    def hear(self, events: Readings) -> Arrivals:
        """Count the votes of tags and whole readings. Those of a file have none, since its time closes its windows."""
        is_tag = events.quantity.astype(np.bool_)
        has_vote = ~events.flagged(UNPLACED | Mark.IN_ORDER)
        fleet_times = np.full(len(events), -math.inf)
        if has_vote.any():
            fleet_times[has_vote] = self._vote(events[has_vote])
        tags, times = np.where(is_tag, is_tag.cumsum() - 1, NONE), np.where(has_vote, events.time, -math.inf)
        return Arrivals(tags, times, fleet_times, np.zeros(len(events), np.bool_))

    def _vote(self, events: Readings) -> Floats:
        """Return the fleet's time after each event."""
        clocks, (sensors, places) = self._clocks, events.sensors
        rows = self._rows_of(sensors)
        state = clocks.numbers[: clocks.size], clocks.recent_prints[: clocks.size]
        fleet = self._times.for_changing()[:FLEET_TIME_WIDTH]
        # Beside the moments between the tags of one scan, the gap to the next scan would be taken for a leap.
        beats = events.time // self._beat * self._beat
        prints, has_y = np.full(len(events), NO_PRINT), np.zeros(len(events), np.bool_)
        timing = judge_stamps(*state, fleet, rows[places], beats, prints, has_y, self._lateness, self._beat)

        clocks.mark_sensors("tag-clock", filter(clocks.entries.__contains__, sensors))
        day, self._day = self._day, timing.fleet_seconds[-1] // DAY
        clocks.remove_blank(rows[rows != NO_CLOCK] if day == self._day else np.arange(clocks.size))
        return timing.fleet_time

    def _rows_of(self, sensors: list[str]) -> Integers:
        """Return the row of each sensor's clock, which is made if there is none, or NO_CLOCK if there is no room."""
        clocks = self._clocks
        rows = np.fromiter(map(clocks.entries.get, sensors, repeat(NO_CLOCK)), np.int64, len(sensors))
        for place in np.flatnonzero(rows == NO_CLOCK).tolist():
            if clocks.state_bytes + CLOCK_BYTES <= self._budget:
                rows[place] = clocks.add(sensors[place])
        return rows
