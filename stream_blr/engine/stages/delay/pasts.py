"""The delay stage's table: each sensor's recent values of the delayed features.

All pasts lie in one pool of rows, so that one compiled call serves a batch. `model/timing/delays.py` has their layout.

A past is stored in *blocks* of readings in the order of their arrival. So a reading, however late, changes only the
newest block and the small head, and a block that is full is never written again. Rows are dropped by whole blocks.
"""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from stream_blr.engine.state.keys import key_for
from stream_blr.engine.state.record_types import as_bytes
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.timing.delays import (
    ARRIVAL,
    ARRIVALS,
    COUNT,
    HEAD_WIDTH,
    NEIGHBOURS,
    ROOM,
    START,
    TIME,
    UNIT,
    VALUES,
)
from stream_blr.records import DamagedRecord

MOST_READINGS = 100_000  # that a past has just after it is tidied. It then grows by a quarter.
_BLOCK_ROWS = 32
_NEWEST_BLOCKS = 4  # So many full blocks stay, whatever their times, so that a few wrong stamps cost no true ones.
_HEAD, _BLOCK = "past", "past-block"
_HEAD_BYTES = 200


class Numbers(Struct):
    """A stored head or block."""

    numbers: bytes


class Pasts(Table[int]):
    """A sensor's entry is its row of `heads`."""

    def __init__(self, delays: Floats, budget: int) -> None:
        self._width = VALUES + len(delays)
        self._row_bytes = 8 * self._width
        super().__init__(
            RecordKind(_HEAD, Numbers, _HEAD_BYTES), RecordKind(_BLOCK, Numbers, _BLOCK_ROWS * self._row_bytes)
        )
        # Twice the delay, so that a reading may be late by as much again.
        self._reach, self._budget = 2 * float(delays.max()), budget
        self.pool: Floats = np.zeros((0, self._width))
        self.heads: Floats = np.zeros((0, HEAD_WIDTH))
        self._pool_end = 0  # The rows from here on are free.
        self._free_heads: list[int] = []
        self._loaded_blocks: dict[str, list[Floats]] = {}
        # During a checkpoint, each past's order of arrival and the numbers in it, found once for all its blocks.
        self._orders: dict[int, tuple[Integers, Floats]] = {}

    def add(self, sensor: str) -> int | None:
        """Give a sensor an empty past and return its head, or return None if the budget has no room."""
        if self.state_bytes + _HEAD_BYTES + _BLOCK_ROWS * self._row_bytes > self._budget:
            return None
        head = self._new_head()
        self._place(head, self.pool[:0], _BLOCK_ROWS)
        return self.hold(sensor, head)

    def remove(self, sensor: str) -> None:
        if (head := self.get(sensor)) is not None:
            super().remove(sensor)
            self.heads[head] = 0
            self._free_heads.append(head)

    def mark_arrivals(self, sensor: str, since: int, until: int) -> None:
        """Note that the rows with these numbers have entered a past."""
        self.mark(_HEAD, sensor)
        first_new, last = -(-since // _BLOCK_ROWS), (until - 1) // _BLOCK_ROWS
        if since % _BLOCK_ROWS:
            self.mark(_BLOCK, sensor, since // _BLOCK_ROWS)
        if first_new <= last:
            self.mark_added(_BLOCK, sensor, range(first_new, last + 1))

    def make_room(self, sensor: str) -> None:
        """Tidy a past that is full: drop the blocks that no reading is likely to need, and make room for more."""
        head = self.entries[sensor]
        rows, old_room = self._rows(head), int(self.heads[head, ROOM])
        blocks = rows[:, ARRIVAL].astype(np.int64) // _BLOCK_ROWS
        numbers = np.unique(blocks)
        needed = numbers if len(numbers) <= _NEWEST_BLOCKS else self._needed_blocks(rows, blocks, numbers)

        # All is counted in blocks here. The spare room grows with the past, so that tidying costs little for each row.
        affordable = (old_room + max(0, self._budget - self.state_bytes) // self._row_bytes) // _BLOCK_ROWS
        wanted = min(len(needed), MOST_READINGS // _BLOCK_ROWS, affordable)
        spare = max(1, wanted // 4, min(wanted, _NEWEST_BLOCKS, affordable - wanted))
        kept = needed[len(needed) - min(wanted, affordable - spare) :]
        room = (len(kept) + spare) * _BLOCK_ROWS
        self.mark_removed(_BLOCK, sensor, np.setdiff1d(numbers, kept, assume_unique=True).tolist())
        self._place(head, rows[np.isin(blocks, kept)], room)
        self.state_bytes += (room - old_room) * self._row_bytes

    def _needed_blocks(self, rows: Floats, blocks: Integers, numbers: Integers) -> Integers:
        """Return the newest blocks, and those that reach back from the newest readings or from the latest stamp.

        The two differ while a backlog comes in, or while the clock is wrong.
        """
        keys = rows[:, UNIT] + 1j * rows[:, TIME]  # Complex numbers sort as the rows do: by one part, then the other.
        newest = np.flatnonzero(blocks == numbers[-1])
        latest = rows[:, UNIT].searchsorted(rows[newest, UNIT], "right") - 1
        ends = np.append(newest, latest)
        starts = np.maximum(keys.searchsorted(keys[ends] - 1j * self._reach) - NEIGHBOURS, 0)
        changes = np.bincount(starts, minlength=len(rows) + 1) - np.bincount(ends + 1, minlength=len(rows) + 1)
        is_within_reach = changes.cumsum()[:-1] > 0
        return np.union1d(blocks[is_within_reach], numbers[-_NEWEST_BLOCKS:])

    def _rows(self, head: int) -> Floats:
        start = int(self.heads[head, START])
        return self.pool[start : start + int(self.heads[head, COUNT])]

    def _new_head(self) -> int:
        if not self._free_heads:
            size = len(self.heads)
            self.heads = np.pad(self.heads, [(0, size // 2 + 16), (0, 0)])
            self._free_heads = list(reversed(range(size, len(self.heads))))
        return self._free_heads.pop()

    def _place(self, head: int, rows: Floats, room: int) -> None:
        """Give a past these rows and this room, elsewhere in the pool if it has grown."""
        if room > self.heads[head, ROOM]:
            if self._pool_end + room + 1 > len(self.pool):
                self._repack(room + 1)
            self.heads[head, START] = self._pool_end
            self._pool_end += room + 1
        self.heads[head, ROOM], self.heads[head, COUNT] = room, len(rows)
        self._rows(head)[:] = rows

    def _repack(self, wanted: int) -> None:
        """Move all pasts to a new pool, without the holes between them and with half as many rows again to spare."""
        rooms = self.heads[:, ROOM].astype(np.int64)
        sizes = rooms + (rooms > 0)
        starts = sizes.cumsum() - sizes
        self._pool_end = int(sizes.sum())
        old_rows = np.arange(self._pool_end) + np.repeat(self.heads[:, START].astype(np.int64) - starts, sizes)
        pool = np.zeros(((self._pool_end + wanted) * 3 // 2, self._width))
        self.pool.take(old_rows, axis=0, out=pool[: self._pool_end], mode="clip")
        self.pool, self.heads[:, START] = pool, starts

    def size_of(self, entry: int) -> int:
        return _HEAD_BYTES + int(self.heads[entry, ROOM]) * self._row_bytes

    def records_of(self, entry: int) -> Iterable[tuple[str, int | None]]:
        numbers = np.unique(self._rows(entry)[:, ARRIVAL].astype(np.int64) // _BLOCK_ROWS)
        return [(_HEAD, None), *((_BLOCK, number) for number in numbers.tolist())]

    def to_record(self, entry: int, kind: str, number: int | None) -> Struct | None:
        if number is None:
            return Numbers(as_bytes(self.heads[entry, :COUNT]))
        rows = self._rows(entry)
        if entry not in self._orders:
            order = rows[:, ARRIVAL].argsort(kind="stable")
            self._orders[entry] = order, rows[order, ARRIVAL]
        order, arrivals = self._orders[entry]
        first, end = arrivals.searchsorted((number * _BLOCK_ROWS, (number + 1) * _BLOCK_ROWS))
        return Numbers(as_bytes(rows[order[first:end]])) if first < end else None

    def drop_changes(self) -> None:
        super().drop_changes()
        self._orders.clear()

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        if kind == _HEAD:
            for record, numbers in zip(records, list(map(_read_head, records)), strict=True):
                head = self._new_head()
                self._place(head, self.pool[:0], int(numbers[ROOM]))
                self.heads[head, :COUNT] = numbers
                self.hold(record.sensor, head)
            return []
        known = [record for record in records if record.sensor in self]
        for record, rows in zip(known, list(map(self._read_block, known)), strict=True):
            self._loaded_blocks.setdefault(record.sensor, []).append(rows)
        return [record.key for record in records if record.sensor not in self]

    def _read_block(self, record: Loaded) -> Floats:
        rows = _read_numbers(record, self._width)
        is_sound = len(rows) <= _BLOCK_ROWS and (rows[:, ARRIVAL] // _BLOCK_ROWS == record.number).all()
        if not is_sound or (rows[:, ARRIVAL] >= self.heads[self[record.sensor], ARRIVALS]).any():
            raise DamagedRecord(record.key, "its rows are not those of this block")
        return rows

    def finish_loading(self) -> list[bytes]:
        useless = []
        for sensor, blocks in self._loaded_blocks.items():
            head, rows = self.entries[sensor], np.concatenate(blocks)
            room = int(self.heads[head, ROOM])
            if len(rows) > room:  # The head is not of these blocks.
                useless += [key_for(_BLOCK, sensor, int(block[0, ARRIVAL]) // _BLOCK_ROWS) for block in blocks]
                continue
            self._place(head, rows[np.lexsort((rows[:, ARRIVAL], rows[:, TIME], rows[:, UNIT]))], room)
        self._loaded_blocks = {}
        return useless


def _read_head(record: Loaded) -> Floats:
    numbers: Floats = _read_numbers(record, COUNT).ravel()
    has_sound_room = _BLOCK_ROWS <= numbers[ROOM] <= 2 * MOST_READINGS and numbers[ROOM] % _BLOCK_ROWS == 0
    if len(numbers) != COUNT or not has_sound_room or not 0 <= numbers[ARRIVALS] < 2.0**53:
        raise DamagedRecord(record.key, "its numbers are not those of a past")
    return numbers


def _read_numbers(record: Loaded, width: int) -> Floats:
    """Return a record's numbers as one or more rows of this width, or raise DamagedRecord."""
    stored = record.content.numbers
    if stored and len(stored) % (8 * width) == 0:
        rows = np.frombuffer(stored, "<f8").reshape(-1, width)
        if np.isfinite(rows).all():
            return rows
    raise DamagedRecord(record.key, "its numbers are not those of a past")
