"""What goes into the engine and what comes out."""

from base64 import b64encode
from datetime import datetime
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import Struct

from stream_blr.errors import Unusable

MAX_NAME_BYTES = 256
KEPT_BYTES = 2**16  # of a rejected event

# Offset, key, value, and the transport's own time in milliseconds.
Message = tuple[int, bytes | None, bytes | None, int]


class Source(Struct, frozen=True, gc=False):
    topic: str
    partition: int
    offset: int
    index: int = 0


class Layout(NamedTuple):
    """A set of features. Names are sorted, so the order of an object's fields never matters."""

    shape: Literal["number", "list", "object"]
    names: tuple[str, ...]


def list_names(field: str, count: int) -> tuple[str, ...]:
    return tuple(f"{field}[{index}]" for index in range(count))


class Reading(Struct, gc=False, array_like=True, tag="reading/1"):
    sensor: str
    time: float
    layout: Layout
    values: tuple[float, ...]
    y: float | None
    serial: str | None
    source: Source
    original: bytes


class Reference(Struct, gc=False, array_like=True, tag="reference/1"):
    """A reference's mean over one period, addressed to one sensor."""

    sensor: str
    start: float
    y: float
    variance: float


Event = Reading | Reference


class Prediction(Struct, gc=False):
    """An estimate that does not exist yet is NaN here, and null in JSON."""

    model: str
    sensor: str
    time: datetime
    x: float | tuple[float, ...] | dict[str, float] | Struct
    y: float | None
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


class Rejection(Struct, gc=False):
    source: Source
    sensor: str | None
    reason: str
    message: str
    value_base64: str
    truncated: bool

    @classmethod
    def of(cls, problem: Unusable, source: Source, sensor: str | None, original: bytes | None) -> "Rejection":
        original = original or b""
        kept = b64encode(original[:KEPT_BYTES]).decode()
        return cls(source, sensor, problem.reason, str(problem), kept, len(original) > KEPT_BYTES)


REASONS = (
    "bad_row",
    "bad_time",
    "bad_value",
    "empty",
    "features_changed",
    "invalid_json",
    "late_reading",
    "misaligned_reference",
    "missing_field",
    "name_too_long",
    "out_of_range",
    "state_full",
    "too_deep",
    "too_large",
    "too_many_features",
    "unkeyed",
    "unknown_feature",
)


class Decoded(NamedTuple):
    events: list[Event]
    rejections: list[Rejection]
    filtered: int

    @classmethod
    def joined(cls, parts: list["Decoded"]) -> "Decoded":
        events = list(chain.from_iterable(part.events for part in parts))
        rejections = list(chain.from_iterable(part.rejections for part in parts))
        return cls(events, rejections, sum(part.filtered for part in parts))


def brief(names: tuple[str, ...]) -> str:
    """Users' names, short enough for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:8])
    return shown + (f" and {len(names) - 8} more" if len(names) > 8 else "")
