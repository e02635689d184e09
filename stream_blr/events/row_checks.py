"""Checks the fields of a run of events, and keeps track of which rows have passed so far.

A row is open until it is rejected or filtered out. It keeps the first problem found in it, and later checks skip it.
Each check passes the ordinary values of a column at once, and takes the odd ones singly to the rules in `values.py`.
So a row gets the same answer whatever rows it arrives with.
"""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from operator import is_
from types import NoneType
from typing import Annotated, Any

import msgspec
import numpy as np

from stream_blr.errors import Unusable
from stream_blr.events.rows import Mask
from stream_blr.events.values import MAX_NAME_BYTES, read_name, read_number
from stream_blr.formats.matching import ValueSet
from stream_blr.formats.numbers import LONGEST_NUMBER, parse_column
from stream_blr.model.contract import Floats, Integers
from stream_blr.settings.fields import Bounds

# A name of so many characters is short enough in any script, since a character has at most 4 bytes.
_SAFE_NAME_LENGTHS = range(1, MAX_NAME_BYTES // 4 + 1)
_SafeNames = list[Annotated[str, msgspec.Meta(min_length=min(_SAFE_NAME_LENGTHS), max_length=max(_SAFE_NAME_LENGTHS))]]
_MOST_SPARSE_FIELDS = 100  # Events may name their own features, and each name would take a whole column.


class RowChecks:
    """The state of the checks on one run of rows. Where a method takes `rows`, its values belong to those rows."""

    def __init__(self, size: int, missing: ValueSet) -> None:
        self.rows: Integers = np.arange(size)
        self.is_open: Mask = np.ones(size, np.bool_)
        self.problems: dict[int, Unusable] = {}  # by row
        self.message_problems: dict[int, Unusable] = {}  # by message, for those that are rejected with all their rows
        self._missing = missing
        self._numbers: list[tuple[str, Integers, Floats]] = []  # each field that was read, its rows and their values
        self.bounded_fields: set[str] = set()
        self.is_telling: Mask = np.ones(size, np.bool_)  # whether a row's numbers say anything of its source
        self.has_own_time: Mask = np.ones(size, np.bool_)  # If not, only the transport can give the row a time.

    def for_channel(self, is_wanted: Mask, missing: ValueSet) -> "RowChecks":
        """Start one channel's own checks, on the open rows that it wants. What it rejects stays open for the others."""
        checks = RowChecks(len(self.rows), missing)
        checks.is_open, checks.has_own_time = self.is_open & is_wanted, self.has_own_time
        return checks

    def reject(self, rows: Iterable[int], problem: Unusable) -> None:
        """Reject those of the rows that are still open."""
        for row in rows:
            if self.is_open[row]:
                self.is_open[row] = False
                self.problems[int(row)] = problem

    def reopen(self, rows: Mask, excused_reason: str) -> None:
        """Let rejected rows pass after all. Their rejections are still reported, unless they have this reason."""
        self.is_open |= rows
        for row in np.flatnonzero(rows).tolist():
            if self.problems[row].reason == excused_reason:
                del self.problems[row]

    def in_rejected_message(self, messages: Integers) -> Mask:
        """Say for each row, given the message that it comes from, whether that message is rejected whole."""
        return np.isin(messages, list(self.message_problems))

    def read_singly(self, rows: Integers, is_odd: Mask, read: Callable[[int], Any], into: Any) -> None:
        """Set `into[i]` to `read(i)` for each odd value i of an open row. If `read` raises Unusable, reject the row."""
        for place in np.flatnonzero(is_odd & self.is_open[rows]).tolist():
            try:
                into[place] = read(place)
            except Unusable as problem:
                self.reject([rows[place]], problem.with_traceback(None))

    def names(self, values: list[Any], field: str, is_required: bool = True) -> list[Any]:
        """Read a value of every row as a name, or as None if there is none. Reject the rows whose name is bad."""
        with suppress(msgspec.ValidationError, UnicodeError):
            return msgspec.convert(values, _SafeNames)
        names = [value if type(value) is str and len(value) in _SAFE_NAME_LENGTHS else None for value in values]
        if None in names:
            is_odd = absent(names)
            if not is_required:
                is_odd &= np.array([value not in (None, "") for value in values])
            self.read_singly(self.rows, is_odd, lambda row: read_name(values[row], field), names)
        return names

    def numbers(self, rows: Integers, values: list[Any], field: str, limit: float, is_required: bool) -> Floats:
        """Read values as numbers within ±limit, or as NaN if there is none. Reject the rows whose number is bad."""

        def read(place: int) -> float:
            number = read_number(values[place], field, self._missing, limit)
            if number is None and is_required:
                raise Unusable("missing_field", f"the field {field!r} is missing")
            return math.nan if number is None else number

        numbers = _ordinary_numbers(values)
        self._numbers.append((field, rows, numbers))
        # A float that equals the limit could be a larger whole number, rounded, so it is odd too.
        is_odd = ~(np.abs(numbers) < limit)
        if not is_odd.any() and not self._missing.numbers:
            return numbers
        if not is_required and np.count_nonzero(is_odd) == values.count(None):
            is_odd[:] = False  # All that is odd is null, which this field allows.
        for marker in self._missing.numbers:
            is_odd |= numbers == marker
        self.read_singly(rows, is_odd, read, numbers)
        return numbers

    def open_numbers(self) -> dict[str, Floats]:
        """Return each field of numbers with a value for every row, which is NaN unless it is open and telling."""
        columns: dict[str, Floats] = {}
        is_shown = self.is_open & self.is_telling
        for field, rows, numbers in self._numbers:
            if len(rows) == len(self.rows):
                columns[field] = np.where(is_shown, numbers, np.nan)
            elif field in columns or len(columns) < _MOST_SPARSE_FIELDS:
                column = columns.setdefault(field, np.full(len(self.rows), np.nan))
                column[rows] = np.where(is_shown[rows], numbers, np.nan)
        return columns

    def check_range(self, rows: Integers, numbers: Floats, field: str, bounds: Bounds) -> None:
        """Reject the rows whose number lies outside the bounds. A number on a bound passes, and so does NaN."""
        self.bounded_fields.add(field)
        low = -math.inf if bounds[0] is None else bounds[0]
        high = math.inf if bounds[1] is None else bounds[1]
        for place in np.flatnonzero((numbers < low) | (numbers > high)):
            message = f"the field {field!r} is {numbers[place]:g}, outside its valid range"
            self.reject([rows[place]], Unusable("out_of_range", message))


def absent(values: Sequence[Any]) -> Mask:
    """Say for each value whether it is None."""
    return np.fromiter(map(is_, values, repeat(None)), np.bool_, len(values))


def _ordinary_numbers(values: list[Any]) -> Floats:
    """Return the values as floats, with NaN for None and for whatever needs a closer look."""
    with suppress(msgspec.ValidationError, UnicodeError):
        # msgspec checks the types, and struct copies the numbers, each in a third of the time that numpy would take.
        floats = msgspec.convert(values, list[float | None])
        try:
            return np.frombuffer(struct.pack(f"{len(floats)}d", *floats)).copy()
        except struct.error:  # Some are None.
            return np.fromiter(floats, np.float64, len(floats))
    kinds = set(map(type, values))
    if kinds <= {str, NoneType}:
        texts = [value or "" for value in values] if NoneType in kinds else values
        numbers = parse_column(texts) if max(map(len, texts)) < LONGEST_NUMBER else None
        if numbers is not None:
            return np.fromiter(numbers, np.float64, len(numbers))
    return np.array([value if type(value) is float else None for value in values], np.float64)
