"""What both kinds of model record beside their posterior: counts, recent scores and the inputs seen.

A row starts with the clock, then the fields below, then the lowest and the highest value of each column.
"""

import math

import numpy as np

from stream_blr.model.clock import CLOCK_SIZE, FIRST_TIME, LAST_TIME, RIVAL_TIME
from stream_blr.model.contract import Flag, Floats
from stream_blr.model.jit import helper, inlined, part

CHECKS = CLOCK_SIZE + 8
PAIRS, LAST_Y, SCORED, RECENT_COVERAGE, RECENT_SQUARED_ERROR, OUTLIERS, SHIFTS, Y_REPEATS = range(CLOCK_SIZE, CHECKS)
# Of the pairs that were not held back: their count, the last y, and the time from the last to the latest of all.
ACCEPTED, ACCEPTED_Y, HELD_SECONDS, DISPUTED = range(CHECKS, CHECKS + 4)
RANGES = CHECKS + 4
NEVER_NEGATIVE = np.delete(np.arange(RANGES), [LAST_TIME, RIVAL_TIME, FIRST_TIME, LAST_Y, ACCEPTED_Y])

WARM_UP_PAIRS = 12
WARM_START_DEGREES = 4.0  # A factory's noise figure counts as this many pairs.
UNLISTED_PRIOR = 100.0  # in σ², for a term that a warm start leaves out, on top of the squared estimate
LARGEST_SURPRISE = 25.0  # A squared standardised error above this is an outlier's, and counts for no more.
STUCK_REPEATS = 12  # A y that repeats more often than this says nothing of the noise.
SCORE_MEMORY = 200.0  # in pairs
RANGE_MARGIN = 0.1  # the share of a column's range by which it may be exceeded without a flag

# Compiled code needs the flags as plain integers.
WARMING_UP = int(Flag.WARMING_UP)
EXTRAPOLATING = int(Flag.EXTRAPOLATING)
OUTLIER = int(Flag.OUTLIER)
SHIFTED = int(Flag.SHIFTED)
SUSPECT_TIME = int(Flag.SUSPECT_TIME)
REFUSED = int(Flag.REFUSED)
UNVERIFIED = int(Flag.UNVERIFIED)
IN_DISPUTE = int(Flag.DISPUTED)
STUCK = int(Flag.STUCK)
FLEET_PRIOR = int(Flag.FLEET_PRIOR)


@helper
def ledger_size(columns: int) -> int:
    return RANGES + 2 * columns


@helper
def warm_up_pairs(columns: int) -> int:
    """A dozen, or enough to fit every column and see some noise."""
    return max(WARM_UP_PAIRS, columns + 2)


@helper
def first_estimate_pairs(columns: int) -> int:
    """Enough to fit every column and leave the three degrees of freedom that give a Student-t a variance."""
    return min(columns + 3, warm_up_pairs(columns))


@inlined
def checked_seconds(row: Floats) -> float:
    """The span of time from the first pair to the last one accepted."""
    return float(max(row[LAST_TIME] - row[HELD_SECONDS] - row[FIRST_TIME], 0.0))


@helper
def is_stuck(row: Floats, y: float) -> bool:
    return bool(y == row[LAST_Y] and row[Y_REPEATS] >= STUCK_REPEATS)


@inlined
def ranges_of(row: Floats, columns: int) -> tuple[Floats, Floats]:
    return part(row, RANGES, columns), part(row, RANGES + columns, columns)


@helper
def is_extrapolating(row: Floats, x: Floats) -> bool:
    lowest, highest = ranges_of(row, len(x))
    outside = False
    for j in range(len(x)):
        margin = RANGE_MARGIN * (highest[j] - lowest[j])
        outside |= (x[j] < lowest[j] - margin) | (x[j] > highest[j] + margin)
    return bool(outside and row[PAIRS] > 0)


@helper
def widen_ranges(row: Floats, x: Floats, restart: bool) -> None:
    lowest, highest = ranges_of(row, len(x))
    for j in range(len(x)):
        lowest[j] = x[j] if restart else min(lowest[j], x[j])
        highest[j] = x[j] if restart else max(highest[j], x[j])


@helper
def record_pair(row: Floats, y: float, mean: float, reach: float, flags: int) -> None:
    """Count a pair, and score the interval mean ± reach if there was one."""
    row[Y_REPEATS] = row[Y_REPEATS] + 1 if y == row[LAST_Y] else 0.0
    row[PAIRS] += 1
    row[LAST_Y] = y
    if flags & OUTLIER:
        row[OUTLIERS] += 1
    if not math.isnan(mean):
        row[SCORED] = min(row[SCORED] + 1, SCORE_MEMORY)
        covered = 1.0 if mean - reach <= y <= mean + reach else 0.0
        row[RECENT_COVERAGE] += (covered - row[RECENT_COVERAGE]) / row[SCORED]
        row[RECENT_SQUARED_ERROR] += ((y - mean) * (y - mean) - row[RECENT_SQUARED_ERROR]) / row[SCORED]
