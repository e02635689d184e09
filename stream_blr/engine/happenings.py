"""What a stage tells the audit of: anything that befalls a calibration, other than a step of the model.

The audit comes last, when a calibration may have changed again. So a happening holds a copy of the state that it left.
"""

from typing import NamedTuple

from stream_blr.engine.models import Regression
from stream_blr.events.readings import Source
from stream_blr.formats.times import to_datetime
from stream_blr.model.contract import Floats
from stream_blr.outputs.audit import Cause, OfferedPair


class FrozenCalibration(NamedTuple):
    regression: Regression
    state: Floats
    is_current: bool = True  # If not, it has yet to take in a revision.


class Happening(NamedTuple):
    position: float
    sensor: str
    cause: Cause
    outcome: str | None = None
    after: FrozenCalibration | None = None  # None if the calibration is as it was
    time: float | None = None  # of the reading that caused it, if one did
    pair: OfferedPair | None = None


def unused_pair(position: float, sensor: str, reason: str, time: float, y: float, source: Source) -> Happening:
    """Describe a reference that is set aside before it reaches the model."""
    return Happening(position, sensor, "pair", reason, pair=OfferedPair(to_datetime(time), y, source=source))
