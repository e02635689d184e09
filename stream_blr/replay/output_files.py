"""How `replay` writes the rows of an output, as JSON Lines or CSV, to a stream or a file.

- A write is flushed before it returns, since a checkpoint may follow.
- Predictions come out in the order of the input's rows, whatever the order in which they were made.
- A file from an earlier run is not given up before there is something to put in its place.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from stream_blr.errors import UsageError
from stream_blr.files.csv_writer import CsvWriter
from stream_blr.outputs.fields import Field
from stream_blr.outputs.table import Output, Prediction, as_json_lines
from stream_blr.transport.local.disk_sort import DiskSort
from stream_blr.transport.local.row_file import RUN_ROWS
from stream_blr.transport.local.writing import append_lines, drop_torn_json_line, is_device, replacing, write_whole

Write = Callable[[Sequence[Any]], None]

_LONGEST_FIRST_LINE = 2**16
_ROWS_IN_A_WRITE = 500  # The text of so few fits in memory that is in use already, and in the processor's cache.


def row_writer(stream: BinaryIO, csv_fields: Sequence[Field] | None) -> Callable[[Iterable[Any]], None]:
    """Return a function that writes rows and flushes them. Without `csv_fields`, it writes JSON Lines."""
    table = CsvWriter(stream, csv_fields) if csv_fields else None

    def write(rows: Iterable[Any]) -> None:
        if table:
            table.write(msgspec.to_builtins(list(rows)))
        else:
            rest = iter(rows)
            while lines := as_json_lines(islice(rest, _ROWS_IN_A_WRITE)):
                stream.write(lines)
        stream.flush()

    return write


class InInputOrder:
    """Writes predictions in the order of their rows, because programs pair output with input by position."""

    def __init__(self, write: Callable[[Iterable[Any]], None]) -> None:
        self._write, self._held = write, DiskSort()

    def close(self) -> None:
        self._held.close()

    def add(self, predictions: Iterable[Prediction], is_reordered: bool) -> None:
        """Write predictions now or, if the rows are being learned in another order, hold them on disk."""
        if is_reordered:
            self._held.add((each.source.offset, each.source.index, msgspec.json.encode(each)) for each in predictions)
        else:
            self._write(predictions)

    def release(self) -> None:
        """Write the predictions that are held, once the last row is learned."""
        held = self._held.sorted()
        while some := list(islice(held, RUN_ROWS)):
            self._write(list(map(msgspec.json.decode, some)))


@contextmanager
def open_output_file(
    path: Path, output: Output, csv_fields: Sequence[Field] | None, is_live: bool, resumes: bool
) -> Iterator[Write]:
    """Give a function that writes rows to the file.

    An earlier file is normally replaced only when the block ends without an error. A run that `is_live` cannot be
    repeated, since it checkpoints or reads a pipe, so its rows go out as they come. One that `resumes` adds them
    to the earlier ones.
    """
    if is_device(path) or (path.exists() and not is_live):
        with replacing(path) as stream:
            yield row_writer(stream, csv_fields)
        return
    file = _GrowingFile(path, csv_fields)
    if resumes and path.exists() and path.stat().st_size:
        file.go_on(output)
    yield file.write


class _GrowingFile:
    """A file that gains rows batch by batch. Its earlier content goes with the first write, unless it goes on."""

    def __init__(self, path: Path, csv_fields: Sequence[Field] | None) -> None:
        self._path = path
        self._text = io.BytesIO()
        self._encode = row_writer(self._text, csv_fields)
        self._header = self._lines([])
        self._has_started = False

    def go_on(self, output: Output) -> None:
        """Keep the rows that the file holds. Raise UsageError if they are no rows of this output, written this way."""
        with self._path.open("rb") as earlier:
            first_line = earlier.readline(_LONGEST_FIRST_LINE).rstrip()
        is_alike = first_line == self._header.rstrip() if self._header else _is_json_row(first_line, output)
        if not is_alike:
            raise UsageError(
                f"{self._path} has another format or other columns than the {output.title} that this run would add "
                "to it: use the same --format as before, or name another file"
            )
        if not self._header:
            drop_torn_json_line(self._path)
        self._has_started = True

    def write(self, rows: Sequence[Any]) -> None:
        """Add rows to the file. The first call starts the file afresh, unless `go_on` came before it."""
        if not self._has_started:
            write_whole(self._path, self._header)
            self._has_started = True
        if rows:
            append_lines(self._path, self._lines(rows))

    def _lines(self, rows: Sequence[Any]) -> bytes:
        """Return the text of these rows. That of the first call starts with the header."""
        self._text.seek(0)
        self._text.truncate()
        self._encode(rows)
        return self._text.getvalue()


def _is_json_row(line: bytes, output: Output) -> bool:
    """Say whether a line is a JSON object with every field that the output has under any settings."""
    try:
        row = msgspec.json.decode(line, type=dict[str, Any])
    except ValueError:
        return False
    return all(field.name in row for field in output.all_fields if not field.only_with)
