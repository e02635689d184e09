"""Reads from the state the *signs* by which `engine/visits.py` judges a sensor, as columns. NaN means not known.

They rest on what is stored, so a running daemon and a copy of its state give the same. A calibrated sensor has its own
record of recent readings. Of any other, and of one from an import or an earlier format, only its clock can tell.

The metrics thread calls this while the loop runs, so whatever the loop may change is copied first.
"""

import math
from collections.abc import Callable
from itertools import repeat
from statistics import NormalDist

import numpy as np

from stream_blr.engine.priors import Board
from stream_blr.engine.stages.clock.clocks import Clocks
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.cohort import Cohort
from stream_blr.model import header
from stream_blr.model.clock import CADENCE, FIRST_TIME
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.due import due_times
from stream_blr.model.recent import JUDGED_READINGS, RECENT_FIELDS, RECENT_WIDTH, SAMPLES
from stream_blr.model.timing.fleet_time import FleetTime
from stream_blr.model.timing.limits import DAY
from stream_blr.model.timing.stamps import CLOCK_WIDTH, READINGS_JUDGED, Clock

CALIBRATION_SIGNS = (
    "last_reading",
    "longest_gap",
    "usual_pause",
    "longest_is_rare",  # This and the next are 1 for a gap that seldom comes.
    "usual_is_rare",
    "off_readings",  # how many of the latest were out of tolerance
    "first_pair_time",  # where the checked span starts
    "pair_gap",  # the typical time between pairs
    "due",
)
CLOCK_SIGNS = (
    "clock_reading",  # the time of the last reading
    "clock_gap",  # the longest gap that the clock knows of
    "upload_delay",  # how far the sensor has lately been behind the others
    "partition_time",  # that most sensors of its partition have reached
    "partition_seconds",  # for how long those have been reporting
)

# A forecast works on copies of so many states at a time. The loop waits for no longer than one of its steps.
_FORECAST_AT_ONCE = 2000
_SET_BITS = np.array([bits.bit_count() for bits in range(2**JUDGED_READINGS)])
# The share of a sensor's pairs that lies below each sample which stands in for a reading.
_SHARES = (np.arange(SAMPLES)[:, np.newaxis] + 1) / (SAMPLES + 1)
_NORMAL_QUANTILES = np.vectorize(NormalDist().inv_cdf)(_SHARES)

Forecast = Callable[[Cohort, Integers], Floats]


def calibration_signs(cohort: Cohort, rows: Integers, forecast: Forecast | None) -> list[Floats]:
    """Return the `CALIBRATION_SIGNS` of some rows of a cohort."""
    recent = dict(zip(RECENT_FIELDS, cohort.recent[rows, :RECENT_WIDTH].T, strict=True))
    due = np.full(len(rows), math.nan)
    if forecast:
        for start in range(0, len(rows), _FORECAST_AT_ONCE):
            due[start : start + _FORECAST_AT_ONCE] = forecast(cohort, rows[start : start + _FORECAST_AT_ONCE])
    return [
        np.where(recent["readings"] > 0, recent["last_reading"], math.nan),
        _if_positive(recent["longest_gap"]),
        _if_positive(recent["usual_pause"]),
        recent["longest_is_rare"],
        recent["usual_is_rare"],
        _SET_BITS[recent["off_bits"].astype(np.int64)],
        cohort.states[rows, FIRST_TIME],
        _if_positive(cohort.states[rows, CADENCE]),
        due,
    ]


def clock_signs(sensors: list[str], clocks: Clocks, fleet: FleetTime) -> list[Floats]:
    """Return the `CLOCK_SIGNS` of some sensors."""
    rows = np.fromiter(map(clocks.entries.get, sensors, repeat(-1)), np.int64, len(sensors))
    numbers = np.full((len(rows), CLOCK_WIDTH), math.nan)
    numbers[rows >= 0] = clocks.numbers[rows[rows >= 0]]
    numbers[numbers[:, READINGS_JUDGED] == 0] = math.nan
    clock = dict(zip(Clock.__annotations__, numbers.T, strict=True))
    # A sensor whose stamps are wrong just now is not silent. It was heard at the others' time, which is counted
    # in beats of some hours, so it is also given the patience of one that uploads daily.
    is_wrong = clock["rival_support"] > 0
    last_heard = np.where(is_wrong, fleet.time - (fleet.seconds - clock["heard"]), math.nan)
    longest_gap = np.fmax(clock["longest_gap"], clock["landing"] - clock["left"])
    return [
        np.fmax(clock["latest"], last_heard),
        _if_positive(longest_gap),
        np.maximum(clock["absence"], is_wrong * DAY),
        np.full(len(rows), fleet.time if fleet.seconds else math.nan),
        np.full(len(rows), fleet.seconds),
    ]


def forecaster(calibrations: Calibrations, board: Board, tolerance: float) -> Forecast:
    """Return a function that says when each of some rows is due for a reference."""

    def forecast(cohort: Cohort, rows: Integers) -> Floats:
        states, activities = cohort.states[rows], cohort.activities[rows]
        if not cohort.model.is_valid(states):  # One was copied in the middle of a step, and is whole by now.
            states = cohort.states[rows]
            if not cohort.model.is_valid(states):
                return np.full(len(rows), math.nan)
        priors = {family: prior for (terms, family), prior in board.priors.items() if terms == cohort.regression.terms}
        packed = prior_rows = None
        if priors:
            places = {family: place for place, family in enumerate(priors)}
            owners = map(calibrations.entries.get, cohort.owners[rows])
            prior_rows = np.array([places.get(each.family, -1) if each else -1 for each in owners])
            packed = np.array([prior.numbers.packed for prior in priors.values()])
        samples = _samples(cohort, rows, states)
        return due_times(cohort.model, states, activities, samples, tolerance, packed, prior_rows)

    return forecast


def _samples(cohort: Cohort, rows: Integers, states: Floats) -> Floats:
    """Return each row's samples. Until it has any, its pairs stand in for its readings."""
    recent, terms = cohort.recent[rows], len(cohort.regression.terms)
    samples = recent[:, RECENT_WIDTH:].reshape(-1, SAMPLES, terms)
    if (is_unsampled := recent[:, RECENT_FIELDS.index("samples")] == 0).any():
        samples[is_unsampled] = _spread_like_pairs(cohort, states[is_unsampled])
    return samples


def _spread_like_pairs(cohort: Cohort, states: Floats) -> Floats:
    """Return samples with the mean and spread of each row's pairs, or evenly over their range if those are not known.

    The range comes second, since one episode can put its middle far above any typical reading.
    """
    terms = len(cohort.regression.terms)
    lowest, highest = states[:, header.RANGES : header.header_size(terms)].reshape(-1, 2, 1, terms).swapaxes(0, 1)
    means, stds = (each[:, np.newaxis] for each in cohort.model.spread_of_terms(states))
    normally = (means + _NORMAL_QUANTILES * stds).clip(lowest, highest)
    return np.where(np.isnan(means), lowest + _SHARES * (highest - lowest), normally)


def _if_positive(values: Floats) -> Floats:
    return np.where(values > 0, values, math.nan)
