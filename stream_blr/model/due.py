"""Forecasts when a sensor's interval will have grown wider than a tolerance, if no reference comes.

The model itself is asked, for a reading at later and later times. So the date holds whatever widens an interval: the
drift that the sensor has shown, a data sheet's, a dispute, and the time beyond the checked span.

The width also depends on x. Of a sensor's samples, the one with the median width stands for its readings. So at the
date, about half of the real intervals are wider than the tolerance.

Beyond the checked span, the width also depends on the departure of the readings that are still to come. The samples
stand for those too. The stored departure may rest on a single reading, so it is used only once it is in effect.
"""

import math

import numpy as np

from stream_blr.model.contract import Estimates, Floats, Integers, Model
from stream_blr.model.departure import assume_departure

# The search runs between these times after the last pair.
SOONEST_SECONDS, HORIZON_SECONDS = 1.0, 5 * 365.25 * 86400
# Each halves the logarithm of that range. These leave less than 1% of the time.
_HALVINGS = 11
# The samples are ranked by their widths at this time after the last pair.
_RANKED_AT_SECONDS = 7 * 86400.0
# The end of the year 9999. No later date can be written.
_LAST_TIME = 253402300799.0


def due_times(
    model: Model,
    states: Floats,
    activities: Floats,
    samples: Floats,
    tolerance: float,
    priors: Floats | None = None,
    prior_rows: Integers | None = None,
) -> Floats:
    """Return the time at which each row's half-width passes the tolerance. `activities` may be changed.

    `samples` has some rows of the design for each state. The result is infinite beyond the horizon, and NaN for a
    sensor without a pair or an estimate. One that is too wide from the start is due at its last reference.
    """
    vitals, everyone = model.vitals(states, activities), np.arange(len(states))

    def estimates(rows: Integers, design: Floats, seconds: Floats | float) -> Estimates:
        times, no_y = np.nan_to_num(vitals.last_pair_time[rows]) + seconds, np.full(len(rows), math.nan)
        # As the mean of a period, a step is no reading of the sensor's, and so does not affect the next one.
        is_mean, own_priors = np.ones(len(rows), np.bool_), None if prior_rows is None else prior_rows[rows]
        steps = rows, design, no_y, np.zeros(len(rows)), times, is_mean
        return model.step(states, activities, *steps, priors, own_priors)

    def half_widths(rows: Integers, design: Floats, seconds: Floats | float) -> Floats:
        found = estimates(rows, design, seconds)
        return (found.upper - found.lower) / 2

    count, is_verified = samples.shape[1], vitals.unverified == 0
    assume_departure(activities, is_verified, 0.0)
    sampled = estimates(everyone.repeat(count), samples.reshape(-1, samples.shape[2]), _RANKED_AT_SECONDS)
    assume_departure(activities, is_verified, model.departures(states, sampled.mean.reshape(-1, count))[is_verified])
    widths = (sampled.upper - sampled.lower).reshape(-1, count)
    typical = samples[everyone, widths.argsort(axis=1)[:, count // 2]]
    first, last = (half_widths(everyone, typical, seconds) for seconds in (SOONEST_SECONDS, HORIZON_SECONDS))

    rows = np.flatnonzero((first <= tolerance) & (last > tolerance))
    early, late = np.full(len(rows), SOONEST_SECONDS), np.full(len(rows), HORIZON_SECONDS)
    for _ in range(_HALVINGS):
        middle = np.sqrt(early * late)
        is_too_wide = half_widths(rows, typical[rows], middle) > tolerance
        early, late = np.where(is_too_wide, early, middle), np.where(is_too_wide, middle, late)

    due = np.where(first > tolerance, vitals.last_reference_time, math.inf)
    due[rows] = np.round(vitals.last_pair_time[rows] + late)
    due[due > _LAST_TIME] = math.inf
    return np.where(np.isnan(first + vitals.last_pair_time), math.nan, due)
