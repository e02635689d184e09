"""Pairs the mean of a sensor's readings over a period with that period's reference.

Which periods close, and with which sums, depends on the readings alone, and the first reference for a period
stands. So where each side comes in order, the pairs are the same whichever arrives first.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from operator import add
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from stream_blr.engine.stored import JoinHead, Key, Period, ReferenceValue, key_for
from stream_blr.events.references import PeriodGrid
from stream_blr.events.types import Layout, Reference
from stream_blr.model.clock import LONGEST_GAP_SECONDS
from stream_blr.records import Changes, pack, unpack
from stream_blr.settings.fields import ReferenceSettings

# Enough for a steady median, and few enough to follow a change of cadence within days.
_COUNTED_PERIODS = 101
# A reading from further back than this may be the true time, after a clock that ran ahead.
_STRAGGLING_PERIODS = 24
_HEAD_BYTES, _ENTRY_BYTES, _COLUMN_BYTES = 1500, 250, 32

OUTCOMES = (
    "learned",
    "incomplete",
    "expired_period",
    "expired_reference",
    "repeated",
    "revised",
    "late",
    "straggler",
    "unusable",
)


class Pair(NamedTuple):
    period: Period
    reference: ReferenceValue


@dataclass(slots=True)
class Track:
    head: JoinHead = field(default_factory=JoinHead)
    periods: dict[int, Period] = field(default_factory=dict)
    references: dict[int, ReferenceValue] = field(default_factory=dict)


def _cost(entry: Struct) -> int:
    return _ENTRY_BYTES + (_COLUMN_BYTES * len(entry.sums) if isinstance(entry, Period) else 0)


class Join:
    def __init__(self, settings: ReferenceSettings, budget: int, calibrated: Container[str]) -> None:
        self.grid = PeriodGrid(settings)
        self.tracks: dict[str, Track] = {}
        self.outcomes: Counter[str] = Counter()
        self.state_bytes = 0
        self.capacity = settings.max_pending_periods
        self._min_share = settings.min_share
        self._budget = budget
        self._calibrated = calibrated
        self._served = settings.sites and {stay.sensor for stays in settings.sites.values() for stay in stays}
        self._changed: dict[bytes, Struct | None] = {}
        self._changed_heads: set[str] = set()

    def serves(self, sensor: str) -> bool:
        return not self._served or sensor in self._served

    def add_reading(
        self, sensor: str, number: int, layout: Layout, columns: list[float], serial: str | None
    ) -> Pair | None:
        track = self._track(sensor)
        head = track.head
        self._changed_heads.add(sensor)
        if serial is not None and serial != head.serial:
            if head.serial is not None:
                self._forget_readings(sensor)
            head.serial = serial
        horizon = self.capacity
        if head.open is None or 0 <= number - head.open.number <= horizon:
            head.stray = None
            ended = head.open if head.open and number > head.open.number else None
            head.open = _extend(head.open, number, layout, columns)
            return self._close(sensor, track, ended) if ended else None
        # The time went back or leapt ahead. It is believed once it has run on into another period.
        stray, closed = head.stray, head.last_closed
        if closed is not None and 0 <= closed - number < _STRAGGLING_PERIODS:
            self.outcomes["straggler"] += 1
            return None
        if stray is None or not 0 < number - stray.number <= horizon:
            head.stray = _extend(stray, number, layout, columns)
            return None
        head.open, head.stray = _extend(None, number, layout, columns), None
        self.outcomes["incomplete"] += 1  # the period that the jump cut off
        return self._close(sensor, track, stray)

    def add_reference(self, reference: Reference) -> Pair | None:
        sensor, number = reference.sensor, self.grid.nearest(reference.start)
        track, value = self._track(sensor), ReferenceValue(reference.y, reference.variance)
        if self._has_passed(number, track.head.last_learned):
            self.outcomes["late"] += 1
        elif number in track.references:
            self.outcomes["repeated" if track.references[number] == value else "revised"] += 1
        else:
            track.references[number] = value
            self._store(key_for("reference", sensor, number), value)
            return self._match(sensor, track, number)
        return None

    def _close(self, sensor: str, track: Track, period: Period) -> Pair | None:
        head = track.head
        is_complete = not head.counts or period.readings >= self._min_share * median(head.counts)
        head.counts = [*head.counts[1 - _COUNTED_PERIODS :], period.readings]
        head.last_closed = period.number
        if not is_complete:
            self.outcomes["incomplete"] += 1
        elif period.number in track.periods or self._has_passed(period.number, head.last_learned):
            self.outcomes["expired_period"] += 1
        else:
            track.periods[period.number] = period
            self._store(key_for("period", sensor, period.number), period)
            return self._match(sensor, track, period.number)
        return None

    def _match(self, sensor: str, track: Track, number: int) -> Pair | None:
        if number not in track.periods or number not in track.references:
            while len(track.periods) > self.capacity:
                self._drop(sensor, [min(track.periods)], [])
            while len(track.references) > self.capacity:
                self._drop(sensor, [], [min(track.references)])
            return None
        pair = Pair(track.periods[number], track.references[number])
        self._drop(sensor, [number], [number], expired=False)
        # Periods are learned in order, so what is older can no longer be.
        periods, references = (
            [n for n in side if self._has_passed(n, number)] for side in (track.periods, track.references)
        )
        self._drop(sensor, periods, references)
        if track.head.first_learned is None or not self._has_passed(track.head.last_learned or 0, number):
            track.head.first_learned = number
        track.head.last_learned = number
        self._changed_heads.add(sensor)
        return pair

    def _has_passed(self, number: int, learned: int | None) -> bool:
        """A period that lies decades off was a wrong clock's, and shuts no other out."""
        return learned is not None and 0 <= (learned - number) * self.grid.length <= LONGEST_GAP_SECONDS

    def reset(self, sensor: str) -> None:
        self._forget_readings(sensor)
        if sensor in self.tracks:
            self.tracks[sensor].head = JoinHead()

    def _forget_readings(self, sensor: str) -> None:
        """For a sensor that starts afresh. Its site's references still hold."""
        if (track := self.tracks.get(sensor)) is not None:
            self._drop(sensor, list(track.periods), [])
            track.head.open = track.head.stray = track.head.first_learned = None
            track.head.counts = []
            self._changed_heads.add(sensor)

    def _track(self, sensor: str) -> Track:
        if self.state_bytes > self._budget:
            self._evict()
        if (track := self.tracks.get(sensor)) is None:
            track = self.tracks[sensor] = Track()
            self.state_bytes += _HEAD_BYTES
            self._changed_heads.add(sensor)
        return track

    def _evict(self) -> None:
        """Names that have shown the least go first, so that a flood of them cannot push real sensors out."""

        def standing(sensor: str) -> tuple[bool, int, str]:
            head = self.tracks[sensor].head
            seen = sum(head.counts) + (head.open.readings if head.open else 0) + len(self.tracks[sensor].references)
            return sensor in self._calibrated, seen, sensor

        for sensor in sorted(self.tracks, key=standing):
            if self.state_bytes <= 0.9 * self._budget:
                break
            self._drop(sensor, list(self.tracks[sensor].periods), list(self.tracks[sensor].references))
            del self.tracks[sensor]
            self.state_bytes -= _HEAD_BYTES
            self._changed_heads.add(sensor)

    def _store(self, key: bytes, entry: Struct) -> None:
        self._changed[key] = entry
        self.state_bytes += _cost(entry)

    def _drop(self, sensor: str, periods: list[int], references: list[int], expired: bool = True) -> None:
        track = self.tracks[sensor]
        dropped: list[tuple[bytes, Struct]] = [(key_for("period", sensor, n), track.periods.pop(n)) for n in periods]
        dropped += [(key_for("reference", sensor, n), track.references.pop(n)) for n in references]
        for key, entry in dropped:
            self._changed[key] = None
            self.state_bytes -= _cost(entry)
        if expired:
            self.outcomes.update(expired_period=len(periods), expired_reference=len(references))

    def load(self, key: bytes, parsed: Key, record: bytes) -> None:
        if (track := self.tracks.get(parsed.sensor)) is None:
            track = self.tracks[parsed.sensor] = Track()
            self.state_bytes += _HEAD_BYTES
        if parsed.kind == "join":
            track.head = unpack(key, record, JoinHead)
        elif parsed.kind == "period":
            track.periods[parsed.period] = period = unpack(key, record, Period)
            self.state_bytes += _cost(period)
        else:
            track.references[parsed.period] = unpack(key, record, ReferenceValue)
            self.state_bytes += _ENTRY_BYTES

    @property
    def changed_bytes(self) -> int:
        return _ENTRY_BYTES * (len(self._changed) + len(self._changed_heads))

    def take_changes(self) -> Changes:
        for sensor in self._changed_heads:
            self._changed[key_for("join", sensor)] = self.tracks[sensor].head if sensor in self.tracks else None
        changes = {key: None if entry is None else pack(key, entry) for key, entry in self._changed.items()}
        self._changed, self._changed_heads = {}, set()
        return changes


def _extend(period: Period | None, number: int, layout: Layout, columns: list[float]) -> Period:
    # A lone reading does not fix a period's features, so a wrong first one cannot spoil it.
    if period is None or period.number != number or (period.layout != layout and period.readings == 1):
        return Period(number, layout, 1, columns)
    if period.layout == layout:
        period.readings += 1
        period.sums = list(map(add, period.sums, columns))
    return period
