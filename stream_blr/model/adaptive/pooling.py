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
    # roughness = 2·variance·(1 − correlation)
    is_smooth = at.pool_of(row, columns).roughness < 2 * fields.y_variance * (1 - LEAST_CORRELATION)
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


@helper
def _pool_pair(
    row: Floats, x: Floats, intercept: bool, steps: float, y: float, noise: float, is_last: bool, work: Floats
) -> None:
    """Add a pair to the pool, and have the slow member learn the mean if the slow step is over, or if `is_last`.

    The workspace holds the member's forecast of this pair. Afterwards it may hold the inputs of the mean.
    """
    columns = len(x)
    pool, x_totals, slow_step = at.pool_of(row, columns), at.pooled_x_of(row, columns), at.slow_step(row, columns)
    if steps >= slow_step:  # No mean may span a pause.
        empty_pool(row, columns)
    move = y - row[header.ACCEPTED_Y]
    pool.roughness += (move * move - pool.roughness) / min(at.fields_of(row, columns).learned, MEMORY)
    pool.steps += steps
    pool.pairs += 1
    pool.y_total += y
    for j in range(columns):
        x_totals[j] += work[ws.OFFSETS, j]
    if pool.steps + 0.5 < slow_step and not is_last:
        return

    if pool.pairs > 1:
        mean_x, origin = part(work[ws.TERMS], 0, columns), at.inputs_of(row, columns)[0]
        for j in range(columns):
            mean_x[j] = origin[j] + x_totals[j] / pool.pairs
        exposure = standardise(row, mean_x, intercept, work[ws.OFFSETS])[0]
        forecast(row, columns, at.SLOW, 0.0, exposure, work)
    update(row, columns, intercept, at.SLOW, pool.steps / slow_step, pool.y_total / pool.pairs, noise, work)
    empty_pool(row, columns)
    pool.steps, pool.length = 0.0, _steps_to_pool(row, columns)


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
