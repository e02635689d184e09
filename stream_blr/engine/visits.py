"""Decides which sensors need a visit, why, and in which order. `status`, /worst and the metrics all ask here.

Everything goes by event time. *Now* is the time that the fleet has reached, which a few wrong clocks cannot move, and
which a few silent sensors cannot hold back.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_blr.engine.snapshot import SENSOR_COLUMNS, Snapshot, joined_columns
from stream_blr.events.rows import Mask
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.timing.limits import DAY

# The gravest first: estimates that are likely wrong, then none at all, a lack of references, and a wrong raw value.
REASONS = ("stuck", "disputed", "silent", "overdue", "unverified", "out_of_tolerance")

# A sensor is silent after so many of its usual pauses, which lets it miss a reading.
_SILENT_PAUSES = 2.5
# A missed reading hardly lengthens a rare pause, so that only has to allow for the next one being somewhat longer.
_SILENT_RARE_PAUSES = 1.5
# One that uploads now and then has so many times its usual delay.
_SILENT_DELAYS = 1.5
# No shorter silence counts. Partitions are stored at different moments, and nobody is sent out for a few minutes.
_LEAST_SILENCE_SECONDS = 15 * 60.0

# References that have been held back for so many of their usual gaps are a dispute, even if no other line fits them.
_CONTRADICTED_GAPS = 2.5

# A sensor is out of tolerance once so many of its latest readings are.
_OFF_READINGS = 3

# A time counts as reached once this share of the sensors have reached it, and at least two.
_WITNESS_SHARE = 0.1

# Columns by name, each with a value for every sensor.
Numbers = Mapping[str, Floats]
# Those of the `SENSOR_COLUMNS` that `gather_numbers` passes on as they are.
_KEPT = (
    "last_reference_time",
    "last_pair_time",
    "first_pair_time",
    "due",
    "partition_time",
    "partition_seconds",
    "pairs",
)


class Visits(NamedTuple):
    """The verdict on one channel's sensors. Times are in seconds, and NaN where not known."""

    now: float
    reasons: dict[str, Mask]  # in the order of `REASONS`
    gravity: Integers  # 0 for a healthy sensor, and larger for graver reasons
    due: Floats  # infinite if it is beyond the forecast's horizon
    last_reading: Floats
    last_reference: Floats
    order: Integers  # the sensors' places, worst first


def gather_numbers(partitions: Iterable[Snapshot], also: Iterable[str] = ()) -> tuple[list[str], dict[str, Floats]]:
    """Return the names of one channel's sensors, from every partition, and the numbers that `plan_visits` needs.

    Each partition's `SENSOR_COLUMNS` are boiled down before the next are read, so that a large fleet takes little
    memory. `also` names more of them to keep.
    """
    names: list[str] = []
    kept = (*_KEPT, *also)
    parts = [_timeless_findings(dict.fromkeys(SENSOR_COLUMNS, np.zeros(0)), kept)]
    for snapshot in partitions:
        own_names, columns = snapshot.sensor_numbers()
        names += own_names
        parts.append(_timeless_findings(columns, kept))
        columns.clear()
    return names, joined_columns(parts)


def _timeless_findings(numbers: Numbers, kept: Iterable[str]) -> dict[str, Any]:
    """Work out all that does not depend on the fleet's time."""
    last_reference = numbers["last_reference_time"]
    is_contradicted = numbers["last_pair_time"] - last_reference > _CONTRADICTED_GAPS * numbers["pair_gap"]
    return {name: numbers[name] for name in kept} | {
        "last_reading": _last_readings(numbers),
        "patience": _patience(numbers),
        "is_stuck": numbers["stuck"] == 1,
        "is_disputed": (numbers["disputed"] == 1) | is_contradicted,
        "is_out_of_tolerance": numbers["off_readings"] >= _OFF_READINGS,
        "is_unverified": (numbers["unverified"] == 1) | np.isnan(last_reference),
    }


def plan_visits(names: list[str], numbers: Numbers, at: float | None = None) -> Visits:
    """Judge every sensor as of the fleet's time, or as it would be `at` another if no more events came.

    Graver reasons come first. Among equals it is the earliest due, the longest without a reference, and the name.
    """
    last_reading, last_reference = numbers["last_reading"], numbers["last_reference_time"]
    now = fleet_now(numbers) if at is None else at
    # Like the flag, this is as of the sensor's last reading. Unlike it, it also holds while there is no estimate.
    judged_at = np.where(np.isnan(last_reading) | (at is not None), now, last_reading)
    has_outrun_checks = judged_at - last_reference > last_reference - numbers["first_pair_time"]
    found: dict[str, Any] = {
        "stuck": numbers["is_stuck"],
        "silent": _silence(numbers, last_reading, now, at) > numbers["patience"],
        "disputed": numbers["is_disputed"],
        "out_of_tolerance": numbers["is_out_of_tolerance"],
        "overdue": numbers["due"] <= np.fmax(now, last_reference),
        "unverified": np.logical_or(numbers["is_unverified"], has_outrun_checks),
    }
    reasons = {reason: found[reason] for reason in REASONS}
    gravity = np.zeros(len(names), np.int64)
    for holds in reasons.values():
        gravity = 2 * gravity + holds
    order = np.array(names, object).argsort()
    for key in sort_keys(gravity, numbers["due"], last_reference):
        order = order[key[order].argsort(kind="stable")]
    return Visits(now, reasons, gravity, numbers["due"], last_reading, last_reference, order)


def sort_keys(gravity: Integers, due: Floats, last_reference: Floats) -> Iterator[NDArray[Any]]:
    """Give the keys that put the worst sensor first. The last counts most, as in `np.lexsort`."""
    yield np.nan_to_num(last_reference, nan=-math.inf)
    yield due
    yield -gravity


def _last_readings(numbers: Numbers) -> Floats:
    """Return the time of each sensor's last reading. Its clock knows best, but is dropped after a long silence."""
    remembered = np.where(np.isnan(numbers["last_reading"]), numbers["time"], numbers["last_reading"])
    return np.where(np.isnan(numbers["clock_reading"]), remembered, numbers["clock_reading"])


def fleet_now(numbers: Numbers) -> float:
    """Return the time that the fleet has reached, or NaN if it is empty. It is the later of two cautious answers.

    One is the latest time that enough sensors have reached. The other is the time that the partitions have counted,
    which is coarser, but goes on when nearly all sensors have left.
    """
    last_reading = numbers["last_reading"]
    times = np.where(np.isnan(last_reading), numbers["last_pair_time"], last_reading)
    times, counted = (np.sort(each[~np.isnan(each)]) for each in (times, numbers["partition_time"]))
    if not len(times):
        return math.nan
    witnesses = min(max(2, math.ceil(_WITNESS_SHARE * len(times))), len(times))
    median_counted = counted[(len(counted) - 1) // 2] if len(counted) else -math.inf
    return float(max(times[-witnesses], min(median_counted, times[-1])))


def _silence(numbers: Numbers, last_reading: Floats, now: float, at: float | None) -> Floats:
    """Return for how long each sensor has surely sent nothing.

    Imports and earlier formats do not hold the last reading. Such a sensor has been silent for as long as the others
    have been heard, or at most since its last pair.
    """
    asked_ahead = 0.0 if at is None else at - fleet_now(numbers)
    unheard = np.fmin(numbers["partition_seconds"] + asked_ahead, now - numbers["last_pair_time"])
    return np.where(np.isnan(last_reading), unheard, now - last_reading)


def _patience(numbers: Numbers) -> Floats:
    """Return for how long each sensor may send nothing before it is silent."""
    after_usual = numbers["usual_pause"] * _pauses_allowed(numbers["usual_is_rare"])
    # A gap that has come only once may be an outage. But up to a day it may as well be the first night.
    after_longest = numbers["longest_gap"] * _pauses_allowed(numbers["longest_is_rare"])
    allowed = np.maximum(after_usual, np.minimum(after_longest, _SILENT_PAUSES * DAY))
    unknown_pace = np.fmax(numbers["pair_gap"], DAY)
    for stand_in in (np.fmax(numbers["clock_gap"], numbers["longest_gap"]), unknown_pace):
        allowed = np.where(np.isnan(allowed), _SILENT_PAUSES * stand_in, allowed)
    patience: Floats = np.fmax(allowed, _SILENT_DELAYS * numbers["upload_delay"])
    return patience.clip(min=_LEAST_SILENCE_SECONDS)


def _pauses_allowed(is_rare: Floats) -> Floats:
    return np.where(is_rare == 1, _SILENT_RARE_PAUSES, _SILENT_PAUSES)
