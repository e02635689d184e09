"""A static fit to every pair learned since the features last changed their units. No other shift touches it.

A sensor that lags or saturates seems to change again and again, and each change is soon undone. So the bank's
frozen copies are compared with this fit on later pairs, and it gets the share of the long range that it earns.
"""

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive.bank import FREEZE_STEPS, HANDOVER_STEPS, handover
from stream_blr.model.adaptive.first_fit import FLAT_PRIOR, SMALLEST_VARIANCE
from stream_blr.model.clock import MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW, SMALLEST_NOISE, condition, diagonal_at, dot, project
from stream_blr.model.header import SHIFTS
from stream_blr.model.jit import helper, inlined
from stream_blr.model.rounding import TAKES_WHOLE_PAIR, is_news

# The memory of the comparison, in slow steps. The swings that tell most are rare, and a short memory would forget them.
COMPARISON_MEMORY = 4 * MEMORY

# How many changes slow drift counts as. Without it, the static fit would get no share unless a shift had been flagged.
SLOW_CHANGES = 0.25


@inlined
def static_share(row: Floats, columns: int) -> float:
    """Return the share of the long range that the static fit gets.

    λ minimises Σ(y − b − λ(h − b))², for the bank's b and the static fit's h. It is how much of a change is undone,
    and the present calibration rests on every recent one.
    """
    comparison = at.comparison_of(row, columns)
    if comparison.changes == 0 or comparison.pairs == 0 or comparison.agreement <= 0:
        return 0.0
    # Where the two hardly differ, λ is mostly noise. Errors persist, so a dozen slow steps count as one.
    independent_pairs = comparison.pairs / (HANDOVER_STEPS * at.slow_step(row, columns))
    undone = comparison.agreement / (comparison.separation + comparison.error / independent_pairs + SMALLEST_NOISE)
    # share = 1 − (1 − λ)^changes
    return float(1 - (1 - min(undone, 1.0)) ** comparison.changes)


@inlined
def lasting_estimate(row: Floats, x: Floats, bank_estimate: float) -> float:
    """Return the estimate of the lasting calibration, which is the bank's θ with the static fit's share."""
    share = static_share(row, len(x))
    if share == 0:
        return bank_estimate
    return bank_estimate + share * (dot(at.static_fit_of(row, len(x)).mean, x, len(x)) - bank_estimate)


@helper
def lean_on_static_fit(
    row: Floats, x: Floats, mean: float, epistemic: float, noise: float, steps: float
) -> tuple[float, float, float]:
    """Move an estimate and its epistemic variance towards the static fit's, as the last pair ages.

    Return both, and the share of the way that the estimate has gone.
    """
    comparison = at.comparison_of(row, len(x))
    apart = dot(at.static_fit_of(row, len(x)).mean, x, len(x)) - mean
    if comparison.pairs == 0 or not apart * apart < OVERFLOW:
        return mean, epistemic, 0.0
    share = handover(steps) * static_share(row, len(x))
    if row[SHIFTS] > 0 and 2 * comparison.changes > SLOW_CHANGES:
        # Slopes from a few similar pairs can be far off elsewhere. Trust up to twice the lead that pairs have shown.
        trusted = min(4 * (comparison.lead + noise) / (apart * apart + SMALLEST_NOISE), 1.0) ** 2
        share += (1 - share) * (1 - 1 / steps) * (1 - trusted)
        epistemic += share * max(comparison.error - noise - epistemic, 0.0)
    return mean + share * apart, epistemic, share


@helper
def score_static_fit(row: Floats, x: Floats, y: float, bank_mean: float) -> None:
    """Compare the bank and the static fit on a pair that neither has learned.

    A `bank_mean` equal to y counts the pair in favour of a change.
    """
    comparison, static = at.comparison_of(row, len(x)), at.static_fit_of(row, len(x))
    apart = dot(static.frozen, x, len(x)) - bank_mean
    error = y - dot(static.mean, x, len(x))
    if apart * apart + error * error + (y - bank_mean) ** 2 < OVERFLOW:
        slow_step = at.slow_step(row, len(x))
        comparison.pairs = min(comparison.pairs + 1, COMPARISON_MEMORY * slow_step)
        memory = FREEZE_STEPS if comparison.changes < SLOW_CHANGES else COMPARISON_MEMORY
        comparison.changes += (SLOW_CHANGES - comparison.changes) / (memory * slow_step)
        comparison.agreement += (apart * (y - bank_mean) - comparison.agreement) / comparison.pairs
        comparison.separation += (apart * apart - comparison.separation) / comparison.pairs
        comparison.error += (error * error - comparison.error) / comparison.pairs
        lead = error * error - (y - bank_mean) ** 2
        comparison.lead = max(comparison.lead * (1 - 1 / (HANDOVER_STEPS * slow_step)), lead, SMALLEST_NOISE)


@helper
def learn_static_fit(row: Floats, x: Floats, y: float, projection: Floats) -> None:
    """Add a pair to the static fit by recursive least squares. A fit that overflows starts again."""
    comparison, (_, mean, factors) = at.comparison_of(row, len(x)), at.static_fit_of(row, len(x))
    project(factors, x, projection)
    for j in range(len(x)):
        if factors[diagonal_at(j)] == 0 and is_news(factors, x, projection, j):
            news = projection[j] ** 2
            factors[diagonal_at(j)] = FLAT_PRIOR / max(x[j] * x[j], news, SMALLEST_VARIANCE)
            # One pair fixes one coefficient. Whether later columns move on their own shows only in later pairs.
            if factors[diagonal_at(j)] * news > TAKES_WHOLE_PAIR:
                break
    # e = y − xᵀμ,  s = 1 + xᵀΣx,  μ += Σx·e/s,  S += e²/s
    error = y - dot(mean, x, len(x))
    comparison.fitted += 1
    comparison.squares += error * error / condition(mean, factors, projection, error, 1.0)
    if not dot(mean, mean, len(mean)) + _total(factors) + comparison.squares < OVERFLOW:
        comparison.fitted = comparison.squares = 0.0
        at.clear(mean)
        at.clear(factors)


@inlined
def _total(values: Floats) -> float:
    """Return the sum of the absolute values."""
    total = 0.0
    for value in values:
        total += abs(value)
    return total
