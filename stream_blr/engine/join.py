"""Pairs the mean of a sensor's readings over a period with that period's reference.

Which periods close, and with which sums, depends on the readings alone, and the first reference for a period
stands, or with a history the last. So where each side comes in order, the pairs are the same whichever arrives first.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise, repeat
from operator import add
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, structs

from stream_blr.engine.fleet import Fleet
from stream_blr.engine.journal import Journal
from stream_blr.engine.stored import JoinHead, Key, Kind, Period, ReferenceValue, key_for
from stream_blr.errors import Unusable
from stream_blr.events.periods import PeriodGrid, Sites
from stream_blr.events.readings import (
    LATE,
    PERIOD,
    READING,
    REFERENCE,
    REVISION,
    Layout,
    Readings,
    factorize,
    padded,
    runs,
)
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.records import Changes, pack, unpack
from stream_blr.settings.schema import Settings

# Enough for a steady median, and few enough to follow a change of cadence within days.
_COUNTED_PERIODS = 101
# A reading from further back than this may be the true time, after a clock that ran ahead.
_STRAGGLING_PERIODS = 24
_HEAD_BYTES, _ENTRY_BYTES, _COLUMN_BYTES = 1500, 250, 32

_SIDES: tuple[Kind, ...] = ("period", "reference")

OUTCOMES = (
    "learned",
    "incomplete",
    "expired_period",
    "expired_reference",
    "repeated",
    "revised",
    "retracted",
    "late",
    "straggler",
    "unusable",
)


class _Run(Struct, gc=False):
    """A reference, which has no layout, or a sensor's consecutive readings of one period."""

    rows: list[int]
    sensor: str
    number: int
    layout: Layout | None
    design: list[list[float]]  # by column
    serial: str | None
    family: str | None
    site: str | None


class Pair(NamedTuple):
    sensor: str
    serial: str | None
    family: str | None
    period: Period
    reference: ReferenceValue


@dataclass(slots=True)
class Track:
    head: JoinHead = field(default_factory=JoinHead)
    periods: dict[int, Period] = field(default_factory=dict)
    references: dict[int, ReferenceValue] = field(default_factory=dict)

    def side(self, kind: str) -> dict[int, Any]:
        return self.periods if kind == "period" else self.references


_NO_TRACK = Track()


def _cost(entry: Period | ReferenceValue | None) -> int:
    return 0 if entry is None else _ENTRY_BYTES + (_COLUMN_BYTES * len(entry.sums) if isinstance(entry, Period) else 0)


class Join:
    """A stage: it takes the references out of a batch, and puts each pair before the row that completes it."""

    kinds: tuple[Kind, ...] = ("join", "period", "reference")

    def __init__(self, settings: Settings, fleet: Fleet, journal: Journal) -> None:
        assert settings.reference
        self.grid = PeriodGrid(settings.reference, settings.input.stamp)
        self.tracks: dict[str, Track] = {}
        self.state_bytes = 0
        self.capacity = settings.reference.max_pending_periods
        self._min_share = settings.reference.min_share
        self._served = Sites(settings.reference).placed
        self._budget = settings.checkpoint.max_state_bytes
        self._revises = settings.history.pairs > 0
        self._fleet = fleet
        self._journal = journal
        self._outcomes: Counter[str] = Counter()
        self._changed_entries: set[tuple[Kind, str, int]] = set()
        self._changed_heads: set[str] = set()

    def takes_whole(self, batch: Readings) -> bool:
        """Who is evicted depends on all that came before, so near the budget events are taken one at a time."""
        most = _HEAD_BYTES + _ENTRY_BYTES + _COLUMN_BYTES * (1 + max(MAX_FEATURES.values()))
        return self.state_bytes + len(batch) * most <= self._budget

    def process(self, batch: Readings, outcomes: Counter[str]) -> Readings:
        self._outcomes = outcomes
        self._journal.note(setattr, self, "state_bytes", self.state_bytes)
        pairs: dict[int, Pair | None] = {}
        late: list[int] = []
        revisions: list[int] = []
        for run in self._runs(batch):
            row = run.rows[0]
            if run.layout is None and self._revises and self._is_over(run.sensor, run.number):
                revisions.append(row)
            elif run.layout is None:
                value = ReferenceValue(batch.y.item(row), batch.y_variance.item(row))
                pairs[row] = self._add_reference(run.sensor, run.number, value)
            elif self._is_learned(run.sensor, run.number):
                late += run.rows
                outcomes["straggler"] += len(run.rows)
            else:
                pairs[row] = self._add_readings(run)
        found = {row: pair for row, pair in pairs.items() if pair}
        batch = batch.marked(np.array(late), LATE) if late else batch
        if revisions:
            time = batch.time.copy()
            time[revisions] = self.grid.middle(self.grid.nearest(time[revisions]))
            batch = replace(batch.marked(np.array(revisions), REVISION), time=time)
        return batch.with_inserted(self._as_rows(list(found.values())), list(found))

    def _runs(self, batch: Readings) -> Iterator[_Run]:
        is_reference = batch.kind == REFERENCE
        numbers = self.grid.of_rows(batch)
        is_taken = batch.kind == READING
        if self._served:
            is_taken &= np.fromiter(map(self._served.__contains__, batch.sensor), np.bool_, len(batch))
        taken = np.flatnonzero(is_taken | is_reference)
        keys = numbers, batch.layout, batch.serial, batch.family, np.where(is_reference, np.arange(len(batch)), -1)
        order, starts = runs(batch.sensor[taken], *(key[taken] for key in keys))
        rows, firsts = taken[order], taken[order[starts]]
        designs: dict[Layout | None, list[list[float]]] = {None: []}
        places = np.zeros(len(rows), np.int64)  # of each row in its layout's design
        for place in set(batch.layout[firsts].tolist()) - {-1}:
            layout, is_own = batch.layouts[place], batch.layout[rows] == place
            with suppress(Unusable):  # the engine rejects these
                features = self._fleet.blueprints(layout.names).features
                designs[layout] = features.expand(batch.x[rows[is_own], : len(layout.names)]).T.tolist()
                places[is_own] = np.arange(np.count_nonzero(is_own))
        layouts, listed = (*batch.layouts, None), rows.tolist()
        named = batch.sensor, numbers, batch.layout, batch.serial, batch.family, batch.site
        heads = (column[firsts].tolist() for column in named)
        spans = pairwise([*starts.tolist(), len(rows)])
        for (start, end), at, sensor, number, place, *labels in zip(
            spans, places[starts].tolist(), *heads, strict=True
        ):
            if (design := designs.get(layouts[place])) is not None:
                columns = [column[at : at + end - start] for column in design]
                yield _Run(listed[start:end], sensor, number, layouts[place], columns, *labels)

    def _as_rows(self, pairs: list[Pair]) -> Readings:
        layouts, places = factorize([pair.period.layout for pair in pairs])
        numbers = np.array([pair.period.number for pair in pairs], np.int64)
        return Readings.of(
            len(pairs),
            layouts,
            padded([[total / pair.period.readings for total in pair.period.sums] for pair in pairs]),
            kind=PERIOD,
            layout=places,
            time=self.grid.middle(numbers),
            sensor=[pair.sensor for pair in pairs],
            serial=[pair.serial for pair in pairs],
            family=[pair.family for pair in pairs],
            site=[pair.period.site for pair in pairs],
            y=[pair.reference.y for pair in pairs],
            y_variance=[pair.reference.variance for pair in pairs],
        )

    def _is_over(self, sensor: str, number: int) -> bool:
        """Whether a reference for this period could only be a revision."""
        is_imported = self.grid.middle(np.array(number)) <= self._fleet.learned_until(sensor)
        return bool(is_imported) or self._has_passed(number, self.tracks.get(sensor, _NO_TRACK).head.last_learned)

    def last_periods(self) -> dict[str, int]:
        """For each sensor, the last period whose reference would be a revision."""
        last = {name: track.head.last_learned for name, track in self.tracks.items()}
        for name in self._fleet.sensors if self._revises else ():
            if last.get(name) is None and (until := self._fleet.learned_until(name)) > -np.inf:
                last[name] = int(self.grid.containing(np.array(until - self.grid.length / 2)))
        return {name: number for name, number in last.items() if number is not None}

    def _is_learned(self, sensor: str, number: int) -> bool:
        head = self.tracks.get(sensor, _NO_TRACK).head
        return head.first_learned is not None and head.first_learned <= number <= (head.last_learned or 0)

    def _add_readings(self, run: _Run) -> Pair | None:
        sensor, number, serial = run.sensor, run.number, run.serial
        head = self._track(sensor).head
        self._journal.on_commit(self._changed_heads.add, sensor)
        if serial is not None and serial != head.serial:
            if head.serial is not None:
                self._forget_readings(sensor)
            head.serial = serial
        head.family, horizon = run.family, self.capacity
        if head.open is None or 0 <= number - head.open.number <= horizon:
            head.stray = None
            ended = head.open if head.open and number > head.open.number else None
            head.open = _extend(head.open, run)
            return self._close(sensor, head, ended) if ended else None
        # The time went back or leapt ahead. It is believed once it has run on into another period.
        stray, closed = head.stray, head.last_closed
        if closed is not None and 0 <= closed - number < _STRAGGLING_PERIODS:
            self._outcomes["straggler"] += len(run.rows)
            return None
        if stray is None or not 0 < number - stray.number <= horizon:
            head.stray = _extend(stray, run)
            return None
        head.open, head.stray = _extend(None, run), None
        self._outcomes["incomplete"] += 1  # the period that the jump cut off
        return self._close(sensor, head, stray)

    def _add_reference(self, sensor: str, number: int, value: ReferenceValue) -> Pair | None:
        track = self._track(sensor)
        if self._has_passed(number, track.head.last_learned):
            self._outcomes["late"] += 1
        elif number in track.references:
            self._outcomes["repeated" if track.references[number] == value else "revised"] += 1
            if self._revises:
                self._put("reference", sensor, number, value)
        else:
            self._put("reference", sensor, number, value)
            return self._match(sensor, number)
        return None

    def _close(self, sensor: str, head: JoinHead, period: Period) -> Pair | None:
        is_complete = not head.counts or period.readings >= self._min_share * median(head.counts)
        head.counts = [*head.counts[1 - _COUNTED_PERIODS :], period.readings]
        head.last_closed = period.number
        if not is_complete:
            self._outcomes["incomplete"] += 1
        elif period.number in self.tracks[sensor].periods or self._has_passed(period.number, head.last_learned):
            self._outcomes["expired_period"] += 1
        else:
            self._put("period", sensor, period.number, period)
            return self._match(sensor, period.number)
        return None

    def _match(self, sensor: str, number: int) -> Pair | None:
        track = self.tracks[sensor]
        head, period, reference = track.head, track.periods.get(number), track.references.get(number)
        if period is None or reference is None:
            for kind in _SIDES:
                while len(track.side(kind)) > self.capacity:
                    self._expire(kind, sensor, [min(track.side(kind))])
            return None
        for kind in _SIDES:
            self._put(kind, sensor, number, None)
            # Periods are learned in order, so what is older can no longer be.
            if min(track.side(kind), default=number) < number:
                self._expire(kind, sensor, [other for other in track.side(kind) if self._has_passed(other, number)])
        if head.first_learned is None or not self._has_passed(head.last_learned or 0, number):
            head.first_learned = number
        head.last_learned = number
        self._journal.on_commit(self._changed_heads.add, sensor)
        return Pair(sensor, head.serial, head.family, period, reference)

    def _has_passed(self, number: int, learned: int | None) -> bool:
        """A period that lies decades off was a wrong clock's, and shuts no other out."""
        return learned is not None and 0 <= (learned - number) * self.grid.length <= LONGEST_GAP_SECONDS

    def reset(self, sensor: str) -> None:
        if sensor in self.tracks:
            self._forget_readings(sensor)
            self.tracks[sensor].head = JoinHead()

    def _forget_readings(self, sensor: str) -> None:
        """For a sensor that starts afresh. Its site's references still hold."""
        track = self.tracks[sensor]
        self._expire("period", sensor, list(track.periods))
        track.head.open = track.head.stray = track.head.first_learned = None
        track.head.counts = []
        self._journal.on_commit(self._changed_heads.add, sensor)

    def _track(self, sensor: str) -> Track:
        """With a head that may be changed."""
        if self.state_bytes > self._budget:
            self._evict()
        if (track := self.tracks.get(sensor)) is None:
            self._journal.put(self.tracks, sensor, track := Track())
            self.state_bytes += _HEAD_BYTES
            self._journal.on_commit(self._changed_heads.add, sensor)
        self._journal.note(setattr, track, "head", structs.replace(track.head))
        return track

    def _evict(self) -> None:
        """Names that have shown the least go first, so that a flood of them cannot push real sensors out."""

        def standing(sensor: str) -> tuple[bool, int, str]:
            head = self.tracks[sensor].head
            seen = sum(head.counts) + (head.open.readings if head.open else 0) + len(self.tracks[sensor].references)
            return sensor in self._fleet.sensors, seen, sensor

        for sensor in sorted(self.tracks, key=standing):
            if self.state_bytes <= 0.9 * self._budget:
                break
            for kind in _SIDES:
                self._expire(kind, sensor, list(self.tracks[sensor].side(kind)))
            self._journal.put(self.tracks, sensor, None)
            self.state_bytes -= _HEAD_BYTES
            self._journal.on_commit(self._changed_heads.add, sensor)

    def _put(self, kind: Kind, sensor: str, number: int, entry: Period | ReferenceValue | None) -> None:
        side = self.tracks[sensor].side(kind)
        self.state_bytes += _cost(entry) - _cost(side.get(number))
        self._journal.put(side, number, entry)
        self._journal.on_commit(self._changed_entries.add, (kind, sensor, number))

    def _expire(self, kind: Kind, sensor: str, numbers: list[int]) -> None:
        for number in numbers:
            self._put(kind, sensor, number, None)
        self._outcomes[f"expired_{kind}"] += len(numbers)

    def load(self, key: bytes, parsed: Key, record: bytes) -> bool:
        if (track := self.tracks.get(parsed.sensor)) is None:
            track = self.tracks[parsed.sensor] = Track()
            self.state_bytes += _HEAD_BYTES
        if parsed.kind == "join":
            track.head = unpack(key, record, JoinHead)
        else:
            entry = unpack(key, record, Period) if parsed.kind == "period" else unpack(key, record, ReferenceValue)
            track.side(parsed.kind)[parsed.number] = entry
            self.state_bytes += _cost(entry)
        return True

    @property
    def changed_bytes(self) -> int:
        return _ENTRY_BYTES * (len(self._changed_entries) + len(self._changed_heads))

    def take_changes(self) -> Changes:
        entries = {
            key_for(kind, sensor, number): self.tracks.get(sensor, _NO_TRACK).side(kind).get(number)
            for kind, sensor, number in self._changed_entries
        }
        for sensor in self._changed_heads:
            entries[key_for("join", sensor)] = self.tracks[sensor].head if sensor in self.tracks else None
        self._changed_entries, self._changed_heads = set(), set()
        return {key: entry and pack(key, entry) for key, entry in entries.items()}


def _extend(period: Period | None, run: _Run) -> Period:
    """Adds one by one, so that the sums do not depend on where a batch ends."""
    assert run.layout
    # A lone reading does not fix a period's features, so a wrong first one cannot spoil it.
    if period is None or period.number != run.number or (period.layout != run.layout and period.readings == 1):
        return Period(run.number, run.layout, len(run.rows), [reduce(add, column) for column in run.design], run.site)
    if period.layout != run.layout:
        return period
    sums = list(map(reduce, repeat(add), run.design, period.sums))
    return Period(run.number, run.layout, period.readings + len(run.rows), sums, period.site)
