"""Uses the fleet prior inside a step: updates it with the sensor's own pairs, and blends it with the sensor's estimate.

The first pairs show how the unit differs from its family, and a passing disturbance too. Both have covariances in
proportion to the matrix H of `packing.py`, so one regression finds their sum, and the unit keeps its share. Nothing
here writes to a state.
"""

import math

import numpy as np

from stream_blr.model import header
from stream_blr.model.clock import CADENCE, LONGEST_GAP_SECONDS
from stream_blr.model.contract import Floats
from stream_blr.model.equations import blend_equation
from stream_blr.model.factors import OVERFLOW, condition, diagonal_at, dot, packed_size, project
from stream_blr.model.fleet_prior.packing import head_of, unpack
from stream_blr.model.jit import Matrix, helper, inlined, optional, part
from stream_blr.model.outputs import (
    ALEATORIC,
    CORRECTION,
    EPISTEMIC,
    FADING,
    MEAN,
    NOISE_SECONDS,
    STD,
    write_estimate,
    write_tails,
)
from stream_blr.model.quantiles import FEWEST_DEGREES, half_width

# From so many pairs on, the prior has no say. Without it, a well-checked sensor would depend on its family for ever.
AMPLE_PAIRS = 300.0

# Errors persist, so the first pairs are worth this many at most, and each only half. Without it, one afternoon's pairs
# would overrule the whole family.
INDEPENDENT_PAIRS = 3.0

# The share of the differences between units that the first pairs cannot show. Without it, a few pairs would narrow the
# interval more than they can justify.
UNLEARNED_SHARE = 0.25

# A smaller share of the estimate counts as none. Without it, estimates that the prior hardly moves would carry its
# flag.
LEAST_SAY = 0.01


def new_scratch(columns: int) -> Floats:
    """Return room for three vectors, the factors, and the rows of evidence."""
    return np.full(3 * columns + packed_size(columns) + header.warm_up_pairs(columns) * (columns + 2), math.nan)


@inlined
def evidence_row(scratch: Floats, columns: int, index: int) -> Floats:
    """Return a view of one of the sensor's own pairs in the scratch: x, y, and its variance in units of the noise."""
    return part(scratch, 3 * columns + packed_size(columns) + index * (columns + 2), columns + 2)


@inlined
def is_consulted(row: Floats, prior_row: int) -> bool:
    """Say whether a step has a prior, and the sensor has few enough pairs to need it."""
    return bool(prior_row >= 0 and row[header.ACCEPTED] < AMPLE_PAIRS)


@helper
def write_fit_as_evidence(mean: Floats, factors: Floats, unit: float, scratch: Floats) -> int:
    """Write rows of evidence that say as much as a fit b does, and return their number.

    There is one for each row r of U⁻¹, with x = r, y = rᵀb and the variance Dⱼ.
    """
    columns, count = len(mean), 0
    for j in range(columns):
        if factors[diagonal_at(j)] > 0:
            pair = evidence_row(scratch, columns, count)
            for k in range(columns):
                pair[k] = (1.0 if k == j else 0.0) - dot(pair, factors[packed_size(k) :], k)
            pair[columns], pair[columns + 1] = dot(pair, mean, columns), factors[diagonal_at(j)] / unit
            count += 1
    return count


@helper
def _fleet_estimate(
    prior: Floats, x: Floats, pairs: float, rows: int, squares: float, scratch: Floats
) -> tuple[float, float, float]:
    """Return the prior's mean at x, its variance and the noise, given the rows of evidence in the scratch.

    `squares` is the sum of squared residuals that the evidence leaves out. The scratch then starts with the
    coefficients behind that mean.
    """
    columns = len(x)
    head = head_of(prior)
    mean, shape = unpack(prior, columns)
    fit, projection = part(scratch, 0, columns), part(scratch, columns, columns)
    # Without pairs: mean = xᵀμ,  variance = τ²·xᵀHx
    estimate, leverage = dot(mean, x, columns), project(shape, x, projection)
    for j in range(columns):
        fit[j] = mean[j]
    if rows == 0:
        return estimate, head.between * leverage, head.noise

    # The pairs see the unit's difference and a disturbance together. `kept` is the share of that sum which lasts.
    seen = head.between + head.noise / 2
    kept = (head.between - UNLEARNED_SHARE * min(head.between, head.noise)) / seen
    noise = head.noise * max(2.0, pairs / INDEPENDENT_PAIRS)
    factors = part(scratch, 3 * columns, len(shape))
    for i in range(len(shape)):
        factors[i] = shape[i]
    misfit = squares / noise
    for i in range(rows):
        pair = evidence_row(scratch, columns, i)
        project(factors, part(pair, 0, columns), projection)
        error = pair[columns] - dot(fit, pair, columns)
        misfit += error * error / (seen * condition(fit, factors, projection, error, pair[columns + 1] * noise / seen))
    # variance = τ²·xᵀHx − kept²·seen·(xᵀHx − xᵀH′x), where H′ is H after the evidence
    variance = head.between * leverage - kept * kept * seen * (leverage - project(factors, x, projection))
    # As in a Student-t, pairs that are less like the family's than expected widen everything.
    degrees = head.degrees + 1
    widening = max((degrees + misfit) / (degrees + min(pairs, columns) + pairs * head.noise / noise), 1.0)
    estimate += kept * (dot(fit, x, columns) - estimate)
    for j in range(columns):
        fit[j] = mean[j] + kept * (fit[j] - mean[j])
    return estimate, widening * max(variance, 0.0), widening * head.noise


@optional
def blend_in_fleet_prior(
    prior: Floats,
    row: Floats,
    x: Floats,
    evidence: tuple[int, float, float],
    drift: tuple[float, float],
    curve: Floats,
    scratch: Floats,
    numbers: Matrix,
    equations: Matrix,
    step: int,
) -> bool:
    """Blend the prior's estimate into the one written for this step, and say whether it has a say.

    `evidence` is the number of its rows in the scratch, the pairs behind them, and their squared residuals.
    """
    rows, pairs, squares = evidence
    head = head_of(prior)
    mean, variance, noise = _fleet_estimate(prior, x, pairs, rows, squares, scratch)
    drifted = drift[0] + drift[1] * mean * mean
    own = numbers[STD, step] ** 2
    # τ² rests on few differences. That widens the interval, but is no reason to prefer the sensor's own estimate.
    epistemic = variance * (1 + 2 / (head.degrees + min(pairs, len(x)))) ** 2 + drifted
    expected = variance + drifted + noise
    # Half of the noise goes with the level, and over the family's pairs it still averages σ². Otherwise an interval
    # from a clean season would be too narrow for a polluted one.
    noise *= (1 + (mean * mean + head.noise) / head.level) / 2
    total = epistemic + noise
    width = half_width(curve, FEWEST_DEGREES + head.degrees)
    if not 0 < total < OVERFLOW - mean * mean:
        return False
    say = 1.0
    persistence = row[CADENCE] * header.WARM_UP_PAIRS if row[CADENCE] > 0 else LONGEST_GAP_SECONDS
    if not math.isnan(own):
        # The odds go by the variances, squared, and fall to nothing as the pairs become ample.
        accepted = row[header.ACCEPTED]
        against = 4 * (expected / own) ** 2 * (accepted + header.WARM_START_DEGREES)
        say = ((AMPLE_PAIRS - accepted) / (AMPLE_PAIRS - accepted + against) - LEAST_SAY) / (1 - LEAST_SAY)
        if not say > 0:
            return False
        # Precisions are averaged, so that a wild estimate with little say cannot widen the interval.
        blended = 1 / (say / total + (1 - say) / own)
        own_part, fleet_part = (1 - say) * blended / own, say * blended / total
        epistemic = fleet_part * epistemic + own_part * numbers[EPISTEMIC, step]
        noise = fleet_part * noise + own_part * numbers[ALEATORIC, step]
        if row[header.DISPUTED]:
            epistemic = max(epistemic, numbers[EPISTEMIC, step])
        mean += (1 - say) * (numbers[MEAN, step] - mean)
        persistence += (1 - say) * (numbers[NOISE_SECONDS, step] - persistence)
        numbers[FADING, step] *= own_part
        numbers[CORRECTION, step] *= 1 - say
    write_estimate(numbers, step, mean, epistemic, noise, width * math.sqrt(epistemic + noise))
    write_tails(numbers, step, FEWEST_DEGREES + head.degrees)
    numbers[NOISE_SECONDS, step] = persistence
    if len(equations):
        blend_equation(equations[step], part(scratch, 0, len(x)), say)
    return True
