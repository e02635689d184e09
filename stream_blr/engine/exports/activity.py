"""The parts of a sensor's activity that an export carries: its plateaus, and the samples of its readings.

Without the plateaus, an imported sensor would be flagged as stuck at values that are normal for it. Without the
samples, its due date would rest on its first few readings. The rest of the activity describes the latest readings, and
starts from zero after an import.
"""

from itertools import chain

import numpy as np

from stream_blr.engine.exports.shape import Calibration, ExportedSamples
from stream_blr.engine.models import Regression
from stream_blr.engine.state.keys import key_for
from stream_blr.engine.state.record_types import ActivityRecord, as_bytes
from stream_blr.engine.state.stored_numbers import read_activities, read_recent
from stream_blr.migrations import migrate_plateaus
from stream_blr.model.activity import LEVEL, PLATEAUS
from stream_blr.model.contract import ACTIVITY_WIDTH
from stream_blr.model.recent import RECENT_FIELDS, RECENT_WIDTH, SAMPLES

_SAMPLES_TAKEN = RECENT_FIELDS.index("samples")


def plateaus_of(sensor: str, activity: ActivityRecord | None, regression: Regression) -> list[float] | None:
    """Return the plateaus in a stored activity, or None if there are none. Raise DamagedRecord if it is unsound."""
    if activity is None:
        return None
    (numbers,) = read_activities(key_for("watch", sensor), [activity], regression)
    plateaus: list[float] = numbers[PLATEAUS:LEVEL].tolist()
    return plateaus if any(plateaus) else None


def samples_of(sensor: str, activity: ActivityRecord | None, regression: Regression) -> ExportedSamples | None:
    """Return the samples in a stored activity, or None if there are none. Raise DamagedRecord if it is unsound."""
    if activity is None:
        return None
    (recent,) = read_recent(key_for("watch", sensor), [activity], RECENT_WIDTH + SAMPLES * len(regression.terms))
    taken = int(recent[_SAMPLES_TAKEN])
    return ExportedSamples(taken, recent[RECENT_WIDTH:].reshape(SAMPLES, -1).tolist()) if taken > 0 else None


def activity_of(calibration: Calibration) -> ActivityRecord | None:
    """Return the activity of an imported sensor that has had no reading yet, or None if it is blank."""
    if not (calibration.plateaus or calibration.samples):
        return None
    plateaus = migrate_plateaus(calibration.plateaus or [0.0] * (LEVEL - PLATEAUS))
    numbers = np.concatenate([np.zeros(PLATEAUS), plateaus, np.zeros(ACTIVITY_WIDTH - LEVEL)])
    activity = ActivityRecord(as_bytes(numbers))
    if samples := calibration.samples:
        recent = np.array([*np.zeros(RECENT_WIDTH), *chain.from_iterable(samples.terms)])
        recent[_SAMPLES_TAKEN] = samples.taken
        activity.recent = as_bytes(recent)
    return activity
