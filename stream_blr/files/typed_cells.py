"""The cells of workbooks, Parquet files and frames have types. This gives them as JSON would hold them.

Dates, clocks and timestamps become ISO 8601 text. A whole column of timestamps stays an array, as `Stamps`, until
something needs its text.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_blr.formats.whole_numbers import LARGEST_EXACT

# A timestamp without a zone, and then a clock that may have a date of its own.
_STAMP_AND_CLOCK = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)T(?P<minute>\d\d:\d\d)(?P<seconds>[\d:.]*)[ T]"
    r"(?P<second_date>\d{4}-\d\d-\d\dT)?(?P<clock>\d.*)"
)


@dataclass(frozen=True, eq=False)
class Stamps:
    """A column of timestamps."""

    moments: NDArray[np.datetime64]  # in microseconds, with NaT for none
    is_utc: bool  # If not, they are local times.

    def __len__(self) -> int:
        return len(self.moments)

    def texts(self, wanted: NDArray[np.bool_] | bool = True) -> list[Any]:
        """Return the wanted stamps as ISO 8601, and None for the others."""
        rows = wanted & ~np.isnat(self.moments)
        spelt = np.datetime_as_string(self.moments[rows], "us", "UTC" if self.is_utc else "naive")
        texts = np.full(len(self), None, object)
        texts[rows] = [text.replace(".000000", "") for text in spelt.tolist()]
        listed: list[Any] = texts.tolist()
        return listed


# Some rows of one column. A list holds what `plain` gives.
Column = list[Any] | Stamps


def values_of(column: Column) -> list[Any]:
    return column.texts() if isinstance(column, Stamps) else column


def plain(value: Any) -> Any:
    """Turn a cell into what the same value would be in JSON."""
    if value is None or isinstance(value, str) or type(value) in (float, int, bool):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return plain(value.astype(f"{value.dtype.kind}8[us]").item())
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Decimal):
        # A long id keeps digits that a float would drop.
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return _clock(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _clock(since_midnight: timedelta) -> str:
    """Write a duration as a clock, on which the end of a day is 24:00:00."""
    minutes, seconds = divmod(since_midnight.days * 86400 + since_midnight.seconds, 60)
    fraction = f".{since_midnight.microseconds:06}" if since_midnight.microseconds else ""
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{fraction}"


def plain_numbers(numbers: NDArray[Any]) -> list[Any]:
    """Return an array of numbers as a list, with None for NaN."""
    if numbers.dtype.kind != "f":
        return list(numbers.tolist())
    if numbers.dtype.itemsize < 8:
        # A 32-bit -999.9 widens to -999.9000244, which is neither what was meant nor the marker that `missing` lists.
        distinct, places = np.unique(numbers, return_inverse=True)
        numbers = distinct.astype(str).astype(np.float64)[places]
    values: list[Any] = numbers.tolist()
    for row in np.flatnonzero(np.isnan(numbers)).tolist():
        values[row] = None
    return values


def spelt(number: float) -> str:
    """Write a number as a table would. One missing value makes pandas hold the sensor 7 as 7.0."""
    is_whole = math.isfinite(number) and abs(number) < LARGEST_EXACT and number == int(number)
    return str(int(number) if is_whole else number)


def as_date_and_clock(text: str) -> str:
    """Return a time that was joined from a date's cell and a clock's, without what these hold but do not show.

    A date is often held as its midnight, and loggers put the whole time in both cells.
    """
    found = _STAMP_AND_CLOCK.fullmatch(text)
    if not found:
        return text
    is_midnight = found["minute"] + found["seconds"] == "00:00:00"
    if is_midnight or found["second_date"] or found["clock"].startswith(found["minute"]):
        return f"{found['date']} {found['clock']}"
    return text


def texts_in(values: list[Any]) -> list[str]:
    """Return a column's cells that are text, and "" for the others."""
    return [value if type(value) is str else "" for value in values]


def with_texts_replaced(values: list[Any], results: Iterable[Any]) -> list[Any]:
    """Return a column in which each cell that is text has given way to its row's result."""
    return [result if type(value) is str else value for value, result in zip(values, results, strict=True)]
