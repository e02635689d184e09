"""The one rule by which CSV text is split into cells, for a header and for rows alike.

The rule is that of Python's `csv` module, with space before a cell ignored. Text without quotes needs none of that, so
`split_plain` cuts it at each delimiter, which is far quicker. Whoever reads a cell strips the space around it.
"""

import csv
import re
from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_QUOTED_WHOLE = re.compile(r' *"((?:[^"]|"")*+)" *')


class SplitLine(NamedTuple):
    cells: list[str]
    is_open: bool  # whether the line ends inside a quoted cell


def row_reader(lines: Iterable[str], delimiter: str, *, is_strict: bool) -> Any:
    """Return a `csv.reader` of these lines. A strict one raises `csv.Error` for a misplaced or unclosed quote."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_strict)


def split_line(text: str, delimiter: str) -> SplitLine:
    """Split one line, however its quotes are placed. A line that cannot be split is one cell."""
    try:
        cells = next(row_reader([text + "\n"], delimiter, is_strict=False))
    except csv.Error:
        cells = [text]
    return SplitLine(cells, is_open=cells[-1].endswith("\n"))


def inside_quotes(text: str) -> str | None:
    """Return what a line holds if it is one quoted cell, as when a spreadsheet has saved a whole row in one column."""
    found = _QUOTED_WHOLE.fullmatch(text)
    return found[1].replace('""', '"') if found else None


def is_plain(text: str, delimiter: str) -> bool:
    """Say whether every delimiter ends a cell. Text with quotes or runs of spaces needs a `row_reader`."""
    return '"' not in text and delimiter != " "


def split_plain(text: str, delimiter: str) -> list[str] | None:
    """Split text at each delimiter, or return None if it is not plain."""
    return text.split(delimiter) if is_plain(text, delimiter) else None


def without_padding(cells: list[str], padding: str) -> list[str]:
    """Strip these characters from the ends of each cell. Most columns hold none at all, which is quicker to see."""
    joined = "".join(cells)
    is_padded = any(character in joined for character in padding)
    return list(map(str.strip, cells, repeat(padding))) if is_padded else cells


class UncutCells:
    """The cells of a text, each cut out only when a slice asks for it. That pays where few columns are wanted."""

    def __init__(self, text: str, ends: NDArray[np.int64]) -> None:
        """`ends` says where in the text each cell ends. The next starts after one delimiter."""
        self._text, self._starts, self._ends = text, np.append(0, ends[:-1] + 1), ends

    def __getitem__(self, cells: slice) -> list[str]:
        text, bounds = self._text, zip(self._starts[cells].tolist(), self._ends[cells].tolist(), strict=True)
        return [text[start:end] for start, end in bounds]
