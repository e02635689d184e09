"""The adaptive model's warm-up: a static fit to the buffered pairs, with the faulty ones left out.

It is redone from the buffer whenever it is needed, so a fault is undone as soon as later pairs expose it.
"""

import math

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW, SMALLEST_NOISE, condition, diagonal_at, dot, packed_size, project
from stream_blr.model.header import (
    LARGEST_SQUARED_Z,
    UNLISTED_PRIOR,
    WARM_START_DEGREES,
    first_estimate_pairs,
)
from stream_blr.model.jit import helper, hot, inlined
from stream_blr.model.quantiles import FEWEST_DEGREES

# The least variance of a column that has moved. Without it, dividing by a tiny one would overflow.
SMALLEST_VARIANCE = 1e-150

# The least noise, as a share of y's variance. Its square is the least share of y's mean square. Without it, after a
# perfect fit the rounding of the next pair would be an outlier.
FINEST_NOISE = 1e-14

# The prior variance of a standardised coefficient, in units of σ². A much smaller one would pull the fit towards zero.
FLAT_PRIOR = 1e16

# A pair with xᵀΣx above this many σ² only fixes a coefficient. Without it, such a pair would count as a residual of
# zero, and the noise would be understated.
UNINFORMED = 1e8

# A pair is left out at so many median absolute deviations, or standard deviations of a warm start's estimate. Without
# it, one spike among the first pairs would set the slopes, the ranges and the noise.
GROSS = 30.0

# The distance at which the newest pair is flagged too. A few pairs give a poor yardstick, so at GROSS sound pairs would
# be.
ABSURD = 1000.0

# Pairs are faulty if the noise variance is this much smaller without them. Without it, a fault within the usual range
# of y would stay in the fit.
FAULT_NOISE_RATIO = 100.0

# This ratio is enough for one pair whose x lies beyond the others' by the share `APART` of their range. The fit bends
# towards such a pair, which hides most of its error. Without it, a spike within an hour's mean x would flatten a slope.
LONE_NOISE_RATIO, APART = 10.0, 0.5

# With no more degrees of freedom than these, sound pairs would reach that ratio by chance.
LONE_DEGREES = 6


@inlined
def _median(values: Floats, count: int) -> float:
    """Return the median, or the lower of two middle values. The values are sorted in place, by insertion."""
    for end in range(1, count):
        i, value = end, values[end]
        while i > 0 and value < values[i - 1]:
            values[i] = values[i - 1]
            i -= 1
        values[i] = value
    return float(values[(count - 1) // 2])


@hot
def _drop_gross_values(row: Floats, columns: int, count: int, limit: float, work: Floats) -> None:
    """Leave out each pair whose y, or any x, is more than `limit` deviations from the median."""
    values = work[ws.SORTED]
    for j in range(columns + 1):
        for i in range(count):
            values[i] = at.buffered_pair(row, columns, i)[j]
        median = _median(values, count)
        for i in range(count):
            values[i] = abs(values[i] - median)
        deviation = _median(values, count)
        if deviation == 0 and median == 0:
            deviation = values[count - 3]  # From a constant zero, it takes three values to set a scale.
        gross = runs = 0
        for i in range(count):
            value = at.buffered_pair(row, columns, i)[j]
            yardstick = deviation
            if deviation == 0:  # Most values are equal, so only a change of magnitude can be judged.
                yardstick = min(abs(median), abs(value)) if value != 0 else abs(median)
            values[i] = abs(value - median) > limit * yardstick
            gross += values[i] > 0
            runs += values[i] > 0 and (i == 0 or values[i - 1] == 0)
        # A value that is common and keeps coming back is a second level, as in checks at zero and span.
        if runs < 2 or 3 * gross < count:
            for i in range(count):
                work[ws.KEPT, i] *= 1 - values[i]


@helper
def is_newest_absurd(row: Floats, columns: int, work: Floats) -> bool:
    """Say whether the last buffered pair has a value that is absurdly far from those of the others."""
    count = int(at.fields_of(row, columns).buffered)
    work[ws.KEPT, count - 1] = 1.0
    if count > 3:
        _drop_gross_values(row, columns, count, ABSURD, work)
    return bool(work[ws.KEPT, count - 1] == 0)


@helper
def prior_estimate(row: Floats, x: Floats) -> tuple[float, float]:
    """Return the mean and variance of y from the prior alone."""
    means, variances = at.prior_of(row, len(x))
    noise = at.fields_of(row, len(x)).prior_noise
    # mean = xᵀμ,  variance = σ² + Σⱼ vⱼxⱼ²
    mean, variance = dot(means, x, len(x)), noise
    for j in range(len(x)):
        if variances[j] > 0:
            variance += variances[j] * x[j] * x[j]
        elif x[j] != 0:
            variance += UNLISTED_PRIOR * noise + mean * mean
    return mean, variance


@helper
def _screen(row: Floats, columns: int, against_prior: bool, trust: bool, work: Floats) -> float:
    """Mark the pairs to keep, and return their share."""
    count = int(at.fields_of(row, columns).buffered)
    kept = work[ws.KEPT]
    for i in range(count):
        pair = at.buffered_pair(row, columns, i)
        kept[i] = 1.0
        if against_prior and not trust:
            mean, variance = prior_estimate(row, pair[:columns])
            if abs(pair[columns] - mean) > GROSS * math.sqrt(variance + pair[columns + 1]):
                kept[i] = 0.0
    if count > 4 and not trust:
        _drop_gross_values(row, columns, count, GROSS, work)
    return dot(kept, kept, count) / max(count, 1)


@helper
def moments(row: Floats, columns: int, column: int, centred: bool, work: Floats) -> tuple[float, float]:
    """Return a buffered column's mean and variance over the kept pairs, or if not centred 0 and its mean square."""
    mean = squares = count = 0.0
    for i in range(int(at.fields_of(row, columns).buffered)):
        if work[ws.KEPT, i] > 0:
            value = at.buffered_pair(row, columns, i)[column]
            count += 1
            deviation = value - mean
            if centred:
                mean += deviation / count
            squares += deviation * (value - mean)
    return mean, max(squares / count, SMALLEST_VARIANCE) if squares > 0 else 0.0


@hot
def _set_prior(row: Floats, x: Floats, intercept: bool, prior_noise: float, flat: float, work: Floats) -> None:
    """Write the prior in coordinates centred on the kept pairs, in units of σ².

    A `prior_noise` of 0 ignores the row's prior. `flat` is the prior variance of each term that then has none.
    """
    columns = len(x)
    means, variances = at.prior_of(row, columns)
    mean, factors = work[ws.FIT_MEAN], work[ws.FIT_FACTORS]
    restarted = at.fields_of(row, columns).restarted > 0
    for i in range(packed_size(columns)):
        factors[i] = 0.0
    for j in range(columns):
        origin, variance = moments(row, columns, j, intercept and j > 0, work)
        work[ws.FIT_ORIGIN, j], work[ws.FIT_VARIANCE, j] = origin, variance
        mean[j] = means[j] if prior_noise > 0 else 0.0
        # θ₀ = w₀ + Σⱼ wⱼ·originⱼ
        mean[0] += mean[j] * origin
        factors[packed_size(j)] = origin if prior_noise > 0 else 0.0
        # At the end of a restart, a column that has not varied starts afresh when it does.
        is_untested = restarted and flat == FLAT_PRIOR and variance == 0
        if prior_noise > 0 and variances[j] > 0 and not is_untested:
            factors[diagonal_at(j)] = variances[j] / prior_noise
            if restarted:  # The old spread stays with the old slope.
                work[ws.FIT_VARIANCE, j] = max(variance, min(prior_noise / variances[j], OVERFLOW))
        else:
            size = variance if flat == FLAT_PRIOR else max(variance + origin * origin, x[j] * x[j])
            factors[diagonal_at(j)] = flat / max(size, SMALLEST_VARIANCE) if size > 0 else 0.0
    if intercept and prior_noise == 0:
        mean[0] = moments(row, columns, columns, intercept, work)[0]


@hot
def _fit(row: Floats, x: Floats, intercept: bool, prior_noise: float, flat: float, work: Floats) -> tuple[float, float]:
    """Fit the kept pairs into the workspace. Return the sum of e²/s, and its degrees of freedom."""
    columns = len(x)
    _set_prior(row, x, intercept, prior_noise, flat, work)
    mean, factors, u = work[ws.FIT_MEAN][:columns], work[ws.FIT_FACTORS], work[ws.OFFSETS][:columns]
    squares = degrees = 0.0
    at.clear(u)
    for i in range(int(at.fields_of(row, columns).buffered)):
        if work[ws.KEPT, i] > 0:
            pair = at.buffered_pair(row, columns, i)
            for j in range(columns):
                u[j] = pair[j] - work[ws.FIT_ORIGIN, j]
            # e = y − uᵀμ,  s = r + uᵀΣu,  μ += Σu·e/s, with u = x − origin
            spread = project(factors, u, work[ws.PROJECTION])
            error = pair[columns] - dot(mean, u, columns)
            noise = 1.0 + (min(pair[columns + 1] / prior_noise, FLAT_PRIOR) if prior_noise > 0 else 0.0)
            total = condition(mean, factors, work[ws.PROJECTION], error, noise)
            if spread < UNINFORMED:
                squares += error * error / total
                degrees += 1
    return squares if math.isfinite(dot(mean, u, columns)) else math.nan, degrees


@helper
def screen_alone(row: Floats, x: Floats, options: at.Options, work: Floats) -> None:
    """Mark the pairs to keep, without regard to a prior. Where most look gross, none can be told to be."""
    if _screen(row, len(x), False, options.trust, work) < 0.5:
        _screen(row, len(x), False, True, work)


@helper
def _is_prior_refuted(row: Floats, x: Floats, options: at.Options, work: Floats) -> bool:
    """Say whether the pairs, if there are enough to stand alone, contradict the prior far more than each other."""
    columns, fields = len(x), at.fields_of(row, len(x))
    if fields.buffered < first_estimate_pairs(columns):
        return False
    if fields.restarted:
        screen_alone(row, x, options, work)
    elif _screen(row, columns, True, options.trust, work) <= 0.5:
        return True
    own, degrees = _fit(row, x, options.intercept, 0.0, FLAT_PRIOR, work)
    joint = _fit(row, x, options.intercept, fields.prior_noise, FLAT_PRIOR, work)[0]
    noise = max(own / max(degrees, 1.0), 0.0 if fields.restarted else fields.prior_noise)
    return not joint - own <= LARGEST_SQUARED_Z * columns * noise


@helper
def fit_with_prior(row: Floats, x: Floats, options: at.Options, work: Floats) -> tuple[float, float]:
    """Fit the prior and the pairs that are near it. Return the sum of e²/s, and its degrees of freedom."""
    prior_noise = at.fields_of(row, len(x)).prior_noise
    _screen(row, len(x), True, options.trust, work)
    flat = min(UNLISTED_PRIOR + prior_estimate(row, x)[0] ** 2 / prior_noise, FLAT_PRIOR / 2)
    squares, degrees = _fit(row, x, options.intercept, prior_noise, flat, work)
    return squares + (WARM_START_DEGREES - 2) * prior_noise, degrees + WARM_START_DEGREES


@helper
def interim_fit(row: Floats, x: Floats, options: at.Options, work: Floats) -> tuple[float, float, float, float]:
    """Return the warm-up's mean at x, its epistemic variance, σ² and the degrees of freedom, or NaN for each."""
    columns, fields = len(x), at.fields_of(row, len(x))
    unknown_terms = 0.0
    if fields.prior_noise > 0 and (fields.restarted or not _is_prior_refuted(row, x, options, work)):
        squares, degrees = fit_with_prior(row, x, options, work)
    elif fields.buffered < first_estimate_pairs(columns):
        return math.nan, math.nan, math.nan, math.nan
    else:
        screen_alone(row, x, options, work)
        squares, degrees = _fit(row, x, options.intercept, 0.0, FLAT_PRIOR, work)
        y_variance = moments(row, columns, columns, True, work)[1]
        if y_variance == 0 and fields.prior_noise == 0:  # One value of y shows neither a slope nor the noise.
            return math.nan, math.nan, math.nan, math.nan
        if degrees > 0 and y_variance > 0:
            squares = max(squares, FINEST_NOISE * y_variance)
        else:
            squares = y_variance + fields.prior_noise
        squares *= max(FEWEST_DEGREES / max(degrees, 1.0), 1.0)
        degrees = max(degrees, FEWEST_DEGREES)
        for j in range(columns):
            if work[ws.FIT_VARIANCE, j] == 0 and x[j] != work[ws.FIT_ORIGIN, j]:
                unknown_terms += y_variance
    # E[σ²] = S/(ν − 2)
    noise = max(squares / (degrees - 2), SMALLEST_NOISE)
    u = work[ws.OFFSETS][:columns]
    for j in range(columns):
        u[j] = x[j] - work[ws.FIT_ORIGIN, j]
    spread = project(work[ws.FIT_FACTORS], u, work[ws.PROJECTION])
    return dot(work[ws.FIT_MEAN], u, columns), spread * noise + unknown_terms, noise, degrees


@helper
def _stands_apart(row: Floats, columns: int, index: int, kept: Floats) -> bool:
    """Say whether a buffered pair's x lies well outside the range of the kept ones, in a column that varies."""
    is_apart = False
    for j in range(columns):
        lowest, highest = math.inf, -math.inf
        for i in range(int(at.fields_of(row, columns).buffered)):
            if kept[i] > 0:
                value = at.buffered_pair(row, columns, i)[j]
                lowest, highest = min(lowest, value), max(highest, value)
        value = at.buffered_pair(row, columns, index)[j]
        is_apart |= max(lowest - value, value - highest) > APART * (highest - lowest) > 0
    return is_apart


@helper
def final_fit(row: Floats, x: Floats, options: at.Options, work: Floats) -> tuple[float, float]:
    """Fit the whole buffer. Return the sum of e²/s, and its degrees of freedom."""
    columns, intercept = len(x), options.intercept
    fields, kept, saved = at.fields_of(row, columns), work[ws.KEPT], work[ws.SORTED]
    count, prior_noise = int(fields.buffered), fields.prior_noise
    # After a restart the old slopes stand unless the pairs refute them, which pairs that are all alike cannot do.
    if fields.restarted and intercept:
        at.prior_of(row, columns)[1][0] = 0.0
    if prior_noise == 0 or _is_prior_refuted(row, x, options, work):
        prior_noise = 0.0
        screen_alone(row, x, options, work)
    given_degrees = WARM_START_DEGREES if prior_noise > 0 and not fields.restarted else 0.0
    given = max(given_degrees - 2, 0.0) * prior_noise

    # A fault within the range of y shows only in the residuals. Look for the shortest run that explains them.
    squares, degrees = _fit(row, x, intercept, prior_noise, FLAT_PRIOR, work)
    squares, degrees = squares + given, degrees + given_degrees
    longest_fault = 0 if options.trust else min(at.TRIAL_PAIRS, int(degrees) - 3)
    for length in range(1, longest_fault + 1):
        for start in range(count - length + 1):
            for i in range(start, start + length):
                saved[i], kept[i] = kept[i], 0.0
            rest, rest_degrees = _fit(row, x, intercept, prior_noise, FLAT_PRIOR, work)
            is_lone = length == 1 and degrees > LONE_DEGREES and _stands_apart(row, columns, start, kept)
            ratio = LONE_NOISE_RATIO if is_lone else FAULT_NOISE_RATIO
            if ratio * (rest + given) * degrees < squares * (rest_degrees + given_degrees):
                return rest + given, rest_degrees + given_degrees
            for i in range(start, start + length):
                kept[i] = saved[i]
    _fit(row, x, intercept, prior_noise, FLAT_PRIOR, work)
    return squares, degrees
