"""Lets the slow member learn from hourly means, where pairs come faster than that.

From one minute to the next, conditions hardly change and the sensor's noise does. A filter that follows every pair fits
its slopes to that noise, which serves the next minute and not the next month. So the slow member pools the pairs of
each *slow step* and learns their mean, and all that concerns the long range counts its time in slow steps.

With hourly or slower pairs, a slow step is one step, and each pair is its own mean.
"""

import math

from stream_blr.model import header
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.inputs import standardise
from stream_blr.model.adaptive.members import forecast, update
from stream_blr.model.clock import CADENCE, MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.jit import helper, inlined, part

# The longest slow step. Weather and air change by the hour, so a longer one would average away what the slopes are
# learned from.
SLOW_STEP_SECONDS = 3600.0

# A slow step holds at most the pairs learned so far over this. Without it, a run of an hour would give a single mean.
FEWEST_MEANS = 48.0

# Pairs are pooled only if each y is this much like the one before. On a test rig or a production line every pair has
# conditions of its own, and a mean would lose them.
LEAST_CORRELATION = 0.25


@helper
def _steps_to_pool(row: Floats, columns: int) -> float:
    """Return the length of the next slow step."""
    fields = at.fields_of(row, columns)
    is_smooth = at.pool_of(row, columns).y_covariance > LEAST_CORRELATION * fields.y_variance
    if not (is_smooth and row[CADENCE] > 0):
        return 1.0
    steps = min(SLOW_STEP_SECONDS / row[CADENCE], fields.learned / FEWEST_MEANS)
    return float(max(math.floor(steps + 0.5), 1))


@helper
def empty_pool(row: Floats, columns: int) -> None:
    """Drop the pairs that the slow member has not learned yet."""
    pool = at.pool_of(row, columns)
    pool.pairs = pool.y_total = 0.0
    at.clear(at.pooled_x_of(row, columns))


@inlined
def track_smoothness(row: Floats, columns: int, y: float) -> None:
    """Move the running covariance of neighbouring references towards this y and the last."""
    fields, pool = at.fields_of(row, columns), at.pool_of(row, columns)
    product = (y - fields.y_mean) * (row[header.ACCEPTED_Y] - fields.y_mean)
    pool.y_covariance += (product - pool.y_covariance) / min(fields.learned, MEMORY)


@helper
def _forecast_at(row: Floats, x: Floats, intercept: bool, steps: float, work: Floats) -> None:
    forecast(row, len(x), at.SLOW, steps, standardise(row, x, intercept, work[ws.OFFSETS])[0], work)


@helper
def _forecast_the_mean(row: Floats, columns: int, intercept: bool, work: Floats) -> None:
    mean_x, origin = part(work[ws.TERMS], 0, columns), at.inputs_of(row, columns)[0]
    for j in range(columns):
        mean_x[j] = origin[j] + at.pooled_x_of(row, columns)[j] / at.pool_of(row, columns).pairs
    _forecast_at(row, mean_x, intercept, 0.0, work)


@helper
def _learn_the_mean(row: Floats, columns: int, intercept: bool, noise: float, work: Floats) -> None:
    """Teach the slow member the pool's mean, which it has just forecast, and start the next slow step."""
    pool = at.pool_of(row, columns)
    slow_steps = pool.steps / at.slow_step(row, columns)
    update(row, columns, intercept, at.SLOW, slow_steps, pool.y_total / pool.pairs, noise, work)
    empty_pool(row, columns)
    pool.steps, pool.length = 0.0, _steps_to_pool(row, columns)


@helper
def _pool_pair(
    row: Floats, x: Floats, intercept: bool, steps: float, y: float, noise: float, is_last: bool, work: Floats
) -> None:
    """Add a pair to the pool, and have the slow member learn the mean if the slow step is over, or if `is_last`.

    The workspace holds the member's forecast of this pair. Afterwards it may hold the inputs of the mean.
    """
    columns, pool = len(x), at.pool_of(row, len(x))
    if pool.pairs > 0 and steps >= at.slow_step(row, columns):  # No mean may span a pause.
        _forecast_the_mean(row, columns, intercept, work)
        _learn_the_mean(row, columns, intercept, noise, work)
        _forecast_at(row, x, intercept, steps, work)
    pool.steps += steps
    pool.pairs += 1
    pool.y_total += y
    for j in range(columns):
        at.pooled_x_of(row, columns)[j] += work[ws.OFFSETS, j]
    if is_last or pool.steps + 0.5 >= at.slow_step(row, columns):
        if pool.pairs > 1:
            _forecast_the_mean(row, columns, intercept, work)
        _learn_the_mean(row, columns, intercept, noise, work)


@inlined
def teach(
    row: Floats,
    x: Floats,
    intercept: bool,
    member: int,
    steps: float,
    y: float,
    noise: float,
    is_last: bool,
    work: Floats,
) -> None:
    """Give any member the pair that it has just forecast. The slow member's turn must come last."""
    if member == at.SLOW:
        _pool_pair(row, x, intercept, steps, y, noise, is_last, work)
    else:
        update(row, len(x), intercept, member, steps, y, noise, work)
