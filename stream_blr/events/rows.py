"""What all tables of events share: frozen columns of equal length, with one row for each event.

Nothing builds an object per event, which is where the speed comes from. A table is never changed: selecting rows or
setting a column gives a new one. A subclass adds a column by declaring a field with `column`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from itertools import count
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_blr.model.contract import Floats, Integers

Objects = NDArray[np.object_]
Mask = NDArray[np.bool_]
Selection = slice | Integers | Mask
Value = TypeVar("Value", bound=Hashable)


class Distinct(NamedTuple, Generic[Value]):
    """The distinct values of a column, in the order first seen, and each row's place among them."""

    values: list[Value]
    places: Integers

    @property
    def firsts(self) -> Integers:
        """The first row of each distinct value."""
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.places), prepend=-1))

    def rows_with(self, value: Value) -> Mask:
        """Say which rows hold this value."""
        has_it: Mask = self.places == (self.values.index(value) if value in self.values else -1)
        return has_it


def distinct(values: Sequence[Value]) -> Distinct[Value]:
    """Find the distinct values, so that work on each is done once and not once per row."""
    place_of = defaultdict[Value, int](count().__next__)
    places = np.fromiter(map(place_of.__getitem__, values), np.int64, len(values))
    return Distinct(list(place_of), places)


def each_of(values: NDArray[Any]) -> Iterator[Any]:
    """Give a column's values as Python's own objects. Unlike `tolist`, this makes each number only when it is due."""
    return iter(values.data if values.dtype.kind in "fi" else values.tolist())


def selected(values: NDArray[Any], rows: Selection) -> NDArray[Any]:
    """Return `values[rows]`. For row numbers `take` is the quicker way, above all with objects and matrices."""
    return values.take(rows, axis=0) if isinstance(rows, np.ndarray) and rows.dtype.kind == "i" else values[rows]


def find_runs(sensors: Integers, *keys: NDArray[Any]) -> tuple[Integers, Integers]:
    """Group rows by sensor, keeping their order, and split each group wherever one of the keys changes.

    `sensors` numbers each row's sensor. Return the rows in their new order, and where in it each run starts.
    """
    order = np.argsort(sensors, kind="stable")
    is_start = np.zeros(len(order), np.bool_)
    is_start[:1] = True
    for key in (sensors, *keys):
        ordered = key[order]
        is_start[1:] |= ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(is_start)


def column(kind: type, blank: object) -> Any:
    """Declare a column, with the type of its values and the value that it has unless one is given."""
    return field(metadata={"kind": kind, "blank": blank})


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    # Tables that travel together share one order, in which this is each row's place. It rises from row to row.
    position: Floats = column(np.float64, 0.0)
    channel: Objects = column(object, None)
    sensor: Objects = column(object, None)
    time: Floats = column(np.float64, 0.0)  # in seconds since 1970
    y: Floats = column(np.float64, np.nan)  # the reference value, or NaN for none
    y_variance: Floats = column(np.float64, 0.0)  # the reference's own uncertainty

    @classmethod
    @cache
    def _columns(cls) -> dict[str, tuple[type, object]]:
        """Return the type and the blank value of each declared column."""
        return {each.name: (each.metadata["kind"], each.metadata["blank"]) for each in fields(cls) if each.metadata}

    def __post_init__(self) -> None:
        for name in self._columns():
            getattr(self, name).setflags(write=False)

    @classmethod
    def of(cls, size: int, **given: Any) -> Self:
        """Make a table. Each column is given as a sequence, or as one value for all rows, or is left blank.

        `sensor` may also be given as its distinct values, which then need not be found again.
        """
        if isinstance(sensors := given.get("sensor"), Distinct):
            table = cls.of(size, **given | {"sensor": np.array(sensors.values, object)[sensors.places]})
            vars(table)["sensors"] = sensors
            return table
        columns: dict[str, Any] = {}
        for name, (kind, blank) in cls._columns().items():
            columns[name] = np.empty(size, kind)
            if (values := given.pop(name, blank)) is not None or kind is not object:  # Objects start as None.
                columns[name][:] = values
        return cls(**columns, **cls._other_fields(size, **given))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Put tables one after another."""
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else cls.of(0)
        return cls(**cls._joined_fields(filled))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Selection) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            return self if rows.all() else self[np.flatnonzero(rows)]
        return type(self)(**self._selected_fields(rows))

    def between(self, start: float, end: float) -> Self:
        """Return the rows whose position is at least `start` and below `end`."""
        if not len(self) or (start <= self.position[0] and self.position[-1] < end):
            return self
        first, last = self.position.searchsorted([start, end]).tolist()
        return self[first:last]

    def with_columns(self, **columns: Any) -> Self:
        """Return the same rows with other values in these columns."""
        changed = replace(self, **columns)
        if "sensors" in vars(self) and "sensor" not in columns:
            vars(changed)["sensors"] = self.sensors  # Several stages need it, and it is slow to find.
        return changed

    @cached_property
    def sensors(self) -> Distinct[str]:
        """The distinct sensors, and each row's place among them."""
        return distinct(self.sensor.tolist())

    # A subclass with fields that are not plain columns extends these three.

    @classmethod
    def _other_fields(cls, size: int, **given: Any) -> dict[str, Any]:
        return given

    @classmethod
    def _joined_fields(cls, parts: list[Self]) -> dict[str, Any]:
        return {name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._columns()}

    def _selected_fields(self, rows: Selection) -> dict[str, Any]:
        return {name: selected(getattr(self, name), rows) for name in self._columns()}


def ranks(keys: Integers) -> Integers:
    """Say for each row how many earlier rows have its key."""
    order, starts = find_runs(keys)
    found = np.empty(len(keys), np.int64)
    found[order] = np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))
    return found
