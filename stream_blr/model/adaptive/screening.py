"""Screens a pair for faults that show in its own values: an x that is far away, and a y that is stuck.

Such a pair is held back, until so many come that they must be real. That number is the *patience*, and the more absurd
a value is, the longer it has to last. A *session* is a group of checks that follows a pause.
"""

import math
from typing import NamedTuple

from stream_blr.model import flag, header
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive.bank import Mixture, frozen_mean
from stream_blr.model.adaptive.first_fit import SMALLEST_VARIANCE
from stream_blr.model.adaptive.inputs import track_x
from stream_blr.model.adaptive.lifecycle import restart, restart_in_new_units, y_never_varied
from stream_blr.model.adaptive.rescaling import looks_rescaled
from stream_blr.model.adaptive.static_fit import score_static_fit
from stream_blr.model.adaptive.trial import FAULT_SHARE
from stream_blr.model.clock import MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.factors import diagonal_at
from stream_blr.model.jit import helper, inlined
from stream_blr.model.verification import follows_pause

# An x is far at this many ranges beyond those learned, and a y at twice as many spreads. Without it, one spike in x
# would have the leverage to flatten its slope.
FAR = 3.0

# The fewest pairs that are believed by their number alone. With fewer, a glitch of two pairs would become the
# calibration.
LEAST_PATIENCE = 3.0

# More pairs for each doubling of the distance beyond FAR. Without it, a short run of error codes would be believed as
# soon as a modest step.
PATIENCE_PER_DOUBLING = 2.0

# The most pairs that distance alone can ask for. Without it, a vast but real change could be held back for hundreds.
MOST_PATIENCE = 45.0

# The most patience with a far x that y does not follow. Without it, a feature in a new unit could be held back for as
# many pairs as the sensor has learned.
LONGEST_LONE_RUN = 200.0

# At this distance, either the old or the new values are a fault or in another unit, and the old are given up. Without
# it, one fit would have to span both.
VAST_DISTANCE = 100.0

# The prior variance of a term that varies for the first time, in units of a member's noise scale. Without it, that
# term's coefficient would start as a certain zero.
NEW_TERM = 1e4


class Pair(NamedTuple):
    """A pair's y, and what else judging it needs beside its x."""

    y: float
    y_variance: float
    age: float  # seconds since the pair before
    steps: float  # since the last pair learned
    drift: tuple[float, float]  # the variances that a data sheet gives the offset and the gain by now


@helper
def _distances(row: Floats, x: Floats, doubt: float) -> tuple[float, float]:
    """Return how many ranges x lies outside those learned, in the columns that have varied and in the others.

    Each range is first widened by the share `doubt` of its magnitude.
    A constant has no range, so any change in it is at least FAR, and more if its magnitude changes more.
    """
    lows, highs = header.ranges_of(row, len(x))
    varied = constant = 0.0
    for j in range(len(x)):
        lowest, highest = lows[j], highs[j]
        beyond = max(lowest - x[j], x[j] - highest)
        if beyond > 0 and highest > lowest:
            varied = max(varied, beyond / (highest - lowest + doubt * max(highest, -lowest)))
        elif beyond > 0:
            size = min(abs(highest), abs(x[j]))
            constant = max(constant, FAR, beyond / size if size > 0 else 0.0)
    return varied, constant


@helper
def patience_at(distance: float) -> float:
    """Return how many pairs must come from this many ranges away before they are believed."""
    return min(LEAST_PATIENCE + PATIENCE_PER_DOUBLING * math.log2(max(distance / FAR, 1.0)), MOST_PATIENCE)


@helper
def in_y_ranges(fields: at.Fields, difference: float) -> float:
    """Return a difference in ranges of y, each two standard deviations wide.

    A y that has never varied has its own size as the yardstick, and zero has none.
    """
    span = 2 * math.sqrt(fields.y_variance) if fields.y_variance > 0 else abs(fields.y_mean)
    return abs(difference) / span if span > 0 else 0.0


@helper
def _is_left_behind(row: Floats, columns: int, mixture: Mixture, y: float, y_variance: float, work: Floats) -> bool:
    """Say whether y repeats exactly, while the prediction is further off than noise and rounding explain."""
    if y != row[header.LAST_Y] or y_never_varied(row, columns):
        return False
    fields = at.fields_of(row, columns)
    # Long runs that were learned count against patience, since some references stand still by nature.
    long_repeats = fields.learned - fields.noise_pairs
    if row[header.Y_REPEATS] >= min(fields.noise_pairs - long_repeats, MEMORY):
        return False
    # A floor or a ceiling looks the same at first, but it keeps coming back.
    clipped = (mixture.mean - y) * (y - fields.y_mean) > 0
    if clipped and row[header.OUTLIERS] - row[header.Y_REPEATS] > FAULT_SHARE * row[header.PAIRS]:
        return False
    distance = abs(y - mixture.mean)
    if header.is_y_stuck(row, y):
        # If x moves slowly, the members take a stuck y for drift. Their frozen copies do not.
        distance = max(distance, abs(y - frozen_mean(row, columns, work)))
    # The static member cannot follow the stairs of a coarse y, so its noise includes the resolution.
    noise = at.head_of(row, columns, 0).scale * max(mixture.loudness, 1.0)
    return bool(distance * distance > header.ORDINARY_STDS**2 * (noise + y_variance))


@helper
def _admit_far_x(row: Floats, x: Floats, intercept: bool) -> None:
    """Widen the learned ranges to x, and give a prior to each column that moves for the first time."""
    columns = len(x)
    fields = at.fields_of(row, columns)
    origin, _, variance = at.inputs_of(row, columns)
    for j in range(columns):
        if variance[j] == 0 and x[j] != origin[j]:
            variance[j] = max((x[j] - origin[j]) ** 2, SMALLEST_VARIANCE)
            for member in range(at.MEMBERS):
                covariance = at.member_of(row, columns, member).covariance
                if covariance[diagonal_at(j)] == 0:
                    covariance[diagonal_at(j)] = NEW_TERM / variance[j]
    track_x(row, x, intercept)
    fields.far_run = 0.0


@inlined
def change_hazard(row: Floats, pair: Pair) -> float:
    """Return the prior probability of a change since the last pair, which is that gap's share of the sensor's life."""
    share = pair.age / (pair.age + header.checked_seconds(row)) if pair.age > 0 else 0.0
    return float(max(min(share, 0.5), (1 + row[header.PAIRS]) ** -2))


@inlined
def _is_in_session(row: Floats, columns: int, pair: Pair) -> bool:
    """Say whether a pair opens a session of checks, or continues one whose trial is open."""
    trial = at.trial_of(row, columns)
    is_new = follows_pause(row, pair.age) and change_hazard(row, pair) > FAULT_SHARE**2
    return is_new or (trial.pairs > 0 and trial.in_session > 0)


@helper
def start_again(row: Floats, x: Floats, intercept: bool, y: float, error: float, work: Floats) -> int:
    """Believe a change that is too vast to follow: warm up again, and return the flag of the pair that showed it."""
    row[header.SHIFTS] += 1
    at.comparison_of(row, len(x)).changes += 1
    score_static_fit(row, x, y, y - error)
    score_static_fit(row, x, y, y)
    restart(row, len(x), intercept, error, work)
    return flag.SHIFTED


@helper
def start_in_new_units(row: Floats, columns: int, intercept: bool) -> int:
    """Believe that a feature has changed its unit, and return the flag of the pair that showed it."""
    row[header.SHIFTS] += 1
    restart_in_new_units(row, columns, intercept)
    return flag.SHIFTED


@inlined
def screen_x(
    row: Floats, x: Floats, options: at.Options, mixture: Mixture, pair: Pair, work: Floats
) -> tuple[int, bool]:
    """Return the flag of a pair whose x is too far to be judged further, and whether a far x was let in."""
    if max(_distances(row, x, 0.0)) < FAR:
        return 0, False
    fields = at.fields_of(row, len(x))
    # A few pairs may all lie in a corner of the true range, as with a saturated humidity.
    varied, constant = _distances(row, x, header.WARM_UP_PAIRS / fields.learned)
    # A far x that leaves y where it was is more likely a fault than one that takes y with it.
    alone = varied if in_y_ranges(fields, pair.y - fields.y_mean) < FAR else 0.0
    patience = max(patience_at(max(varied, constant)), min(alone, fields.learned, LONGEST_LONE_RUN))
    fields.far_run += 1
    # Conditions differ from one session to the next, and a session has no pairs to spare.
    is_expected = max(varied, constant) <= FAR and _is_in_session(row, len(x), pair)
    has_lasted = fields.far_run + 0.5 >= patience
    if not (has_lasted or options.trust or is_expected):
        return flag.OUTLIER, False
    is_vast = max(alone, constant) >= VAST_DISTANCE
    if is_vast or (has_lasted and looks_rescaled(row, x, options, pair.y, pair.y_variance, work)):
        return start_in_new_units(row, len(x), options.intercept), False
    _admit_far_x(row, x, options.intercept)
    return 0, True


@helper
def is_reference_stuck(row: Floats, columns: int, mixture: Mixture, pair: Pair, work: Floats) -> bool:
    """Say whether a repeated y is a stuck reference, and if so end any dispute that it has opened.

    A check may repeat its set point. A stuck reference differs in that its error moves with x.
    """
    if not _is_left_behind(row, columns, mixture, pair.y, pair.y_variance, work):
        return False
    trial = at.trial_of(row, columns)
    moved = pair.y - mixture.mean - at.fields_of(row, columns).last_error
    if row[header.DISPUTED] and moved * moved > 2 * header.ORDINARY_STDS**2 * trial.noise:
        row[header.DISPUTED] = trial.pairs = 0.0
        return True
    was_stuck = at.fields_of(row, columns).held_steps > 0 and not row[header.DISPUTED]
    return was_stuck or not (_is_in_session(row, columns, pair) or change_hazard(row, pair) > FAULT_SHARE)
