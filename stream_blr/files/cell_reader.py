"""The rules by which a cell that holds text is read, in a text table, a workbook, a Parquet file or a frame alike.

A cell is read by its field's role. Numbers lose their unit and become floats. Names and times stay text, so that a
sensor 007 keeps its zeros. An empty cell becomes None. Whether a value is valid is left to the decoder.

If the rows are opened like messages, as for a transform, the roles are not known, and any column may hold numbers.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stream_blr.errors import UsageError
from stream_blr.files.lines import shortened
from stream_blr.files.numbers import BLANKS, Ambiguous, NumberReader, has_marks, read_cell, read_with_either_mark
from stream_blr.files.splitting import without_padding
from stream_blr.files.units import Units
from stream_blr.formats.matching import ValueSet
from stream_blr.formats.numbers import LONGEST_NUMBER
from stream_blr.formats.wanted import FileSettings, quantities_of, section_of

# Its row number would stand in for its time, and put it in 1970.
LOST_TIME = "has no time, though the rows before it have one"
PADDING = " \t\n\0\xa0"  # Fixed-width exports pad with zero bytes.
_EXACT_DIGITS = 15  # Longer ids may differ in digits that a float drops.
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")


class CellReader:
    """Reads the text cells of one table, and keeps what it has learned of them. `label` names the table in errors."""

    def __init__(
        self, settings: FileSettings, label: str, *, as_messages: bool, delimiter: str = ",", is_pipe: bool = False
    ) -> None:
        """A table that has no delimiter counts as one with commas: 1.234 is about one unless other cells deny it."""
        self._settings, self._label, self._as_messages = settings, label, as_messages
        markers = settings.missing
        if as_messages:
            # Markers apply to the events, as on a topic. But no event would match one that has a decimal comma.
            markers = [marker for marker in markers if "," in marker]
        self.numbers = NumberReader(settings.decimal, markers, delimiter)
        self._units = Units(settings.missing, is_pipe=is_pipe, may_hold_names=as_messages)
        # These say which quantity a row holds, and each quantity has its own unit.
        self.quantity_fields = [*settings.filters, *([settings.long.name] if settings.long else [])]
        self._filters = {
            name: ValueSet(texts, partial(read_cell, mark=".")) for name, texts in settings.listed_values.items()
        }
        roles = (each for own in (settings.channels or {"": settings}).values() for each in quantities_of(own).items())
        self._text_tags = set() if as_messages else {tag for tag, role in roles if role != "number"}
        self._blanks = BLANKS.union(settings.missing)

    def notes_on_y(self, fields: Container[str]) -> list[str]:
        """Return a line for the user if a table with these fields has no y."""
        settings = self._settings
        may_hold_y = settings.y in fields or settings.long or settings.channels or self._as_messages
        return [] if may_hold_y else ["no y column: every row is only predicted"]

    # Numbers.

    def without_units(
        self, name: str, texts: list[str], fields: Container[str], column: Callable[[str], Sequence[str]]
    ) -> list[str]:
        """Return a column of numbers without their unit. `column` gives the same rows of any of the `fields`."""
        if rows := self.rows_of_text_tags(name, fields, column):
            texts = list(texts)
            for row in rows:
                texts[row] = ""
        return self._units.remove(name, texts, (column(each) for each in self.quantity_fields if each in fields))

    def rows_of_text_tags(self, name: str, fields: Container[str], column: Callable[[str], Sequence[str]]) -> list[int]:
        """Return the rows in which a column of numbers holds the value of a tag such as a serial, which stays text."""
        long = self._settings.long
        if not (long and self._text_tags and name == long.value and long.name in fields):
            return []
        return [row for row, tag in enumerate(stripped(list(column(long.name)))) if tag in self._text_tags]

    def settle_decimal_mark(self, runs: Iterable[tuple[Sequence[int], Mapping[str, list[str]]]]) -> None:
        """Scan runs of lines and their numbers until the mark is known. Raise UsageError if a cell stays in doubt."""
        if self.numbers.mark:
            return
        first_doubt = None
        for lines, all_columns in runs:
            columns = {name: column for name, column in all_columns.items() if has_marks("".join(column))}
            if self.numbers.observe(columns):
                return
            doubts = (
                (line, name, value)
                for name, column in columns.items()
                for line, value in zip(lines, self.numbers.read_column(column, None), strict=True)
                if isinstance(value, Ambiguous)
            )
            first_doubt = first_doubt or min(doubts, default=None)
        is_known = self.numbers.observe({}, must_decide=True)
        if first_doubt and not is_known:
            line, name, text = first_doubt
            raise UsageError(f"{self._label}, line {line} {self.decimal_doubt(name, text)}")

    def decimal_doubt(self, name: str, text: str) -> str:
        """Return the problem of a row with an ambiguous number."""
        return (
            f"holds {shortened(str(text))} in column {name!r}, whose mark could be for decimals or thousands: "
            f'set {section_of(self._settings)}.decimal to "." or ","'
        )

    # Filters and times.

    def filter_texts(self, name: str, cells: list[str]) -> list[str]:
        """Return the cells of a field under `where` or `mode`, with each number that it lists spelt as it is there.

        No row is left out here. The decoder does that, and it would not know that a cell 0,0 is the number 0.
        """
        texts = stripped(cells)
        wanted = self._filters[name]
        if not wanted.numbers:
            return texts
        respelt = {
            text: wanted.spelling_of(read_with_either_mark(text, self.numbers.mark))
            for text in set(texts).difference(self._settings.listed_values[name])
            if len(text) <= _EXACT_DIGITS
        }
        return [respelt.get(text) or text for text in texts]

    def time_texts(self, cells: list[str]) -> Sequence[str | None]:
        """Return the cells of a time field, with None for each that is blank or marks a missing value."""
        texts = stripped(cells)
        # Times are usually longer than any blank, and their lengths are quick to compare.
        if set(map(len, self._blanks)).isdisjoint(map(len, texts)):
            return texts
        return [None if text in self._blanks or text.lower() in BLANKS else text for text in texts]


class LostTimes:
    """Finds the rows that have the problem LOST_TIME. Each pass over a table needs one of its own."""

    def __init__(self, settings: FileSettings) -> None:
        self._is_time_required = settings.time is not None
        self._has_had_a_time = False

    def among(self, is_timed: NDArray[np.bool_]) -> list[int]:
        """Return those of the next rows that have lost their time. If `time` is set, the decoder finds them."""
        if self._is_time_required:
            return []
        follows_a_time = np.logical_or.accumulate(is_timed) | self._has_had_a_time
        self._has_had_a_time |= bool(is_timed.any())
        return list(np.flatnonzero(follows_a_time & ~is_timed).tolist())


def time_fields_of(in_time_role: Container[str], settings: FileSettings) -> list[str]:
    """Return a table's time fields, or none if one is absent or is needed as it stands, such as for a feature."""
    has_times = all(name in in_time_role for name in settings.time_fields)
    return settings.time_fields if has_times else []


def as_member(text: str, value: float | str | None) -> float | str | None:
    """Return a cell as an object holds it, given what it is as a number. An id keeps its digits and leading zeros."""
    if isinstance(value, str):
        return text or None
    if value is None or not _WHOLE_NUMBER.fullmatch(text):
        return value
    is_padded = len(text) > 1 and text.startswith("0")
    return text if is_padded or len(text) > LONGEST_NUMBER else int(text)


def stripped(cells: list[str]) -> list[str]:
    return without_padding(cells, PADDING)
