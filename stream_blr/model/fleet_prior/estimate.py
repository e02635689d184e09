"""Inside a step: the fleet's estimate given the sensor's own pairs, and the hand-over to its own model.

The first pairs show how the unit differs from the fleet, and a passing disturbance too. Both have covariances in
proportion to H, so one regression finds their sum, and the unit keeps its share. Nothing here writes to a state.
"""

import math

import numpy as np

from stream_blr.model import ledger
from stream_blr.model.clock import CADENCE, LONGEST_GAP_SECONDS
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW, condition, diagonal_at, dot, packed_size, project
from stream_blr.model.fleet_prior.packing import head_of, unpack
from stream_blr.model.jit import helper, inlined, part, view
from stream_blr.model.outputs import ALEATORIC, EPISTEMIC, FADING, MEAN, NOISE_SECONDS, STD, UPPER, write_estimate
from stream_blr.model.quantiles import FEWEST_DEGREES, half_width

AMPLE_PAIRS = 300.0  # From so many pairs on, the fleet has no say.
INDEPENDENT_PAIRS = 3.0  # Errors persist, so the first pairs are worth this many at most, and each only half.
UNLEARNED_SHARE = 0.25  # of the differences between units, which the first pairs cannot show
LEAST_SAY = 0.01


def new_scratch(columns: int) -> Floats:
    """Room for three vectors, the factors, and the evidence: rows of x, y, and the variance in units of the noise."""
    return np.full(3 * columns + packed_size(columns) + ledger.warm_up_pairs(columns) * (columns + 2), math.nan)


@view
def evidence_row(scratch: Floats, columns: int, index: int) -> Floats:
    return part(scratch, 3 * columns + packed_size(columns) + index * (columns + 2), columns + 2)


@inlined
def is_consulted(row: Floats, prior_row: int) -> bool:
    return bool(prior_row >= 0 and row[ledger.ACCEPTED] < AMPLE_PAIRS)


@helper
def write_fit_as_evidence(mean: Floats, factors: Floats, unit: float, scratch: Floats) -> int:
    """A fit says as much as one pair for each row r of U⁻¹, with y = rᵀb and the variance Dⱼ. Return their number."""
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
    """The mean, its variance and the noise. `squares` is the sum of squared residuals that the evidence leaves out."""
    columns = len(x)
    head = head_of(prior)
    mean, shape = unpack(prior, columns)
    fit, projection = part(scratch, 0, columns), part(scratch, columns, columns)
    estimate, leverage = dot(mean, x, columns), project(shape, x, projection)
    if rows == 0:
        return estimate, head.between * leverage, head.noise

    seen = head.between + head.noise / 2
    kept = (head.between - UNLEARNED_SHARE * min(head.between, head.noise)) / seen
    noise = head.noise * max(2.0, pairs / INDEPENDENT_PAIRS)
    factors = part(scratch, 3 * columns, len(shape))
    for i in range(len(shape)):
        factors[i] = shape[i]
    for j in range(columns):
        fit[j] = mean[j]
    misfit = squares / noise
    for i in range(rows):
        pair = evidence_row(scratch, columns, i)
        project(factors, part(pair, 0, columns), projection)
        error = pair[columns] - dot(fit, pair, columns)
        misfit += error * error / (seen * condition(fit, factors, projection, error, pair[columns + 1] * noise / seen))
    variance = head.between * leverage - kept * kept * seen * (leverage - project(factors, x, projection))
    # As in a Student-t, pairs that are less like the fleet's than expected widen everything.
    degrees = head.degrees + 1
    widening = max((degrees + misfit) / (degrees + min(pairs, columns) + pairs * head.noise / noise), 1.0)
    return estimate + kept * (dot(fit, x, columns) - estimate), widening * max(variance, 0.0), widening * head.noise


@helper
def consult_fleet(
    prior: Floats,
    row: Floats,
    x: Floats,
    evidence: tuple[int, float, float],
    drift: tuple[float, float],
    curve: Floats,
    scratch: Floats,
    numbers: Floats,
    step: int,
) -> int:
    """Blend the fleet's estimate into the one written for this step, and return the flag if it has a say.

    `evidence` is the number of its rows in the scratch, the pairs behind them, and their squared residuals.
    """
    rows, pairs, squares = evidence
    head = head_of(prior)
    mean, variance, noise = _fleet_estimate(prior, x, pairs, rows, squares, scratch)
    drifted, own = drift[0] + drift[1] * mean * mean, numbers[STD, step] ** 2
    # τ² rests on few differences. That widens the interval, but is no reason to prefer the sensor's own estimate.
    epistemic = variance * (1 + 2 / (head.degrees + min(pairs, len(x)))) ** 2 + drifted
    total, width = epistemic + noise, half_width(curve, FEWEST_DEGREES + head.degrees)
    if not 0 < total < OVERFLOW - mean * mean:
        return 0
    persistence = row[CADENCE] * ledger.WARM_UP_PAIRS if row[CADENCE] > 0 else LONGEST_GAP_SECONDS
    if not math.isnan(own):
        # The odds go by the variances, squared, and fall to nothing as the pairs become ample.
        accepted = row[ledger.ACCEPTED]
        against = 4 * ((variance + drifted + noise) / own) ** 2 * (accepted + ledger.WARM_START_DEGREES)
        say = ((AMPLE_PAIRS - accepted) / (AMPLE_PAIRS - accepted + against) - LEAST_SAY) / (1 - LEAST_SAY)
        if not say > 0:
            return 0
        # Precisions are averaged, so that a wild estimate with little say cannot widen the interval.
        blended = 1 / (say / total + (1 - say) / own)
        own_part, fleet_part = (1 - say) * blended / own, say * blended / total
        epistemic = fleet_part * epistemic + own_part * numbers[EPISTEMIC, step]
        noise = fleet_part * noise + own_part * numbers[ALEATORIC, step]
        if row[ledger.DISPUTED]:
            epistemic = max(epistemic, numbers[EPISTEMIC, step])
        width += (1 - say) * ((numbers[UPPER, step] - numbers[MEAN, step]) / numbers[STD, step] - width)
        mean += (1 - say) * (numbers[MEAN, step] - mean)
        persistence += (1 - say) * (numbers[NOISE_SECONDS, step] - persistence)
        numbers[FADING, step] *= own_part
    write_estimate(numbers, step, mean, epistemic, noise, width * math.sqrt(epistemic + noise))
    numbers[NOISE_SECONDS, step] = persistence
    return ledger.FLEET_PRIOR
