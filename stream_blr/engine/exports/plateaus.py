"""The part of a sensor's activity that an export carries: its plateaus, where pairs have shown that x may stand still.

Without it, an imported sensor would be flagged as stuck at values that are normal for it. The rest of the activity
describes the latest readings, and starts from zero after an import.
"""

import numpy as np

from stream_blr.engine.models import Regression
from stream_blr.engine.state.keys import key_for
from stream_blr.engine.state.record_types import ActivityRecord, as_bytes
from stream_blr.engine.state.stored_numbers import read_activities
from stream_blr.model.activity import LEVEL, PLATEAUS
from stream_blr.model.contract import ACTIVITY_WIDTH


def plateaus_of(sensor: str, activity: ActivityRecord | None, regression: Regression) -> list[float] | None:
    """Return the plateaus in a stored activity, or None if there are none. Raise DamagedRecord if it is unsound."""
    if activity is None:
        return None
    (numbers,) = read_activities(key_for("watch", sensor), [activity], regression)
    plateaus: list[float] = numbers[PLATEAUS:LEVEL].tolist()
    return plateaus if any(plateaus) else None


def activity_with(plateaus: list[float]) -> ActivityRecord:
    """Return the activity of a sensor that has these plateaus, and has had no reading yet."""
    return ActivityRecord(as_bytes(np.concatenate([np.zeros(PLATEAUS), plateaus, np.zeros(ACTIVITY_WIDTH - LEVEL)])))
