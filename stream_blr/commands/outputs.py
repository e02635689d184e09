"""Where `replay` writes: its records as JSON Lines or CSV, and the files beside them."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from stream_blr.errors import UsageError
from stream_blr.formats.csv_writer import CsvWriter


def writer(stream: BinaryIO, csv_columns: Sequence[str] | None) -> Callable[[list[Any]], None]:
    """The records are out when it returns."""
    encoder, table = msgspec.json.Encoder(), CsvWriter(stream, csv_columns) if csv_columns else None

    def write(records: list[Any]) -> None:
        if table:
            table.write(msgspec.to_builtins(records))
        else:
            stream.write(encoder.encode_lines(records))
        stream.flush()

    return write


def check_paths(outputs: dict[str, Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Fails before a long run rather than after it. An earlier file stays until the new one is ready."""
    used = [Path(each) for each in inputs if each]
    for label, path in ((label, path) for label, path in outputs.items() if path):
        existed = os.path.lexists(path)
        try:
            path.open("ab").close()
        except OSError as error:
            raise UsageError(f"cannot write the {label} {path}: {error.strerror}") from None
        is_used = any(each.exists() and path.is_file() and path.samefile(each) for each in used)
        if not existed:
            path.unlink()
        if is_used:
            raise UsageError(f"the {label} would overwrite {path}, which this run uses")
        used.append(path)
