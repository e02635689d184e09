"""Decides what becomes of a pair whose x is in range: it is learned, held back in dispute, or believed as a change.

A pair that contradicts the calibration is held back until the trial proves a change, or until so many have come that
patience runs out. While the trial has a likely rival, the sensor is `disputed`, and its interval holds the rival too.
"""

import math

from stream_blr.model import flag, header
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive.bank import Mixture, audit
from stream_blr.model.adaptive.lifecycle import knows_only_one_y, y_never_varied
from stream_blr.model.adaptive.rescaling import looks_rescaled, weigh_small_signal
from stream_blr.model.adaptive.screening import (
    FAR,
    LEAST_PATIENCE,
    VAST_DISTANCE,
    Pair,
    change_hazard,
    in_y_ranges,
    is_reference_stuck,
    patience_at,
    start_again,
    start_in_new_units,
)
from stream_blr.model.adaptive.trial import FAULT_SHARE, adopt_change, enter_pair, weigh_changes
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.jit import helper, inlined
from stream_blr.model.verification import follows_pause

# What an ordinary pair leaves of the count of contradicting ones. At 1, scattered outliers would add up to a shift, and
# at 0 one ordinary pair would hide a real one.
OUTLIER_RUN_DECAY = 0.5

# Likewise for pairs with a far x. It fades slowly, or a range that is visited only now and then would never be let in.
FAR_RUN_DECAY = 0.98

# So many pairs must look rescaled before all is forgotten. With fewer, a sensor that lags behind a plume would restart.
RESCALED_PATIENCE = 12.0


@helper
def _try_pair(
    row: Floats, x: Floats, intercept: bool, mixture: Mixture, pair: Pair, variance: float, is_far: bool, work: Floats
) -> float:
    """Enter a pair in the open trial, or open one if the pair calls for it. Return the log odds of a change."""
    trial, error = at.trial_of(row, len(x)), pair.y - mixture.mean
    hazard, opens_session = change_hazard(row, pair), follows_pause(row, pair.age)
    if not row[header.DISPUTED] and (opens_session or trial.pairs == at.TRIAL_PAIRS):
        trial.pairs = 0.0
    if trial.pairs == 0:
        if not (opens_session or is_far):
            return -math.inf
        trial.noise, trial.hazard, trial.in_session = mixture.swing, hazard, opens_session
    enter_pair(row, x, pair.y, pair.y_variance, error, variance)
    if error * error < variance and not row[header.DISPUTED]:
        return -math.inf
    # log odds = log hazard + log Bayes factor
    return math.log(trial.hazard) + weigh_changes(row, x, intercept, work)[0]


@inlined
def judge(row: Floats, x: Floats, options: at.Options, mixture: Mixture, pair: Pair, work: Floats) -> int:
    """Return 0 for a pair that the bank should learn. Deal with any other here, and return its flag."""
    columns, fields = len(x), at.fields_of(row, len(x))
    error = pair.y - mixture.mean

    # 1. Hold back a stuck reference.
    if pair.y == row[header.LAST_Y] and not options.trust and is_reference_stuck(row, columns, mixture, pair, work):
        return flag.OUTLIER

    # 2. Look for a feature that has changed its unit.
    unexplained = pair.y_variance + pair.drift[0] + pair.drift[1] * mixture.mean**2
    variance = max(mixture.epistemic + mixture.aleatoric, mixture.swing) + unexplained
    is_far = error * error > header.LARGEST_SQUARED_Z * (1 + header.YOUTH_PAIRS / fields.noise_pairs) * variance
    is_far |= knows_only_one_y(fields) and pair.y != fields.y_mean
    if weigh_small_signal(row, x, options, error, work):
        return start_in_new_units(row, columns, options.intercept)
    if looks_rescaled(row, x, options, pair.y, unexplained, work):
        fields.far_run += 1
        if fields.far_run >= RESCALED_PATIENCE:
            return start_in_new_units(row, columns, options.intercept)
        # No trial may win meanwhile, since a new offset would hide the change of unit. It only widens the interval.
        if options.trust:
            return 0
        _try_pair(row, x, options.intercept, mixture, pair, variance, True, work)
        row[header.DISPUTED], fields.last_error = 1.0, error
        return flag.OUTLIER

    # 3. Find the log odds that the calibration has changed.
    trial = at.trial_of(row, columns)
    decisive = -math.log(FAULT_SHARE)
    odds = -math.inf
    if is_far or trial.pairs > 0 or follows_pause(row, pair.age):
        odds = _try_pair(row, x, options.intercept, mixture, pair, variance, is_far, work)

    # 4. Hold back a pair that contradicts the calibration, or believe the change.
    squared_z = error * error / variance
    if is_far or (odds > 0 and squared_z > header.ORDINARY_STDS**2) or (odds > decisive and squared_z > 1):
        fields.outlier_run += 1
        patience = patience_at(in_y_ranges(fields, error))
        is_plausible = patience == LEAST_PATIENCE and not y_never_varied(row, columns)
        # A session has few pairs to spare, so each that contradicts the calibration lowers the bar.
        odds_needed = decisive / fields.outlier_run if trial.in_session else decisive
        is_proven = is_plausible and trial.pairs > 1 and odds > odds_needed
        if not (is_proven or options.trust or fields.outlier_run >= patience):
            # Within the gate it may be ordinary drift, which the long range must learn of, however the trial ends.
            if not is_far and fields.held_steps == 0:
                audit(row, columns, mixture, pair.steps, pair.y, pair.y_variance, work)
            row[header.DISPUTED], fields.last_error = 1.0, error
            return flag.OUTLIER
        is_explained = odds > 0 and in_y_ranges(fields, error) < VAST_DISTANCE and not y_never_varied(row, columns)
        # A y that has stuck for this long leaves nothing to learn from, and a warm-up keeps the noise from before.
        is_frozen = header.is_y_stuck(row, pair.y) and trial.hazard < FAULT_SHARE
        if is_frozen or not (is_plausible or is_explained):
            return start_again(row, x, options.intercept, pair.y, error, work)
        row[header.SHIFTS] += 1
        row[header.DISPUTED] = fields.outlier_run = 0.0
        fields.y_mean += 0.0 if is_plausible else error
        adopt_change(row, columns, options.intercept, mixture, pair.steps, work)
        return flag.SHIFTED

    # 5. The pair is ordinary. A dispute ends unless its rival is likely, or is far off and not yet dismissed.
    is_rival_far = fields.last_error**2 > header.LARGEST_SQUARED_Z * trial.noise
    if not odds > (-decisive if is_rival_far else 0.0):
        row[header.DISPUTED] = 0.0
    if not y_never_varied(row, columns):
        fields.outlier_run = _fade(fields.outlier_run, OUTLIER_RUN_DECAY)
    fields.far_run = _fade(fields.far_run, FAR_RUN_DECAY)
    return 0


@helper
def disputed_variance(
    row: Floats, x: Floats, intercept: bool, mean: float, noise: float, width: float, steps: float, work: Floats
) -> float:
    """Return the variance of an interval of `width` deviations about the mean that holds the rival calibration too."""
    fields, trial = at.fields_of(row, len(x)), at.trial_of(row, len(x))
    apart, doubt = abs(fields.last_error), 0.0
    if fields.learned > 0:
        evidence, rival, doubt = weigh_changes(row, x, intercept, work)
        absurdity = 3 * math.log(max(in_y_ranges(fields, fields.last_error) / FAR, 1.0))
        odds = trial.hazard * math.exp(min(evidence - absurdity, 100.0))
        # A rival that is all but dismissed can wait for the next pair. It counts more as that fails to come.
        apart, doubt = abs(rival - mean) * min(odds * steps / FAULT_SHARE, 1.0), doubt * min(odds, 1.0) ** 2
    # width·√variance = |rival − mean| + width·(the rival's own standard deviation)
    variance = (apart / width + math.sqrt(noise + doubt)) ** 2
    return variance if variance < OVERFLOW else 0.0


@helper
def _fade(count: float, decay: float) -> float:
    """Return a count after one step of decay. It ends at exactly 0, since arithmetic on subnormal numbers is slow."""
    return count * decay if count > 0.01 else 0.0
