"""Reads a model's rows of numbers from stored bytes.

Compiled code checks no bounds, so nothing from outside reaches it before it has passed these checks.
"""

from contextlib import suppress

import numpy as np

from stream_blr.engine.models import Regression
from stream_blr.engine.state.cohort import SCORED_COLUMNS
from stream_blr.engine.state.record_types import ActivityRecord
from stream_blr.migrations import migrate_activity, migrate_row
from stream_blr.model.contract import Floats
from stream_blr.model.recent import JUDGED_READINGS, RECENT_FIELDS, RECENT_WIDTH, SAMPLES
from stream_blr.records import DamagedRecord


def read_states(key: bytes, raws: list[bytes], regression: Regression) -> Floats:
    """Return a row for each stored state. One of an earlier format, which is known by its length, is migrated."""
    with suppress(ValueError):
        states = _as_matrix(raws)
        if states.shape[1] != regression.model.width:
            states = np.array([migrate_row(regression.kind, len(regression.terms), row) for row in states.copy()])
        if regression.model.is_valid(states):
            return states
    raise DamagedRecord(key, "its numbers are not a state of this model")


def read_state(key: bytes, raw: bytes, regression: Regression) -> Floats:
    """Return one stored state, as an array that may be changed."""
    state: Floats = read_states(key, [raw], regression)[0].astype(np.float64)
    return state


def read_activities(key: bytes, activities: list[ActivityRecord], regression: Regression) -> Floats:
    """Return a row for each stored activity. One of format 1 or 2 is known by its length, and is migrated."""
    with suppress(ValueError):
        numbers = _as_matrix([migrate_activity(activity.numbers) for activity in activities])
        if regression.model.is_valid_activity(numbers):
            return numbers
    raise DamagedRecord(key, "its numbers are not an activity of this model")


def read_recent(key: bytes, activities: list[ActivityRecord], width: int) -> Floats:
    """Return a row of this width for each record of recent readings. One that is missing is blank.

    Samples are kept only with a tolerance, which may have come or gone since. Then the row starts without any.
    """
    stored = [activity.recent for activity in activities]
    if any(size < 0 or size % (8 * SAMPLES) for size in {len(each) - 8 * RECENT_WIDTH for each in stored if each}):
        raise DamagedRecord(key, "its recent readings have the wrong length")
    fits = np.array([len(each) == 8 * width for each in stored])
    fitted = [each if len(each) == 8 * width else each[: 8 * RECENT_WIDTH].ljust(8 * width, b"\0") for each in stored]
    numbers = _as_matrix(fitted).copy()
    numbers[~fits, RECENT_FIELDS.index("samples")] = 0.0
    off_bits = numbers[:, RECENT_FIELDS.index("off_bits")]
    if not (np.isfinite(numbers).all() and ((off_bits >= 0) & (off_bits < 2**JUDGED_READINGS)).all()):
        raise DamagedRecord(key, "its numbers are not those of recent readings")
    return numbers


def read_last_checks(key: bytes, activities: list[ActivityRecord]) -> Floats:
    """Return a row of `SCORED_COLUMNS` for each record, which is NaN if no reference has met a prediction yet."""
    blank = np.full(len(SCORED_COLUMNS), np.nan, "<f8").tobytes()
    stored = [activity.last_check or blank for activity in activities]
    if any(len(each) != len(blank) for each in stored):
        raise DamagedRecord(key, "its last check has the wrong length")
    return _as_matrix(stored)


def _as_matrix(rows: list[bytes]) -> Floats:
    """Raise ValueError unless all rows have one length."""
    (size,) = set(map(len, rows))
    return np.frombuffer(b"".join(rows), "<f8").reshape(len(rows), size // 8)
