"""Flags the readings that an earlier run on the same state file has used, as when nightly exports overlap.

The clock stage remembers only a sensor's last few readings, and `replay` finds the repeats within one input. These
stages keep a fingerprint of every reading of a calibrated sensor, so they are there only for a state file.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from msgspec import Struct

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.events.fingerprints import Fingerprints, fingerprints, mixed_with, name_hashes
from stream_blr.events.flags import OFF_THE_RECORD, UNPLACED, EngineFlag
from stream_blr.events.rows import find_runs
from stream_blr.records import DamagedRecord

# A checkpoint writes each sensor's last block again, so a block is small.
_BLOCK_BYTES = 8 * 128
# These hold about a million readings of one sensor. Without a limit, the state of a live pipe would grow for ever.
_MOST_BLOCKS = 8192


class Block(Struct, array_like=True, gc=False):
    """`had:N:NAME`."""

    prints: bytes  # little-endian uint64


class _Blocks(Table[dict[int, bytes]]):
    """A sensor's entry has its blocks by number, the oldest first."""

    def __init__(self) -> None:
        super().__init__(RecordKind("had", Block, _BLOCK_BYTES))
        self.of_earlier_runs: Fingerprints = np.zeros(0, np.uint64)  # of all sensors, sorted

    def add(self, sensor: str, prints: bytes) -> None:
        blocks = self.get(sensor) or self.hold(sensor, {0: b""})
        number = next(reversed(blocks))
        prints = blocks[number] + prints
        for start in range(0, len(prints), _BLOCK_BYTES):
            blocks[number] = prints[start : start + _BLOCK_BYTES]
            self.mark("had", sensor, number)
            if blocks.pop(number - _MOST_BLOCKS, None) is not None:
                self.mark("had", sensor, number - _MOST_BLOCKS)
            number += 1

    def size_of(self, entry: dict[int, bytes]) -> int:
        return 0

    def records_of(self, entry: dict[int, bytes]) -> Iterable[tuple[str, int | None]]:
        return [("had", number) for number in entry]

    def to_record(self, entry: dict[int, bytes], kind: str, number: int | None) -> Struct | None:
        return Block(entry[number]) if number in entry else None

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        for record in records:
            if len(record.content.prints) % 8:
                raise DamagedRecord(record.key, "it holds no whole number of fingerprints")
        for record in records:
            blocks = self.get(record.sensor) or self.hold(record.sensor, {})
            blocks[record.number] = record.content.prints
        return []

    def finish_loading(self) -> list[bytes]:
        self.entries = {sensor: dict(sorted(blocks.items())) for sensor, blocks in self.entries.items()}
        stored = b"".join(block for blocks in self.entries.values() for block in blocks.values())
        self.of_earlier_runs = np.sort(np.frombuffer(stored, "<u8"))
        return []


class EarlierRuns(Stage):
    """Gives each reading its fingerprint, before any stage has changed its x, and flags those that are known."""

    def __init__(self) -> None:
        self.blocks = _Blocks()
        self.tables = [self.blocks]

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings, earlier = batch.readings, self.blocks.of_earlier_runs
        may_repeat = readings.is_stamped & ~readings.flagged(OFF_THE_RECORD)
        if may_repeat.any():
            prints = mixed_with(fingerprints(readings), name_hashes(readings.sensors))
            readings = readings.with_columns(fingerprint=prints.view(np.int64))
            if len(earlier):
                is_known = earlier.take(earlier.searchsorted(prints), mode="clip") == prints
                readings = readings.with_flag(EngineFlag.DUPLICATE, may_repeat & is_known)
        yield replace(batch, readings=readings)


class Remembering(Stage):
    """Keeps the fingerprints of the readings that were used. One that was rejected, or its y hidden, may come again."""

    def __init__(self, earlier_runs: EarlierRuns) -> None:
        self._blocks = earlier_runs.blocks

    def process(self, batch: Batch) -> Iterator[Batch]:
        found, readings = batch.predictions, batch.predictions.steps
        # A name that has never had a reference costs nothing to send, so it must not cost a record.
        is_counted = np.isnan(readings.y) & (found.estimates.pairs > 0) & ~found.flagged(UNPLACED)
        if len(rows := np.flatnonzero((found.is_learned | is_counted) & readings.is_stamped)):
            sensors, places = readings.sensors
            order, starts = find_runs(places[rows])
            rows, bounds = rows[order], pairwise([*starts.tolist(), len(rows)])
            prints = readings.fingerprint[rows].astype("<i8").tobytes()
            for place, (start, end) in zip(places[rows[starts]].tolist(), bounds, strict=True):
                self._blocks.add(sensors[place], prints[8 * start : 8 * end])
        yield batch
