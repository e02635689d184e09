"""Gives the rows of a Parquet file or a frame as `file_parser` gives those of a text table.

Only the columns that the settings use are read. Numbers and timestamps are taken as they are, and never become text.
A cell that is text is read as a CSV's is, so the table is first scanned for its decimal mark and its order of dates.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, repeat
from typing import Any, Self

import msgspec
import numpy as np

from stream_blr.files.lines import until_damage
from stream_blr.files.numbers import BLANKS, read_with_either_mark
from stream_blr.files.raw_rows import RawRows
from stream_blr.files.timeline import Timeline
from stream_blr.files.typed_cells import Column, Stamps, date_before, spelt, values_of
from stream_blr.files.typed_numbers import settled_reader, with_texts_read
from stream_blr.files.typed_table import ColumnsOnDemand, TypedTable, addresses_by_name, find_fields
from stream_blr.files.units import Units
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import dump
from stream_blr.formats.matching import ValueSet
from stream_blr.formats.times import EARLIEST, LATEST, Seconds, TimeParser, to_iso
from stream_blr.formats.wanted import FileSettings, fields_of, section_of
from stream_blr.formats.whole_numbers import LARGEST_EXACT

_PADDING = " \t\n\0\xa0"
_NO_TIME = "has no time, though the rows before it have one"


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
        # There are no times to place if a time field is absent, or is needed as it stands, such as for a feature.
        has_times = all(self._roles.get(name) == "time" for name in settings.time_fields)
        self._time_fields = settings.time_fields if has_times else []
        # These say which quantity a row holds, and each quantity has its own unit.
        self._quantity_fields = [*settings.filters, *([settings.long.name] if settings.long else [])]
        self._blanks = BLANKS.union(settings.missing)
        self._envelope = Envelope(settings)
        self._times = TimeParser(settings, section_of(settings))

        self._units = Units(settings.missing, is_pipe=False)
        self._numbers = settled_reader(self._scan_numbers(), settings, settings.missing, table.label)

        first_times = next(self._batches(self._time_fields), {}) if has_times else {}
        if list(map(type, first_times.values())) == [Stamps]:  # A pattern describes text, and these never were any.
            settings = settings.model_copy(update={"time_format": "auto"})
        self._timeline = Timeline(settings, table.label, is_pipe=False)
        if has_times:
            self._timeline.survey(self._scan_times)
        self.runs = self._rows(list(self._addresses), is_scan=False)

    @property
    def notes(self) -> list[str]:
        """How the table was understood, in lines for the user."""
        notes = ["decimal mark of text cells: comma"] if self._numbers.mark == "," else []
        if self._settings.y not in self._addresses and not (self._settings.long or self._settings.channels):
            notes.append("no y column: every row is only predicted")
        return notes + self._timeline.notes

    def scan(self, with_numbers: bool = False) -> Iterator[Fields]:
        """Yield the table's names and times from its start, if it has times. `with_numbers` yields all fields."""
        runs = until_damage(self._rows(list(self._addresses), is_scan=False)) if with_numbers else self._scan_rows()
        return (rows.fields(self._envelope) for rows in runs)

    def _scan_rows(self) -> Iterator[TypedRows]:
        return until_damage(self._rows(self._scanned, is_scan=True)) if self._time_fields else iter(())

    def _scan_times(self) -> Iterator[tuple[Fields, Sequence[int]]]:
        """Yield the runs that have times as text, for the timeline."""
        for rows in self._scan_rows():
            if rows.timeline:
                yield replace(rows, timeline=None).fields(self._envelope), rows.lines

    def _batches(self, fields: list[str]) -> Iterator[dict[str, Column]]:
        addresses = {name: self._addresses[name] for name in fields}
        places = sorted({address.place for address in addresses.values()})
        for columns in self._table.batches(places):
            by_place = dict(zip(places, columns, strict=True))
            yield {name: address.within(by_place[address.place]) for name, address in addresses.items()}

    def _rows(self, fields: list[str], *, is_scan: bool) -> Iterator[TypedRows]:
        done = 0
        has_had_a_time = False
        on_demand = ColumnsOnDemand(self._table, addresses_by_name(self._table, self._settings))
        for batch in self._batches(fields):
            size = len(batch[fields[0]])
            times, seconds = self._read_times(batch)
            columns = times | {name: self._read(name, batch) for name in fields if name not in times}
            first_times = next(iter(times.values()), [])
            has_texts = any(first_times) and str in map(type, first_times)

            problems = {}
            if times and self._settings.time is None and not is_scan:
                # A row's number would stand in for its time, and put it in 1970.
                is_timed = np.array([value is not None for value in first_times])
                if seconds is not None:
                    is_timed |= ~np.isnan(seconds)
                follows_a_time = np.logical_or.accumulate(is_timed) | has_had_a_time
                problems = dict.fromkeys(np.flatnonzero(follows_a_time & ~is_timed).tolist(), _NO_TIME)
                has_had_a_time = bool(follows_a_time[-1])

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
        kinds = set(map(type, values))
        role = self._roles[name]
        if role == "name" and kinds & {str, float}:
            return _each_distinct(values, kinds, _name)
        if str in kinds and role == "number":
            bare = self._without_units(name, batch)
            return with_texts_read(bare, partial(self._numbers.read_column, mark=self._numbers.mark))
        if str in kinds and role == "filter":
            return with_texts_read(values, lambda texts: (self._as_listed(name, text) for text in texts))
        return values

    def _without_units(self, name: str, batch: dict[str, Column]) -> list[Any]:
        values = values_of(batch[name])
        is_text = [type(value) is str for value in values]
        kinds = (list(map(str, compress(values_of(batch[field]), is_text))) for field in self._quantity_fields)
        return with_texts_read(values, lambda texts: self._units.remove(name, texts, kinds))

    def _scan_numbers(self) -> Iterator[dict[str, list[Any]]]:
        """Yield the fields of numbers that may hold text, without their units."""
        numbers = [name for name, role in self._roles.items() if role == "number"]
        fields = [name for name in numbers if self._table.may_hold_text(self._addresses[name].place)]
        if fields:
            for batch in self._batches([*fields, *self._quantity_fields]):
                yield {name: self._without_units(name, batch) for name in fields}

    def _as_listed(self, name: str, text: str) -> str:
        """Return a cell under `where` as the settings spell it, since the decoder does not know that 0,0 is 0."""
        if "," not in text or text in self._settings.filters[name]:
            return text
        number = read_with_either_mark(text.strip(), self._numbers.mark)
        return ValueSet(self._settings.filters[name]).spelling_of(number) or text

    # Times.

    def _read_times(self, batch: dict[str, Column]) -> tuple[dict[str, list[Any]], Seconds | None]:
        """Return the values of the time fields, and the seconds of the rows whose timestamps need no more reading."""
        parts = [batch[name] for name in self._time_fields]
        if not parts:
            return {}, None
        first, name = parts[0], self._time_fields[0]
        if len(parts) == 1 and isinstance(first, Stamps):
            seconds = self._seconds_of(first)
            return {name: first.texts(np.isnan(seconds))}, seconds
        if len(parts) == 1 and not self._times.has_pattern and str not in map(type, values_of(first)):
            return {name: values_of(first)}, None
        texts = [self._time_texts(values_of(part)) for part in parts]
        if len(texts) > 1:
            texts[0] = [day and date_before(day, clock or "") for day, clock in zip(*texts[:2], strict=True)]
        return dict(zip(self._time_fields, texts, strict=True)), None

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
        if set(map(type, values)) == {str}:
            texts = list(map(str.strip, values, repeat(_PADDING)))
        else:
            texts = [_as_text(value) for value in values]
        # Times are usually longer than any blank, and their lengths are quick to compare.
        if set(map(len, self._blanks)).isdisjoint(map(len, texts)):
            return texts
        return [None if text in self._blanks or text.lower() in BLANKS else text for text in texts]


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
    return spelt(value) if type(value) is float else str(value).strip(_PADDING)


def _packed(row: tuple[Any, ...]) -> bytes:
    try:
        return msgspec.msgpack.encode(row)
    except OverflowError:
        return dump(row)
