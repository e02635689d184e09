"""A table's lines to rows of cells. A broken line costs only itself."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_blr.encoding import guess_encoding
from stream_blr.transport.local.files.header import Header
from stream_blr.transport.local.files.lines import MAX_LINE_BYTES, Lines

_MOST_LINES_IN_A_ROW = 100


class BadRow(NamedTuple):
    """A row that cannot be split into its columns, or that cannot be read without a guess."""

    raw: bytes
    message: str


@dataclass
class Records:
    """The rows of some lines. The first three lists run in parallel."""

    lines: list[int] = field(default_factory=list)
    raw: list[bytes] = field(default_factory=list)
    cells: list[list[str]] = field(default_factory=list)
    bad: dict[int, BadRow] = field(default_factory=dict)  # by line

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.cells]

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
            records = Records()
            for number, raw in zip(*block, strict=True):
                if number <= self._header.line:
                    continue
                text = raw.decode() if raw.isascii() else self._decode(raw)
                if self._held or '"' in text or self._delimiter == " ":
                    self._take_quoted(deque([_Line(number, raw, text)]), records)
                elif text.strip(self._padding):
                    self._add(number, raw, text.split(self._delimiter), records)
            yield records
        records = Records()
        while self._held:
            self._take_quoted(deque(self._give_up(records)), records)
        yield records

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
            records.cells.append(cells)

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
        records.bad[first.number] = BadRow(
            first.raw, f"line {first.number} opens a quote and never closes it"
        )
        return rest

    def _cells(self, text: str) -> list[str]:
        if '" ' in text and self._delimiter != " ":
            text = self._space_after_quote.sub('"', text)
        try:
            return next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                raise _OpenQuote from None
            raise
