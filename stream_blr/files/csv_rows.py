"""Turns a table's cells into columns of values, one for each field that the settings use.

A cell is read by its field's role. Numbers become floats. Names and times stay text, so that a sensor 007 keeps its
zeros. An empty cell becomes None. Whether a value is valid is left to the decoder, as it is for a message. Rows are
rejected here only for what the decoder could not see: a missing time, damaged bytes, or an unknown decimal mark.

With a transform or `base64`, the roles of the columns are not known. Each row then becomes an object of all its cells.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import repeat

from stream_blr.errors import Failure, UsageError
from stream_blr.files.cells import Cells, RowSplitter
from stream_blr.files.header import HeaderSearch, rows_are_messages
from stream_blr.files.lines import Lines, shortened, split_lines, until_damage
from stream_blr.files.numbers import BLANKS, Ambiguous, NumberReader, has_marks, read_cell, read_with_either_mark
from stream_blr.files.raw_rows import RawRows
from stream_blr.files.short_rows import RowWidths
from stream_blr.files.text import UNDECODED, Text
from stream_blr.files.units import Units
from stream_blr.formats.fields import AllColumns
from stream_blr.formats.matching import ValueSet
from stream_blr.formats.numbers import LONGEST_NUMBER
from stream_blr.formats.wanted import FileSettings, section_of

_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}
_TOTALS = {"Total", "TOTAL", "Totals", "Grand Total", "Sum", "SUM"}
_PADDING = " \t\n\0\xa0"  # Fixed-width exports pad with zero bytes.
_EXACT_DIGITS = 15  # Longer ids may differ in digits that a float drops.
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")


class CsvRows:
    """Reads one table. Making it scans a file for its decimal mark, and raises UsageError if that stays in doubt."""

    def __init__(self, text: Text, settings: FileSettings, search: HeaderSearch) -> None:
        self._text = text
        self._settings = settings
        self._search = search
        self._header = search.header()
        self._section = section_of(settings)
        # The table has no times to place if a time field is absent, or is needed as it stands, such as for a feature.
        has_times = set(self._header.fields("time")) == set(settings.time_fields)
        self.time_fields = settings.time_fields if has_times else []
        self.gives_objects = rows_are_messages(settings)
        markers = settings.missing
        if self.gives_objects:
            # Markers apply to the events, as on a topic. But no event would match one that has a decimal comma.
            markers = [marker for marker in markers if "," in marker]
        self._numbers = NumberReader(settings.decimal, markers, self._header.delimiter)
        self._units = Units(settings.missing, is_pipe=text.is_pipe)
        # Only a file that has a short row is counted.
        self._all_widths = None if text.is_pipe else cache(self._count_widths)
        self._filters = {
            name: ValueSet(texts, partial(read_cell, mark=".")) for name, texts in settings.filters.items()
        }
        self._has_had_a_time = False
        if not text.is_pipe and not self._numbers.mark:
            self._settle_decimal_mark()

    @property
    def notes(self) -> list[str]:
        """How the table was understood, in lines for the user."""
        header, mark = self._header, self._numbers.mark
        start = f"with the header on line {header.line}"
        if self._settings.columns:
            start = f"with the names of {self._section}.columns and rows from line {header.line + 1}"
        notes = [
            f"format: CSV, {start}",
            f"encoding: {self._text.encoding or 'utf-8'}",
            f"delimiter: {_DELIMITER_NAMES.get(header.delimiter, header.delimiter)}",
        ]
        if mark:
            notes.append(f"decimal mark: {'comma' if mark == ',' else 'point'}")
        may_hold_y = self._settings.long or self._settings.channels or self.gives_objects
        if self._settings.y not in header.columns and not may_hold_y:
            notes.append("no y column: every row is only predicted")
        return notes

    def rows(self, blocks: Iterable[Lines], *, is_scan: bool = False) -> Iterator[RawRows]:
        """Yield the table's rows, a run at a time. A scan ahead of the reading leaves out the numbers."""
        if not is_scan:
            self._has_had_a_time = False  # The table may be read twice.
        for cells in RowSplitter(self._search, self._text, self._all_widths).split(blocks):
            if self.gives_objects:
                yield self._as_objects(cells)
                continue
            columns: dict[str, Sequence[object]] = {}
            if not is_scan:
                columns.update(self._read_numbers(cells))
            columns |= {name: _names(cells, name) for name in cells.header.fields("name")}
            columns |= {name: self._filter_texts(cells, name) for name in cells.header.fields("filter")}
            columns |= {name: self._time_texts(cells, name) for name in cells.header.fields("time")}
            if not is_scan:
                no_values = [None] * len(cells.lines)
                self._reject_timeless(cells, [columns.get(name) or no_values for name in self.time_fields])
                self._reject_undecoded(cells)
            all_columns = AllColumns.of_table(cells.header.names, cells.column_at)
            yield RawRows(cells.raw, cells.lines, columns, cells.problems, all_columns=all_columns)

    def _as_objects(self, cells: Cells) -> RawRows:
        """Make each row an object by column name, with numbers as numbers and None for no reading."""
        values = self._read_numbers(cells)
        self._reject_timeless(cells, [])
        self._reject_undecoded(cells)
        columns = [map(as_member, _stripped(cells, name), column) for name, column in values.items()]
        objects = [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]
        return RawRows(cells.raw, cells.lines, problems=cells.problems, objects=objects)

    def _count_widths(self) -> RowWidths:
        """Scan the whole file for how its rows end."""
        splitter = RowSplitter(self._search, self._text)
        # What would stop the reading ends the count, and is reported when the reading gets there.
        with suppress(Failure, UsageError):
            for _ in splitter.split(split_lines(self._text.scan(), self._text.label)):
                pass
        return splitter.widths

    def _number_columns(self, cells: Cells) -> dict[str, list[str]]:
        """Return the cells of each field that holds numbers, without their unit."""
        header = cells.header
        columns = {name: cells.column(name) for name in header.fields("number")}
        if self.gives_objects:
            return columns  # Any of them may hold names, such as 17a.
        long = self._settings.long
        kinds = [name for name in (*self._filters, long and long.name) if name and name in header.columns]
        return {name: self._units.remove(name, column, map(cells.column, kinds)) for name, column in columns.items()}

    def _filter_texts(self, cells: Cells, name: str) -> list[str]:
        """Return the cells of a field under `where`, with each number that it lists spelt as it is there.

        No row is left out here. The decoder does that, and it would not know that a cell 0,0 is the number 0.
        """
        texts = _stripped(cells, name)
        wanted = self._filters[name]
        if not wanted.numbers:
            return texts
        respelt = {
            text: wanted.spelling_of(read_with_either_mark(text, self._numbers.mark))
            for text in set(texts).difference(self._settings.filters[name])
            if len(text) <= _EXACT_DIGITS
        }
        return [respelt.get(text) or text for text in texts]

    def _time_texts(self, cells: Cells, name: str) -> Sequence[str | None]:
        """Return the cells of a time field, with None for each that is blank or marks a missing value."""
        texts = _stripped(cells, name)
        blanks = BLANKS.union(self._settings.missing)
        # Times are usually longer than any blank, and their lengths are quick to compare.
        if set(map(len, blanks)).isdisjoint(map(len, texts)):
            return texts
        return [None if text in blanks or text.lower() in BLANKS else text for text in texts]

    def _reject_timeless(self, cells: Cells, time_columns: list[Sequence[object]]) -> None:
        """Reject the rows without a whole time that the decoder would take for readings."""
        if time_columns and all(map(all, time_columns)):
            self._has_had_a_time |= bool(cells.lines)
            return
        for row, (first_cell, *parts) in enumerate(zip(cells.column_at(0), *time_columns, strict=True)):
            if parts and all(parts):
                self._has_had_a_time = True
            elif any(parts):
                # A date alone would pass for midnight.
                cells.reject(row, f"has nothing in the time column {self.time_fields[parts.index(None)]!r}")
            elif first_cell in _TOTALS:
                cells.reject(row, "holds totals, not a reading")
            elif self._has_had_a_time and self._settings.time is None:
                # Its row number would stand in, and put it in 1970.
                cells.reject(row, "has no time, though the rows before it have one")

    def _reject_undecoded(self, cells: Cells) -> None:
        """Reject the rows in which a cell that the settings use holds bytes that are not text."""
        if b"".join(cells.raw).isascii():
            return
        problem = f"holds bytes that are not text: it is damaged, or set {self._section}.encoding"
        for column in map(cells.column, cells.header.columns):
            if UNDECODED.search("".join(column)):
                for row, text in enumerate(column):
                    if UNDECODED.search(text):
                        cells.reject(row, problem)

    def _read_numbers(self, cells: Cells) -> dict[str, list[float | str | None]]:
        """Read the columns of numbers. Reject each row that is ambiguous, as the decimal mark is not known by then."""
        columns, reader = self._number_columns(cells), self._numbers
        rows_before_mark = self._learn_mark_by_row(columns) if self._text.is_pipe and not reader.mark else 0
        values = {name: reader.read_column(column, reader.mark) for name, column in columns.items()}
        if reader.mark and not rows_before_mark:
            return values
        for name, column in values.items():
            column[:rows_before_mark] = reader.read_column(columns[name][:rows_before_mark], None)
            if Ambiguous in map(type, column):
                for row, value in enumerate(column):
                    if isinstance(value, Ambiguous):
                        cells.reject(row, self._decimal_doubt(name, value))
        return values

    def _learn_mark_by_row(self, columns: dict[str, list[str]]) -> int:
        """Return the row that settles a pipe's decimal mark, or 0 if none of these does.

        The rows are taken one by one, so that it does not matter which of them arrive together.
        """
        for row, texts in enumerate(zip(*columns.values(), strict=True)):
            if has_marks("".join(texts)):
                one_row = {name: [text] for name, text in zip(columns, texts, strict=True)}
                if self._numbers.observe(one_row, must_decide=True):
                    return row
        return 0

    def _settle_decimal_mark(self) -> None:
        """Scan a file until its decimal mark is known. Raise UsageError if it never is, and some cell depends on it."""
        first_doubt = None
        blocks = split_lines(self._text.scan(), self._text.label)
        for cells in until_damage(RowSplitter(self._search, self._text, self._all_widths).split(blocks)):
            columns = {
                name: column for name, column in self._number_columns(cells).items() if has_marks("".join(column))
            }
            if self._numbers.observe(columns):
                return
            doubts = (
                (line, name, value)
                for name, column in columns.items()
                for line, value in zip(cells.lines, self._numbers.read_column(column, None), strict=True)
                if isinstance(value, Ambiguous)
            )
            first_doubt = first_doubt or min(doubts, default=None)
        is_known = self._numbers.observe({}, must_decide=True)
        if first_doubt and not is_known:
            line, name, text = first_doubt
            raise UsageError(f"{self._text.label}, line {line} {self._decimal_doubt(name, text)}")

    def _decimal_doubt(self, name: str, text: str) -> str:
        return (
            f"holds {shortened(str(text))} in column {name!r}, whose mark could be for decimals or thousands: "
            f'set {self._section}.decimal to "." or ","'
        )


def as_member(text: str, value: float | str | None) -> float | str | None:
    """Return a cell as an object holds it, given what it is as a number. An id keeps its digits and leading zeros."""
    if isinstance(value, str):
        return text or None
    if value is None or not _WHOLE_NUMBER.fullmatch(text):
        return value
    is_padded = len(text) > 1 and text.startswith("0")
    return text if is_padded or len(text) > LONGEST_NUMBER else int(text)


def _stripped(cells: Cells, name: str) -> list[str]:
    return list(map(str.strip, cells.column(name), repeat(_PADDING)))


def _names(cells: Cells, name: str) -> Sequence[str | None]:
    """Return the cells of a field that holds names, with None for each empty one."""
    texts = _stripped(cells, name)
    return texts if all(texts) else [text or None for text in texts]
