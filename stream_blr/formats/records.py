"""A table's lines to rows of cells. A broken line costs only itself."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from stream_blr.encoding import guess_encoding
from stream_blr.formats.header import Header
from stream_blr.formats.lines import MAX_LINE_BYTES, Lines

_MOST_LINES_IN_A_ROW = 100


class BadRow(NamedTuple):
    """A row that cannot be split into its columns, or that cannot be read without a guess."""

    raw: bytes
    message: str


Row = bytes | BadRow


class Batch(NamedTuple):
    rows: Sequence[Row] = ()
    originals: Sequence[bytes] = ()  # each row as the file has it, whatever the settings


@dataclass
class Records:
    """The rows of some lines."""

    width: int
    lines: list[int] = field(default_factory=list)
    raw: list[bytes] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)  # row after row
    bad: dict[int, BadRow] = field(default_factory=dict)  # by line

    def column(self, index: int) -> list[str]:
        return self.cells[index :: self.width]

    def reject(self, row: int, reason: str) -> None:
        self.bad.setdefault(self.lines[row], BadRow(self.raw[row], f"line {self.lines[row]} {reason}"))


class _Line(NamedTuple):
    number: int
    raw: bytes
    text: str


class _OpenQuote(Exception):
    """The text ends inside a quoted cell."""


class RecordSplitter:
    def __init__(self, header: Header, encoding: str | None) -> None:
        """Lines that are not UTF-8 are read in `encoding`. Without one, the first such line decides."""
        self._header, self._encoding = header, encoding
        self._delimiter, self._width = header.delimiter, len(header.names)
        self._padding = f' \t"\0\x1a\xa0{header.delimiter}'
        self._space_after_quote = re.compile(rf'" +(?={re.escape(header.delimiter)}|$)')
        self._held: list[_Line] = []  # a row whose quoted cell goes on in the next line

    def split(self, blocks: Iterable[Lines]) -> Iterator[Records]:
        for block in blocks:
            yield self._split_at_once(block) or self._split_by_line(block)
        records = Records(self._width)
        while self._held:
            self._take_quoted(deque(self._give_up(records)), records)
        yield records

    def _split_at_once(self, block: Lines) -> Records | None:
        """The usual block, in which every line is a plain row."""
        numbers, lines = block
        if self._held or not lines or numbers[0] <= self._header.line or self._delimiter == " ":
            return None
        delimiter = self._delimiter.encode()
        joined = delimiter.join(lines)
        if b'"' in joined or not joined.isascii() or len(joined) > MAX_LINE_BYTES:
            return None
        if set(map(bytes.count, lines, repeat(delimiter))) != {self._width - 1}:
            return None
        records = Records(self._width, list(numbers), lines, joined.decode().split(self._delimiter))
        starts = set(map(str.strip, records.column(0), repeat(self._padding)))
        return records if starts.isdisjoint(("", self._header.names[0])) else None

    def _split_by_line(self, block: Lines) -> Records:
        records = Records(self._width)
        for number, raw in zip(*block, strict=True):
            if number <= self._header.line:
                continue
            text = raw.decode() if raw.isascii() else self._decode(raw)
            if self._held:
                self._take_quoted(deque([_Line(number, raw, text)]), records)
            elif '"' in text or self._delimiter == " ":
                self._begin_row(_Line(number, raw, text), records)
            elif text.strip(self._padding):
                self._add(number, raw, text.split(self._delimiter), records)
        return records

    def _decode(self, raw: bytes) -> str:
        self._encoding = self._encoding or guess_encoding(raw)
        try:
            # Files that were joined keep their byte-order marks.
            return raw.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            return raw.decode(self._encoding or "utf-8", "surrogateescape")

    def _add(self, number: int, raw: bytes, cells: list[str], records: Records) -> None:
        names = self._header.names
        if len(raw) > MAX_LINE_BYTES:
            records.bad[number] = BadRow(raw[: MAX_LINE_BYTES + 1], f"line {number} is longer than 1 MiB")
        elif len(cells) != self._width and not self._fits(cells):
            count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
            records.bad[number] = BadRow(raw, f"line {number} has {count}, and the header {self._width}")
        elif names[-1] not in cells[self._width - 1] or names != [c.strip() for c in cells[: self._width]]:
            # Anything but the header again, as in files that were joined.
            records.lines.append(number)
            records.raw.append(raw)
            records.cells += cells[: self._width]

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._width and not "".join(cells[self._width :]).strip()

    def _take_quoted(self, waiting: deque[_Line], records: Records) -> None:
        while waiting:
            line = waiting.popleft()
            if not self._held:
                self._begin_row(line, records)
            elif not self._continue_row(line, records):
                waiting.extendleft(reversed([*self._give_up(records), line]))

    def _begin_row(self, line: _Line, records: Records) -> None:
        if not line.text.strip(self._padding):
            return
        try:
            cells = [] if len(line.raw) > MAX_LINE_BYTES else self._cells(line.text)
        except _OpenQuote:
            self._held = [line]
        except csv.Error:
            reason = f"line {line.number} has a misplaced quote or an overlong cell"
            records.bad[line.number] = BadRow(line.raw, reason)
        else:
            self._add(line.number, line.raw, cells, records)

    def _continue_row(self, line: _Line, records: Records) -> bool:
        """False if the open quote was a stray one, which must not swallow the rows after it."""
        is_whole_row = '"' not in line.text and self._fits(line.text.split(self._delimiter))
        if is_whole_row or len(self._held) >= _MOST_LINES_IN_A_ROW:
            return False
        lines = [*self._held, line]
        try:
            cells = self._cells("\n".join(part.text for part in lines))
        except _OpenQuote:
            self._held = lines
            return True
        except csv.Error:
            return False
        if not self._fits(cells):
            return False
        self._held = []
        self._add(lines[0].number, b"\n".join(part.raw for part in lines), cells, records)
        return True

    def _give_up(self, records: Records) -> list[_Line]:
        (first, *rest), self._held = self._held, []
        records.bad[first.number] = BadRow(first.raw, f"line {first.number} opens a quote and never closes it")
        return rest

    def _cells(self, text: str) -> list[str]:
        if self._delimiter == " ":
            text = text.strip()
        elif '" ' in text:
            text = self._space_after_quote.sub('"', text)
        try:
            return next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                raise _OpenQuote from None
            raise
