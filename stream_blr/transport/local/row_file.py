"""A file or pipe of readings, as one JSON payload per data row."""

import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Self

from stream_blr.errors import UsageError
from stream_blr.formats.csv_rows import CsvRows
from stream_blr.formats.header import FileSettings, HeaderSearch
from stream_blr.formats.json_document import is_document, split_document
from stream_blr.formats.json_rows import JsonRows
from stream_blr.formats.lines import MAX_LINE_BYTES, Lines, split_lines, until_damage
from stream_blr.formats.records import Batch, Row
from stream_blr.transport.local.source import Source

_BATCH_ROWS = 2000
# A paced batch is this share of the rows before it, which gives a short file as many looks as a chart needs.
_PACE = 0.005
# How far the start of the data is looked for.
_HEAD_LINES, _HEAD_BYTES = 200, 4 * MAX_LINE_BYTES
# An array must hold objects, since titles such as [Data] start with a bracket too.
_JSON_START = re.compile(rb"\s*(\{|\[\s*(\{|\]|$))")

Batches = Iterator[Batch]


class RowFile:
    """Opening a file scans it as far as needed, and raises UsageError if it is ambiguous.

    A pipe is never scanned ahead, so its errors come from `read`, and its notes grow as it is read.
    """

    def __init__(self, path: str, settings: FileSettings, paced: bool = False) -> None:
        """Paced batches start at one row and grow, so that state can be looked at between them."""
        self._paced, self._rows_given = paced, 0
        self._settings = settings
        self._source = Source(path, settings.encoding)
        self.name, self.is_pipe, self.size = self._source.name, self._source.is_pipe, self._source.size
        self._format: CsvRows | JsonRows | None = None
        self._waiting = Batch()
        self.originals: list[bytes] = []  # of the rows last read
        try:
            self._batches = self._read_pipe() if self.is_pipe else self._open_file()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._source.close()

    @property
    def position(self) -> int:
        """How many of the `size` bytes have been read."""
        return self._source.position

    @property
    def notes(self) -> list[str]:
        """How the file was understood."""
        compression = ["compression: gzip"] if self._source.is_compressed else []
        return compression + (self._format.notes if self._format else [])

    def read(self, timeout: float) -> list[Row] | None:
        """The next data rows. [] if a pipe completed none within `timeout` seconds, and None at the end."""
        self._source.deadline = time.monotonic() + timeout
        while not self._waiting.rows:
            batch = next(self._batches, None)
            if batch is None:
                return None
            self._waiting = batch
            if not batch.rows and self._source.has_timed_out:
                return []
        rows, originals = self._waiting
        size = min(_BATCH_ROWS, 1 + int(_PACE * self._rows_given)) if self._paced else _BATCH_ROWS
        self._waiting = Batch(rows[size:], originals[size:])
        self.originals = list(originals[:size])
        self._rows_given += len(self.originals)
        return list(rows[:size])

    def _open_file(self) -> Batches:
        source, search = self._source, HeaderSearch(self._settings, self._source.label)
        head = self._head_of_file()
        for index, (number, line) in enumerate(head):
            if _JSON_START.match(line) and not search.found:
                as_document = index == 0 and is_document([line for _, line in head])
                split = partial(split_document, label=source.label) if as_document else split_lines
                self._format = JsonRows(source, self._settings, split)
                return self._format.rows(split(source.chunks()))
            search.offer(number, line)
            if search.found and search.data_has_begun:
                break
        if not search.lines_seen:
            # Still read to the end, where damage is reported.
            return (Batch() for _ in source.chunks())
        self._format = CsvRows(source, self._settings, search.header())
        return self._format.rows(split_lines(source.chunks()))

    def _head_of_file(self) -> list[tuple[int, bytes]]:
        blocks = until_damage(split_lines(self._source.chunks(scanning=True)))
        filled = (pair for block in blocks for pair in zip(*block, strict=True) if pair[1].strip())
        head, size = [], 0
        for number, line in islice(filled, _HEAD_LINES):
            head.append((number, line))
            if (size := size + len(line)) > _HEAD_BYTES:
                break
        return head

    def _read_pipe(self) -> Batches:
        source, search = self._source, HeaderSearch(self._settings, self._source.label)
        blocks = split_lines(source.chunks())
        head: list[Lines] = []
        for block in blocks:
            if any(map(bytes.strip, block.content)):
                head.append(block)
                if self._recognise_pipe(block, search):
                    break
                if sum(len(line) for lines in head for line in lines.content) > _HEAD_BYTES:
                    break
            yield Batch()
        if self._format is None and search.lines_seen:
            self._format = CsvRows(source, self._settings, search.header())
        if self._format:
            yield from self._format.rows(chain(head, blocks))

    def _recognise_pipe(self, block: Lines, search: HeaderSearch) -> bool:
        """Whether the search for the start of the data is over."""
        for number, line in zip(*block, strict=True):
            if _JSON_START.match(line):
                if line.strip() in (b"[", b"{") or (line.startswith(b"[") and line.endswith(b",")):
                    raise UsageError(
                        f"{self._source.label} holds JSON that spans lines. A pipe needs one event a line, "
                        "as `jq -c` writes them; or give it as a file"
                    )
                self._format = JsonRows(self._source, self._settings, split_lines)
                return True
            search.offer(number, line)
            if search.found or search.data_has_begun or search.lines_seen >= _HEAD_LINES:
                return True
        return False
