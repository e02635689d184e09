"""The bank of four Kalman filters: how its members are mixed into one estimate, and how each pair scores them.

Just after a pair, at *short range*, members are weighted by how well they have predicted one pair ahead. As the last
pair ages, the weights pass to those for *long range*. These come from the *audit*, which freezes a copy of each
member's lasting calibration θ, and scores it on much later pairs.
"""

import math
from typing import NamedTuple

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.first_fit import FINEST_NOISE
from stream_blr.model.adaptive.inputs import standardise
from stream_blr.model.adaptive.members import REVERSION_STEPS, WALK, WHITE_SHARE, forecast, own_step, walked
from stream_blr.model.adaptive.pooling import teach
from stream_blr.model.clock import MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.factors import SMALLEST_NOISE, dot
from stream_blr.model.header import LARGEST_SQUARED_Z, UNLISTED_PRIOR, YOUTH_PAIRS, is_y_stuck
from stream_blr.model.jit import helper

# What each pair leaves of a member's evidence. Without it, the member that won early would keep the lead for ever.
EVIDENCE_DISCOUNT = 0.995

# The memory, in pairs, of the size of the latest errors. A much longer one would miss a rough spell, and a shorter one
# would follow single errors.
VOLATILITY_MEMORY = 6.0

# The share of a drifting member's variance that follows its latest errors. Without it, intervals would be too narrow in
# rough spells and too wide in calm ones.
VOLATILITY_SHARE = 0.5

# The most evidence that γ, the share of the noise that grows with the level, can rest on. Without it, γ would stop
# moving.
MOST_LEVEL_INFORMATION = 400.0

# The most that γ can be. At 1, an estimate of zero would have no noise at all.
LARGEST_LEVEL_SHARE = 0.95

# The weight, in pairs, of the starting beliefs: the tails below, and that the variances are right. Without it, the
# first few errors would set the width of the interval.
PRIOR_PAIRS = 100.0

# The degrees of freedom of the Student-t by which evidence is weighed, and of the interval at the start. With a
# normal's tails, one large error would decide between the members.
TAIL_DEGREES = 5.0

# E|t|/std is this for a normal, and lower by about ABSOLUTE_PER_TAIL/ν for a Student-t. The two turn earlier errors
# into the degrees of freedom ν. Without them, the interval could not follow the sensor's own tails.
NORMAL_ABSOLUTE = math.sqrt(2 / math.pi)
ABSOLUTE_PER_TAIL = 0.315

# The age at which the audit has half the say, and about how long errors persist. Without the handover, a filter that
# only chases the latest error would be trusted long after the reference has left.
HANDOVER_STEPS = 12.0

# The most that one-step evidence can say for "this sensor never drifts". At 1, a sensor that has been stable would
# allow for no drift, however long it went unchecked.
STATIC_TRUST = 0.98

# How many slow steps a frozen copy is scored for: a week of hours. With much less, the audit would never see the long
# range.
FREEZE_STEPS = 168.0

# A pair after a gap counts as up to this many in the audit. Without the credit, rare checks would teach the audit
# almost nothing, and without its cap one check would be the whole audit.
LONGEST_CREDIT = 16.0

# A member with 1/8 more squared error than the best has 1/e of its weight. Without it, poor members would weigh as much
# as good ones at long range.
AUDIT_SHARPNESS = 8.0


class Mixture(NamedTuple):
    """The bank's prediction at one x, with what learning the pair needs from it."""

    mean: float
    epistemic: float
    aleatoric: float
    level: float  # mean²/E[y²]
    loudness: float  # the factor on white noise at this level
    exposure: float  # the variance that one unit of drift causes at this x
    swing: float  # the variance of y about θ alone: how far a passing disturbance can take it
    lasting: float  # the estimate of θ alone


@helper
def weigh(row: Floats, columns: int, work: Floats) -> None:
    """Write the members' weights for short and for long range."""
    short, long = work[ws.SHORT_WEIGHTS], work[ws.LONG_WEIGHTS]
    best_evidence, least_error = -math.inf, math.inf
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        best_evidence = max(best_evidence, head.evidence)
        least_error = min(least_error, head.audit_error)
    sharpness = AUDIT_SHARPNESS * at.fields_of(row, columns).audit_weight / MEMORY
    sharpness /= max(least_error, SMALLEST_NOISE)
    short_total = long_total = 0.0
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        # shortₘ ∝ exp(evidenceₘ),  longₘ ∝ exp(−sharpness·audit errorₘ)
        short[member] = math.exp(head.evidence - best_evidence)
        long[member] = math.exp(sharpness * (least_error - head.audit_error))
        # A few copies say little, so the more pairs the slow member pools, the more it is favoured beforehand.
        long[member] *= own_step(row, columns, member)
        short_total += short[member]
        long_total += long[member]
    # Where the static member wins at short range there is no drift, and it should lead at long range too.
    # The odds are squared, since a slow filter can always pass for a static one at little cost.
    stable = STATIC_TRUST * short[0] ** 2 / (short[0] ** 2 + (short_total - short[0]) ** 2)
    for member in range(at.MEMBERS):
        short[member] /= short_total
        long[member] *= (1 - stable) / long_total
    long[0] += stable


@helper
def present_scale(head: at.Head, member: int) -> float:
    """Return a member's noise scale, which for a drifting one is adjusted by the size of its latest errors."""
    return float(head.scale * (1 + VOLATILITY_SHARE * (head.volatility - 1) if member else 1.0))


@helper
def noise_floor(fields: at.Fields) -> float:
    """Return the least noise variance. Smaller errors are the model's own rounding."""
    return float(FINEST_NOISE * (fields.y_variance + FINEST_NOISE * fields.y_mean**2) + SMALLEST_NOISE)


@helper
def tail_degrees(fields: at.Fields) -> float:
    """Return the degrees of freedom, from 4 to 100, of the Student-t whose E|t|/std matches that of earlier errors."""
    ratio = fields.mean_absolute_z / math.sqrt(fields.mean_squared_z + SMALLEST_NOISE)
    return float(1 / min(max((NORMAL_ABSOLUTE - ratio) / ABSOLUTE_PER_TAIL, 0.01), 0.25))


@helper
def handover(steps: float) -> float:
    """Return the long range's share of an estimate, so many steps after the last pair."""
    return (steps - 1) / (steps - 1 + HANDOVER_STEPS)


@helper
def frozen_mean(row: Floats, columns: int, work: Floats) -> float:
    """Return the frozen copies' estimate at the inputs in the workspace."""
    mean = 0.0
    for member in range(at.MEMBERS):
        frozen = at.member_of(row, columns, member).frozen
        mean += work[ws.LONG_WEIGHTS, member] * dot(frozen, work[ws.OFFSETS], columns)
    return mean


@helper
def predict(row: Floats, x: Floats, intercept: bool, steps: float, work: Floats) -> Mixture:
    """Return the bank's estimate at x, `steps` after the last pair learned.

    The inputs, the weights and each member's forecast stay in the workspace, for the functions that judge the pair and
    learn it.
    """
    columns = len(x)
    fields = at.fields_of(row, columns)
    exposure, unknown_terms = standardise(row, x, intercept, work[ws.OFFSETS])
    weigh(row, columns, work)
    means, short, long = work[ws.MEANS], work[ws.SHORT_WEIGHTS], work[ws.LONG_WEIGHTS]
    slow_mean = 0.0
    for member in range(at.MEMBERS):
        forecast(row, columns, member, steps, exposure, work)
        slow_mean += long[member] * dot(at.member_of(row, columns, member).mean, work[ws.OFFSETS], columns)
    short_mean, long_mean = dot(short, means, at.MEMBERS), dot(long, means, at.MEMBERS)

    # White noise grows with the level: L = 1 − γ + γ·mean²/E[y²]
    mean_square = fields.y_mean**2 + fields.y_variance
    level = slow_mean * slow_mean / mean_square if mean_square > SMALLEST_NOISE else 1.0
    loudness = 1 + fields.level_share * (level - 1)

    # A mixture's variance is Σₘ wₘ(varianceₘ + (meanₘ − mean)²).
    short_epistemic = long_epistemic = short_white = calm_white = long_white = swing = 0.0
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        scale, present = head.scale, present_scale(head, member)
        state, white = work[ws.STATE_VARIANCES, member], WHITE_SHARE[member] * loudness
        short_epistemic += short[member] * (present * state + (means[member] - short_mean) ** 2)
        long_epistemic += long[member] * (scale * state + (means[member] - long_mean) ** 2)
        short_white += short[member] * present * white
        calm_white += short[member] * scale * white
        long_white += long[member] * scale * white
        swing += short[member] * present * (white + (1 - WHITE_SHARE[member]) * exposure)

    # The audit scales the whole long-range variance. What white noise does not explain is epistemic.
    factor = fields.audit_factor * (1 + (1 - short[0]) * YOUTH_PAIRS / fields.learned)
    long_epistemic = max(factor * (long_epistemic + long_white) - calm_white, min(factor, 1.0) * long_epistemic)
    # Each figure is (1 − late)·short range + late·long range.
    late = handover(steps)
    epistemic = (1 - late) * short_epistemic + late * long_epistemic
    aleatoric = (1 - late) * short_white + late * calm_white
    # A column that moves for the first time may explain all of y.
    epistemic += unknown_terms * (fields.y_variance + UNLISTED_PRIOR * aleatoric)
    mean = short_mean + late * (long_mean - short_mean)
    return Mixture(mean, epistemic, aleatoric, level, loudness, exposure, swing, slow_mean)


@helper
def fading(row: Floats, columns: int, steps: float, mixture: Mixture, work: Floats) -> tuple[float, float]:
    """Return the share of the epistemic variance from `predict` that fades, and its time constant in steps.

    The short range knows how fast φ moves, and the mixture how far it goes. The time constant is their ratio.
    """
    late = handover(steps)
    total = SMALLEST_NOISE
    passing = speed = 0.0
    for member in range(at.MEMBERS):
        scale, short = at.head_of(row, columns, member).scale, work[ws.SHORT_WEIGHTS, member]
        weight = (1 - late) * short + late * work[ws.LONG_WEIGHTS, member]
        renewed = scale * (1 - work[ws.DECAYS, member] ** 2) * (1 - WHITE_SHARE[member]) * mixture.exposure
        total += weight * scale * work[ws.STATE_VARIANCES, member]
        passing += weight * renewed
        speed += short * renewed / (REVERSION_STEPS[member] * own_step(row, columns, member))
    if not (speed > 0 and total + mixture.epistemic < math.inf):
        return 0.0, 0.0
    return passing / total, min(
        passing / total * mixture.epistemic / speed, REVERSION_STEPS[at.SLOW] * at.slow_step(row, columns)
    )


@helper
def copy_life(row: Floats, columns: int) -> float:
    """Return for how many steps a frozen copy is scored. A young sensor's copies are soon out of date."""
    return float(min(FREEZE_STEPS * at.slow_step(row, columns), at.fields_of(row, columns).learned / 2))


@helper
def freeze(row: Floats, columns: int) -> None:
    """Copy the lasting calibration of each member and of the static fit, for later pairs to score."""
    fields = at.fields_of(row, columns)
    fields.frozen_age = fields.frozen_use = 0.0
    for member in range(at.MEMBERS + 1):
        frozen, mean, _ = at.member_of(row, columns, member) if member < at.MEMBERS else at.static_fit_of(row, columns)
        for j in range(columns):
            frozen[j] = mean[j]


@helper
def audit(row: Floats, columns: int, mixture: Mixture, steps: float, y: float, y_variance: float, work: Floats) -> None:
    """Score the frozen copies, as if no pair had come since they were made."""
    fields, means, weights = at.fields_of(row, columns), work[ws.FROZEN_MEANS], work[ws.LONG_WEIGHTS]
    fields.frozen_age += steps
    age = fields.frozen_age
    for member in range(at.MEMBERS):
        means[member] = dot(at.member_of(row, columns, member).frozen, work[ws.OFFSETS], columns)
    # The variance that the copies would have claimed by now: V = κ·Σₘ wₘ(varianceₘ + (meanₘ − mean)²)
    mean, variance = dot(weights, means, at.MEMBERS), 0.0
    for member in range(at.MEMBERS):
        white = WHITE_SHARE[member]
        drift = (1 - white + WALK[member] * walked(age / own_step(row, columns, member))) * mixture.exposure
        own = work[ws.SLOW_VARIANCES, member] + drift + white * mixture.loudness
        variance += weights[member] * (at.head_of(row, columns, member).scale * own + (means[member] - mean) ** 2)
    variance *= fields.audit_factor
    inverse = 1 / (variance + y_variance + SMALLEST_NOISE)

    slow_step = at.slow_step(row, columns)
    credit = min(steps, LONGEST_CREDIT * slow_step)
    fields.frozen_use += credit
    # A pair counts for less while the copies are fresh, and as far as the reference's own noise explains its error.
    credit *= age / (age + HANDOVER_STEPS * slow_step) * variance * inverse / slow_step
    fields.audit_weight = min(fields.audit_weight + credit, MEMORY)
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        squared_z = min((y - means[member]) ** 2 * inverse, LARGEST_SQUARED_Z)
        head.audit_error += credit / (fields.audit_weight + 1) * (squared_z - head.audit_error)
    # κ ← κ(1 + rate·(e²/κV − 1)), a running mean of e²/V
    rate = credit / min(fields.audit_weight + PRIOR_PAIRS, MEMORY)
    factor = fields.audit_factor * (1 + rate * (min((y - mean) ** 2 * inverse, LARGEST_SQUARED_Z) - 1))
    fields.audit_factor = min(max(factor, 1e-4), 1e6)


@helper
def _learn_noise_shape(fields: at.Fields, mixture: Mixture, squared_z: float) -> None:
    """From the mixture's squared standardised error, learn the tails and the share γ."""
    rate = 1 / min(PRIOR_PAIRS + fields.learned, 2 * MEMORY)
    fields.mean_absolute_z += rate * (math.sqrt(squared_z) - fields.mean_absolute_z)
    fields.mean_squared_z += rate * (squared_z - fields.mean_squared_z)
    # A Newton step up the likelihood: g = ∂ log L/∂γ,  J += g²,  γ += (e²/V − 1)·g/J
    slope = min(max((mixture.level - 1) / mixture.loudness, -2.0), 2.0)
    fields.level_information = min(fields.level_information + slope * slope, MOST_LEVEL_INFORMATION)
    share = fields.level_share + (squared_z - 1) * slope / fields.level_information
    fields.level_share = min(max(share, 0.0), LARGEST_LEVEL_SHARE)


@helper
def learn(
    row: Floats,
    x: Floats,
    intercept: bool,
    mixture: Mixture,
    steps: float,
    y: float,
    y_variance: float,
    work: Floats,
) -> None:
    """Learn the pair that `predict` has just predicted."""
    columns, fields = len(x), at.fields_of(row, len(x))
    informative = not is_y_stuck(row, y)
    if informative:
        fields.noise_pairs += 1
        audit(row, columns, mixture, steps, y, y_variance, work)
        squared_z = (y - mixture.mean) ** 2 / (mixture.epistemic + mixture.aleatoric + y_variance)
        _learn_noise_shape(fields, mixture, min(squared_z, LARGEST_SQUARED_Z))
    # Twice the rate of a plain mean, so that a poor first estimate fades as 1/n².
    scale_rate = 1 / min(1 + fields.noise_pairs / 2, MEMORY)
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        present = present_scale(head, member)
        white = WHITE_SHARE[member] * mixture.loudness
        if informative:
            own = present * (work[ws.STATE_VARIANCES, member] + white)
            inverse = 1 / (own + y_variance)
            squared_z = min((y - work[ws.MEANS, member]) ** 2 * inverse, 1e10)
            # The log density of a Student-t with ν = 5: −½·log(V·(1 + e²/3V)⁶)
            log_density = 0.5 * math.log(max(inverse / (1 + squared_z / 3) ** 6, 1e-300))
            head.evidence = EVIDENCE_DISCOUNT * head.evidence + log_density
            # The ratio of this error's variance to the scale, as far as the error is the sensor's own.
            ratio = (1 + own * inverse * (min(squared_z, LARGEST_SQUARED_Z) - 1)) * present / head.scale
            head.volatility += (min(ratio, 1e4) - head.volatility) / VOLATILITY_MEMORY
            head.scale = max(head.scale * (1 + scale_rate * (ratio - 1)), noise_floor(fields))
        teach(row, x, intercept, member, steps, y, white + y_variance / present, False, work)
    fields.learned += 1
    if fields.frozen_use >= copy_life(row, columns):
        freeze(row, columns)
