"""The start of every state row, which both kinds of model keep beside their posterior, and the constants they share.

A row starts with the clock, then the counts and recent scores below, then the lowest and the highest value of each
column. Rows are stored as they are, so moving any of these needs a migration.
"""

import math

import numpy as np

from stream_blr.model import flag
from stream_blr.model.clock import CLOCK_SIZE, FIRST_TIME, LAST_TIME, RIVAL_TIME
from stream_blr.model.contract import Floats
from stream_blr.model.jit import helper, inlined, part

PAIRS = CLOCK_SIZE  # how many have come, including those held back
LAST_Y = CLOCK_SIZE + 1
SCORED = CLOCK_SIZE + 2  # how many pairs the next two rest on
RECENT_COVERAGE = CLOCK_SIZE + 3
RECENT_SQUARED_ERROR = CLOCK_SIZE + 4
OUTLIERS = CLOCK_SIZE + 5
SHIFTS = CLOCK_SIZE + 6
Y_REPEATS = CLOCK_SIZE + 7  # how many times in a row the last y has repeated
ACCEPTED = CLOCK_SIZE + 8  # how many pairs were not held back
ACCEPTED_Y = CLOCK_SIZE + 9  # the y of the last of those
HELD_SECONDS = CLOCK_SIZE + 10  # the time from that pair to the latest of all
DISPUTED = CLOCK_SIZE + 11  # 1 while recent pairs contradict the calibration
RANGES = CLOCK_SIZE + 12
NEVER_NEGATIVE = np.delete(np.arange(RANGES), [LAST_TIME, RIVAL_TIME, FIRST_TIME, LAST_Y, ACCEPTED_Y])

# The least number of pairs in a warm-up. With fewer, the first fit could not tell a faulty pair from the noise.
WARM_UP_PAIRS = 12

# After n pairs, the long range, the outlier gate and the noise allowed on a plateau are wider by this over n. Without
# it, a young sensor would be sure of itself before it has had time to show drift.
YOUTH_PAIRS = 30.0

# A warm start's noise figure counts as this many pairs. Without that weight, the first residual alone would replace it.
WARM_START_DEGREES = 4.0

# The prior variance of a term that a warm start leaves out, in σ², on top of the squared estimate. With a flat prior
# instead, that term would make the warm start's interval uselessly wide.
UNLISTED_PRIOR = 100.0

# `squared_z` is an error squared over its variance. Above this, five standard deviations, the pair is an outlier and
# counts for no more. Without the cap, one spike would inflate the adaptive model's noise for hundreds of pairs.
LARGEST_SQUARED_Z = 25.0

# An error within so many standard deviations is noise or rounding. Without it, a coarse reference that repeats a value
# would count as stuck, and a feature that truly falls near zero would pass for one in a new unit.
ORDINARY_STDS = 3.0

# A y that repeats more often than this says nothing of the noise. Without it, a stuck reference would shrink the
# interval towards nothing.
STUCK_REPEATS = 12

# The memory of the recent coverage and error, in pairs. Without it, a long good spell would hide a recent failure.
SCORE_MEMORY = 200.0

# The share of a column's range by which it may be exceeded. Without it, every new extreme would be `extrapolating`.
RANGE_MARGIN = 0.1


@helper
def header_size(columns: int) -> int:
    """Return how many numbers come before the part of a row that belongs to its kind of model."""
    return RANGES + 2 * columns


@helper
def warm_up_pairs(columns: int) -> int:
    """Return the length of the warm-up: a dozen pairs, or enough to fit every column and see some noise."""
    return max(WARM_UP_PAIRS, columns + 2)


@helper
def first_estimate_pairs(columns: int) -> int:
    """Return how many pairs fit every column and leave the three degrees of freedom that an interval needs."""
    return min(columns + 3, warm_up_pairs(columns))


@inlined
def checked_seconds(row: Floats) -> float:
    """Return the span of time from the first pair to the last one accepted."""
    return float(max(row[LAST_TIME] - row[HELD_SECONDS] - row[FIRST_TIME], 0.0))


@helper
def is_y_stuck(row: Floats, y: float) -> bool:
    """Say whether this y continues a long run of exact repeats."""
    return bool(y == row[LAST_Y] and row[Y_REPEATS] >= STUCK_REPEATS)


@inlined
def ranges_of(row: Floats, columns: int) -> tuple[Floats, Floats]:
    """Return views of the lowest and the highest value that each column has had in a learned pair."""
    return part(row, RANGES, columns), part(row, RANGES + columns, columns)


@helper
def is_extrapolating(row: Floats, x: Floats) -> bool:
    """Say whether any column of x lies well outside the range that has been learned."""
    lowest, highest = ranges_of(row, len(x))
    outside = False
    for j in range(len(x)):
        margin = RANGE_MARGIN * (highest[j] - lowest[j])
        outside |= (x[j] < lowest[j] - margin) | (x[j] > highest[j] + margin)
    return bool(outside and row[PAIRS] > 0)


@helper
def widen_ranges(row: Floats, x: Floats, restart: bool) -> None:
    """Stretch the learned ranges to hold x. With `restart`, they hold x alone."""
    lowest, highest = ranges_of(row, len(x))
    for j in range(len(x)):
        lowest[j] = x[j] if restart else min(lowest[j], x[j])
        highest[j] = x[j] if restart else max(highest[j], x[j])


@helper
def count_pair(row: Floats, y: float, mean: float, reach: float, flags: int) -> None:
    """Count a pair, and score the interval mean ± reach if there was one."""
    row[Y_REPEATS] = row[Y_REPEATS] + 1 if y == row[LAST_Y] else 0.0
    row[PAIRS] += 1
    row[LAST_Y] = y
    if flags & flag.OUTLIER:
        row[OUTLIERS] += 1
    if not math.isnan(mean):
        row[SCORED] = min(row[SCORED] + 1, SCORE_MEMORY)
        covered = 1.0 if mean - reach <= y <= mean + reach else 0.0
        # Running means: m += (value − m)/n
        row[RECENT_COVERAGE] += (covered - row[RECENT_COVERAGE]) / row[SCORED]
        row[RECENT_SQUARED_ERROR] += ((y - mean) * (y - mean) - row[RECENT_SQUARED_ERROR]) / row[SCORED]
