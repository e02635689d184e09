"""Pairs that do not fit. Each is held back as a fault, until so many come that the change must be real.

The more absurd a value is, the longer it has to last before it is believed.
"""

import math

from stream_blr.model import ledger
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.bank import Mixture, freeze
from stream_blr.model.adaptive.first_fit import SMALLEST_VARIANCE
from stream_blr.model.adaptive.inputs import track_x
from stream_blr.model.adaptive.lifecycle import knows_only_one_y, restart, y_never_varied
from stream_blr.model.contract import Floats
from stream_blr.model.factors import diagonal_at, dot
from stream_blr.model.jit import helper

FAR = 3.0  # An x is far at this many ranges beyond those learned, and a y at twice as many spreads.
LEAST_PATIENCE = 3.0  # pairs
PATIENCE_PER_DOUBLING = 2.0  # more pairs for each doubling of the distance beyond FAR
MOST_PATIENCE = 45.0
LONGEST_LONE_RUN = 200.0  # the most patience with a far x that y does not follow
OTHER_WORLD = 100.0  # At this distance one of the two ranges of x is a fault, and the older is given up.
GATE_YOUTH_PAIRS = 20.0  # While the noise rests on n pairs, the outlier gate's variance is wider by this/n.
# What is left of each count after an ordinary pair.
OUTLIER_RUN_DECAY = 0.5
FAR_RUN_DECAY = 0.98
SHIFT_DECAY = 0.97
RESTART_SHIFTS = 2.5  # This many recent shifts show that more than the offset has changed.
OPEN_OFFSET = 10.0  # the variance added to the offset at a shift, in units of the noise
NEW_TERM = 1e4  # the prior variance of a term that varies for the first time, likewise
STUCK_STDS = 3.0  # Rounding alone leaves y within √3 standard deviations of the truth.
LONGEST_STUCK_RUN = 500.0  # the most patience with a y that repeats
CLIPPED_SHARE = 0.02  # Once this share of all pairs were outliers, a y that may be at its limit is believed.


@helper
def _distances(row: Floats, x: Floats, doubt: float) -> tuple[float, float]:
    """How many ranges x lies outside those learned, in the columns that have varied and in the others.

    Each range is first widened by the share `doubt` of its magnitude.
    A constant has no range, so any change in it is at least FAR, and more if its magnitude changes more.
    """
    lows, highs = ledger.ranges_of(row, len(x))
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
def _patience(distance: float) -> float:
    return min(LEAST_PATIENCE + PATIENCE_PER_DOUBLING * math.log2(max(distance / FAR, 1.0)), MOST_PATIENCE)


@helper
def _in_y_ranges(fields: at.Fields, difference: float) -> float:
    """A y that has never varied has its own size as the yardstick, and zero has none."""
    span = 2 * math.sqrt(fields.y_variance) if fields.y_variance > 0 else abs(fields.y_mean)
    return abs(difference) / span if span > 0 else 0.0


@helper
def _is_left_behind(row: Floats, columns: int, mixture: Mixture, y: float, y_variance: float, work: Floats) -> bool:
    """Whether y repeats exactly, while the prediction is further off than noise and rounding explain."""
    if y != row[ledger.LAST_Y] or y_never_varied(row, columns):
        return False
    fields = at.fields_of(row, columns)
    # Long runs that were learned count against patience, since some references stand still by nature.
    long_repeats = fields.learned - fields.noise_pairs
    if row[ledger.Y_REPEATS] >= min(fields.noise_pairs - long_repeats, LONGEST_STUCK_RUN):
        return False
    # A floor or a ceiling looks the same at first, but it keeps coming back.
    clipped = (mixture.mean - y) * (y - fields.y_mean) > 0
    if clipped and row[ledger.OUTLIERS] - row[ledger.Y_REPEATS] > CLIPPED_SHARE * row[ledger.PAIRS]:
        return False
    distance = abs(y - mixture.mean)
    if ledger.is_stuck(row, y):
        # If x moves slowly, the members take a stuck y for drift. Their frozen copies do not.
        frozen_mean = 0.0
        for member in range(at.MEMBERS):
            frozen = at.member_of(row, columns, member).frozen
            frozen_mean += work[ws.LONG_WEIGHTS, member] * dot(frozen, work[ws.OFFSETS], columns)
        distance = max(distance, abs(y - frozen_mean))
    # The static member cannot follow the stairs of a coarse y, so its noise includes the resolution.
    noise = at.head_of(row, columns, 0).scale * max(mixture.loudness, 1.0)
    return bool(distance * distance > STUCK_STDS**2 * (noise + y_variance))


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


@helper
def _shift(row: Floats, columns: int, intercept: bool, y: float, error: float, work: Floats) -> None:
    """Move every member's offset to meet y, or start again if that is not enough."""
    fields = at.fields_of(row, columns)
    row[ledger.SHIFTS] += 1
    fields.outlier_run = 0.0
    fields.recent_shifts += 1
    if not intercept or fields.recent_shifts >= RESTART_SHIFTS or y_never_varied(row, columns):
        restart(row, columns, intercept, error, work)
        return
    for member in range(at.MEMBERS):
        _, mean, covariance = at.member_of(row, columns, member)
        mean[0] += y - work[ws.MEANS, member]
        covariance[0] += OPEN_OFFSET
    fields.y_mean += error
    freeze(row, columns)


@helper
def judge(row: Floats, x: Floats, intercept: bool, mixture: Mixture, y: float, y_variance: float, work: Floats) -> int:
    """Return 0 for a pair that the bank should learn. Deal with any other here, and return its flag."""
    columns = len(x)
    fields = at.fields_of(row, columns)
    error = y - mixture.mean
    if max(_distances(row, x, 0.0)) >= FAR:
        # A few pairs may all lie in a corner of the true range, as with a saturated humidity.
        varied, constant = _distances(row, x, ledger.WARM_UP_PAIRS / fields.learned)
        # A far x that leaves y where it was is more likely a fault than one that takes y with it.
        alone = varied if _in_y_ranges(fields, y - fields.y_mean) < FAR else 0.0
        patience = max(_patience(max(varied, constant)), min(alone, fields.learned, LONGEST_LONE_RUN))
        fields.far_run += 1
        if fields.far_run + 0.5 < patience:
            return ledger.OUTLIER
        if max(alone, constant) < OTHER_WORLD:
            _admit_far_x(row, x, intercept)
            return ledger.OUTLIER
        row[ledger.SHIFTS] += 1
        restart(row, columns, intercept, error, work)
        return ledger.SHIFTED

    if _is_left_behind(row, columns, mixture, y, y_variance, work):
        return ledger.OUTLIER

    gate = ledger.OUTLIER_STDS**2 * (1 + GATE_YOUTH_PAIRS / fields.noise_pairs)
    first_move = knows_only_one_y(fields) and y != fields.y_mean
    if first_move or error * error > gate * (max(mixture.epistemic + mixture.aleatoric, mixture.swing) + y_variance):
        fields.outlier_run += 1
        if fields.outlier_run < _patience(_in_y_ranges(fields, error)):
            return ledger.OUTLIER
        _shift(row, columns, intercept, y, error, work)
        return ledger.SHIFTED

    if not y_never_varied(row, columns):
        fields.outlier_run = _fade(fields.outlier_run, OUTLIER_RUN_DECAY)
    fields.far_run = _fade(fields.far_run, FAR_RUN_DECAY)
    fields.recent_shifts = _fade(fields.recent_shifts, SHIFT_DECAY)
    return 0


@helper
def _fade(count: float, decay: float) -> float:
    """Ends at exactly 0, since arithmetic on subnormal numbers is slow."""
    return count * decay if count > 0.01 else 0.0
