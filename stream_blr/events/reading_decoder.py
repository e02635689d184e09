"""Turns fields into readings: each event's features, its y if it has one, and its labels.

The settings either list the features' fields, or name one field that holds them as a number, a list or an object. In
the second case events may differ in their features, so each row gets a layout, which names them. An object's features
are sorted by name, so the order of its members does not matter. A reading needs all its features, but no y.

An event that tells of a service always passes, since every later estimate depends on it. If it makes no reading, it is
marked so. It is also reported as rejected if its values were bad, and not if they were only absent.

Where the settings heed lapses, an event that is rejected for its x passes too, as one: see `engine/stages/lapses.py`.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from stream_blr.errors import Unusable
from stream_blr.events.carried import read_carried
from stream_blr.events.decoder import Decoder
from stream_blr.events.flags import ONLY_PREDICTED, Mark
from stream_blr.events.modes import Modes
from stream_blr.events.readings import Layout, Readings, list_names
from stream_blr.events.row_checks import RowChecks
from stream_blr.events.rows import Mask, distinct
from stream_blr.events.values import MAX_NAME_BYTES
from stream_blr.formats.fields import Fields
from stream_blr.model.contract import LARGEST_VALUE, Floats, Integers
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.settings.schema import Settings

# A message is checkpointed whole, so this caps how many numbers of state one message may change.
_HEAVIEST_BATCH = 1_000_000
_TOO_HEAVY = Unusable("too_large", "the batch would change more state than one checkpoint can hold: split it")
_NO_FEATURES = Layout("list", ())

# The keys of an object, the length of a list, or None for anything else.
Shape = tuple[str, ...] | int | None


class _Group(NamedTuple):
    """Rows that have the same features."""

    layout: Layout
    rows: Integers
    columns: list[list[Any]]  # the unchecked values of each feature


class ReadingDecoder(Decoder[Readings]):
    table = Readings

    def __init__(self, settings: Settings) -> None:
        source, model = settings.input, settings.model
        super().__init__(source, is_name_required=source.sensor is not None)
        self._model, self._heeds_lapses = model, settings.heeds_lapses
        # Powers and products of features must stay within what a model takes.
        highest_power = max([model.degree, *map(len, model.products)])
        self._largest_feature = LARGEST_VALUE ** (1 / highest_power)
        self._label_fields = {"serial": source.serial, "family": source.family, "site": source.site}
        self._carried_fields = source.carry
        self._feature_fields = source.features or {}
        self._x_field = source.x if isinstance(source.x, str) else ""
        self._ranges = {name: bounds for name, bounds in source.ranges.items() if name not in (source.y, "y")}
        self._modes = Modes(source.mode) if source.mode else None
        self._layout = lru_cache(256)(self._new_layout)
        self._channels = {name: ReadingDecoder(own) for name, own in settings.by_channel().items() if name}

    def is_only_predicted(self, fields: Fields) -> Mask:
        is_only_predicted: Mask = self._mode_flags(fields) & int(ONLY_PREDICTED) != 0
        return is_only_predicted

    def _mode_flags(self, fields: Fields) -> Integers:
        if self._modes is None:
            return np.zeros(len(fields.message), np.int64)
        return self._modes.flags(fields.column(self._modes.field))

    def _read(self, checks: RowChecks, fields: Fields, names: list[Any], time: Floats) -> dict[str, Any]:
        if self._tags:
            return self._tags.read_readings(checks, fields, lambda events: self._columns(checks, events, names, time))
        return self._columns(checks, fields, names, time)

    def _columns(self, checks: RowChecks, fields: Fields, names: list[Any], time: Floats) -> dict[str, Any]:
        flags = self._mode_flags(fields)
        is_service = checks.is_open & (flags & int(Mark.SERVICED) != 0)
        groups = list(self._groups(checks, fields))
        was_open = checks.is_open.copy()
        layouts = list(dict.fromkeys(group.layout for group in groups))
        layout_numbers = {layout: number for number, layout in enumerate(layouts)}
        most_features = max((len(layout.names) for layout in layouts), default=0)

        x = np.zeros((len(time), most_features))
        row_layouts = np.full(len(time), -1)
        feature_counts = np.zeros(len(time), np.int64)
        for layout, rows, columns in groups:
            row_layouts[rows] = layout_numbers[layout]
            feature_counts[rows] = len(columns)
            for at, (name, values) in enumerate(zip(layout.names, columns, strict=True)):
                field = self._field_of(layout, name)
                x[rows, at] = checks.numbers(rows, values, field, self._largest_feature, is_required=not self._tags)
            self._check_ranges(checks, layout, rows, x)
        has_bad_x = was_open & ~checks.is_open

        labels = {
            label: checks.names(fields.column(field), field, is_required=label == "serial" and not self._tags)
            for label, field in self._label_fields.items()
            if field
        }
        carried = read_carried(checks, fields, self._carried_fields) if self._carried_fields else None
        y = self._y(checks, fields)
        if self._tags:
            lacks_feature = np.isnan(x.sum(axis=1))  # The columns beyond a layout hold zeros.
            self._tags.check_whole_events(checks, fields, lacks_feature, labels.get("serial"))
        if self._heeds_lapses and has_bad_x.any():
            is_lapse = self._lapses_among(has_bad_x, checks, fields, flags)
            checks.is_open |= is_lapse
            flags[is_lapse] |= int(Mark.LAPSE)
            x[is_lapse], y[is_lapse] = 0.0, np.nan
        if (has_no_reading := is_service & ~checks.is_open).any():
            checks.reopen(has_no_reading, excused_reason="missing_field")
            flags[has_no_reading] |= int(Mark.NO_READING)
            row_layouts[has_no_reading], y[has_no_reading] = len(layouts), np.nan
            layouts.append(_NO_FEATURES)
        checks.is_telling = flags & int(ONLY_PREDICTED | Mark.NO_READING) == 0
        is_learned = checks.is_open & checks.is_telling & ~np.isnan(y)
        self._reject_heavy_messages(checks, fields, names, np.where(is_learned, feature_counts, 0))
        # A time field that the settings name is required, so only the default one can be absent.
        stamps = {"time": time, "is_stamped": self._settings.time is not None or checks.has_own_time}
        numbers = {"layouts": layouts, "layout": row_layouts, "x": x, "y": y}
        return {**numbers, "flags": flags, "carried": carried, **stamps, **labels}

    def _lapses_among(self, has_bad_x: Mask, checks: RowChecks, fields: Fields, flags: Integers) -> Mask:
        """Say which of the rows that were rejected for their x are lapses. The engine finds those among tags."""
        is_lapse: Mask = has_bad_x & (flags & int(ONLY_PREDICTED) == 0)
        if self._tags:
            is_lapse &= ~self._tags.quantities(fields).astype(np.bool_)
        for row in np.flatnonzero(is_lapse & (flags & int(Mark.SERVICED) != 0)).tolist():
            is_lapse[row] = checks.problems[row].reason != "missing_field"  # A service needs no x.
        return is_lapse

    def _groups(self, checks: RowChecks, fields: Fields) -> Iterator[_Group]:
        """Group the rows by their features. Reject those whose features make no layout."""
        if self._feature_fields:
            layout = Layout("object", tuple(sorted(self._feature_fields)))
            yield _Group(layout, checks.rows, [fields.column(self._feature_fields[name]) for name in layout.names])
            return
        xs = fields.column(self._x_field)
        if group := self._single_group(checks.rows, xs):
            yield group
            return
        shapes, places = distinct(list(map(_shape_of, xs)))
        rows_by_shape = np.split(np.argsort(places, kind="stable"), np.bincount(places).cumsum()[:-1])
        for shape, rows in zip(shapes, rows_by_shape, strict=False):
            try:
                layout = self._layout(shape)
            except Unusable as problem:
                checks.reject(rows, problem)
                continue
            values = xs if len(rows) == len(xs) else [xs[row] for row in rows]
            if shape is None:
                yield _Group(layout, rows, [values])
            else:
                keys = layout.names if layout.shape == "object" else range(len(layout.names))
                yield _Group(layout, rows, [list(map(itemgetter(key), values)) for key in keys])

    def _single_group(self, rows: Integers, xs: list[Any]) -> _Group | None:
        """Return all rows as one group if they are objects with the same members, as is usual. Else return None."""
        # Only an object can give the first one's members, and if all do, the sum of the lengths shows any others.
        with suppress(KeyError, TypeError, Unusable):
            if xs and type(xs[0]) is dict and sum(map(len, xs)) == len(xs) * len(xs[0]):
                layout = self._layout(tuple(xs[0]))
                columns = {key: list(map(itemgetter(key), xs)) for key in xs[0]}
                return _Group(layout, rows, [columns[name] for name in layout.names])
        return None

    def _new_layout(self, shape: Shape) -> Layout:
        """Return the layout of features that have this shape. Raise Unusable if the model cannot take them."""
        field = self._x_field
        if shape is None:
            return Layout("number", (field,))
        if isinstance(shape, int):
            self._check_feature_count(shape)
            return Layout("list", list_names(field, shape))
        # Where y sits among the features, it must not be used to predict itself.
        names = tuple(sorted(key for key in shape if f"{field}.{key}" != self._settings.y))
        self._check_feature_count(len(names))
        if any(len(name.encode()) > MAX_NAME_BYTES for name in names):
            raise Unusable("name_too_long", f"a feature's name in {field!r} is longer than {MAX_NAME_BYTES} bytes")
        return Layout("object", names)

    def _check_feature_count(self, count: int) -> None:
        field, kind = self._x_field, self._model.kind
        if count == 0:
            raise Unusable("missing_field", f"the field {field!r} holds no features")
        if count > MAX_FEATURES[kind]:
            message = f"the field {field!r} has {count} features, and the {kind} model takes {MAX_FEATURES[kind]}"
            raise Unusable("too_many_features", message)

    def _field_of(self, layout: Layout, feature: str) -> str:
        """Return the path of the field that holds a feature."""
        if feature in self._feature_fields:
            return self._feature_fields[feature]
        return f"{self._x_field}.{feature}" if layout.shape == "object" else feature

    def _check_ranges(self, checks: RowChecks, layout: Layout, rows: Integers, x: Floats) -> None:
        """Reject the rows with a feature outside its range, which the settings give by its name or by its field.

        If a range names no feature of this layout, reject all the rows, so that a misspelt name does not go unnoticed.
        """
        if not self._ranges:
            return
        unused = set(self._ranges)
        for at, name in enumerate(layout.names):
            field = self._field_of(layout, name)
            for key in unused & {name, field}:
                checks.check_range(rows, x[rows, at], field, self._ranges[key])
            unused -= {name, field}
        if unused:
            message = f"input.ranges names {min(unused)!r}, which this event lacks"
            checks.reject(rows, Unusable("unknown_feature", message))

    def _reject_heavy_messages(self, checks: RowChecks, fields: Fields, names: list[Any], features: Integers) -> None:
        """Reject each batch that would change more state than a checkpoint holds.

        `features` counts each row's features, and is 0 for a row from which nothing is learned.
        """
        terms = np.where(features > 0, features * self._model.degree + len(self._model.products), 0)
        weights = terms**2  # A sensor's state grows with the square of its terms.
        is_batch = np.bincount(fields.message) > 1
        may_be_heavy = is_batch & (np.bincount(fields.message, weights) > _HEAVIEST_BATCH)
        for message in np.flatnonzero(may_be_heavy):
            # A sensor is stored once, however many of the rows are its own.
            rows = np.flatnonzero(fields.message == message)
            weight_by_sensor = {names[row]: weights[row] for row in rows if weights[row]}
            if sum(weight_by_sensor.values()) > _HEAVIEST_BATCH:
                checks.message_problems[int(message)] = _TOO_HEAVY


def _shape_of(x: Any) -> Shape:
    if type(x) is dict:
        return tuple(x)
    return len(x) if type(x) is list else None
