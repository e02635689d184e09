"""The engine's records and their keys. These shapes are a released format: add optional fields only."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from stream_blr.events.readings import Layout
from stream_blr.records import DamagedRecord

MEANING_KEY = b"meaning"

Kind = Literal["sensor", "join", "period", "reference"]
Bounded = Annotated[float, Meta(ge=-1e200, le=1e200)]


class SensorRecord(Struct, array_like=True, gc=False):
    layout: Layout
    state: bytes  # little-endian float64
    serial: str | None = None
    learned_until: float | None = None
    state_before_period: bytes | None = None


class Period(Struct, array_like=True, frozen=True):
    """The sums of a sensor's design columns over one reference period."""

    number: int
    layout: Layout
    readings: Annotated[int, Meta(ge=1)]
    sums: list[Bounded]


class ReferenceValue(Struct, array_like=True):
    y: Bounded
    variance: Annotated[float, Meta(ge=0, le=1e200)]


class JoinHead(Struct, array_like=True):
    """The part of a sensor's join that every reading changes. What waits has records of its own."""

    open: Period | None = None
    stray: Period | None = None  # readings from a clock that may be wrong
    counts: list[int] = []
    last_closed: int | None = None
    first_learned: int | None = None
    last_learned: int | None = None
    serial: str | None = None


class Key(NamedTuple):
    kind: str
    period: int
    sensor: str


def key_for(kind: Kind, sensor: str, period: int | None = None) -> bytes:
    return (f"{kind}:{sensor}" if period is None else f"{kind}:{period}:{sensor}").encode()


def parse_key(key: bytes) -> Key:
    try:
        kind, rest = key.decode().split(":", 1)
        if kind in ("period", "reference"):
            period, sensor = rest.split(":", 1)
            return Key(kind, int(period), sensor)
        if kind in ("sensor", "join"):
            return Key(kind, 0, rest)
    except ValueError:
        pass
    raise DamagedRecord(key, "its key is unknown")


def is_from_readings(key: bytes, sensor: str) -> bool:
    """Whether a reset of the sensor removes this record. Its site's references still hold."""
    try:
        parsed = parse_key(key)
    except DamagedRecord:
        return False
    return parsed.sensor == sensor and parsed.kind != "reference"
