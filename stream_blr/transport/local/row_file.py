"""Opens a file or pipe of readings or references, and gives its data rows a run at a time.

This joins text, a workbook or Parquet to its parser in `files/`, which does no I/O, and owns the process that runs a
transform. Reading returns in time even if a pipe is silent or a transform is slow, so the caller can hear a stop.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Self

from stream_blr.errors import UsageError, require
from stream_blr.files.columns import MissingColumn
from stream_blr.files.file_parser import FileParser
from stream_blr.files.raw_rows import RawRows
from stream_blr.files.typed_events import parser_of
from stream_blr.files.typed_parser import TypedParser
from stream_blr.formats.applicable import Kind, check_applicable
from stream_blr.formats.fields import Fields
from stream_blr.formats.transform import Transformer
from stream_blr.formats.wanted import FileSettings, section_of
from stream_blr.transport.local.source import Source
from stream_blr.transport.transform.worker import TransformWorker

RUN_ROWS = 25_000  # more than a usual chunk holds, as each run has a fixed cost
# A paced run is this share of the rows before it, so that even a short file gives a chart enough points.
_PACE = 0.005
_SHEET_CHUNK_BYTES = 2**20


class RowFile(Source):
    """An ambiguous file raises UsageError on opening, and a pipe from `read`."""

    def __init__(self, path: str, settings: FileSettings, paced: bool = False, is_bookmarked: bool = True) -> None:
        """Paced runs start at one row and grow, so that state can be looked at between them.

        A Parquet file's rows get the `raw` bytes that tell them apart only if it `is_bookmarked`.
        """
        # These are set first, since `close` needs them, and a file that cannot be opened is closed at once.
        self._worker = TransformWorker(settings.transform) if settings.transform else None
        self._open_files = ExitStack()
        super().__init__(path)
        self.settings = settings
        self._paced, self._is_bookmarked = paced, is_bookmarked
        self._rows_given = 0
        self._waiting = RawRows()  # parsed, and not yet given
        self._format = ""  # for the notes, unless the file is text, whose parser knows its format
        try:
            self._parser = self._open_parser(self._worker.run if self._worker else None)
        except BaseException:
            self.close()
            raise

    def _open_parser(self, transformer: Transformer | None) -> FileParser | TypedParser:
        kind = self.kind()
        if kind == "workbook":
            return self._open_workbook(transformer)
        if kind == "parquet":
            return self._open_parquet(transformer)
        rescan = None if self.is_pipe else partial(self.chunks, scanning=True)
        return FileParser(self.chunks(), rescan, self.settings, self.label, transformer)

    def _open_workbook(self, transformer: Transformer | None) -> FileParser:
        check_applicable(self.settings, Kind.WORKBOOK, self.label)
        require("openpyxl", "xlsx", f"the workbook {self.label}")
        from stream_blr.transport.local.workbook import write_sheet

        text = self._open_files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self.as_file() as file:
            sheet = write_sheet(file, self.label, self.settings, text)
        text.flush()
        size = text.tell()
        self._format = f"workbook, sheet {sheet.title!r}"

        def chunks() -> Iterator[bytes]:
            for offset in range(0, size, _SHEET_CHUNK_BYTES):
                self._show_progress(offset / size)
                yield os.pread(text.fileno(), _SHEET_CHUNK_BYTES, offset)

        try:
            return FileParser(chunks(), chunks, sheet.text_settings, self.label, transformer, is_typed=True)
        except MissingColumn as error:
            section = section_of(self.settings)
            advice = f"If it has no header, set {section}.columns"
            if sheet.other_titles:
                advice = f"For another, set {section}.sheet to one of {', '.join(map(repr, sheet.other_titles))}"
            raise UsageError(f"{error.without_hint}. That is the sheet {sheet.title!r}. {advice}") from None

    def _open_parquet(self, transformer: Transformer | None) -> FileParser | TypedParser:
        check_applicable(self.settings, Kind.PARQUET, self.label)
        require("pyarrow", "parquet", f"the Parquet file {self.label}")
        from stream_blr.transport.local.parquet import ParquetTable

        table = ParquetTable(self._open_files.enter_context(self.as_file()), self.label, self._show_progress)
        self._format = "Parquet"
        return parser_of(table, self.settings, transformer, table.first_row() if self._is_bookmarked else None)

    def _show_progress(self, share: float) -> None:
        self.position = int(share * (self.size or 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._open_files.close()
        super().close()

    @property
    def notes(self) -> list[str]:
        """How the file was understood, in lines for the user."""
        if self._format:
            about_text = ("format:", "encoding:", "delimiter:")
            return [
                f"format: {self._format}",
                *(note for note in self._parser.notes if not note.startswith(about_text)),
            ]
        compression = ["compression: gzip"] if self.is_compressed else []
        return compression + self._parser.notes

    def scan(self, with_numbers: bool = False) -> Iterator[Fields]:
        """Yield a file's names and times from its start, without disturbing its reading. A pipe yields nothing."""
        return self._parser.scan(with_numbers)

    def skim(self) -> Iterator[Fields]:
        """Yield what `scan` does, but sooner, since the names may be missing."""
        return self._parser.skim()

    def run_size(self, rows_given: int) -> int:
        """Return the most rows that a run may have, once so many have been given."""
        return min(RUN_ROWS, 1 + int(_PACE * rows_given)) if self._paced else RUN_ROWS

    def read(self, timeout: float) -> RawRows | None:
        """Return the next data rows, or None at the end.

        The run is empty if a pipe or a transform has completed no row within `timeout` seconds.
        """
        self.deadline = time.monotonic() + timeout
        while not self._waiting:
            rows = next(self._parser.runs, None)
            if rows is None:
                return None
            self._waiting = rows
            if (self.is_pipe or self._worker) and time.monotonic() >= self.deadline:
                break
        size = self.run_size(self._rows_given)
        rows, self._waiting = self._waiting, RawRows()
        if len(rows) > size:
            rows, self._waiting = rows[:size], rows[size:]
        self._rows_given += len(rows)
        return rows
