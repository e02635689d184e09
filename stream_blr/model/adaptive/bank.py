"""The bank: how its members are mixed into one estimate, and how each pair judges them.

Just after a pair, members are weighted by how well they have predicted one pair ahead. As the last pair
ages, the weights pass to an audit, which scores frozen copies of the members on much later pairs.
"""

import math
from typing import NamedTuple

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.first_fit import FINEST_NOISE
from stream_blr.model.adaptive.inputs import standardise
from stream_blr.model.adaptive.members import REVERSION_STEPS, WALK, WHITE_SHARE, forecast, update, walked
from stream_blr.model.clock import MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.factors import SMALLEST_NOISE, dot
from stream_blr.model.jit import helper
from stream_blr.model.ledger import LARGEST_SURPRISE, UNLISTED_PRIOR, is_stuck

EVIDENCE_DISCOUNT = 0.995  # per pair
VOLATILITY_MEMORY = 6.0  # in pairs
VOLATILITY_SHARE = 0.5  # of a drifting member's variance that follows its latest errors
MOST_LEVEL_INFORMATION = 400.0  # so that γ, the share of the noise that grows with the level, can still move
LARGEST_LEVEL_SHARE = 0.95
PRIOR_PAIRS = 100.0  # the weight of the starting beliefs: the tails below, and that the variances are right
TAIL_DEGREES = 5.0  # of the Student-t by which evidence is weighed, and of the interval at the start
NORMAL_ABSOLUTE = math.sqrt(2 / math.pi)  # E|t|/std of a normal
ABSOLUTE_PER_TAIL = 0.315  # That of a Student-t is lower by about this much over ν.

HANDOVER_STEPS = 12.0  # the age at which the audit has half the say
STATIC_TRUST = 0.98  # the most that one-step evidence can say for "this sensor never drifts"
FREEZE_STEPS = 168.0  # how long a frozen copy is scored
LONGEST_CREDIT = 16.0  # A pair after a gap counts as up to this many in the audit.
AUDIT_SHARPNESS = 8.0  # A member with 1/8 more squared error than the best has 1/e of its weight.
YOUTH_PAIRS = 30.0  # After n pairs, the long range and the outlier gate are wider by this over n.


class Mixture(NamedTuple):
    mean: float
    epistemic: float
    aleatoric: float
    level: float  # mean²/E[y²]
    loudness: float  # the factor on white noise at this level
    exposure: float
    swing: float  # the variance of y about θ alone: how far a passing disturbance can take it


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
        short[member] = math.exp(head.evidence - best_evidence)
        long[member] = math.exp(sharpness * (least_error - head.audit_error))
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
    return float(head.scale * (1 + VOLATILITY_SHARE * (head.volatility - 1) if member else 1.0))


@helper
def noise_floor(fields: at.Fields) -> float:
    """Below this, errors are the model's own rounding."""
    return float(FINEST_NOISE * (fields.y_variance + FINEST_NOISE * fields.y_mean**2) + SMALLEST_NOISE)


@helper
def tail_degrees(fields: at.Fields) -> float:
    """The degrees of freedom of the Student-t whose E|t|/std matches that of past errors."""
    ratio = fields.absolute_surprise / math.sqrt(fields.squared_surprise + SMALLEST_NOISE)
    return float(1 / min(max((NORMAL_ABSOLUTE - ratio) / ABSOLUTE_PER_TAIL, 0.01), 0.25))


@helper
def handover(steps: float) -> float:
    """The long range's share, so many steps after the last pair."""
    return (steps - 1) / (steps - 1 + HANDOVER_STEPS)


@helper
def frozen_mean(row: Floats, columns: int, work: Floats) -> float:
    """The frozen copies' estimate at the inputs in the workspace."""
    mean = 0.0
    for member in range(at.MEMBERS):
        frozen = at.member_of(row, columns, member).frozen
        mean += work[ws.LONG_WEIGHTS, member] * dot(frozen, work[ws.OFFSETS], columns)
    return mean


@helper
def predict(row: Floats, x: Floats, intercept: bool, steps: float, work: Floats) -> Mixture:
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
    late = handover(steps)
    epistemic = (1 - late) * short_epistemic + late * long_epistemic
    aleatoric = (1 - late) * short_white + late * calm_white
    epistemic += unknown_terms * (fields.y_variance + UNLISTED_PRIOR * aleatoric)
    mean = short_mean + late * (long_mean - short_mean)
    return Mixture(mean, epistemic, aleatoric, level, loudness, exposure, swing)


@helper
def fading(row: Floats, columns: int, steps: float, mixture: Mixture, work: Floats) -> tuple[float, float]:
    """Of the epistemic variance that `predict` has just found: the share that is φ's, and its time constant in steps.

    The short range knows how fast φ moves, and the mixture how far it goes. The time constant is their ratio.
    """
    late, total, passing, speed = handover(steps), SMALLEST_NOISE, 0.0, 0.0
    for member in range(at.MEMBERS):
        scale, short = at.head_of(row, columns, member).scale, work[ws.SHORT_WEIGHTS, member]
        weight = (1 - late) * short + late * work[ws.LONG_WEIGHTS, member]
        renewed = scale * (1 - work[ws.DECAYS, member] ** 2) * (1 - WHITE_SHARE[member]) * mixture.exposure
        total += weight * scale * work[ws.STATE_VARIANCES, member]
        passing += weight * renewed
        speed += short * renewed / REVERSION_STEPS[member]
    if not (speed > 0 and total + mixture.epistemic < math.inf):
        return 0.0, 0.0
    return passing / total, min(passing / total * mixture.epistemic / speed, REVERSION_STEPS[at.MEMBERS - 1])


@helper
def freeze(row: Floats, columns: int) -> None:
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
    mean, variance = dot(weights, means, at.MEMBERS), 0.0
    for member in range(at.MEMBERS):
        white = WHITE_SHARE[member]
        drift = (1 - white + WALK[member] * walked(age)) * mixture.exposure
        own = work[ws.SLOW_VARIANCES, member] + drift + white * mixture.loudness
        variance += weights[member] * (at.head_of(row, columns, member).scale * own + (means[member] - mean) ** 2)
    variance *= fields.audit_factor
    inverse = 1 / (variance + y_variance + SMALLEST_NOISE)

    credit = min(steps, LONGEST_CREDIT)
    fields.frozen_use += credit
    credit *= age / (age + HANDOVER_STEPS) * variance * inverse
    fields.audit_weight = min(fields.audit_weight + credit, MEMORY)
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        surprise = min((y - means[member]) ** 2 * inverse, LARGEST_SURPRISE)
        head.audit_error += credit / (fields.audit_weight + 1) * (surprise - head.audit_error)
    # κ ← κ(1 + rate·(e²/κV − 1)), a running mean of e²/V
    rate = credit / min(fields.audit_weight + PRIOR_PAIRS, MEMORY)
    factor = fields.audit_factor * (1 + rate * (min((y - mean) ** 2 * inverse, LARGEST_SURPRISE) - 1))
    fields.audit_factor = min(max(factor, 1e-4), 1e6)


@helper
def _learn_noise_shape(fields: at.Fields, mixture: Mixture, surprise: float) -> None:
    """From the mixture's squared standardised error, learn the tails and the share γ."""
    rate = 1 / min(PRIOR_PAIRS + fields.learned, 2 * MEMORY)
    fields.absolute_surprise += rate * (math.sqrt(surprise) - fields.absolute_surprise)
    fields.squared_surprise += rate * (surprise - fields.squared_surprise)
    # A Newton step up the likelihood: g = ∂ log L/∂γ,  J += g²,  γ += (e²/V − 1)·g/J
    slope = min(max((mixture.level - 1) / mixture.loudness, -2.0), 2.0)
    fields.level_information = min(fields.level_information + slope * slope, MOST_LEVEL_INFORMATION)
    share = fields.level_share + (surprise - 1) * slope / fields.level_information
    fields.level_share = min(max(share, 0.0), LARGEST_LEVEL_SHARE)


@helper
def learn(
    row: Floats,
    columns: int,
    intercept: bool,
    mixture: Mixture,
    steps: float,
    y: float,
    y_variance: float,
    work: Floats,
) -> None:
    """Learn the pair that `predict` has just predicted."""
    fields = at.fields_of(row, columns)
    informative = not is_stuck(row, y)
    if informative:
        fields.noise_pairs += 1
        audit(row, columns, mixture, steps, y, y_variance, work)
        surprise = (y - mixture.mean) ** 2 / (mixture.epistemic + mixture.aleatoric + y_variance)
        _learn_noise_shape(fields, mixture, min(surprise, LARGEST_SURPRISE))
    # Twice the rate of a plain mean, so that a poor first estimate fades as 1/n².
    scale_rate = 1 / min(1 + fields.noise_pairs / 2, MEMORY)
    for member in range(at.MEMBERS):
        head = at.head_of(row, columns, member)
        present = present_scale(head, member)
        white = WHITE_SHARE[member] * mixture.loudness
        if informative:
            own = present * (work[ws.STATE_VARIANCES, member] + white)
            inverse = 1 / (own + y_variance)
            surprise = min((y - work[ws.MEANS, member]) ** 2 * inverse, 1e10)
            # The log density of a Student-t with ν = 5: −½·log(V·(1 + e²/3V)⁶)
            log_density = 0.5 * math.log(max(inverse / (1 + surprise / 3) ** 6, 1e-300))
            head.evidence = EVIDENCE_DISCOUNT * head.evidence + log_density
            # The ratio of this error's variance to the scale, as far as the error is the sensor's own.
            ratio = (1 + own * inverse * (min(surprise, LARGEST_SURPRISE) - 1)) * present / head.scale
            head.volatility += (min(ratio, 1e4) - head.volatility) / VOLATILITY_MEMORY
            head.scale = max(head.scale * (1 + scale_rate * (ratio - 1)), noise_floor(fields))
        update(row, columns, intercept, member, steps, y, white + y_variance / present, work)
    fields.learned += 1
    if fields.frozen_use >= min(FREEZE_STEPS, fields.learned / 2):
        freeze(row, columns)
