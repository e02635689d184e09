"""The adaptive model's warm-up: a static fit to the buffered pairs, with the faulty ones left out.

It is redone from the buffer whenever it is needed, so a fault is undone as soon as later pairs expose it.
"""

import math

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.contract import Floats
from stream_blr.model.factors import SMALLEST_NOISE, condition, diagonal_at, dot, packed_size, project
from stream_blr.model.jit import helper
from stream_blr.model.ledger import UNLISTED_PRIOR, WARM_START_DEGREES

SMALLEST_VARIANCE = 1e-150
FLAT_PRIOR = 1e16  # the prior variance of a standardised coefficient, in units of σ²
UNINFORMED = 1e8  # A pair with xᵀΣx above this many σ² fixes a coefficient and says nothing of the noise.
GROSS = 30.0  # in median absolute deviations, or in standard deviations of a warm start's estimate
ABSURD = 1000.0  # likewise, for a flag. It is stricter because a few pairs give a poor yardstick.
LONGEST_FAULT = 5  # consecutive pairs
FAULT_NOISE_RATIO = 100.0  # Pairs are faulty if the noise variance is this much smaller without them.


@helper
def _median(values: Floats, count: int) -> float:
    """Sorts in place, by insertion, and takes the lower of two middle values."""
    for end in range(1, count):
        i = end
        while i > 0 and values[i] < values[i - 1]:
            values[i], values[i - 1] = values[i - 1], values[i]
            i -= 1
    return float(values[(count - 1) // 2])


@helper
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
        for i in range(count):
            value = at.buffered_pair(row, columns, i)[j]
            yardstick = deviation
            if deviation == 0:  # Most values are equal, so only a change of magnitude can be judged.
                yardstick = min(abs(median), abs(value)) if value != 0 else abs(median)
            if abs(value - median) > limit * yardstick:
                work[ws.KEPT, i] = 0.0


@helper
def is_newest_absurd(row: Floats, columns: int, work: Floats) -> bool:
    count = int(at.fields_of(row, columns).buffered)
    work[ws.KEPT, count - 1] = 1.0
    if count > 3:
        _drop_gross_values(row, columns, count, ABSURD, work)
    return bool(work[ws.KEPT, count - 1] == 0)


@helper
def prior_estimate(row: Floats, x: Floats) -> tuple[float, float]:
    """The mean and variance of y from the prior alone."""
    means, variances = at.prior_of(row, len(x))
    noise = at.fields_of(row, len(x)).prior_noise
    mean, variance = dot(means, x, len(x)), noise
    for j in range(len(x)):
        if variances[j] > 0:
            variance += variances[j] * x[j] * x[j]
        elif x[j] != 0:
            variance += UNLISTED_PRIOR * noise + mean * mean
    return mean, variance


@helper
def _screen(row: Floats, columns: int, against_prior: bool, work: Floats) -> float:
    """Mark the pairs to keep, and return their share."""
    count = int(at.fields_of(row, columns).buffered)
    kept = work[ws.KEPT]
    for i in range(count):
        pair = at.buffered_pair(row, columns, i)
        kept[i] = 1.0
        if against_prior:
            mean, variance = prior_estimate(row, pair[:columns])
            if abs(pair[columns] - mean) > GROSS * math.sqrt(variance + pair[columns + 1]):
                kept[i] = 0.0
    if count > 4:
        _drop_gross_values(row, columns, count, GROSS, work)
    return dot(kept, kept, count) / max(count, 1)


@helper
def moments(row: Floats, columns: int, column: int, centred: bool, work: Floats) -> tuple[float, float]:
    """The mean and variance of a buffered column over the kept pairs. Uncentred, 0 and the mean square."""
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


@helper
def _set_prior(row: Floats, x: Floats, intercept: bool, prior_noise: float, flat: float, work: Floats) -> None:
    """Write the prior in coordinates centred on the kept pairs, in units of σ²."""
    columns = len(x)
    means, variances = at.prior_of(row, columns)
    mean, factors = work[ws.FIT_MEAN], work[ws.FIT_FACTORS]
    for i in range(packed_size(columns)):
        factors[i] = 0.0
    for j in range(columns):
        origin, variance = moments(row, columns, j, intercept and j > 0, work)
        work[ws.FIT_ORIGIN, j], work[ws.FIT_VARIANCE, j] = origin, variance
        mean[j] = means[j] if prior_noise > 0 else 0.0
        # θ₀ = w₀ + Σⱼ wⱼ·originⱼ
        mean[0] += mean[j] * origin
        factors[packed_size(j)] = origin if prior_noise > 0 else 0.0
        if prior_noise > 0 and variances[j] > 0:
            factors[diagonal_at(j)] = variances[j] / prior_noise
        else:
            size = variance if flat == FLAT_PRIOR else max(variance + origin * origin, x[j] * x[j])
            factors[diagonal_at(j)] = flat / max(size, SMALLEST_VARIANCE) if size > 0 else 0.0
    if intercept and prior_noise == 0:
        mean[0] = moments(row, columns, columns, intercept, work)[0]


@helper
def _fit(row: Floats, x: Floats, intercept: bool, prior_noise: float, flat: float, work: Floats) -> tuple[float, float]:
    """Fit the kept pairs into the workspace. Return the sum of e²/s, and its degrees of freedom."""
    columns = len(x)
    _set_prior(row, x, intercept, prior_noise, flat, work)
    mean, factors, u = work[ws.FIT_MEAN][:columns], work[ws.FIT_FACTORS], work[ws.OFFSETS][:columns]
    degrees = WARM_START_DEGREES if prior_noise > 0 else 0.0
    squares = (WARM_START_DEGREES - 2) * prior_noise
    for i in range(int(at.fields_of(row, columns).buffered)):
        if work[ws.KEPT, i] > 0:
            pair = at.buffered_pair(row, columns, i)
            for j in range(columns):
                u[j] = pair[j] - work[ws.FIT_ORIGIN, j]
            spread = project(factors, u, work[ws.PROJECTION])
            error = pair[columns] - dot(mean, u, columns)
            noise = 1.0 + (min(pair[columns + 1] / prior_noise, FLAT_PRIOR) if prior_noise > 0 else 0.0)
            total = condition(mean, factors, work[ws.PROJECTION], error, noise)
            if spread < UNINFORMED:
                squares += error * error / total
                degrees += 1
    return squares, degrees


@helper
def interim_fit(row: Floats, x: Floats, intercept: bool, work: Floats) -> tuple[float, float, float, float]:
    """With a prior, during warm-up: the mean at x, its epistemic variance, σ² and the degrees of freedom."""
    columns = len(x)
    prior_noise = at.fields_of(row, columns).prior_noise
    _screen(row, columns, prior_noise > 0, work)
    flat = min(UNLISTED_PRIOR + prior_estimate(row, x)[0] ** 2 / prior_noise, FLAT_PRIOR / 2)
    squares, degrees = _fit(row, x, intercept, prior_noise, flat, work)
    noise = max(squares / (degrees - 2), SMALLEST_NOISE)
    u = work[ws.OFFSETS][:columns]
    for j in range(columns):
        u[j] = x[j] - work[ws.FIT_ORIGIN, j]
    spread = project(work[ws.FIT_FACTORS], u, work[ws.PROJECTION])
    return dot(work[ws.FIT_MEAN], u, columns), spread * noise, noise, degrees


@helper
def final_fit(row: Floats, x: Floats, intercept: bool, work: Floats) -> tuple[float, float]:
    """Fit the full buffer. Return the sum of e²/s, and its degrees of freedom."""
    columns = len(x)
    fields, kept, saved = at.fields_of(row, columns), work[ws.KEPT], work[ws.SORTED]
    count = int(fields.buffered)
    prior_noise = 0.0 if fields.restarted else fields.prior_noise
    if _screen(row, columns, prior_noise > 0, work) <= 0.5:
        prior_noise = 0.0  # A warm start that most pairs contradict is wrong.
        if _screen(row, columns, prior_noise > 0, work) < 0.5:
            for i in range(count):
                kept[i] = 1.0

    # A fault within the range of y shows only in the residuals. Look for the shortest run that explains them.
    squares, degrees = _fit(row, x, intercept, prior_noise, FLAT_PRIOR, work)
    for length in range(1, min(LONGEST_FAULT, int(degrees) - 3) + 1):
        for start in range(count - length + 1):
            for i in range(start, start + length):
                saved[i], kept[i] = kept[i], 0.0
            rest, rest_degrees = _fit(row, x, intercept, prior_noise, FLAT_PRIOR, work)
            if FAULT_NOISE_RATIO * rest * degrees < squares * rest_degrees:
                return rest, rest_degrees
            for i in range(start, start + length):
                kept[i] = saved[i]
    return _fit(row, x, intercept, prior_noise, FLAT_PRIOR, work)
