"""The fields of an audit record. docs/audit.md explains each, and `table.py` says where the records go.

Every record holds one equation under an id of its own, and a prediction names the record that it was worked out from:

    mean = Σ coefficient · term + network, kept within bounds
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Struct

from stream_blr.outputs import fields

Cause = Literal["pair", "start", "restart", "revision", "reset", "import", "service", "estimate", "hindsight"]


class Coefficient(Struct, gc=False):
    value: float | None  # Only one that is too large for a float is None.
    std: float | None


class OfferedPair(Struct, gc=False, omit_defaults=True):
    """A reference, with what it was paired with. What is not known of it is left out."""

    time: datetime
    y: float | None = None
    uncertainty: float | None = None  # of y, as a standard deviation
    terms: dict[str, float | None] | None = None
    predicted: float | None = None  # before y was learned
    predicted_by: str | None = None  # the id that its reading's prediction names
    flags: tuple[str, ...] = ()
    source: Any = None  # an `events.readings.Source`, which this package cannot import


class FleetPart(Struct, gc=False):
    """The fleet prior's part of an equation. The rest is the sensor's own."""

    share: float
    coefficients: dict[str, float | None]


class Workings(Struct, gc=False, omit_defaults=True):
    """How one estimate came about, where that is more than the standing equation applied to the reading's x."""

    terms: dict[str, float | None]
    mean: float  # as it is published
    correction: float = 0.0  # the part of the equation's value that the latest pairs add, and that fades
    fleet: FleetPart | None = None
    network: float = 0.0
    later_share: float = 0.0  # of the equation, which hindsight takes from the references after the reading
    out_of_order: bool = False  # If so, it is no guide to the readings around it.
    flags: tuple[str, ...] = ()


class AuditRecord(Struct, gc=False):
    """One change of a sensor's calibration, one pair that it was offered, or the workings of one estimate."""

    sensor: fields.Text
    calibration: fields.Text
    previous: fields.TextOrNone  # the id of the last change before it
    time: fields.TimeOrNone  # of its reading or, for a change, of the sensor's latest
    cause: Annotated[Cause, fields.Kind("string")]
    outcome: fields.TextOrNone
    coefficients: Annotated[dict[str, Coefficient] | None, fields.AN_OBJECT]  # afterwards
    n: fields.Count  # how many pairs they rest on
    pair: Annotated[OfferedPair | None, fields.AN_OBJECT] = None
    estimate: Annotated[Workings | None, fields.AN_OBJECT] = None
    span: Annotated[tuple[datetime, datetime] | None, fields.AN_OBJECT] = None  # that is retracted
    bounds: Annotated[tuple[float | None, float | None] | None, fields.AN_OBJECT] = None
    channel: fields.Channel = UNSET
