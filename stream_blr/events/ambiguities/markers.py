"""Finds a value such as -9999 that stands for no reading, and that `missing` does not list.

A value is taken for a marker if it is a well-known one, and lies far from every other recent value of its column. Once
is enough. It is real if the other side of its rows went as far, as with a standard on a bench: see `in_step.py`. A
column with `ranges` is never judged, as its range says which values are real.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

import numpy as np

from stream_blr.events.ambiguities.ambiguity import Ambiguity
from stream_blr.events.ambiguities.in_step import RecentRows, is_in_step
from stream_blr.events.rejections import brief
from stream_blr.events.rows import Mask
from stream_blr.formats.wanted import FileSettings, section_of
from stream_blr.model.contract import Floats
from stream_blr.settings.fields import InputSettings

_NINES = [999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 9999.999, 99999, 99999.9, 99999.99, 999999, 9999999]
_NEGATIVE_CODES = [-99, -99.9, -99.99, -127, -200, -888, -999.25, -6999, -7777, -7999, -8888]
_INTEGER_LIMITS = [32767, -32767, -32768, 65535, 6553.5, 655.35, -3276.8, 2**31 - 1, 1 - 2**31, -(2**31), 2**32 - 1]
_CODES = np.array([*_NINES, *(-nines for nines in _NINES), *_NEGATIVE_CODES, *_INTEGER_LIMITS])
# A frame or a Parquet file may hold them in single precision.
_KNOWN = np.unique(np.concatenate([_CODES, _CODES.astype(np.float32)]))
# These sizes span netCDF's fill value, an instrument's overload of 9.9e37, and the largest single-precision float.
_HUGE = 9.9e36, 3.41e38
_LARGEST_NEGATIVE, _SMALLEST_POSITIVE = _KNOWN[_KNOWN < 0].max(), _KNOWN[_KNOWN > 0].min()

_NEVER_REAL = -999  # Nothing that is measured stays at exactly -999, or at a well-known value below it.
_LIKE_SIZE = 3  # A peak may be this many times the size of another value.
_FEWEST_OTHERS = 3
_RECENT_VALUES = 1000
_MOST_COLUMNS = 1000  # since events may name their own features


class UnlistedMarkers:
    def __init__(self, settings: FileSettings) -> None:
        self._section = section_of(settings)
        self._has_two_sides = isinstance(settings, InputSettings)
        self._y_fields = {own.y for own in settings.channels.values()} or {settings.y}
        self._columns: dict[str, _Column] = {}
        self._rows = RecentRows(_RECENT_VALUES)
        self._real: set[tuple[str, float]] = set()  # the well-known values that a field has been seen to measure

    def note(self, columns: dict[str, Floats], bounded: set[str], names: Sequence[str | None]) -> Iterator[Ambiguity]:
        """Take more rows, in which NaN is no value. Give each marker, also if it was given before."""
        self._rows.add(columns)
        for field, values in columns.items():
            if field in bounded or (field not in self._columns and len(self._columns) >= _MOST_COLUMNS):
                continue
            if field not in self._columns:
                self._columns[field] = _Column()
            for marker in self._columns[field].markers_in(values):
                if (field, marker) in self._real or self._is_measured(field, marker, list(columns)):
                    self._real.add((field, marker))
                else:
                    yield self._ambiguity(field, marker, [names[row] for row in np.flatnonzero(values == marker)[:1]])

    def _is_measured(self, field: str, value: float, fields: list[str]) -> bool:
        """Say whether the other side of the value's rows bears it out. Another marker there does not."""
        if not self._has_two_sides or value <= _NEVER_REAL:
            return False
        for other in fields:
            if (other in self._y_fields) != (field in self._y_fields):
                ours, theirs = self._rows.pairs(field, other)
                theirs = np.where(_are_well_known(theirs), np.nan, theirs)
                is_usual = ~_are_well_known(ours) & ~np.isnan(theirs)
                if is_in_step(value, theirs[ours == value], ours[is_usual], theirs[is_usual]):
                    return True
        return False

    def _ambiguity(self, field: str, marker: float, names: list[str | None]) -> Ambiguity:
        spelt = repr(marker).removesuffix(".0")
        where = "".join(f" in a row of {brief((name,))}" for name in names if name and name != "default")
        problem = (
            f"{brief((field,))} holds {spelt}{where}, which is far from its other values and usually marks a missing "
            f"one: list it under {self._section}.missing or, if it is real, give the column a range under "
            f"{self._section}.ranges"
        )
        return Ambiguity("unlisted_marker", field, problem)


class _Column:
    def __init__(self) -> None:
        self._recent: deque[Floats] = deque()  # the last runs of values that are no well-known ones
        self._recent_count = 0
        self._unjudged: Counter[float] = Counter()  # well-known values that wait for others to be compared with

    def markers_in(self, values: Floats) -> list[float]:
        values = values[~np.isnan(values)]
        if not len(values):
            return []
        if values.min() <= _LARGEST_NEGATIVE or values.max() >= _SMALLEST_POSITIVE:
            is_known = _are_well_known(values)
            self._unjudged.update(values[is_known].tolist())
            values = values[~is_known]
        self._remember(values)
        if not self._unjudged:
            return []
        if self._recent_count < _FEWEST_OTHERS:
            markers = [value for value, count in self._unjudged.items() if value <= _NEVER_REAL and count >= 10]
            self._unjudged = Counter(dict(self._unjudged.most_common(len(_KNOWN))))
            return markers
        others = np.concatenate(self._recent)
        candidates = list(self._unjudged)[: len(_KNOWN)]
        self._unjudged.clear()
        return [value for value in candidates if _is_far(value, others)]

    def _remember(self, values: Floats) -> None:
        if not len(values):
            return
        while self._recent and self._recent_count - len(self._recent[0]) >= _RECENT_VALUES:
            self._recent_count -= len(self._recent.popleft())
        self._recent.append(values)
        self._recent_count += len(values)


def _are_well_known(values: Floats) -> Mask:
    sizes = np.abs(values)
    is_code = _KNOWN.take(_KNOWN.searchsorted(values), mode="clip") == values
    is_known: Mask = is_code | ((sizes >= _HUGE[0]) & (sizes <= _HUGE[1]))
    return is_known


def _is_far(value: float, others: Floats) -> bool:
    """Say whether the gap to the nearest other value is wide, both for the value's size and for the others' spread."""
    ratios = others / value
    if ((ratios >= 1 / _LIKE_SIZE) & (ratios <= _LIKE_SIZE)).any():
        return False
    gap = np.abs(others - value).min()
    low, high = np.quantile(others, [0.01, 0.99])
    if value < 0 and low > value / 10:
        spreads = 0.1  # The sign alone nearly tells, in a column that hardly goes below zero.
    elif 0 < value < 9999:
        spreads = 3  # A real peak can well be 999.
    else:
        spreads = 1
    return bool(gap > spreads * (high - low))
