"""Gives a run's unused columns to the modules that judge them: `unused_time`, `unused_sensor` and `unused_zone`.

They share two rules. A column becomes a *candidate* by its name, where ours is absent, and its values then decide. To
state a setting, even as null, is to mean it, and ends the search for that column.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_blr.events.ambiguities.ambiguity import Ambiguity, Kind
from stream_blr.events.rejections import brief
from stream_blr.files.columns import loose
from stream_blr.formats.fields import AllColumns, Fields
from stream_blr.formats.time_parts import spell_part
from stream_blr.formats.wanted import FileSettings, fields_of, section_of, series_field
from stream_blr.model.contract import Floats

if TYPE_CHECKING:
    from stream_blr.events.decoder import Decoder, Origin

EXAMPLES = 100  # how many rows of a run show what a column holds
COUNT = re.compile(r"\d+([.,]\d*)?")


def unused_names(columns: AllColumns, settings: FileSettings) -> list[str]:
    """Return the columns that no setting names. `Time` counts as one, since in JSON it is not the field `time`."""
    used = {loose(each.name) for each in fields_of(settings) if each.required or each.role in ("number", "filter")}
    within_used = tuple(f"{name}." for name in used)
    return [name for name in columns.names if loose(name) not in used and not loose(name).startswith(within_used)]


class KeptRows:
    """The rows of one run that count. Whatever takes time is worked out only if it is asked for."""

    def __init__(self, fields: Fields, origin: "Origin", decoder: "Decoder[Any]", settings: FileSettings) -> None:
        self._settings = settings
        self.fields, self.origin, self._decoder = fields, origin, decoder
        is_kept = decoder.counts(fields)
        is_kept[list(fields.problems)] = False
        self.rows = np.flatnonzero(is_kept)
        self.columns = fields.all_columns()

    def kept(self, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) != len(self.fields.message):
            return [None] * len(self.rows)
        return values if len(values) == len(self.rows) else [values[row] for row in self.rows.tolist()]

    def values(self, name: str) -> Sequence[Any]:
        return self.kept(self.columns.column(name))

    def examples(self, name: str) -> list[str]:
        return list(filter(None, map(as_text, self.values(name)[:EXAMPLES])))

    @cached_property
    def times(self) -> Floats:
        """Each row's own time, which is 0 if it has none and NaN if it is bad."""
        return self._decoder.times(self.fields)[self.rows]

    @cached_property
    def best_times(self) -> Floats:
        """Each row's own time or, if it has no good one, its timestamp."""
        timestamps = self.origin.timestamps[self.fields.message[self.rows]] / 1000
        has_good_time = np.abs(self.times) > 0
        return np.where(has_good_time, self.times, timestamps)

    @cached_property
    def own_names(self) -> Sequence[Any]:
        """Each row's sensor or site, or None if its field gives none."""
        return self.kept(self.fields.column(series_field(self._settings)))

    @cached_property
    def spelt_times(self) -> Sequence[Any]:
        """Each row's last time field as its source has it. A frame's reader keeps only its seconds."""
        own = self._settings.time_fields[-1]
        values = self.kept(self.fields.column(own))
        if self.fields.seconds is None or np.isnan(self.fields.seconds).all():
            return values
        column = self.column_for(own)
        return self.values(column) if column else values

    def column_for(self, field: str) -> str | None:
        """Return the column that has a field's name, in any case and spacing."""
        return next((name for name in self.columns.names if loose(name) == loose(field)), None)


def is_stated(settings: FileSettings, setting: str) -> bool:
    return setting in settings.model_fields_set


def about_column(
    settings: FileSettings, kind: Kind, column: str, problem: str, setting: str, value: str = "null"
) -> Ambiguity:
    """Make a report that ends with the setting and value by which to say that nothing is wrong."""
    advice = f"To ignore the column, set {section_of(settings)}.{setting} to {value}"
    return Ambiguity(kind, "", f"the column {brief((column,))} {problem}. {advice}")


def as_text(value: Any) -> str:
    """Return a cell or a member as text, which is empty for null, a boolean, an object or a list."""
    if value is None or isinstance(value, bool | dict | list):
        return ""
    return spell_part(value).strip()[:100]
