"""The batch that goes down: one row per event, in frozen columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_blr.model.contract import Floats, Integers

Objects = NDArray[np.object_]
Mask = NDArray[np.bool_]
Selection = slice | Integers | Mask
Key = TypeVar("Key", bound=Hashable)

# What a row is. The first four are readings, and each gets a prediction or a rejection.
READING = 0
LATE = 1  # its period is learned already
APART = 2  # the stages are to pass it by
RETRACTED = 3  # its y is not to be learned
REFERENCE = 4  # y is the reference's mean over the period that starts at `time`
PERIOD = 5  # a pair of means over one period, whose x holds design columns
REVISION = 6  # another y for the period whose middle is `time`


class Layout(NamedTuple):
    """A set of features. Names are sorted, so the order of an object's fields never matters."""

    shape: Literal["number", "list", "object"]
    names: tuple[str, ...]


class Source(Struct, frozen=True, gc=False):
    topic: str
    partition: int
    offset: int
    index: int = 0


def list_names(field: str, count: int) -> tuple[str, ...]:
    return tuple(f"{field}[{index}]" for index in range(count))


def factorize(values: Sequence[Key]) -> tuple[list[Key], Integers]:
    """The distinct values in the order first seen, and each value's place among them."""
    places = dict(zip(dict.fromkeys(values), count()))
    return list(places), np.fromiter(map(places.__getitem__, values), np.int64, len(values))


def runs(sensors: Objects, *keys: NDArray[Any]) -> tuple[Integers, Integers]:
    """The rows sensor by sensor, and the places among them where the sensor or any of the keys changes."""
    places = factorize(sensors.tolist())[1]
    order = np.argsort(places, kind="stable")
    is_start = np.zeros(len(order), np.bool_)
    is_start[:1] = True
    for key in (places, *keys):
        ordered = key[order]
        is_start[1:] |= ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(is_start)


def padded(rows: Sequence[Sequence[float]]) -> Floats:
    width = max(map(len, rows), default=0)
    return np.array([row if len(row) == width else [*row, *[0.0] * (width - len(row))] for row in rows], ndmin=2)


@dataclass(frozen=True, eq=False)
class Readings:
    layouts: tuple[Layout, ...]
    kind: Integers
    sensor: Objects
    time: Floats
    layout: Integers  # a place in `layouts`, or -1 for a reference
    x: Floats  # as wide as the widest layout
    y: Floats  # NaN for none
    y_variance: Floats
    serial: Objects
    channel: Objects
    family: Objects
    site: Objects
    topic: Objects
    partition: Integers
    offset: Integers
    index: Integers
    # Only a rejection needs the original, so it is made on demand: original[i](original_row[i]).
    original: Objects
    original_row: Integers

    def __post_init__(self) -> None:
        for name in _COLUMNS:
            getattr(self, name).flags.writeable = False

    @classmethod
    def of(cls, size: int, layouts: Iterable[Layout] = (), x: Floats | None = None, **given: Any) -> "Readings":
        """Each column is given as a sequence or as one value for all rows, or is left blank."""
        columns: dict[str, Any] = {name: np.empty(size, kind) for name, (kind, _) in _BLANKS.items()}
        for name, column in columns.items():
            column[:] = given.get(name, _BLANKS[name][1])
        return cls(tuple(layouts), x=np.zeros((size, 0)) if x is None or not size else x, **columns)

    @classmethod
    def joined(cls, parts: Iterable["Readings"]) -> "Readings":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else cls.of(0)
        places: dict[Layout, int] = {}
        columns = {name: np.concatenate([getattr(part, name) for part in filled]) for name in _BLANKS}
        x, start = np.zeros((len(columns["kind"]), max(part.x.shape[1] for part in filled))), 0
        for part in filled:
            rows, start = slice(start, start + len(part)), start + len(part)
            renumbered = np.array([*(places.setdefault(layout, len(places)) for layout in part.layouts), -1])
            columns["layout"][rows], x[rows, : part.x.shape[1]] = renumbered[part.layout], part.x
        return cls(tuple(places), x=x, **columns)

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Selection) -> "Readings":
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            return self if rows.all() else self[np.flatnonzero(rows)]
        return Readings(self.layouts, *(getattr(self, name)[rows] for name in _COLUMNS))

    def marked(self, rows: Selection, kind: int) -> "Readings":
        kinds = self.kind.copy()
        kinds[rows] = kind
        return replace(self, kind=kinds)

    def with_inserted(self, others: "Readings", before: Sequence[int] | Integers) -> "Readings":
        """Each of the others goes before the row that `before` names for it."""
        if not len(others):
            return self
        order = np.argsort(np.concatenate([before, np.arange(len(self))]), kind="stable")
        return Readings.joined([others, self])[order]

    def by_layout(self) -> Iterator[tuple[Layout, Integers]]:
        for place in np.flatnonzero(np.bincount(self.layout + 1)[1:]):
            yield self.layouts[place], np.flatnonzero(self.layout == place)

    def sources(self) -> Iterator[Source]:
        return map(Source, *(column.tolist() for column in (self.topic, self.partition, self.offset, self.index)))

    def originals(self) -> Iterator[bytes]:
        makers: list[Callable[[int], bytes]] = self.original.tolist()
        return (make(row) for make, row in zip(makers, self.original_row.tolist(), strict=True))


_COLUMNS = [field.name for field in fields(Readings)][1:]
_BLANKS: dict[str, tuple[type, object]] = {
    **dict.fromkeys(("kind", "partition", "offset", "index", "original_row"), (np.int64, 0)),
    **dict.fromkeys(("sensor", "serial", "channel", "family", "site", "topic", "original"), (object, None)),
    **dict.fromkeys(("time", "y_variance"), (np.float64, 0.0)),
    "layout": (np.int64, -1),
    "y": (np.float64, np.nan),
}
