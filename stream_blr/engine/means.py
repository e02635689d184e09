"""Each sensor's mean over the hours or days of one calendar, published once, when event time has left the period.

A sensor closes a period by going on into the next, or by two readings beyond it, so one stray stamp closes nothing.
It also beats whenever its time passes a multiple of the grace. A beat closes the periods that were over at its beat
before, of sensors that have been silent ever since. So no clock, however wrong, closes a period that is being filled.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import median_high

import numpy as np

from stream_blr.engine.stored import Key, Kind, MeanRecord, OpenMean, Span, key_for, merged
from stream_blr.events.calendar import EARLIEST, LATEST, Calendar
from stream_blr.events.periods import NUDGE, STAMP_LEADS
from stream_blr.events.predictions import EngineFlag, PeriodMean, Predictions, flag_names
from stream_blr.formats.times import to_datetimes
from stream_blr.model import period_means
from stream_blr.model.contract import Flag, Floats, Integers
from stream_blr.records import Changes, DamagedRecord, pack, unpack
from stream_blr.settings.schema import Settings

STRAGGLERS = "in_no_mean"  # among the outcomes

_LONGEST_GRACE, _SHORTEST_HORIZON = 6 * 3600, 7 * 86400
_MOST_OPEN, _MOST_PUBLISHED_SPANS, _COUNTED_PERIODS = 3, 8, 15
_TRACK_BYTES, _RECORD_BYTES = 1500, 400
_MATTERING = int(~(Flag.OUTLIER | Flag.SUSPECT_TIME | Flag.REFUSED))  # These say nothing of an estimate.


@dataclass(slots=True)
class _Open:
    start: float
    end: float
    row: int  # in the table of sums


@dataclass(slots=True)
class _Track:
    open: list[_Open] = field(default_factory=list)  # the one that was added to last comes last
    published: list[Span] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    previous: float = EARLIEST  # a time in the period of the reading before
    heard: int = 0
    beat: float = EARLIEST
    beat_heard: int = 0
    # Between these times, a reading only adds to this row.
    since: float = 0.0
    until: float = 0.0
    row: int = -1


@dataclass(slots=True)
class _Ending:
    """The sensors with an open period that ends at one time."""

    periods: dict[str, _Open] = field(default_factory=dict)
    quietest: int = 0  # None of them was last heard before this.


class Means:
    kinds: tuple[Kind, ...] = ("mean",)

    def __init__(self, name: str, settings: Settings) -> None:
        self._calendar, self._settings = Calendar(name, settings.output.timezone), settings
        self._grace = min(self._calendar.length, _LONGEST_GRACE)
        # A beat from further ahead is a wrong clock's.
        self._horizon = max(3 * self._calendar.length, _SHORTEST_HORIZON)
        self._tracks: dict[str, _Track] = {}
        self._endings: dict[float, _Ending] = {}
        self._heard = 0
        self._sums: Floats = np.zeros((0, period_means.SUMS_WIDTH))
        self._counts: Integers = np.zeros((0, 2), np.int64)  # of readings, and their flags
        self._free_rows: list[int] = []
        self._closed: list[tuple[str, _Open]] = []
        self._dropped: list[int] = []
        self._changed: set[str] = set()

    def process(self, predictions: Predictions, outcomes: Counter[str]) -> list[PeriodMean]:
        """The periods that these readings close."""
        time = predictions.readings.time + NUDGE - STAMP_LEADS[self._settings.input.stamp]
        places = np.flatnonzero(~np.isnan(predictions.estimates.mean) & (time > EARLIEST) & (time < LATEST))
        names, tracks, placed = predictions.readings.sensor[places].tolist(), self._tracks, []
        for heard, (name, now) in enumerate(zip(names, time[places].tolist(), strict=True), self._heard + 1):
            if (track := tracks.get(name)) is not None and track.since <= now < track.until:
                track.heard = heard
                placed.append(track.row)
            else:
                placed.append(self._place(name, track, now, heard))
        self._heard += len(names)
        self._changed.update(filter(tracks.__contains__, set(names)))
        rows = np.array(placed, np.int64)
        outcomes[STRAGGLERS] += int(np.count_nonzero(rows < 0))
        places, rows = places[rows >= 0], rows[rows >= 0]
        estimates = type(predictions.estimates)._make(column[places] for column in predictions.estimates)
        np.add.at(self._counts[:, 0], rows, 1)
        np.bitwise_or.at(self._counts[:, 1], rows, estimates.flags & _MATTERING)
        estimates.mean[estimates.flags & int(Flag.STUCK) > 0] = np.nan
        period_means.add(self._sums, rows, time[places], estimates)
        return self._finish(outcomes)

    def _finish(self, outcomes: Counter[str]) -> list[PeriodMean]:
        closed, dropped, self._closed, self._dropped = self._closed, self._dropped, [], []
        outcomes[STRAGGLERS] += int(self._counts[dropped, 0].sum())
        means = self._describe(closed, is_final=True)
        self._free_rows += [*dropped, *(period.row for _, period in closed)]
        return means

    def incomplete(self) -> list[PeriodMean]:
        """The open periods as they stand. They stay open."""
        periods = [(name, period) for name, track in self._tracks.items() for period in track.open]
        return self._describe(sorted(periods, key=lambda each: (each[1].start, each[0])), is_final=False)

    def _place(self, name: str, track: _Track | None, now: float, heard: int) -> int:
        """The row that a reading adds to, or -1."""
        if track is None:
            if self.state_bytes + _TRACK_BYTES > self._settings.checkpoint.max_state_bytes:
                return -1
            track = self._tracks[name] = _Track()
        start, end = self._calendar.span(now)
        track.heard, track.row, cell = heard, -1, now // self._grace * self._grace
        if cell != track.beat:
            if cell > track.beat:
                self._close_silent(track.beat, track.beat_heard)
            track.beat, track.beat_heard = cell, heard
        for period in [each for each in track.open if each.end == start or each.end <= min(start, track.previous)]:
            self._close(name, track, period)
        if not any(since <= now < until for since, until in track.published):
            holding = [each for each in track.open if each.start <= now < each.end or each.end == end]
            period = holding[0] if holding else self._open(name, start, end)
            track.open, track.row = [*(each for each in track.open if each is not period), period], period.row
            if len(track.open) > _MOST_OPEN:
                self._dropped.append(self._release(name, track, track.open[0]).row)
        is_settled = start <= track.previous < end
        track.since, track.until = (max(start, cell), min(end, cell + self._grace)) if is_settled else (0.0, 0.0)
        track.previous = start
        return track.row

    def _close_silent(self, time: float, heard: int) -> None:
        silent: list[tuple[float, str]] = []
        for end, ending in self._endings.items():
            if time - self._horizon < end <= time and ending.quietest < heard:
                last_heard = {name: self._tracks[name].heard for name in ending.periods}
                silent += ((end, name) for name, last in last_heard.items() if last < heard)
                ending.quietest = min((last for last in last_heard.values() if last >= heard), default=0)
        for end, name in sorted(silent):
            self._close(name, self._tracks[name], self._endings[end].periods[name])

    def _open(self, name: str, start: float, end: float) -> _Open:
        if not self._free_rows:
            size, more = len(self._sums), [(0, len(self._sums) + 16), (0, 0)]
            self._sums, self._counts = np.pad(self._sums, more), np.pad(self._counts, more)
            self._free_rows = list(range(size, len(self._sums)))
        period = _Open(start, end, self._free_rows.pop())
        self._sums[period.row] = self._counts[period.row] = 0
        self._endings.setdefault(end, _Ending()).periods[name] = period
        return period

    def _release(self, name: str, track: _Track, period: _Open) -> _Open:
        track.open.remove(period)
        track.since = track.until = 0.0
        del self._endings[period.end].periods[name]
        if not self._endings[period.end].periods:
            del self._endings[period.end]
        self._changed.add(name)
        return period

    def _close(self, name: str, track: _Track, period: _Open) -> None:
        self._closed.append((name, self._release(name, track, period)))
        spans = merged([*track.published, (period.start, period.end)])
        # The oldest gaps are given up.
        track.published = spans if len(spans) <= _MOST_PUBLISHED_SPANS else [(spans[0][0], spans[1][1]), *spans[2:]]

    def _describe(self, periods: list[tuple[str, _Open]], is_final: bool) -> list[PeriodMean]:
        if not periods:
            return []
        start, end, rows = np.array([(period.start, period.end, period.row) for _, period in periods]).T
        sums, (readings, flags) = self._sums[rows.astype(int)], self._counts[rows.astype(int)].T
        counts, pace = period_means.counts_and_pace(sums)
        usual = []
        for (name, _), rate, own_pace in zip(periods, (readings / (end - start)).tolist(), pace.tolist(), strict=True):
            track = self._tracks[name]
            # A first period is mostly a part of one, so its pace stands in.
            rates = [*track.rates[1 - _COUNTED_PERIODS :], rate if track.rates or math.isnan(own_pace) else own_pace]
            usual.append(median_high(rates))
            track.rates = rates if is_final else track.rates
        completeness = np.minimum(counts / np.maximum(np.rint(usual * (end - start)), 1), 1.0)
        output = self._settings.output
        found = period_means.summarise(sums, end - start, completeness, output.coverage)
        found = found._replace(
            **{name: getattr(found, name).clip(*output.limits) for name in ("mean", "lower", "upper")}
        )
        flags = map(flag_names, (flags if is_final else flags | int(EngineFlag.INCOMPLETE)).tolist())
        numbers = (column.tolist() for column in (*found, counts.astype(int), completeness))
        rest = zip(to_datetimes(start), to_datetimes(end), *numbers, flags, strict=True)
        model, label = self._settings.kafka.group_id, self._calendar.name
        return [PeriodMean(model, name, label, *values) for (name, _), values in zip(periods, rest, strict=True)]

    def load(self, key: bytes, parsed: Key, record: bytes) -> bool:
        if parsed.number != self._calendar.length:
            return False
        stored = unpack(key, record, MeanRecord)
        sums = [np.frombuffer(each.sums, "<f8") for each in stored.open if len(each.sums) == 8 * self._sums.shape[1]]
        if len({each.end for each in stored.open}) != len(sums) or not np.isfinite(sums).all():
            raise DamagedRecord(key, "its numbers are not sums over a period")
        given = stored.published, stored.rates, stored.previous, stored.heard, stored.beat, stored.beat_heard
        track = self._tracks[parsed.sensor] = _Track([], *given)
        for each, numbers in zip(stored.open, sums, strict=True):
            track.open.append(period := self._open(parsed.sensor, each.start, each.end))
            self._sums[period.row], self._counts[period.row] = numbers, (each.readings, each.flags)
        self._heard = max(self._heard, stored.heard)
        return True

    @property
    def state_bytes(self) -> int:
        return _TRACK_BYTES * len(self._tracks)

    @property
    def changed_bytes(self) -> int:
        return _RECORD_BYTES * len(self._changed)

    def take_changes(self) -> Changes:
        changes: Changes = {}
        for name in self._changed:
            track, key = self._tracks[name], key_for("mean", name, self._calendar.length)
            periods = [
                OpenMean(
                    each.start, each.end, self._sums[each.row].astype("<f8").tobytes(), *self._counts[each.row].tolist()
                )
                for each in track.open
            ]
            given = track.published, track.rates, track.previous, track.heard, track.beat, track.beat_heard
            changes[key] = pack(key, MeanRecord(periods, *given))
        self._changed = set()
        return changes
