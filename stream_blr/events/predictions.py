"""The batch that comes back up, and the records that are published for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntFlag
from functools import cache, lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from stream_blr.events.readings import Layout, Mask, Readings, Selection, Source
from stream_blr.formats.times import to_datetimes
from stream_blr.model.contract import Estimates, Flag, Floats

_PUBLISHED = Estimates._fields.index("flags") + 1


class EngineFlag(IntFlag):
    """Continues the model's flags."""

    ALREADY_LEARNED = 1 << 16
    HIDDEN = 1 << 17
    LATE = 1 << 18
    RETRACTED = 1 << 19
    INCOMPLETE = 1 << 20  # of a period's mean


# A y with any of these flags was not learned.
UNLEARNED = Flag.REFUSED | EngineFlag.ALREADY_LEARNED | EngineFlag.HIDDEN | EngineFlag.LATE | EngineFlag.RETRACTED


@cache
def flag_names(bits: int) -> tuple[str, ...]:
    return tuple(str(flag.name).lower() for flag in (*Flag, *EngineFlag) if bits & flag)


class Record(msgspec.Struct, gc=False):
    """A y or an estimate that does not exist is NaN here, and null in JSON."""

    model: str
    sensor: str
    time: datetime
    x: Any
    y: float
    mean: float
    epistemic_variance: float
    aleatoric_variance: float
    std: float
    lower: float
    upper: float
    n: int
    reference_age_seconds: float
    flags: tuple[str, ...]
    source: Source


class ChannelRecord(Record, gc=False):
    channel: str


class PeriodMean(msgspec.Struct, gc=False):
    model: str
    sensor: str
    period: str
    start: datetime
    end: datetime
    mean: float
    epistemic_variance: float
    aleatoric_variance: float
    std: float
    lower: float
    upper: float
    count: int
    completeness: float
    flags: tuple[str, ...]
    channel: str | msgspec.UnsetType = msgspec.UNSET


@dataclass(frozen=True, eq=False)
class Predictions:
    readings: Readings
    estimates: Estimates

    def __len__(self) -> int:
        return len(self.readings)

    def __getitem__(self, rows: Selection) -> "Predictions":
        return Predictions(self.readings[rows], Estimates._make(column[rows] for column in self.estimates))

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        if len(parts) == 1:
            return parts[0]
        estimates = Estimates._make(map(np.concatenate, zip(*(part.estimates for part in parts), strict=True)))
        return cls(Readings.joined(part.readings for part in parts), estimates)

    @property
    def is_learned(self) -> Mask:
        return ~np.isnan(self.readings.y) & ~self.flagged(UNLEARNED)

    def clipped(self, lowest: float, highest: float) -> "Predictions":
        values = {name: getattr(self.estimates, name).clip(lowest, highest) for name in ("mean", "lower", "upper")}
        return Predictions(self.readings, self.estimates._replace(**values))

    def flagged(self, flags: int) -> Mask:
        is_flagged: Mask = self.estimates.flags & int(flags) != 0
        return is_flagged

    def records(self, model: str) -> list[Record]:
        # Column by column, so that no Python code runs per event.
        readings, xs = self.readings, np.empty(len(self), object)
        for layout, rows in readings.by_layout():
            xs[rows] = np.fromiter(_echo(layout, readings.x[rows]), object, len(rows))
        *numbers, age, pairs, flags = (column.tolist() for column in self.estimates[:_PUBLISHED])
        given = readings.sensor.tolist(), to_datetimes(readings.time), xs.tolist(), readings.y.tolist()
        columns = repeat(model), *given, *numbers, pairs, age, map(flag_names, flags), readings.sources()
        if len(self) and readings.channel[0]:
            return list(map(ChannelRecord, *columns, readings.channel.tolist()))
        return list(map(Record, *columns))


def _echo(layout: Layout, x: Floats) -> Iterable[Any]:
    """x in the shape that it came in."""
    columns: list[list[float]] = x.T[: len(layout.names)].tolist()
    if layout.shape != "object":
        return zip(*columns, strict=True) if layout.shape == "list" else columns[0]
    if len(x) >= _WORTH_A_STRUCT and (kind := _struct_for(layout.names)):
        return map(kind, *columns)
    return map(dict, map(zip, repeat(layout.names), zip(*columns, strict=True)))


_WORTH_A_STRUCT = 32


@lru_cache(64)
def _struct_for(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    """Gives the same JSON as a dict, and is several times quicker to make."""
    fields = {f"field{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Features", list(fields), rename=fields, gc=False)
    except ValueError:  # a name that JSON must escape
        return None
