"""The clock stage's tables: a row of arrays for each sensor's clock and recent readings, and the fleet's time."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from stream_blr.engine.state.growing import rows_for, shared_row, with_rows
from stream_blr.engine.state.record_types import ClockRecord, FleetTimeRecord, as_bytes
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.timing.fleet_time import FLEET_TIME_WIDTH, FleetTime, fleet_time_at
from stream_blr.model.timing.stamps import CLOCK_WIDTH, READINGS_JUDGED, RECENT_READINGS, RecentPrints
from stream_blr.records import DamagedRecord

CLOCK_BYTES = 400
_WHOLE_FLEET = ""  # No sensor has this name.


class Clocks(Table[int]):
    """A sensor's entry is its row. One that is not in use is all zeros."""

    def __init__(self, kind: str = "clock") -> None:
        super().__init__(RecordKind(kind, ClockRecord, CLOCK_BYTES))
        self.numbers: Floats = np.zeros((0, CLOCK_WIDTH), "<f8")
        self.recent_prints: RecentPrints = np.zeros((0, RECENT_READINGS), "<u4")
        self._owners: list[str | None] = []
        self._free_rows: list[int] = []

    @property
    def size(self) -> int:
        """The rows from here on have never been used."""
        return len(self._owners)

    def add(self, sensor: str) -> int:
        """Give a sensor a blank clock, and return its row."""
        if self._free_rows:
            row = self._free_rows.pop()
            self._owners[row] = sensor
            return self.hold(sensor, row)
        if self.size == len(self.numbers):
            rows = rows_for(self.size + 1, CLOCK_BYTES)
            self.numbers = with_rows(self.numbers, rows, self.size)
            self.recent_prints = with_rows(self.recent_prints, rows, self.size)
        self._owners.append(sensor)
        return self.hold(sensor, shared_row(self.size - 1))

    def remove(self, sensor: str) -> None:
        if (row := self.get(sensor)) is not None:
            super().remove(sensor)
            self.numbers[row] = self.recent_prints[row] = 0
            self._owners[row] = None
            self._free_rows.append(row)

    def remove_blank(self, rows: Integers) -> None:
        """Drop those of these clocks that know nothing of their sensor."""
        for row in rows[self.numbers[rows, READINGS_JUDGED] == 0].tolist():
            if (sensor := self._owners[row]) is not None:
                self.remove(sensor)

    def to_record(self, entry: int, kind: str, number: int | None) -> Struct:
        return ClockRecord(self.numbers[entry].tobytes(), self.recent_prints[entry].tobytes())

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        if records:
            numbers = _read_numbers(records[0].key, [record.content.numbers for record in records], CLOCK_WIDTH)
            prints = [record.content.recent_prints for record in records]
            if set(map(len, prints)) != {4 * RECENT_READINGS} or (numbers[:, READINGS_JUDGED] < 0).any():
                raise DamagedRecord(records[0].key, "its numbers are not those of a clock")
            rows = [self.add(record.sensor) for record in records]
            self.numbers[rows] = numbers
            self.recent_prints[rows] = np.frombuffer(b"".join(prints), "<u4").reshape(len(rows), -1)
        return []


class FleetTimes(Table[Floats]):
    """It has one entry, for the whole partition. A user of the table may keep `more` numbers after those."""

    def __init__(self, kind: str = "fleet-time", more: int = 0) -> None:
        super().__init__(RecordKind(kind, FleetTimeRecord, size=100))
        self._numbers = self.hold(_WHOLE_FLEET, np.zeros(FLEET_TIME_WIDTH + more))

    @property
    def seconds(self) -> float:
        return float(fleet_time_at(self._numbers, 0).seconds)

    def copy(self) -> FleetTime:
        return fleet_time_at(self._numbers.copy(), 0)

    def for_changing(self) -> Floats:
        """Return the fleet's time, to be changed in place."""
        return self.edit(_WHOLE_FLEET)

    def size_of(self, entry: Floats) -> int:
        return 0

    def to_record(self, entry: Floats, kind: str, number: int | None) -> Struct:
        return FleetTimeRecord(as_bytes(entry))

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        for record in records:
            self._numbers[:] = _read_numbers(record.key, [record.content.numbers], len(self._numbers))
        return []


def _read_numbers(key: bytes, stored: Iterable[bytes], width: int) -> Floats:
    stored = list(stored)
    if set(map(len, stored)) == {8 * width}:
        numbers = np.frombuffer(b"".join(stored), "<f8").reshape(-1, width)
        if (np.abs(numbers) < 2.0**53).all():
            return numbers
    raise DamagedRecord(key, "its numbers are not those of a clock")
