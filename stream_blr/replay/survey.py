"""Looks through the names and times of a file or a frame before its rows are learned, in up to three passes.

1. If time never falls from row to row, and spans no more than ten years, there is nothing to find.
2. Otherwise each sensor's stamps are summed up as segments, which show where its clock was wrong.
3. If any was, or a sensor's time steps back, the wrong rows get their guesses, and the others say whether to sort.
   They are also asked if the sensors are to be interleaved, as the network needs them to be.

Each pass yields after every run of rows, so that the caller can hear a stop.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import compress
from typing import Any

import numpy as np

from stream_blr.events.decoder import Decoder, Origin
from stream_blr.formats.fields import Fields
from stream_blr.formats.wanted import FileSettings
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.replay.guesses import Guesses, SeriesName, row_keys
from stream_blr.replay.segments import Series
from stream_blr.replay.wrong_clocks import Stretch, wrong_stretches
from stream_blr.settings.fields import InputSettings

# These bound the memory that a survey takes.
_MOST_SENSORS_FOLLOWED = _MOST_SEGMENTS = 500_000
_NO_TIMES = (-math.inf,) * 3
# A step back between sensors that is longer than this is the file's layout. A shorter one may be a real delay.
_LONGEST_DELAY_SECONDS = 86400

# Gives the names and times of all rows, from the start.
Scan = Callable[[], Iterable[Fields]]


class Survey:
    """What it has found is known once `take` has ended. Until then, and for a pipe, it has found nothing."""

    def __init__(self, settings: FileSettings, decoder: Decoder[Any], interleaves: bool = False) -> None:
        self.is_plainly_in_order = False  # whether time never falls from row to row
        self.steps_back = False  # whether any row has an earlier stamp than its sensor's row before
        self.goes_back_for_good = False  # whether neither a wrong clock nor one stray row explains such a step
        self.guesses = Guesses({})
        self._long, self._decoder = settings.long, decoder
        self._has_services = isinstance(settings, InputSettings) and settings.has_services
        self._interleaves = interleaves  # whether time must not go far back from one sensor to the next either

    def take(self, scan: Scan, skim: Scan | None = None) -> Iterator[None]:
        """Make the passes. The first needs no names, so it takes `skim` if there is one."""
        self.is_plainly_in_order = yield from self._is_plainly_in_order(skim or scan)
        if self.is_plainly_in_order:
            return
        stretches = yield from self._find_wrong_clocks(scan)
        self.guesses = Guesses(stretches, is_long=bool(self._long))
        yield from self._guess_and_judge_order(scan)
        # A service that is noted late changes every reading since, so there even one stray row is put in its place.
        self.goes_back_for_good |= self.steps_back and self._has_services

    def _is_plainly_in_order(self, scan: Scan) -> Generator[None, None, bool]:
        """Say whether time never falls, and has no room for an absurd stamp. This is quick, since it reads no names."""
        first, last = math.inf, -math.inf
        for fields in scan():
            times = self._decoder.times(fields)
            times = times[~np.isnan(times) & ~self._decoder.is_only_predicted(fields)]
            has_own_times = times.any()
            if not has_own_times or (np.diff(times, prepend=last) < 0).any():
                return False
            first, last = min(first, times[0]), times[-1]
            if last - first > LONGEST_GAP_SECONDS:
                return False
            yield
        return last > -math.inf  # A pipe shows no rows.

    def _find_wrong_clocks(self, scan: Scan) -> Generator[None, None, dict[SeriesName, deque[Stretch]]]:
        """Return the wrong stretches of each series that has any, and note whether time steps back."""
        stretches: dict[SeriesName, deque[Stretch]] = {}
        followed: dict[SeriesName, Series] = {}

        def conclude() -> None:
            for name, series in followed.items():
                self.steps_back |= series.steps_back
                for stretch in wrong_stretches(series):
                    stretches.setdefault(name, deque()).append(stretch)
            followed.clear()

        most_segments = 0  # A row adds at most one, so they seldom need counting.
        for rows in self._timed_rows(scan):
            for name, key, time in rows:
                if series := followed.get(name):
                    series.add(key, time)
                else:
                    followed[name] = Series(key, time)
                most_segments += 1
            if most_segments > 2 * _MOST_SEGMENTS:
                most_segments = sum(len(series.segments) for series in followed.values())
                if most_segments > _MOST_SEGMENTS:
                    conclude()
                    most_segments = 0
            yield
        conclude()
        return stretches

    def _guess_and_judge_order(self, scan: Scan) -> Iterator[None]:
        """Give the wrong rows their guesses, and look among the others for a step back that lasts.

        A step back lasts unless leaving out one stray row, on either side of it, would mend it.
        """
        guesses = self.guesses
        is_order_open = (self.steps_back or self._interleaves) and not self._long  # The long format is sorted anyway.
        if guesses.is_complete and not is_order_open:
            return
        last_three: dict[SeriesName, tuple[float, ...]] = {}
        of_any_sensor = _NO_TIMES
        for rows in self._timed_rows(scan):
            for name, key, time in rows:
                if guesses.offer(name, key, time) or not is_order_open:
                    continue
                # The step in question is the one from the second of these times to the third.
                first, second, third = last_three.get(name, _NO_TIMES)
                if third < second and third < first and time < second:
                    self.goes_back_for_good, is_order_open = True, False
                last_three[name] = second, third, time
                if self._interleaves:
                    first, second, third = of_any_sensor
                    if max(third, time) + _LONGEST_DELAY_SECONDS < min(first, second):
                        self.goes_back_for_good, is_order_open = True, False
                    of_any_sensor = second, third, time
            if guesses.is_complete and not is_order_open:
                return
            if len(last_three) > _MOST_SENSORS_FOLLOWED:
                last_three.clear()
            yield

    def _timed_rows(self, scan: Scan) -> Iterator[Iterator[tuple[SeriesName, int, float]]]:
        """Give the series, key and stamp of each row that is used and has a time. Stop if the first rows have none."""
        is_timed = False
        offset = 0
        for fields in scan():
            origin = Origin.of_rows("", offset, len(fields.messages or fields.message))
            offset += len(origin.offsets)
            names, times, has_own_time = self._decoder.identify(fields, origin)
            has_a_say = ~self._decoder.is_only_predicted(fields)
            is_timed = is_timed or bool(has_own_time[has_a_say].any())
            if has_a_say.any() and not is_timed:
                return
            quantities = map(str, fields.column(self._long.name)) if self._long else [None] * len(names)
            keys = row_keys(origin.offsets[fields.message], fields.place)
            rows = zip(zip(names, quantities, strict=True), keys.tolist(), times.tolist(), strict=True)
            is_used = has_own_time & ~np.isnan(times) & has_a_say & self._decoder.keeps(fields)
            yield compress(rows, is_used.tolist())
