"""Gives the rows of a Parquet file or a frame as `file_parser` gives those of a text table.

Only the columns that the settings use are read. Numbers and timestamps are taken as they are, and never become text.
`cell_reader.py` reads the cells that are text, so the table is first scanned for its decimal mark and its dates.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np

from stream_blr.files.cell_reader import LOST_TIME, PADDING, CellReader, LostTimes, stripped, time_fields_of
from stream_blr.files.lines import until_damage
from stream_blr.files.raw_rows import RawRows
from stream_blr.files.timeline import Timeline
from stream_blr.files.typed_cells import Column, Stamps, spelt, texts_in, values_of, with_texts_replaced
from stream_blr.files.typed_table import ColumnsOnDemand, TypedTable, addresses_by_name, find_fields
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import dump
from stream_blr.formats.times import EARLIEST, LATEST, Seconds, TimeParser, to_iso
from stream_blr.formats.wanted import FileSettings, fields_of, section_of
from stream_blr.formats.whole_numbers import LARGEST_EXACT
from stream_blr.settings.fields import InputSettings


@dataclass(frozen=True, eq=False)
class TypedRows(RawRows):
    """A run of rows whose times may be known already."""

    seconds: Seconds | None = None  # NaN where the time field holds the time, or nothing
    time_field: str = ""

    def __getitem__(self, part: slice) -> Self:
        return replace(super().__getitem__(part), seconds=None if self.seconds is None else self.seconds[part])

    def fields(self, envelope: Envelope) -> Fields:
        known = self.seconds

        def original(row: int) -> bytes:
            event = {name: column[row] for name, column in self.columns.items()}
            if known is not None and not np.isnan(known[row]):
                event[self.time_field] = to_iso(known.item(row))
            return envelope.seal(dump(event))

        fields = RawRows(self.raw, self.lines, self.columns, self.problems, all_columns=self.all_columns).fields(
            envelope
        )
        fields = fields._replace(original=original)
        if self.timeline:
            fields = self.timeline.place(fields, self.lines, envelope)
        if known is None:
            return fields
        placed = known if fields.seconds is None else np.where(np.isnan(known), fields.seconds, known)
        return fields._replace(seconds=placed)


class TypedParser:
    """Parses one table. Making it raises UsageError if a column is missing or the table is ambiguous."""

    def __init__(self, table: TypedTable, settings: FileSettings, first_row: bytes | None = None) -> None:
        """`first_row` is what a bookmark knows the table by. Without it, no row is told from another by its `raw`."""
        self._table, self._settings, self._first_row = table, settings, first_row
        self._addresses = find_fields(table, settings)
        roles = {field.name: field.role for field in reversed(fields_of(settings))}
        self._roles = {name: roles[name] for name in self._addresses}
        self._scanned = [name for name, role in self._roles.items() if role != "number"]
        self._time_fields = time_fields_of([name for name, role in self._roles.items() if role == "time"], settings)
        self._envelope = Envelope(settings)
        self._times = TimeParser(settings, section_of(settings))
        self._reader = CellReader(settings, table.label, as_messages=False)
        self._reader.settle_decimal_mark(with_lines(self._scan_numbers()))
        self._timeline = Timeline(settings, table.label, is_pipe=False, is_typed=True)
        if self._time_fields:
            self._timeline.survey(self._scan_times)
        self.runs = self._rows(list(self._addresses), is_scan=False)

    @property
    def notes(self) -> list[str]:
        """How the table was understood, in lines for the user."""
        notes = ["decimal mark of text cells: comma"] if self._reader.numbers.mark == "," else []
        return notes + self._reader.notes_on_y(self._addresses) + self._timeline.notes

    def scan(self, with_numbers: bool = False) -> Iterator[Fields]:
        """Yield the table's names and times from its start, if it has times. `with_numbers` yields all fields."""
        if with_numbers:
            runs = until_damage(self._rows(list(self._addresses), is_scan=False))
        else:
            runs = self._scan_rows(self._scanned)
        return (rows.fields(self._envelope) for rows in runs)

    def skim(self) -> Iterator[Fields]:
        """Yield what `scan` does, but sooner, since the names may be missing."""
        fields = [name for name in self._scanned if self._roles[name] != "name" or self._timeline.needs_names]
        return (rows.fields(self._envelope) for rows in self._scan_rows(fields))

    def _scan_rows(self, fields: list[str]) -> Iterator[TypedRows]:
        return until_damage(self._rows(fields, is_scan=True)) if self._time_fields else iter(())

    def _scan_times(self) -> Iterator[tuple[Fields, Sequence[int]]]:
        """Yield the runs that have times as text, for the timeline."""
        if not any(rows.timeline for rows in self._scan_rows(self._time_fields)):
            return
        for rows in self._scan_rows(self._scanned):
            if rows.timeline:
                yield replace(rows, timeline=None).fields(self._envelope), rows.lines

    def _batches(self, fields: list[str]) -> Iterator[dict[str, Column]]:
        addresses = {name: self._addresses[name] for name in fields}
        places = sorted({address.place for address in addresses.values()})
        for columns in self._table.batches(places):
            by_place = dict(zip(places, columns, strict=True))
            yield {name: address.within(by_place[address.place]) for name, address in addresses.items()}

    def _rows(self, fields: list[str], *, is_scan: bool) -> Iterator[TypedRows]:
        done, lost_times = 0, LostTimes(self._settings)
        on_demand = ColumnsOnDemand(self._table, addresses_by_name(self._table, self._settings))
        for batch in self._batches(fields):
            size = len(batch[fields[0]])
            times, seconds = self._read_times(batch)
            columns = times | {name: self._read(name, batch) for name in fields if name not in times}
            first_times = next(iter(times.values()), [])
            has_texts = any(first_times) and str in map(type, first_times)

            problems = {}
            if times and self._settings.time is None and not is_scan:
                is_timed = np.zeros(size, np.bool_) if seconds is None else ~np.isnan(seconds)
                if not is_timed.all():
                    is_timed |= np.array([value is not None for value in first_times])
                problems = dict.fromkeys(lost_times.among(is_timed), LOST_TIME)

            yield TypedRows(
                raw=[b""] * size if is_scan else self._raw(batch.values(), size, is_first=done == 0),
                lines=range(done + 1, done + size + 1),
                columns=dict(columns),
                problems=problems,
                timeline=self._timeline if has_texts else None,
                all_columns=on_demand.of_rows(range(done, done + size)),
                seconds=seconds,
                time_field=self._settings.time_fields[0],
            )
            done += size

    def _raw(self, columns: Iterable[Column], size: int, *, is_first: bool) -> list[bytes]:
        """Return bytes for each row that change if the row does."""
        if self._first_row is None:
            return [b""] * size
        lists = [each.moments.view(np.int64).tolist() if isinstance(each, Stamps) else each for each in columns]
        try:
            raw = list(map(msgspec.msgpack.encode, zip(*lists, strict=True)))
        except OverflowError:  # a decimal of more than 64 bits
            raw = list(map(_packed, zip(*lists, strict=True)))
        if is_first:
            raw[0] = self._first_row
        return raw

    # Numbers, names and filters.

    def _read(self, name: str, batch: dict[str, Column]) -> list[Any]:
        """Return a field's values, read by its role."""
        values = values_of(batch[name])
        role = self._roles[name]
        if role == "number":
            has_texts = self._table.may_hold_text(self._addresses[name].place) and str in map(type, values)
            return self._numbers_in(name, batch, values, has_texts)
        kinds = set(map(type, values))
        if role == "name" and kinds == {str} and all(names := stripped(values)):
            return names
        if role == "name" and kinds & {str, float}:
            return _each_distinct(values, kinds, _name)
        if str in kinds and role == "filter":
            return with_texts_replaced(values, self._reader.filter_texts(name, texts_in(values)))
        return values

    def _numbers_in(self, name: str, batch: dict[str, Column], values: list[Any], has_texts: bool) -> list[Any]:
        reader, read = self._reader, values
        if has_texts:
            numbers = reader.numbers.read_column(bare_texts(reader, name, batch), reader.numbers.mark)
            read = with_texts_replaced(values, numbers)
        if rows := reader.rows_of_text_tags(name, batch, lambda field: list(map(str, values_of(batch[field])))):
            read, own = list(read), [values[row] for row in rows]
            for row, text in zip(rows, _each_distinct(own, set(map(type, own)), _name), strict=True):
                read[row] = text
        return read

    def _scan_numbers(self) -> Iterator[dict[str, list[str]]]:
        """Yield the text cells in the fields of numbers, without their units."""
        numbers = [name for name, role in self._roles.items() if role == "number"]
        fields = [name for name in numbers if self._table.may_hold_text(self._addresses[name].place)]
        if fields:
            for batch in self._batches([*fields, *self._reader.quantity_fields]):
                yield {name: bare_texts(self._reader, name, batch) for name in fields}

    # Times.

    def _read_times(self, batch: dict[str, Column]) -> tuple[dict[str, list[Any]], Seconds | None]:
        """Return the values of the time fields, and the seconds of the rows whose timestamps need no more reading."""
        parts = [batch[name] for name in self._time_fields]
        if not parts:
            return {}, None
        first, name = parts[0], self._time_fields[0]
        if len(parts) == 1 and isinstance(first, Stamps):
            seconds = self._seconds_of(first)
            is_carried = isinstance(self._settings, InputSettings) and name in self._settings.carry
            return {name: first.texts(is_carried or np.isnan(seconds))}, seconds
        if len(parts) == 1 and not self._times.has_pattern and str not in map(type, values_of(first)):
            return {name: values_of(first)}, None
        return {name: self._time_texts(values_of(batch[name])) for name in self._time_fields}, None

    def _seconds_of(self, stamps: Stamps) -> Seconds:
        """Return each stamp in seconds, or NaN where the timeline must look at it, as on a day when clocks change."""
        microseconds = stamps.moments.view(np.int64)
        seconds = np.full(len(stamps), np.nan)
        is_in_range = (microseconds > EARLIEST * 10**6) & (microseconds < LATEST * 10**6)  # NaT is not.
        if stamps.is_utc:
            seconds[is_in_range] = microseconds[is_in_range] / 1e6
        elif not self._timeline.named_zone:
            seconds[is_in_range] = self._times.localize(microseconds[is_in_range])
        return seconds

    def _time_texts(self, values: list[Any]) -> list[Any]:
        """Return the cells of a time field as text, with None for each that is blank or marks a missing value."""
        texts = values if set(map(type, values)) == {str} else list(map(_as_text, values))
        return list(self._reader.time_texts(texts))


def bare_texts(reader: CellReader, name: str, batch: Mapping[str, Column]) -> list[str]:
    """Return a column's cells that are text without their unit, and "" for the others."""
    texts = texts_in(values_of(batch[name]))
    return reader.without_units(name, texts, batch, lambda field: list(map(str, values_of(batch[field]))))


def with_lines(batches: Iterator[dict[str, list[str]]]) -> Iterator[tuple[range, dict[str, list[str]]]]:
    """Yield each batch of a scan with the numbers of its rows."""
    lines = range(1, 1)
    for batch in until_damage(batches):
        lines = range(lines.stop, lines.stop + max(map(len, batch.values()), default=0))
        yield lines, batch


def _each_distinct(values: list[Any], kinds: set[type], read: Callable[[Any], Any]) -> list[Any]:
    """Read a column that has few distinct values. Of mixed kinds, True would pass for 1.0, and a list is no key."""
    if not kinds <= {str, float, type(None)}:
        return list(map(read, values))
    known = {value: read(value) for value in set(values)}
    return list(map(known.__getitem__, values))


def _name(value: Any) -> Any:
    """Return a cell as a name. A float that may have lost digits stays one, for the decoder to reject."""
    if type(value) is str or (type(value) is float and abs(value) < LARGEST_EXACT):
        return _as_text(value) or None
    return value


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return spelt(value) if type(value) is float else str(value).strip(PADDING)


def _packed(row: tuple[Any, ...]) -> bytes:
    try:
        return msgspec.msgpack.encode(row)
    except OverflowError:
        return dump(row)
