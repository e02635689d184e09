"""Recognises a feature whose unit has changed: its size is quite different, while y goes on as before.

A feature that shrinks never leaves its learned range by much, and it looks like one that has come to rest near zero.
Only y tells them apart, in two ways. If the feature's effect is well above the noise, single pairs show that y has kept
its usual values. Otherwise many pairs show that y still rises and falls with the small feature.
"""

import math

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.bank import frozen_mean
from stream_blr.model.adaptive.inputs import SPREADS_PER_RANGE
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.header import ORDINARY_STDS, ranges_of
from stream_blr.model.jit import helper, inlined

# A value is out of scale at this factor from its column's root mean square. It is under ten, the least step between
# decimal units. A trial follows a smaller factor as a new gain.
OUT_OF_SCALE = 8.0

# An error under this share of the features' usual effect is a new offset. Without it, a small step in a precise sensor
# would throw away all that it has learned.
LEAST_SHARE_OF_EFFECT = 0.25

# After a change of unit, y's error takes the direction of the feature's move in at least about this share of pairs.
# By chance it does in half. A higher share would miss noisy sensors, and a lower one would answer to faint links.
FOLLOWING_SHARE = 0.7

# The log odds at which that is believed. Chance reaches them less than once in e¹⁶, or nine million, pairs. With much
# less, a sound sensor would restart now and then.
DECISIVE_EVIDENCE = 16.0

# `Options.fixed_units` has a bit for so many columns.
MARKED_COLUMNS = 63


@inlined
def _may_change_unit(options: at.Options, column: int) -> bool:
    return column >= MARKED_COLUMNS or not options.fixed_units >> column & 1


@inlined
def _usual_size(centre: float, variance: float) -> float:
    """Return a column's root mean square."""
    return math.sqrt(centre * centre + variance)


@helper
def _frozen_slope(row: Floats, columns: int, column: int, work: Floats) -> float:
    """Return a column's coefficient in the frozen copies, which do not follow a slowly moving y as the members do."""
    slope = 0.0
    for member in range(at.MEMBERS):
        slope += work[ws.LONG_WEIGHTS, member] * at.member_of(row, columns, member).frozen[column]
    return slope


@inlined
def _is_out_of_scale(value: float, centre: float, variance: float, span: float) -> bool:
    """Say whether a value is far smaller or larger than its column's usual size. Zero is the same in every unit."""
    if value == 0 or variance == 0:
        return False
    size = _usual_size(centre, variance)
    # A column that spends its time near zero has only the floor under its spread for a size, which is no yardstick.
    if size < 2 * span / SPREADS_PER_RANGE:
        return False
    return abs(value) * OUT_OF_SCALE < size or abs(value) > OUT_OF_SCALE * size


@helper
def looks_rescaled(row: Floats, x: Floats, options: at.Options, y: float, unexplained: float, work: Floats) -> bool:
    """Say whether y contradicts the calibration, and would agree if the features out of scale were as usual.

    `unexplained` is the variance that the reference and a data sheet's drift add to the error.
    """
    columns = len(x)
    _, centre, variance = at.inputs_of(row, columns)
    lowest, highest = ranges_of(row, columns)
    # What those features would add to the estimate at their usual values, and how much that would vary.
    shortfall = usual_variance = 0.0
    for j in range(columns):
        if _may_change_unit(options, j) and _is_out_of_scale(x[j], centre[j], variance[j], highest[j] - lowest[j]):
            slope = _frozen_slope(row, columns, j, work)
            shortfall += slope * (centre[j] - x[j])
            usual_variance += slope * slope * variance[j]
    if usual_variance == 0:
        return False

    error = y - frozen_mean(row, columns, work)
    static_variance = at.head_of(row, columns, 0).scale * (1 + work[ws.STATE_VARIANCES, 0])
    noise = static_variance + unexplained
    contradicts = error * error > ORDINARY_STDS**2 * noise
    is_large = error * error > LEAST_SHARE_OF_EFFECT**2 * (shortfall * shortfall + usual_variance)
    is_explained = (error - shortfall) ** 2 < ORDINARY_STDS**2 * (usual_variance + noise)
    return bool(contradicts and is_large and is_explained)


@helper
def weigh_small_signal(row: Floats, x: Floats, options: at.Options, error: float, work: Floats) -> bool:
    """Enter a pair's error in a running sign test, and say whether y has proved to follow features that have shrunk.

    The test is Page's cumulative sum. It counts only directions, so it needs no scale and no spike can sway it.
    """
    columns = len(x)
    signal = at.small_signal_of(row, columns)
    _, centre, variance = at.inputs_of(row, columns)
    effect = 0.0
    for j in range(columns):
        if (
            _may_change_unit(options, j)
            and x[j] != 0
            and abs(x[j]) * OUT_OF_SCALE < _usual_size(centre[j], variance[j])
        ):
            effect += _frozen_slope(row, columns, j, work) * x[j]
    # Only the size of the last effect is stored, so it is taken to have had the sign of this one.
    move = effect - math.copysign(signal.last_effect, effect)
    is_comparable = effect != 0 and signal.last_effect > 0
    signal.last_effect = abs(effect) if abs(effect) < OVERFLOW else 0.0
    if is_comparable and move == 0:
        return False
    # An error of about the move's own size shows a slope that is a little off, which needs no fresh start.
    follows = is_comparable and error * move > 0 and abs(error) > OUT_OF_SCALE / 2 * abs(move)
    chance_if_rescaled = FOLLOWING_SHARE if follows else 1 - FOLLOWING_SHARE
    # S ← max(S + log(p/½), 0)
    signal.evidence = max(signal.evidence + math.log(chance_if_rescaled / 0.5), 0.0)
    return bool(signal.evidence > DECISIVE_EVIDENCE)
