"""Writes the rows of an output as CSV that is safe to open in a spreadsheet.

The columns follow from the output's fields. A value that does not exist is an empty cell. Text can come from anyone
who sends an event, so no cell may start a formula.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from stream_blr.outputs.fields import Field

# A spreadsheet that splits at semicolons or tabs starts a new cell inside a name, quoted or not.
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")


class CsvWriter:
    def __init__(self, stream: BinaryIO, fields: Sequence[Field]) -> None:
        self._stream, self._fields = stream, fields
        self._has_header = False

    def write(self, rows: list[dict[str, Any]]) -> None:
        """Write rows that are given as their JSON would be read. The first call writes the header, even without any."""
        text = io.StringIO()
        table = csv.writer(text)
        columns = dict(column for field in self._fields for column in _columns(field, rows))
        if not self._has_header:
            table.writerow(columns.keys())
            self._has_header = True
        table.writerows(zip(*columns.values(), strict=True))
        self._stream.write(text.getvalue().encode(errors="replace"))


def _columns(field: Field, rows: list[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Give the name and the cells of each column that one field takes up."""
    values = [row.get(field.name) for row in rows]
    match field.kind.csv:
        case "plain":
            yield field.name, _cells(values)
        case "words":
            yield field.name, [" ".join(words or ()) for words in values]
        case "json":
            yield field.name, _cells(list(map(_as_json, values)))
        case "parts":
            wholes = [value or {} for value in values]
            for part in field.kind.parts:
                yield f"{field.name}_{part}", _cells([whole.get(part) for whole in wholes])
        case "thresholds":
            yield from _threshold_columns(field, rows)


def _threshold_columns(field: Field, rows: list[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Give a column for each threshold of any channel. It is empty in the rows of channels without that threshold."""
    assert field.thresholds is not None
    by_threshold: list[dict[float, float]] = [{} for _ in rows]
    for row, cells in zip(rows, by_threshold, strict=True):
        if isinstance(values := row.get(field.name), list):  # Without an estimate, it is NaN or None.
            cells.update(zip(field.thresholds[row.get("channel")], values, strict=True))
    for threshold in sorted({each for own in field.thresholds.values() for each in own}):
        number = repr(threshold).removesuffix(".0")
        yield f"{field.name}_{number}", [cells.get(threshold) for cells in by_threshold]


def _as_json(value: Any) -> Any:
    """Turn a list or an object into JSON. A number stays one, so that its minus sign is not taken for a formula."""
    if value is None or isinstance(value, int | float):
        return value
    return msgspec.json.encode(value).decode()


def _cells(values: list[Any]) -> list[Any]:
    """Make NaN an empty cell, and put an apostrophe before text that a spreadsheet would otherwise run."""
    cells: list[Any] = []
    for value in values:
        if type(value) is str:
            cells.append(_FORMULA_START.sub(r"\1'", value))
        else:
            cells.append(value if value == value else None)  # Only NaN differs from itself.
    return cells
