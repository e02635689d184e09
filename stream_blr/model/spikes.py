"""Notices a spike: a reading far beyond all that the sensor has learned, whose estimate leaps from the recent ones.

Such a reading is `implausible`. It keeps its estimate, and its variance grows by the square of the leap, which is its
error if nothing has changed. It leaves the sensor's level as it was, until so many come in a row that they must be
real. No number of them is enough while the reference stays where the level is.

A spike is told by being alone among readings, so everything here is counted in readings, in their order of arrival.
"""

import math

from stream_blr.model import flag, header
from stream_blr.model.activity import LEVEL
from stream_blr.model.clock import MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.jit import helper, inlined, struct_view
from stream_blr.model.outputs import ALEATORIC, EPISTEMIC, MEAN, STD, UPPER, write_estimate

# A value is far at this many ranges beyond a range. With fewer, smoke that doubles would be taken for a spike.
FAR_RANGES = 2.0

# So many far readings in a row are doubted. With one, a glitch of two readings would be a certain exceedance, and each
# one more keeps a reading of a real episode out of its period's mean.
MOST_DOUBTED = 2.0


class Level:
    """Where the estimates of the readings that were believed have been."""

    readings: float  # how many there were, counted up to the memory
    latest: float
    reach: float  # half of the latest one's interval
    lowest: float  # These two close in on the estimates as they age.
    highest: float
    doubted: float  # how many readings have been implausible since the latest


_, level_at = struct_view(Level)


@inlined
def screen_reading(
    row: Floats, activity: Floats, x: Floats, is_mean: bool, holds_far_pairs: bool, numbers: Floats, step: int
) -> int:
    """If the estimate written for this step is a spike, widen it and return IMPLAUSIBLE. Otherwise return 0.

    A step that `is_mean` is not the sensor's next reading. It is judged by the level, and leaves it as it is.
    `holds_far_pairs` says that the model is holding the latest pairs back, since their x was far away.
    """
    level, mean = level_at(activity, LEVEL), numbers[MEAN, step]
    if math.isnan(mean):
        return 0
    if level.readings == 0 and row[header.ACCEPTED] >= header.WARM_UP_PAIRS and not is_mean:
        # After an import, the last reference stands in for the readings.
        _believe(level, row[header.ACCEPTED_Y], FAR_RANGES * math.sqrt(row[header.RECENT_SQUARED_ERROR]))
    last_y = row[header.LAST_Y]
    is_refuted = holds_far_pairs and abs(last_y - level.latest) < abs(last_y - mean)
    may_doubt = is_mean or is_refuted or level.doubted < MOST_DOUBTED
    if may_doubt and _is_leap(row, level, mean) and _is_far_from_pairs(row, x):
        _hold_level_too(level, numbers, step)
        if not is_mean:
            level.doubted += 1
        return flag.IMPLAUSIBLE
    if not is_mean:
        _believe(level, mean, numbers[UPPER, step] - mean)
    return 0


@inlined
def _is_leap(row: Floats, level: Level, mean: float) -> bool:
    """Say whether an estimate is far beyond the recent ones. A sensor that has hardly begun has no range to go by."""
    if level.readings == 0 or level.readings + row[header.ACCEPTED] < header.WARM_UP_PAIRS:
        return False
    beyond = max(level.lowest - mean, mean - level.highest)
    return bool(beyond > FAR_RANGES * max(level.highest - level.lowest, level.reach))


@helper
def _is_far_from_pairs(row: Floats, x: Floats) -> bool:
    """Say whether a column is far beyond its learned range. What a reference has confirmed is never a spike."""
    lowest, highest = header.ranges_of(row, len(x))
    is_far = False
    for j in range(len(x)):
        is_far |= max(lowest[j] - x[j], x[j] - highest[j]) > FAR_RANGES * (highest[j] - lowest[j])
    return is_far


@helper
def _hold_level_too(level: Level, numbers: Floats, step: int) -> None:
    """Add the leap's square to a step's epistemic variance, and make its interval hold that of the level."""
    mean, std, aleatoric = numbers[MEAN, step], numbers[STD, step], numbers[ALEATORIC, step]
    leap = abs(mean - level.latest)
    epistemic = min(numbers[EPISTEMIC, step] + leap * leap, OVERFLOW)
    width = (numbers[UPPER, step] - mean) / std if std > 0 else 0.0
    reach = max(width * math.sqrt(epistemic + aleatoric), leap + level.reach)
    write_estimate(numbers, step, mean, epistemic, aleatoric, reach)


@inlined
def _believe(level: Level, mean: float, reach: float) -> None:
    """Make an estimate the sensor's level, and stretch the recent range to hold it.

    The range fades, or one burst of error codes would hide all later spikes.
    """
    level.readings = min(level.readings + 1, MEMORY)
    rate = 1 / level.readings
    level.lowest = min(level.lowest + rate * (mean - level.lowest), mean)
    level.highest = max(level.highest + rate * (mean - level.highest), mean)
    level.latest, level.reach, level.doubted = mean, reach, 0.0
