"""Finds two series in one reference, such as two monitors or two pollutants at a site.

A *clash* is a second, different value for a site and period. Many clashes are reported if an unused column with few
values tells their two sides apart, and is plainly one of series, by its name or by the pollutants that it holds. Other
clashes are corrections, which the engine handles. An exact repeat is no clash.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from stream_blr.events.ambiguities import column_names as names
from stream_blr.events.ambiguities.ambiguity import Ambiguity
from stream_blr.events.ambiguities.unused_columns import unused_names
from stream_blr.events.readings import Received
from stream_blr.events.rejections import brief
from stream_blr.formats.fields import Fields
from stream_blr.formats.wanted import series_field
from stream_blr.settings.fields import ReferenceSettings

_MOST_PERIODS = 50_000  # The first so many are remembered, and all later rows are compared with them.
_MOST_COLUMNS = 40
_FEWEST_CLASHES, _MANY_CLASHES, _MOST_CLASHES = 3, 10, 2000
_NEARLY_ALL = 0.9
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d:\d\d|\d+/\d+/\d+|^1\d{9}(\d{3})?$")


class SecondSeries:
    def __init__(self, settings: ReferenceSettings) -> None:
        self.is_done = False
        self._settings = settings
        self._columns: list[str] = []
        self._first: dict[tuple[Any, ...], tuple[float, tuple[Any, ...]]] = {}  # each period's y and unused values
        self._clashes = 0
        self._differences: Counter[str] = Counter()  # in how many clashes each column differs
        self._values: defaultdict[str, set[str]] = defaultdict(set)  # that it has there

    def note(self, fields: Fields, references: Received) -> Iterator[Ambiguity]:
        """Take a run of events, and the references that it gave."""
        if not len(references):
            return
        all_columns = cache(fields.all_columns)
        if not self._columns:
            own = {*self._settings.time_fields, series_field(self._settings)}
            unused = [name for name in unused_names(all_columns(), self._settings) if name not in own]
            self._columns = unused[:_MOST_COLUMNS]
            self.is_done = not self._columns

        @cache
        def unused_values() -> dict[int, tuple[Any, ...]]:
            return dict(enumerate(zip(*map(all_columns().column, self._columns), strict=False)))

        periods = zip(references.channel.tolist(), references.sensor.tolist(), references.time.tolist(), strict=True)
        for period, y, row in zip(periods, references.y.tolist(), references.original_row.tolist(), strict=True):
            first = self._first.get(period)
            if first is None and len(self._first) < _MOST_PERIODS:
                self._first[period] = y, unused_values().get(row, ())
            elif first and first[0] != y and self._clashes < _MOST_CLASHES:
                self._add_clash(first[1], unused_values().get(row, ()))
        if columns := self._telling_columns():
            self.is_done = True
            values = brief(tuple(sorted(self._values[columns[0]])))
            rivals = f" (or by {brief(tuple(columns[1:]))})" if columns[1:] else ""
            problem = (
                f"many periods have two values for one site, told apart by the column {brief((columns[0],))}{rivals}, "
                f"which holds {values}: choose one under reference.where, or list them all there if they are one "
                "series. The first value then stands, or the last with history.pairs"
            )
            yield Ambiguity("second_series", "", problem)

    def _add_clash(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> None:
        self._clashes += 1
        for column, one, other in zip(self._columns, first, second, strict=False):
            if one != other:
                self._differences[column] += 1
                self._values[column] |= {str(one)[:100], str(other)[:100]}

    def _telling_columns(self) -> list[str]:
        """Return the columns that tell the series apart, the likeliest first, or none if there is one series."""
        clashes = self._clashes
        if clashes < max(_FEWEST_CLASHES, min(_MANY_CLASHES, len(self._first) / 2)):
            return []
        differing = [column for column in self._columns if self._differences[column] >= _NEARLY_ALL * clashes]
        labels = [
            column
            for column in differing
            if len(self._values[column]) <= max(2, clashes / 2) and not any(map(_DATE.search, self._values[column]))
        ]
        return [column for column in labels if self._names_series(column) and not self._marks_corrections(column)]

    def _names_series(self, column: str) -> bool:
        has_name = any(map(names.SERIES.search, names.spellings(column)))
        return has_name or all(map(names.POLLUTANT.fullmatch, self._values[column]))

    def _marks_corrections(self, column: str) -> bool:
        words = [names.spellings(column)[0], *map(str.lower, self._values[column])]
        return any(map(names.REVISION.search, words))
