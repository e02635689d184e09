"""Numbers as spreadsheets write them: with either decimal mark, and with or without marks between the thousands.

A cell is turned into the plain spelling, which `formats/numbers.py` then reads. A table has one decimal mark. Unless
the settings give it, it is learned from cells such as 12,5 that allow only one. Until then a cell such as 1,234 is
`Ambiguous`, and is never guessed.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from stream_blr.formats.numbers import parse_column, parse_number

# Cells that mean that there is no value, in lower case.
BLANKS = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none"}
# Full-width digits, the typeset minus, and no-break and thin spaces.
_TYPOGRAPHY = str.maketrans("０１２３４５６７８９．，－−\xa0\u2009\u202f", "0123456789.,--   ")
# So many cells must prove a mark, since one that was typed by hand must not multiply all the others by a thousand.
_ENOUGH_PROOFS = 5
_DOUBTS_PER_PROOF = 4
_OTHER_MARK = {".": ",", ",": "."}
_WHOLE_MINUS_ZERO = re.compile(r"-0(?![.eE])")  # JSON reads it as a whole number, which loses its sign.
_decode_numbers = msgspec.json.Decoder(list[float | None]).decode


def _grouped_spelling(mark: str) -> re.Pattern[str]:
    """Return the pattern of a number that has this decimal mark, and marks between its thousands."""
    group = f"[{_OTHER_MARK[mark]} '’]"
    in_threes = rf"[1-9]\d{{0,2}}({group})\d{{3}}(?:\1\d{{3}})*"  # 1,234,567
    indian = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # 12,34,567
    return re.compile(rf"[+-]?(?:{in_threes}|{indian})(?:{re.escape(mark)}\d*)?", re.ASCII)


# Both by decimal mark.
_GROUPED = {mark: _grouped_spelling(mark) for mark in ".,"}
_TO_PLAIN = {mark: str.maketrans(mark, ".", f"{other} '’") for mark, other in _OTHER_MARK.items()}


class Ambiguous(str):
    """A cell such as 1,234, while the decimal mark is not known."""


def has_marks(text: str) -> bool:
    """Say whether the text holds a point or a comma."""
    return "." in text or "," in text or "．" in text or "，" in text


def read_cell(text: str, mark: str) -> float | None:
    """Return the finite number that a cell spells with this decimal mark, or None."""
    if not text.isascii():
        text = text.translate(_TYPOGRAPHY)
    if text.endswith("-"):  # as accounting software writes it
        text = "-" + text[:-1]
    number = None if _OTHER_MARK[mark] in text else parse_number(text.replace(mark, "."))
    if number is None and _GROUPED[mark].fullmatch(text):
        number = parse_number(text.translate(_TO_PLAIN[mark]))
    return number if number is not None and math.isfinite(number) else None


def _read_as_json(cells: list[str]) -> list[Any] | None:
    """Read finite numbers that are spelt as in JSON, and empty cells, far sooner than `float`. Else return None."""
    text = ",".join(cells if all(cells) else [cell or "null" for cell in cells])
    try:
        numbers = _decode_numbers(f"[{text}]")
    except ValueError:
        return None
    return numbers if len(numbers) == len(cells) and not _WHOLE_MINUS_ZERO.search(text) else None


def read_with_either_mark(text: str, likely_mark: str | None) -> float | None:
    """Read a number with the likely decimal mark, or failing that with the other one."""
    mark = likely_mark or "."
    number = read_cell(text, mark)
    return read_cell(text, _OTHER_MARK[mark]) if number is None else number


class NumberReader:
    """Learns one table's decimal mark, and reads its columns of numbers."""

    def __init__(self, mark: str | None, missing: list[str], delimiter: str) -> None:
        self.mark = mark
        self._missing = set(missing)
        # Commas between the cells all but rule out points between the thousands.
        self._points_are_decimal = delimiter == ","
        # Both count cells, by mark and then by column. A proof allows only this decimal mark. A doubt is a cell that
        # this decimal mark would make a thousand times as large as the other would.
        self._proofs = defaultdict[str, Counter[str]](Counter)
        self._doubts = defaultdict[str, Counter[str]](Counter)

    def observe(self, columns: Mapping[str, Iterable[str]], *, must_decide: bool = False) -> bool:
        """Learn from more cells, and say whether the mark is now known.

        It is known once a column has enough proofs of one mark, and no cell has proved the other. With `must_decide`
        there are no more cells to wait for, so one proof will do unless it stands against many doubts.
        """
        for name, cells in columns.items():
            self._count_evidence(name, cells)
        if len(self._proofs) == 1:
            ((mark, proofs),) = self._proofs.items()
            doubts = self._doubts[mark]
            is_proved_by_a_column = any(
                count >= max(_ENOUGH_PROOFS, doubts[name] / _DOUBTS_PER_PROOF) for name, count in proofs.items()
            )
            if is_proved_by_a_column or (must_decide and doubts.total() <= _DOUBTS_PER_PROOF * proofs.total()):
                self.mark = mark
        return self.mark is not None

    def _count_evidence(self, name: str, cells: Iterable[str]) -> None:
        for cell, count in Counter(map(str.strip, cells)).items():
            if not has_marks(cell) or cell in self._missing:
                continue
            fitting = [mark for mark in ".," if read_cell(cell, mark) is not None]
            if len(fitting) == 1:
                self._proofs[fitting[0]][name] += count
            elif fitting:
                enlarging_mark = "." if "," in cell else ","
                self._doubts[enlarging_mark][name] += count

    def read_column(self, cells: list[str], mark: str | None) -> list[float | str | None]:
        """Return each cell's number, or None if it is blank or marks a missing value, or its text if it is neither."""
        values = self._read_at_once(cells, mark)
        if values is None:
            known = {cell: self._read(cell, mark) for cell in set(cells)}
            values = [known[cell] for cell in cells]
        # The settings may spell a marker as the file does, or with a plain point.
        markers = {read_with_either_mark(marker, mark) for marker in self._missing} - {None}
        if markers:
            return [None if value in markers else value for value in values]
        return values

    def _read(self, cell: str, mark: str | None) -> float | str | None:
        """Read one cell, as `read_column` describes."""
        text = cell.strip()
        if text in self._missing or text.lower() in BLANKS:
            return None
        if mark:
            value = read_cell(text, mark)
            return text if value is None else value
        by_point, by_comma = read_cell(text, "."), read_cell(text, ",")
        if by_point is None:
            # If cells such as 1.234 are being read as decimals, one with a decimal comma is the odd one out.
            is_odd_one = self._points_are_decimal and self._doubts[","]
            return text if by_comma is None or is_odd_one else by_comma
        if by_comma in (None, by_point) or (self._points_are_decimal and "," not in text):
            return by_point
        return Ambiguous(text)

    def _read_at_once(self, cells: list[str], mark: str | None) -> list[float | str | None] | None:
        """Read the usual column, which holds only plain finite numbers and empty cells. Return None for any other."""
        is_point_decimal = mark == "." or (mark is None and self._points_are_decimal)
        if not is_point_decimal and "." in "".join(cells):
            return None
        if mark == ",":
            cells = [cell.replace(",", ".") for cell in cells]
        if (values := _read_as_json(cells)) is not None:
            return values
        values = parse_column(cells)
        if values is None or not math.isfinite(sum(filter(None, values))):
            return None
        return values
