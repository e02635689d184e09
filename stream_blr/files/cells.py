"""Turns a table's lines into rows of cells.

- A broken line costs only itself: it becomes a row with a problem, and the next line is read as usual.
- A quoted cell may span lines, but a stray quote must not swallow the rows after it.
- A row may be quoted whole, and may lack its empty last cells if that is the table's habit (`short_rows.py`).
- Empty lines are skipped. So is a header that occurs again, and the rows after it are read by its columns.
- The rows are the same wherever the blocks of lines begin and end.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream_blr.errors import DamagedFile
from stream_blr.files.header import Header, HeaderSearch
from stream_blr.files.lines import MAX_LINE_BYTES, Lines, SkipLimit, UnendedLine
from stream_blr.files.short_rows import RowWidths
from stream_blr.files.splitting import (
    UncutCells,
    inside_quotes,
    is_plain,
    row_reader,
    split_line,
    split_plain,
    without_padding,
)
from stream_blr.files.text import Text

_MOST_LINES_IN_A_ROW = 100
_TOO_LONG = "is longer than 1 MiB"
_BYTE_ORDER_MARK = "\ufeff".encode()
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")  # In quotes, this is one number and not a row of two.


@dataclass
class Cells:
    """Some rows under one header. Each has as many cells as the header, and a broken one has empty cells."""

    header: Header
    lines: Sequence[int]  # on which each row starts
    raw: list[bytes]  # each row as the file has it
    texts: list[str] | UncutCells  # all cells, row after row
    problems: dict[int, str] = field(default_factory=dict)  # by row

    def column(self, name: str) -> list[str]:
        """Return the cells of a field that the settings name."""
        return self.column_at(self.header.columns[name])

    def column_at(self, index: int) -> list[str]:
        return self.texts[index :: len(self.header.names)]

    def reject(self, row: int, problem: str) -> None:
        """Give a row a problem, unless it has one. The problem completes a sentence that starts with "line 7"."""
        self.problems.setdefault(row, f"line {self.lines[row]} {problem}")


class _GrowingCells(Cells):
    """Rows that are split one by one."""

    lines: list[int]
    texts: list[str]

    def __init__(self, header: Header) -> None:
        super().__init__(header, [], [], [])

    def add(self, line: int, raw: bytes, cells: list[str], problem: str = "") -> None:
        """Add a row. It is rejected if it has a problem, or if its header lacks a required field."""
        header = self.header
        if header.lacks:
            problem = f"follows the header on line {header.line}, which lacks {header.lacks!r}"
        self.lines.append(line)
        self.raw.append(raw)
        if problem:
            self.texts += [""] * len(header.names)
            self.reject(len(self.lines) - 1, problem)
        else:
            self.texts += cells[: len(header.names)]


class _QuotedRow(NamedTuple):
    cells: list[str]
    line_count: int
    problem: str = ""


_UNCLOSED = _QuotedRow([], 1, "opens a quote and never closes it")
_MISQUOTED = _QuotedRow([], 1, "has a misplaced quote or an overlong cell")


class RowSplitter:
    """Splits one pass through a table, from the header that the search has found."""

    def __init__(self, search: HeaderSearch, text: Text, all_widths: Callable[[], RowWidths] | None = None) -> None:
        """`all_widths` counts the rows of the whole file. Without it, this pass counts them in `widths` as it goes."""
        self.widths = RowWidths()
        self._all_widths = all_widths
        self._row_above: list[str] = []
        self._is_unended = False  # whether the line at hand is the last, and has no line break
        self._search = search
        self._text = text
        self._follow(search.header())

    def _follow(self, header: Header) -> None:
        """Read the rows from here on by this header."""
        self._header = header
        self._delimiter = header.delimiter
        self._width = len(header.names)
        self._padding = f' \t"\0\x1a\xa0{header.delimiter}'  # A line of only these is empty.
        self._space_after_quote = re.compile(rf'" +(?={re.escape(header.delimiter)}|$)')

    def split(self, blocks: Iterable[Lines], *, is_scan: bool = False) -> Iterator[Cells]:
        """Yield the rows below the header. If the file is damaged, yield the rows before the damage and then raise.

        A scan is to ask for few columns.
        """
        skip_limit = SkipLimit(self._text.label)
        first_line = self._header.line + 1
        waiting: list[bytes] = []  # the lines from `first_line` on, which stay here while a quoted cell is open
        try:
            for block in blocks:
                numbers, lines = block
                self._is_unended = isinstance(block, UnendedLine)
                if lines:
                    above_the_rows = max(0, first_line - numbers[0])
                    waiting += lines[above_the_rows:]
                runs: Sequence[Cells]
                if plain := self._split_at_once(first_line, waiting, is_scan):
                    runs, used, raw = [plain], len(waiting), plain.raw
                else:
                    runs, used = self._split_by_row(first_line, waiting)
                    raw = list(chain.from_iterable(run.raw for run in runs))
                skip_limit.count(used, 0, raw)
                first_line += used
                waiting = waiting[used:]
                yield from runs
        except DamagedFile:
            yield from self._split_by_row(first_line, waiting, is_last=True)[0]
            raise
        yield from self._split_by_row(first_line, waiting, is_last=True)[0]

    def _split_at_once(self, first_line: int, lines: list[bytes], is_scan: bool) -> Cells | None:
        """Split the usual block, in which every line is a whole row without quotes. Return None for any other."""
        delimiter = self._delimiter.encode()
        joined = delimiter.join(lines)
        is_utf8 = joined.isascii() or (self._text.gives_utf8 and _BYTE_ORDER_MARK not in joined)
        if not is_utf8 or self._header.lacks or len(delimiter) > 1:
            return None
        text = joined.decode(errors="surrogateescape")
        if not is_plain(text, self._delimiter) or self._search.may_recur(text, self._header):
            return None
        lengths = np.fromiter(map(len, lines), np.int64, len(lines))
        if not lines or lengths.min() == 0 or lengths.max() > MAX_LINE_BYTES:
            return None

        # If every line has as many cells as the header, the last cell of each row ends where its line does.
        letters = np.frombuffer(joined, np.uint8)
        cell_ends = np.append(np.flatnonzero(letters == ord(delimiter)), len(letters))
        line_ends = (lengths + 1).cumsum() - 1
        if not np.array_equal(cell_ends[self._width - 1 :: self._width], line_ends):
            return None
        texts = UncutCells(text, cell_ends) if is_scan and text.isascii() else text.split(self._delimiter)
        cells = Cells(self._header, range(first_line, first_line + len(lines)), lines, texts)

        # A row that starts with an empty cell may be empty altogether.
        first_letters = letters[line_ends - lengths].tobytes()
        if not first_letters.isalnum() and not all(without_padding(cells.column_at(0), self._padding)):
            return None
        if not self._all_widths:
            self.widths.count_whole(cells.column_at(self._width - 1))
        self._row_above = texts[-self._width :]
        return cells

    def _split_by_row(self, first_line: int, lines: list[bytes], is_last: bool = False) -> tuple[Sequence[Cells], int]:
        """Return a run of rows for each header, and how many lines they take. The rest need later lines to be read."""
        texts = list(map(self._text.decode, lines))
        runs = [_GrowingCells(self._header)]
        may_hold_header = self._search.may_recur("\n".join(texts), self._header)
        known_headers: dict[str, Header | None] = {}
        next_row = 0  # the place of the first line that no row has taken
        for at, text in enumerate(texts):
            if at < next_row or not text.strip(self._padding):
                continue
            header = self._header_in(first_line + at, text, known_headers) if may_hold_header else None
            if header:
                if header is not self._header:
                    self._follow(header)
                    if not runs[-1].lines:
                        runs.pop()
                    runs.append(_GrowingCells(header))
                continue

            raw = lines[at]
            problem = ""
            cells = [] if len(raw) > MAX_LINE_BYTES else split_plain(text, self._delimiter)
            if cells is None:
                row = self._quoted_row(texts[at : at + _MOST_LINES_IN_A_ROW], is_last)
                if row is None:
                    return runs, at
                cells, line_count, problem = row
                next_row = at + line_count
                raw = b"\n".join(lines[at:next_row])
                cells = self._unwrapped(cells, text)
            if len(raw) > MAX_LINE_BYTES:
                problem = _TOO_LONG
            elif not problem:
                if not self._all_widths:
                    self.widths.count(cells, self._width)
                if len(cells) != self._width:
                    cells, problem = self._fitted(cells)
                self._row_above = cells
            runs[-1].add(first_line + at, raw[: MAX_LINE_BYTES + 1], cells, problem)
        return runs, len(lines)

    def _unwrapped(self, cells: list[str], text: str) -> list[str]:
        """Return the cells within a row that is quoted whole, and those of any other row as they are."""
        inside = inside_quotes(text) if len(cells) == 1 < self._width else None
        if not inside or (self._delimiter == "," and _DECIMAL_COMMA.fullmatch(inside)):
            return cells
        row = self._quoted_row([inside], is_last=True)
        return row.cells if row and row.cells else cells

    def _fitted(self, cells: list[str]) -> tuple[list[str], str]:
        """Return a row of another width than the header's with the cells that it leaves out, or with its problem."""
        if self._fits(cells):
            return cells, ""
        if len(cells) < self._width and not self._is_cut(cells):
            widths = self._all_widths() if self._all_widths else self.widths
            if widths.is_usual(cells, self._width):
                return cells + [""] * (self._width - len(cells)), ""
        noun = "cells" if len(cells) > 1 else "cell"
        return cells, f"has {len(cells)} {noun}, and the header {self._width}"

    def _is_cut(self, cells: list[str]) -> bool:
        """Say whether the file ends in this row, with a cell that is shorter than the one above it."""
        above = self._row_above[len(cells) - 1 : len(cells)]
        return self._is_unended and len(cells[-1]) < len("".join(above))

    def _header_in(self, line: int, text: str, known: dict[str, Header | None]) -> Header | None:
        """Return the header that this line is, or None for a row. `known` keeps the answers, which are slow to find."""
        if text not in known and self._search.may_recur(text, self._header):
            known[text] = self._search.later_header(line, text, self._header)
        return known.get(text)

    def _quoted_row(self, texts: list[str], is_last: bool) -> _QuotedRow | None:
        """Read the row that starts on the first of these lines. Return None if only later lines can tell its end."""
        reader = row_reader(map(self._tidied, texts), self._delimiter, is_strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            if "end of data" not in str(error):
                return _UNCLOSED if reader.line_num > 1 else _MISQUOTED
            cannot_wait = is_last or len(texts) == _MOST_LINES_IN_A_ROW
            return _UNCLOSED if cannot_wait or self._swallows_rows(texts, is_closed=False) else None
        line_count = reader.line_num
        if line_count > 1 and (not self._fits(cells) or self._swallows_rows(texts[:line_count], is_closed=True)):
            return _UNCLOSED
        return _QuotedRow(cells, line_count)

    def _swallows_rows(self, texts: list[str], *, is_closed: bool) -> bool:
        """Say whether the quote that opens on the first line is a stray one, and the lines after it are rows.

        A cell of notes may hold what looks like a row. A cell that the settings use may not, and neither may a cell
        whose last line looks like a whole row.
        """
        like_rows = [text for text in texts[1:] if self._fits(text.split(self._delimiter))]
        if all('"' in text for text in like_rows):
            return False
        open_column = len(split_line(texts[0], self._delimiter).cells) - 1
        return open_column in self._header.columns.values() or (is_closed and like_rows[-1] == texts[-1])

    def _fits(self, cells: list[str]) -> bool:
        """Say whether a row has a cell for each column, and nothing but empty cells beyond them."""
        return len(cells) >= self._width and not "".join(cells[self._width :]).strip()

    def _tidied(self, text: str) -> str:
        """Return a line as a strict reader needs it: with its line break, and without space after a closing quote."""
        if self._delimiter == " ":
            text = text.strip()
        elif '" ' in text:
            text = self._space_after_quote.sub('"', text)
        return text + "\n"
