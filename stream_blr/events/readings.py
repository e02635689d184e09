"""The four kinds of row that go down to the model, each a table of its own.

- `Readings` come from sensors, and each gets a prediction or a rejection.
- `References` come from a reference instrument, apart from the readings.
- `Pairs` are what the engine makes of the two: a period's mean x with that period's reference.
- `Revisions` change pairs that are learned already, or put one in among them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct

from stream_blr.events.flags import UNLEARNED
from stream_blr.events.rows import Mask, Objects, Rows, Selection, column, each_of, selected
from stream_blr.model.contract import Floats, Integers


class Layout(NamedTuple):
    """A set of features, and the shape in which x brings them. Names are sorted, so their order never matters."""

    shape: Literal["number", "list", "object"]
    names: tuple[str, ...]


class Source(Struct, frozen=True, gc=False):
    """Where an event came from: its message or row, and its place in a message that holds several."""

    topic: str
    partition: int
    offset: int
    index: int = 0


def list_names(field: str, count: int) -> tuple[str, ...]:
    """Name the features of an x that is a list: x[0], x[1] and so on."""
    return tuple(f"{field}[{index}]" for index in range(count))


def padded(rows: Sequence[Sequence[float]]) -> Floats:
    """Make a matrix of rows that may differ in length, with zeros after the shorter ones."""
    width = max(map(len, rows), default=0)
    return np.array([row if len(row) == width else [*row, *[0.0] * (width - len(row))] for row in rows], ndmin=2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Received(Rows):
    """Rows that were read from a topic, a file or a frame."""

    topic: Objects = column(object, None)
    partition: Integers = column(np.int64, 0)
    offset: Integers = column(np.int64, 0)
    index: Integers = column(np.int64, 0)
    # Only a rejection needs the event's own bytes, so they are made on demand: original[i](original_row[i]).
    original: Objects = column(object, None)
    original_row: Integers = column(np.int64, 0)

    def sources(self) -> Iterator[Source]:
        """Give each row's source."""
        return map(Source, *map(each_of, (self.topic, self.partition, self.offset, self.index)))

    def originals(self) -> Iterator[bytes]:
        """Give each row's event as it was sent."""
        makers: list[Callable[[int], bytes]] = self.original.tolist()
        return (make(row) for make, row in zip(makers, self.original_row.tolist(), strict=True))

    def without_originals(self) -> Self:
        """Let go of the input's bytes, so that the rows can be kept for long or written to a file."""
        return self.with_columns(original=np.empty(len(self), object))


@dataclass(frozen=True, eq=False, kw_only=True)
class Steps(Rows):
    """Rows that have an x, so that the model can take a step on each: predict it, and then learn its y."""

    is_mean: ClassVar[bool]  # whether a row is the mean of a period, whose x already holds the model's terms

    layouts: tuple[Layout, ...]
    x: Floats  # a row for each step, as wide as the widest layout
    layout: Integers = column(np.int64, 0)  # a place in `layouts`
    serial: Objects = column(object, None)
    family: Objects = column(object, None)
    site: Objects = column(object, None)
    # The engine's stages fill in these two.
    flags: Integers = column(np.int64, 0)  # of `EngineFlag`
    state_row: Integers = column(np.int64, -1)  # which of its layout's model states the step uses

    def by_layout(self) -> Iterator[tuple[Layout, Integers]]:
        """Give each layout that occurs, with its rows."""
        if len(self.layouts) == 1 and len(self):
            yield self.layouts[0], np.arange(len(self))
            return
        for place in np.flatnonzero(np.bincount(self.layout)) if len(self) else ():
            yield self.layouts[place], np.flatnonzero(self.layout == place)

    def flagged(self, flags: int) -> Mask:
        """Say which rows have any of these flags."""
        is_flagged: Mask = self.flags & int(flags) != 0
        return is_flagged

    @cached_property
    def teaches(self) -> Mask:
        """Which rows have a y that no stage so far has kept from being learned."""
        return ~np.isnan(self.y) & ~self.flagged(UNLEARNED)

    def with_flag(self, flag: int, rows: Mask | Sequence[int]) -> Self:
        """Return the same rows, with a flag added to some."""
        flags = self.flags.copy()
        flags[rows] |= int(flag)
        return self.with_columns(flags=flags)

    @classmethod
    def _other_fields(cls, size: int, **given: Any) -> dict[str, Any]:
        x = given["x"] if size and "x" in given else np.zeros((size, 0))
        return given | {"layouts": tuple(given.get("layouts", ())), "x": x}

    @classmethod
    def _joined_fields(cls, parts: list[Self]) -> dict[str, Any]:
        joined = super()._joined_fields(parts)
        x = np.zeros((len(joined["time"]), max(part.x.shape[1] for part in parts)))
        places: dict[Layout, int] = {}
        start = 0
        for part in parts:
            rows = slice(start, start + len(part))
            renumbered = np.array([places.setdefault(layout, len(places)) for layout in part.layouts])
            joined["layout"][rows] = renumbered[part.layout]
            x[rows, : part.x.shape[1]] = part.x
            start = rows.stop
        return joined | {"layouts": tuple(places), "x": x}

    def _selected_fields(self, rows: Selection) -> dict[str, Any]:
        return super()._selected_fields(rows) | {"layouts": self.layouts, "x": selected(self.x, rows)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Readings(Steps, Received):
    """What sensors measured. A reading may bring its own reference value as y."""

    is_mean = False

    # The time as it is published. Where a clock is wrong, `time` becomes the best guess at the true one.
    stamp: Floats = column(np.float64, np.nan)
    is_stamped: Mask = column(np.bool_, True)  # If not, the time is the message's, or the number of a row.
    carried: Objects = column(object, None)  # with `input.carry`, a dict of those fields as text
    quantity: Objects = column(object, None)  # If it has one, the row is only a tag: see `tags.py`.
    # The clock stage fills in these. `model/timing` explains them.
    settled_time: Floats = column(np.float64, 0.0)
    fleet_time: Floats = column(np.float64, 0.0)
    fleet_seconds: Floats = column(np.float64, 0.0)
    patience: Floats = column(np.float64, 0.0)
    days_since_service: Floats = column(np.float64, 0.0)  # with `input.mode.serviced`
    fingerprint: Integers = column(np.int64, 0)  # only with a state file: see `engine/stages/earlier_runs.py`

    @classmethod
    def of(cls, size: int, **given: Any) -> Self:
        return super().of(size, **{"stamp": given.get("time", 0.0)} | given)


@dataclass(frozen=True, eq=False, kw_only=True)
class References(Received):
    """The reference's y: its mean over the period that starts at `time`, or a spot sample that was taken then.

    Until they are fanned out, `sensor` is the site.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairs(Steps, Received):
    """The model's terms for one reference, whose source they have.

    They are the means over a period, whose middle is `time`, or those of the reading nearest to a spot sample.
    """

    is_mean = True


class Change(IntEnum):
    """What a revision does to the pair at its time."""

    NEW_Y = 0  # Another reference has come for it.
    NEW_X = 1  # Late readings have changed its terms.
    INSERT = 2  # It is new, and belongs before pairs that are learned already.
    WITHDRAW = 3  # It should not have been made.
    DEPARTURE = 4  # No one pair changes: the sensor has gone, so nothing more can come for any of them.


@dataclass(frozen=True, eq=False, kw_only=True)
class Revisions(Pairs):
    """Changes to the pairs of a sensor's history. Only the columns that the change needs are filled in."""

    change: Integers = column(np.int64, Change.NEW_Y)


class Events(NamedTuple):
    """What the engine takes: readings and references, whose positions say in which order they came."""

    readings: Readings
    references: References

    @classmethod
    def of_readings(cls, readings: Readings) -> "Events":
        return cls.interleaved(readings, _NO_REFERENCES, [])

    @classmethod
    def of_references(cls, references: References) -> "Events":
        return cls.interleaved(_NO_READINGS, references, [0] * len(references))

    @classmethod
    def interleaved(cls, readings: Readings, references: References, before: Sequence[int] | Integers) -> "Events":
        """Put each reference just before the reading whose row `before` names, or last if there is no such row."""
        order = np.argsort(before, kind="stable")
        reference_positions = np.array(before, np.int64)[order] + np.arange(len(references))
        reading_positions = np.delete(np.arange(float(len(readings) + len(references))), reference_positions)
        return cls(
            readings.with_columns(position=reading_positions),
            references[order].with_columns(position=reference_positions.astype(np.float64)),
        )

    @property
    def size(self) -> int:
        return len(self.readings) + len(self.references)


_NO_READINGS, _NO_REFERENCES = Readings.of(0), References.of(0)
NO_EVENTS = Events(_NO_READINGS, _NO_REFERENCES)
