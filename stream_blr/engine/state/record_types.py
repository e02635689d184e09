"""The content of each kind of record that the engine stores.

These shapes are a released format, and most are stored by position. So a field is never removed or moved, and a new
one goes last and has a default. Wherever a field is `bytes`, it holds little-endian float64 numbers.
"""

from typing import Annotated

from msgspec import Meta, Struct, field

from stream_blr.engine.models import LearningRules
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.services import ServiceRecord
from stream_blr.events.periods import Span
from stream_blr.events.readings import Layout, Source
from stream_blr.model.contract import Floats

# A number that is safe to compute with. NaN and infinity fail the check.
Bounded = Annotated[float, Meta(ge=-1e200, le=1e200)]


def as_bytes(numbers: Floats) -> bytes:
    return numbers.astype("<f8", copy=False).tobytes()


class SensorRecord(Struct, array_like=True, gc=False):
    """`sensor:NAME`: a calibration."""

    layout: Layout
    state: bytes
    serial: str | None = None
    learned_until: float | None = None  # An imported calibration holds the pairs up to this time.
    state_before_period: bytes | None = None
    family: str | None = None
    site: str | None = None  # where its latest pair was learned


class RecentPairs(Struct, array_like=True, gc=False):
    """The pairs that a sensor has learned since its `sensor` record was written. See `recent_pairs.py`."""

    numbers: bytes
    rules: LearningRules
    after: int  # the CRC-32 of the stored state that they follow


class ActivityRecord(Struct, array_like=True, gc=False):
    """`watch:NAME`: the few numbers that every reading changes, kept apart from the state so that they cost little."""

    numbers: bytes
    recent: bytes = b""  # as `model/recent.py` lays it out; in an import, at most the samples
    last_check: bytes = b""  # the `SCORED_COLUMNS` of its latest reference that had a prediction, if it has had one
    recent_pairs: RecentPairs | None = None


class HistoryRecord(Struct, array_like=True, gc=False):
    """`history:NAME`: where a sensor's history starts."""

    base: bytes  # the state from before the pairs
    pairs: bytes = b""  # only in an import: otherwise each has a record of its own
    is_behind: bool = False  # whether the sensor's stored state has yet to take in revisions of the pairs


class PairRecord(Struct, array_like=True, gc=False):
    """`pair:N:NAME`: one pair of a history."""

    numbers: bytes  # time, y, its variance, whether it is a period's, and the model's terms


class Retracted(Struct, array_like=True):
    """`retracted:NAME`: the stretches of time whose pairs are taken back."""

    spans: list[Span]


class StationRecord(Struct, array_like=True, gc=False):
    """`station:NAME`: a unit's recent residuals, by which the network corrects the units at other sites."""

    family: str | None
    site: str
    heard: Bounded  # the latest time of any residual that it has given
    times: bytes
    residuals: bytes
    doubted: bytes  # a single byte for each


class ClockRecord(Struct, array_like=True, gc=False):
    """`clock:NAME` and `tag-clock:NAME`: a sensor's time, as `model/timing/stamps.py` lays it out."""

    numbers: bytes
    recent_prints: bytes  # little-endian uint32


class FleetTimeRecord(Struct, array_like=True, gc=False):
    """`fleet-time:`: how far a partition's sensors have come, as `model/timing/fleet_time.py` lays it out.

    `tag-time:` has the same of its tags, and then the time of the front: see `model/tag_windows/overtaking.py`.
    """

    numbers: bytes


class Reference(Struct, array_like=True, gc=False):
    """`waiting:N:NAME`: a reference that waits for its readings. Once it is paired, its period holds it."""

    time: Bounded  # of its pair: the middle of its period, or when the sample was taken
    y: Bounded
    variance: Annotated[float, Meta(ge=0, le=1e200)]
    source: Source
    reading: float | None = None  # the time of the reading that a sample is paired with


class Period(Struct, array_like=True, gc=False, eq=False):
    """`readings:N:NAME` and `mean-period@SECONDS:N:NAME`: one sensor's period. See `engine/timelines`."""

    number: int
    start: Bounded
    end: Bounded
    context: bytes  # what the periods before it hand on
    held: bytes = b""  # the row of a value that is held into it
    rows: bytearray = field(default_factory=bytearray)
    width: Annotated[int, Meta(ge=1)] = 1  # of a row
    tidy_bytes: Annotated[int, Meta(ge=0)] = 0  # The rows after these are as they came.
    is_open: bool = False
    is_finished: bool = False
    is_loose: bool = False
    is_mirrored: bool = False  # whether its rows are laid out backwards in time
    has_room: bool = True  # for a missing reading, when it last closed
    digest: int = 0  # of its summary then; 0 if it has not closed
    # For a mean.
    flags: int = 0
    held_flags: int = 0
    revision: int = 0  # of its next publication
    # For the join.
    layout: Layout | None = None
    site: str | None = None
    is_complete: bool = False  # whether it may be paired
    paired: list[Reference] = []


class TimelineHead(Struct, array_like=True, gc=False):
    """`timeline:NAME` and `means@SECONDS:NAME`: where a sensor stands among its periods."""

    current: int | None = None  # the number of the period of its last reading
    latest: int | None = None  # and of its latest period with readings
    time: Bounded = 0.0  # when it was last heard, by its own clock
    settled: Bounded = -1e200  # the time that it had surely reached then
    heard: Bounded | None = None  # the fleet's seconds then
    wake_at: float = 0.0  # the fleet's seconds at which it is looked at, unless it is heard first
    next_context: bytes = b""  # what its latest closed period has handed on
    past: list[Span] = []  # the time of the finished periods that have been let go
    # For means: the next revision of each period that a wrong clock has had published.
    revisions: dict[int, int] = {}
    # For the join.
    last_paired: Bounded | None = None
    serial: str | None = None
    family: str | None = None


class Imported(Struct):
    """A whole calibration on its way from an export to the partition that sees its sensor."""

    meaning: Meaning  # of the deployment that imported it
    record: SensorRecord
    activity: ActivityRecord | None = field(default=None, name="watch")
    history: HistoryRecord | None = None
    retracted: list[Span] = []
    services: ServiceRecord | None = None
