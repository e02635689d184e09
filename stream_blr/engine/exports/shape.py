"""The layout of the JSON that `export` and `inspect --json` write, and that `import` reads.

Users keep exports as backups, so this is a released format. A field keeps its name and its place, and a new one has a
default. A number that is unknown or not finite is None.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from stream_blr.model.recent import SAMPLES
from stream_blr.records import EarlierInput


class Coefficient(Struct):
    value: float | None
    std: float | None


class ExportedHistory(Struct):
    """A sensor's latest pairs. Learning them from `base` gives the calibration's state."""

    base: list[float]  # the state from before the pairs
    pairs: list[list[float]]  # time, y, its variance, whether it is a period's, and the model's terms


class ExportedSamples(Struct):
    """A few of a sensor's recent readings, for which its due date is worked out."""

    taken: Annotated[int, Meta(ge=1, le=2**53)]  # how many there have been in all, which says which is replaced next
    terms: Annotated[list[list[float]], Meta(min_length=SAMPLES, max_length=SAMPLES)]  # the model's terms at each


class Calibration(Struct, omit_defaults=True):
    """One sensor's calibration in one channel."""

    sensor: str
    model: dict[str, Any]  # the settings that it was learned with
    x_shape: Literal["number", "list", "object"]
    features: tuple[str, ...]
    serial: str | None
    n: int  # how many pairs it has learned
    coefficients: dict[str, Coefficient] | None  # the lasting calibration; None while it warms up
    noise_std: float | None
    last_learned: datetime | None
    recent_coverage: float | None
    recent_rmse: float | None
    correction: dict[str, float | None] | None = None  # what the latest pairs add to each coefficient; it fades
    delay: dict[str, str] = {}  # the `input.delay` that it was learned with
    channel: str | None = None
    unit: str | None = None
    family: str | None = None
    site: str | None = None
    retracted: list[tuple[datetime, datetime]] = []
    # With `input.mode.serviced`: the latest services, and from when the days count until the first of them.
    services: list[datetime] = []
    first_reading: datetime | None = None
    # Only `inspect` fills this in, since it depends on the present time.
    reference_age_seconds: float | None = None
    # Only `export` fills these in. An import is made from them, and derives the numbers above anew.
    state: list[float] | None = None
    plateaus: list[float] | None = field(default=None, name="rests")  # see `model/activity.py`
    history: ExportedHistory | None = None
    samples: ExportedSamples | None = field(default=None, name="recent_readings")  # only with `output.tolerance`


class Export(Struct, omit_defaults=True):
    """A whole export file."""

    format: int
    calibrations: list[Calibration]
    input: EarlierInput | None = None  # only in an export from Kafka
