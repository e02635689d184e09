"""Numbers as spreadsheets write them: with either decimal mark, and with or without thousands marks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

BLANKS = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none"}
# Full-width digits, the typeset minus, and no-break and thin spaces.
_TYPOGRAPHY = str.maketrans("０１２３４５６７８９．，－−\xa0\u2009\u202f", "0123456789.,--   ")
# One cell typed by hand must not multiply all the others by a thousand.
_ENOUGH_PROOFS, _DOUBTS_PER_PROOF = 5, 4
_OTHER_MARK = {".": ",", ",": "."}


def _spelling(mark: str) -> re.Pattern[str]:
    point, group = re.escape(mark), f"[{_OTHER_MARK[mark]} '’]"
    # The second form is the Indian one, 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}({group})\d{{3}}(?:\1\d{{3}})*|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    plain = rf"(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{plain}|(?:{grouped})(?:{point}\d*)?)", re.ASCII)


_SPELLINGS = {mark: _spelling(mark) for mark in ".,"}
_UNGROUP = {mark: str.maketrans(mark, ".", f"{other} '’") for mark, other in _OTHER_MARK.items()}
_PLAIN_COLUMN = {mark: re.compile(rf"[-+0-9eE \n{mark}]*") for mark in (".", ",", "")}


class Ambiguous(str):
    """A cell such as 1,234, while the decimal mark is not known."""


def has_marks(text: str) -> bool:
    return "." in text or "," in text or "．" in text or "，" in text


def read_number(text: str, mark: str) -> float | None:
    if not text.isascii():
        text = text.translate(_TYPOGRAPHY)
    if text.endswith("-"):
        text = "-" + text[:-1]
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    value = float(text.translate(_UNGROUP[mark]))
    return value if math.isfinite(value) else None


def read_either(text: str, likely_mark: str | None) -> float | None:
    """For values in the settings, which may be spelt as in the file or with a plain point."""
    value = read_number(text, likely_mark or ".")
    return read_number(text, _OTHER_MARK[likely_mark or "."]) if value is None else value


class NumberReader:
    def __init__(self, mark: str | None, missing: list[str], delimiter: str) -> None:
        self.mark = mark
        self._missing = set(missing)
        # Commas between the cells all but rule out points between the thousands.
        self._points_are_decimal = delimiter == ","
        # By mark and then by column: cells that allow only this decimal mark, and those that it would make thousands.
        self._proofs, self._doubts = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)

    def observe(self, columns: Mapping[str, Iterable[str]], *, is_all: bool = False) -> bool:
        """Settle the mark if enough cells such as 12,5 allow only one, and no cell so far needed the other."""
        for name, cells in columns.items():
            for cell, count in Counter(map(str.strip, cells)).items():
                if has_marks(cell) and cell not in self._missing:
                    fitting = [mark for mark in ".," if read_number(cell, mark) is not None]
                    if len(fitting) == 1:
                        self._proofs[fitting[0]][name] += count
                    elif fitting:
                        self._doubts["." if "," in cell else ","][name] += count
        if len(self._proofs) == 1:
            ((mark, proofs),) = self._proofs.items()
            doubts = self._doubts[mark]
            is_plain = is_all and doubts.total() <= _DOUBTS_PER_PROOF * proofs.total()
            if is_plain or any(
                count >= max(_ENOUGH_PROOFS, doubts[name] / _DOUBTS_PER_PROOF) for name, count in proofs.items()
            ):
                self.mark = mark
        return self.mark is not None

    def read_column(self, cells: list[str], mark: str | None) -> list[float | str | None]:
        """None where there is no reading, and the text where it is no number."""
        values = self._read_plain(cells, mark)
        if values is None:
            known = {cell: self._read(cell, mark) for cell in set(cells)}
            values = [known[cell] for cell in cells]
        markers = {read_either(marker, mark) for marker in self._missing} - {None}
        return [None if value in markers else value for value in values] if markers else values

    def _read(self, cell: str, mark: str | None) -> float | str | None:
        text = cell.strip()
        if text in self._missing or text.lower() in BLANKS:
            return None
        if mark:
            value = read_number(text, mark)
            return text if value is None else value
        by_point, by_comma = read_number(text, "."), read_number(text, ",")
        if by_point is None:
            # The points beside it are read as decimal, so this cell is the odd one.
            return text if by_comma is None or (self._points_are_decimal and self._doubts[","]) else by_comma
        if by_comma in (None, by_point) or (self._points_are_decimal and "," not in text):
            return by_point
        return Ambiguous(text)

    def _read_plain(self, cells: list[str], mark: str | None) -> list[float | str | None] | None:
        """The usual column, in which nothing needs a closer look."""
        joined = "\n".join(cells)
        if not _PLAIN_COLUMN[mark or ("." if self._points_are_decimal else "")].fullmatch(joined):
            return None
        if mark == ",":
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            values: list[Any] = (
                list(map(float, cells)) if all(cells) else [float(cell) if cell else None for cell in cells]
            )
        except ValueError:
            return None
        return values if math.isfinite(sum(filter(None, values))) else None


def shortest_float(single: float) -> float:
    """A 32-bit 14.1 is 14.100000381 in 64 bits. This gives the 14.1 that its sender would write in JSON."""
    return float(str(np.float32(single)))
