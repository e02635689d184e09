"""Finds rows of several sensors or sites that would be merged into `default`, as no field or key names them.

An unused column shows this if it has two values among those rows. So may a sensor or site column that is there but
empty, since its names have probably been lost.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from stream_blr.events.ambiguities import column_names as names
from stream_blr.events.ambiguities.ambiguity import Ambiguity
from stream_blr.events.ambiguities.unused_columns import KeptRows, about_column, as_text, is_stated
from stream_blr.events.rejections import brief
from stream_blr.events.row_checks import absent
from stream_blr.files.columns import loose
from stream_blr.formats.wanted import FileSettings, section_of, series_field
from stream_blr.model.contract import Floats
from stream_blr.settings.fields import InputSettings

_MOST_NAMES = 10_000
_ROWS_PER_NAME = 3  # With fewer, a column numbers rows and not sensors.
_FEWEST_EMPTY_ROWS = 3  # so that one row without a name does not stop a pipe
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_UNIT_OF_MEASURE = re.compile(
    r"(?i)([uµμmnk]?g|(micro|milli|nano)grams?|[uµμmn]?mol|m|km|w|#)( ?/ ?| per | )(c?m|[lsh]|mol|cubic met)"
    r"\D{0,4}[23]?"
    r"|pp[mbt]v?|%.{0,3}|percent|(°|deg(rees)?) ?[cf]|celsius|[hk]?pa|mbar"
)


@dataclass
class _Names:
    """What a candidate for the sensor or site has held so far."""

    is_sure: bool
    rows: int = 0
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # the first and last time of each value

    def add(self, values: Sequence[str], times: Sequence[float]) -> None:
        for value, time in zip(values, times, strict=True):
            if value:
                first, last = self.spans.get(value, (time, time))
                self.spans[value] = min(first, time), max(last, time)
                self.rows += 1

    def add_one_value(self, value: str, times: Floats) -> None:
        """Take the usual run of a file from one sensor, without a step for each row."""
        if value:
            self.add([value, value], [times.min(), times.max()])
            self.rows += len(times) - 2

    @property
    def is_hopeless(self) -> bool:
        """Whether it holds measurements, their units, or so many values that it must number the rows."""
        if self.spans and all(map(_UNIT_OF_MEASURE.fullmatch, self.spans)):
            return True
        return len(self.spans) > _MOST_NAMES or any(map(_FRACTION.fullmatch, self.spans))

    @property
    def are_several(self) -> bool:
        if self.is_sure:
            return len(self.spans) > 1
        do_overlap = any(later[0] < earlier[1] for earlier, later in pairwise(sorted(self.spans.values())))
        return do_overlap and self.rows >= _ROWS_PER_NAME * len(self.spans)


class UnusedSensor:
    def __init__(self, settings: FileSettings) -> None:
        self._settings, self._section = settings, section_of(settings)
        self._series = "sensor" if isinstance(settings, InputSettings) else "site"
        self.candidates: dict[str, _Names] = {}
        self._known: set[str] = set()  # the columns that have been candidates
        self._empty_rows = 0
        self._has_had_a_name = False

    def add_candidates(self, run: KeptRows, unused: list[str]) -> None:
        if is_stated(self._settings, self._series) or any(
            map(as_text, run.fields.column(series_field(self._settings)))
        ):
            self._has_had_a_name = True
            return
        sure, likely = names.SURE_SITE, names.LIKELY_SITE
        if self._series == "sensor":
            sure, likely = names.SURE_SENSOR, names.LIKELY_SENSOR
        for name in unused:
            # In the long format, `unit` is that of the quantity.
            is_likely = names.is_named(name, likely) and not (self._settings.long and loose(name) == "unit")
            if name not in self._known and (is_likely or names.is_named(name, sure)):
                self.candidates[name] = _Names(is_sure=names.is_named(name, sure))
                self._known.add(name)

    def note(self, run: KeptRows) -> Iterator[Ambiguity]:
        if not self.candidates:
            return
        own_names = run.own_names
        messages = run.fields.message[run.rows]
        is_nameless = absent(own_names)
        if run.origin.keys:
            is_nameless &= np.array([not key for key in run.origin.keys])[messages]
        nameless = np.flatnonzero(is_nameless).tolist()
        if not nameless:
            return
        for column, candidate in sorted(self.candidates.items(), key=lambda item: not item[1].is_sure):
            values = run.values(column)
            if values.count(values[0]) == len(values):
                candidate.add_one_value(as_text(values[0]), run.best_times[nameless])
            else:
                candidate.add([as_text(values[row]) for row in nameless], run.best_times[nameless].tolist())
            if candidate.is_hopeless:
                del self.candidates[column]
            elif candidate.are_several:
                self.candidates.clear()
                problem = (
                    f"holds {brief(tuple(candidate.spans)[:3])}, which would be merged into one {self._series}: "
                    f"set {self._section}.{self._series} to {brief((column,))}"
                )
                yield about_column(self._settings, "unused_sensor", column, problem, self._series)
                return

    def note_empty_column(self, run: KeptRows) -> Iterator[Ambiguity]:
        """Take one of the first runs, after `note`. A key, or a column such as `device`, may still name the sensor."""
        self._has_had_a_name |= any(run.origin.keys or ()) or any(
            candidate.is_sure and candidate.spans for candidate in self.candidates.values()
        )
        column = None if self._has_had_a_name else run.column_for(series_field(self._settings))
        if not column or any(map(as_text, run.values(column))):
            return
        self._empty_rows += len(run.rows)
        if self._empty_rows >= _FEWEST_EMPTY_ROWS:
            problem = (
                f"is empty, so all rows would be merged into one {self._series}: "
                f"fill it in, or set {self._section}.{self._series} to the column that has the names"
            )
            yield about_column(self._settings, "unused_sensor", column, problem, self._series)
