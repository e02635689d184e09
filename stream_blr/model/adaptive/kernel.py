"""The adaptive model's step: predict from the buffer or the bank, then judge the pair and learn it."""

import math

from stream_blr.model import ledger
from stream_blr.model.adaptive import bank
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive.first_fit import final_fit, interim_fit, is_newest_absurd
from stream_blr.model.adaptive.inputs import track_x, track_y
from stream_blr.model.adaptive.lifecycle import start_bank
from stream_blr.model.adaptive.members import WALK, walked
from stream_blr.model.adaptive.surprises import judge
from stream_blr.model.batch import is_usable, write_context, write_estimate, write_refusal
from stream_blr.model.clock import advance_clock, in_steps, read_clock
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.jit import entry_point, helper
from stream_blr.model.quantiles import half_width

MOST_STEPS = 1e12


@helper
def _buffer(row: Floats, x: Floats, y: float, y_variance: float) -> None:
    columns = len(x)
    fields = at.fields_of(row, columns)
    ledger.widen_ranges(row, x, fields.buffered == 0)
    pair = at.buffered_pair(row, columns, int(fields.buffered))
    for j in range(columns):
        pair[j] = x[j]
    pair[columns], pair[columns + 1] = y, y_variance
    fields.buffered += 1


@entry_point
def step_adaptive(
    intercept: bool,
    curve: Floats,
    work: Floats,
    states: Floats,
    rows: Integers,
    design: Floats,
    ys: Floats,
    y_variances: Floats,
    times: Floats,
    numbers: Floats,
    counts: Integers,
) -> None:
    columns = design.shape[1]
    for step in range(len(rows)):
        row, x, y, y_variance = states[rows[step]], design[step], ys[step], min(y_variances[step], OVERFLOW)
        fields = at.fields_of(row, columns)
        age, suspect = read_clock(row, times[step])
        flags = ledger.SUSPECT_TIME if suspect else 0
        if ledger.is_extrapolating(row, x):
            flags |= ledger.EXTRAPOLATING
        steps = min(in_steps(row, age, suspect) + fields.held_steps, MOST_STEPS)

        warming_up = fields.learned == 0
        has_estimate = not warming_up or fields.prior_noise > 0
        mixture, degrees = bank.Mixture(math.nan, math.nan, math.nan, 0.0, 0.0, 0.0, 0.0), math.nan
        if not warming_up:
            mixture, degrees = bank.predict(row, x, intercept, steps, work), bank.tail_degrees(fields)
        elif has_estimate:
            mean, epistemic, noise, degrees = interim_fit(row, x, intercept, work)
            mixture = bank.Mixture(mean, epistemic + noise * WALK[1] * walked(steps - 1), noise, 0.0, 0.0, 0.0, 0.0)
        variance = mixture.epistemic + mixture.aleatoric
        if not is_usable(x, y) or (has_estimate and not variance + mixture.mean**2 < OVERFLOW):
            write_refusal(numbers, counts, step, row, age)
            continue

        if warming_up:
            flags |= ledger.WARMING_UP
            if (y - mixture.mean) ** 2 > ledger.OUTLIER_STDS**2 * (variance + y_variance):
                flags |= ledger.OUTLIER
            if not math.isnan(y):
                _buffer(row, x, y, y_variance)
                if is_newest_absurd(row, columns, work):
                    flags |= ledger.OUTLIER
                if fields.buffered == ledger.warm_up_pairs(columns):
                    squares, fit_degrees = final_fit(row, x, intercept, work)
                    start_bank(row, columns, intercept, squares, fit_degrees, work)
        elif not math.isnan(y):
            verdict = judge(row, x, intercept, mixture, y, y_variance, work)
            flags |= verdict
            fields.held_steps = steps if verdict == ledger.OUTLIER else 0.0
            if verdict == 0:
                bank.learn(row, columns, intercept, mixture, steps, y, y_variance, work)
                track_x(row, x, intercept)
                track_y(fields, y)

        reach = half_width(curve, degrees) * math.sqrt(variance)
        write_estimate(numbers, step, mixture.mean, mixture.epistemic, mixture.aleatoric, reach)
        write_context(numbers, counts, step, row, age, flags)
        if not math.isnan(y):
            advance_clock(row, times[step])
            ledger.record_pair(row, y, mixture.mean, reach, flags)
