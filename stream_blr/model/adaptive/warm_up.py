"""The adaptive model's step while it still buffers its first pairs.

Every pair is buffered, even one that is flagged, and `first_fit.py` decides afresh at each step which to use. The bank
takes over when the buffer is full, or when a pause ends a session that is long enough.
"""

import math

from stream_blr.model import flag, header
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive.bank import Mixture
from stream_blr.model.adaptive.first_fit import interim_fit, is_newest_absurd
from stream_blr.model.adaptive.lifecycle import FIRST_FIT_DOUBT, start_bank
from stream_blr.model.adaptive.members import WALK, walked
from stream_blr.model.clock import CADENCE, JUMP_CADENCES
from stream_blr.model.contract import Floats
from stream_blr.model.jit import helper, hot
from stream_blr.model.rounding import is_same
from stream_blr.model.verification import follows_pause


@hot
def steady_repeats(row: Floats, x: Floats) -> None:
    """Replace each value of x by a buffered one from which it differs only by rounding.

    A column whose range holds a spike may still prove constant, once the first fit has left the spike out.
    """
    for i in range(int(at.fields_of(row, len(x)).buffered)):
        pair = at.buffered_pair(row, len(x), i)
        for j in range(len(x)):
            if is_same(pair[j], x[j]):
                x[j] = pair[j]


@helper
def predict(row: Floats, x: Floats, options: at.Options, steps: float, work: Floats) -> tuple[Mixture, float]:
    """Return the estimate, which is NaN while there is none, and its degrees of freedom."""
    mean, epistemic, noise, degrees = interim_fit(row, x, options, work)
    if at.fields_of(row, len(x)).prior_noise == 0:
        epistemic *= FIRST_FIT_DOUBT
    # The fit is static, so the drift since the last pair is taken from a drifting member: σ²·q·h
    drifted = noise * WALK[1] * walked(steps - 1)
    return Mixture(mean, epistemic + drifted, noise, 0.0, 0.0, 0.0, 0.0, mean), degrees


@helper
def has_whole_session(row: Floats, columns: int, age: float) -> bool:
    """Say whether a pause has ended enough pairs for a first fit, against which the next ones can be judged."""
    is_enough = at.fields_of(row, columns).buffered >= header.first_estimate_pairs(columns)
    return bool(is_enough and follows_pause(row, age) and age > JUMP_CADENCES * row[CADENCE])


@helper
def _age_prior(row: Floats, columns: int, intercept: bool, drift: tuple[float, float]) -> None:
    """Widen the prior by the variances that a data sheet gives the offset and the gain."""
    means, variances = at.prior_of(row, columns)
    for j in range(columns):
        if variances[j] > 0:
            aged = variances[j] + drift[1] * means[j] ** 2 + (drift[0] if intercept and j == 0 else 0.0)
            variances[j] = aged if aged < 1e250 else variances[j]


@helper
def take_pair(
    row: Floats,
    x: Floats,
    options: at.Options,
    error: float,
    variance: float,
    y: float,
    y_variance: float,
    drift: tuple[float, float],
    work: Floats,
) -> int:
    """Buffer a pair and return its flag. `error` and `variance` are the estimate's, or NaN."""
    columns, fields = len(x), at.fields_of(row, len(x))
    header.widen_ranges(row, x, fields.buffered == 0)
    pair = at.buffered_pair(row, columns, int(fields.buffered))
    for j in range(columns):
        pair[j] = x[j]
    pair[columns], pair[columns + 1] = y, y_variance
    fields.buffered += 1

    disagrees = not options.trust and error * error > header.LARGEST_SQUARED_Z * (variance + y_variance)
    absurd = not options.trust and is_newest_absurd(row, columns, work)
    row[header.DISPUTED] = disagrees
    fields.last_error = error if disagrees and not absurd and math.isfinite(error) else 0.0
    if not (disagrees or absurd):
        _age_prior(row, columns, options.intercept, drift)
    if fields.buffered == header.warm_up_pairs(columns):
        start_bank(row, x, options, work)
    return flag.OUTLIER if disagrees or absurd else 0
