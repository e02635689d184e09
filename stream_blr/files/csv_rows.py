"""Turns a table's cells into columns of values, one for each field that the settings use.

`cell_reader.py` says how a cell is read. Whether a value is valid is left to the decoder, as it is for a message.
Rows are rejected here only for what the decoder cannot see: a missing time, damaged bytes, or an unknown decimal mark.

With a transform or `base64`, the roles of the columns are not known. Each row then becomes an object of all its cells.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from stream_blr.errors import Failure, UsageError
from stream_blr.files.cell_reader import LOST_TIME, CellReader, LostTimes, as_member, stripped, time_fields_of
from stream_blr.files.cells import Cells, RowSplitter
from stream_blr.files.header import HeaderSearch, rows_are_messages
from stream_blr.files.lines import Lines, split_lines, until_damage
from stream_blr.files.numbers import Ambiguous, has_marks
from stream_blr.files.raw_rows import RawRows
from stream_blr.files.short_rows import RowWidths
from stream_blr.files.text import UNDECODED, Text
from stream_blr.formats.fields import AllColumns
from stream_blr.formats.wanted import FileSettings, section_of

_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}
_TOTALS = {"Total", "TOTAL", "Totals", "Grand Total", "Sum", "SUM"}


class CsvRows:
    """Reads one table. Making it scans a file for its decimal mark, and raises UsageError if that stays in doubt."""

    def __init__(self, text: Text, settings: FileSettings, search: HeaderSearch) -> None:
        self._text = text
        self._settings = settings
        self._search = search
        self._header = search.header()
        self._section = section_of(settings)
        self.time_fields = time_fields_of(self._header.fields("time"), settings)
        self.gives_objects = rows_are_messages(settings)
        self._reader = CellReader(
            settings, text.label, as_messages=self.gives_objects, delimiter=self._header.delimiter, is_pipe=text.is_pipe
        )
        self._numbers = self._reader.numbers
        # Only a file that has a short row is counted.
        self._all_widths = None if text.is_pipe else cache(self._count_widths)
        if not text.is_pipe:
            self._reader.settle_decimal_mark(self._scan_numbers())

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
        return notes + self._reader.notes_on_y(header.columns)

    def rows(self, blocks: Iterable[Lines], *, is_scan: bool = False, with_names: bool = True) -> Iterator[RawRows]:
        """Yield the table's rows, a run at a time. A scan ahead of the reading leaves out the numbers, or more."""
        lost_times = LostTimes(self._settings)
        splitter = RowSplitter(self._search, self._text, self._all_widths)
        for cells in splitter.split(blocks, is_scan=is_scan and not self.gives_objects):
            if self.gives_objects:
                yield self._as_objects(cells, lost_times)
                continue
            columns: dict[str, Sequence[object]] = {}
            if not is_scan:
                columns.update(self._read_numbers(cells))
            # Without any column, the rows would pass for JSON.
            if with_names or not cells.header.fields("time"):
                columns |= {name: _names(cells, name) for name in cells.header.fields("name")}
            columns |= {
                name: self._reader.filter_texts(name, cells.column(name)) for name in cells.header.fields("filter")
            }
            columns |= {name: self._reader.time_texts(cells.column(name)) for name in cells.header.fields("time")}
            if not is_scan:
                no_values = [None] * len(cells.lines)
                self._reject_timeless(cells, lost_times, [columns.get(name) or no_values for name in self.time_fields])
                self._reject_undecoded(cells)
            all_columns = AllColumns.of_table(cells.header.names, cells.column_at)
            yield RawRows(cells.raw, cells.lines, columns, cells.problems, all_columns=all_columns)

    def _as_objects(self, cells: Cells, lost_times: LostTimes) -> RawRows:
        """Make each row an object by column name, with numbers as numbers and None for no reading."""
        values = self._read_numbers(cells)
        self._reject_timeless(cells, lost_times, [])
        self._reject_undecoded(cells)
        columns = [map(as_member, stripped(cells.column(name)), column) for name, column in values.items()]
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
        return {
            name: self._reader.without_units(name, cells.column(name), header.columns, cells.column)
            for name in header.fields("number")
        }

    def _scan_numbers(self) -> Iterator[tuple[Sequence[int], dict[str, list[str]]]]:
        blocks = split_lines(self._text.scan(), self._text.label)
        for cells in until_damage(RowSplitter(self._search, self._text, self._all_widths).split(blocks)):
            yield cells.lines, self._number_columns(cells)

    def _reject_timeless(self, cells: Cells, lost_times: LostTimes, time_columns: list[Sequence[object]]) -> None:
        """Reject the rows without a whole time that the decoder would take for readings."""
        is_timed = np.ones(len(cells.lines), np.bool_)
        if not (time_columns and all(map(all, time_columns))):
            for row, (first_cell, *parts) in enumerate(zip(cells.column_at(0), *time_columns, strict=True)):
                if parts and all(parts):
                    continue
                if any(parts):
                    # A date alone would pass for midnight.
                    cells.reject(row, f"has nothing in the time column {self.time_fields[parts.index(None)]!r}")
                elif first_cell in _TOTALS:
                    cells.reject(row, "holds totals, not a reading")
                if parts:
                    is_timed[row] = False
        for row in lost_times.among(is_timed):
            cells.reject(row, LOST_TIME)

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
        for name, column in values.items():
            if rows_before_mark or not reader.mark:
                column[:rows_before_mark] = reader.read_column(columns[name][:rows_before_mark], None)
                self._reject_ambiguous(cells, name, column)
            if rows := self._reader.rows_of_text_tags(name, cells.header.columns, cells.column):
                texts = stripped(cells.column(name))
                for row in rows:
                    column[row] = texts[row] or None
        return values

    def _reject_ambiguous(self, cells: Cells, name: str, column: list[float | str | None]) -> None:
        if Ambiguous in map(type, column):
            for row, value in enumerate(column):
                if isinstance(value, Ambiguous):
                    cells.reject(row, self._reader.decimal_doubt(name, value))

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


def _names(cells: Cells, name: str) -> Sequence[str | None]:
    """Return the cells of a field that holds names, with None for each empty one."""
    texts = stripped(cells.column(name))
    return texts if all(texts) else [text or None for text in texts]
