"""Keeps each sensor's windows of tags in the kernel's arrays, and stores them as one record for each sensor.

A sensor's entry is its row in those arrays, which the row for its tags that go aside may follow. A record names its
columns and spells out its texts, so it depends neither on the other sensors nor on the settings:
a column that the settings have gained starts empty.
"""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from stream_blr.engine.stages.assembly.columns import Columns, Vocabulary
from stream_blr.engine.state.table import Loaded, RecordKind, Table
from stream_blr.model.contract import Floats
from stream_blr.model.tag_windows.layout import KEPT, SENSOR, SLOTS, WINDOW, State, blank_state
from stream_blr.records import DamagedRecord

_FEWEST_TEXTS_TO_TIDY = 10_000


class TagsRecord(Struct):
    columns: list[tuple[str, str]]
    texts: list[str]  # Topics and values of text are places in this list.
    sensor: bytes
    awaited: bytes
    windows: bytes  # those in use
    values: bytes  # of the windows in use, and then those that earlier ones have left
    stamps: bytes
    aside: "TagsRecord | None" = None  # only while a window there is open


class TagWindows(Table[int]):
    def __init__(self, columns: Columns) -> None:
        width = len(columns.names)
        self.rows_each = 2 if columns.rules.has_aside else 1
        self.sensor_bytes = self.rows_each * (KEPT * WINDOW.itemsize + SLOTS * width * 16) + 200
        super().__init__(RecordKind("tags", TagsRecord, self.sensor_bytes))
        self._columns, self.words = columns, Vocabulary()
        self._has_text = bool(columns.is_text.any())
        self.names = np.empty(0, object)  # by row
        self.state = blank_state(0, width)
        self._free_rows: list[int] = []
        self._most_texts = _FEWEST_TEXTS_TO_TIDY

    def add(self, sensor: str) -> int:
        """Give a sensor a blank row, and return it."""
        if not self._free_rows:
            size, more = len(self.names), self.rows_each * max(1, len(self.names) // self.rows_each // 2)
            self.names = np.append(self.names, np.empty(more, object))
            earlier, self.state = self.state, blank_state(size + more, len(self._columns.names))
            for name in State._fields:
                getattr(self.state, name)[:size] = getattr(earlier, name)
            self._free_rows = list(reversed(range(size, size + more, self.rows_each)))
        row = self._free_rows.pop()
        self.names[row : row + self.rows_each], self.state.awaited[row] = sensor, self._columns.awaited
        return self.hold(sensor, row)

    def remove(self, sensor: str) -> None:
        if (row := self.get(sensor)) is not None:
            super().remove(sensor)
            rows = slice(row, row + self.rows_each)
            self.state.sensors[rows], self.state.windows[rows] = np.zeros((), SENSOR), np.zeros((), WINDOW)
            self.state.values[rows] = self.state.stamps[rows] = np.nan
            self.names[rows] = None
            self._free_rows.append(row)

    def remove_blank(self) -> None:
        """Drop the sensors that have only sent tags that go aside, once those are answered."""
        if self.rows_each > 1:
            own, aside = self.state.sensors[::2], self.state.sensors[1::2]
            for sensor in filter(None, self.names[::2][(own["begun"] == 0) & (aside["open_count"] == 0)].tolist()):
                self.remove(sensor)

    def mark_rows(self, rows: Iterable[int]) -> None:
        self.mark_sensors("tags", map(self.names.__getitem__, rows))

    def tidy_words(self) -> None:
        """Let go of the texts that no window uses, once they may be many. A carried field may never repeat itself."""
        if len(self.words.texts) > self._most_texts:
            state, words = self.state, Vocabulary()
            self._translate(state.windows, state.values, self.words, words)
            self.words = words
            self._most_texts = _FEWEST_TEXTS_TO_TIDY + 2 * len(words.texts) + state.windows.size

    def _translate(self, windows: np.ndarray, values: Floats, old: Vocabulary, new: Vocabulary) -> None:
        """Renumber the texts of some windows, in place."""
        topics = windows["topic"]
        topics.flat[:] = new.numbers(list(map(old.texts.__getitem__, topics.ravel().tolist())))
        if self._has_text:
            is_text = np.isfinite(values) & self._columns.is_text
            values[is_text] = new.numbers(list(map(old.texts.__getitem__, values[is_text].astype(np.int64).tolist())))

    def to_record(self, entry: int, kind: str, number: int | None) -> Struct:
        record = self._record_of_row(entry)
        if self.rows_each > 1 and self.state.sensors[entry + 1]["open_count"]:
            record.aside = self._record_of_row(entry + 1)
        return record

    def _record_of_row(self, entry: int) -> TagsRecord:
        state, words = self.state, Vocabulary()
        used = min(state.sensors[entry]["begun"], KEPT)
        slots = _slots(used)
        windows, values = state.windows[entry, :used].copy(), state.values[entry, slots]
        self._translate(windows, values, self.words, words)
        values_bytes, stamps_bytes = (each.astype("<f8").tobytes() for each in (values, state.stamps[entry, slots]))
        head = state.sensors[entry].tobytes(), state.awaited[entry].tobytes(), windows.tobytes()
        return TagsRecord(self._columns.names, words.texts, *head, values_bytes, stamps_bytes)

    def load(self, kind: str, records: list[Loaded]) -> list[bytes]:
        checked = []
        for each in records:
            parts = [each.content, each.content.aside][: self.rows_each]
            checked.append([self._read(each.key, part) for part in parts if part])
        for record, rows in zip(records, checked, strict=True):
            for row, found in enumerate(rows, self.add(record.sensor)):
                used = len(found.windows)
                self.state.sensors[row], self.state.awaited[row] = found.sensors[0], found.awaited
                self.state.windows[row, :used] = found.windows
                self.state.windows["is_aside"][row] = row % self.rows_each  # It is used to find a row.
                self.state.values[row, _slots(used)], self.state.stamps[row, _slots(used)] = found.values, found.stamps
        return []

    def _read(self, key: bytes, record: TagsRecord) -> State:
        """Return one row's arrays. Compiled code checks no bounds, so whatever it counts on is checked here."""
        words = Vocabulary()
        words.texts = record.texts
        try:
            sensors, windows = np.frombuffer(record.sensor, SENSOR), np.frombuffer(record.windows, WINDOW).copy()
            ((begun, open_count, *_),) = sensors.tolist()
            if len(windows) != min(begun, KEPT) or open_count != np.count_nonzero(windows["is_open"]):
                raise ValueError
            shape = len(_slots(len(windows))), len(self._columns.names)
            found = State(
                sensors, self._columns.awaited.copy(), windows, np.full(shape, np.nan), np.full(shape, np.nan)
            )
            shared = [name for name in self._columns.names if name in record.columns]
            ours, theirs = list(map(self._columns.names.index, shared)), list(map(record.columns.index, shared))
            found.awaited[ours] = np.frombuffer(record.awaited, np.uint8)[theirs]
            for array, stored in ((found.values, record.values), (found.stamps, record.stamps)):
                array[:, ours] = np.frombuffer(stored, "<f8").reshape(shape[0], -1)[:, theirs]
            self._translate(windows, found.values, words, self.words)
        except (ValueError, IndexError):
            raise DamagedRecord(key, "its numbers are not windows of tags") from None
        return found


def _slots(windows: int) -> list[int]:
    """List the slots that hold values, for a sensor with so many windows."""
    return [*range(windows), *range(KEPT, SLOTS)]
