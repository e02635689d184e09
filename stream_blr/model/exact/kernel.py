"""The exact model's step: textbook Bayesian linear regression, with known or learned noise.

y = xᵀw + ε, with ε ~ N(0, σ²) and the posterior w ~ N(μ, Σ). Σ is held as the factors UDUᵀ of `factors.py`. With
learned noise the posterior is normal-inverse-gamma, and Σ is in units of σ². An outlier is flagged, and learned like
any pair.
"""

import math

from stream_blr.model import flag, header
from stream_blr.model.activity import Residual, choose_main_column, lacks_main_column, note_pair
from stream_blr.model.clock import CADENCE, MEMORY, read_clock
from stream_blr.model.contract import Bools, Floats, Integers
from stream_blr.model.equations import parts_of, std_of_column
from stream_blr.model.factors import (
    OVERFLOW,
    SMALLEST_NOISE,
    add_variance,
    condition,
    diagonal_at,
    dot,
    packed_size,
    project,
)
from stream_blr.model.fleet_prior.estimate import blend_in_fleet_prior, is_consulted, write_fit_as_evidence
from stream_blr.model.jit import entry_point, helper, inlined, part, struct_view
from stream_blr.model.outputs import write_context, write_estimate, write_persistence, write_refusal, write_tails
from stream_blr.model.quantiles import FEWEST_DEGREES, half_width
from stream_blr.model.rounding import TAKES_WHOLE_PAIR, is_news, steady_constants
from stream_blr.model.spikes import screen_reading
from stream_blr.model.step import close_step, flag_fleet_prior, is_usable, open_step
from stream_blr.model.verification import drift_variances, unchecked_seconds

# The automatic prior variance of a term wⱼxⱼ, in units of σ². A much smaller one would pull the fit towards zero, and
# it would no longer be least squares.
FLAT_PRIOR = 1e20

# A pair with xᵀΣx above this many σ² only fixes a coefficient. Without it, such a pair would count as a residual of
# zero, and the noise would be understated.
UNINFORMED = 1e10

# The least square of a value that scales a prior. Without it, a tiny value would give an infinite variance.
SMALLEST_SQUARE = 1e-100

# How far forgetting may raise a variance that no pair is informing. Without a ceiling, the variance of a feature that
# stands still would grow exponentially, and its next move would throw the fit.
FORGETTING_HEADROOM = 100.0

# One pair leaves at least this share of a ceiling. Without it, one spike in x could pin the ceiling near zero.
CEILING_FALL = 0.25


class Fields:
    """The exact model's single numbers. They follow the header, and after them come μ, the ceilings and the factors."""

    pairs_needed: float  # before the first estimate; 0 with a given prior
    degrees: float  # ν, the degrees of freedom of the learned noise
    squared_innovations: float  # S = Σ e²/s, for each pair's error e and its variance s
    neighbour_products: float  # Σ eₜeₜ₋₁ over standardised innovations. This and the next may be negative.
    last_innovation: float


FIELDS, _fields_at = struct_view(Fields)


@inlined
def fields_of(row: Floats, columns: int) -> Fields:
    """Return a view of a row's `Fields`."""
    return _fields_at(row, header.header_size(columns))


@inlined
def posterior_of(row: Floats, columns: int) -> tuple[Floats, Floats, Floats]:
    """Return views of μ, the ceilings and the factors. A ceiling of 0 means "no prior yet"."""
    mean = header.header_size(columns) + FIELDS
    factors = part(row, mean + 2 * columns, packed_size(columns))
    return part(row, mean, columns), part(row, mean + columns, columns), factors


@helper
def learned_noise(fields: Fields) -> tuple[float, float]:
    """Return E[σ²] = (S/ν)·ν/(ν − 2), and ν."""
    degrees = max(fields.degrees, FEWEST_DEGREES)
    squared_scale = fields.squared_innovations / max(fields.degrees, 1.0)
    return max(squared_scale * degrees / (degrees - 2), SMALLEST_NOISE), degrees


@inlined
def _noise_pairs(fields: Fields) -> float:
    """Return how many pairs share one error: (1 + ρ)/(1 − ρ), for the correlation ρ between neighbours.

    The posterior takes errors as independent. The mean of a period cannot afford to, if they are not.
    """
    correlation = fields.neighbour_products / (fields.squared_innovations + SMALLEST_NOISE)
    return float(min((1 + correlation) / (1 - correlation), MEMORY)) if 0 < correlation < 1 else 1.0


@helper
def _forget(ceilings: Floats, factors: Floats, projection: Floats, noise: float, forgetting: float) -> None:
    """Apply Σ ← Σ/λ, except that each Dⱼ stops at a ceiling, which moves only when a pair informs direction j."""
    for j in range(len(ceilings)):
        at = diagonal_at(j)
        variance = min(factors[at] / forgetting, max(ceilings[j], factors[at]))
        factors[at] = variance
        information = variance * projection[j] * projection[j] / noise
        if information > 0.5 * (1 - forgetting):
            headroom = FORGETTING_HEADROOM * variance / (1 + information) / forgetting
            ceilings[j] = min(max(headroom, CEILING_FALL * ceilings[j]), FLAT_PRIOR / SMALLEST_SQUARE)


@helper
def _allow_drift(row: Floats, x: Floats, intercept: bool, offset: float, gain: float, projection: Floats) -> None:
    """Apply Σ += offset·e₀e₀ᵀ + gain·μμᵀ, so that a pair can move the calibration as far as it may have drifted."""
    mean, _, factors = posterior_of(row, len(x))
    for j in range(len(x)):
        projection[j] = mean[j]
    add_variance(factors, projection, gain)
    if intercept and factors[0] > 0:
        factors[0] = min(factors[0] + offset, OVERFLOW)


@inlined
def _first_variance(term_prior: float, value: float, news: float) -> float:
    """Return the automatic prior variance of a coefficient, scaled to the value with which its column first moves."""
    return term_prior / max(value * value, news * news, SMALLEST_SQUARE)


@helper
def _give_priors(row: Floats, x: Floats, projection: Floats, term_prior: float, noise: float) -> None:
    """Give the automatic prior to columns that have none, and that this pair is the first to inform."""
    _, ceilings, factors = posterior_of(row, len(x))
    is_flat = fields_of(row, len(x)).pairs_needed > 0
    for j in range(len(x)):
        if ceilings[j] == 0 and is_news(factors, x, projection, j):
            ceilings[j] = factors[diagonal_at(j)] = _first_variance(term_prior, x[j], projection[j])
            # One pair fixes one coefficient. Whether later columns move on their own shows only in later pairs.
            if is_flat and ceilings[j] * projection[j] ** 2 > TAKES_WHOLE_PAIR * noise:
                return


@helper
def _write_equation(weights: Floats, factors: Floats, unit: float, equation: Floats) -> None:
    """Write the posterior's means and standard deviations. `unit` is that of Σ."""
    values, stds, _ = parts_of(equation, len(weights))
    for j in range(len(weights)):
        values[j], stds[j] = weights[j], std_of_column(factors, len(weights), j, unit)


@entry_point
def step_exact(
    intercept: bool,
    rates: tuple[float, float],
    known_noise: float,
    forgetting: float,
    curve: Floats,
    projection: Floats,
    x: Floats,
    states: Floats,
    activities: Floats,
    rows: Integers,
    is_mean: Bools,
    design: Floats,
    y: Floats,
    y_variance: Floats,
    time: Floats,
    priors: Floats,
    prior_rows: Integers,
    scratch: Floats,
    numbers: Floats,
    counts: Integers,
    equations: Floats,
) -> None:
    """Predict each step in order, and learn its y if it has one. `contract.Model.step` describes the arrays.

    `known_noise` is σ², or 0 to learn it. `projection`, `x` and `scratch` are room to work in. The estimates are
    written to `numbers` and `counts`, and their
    equations to `equations`, unless that is empty.
    """
    columns = design.shape[1]
    own_noise = known_noise if known_noise > 0 else 1.0  # σ² in the units of Σ
    for step in range(len(rows)):
        row, activity = states[rows[step]], activities[rows[step]]
        steady_constants(row, design[step], x)
        fields = fields_of(row, columns)
        weights, ceilings, factors = posterior_of(row, columns)
        aleatoric, degrees = (known_noise, math.inf) if known_noise > 0 else learned_noise(fields)
        unit = aleatoric / own_noise

        # 1. Predict: mean = xᵀμ,  epistemic = xᵀΣx. A column gets its automatic prior when it first moves on its own.
        mean = dot(weights, x, columns)
        spread = project(factors, x, projection)
        term_prior = FLAT_PRIOR * own_noise
        if fields.pairs_needed == 0:
            term_prior = min(term_prior, header.UNLISTED_PRIOR * own_noise + mean * mean / unit)
        for j in range(columns):
            if ceilings[j] == 0 and is_news(factors, x, projection, j):
                spread += _first_variance(term_prior, x[j], projection[j]) * projection[j] ** 2
        age, suspect = read_clock(row, time[step])
        unchecked = unchecked_seconds(row, activity, time[step])
        has_estimate = row[header.PAIRS] >= fields.pairs_needed
        if len(equations) and has_estimate:
            _write_equation(weights, factors, unit, equations[step])
        if math.isnan(time[step]):  # only a look, as `equations.py` explains
            continue
        drift = drift_variances(rates, unchecked)
        drifted = drift[0] + drift[1] * mean * mean if has_estimate else 0.0
        epistemic = spread * unit + drifted

        # 2. Refuse a step that would overflow. Nothing has changed so far.
        is_pair = not math.isnan(y[step])
        error = y[step] - mean if is_pair else 0.0
        noise = own_noise
        if is_pair and (known_noise > 0 or aleatoric > SMALLEST_NOISE):
            noise += min(y_variance[step] / unit, OVERFLOW * min(own_noise, 1.0))
        largest = epistemic + spread / own_noise / forgetting + mean * mean + error * error / (spread + noise)
        if not (largest < OVERFLOW and is_usable(x, y[step])):
            write_refusal(numbers, counts, step, row, age)
            continue

        # 3. Write the estimate and its flags.
        if has_estimate and lacks_main_column(row, activity):
            choose_main_column(row, activity, weights)
        flags = open_step(row, activity, x, intercept, time[step], is_mean[step], suspect, unchecked, has_estimate)
        squared_z = error * error / ((spread + noise) * unit + drifted) if has_estimate else 0.0
        if not has_estimate:
            mean = epistemic = aleatoric = math.nan
        elif squared_z > header.LARGEST_SQUARED_Z:
            flags |= flag.OUTLIER
        reach = half_width(curve, degrees) * math.sqrt(epistemic + aleatoric)
        write_estimate(numbers, step, mean, epistemic, aleatoric, reach)
        write_tails(numbers, step, degrees)
        write_persistence(numbers, step, 0.0, 0.0, 0.0, row[CADENCE] * _noise_pairs(fields))
        if is_consulted(row, prior_rows[step]):
            count = write_fit_as_evidence(weights, factors, own_noise, scratch) if row[header.PAIRS] > 0 else 0
            evidence = count, row[header.PAIRS], fields.squared_innovations * own_noise
            prior = priors[prior_rows[step]]
            if blend_in_fleet_prior(prior, row, x, evidence, drift, curve, scratch, numbers, equations, step):
                flags = flag_fleet_prior(row, activity, flags, unchecked)
        flags |= screen_reading(row, activity, x, is_mean[step], False, numbers, step)
        write_context(numbers, counts, step, row, age, flags)
        if not is_pair:
            continue

        error_variance = 0.0
        if has_estimate and row[header.PAIRS] >= header.warm_up_pairs(columns):
            # A steady reference has only the share 1 − ρ of the noise: what neighbouring errors do not have in common.
            white_noise = aleatoric * 2 / (1 + _noise_pairs(fields))
            error_variance = (epistemic + white_noise) * (1 + header.YOUTH_PAIRS / row[header.PAIRS])
        residual = Residual(y[step], y_variance[step], error, squared_z, error_variance)

        # 4. Learn: k = Σx,  s = σ² + xᵀk,  μ += k·e/s,  Σ −= kkᵀ/s
        if 0 < drifted < UNINFORMED * noise * unit and not suspect:
            _allow_drift(row, x, intercept, drift[0] / unit, drift[1] / unit, projection)
            project(factors, x, projection)
        if forgetting < 1:
            _forget(ceilings, factors, projection, noise, forgetting)
        _give_priors(row, x, projection, term_prior, noise)
        innovation_variance = condition(weights, factors, projection, error, noise)
        if spread < UNINFORMED * noise and not (forgetting < 1 and header.is_y_stuck(row, y[step])):
            # ν ← λν + 1,  S ← λS + e²/s. Summing innovations avoids the cancellation in yᵀy − μᵀΛμ.
            fields.degrees = forgetting * fields.degrees + 1
            fields.squared_innovations *= forgetting
            fields.squared_innovations += error * error / innovation_variance
            innovation = error / math.sqrt(innovation_variance)
            fields.neighbour_products = forgetting * fields.neighbour_products + innovation * fields.last_innovation
            fields.last_innovation = innovation
        header.widen_ranges(row, x, row[header.PAIRS] == 0)
        if note_pair(row, activity, x, intercept, is_mean[step], residual, age) and has_estimate:
            choose_main_column(row, activity, weights)
        close_step(row, activity, y[step], time[step], mean, reach, flags, False)
