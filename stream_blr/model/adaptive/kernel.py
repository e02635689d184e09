"""The adaptive model's step: predict from the buffer or the bank, then judge the pair and learn it.

The estimate is written before the step's y can affect it. A step without a y, or one that is refused, leaves the row
untouched.
"""

import math

from stream_blr.model import flag, header
from stream_blr.model.activity import Residual, choose_main_column, lacks_main_column, note_pair
from stream_blr.model.adaptive import bank, warm_up
from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.changes import disputed_variance, judge
from stream_blr.model.adaptive.equation import write_equation
from stream_blr.model.adaptive.first_fit import screen_alone
from stream_blr.model.adaptive.inputs import track_x, track_y
from stream_blr.model.adaptive.lifecycle import start_bank
from stream_blr.model.adaptive.members import allow_drift
from stream_blr.model.adaptive.pooling import track_smoothness
from stream_blr.model.adaptive.screening import Pair, screen_x
from stream_blr.model.adaptive.static_fit import (
    lasting_estimate,
    lean_on_static_fit,
    learn_static_fit,
    score_static_fit,
)
from stream_blr.model.clock import CADENCE, in_steps, read_clock
from stream_blr.model.contract import Bools, Floats, Integers
from stream_blr.model.departure import departure_variance, note_departure
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.fleet_prior.estimate import (
    blend_in_fleet_prior,
    evidence_row,
    is_consulted,
    write_fit_as_evidence,
)
from stream_blr.model.jit import Matrix, entry_point, inlined, optional, part
from stream_blr.model.outputs import FLAGS, write_context, write_estimate, write_persistence, write_refusal, write_tails
from stream_blr.model.quantiles import half_width
from stream_blr.model.rounding import steady_constants
from stream_blr.model.spikes import screen_reading
from stream_blr.model.step import close_step, flag_fleet_prior, is_usable, open_step
from stream_blr.model.verification import drift_variances, unchecked_seconds

# The furthest that a prediction looks ahead. Without it, a long gap after a tiny cadence could overflow the variances.
MOST_STEPS = 1e12


@inlined
def _is_computable(mixture: bank.Mixture) -> bool:
    """Say whether a prediction is small enough to judge a pair by, and to learn from."""
    return mixture.epistemic + mixture.aleatoric + mixture.swing + mixture.mean**2 < OVERFLOW


@inlined
def _take_pair(
    row: Floats, x: Floats, options: at.Options, mixture: bank.Mixture, is_current: bool, pair: Pair, work: Floats
) -> tuple[int, Residual]:
    """Judge a pair and learn it. Return its flag, and how it compares with the static member.

    `is_current` says whether the mixture and the workspace are the bank's own prediction for this pair.
    """
    columns, intercept, fields = len(x), options.intercept, at.fields_of(row, len(x))
    if not is_current:
        mixture = bank.predict(row, x, intercept, pair.steps, work)
    scale, error = at.head_of(row, columns, 0).scale, pair.y - work[ws.MEANS, 0]
    noise = scale * (work[ws.STATE_VARIANCES, 0] + mixture.loudness) * (1 + header.YOUTH_PAIRS / fields.noise_pairs)
    # A flag of 0 means that the bank should learn the pair. With any other, it has been dealt with.
    pair_flag, admitted = flag.OUTLIER, False
    if _is_computable(mixture):
        pair_flag, admitted = screen_x(row, x, options, mixture, pair, work)
    if admitted:
        mixture = bank.predict(row, x, intercept, pair.steps, work)
    if pair_flag == 0:
        pair_flag = judge(row, x, options, mixture, pair, work) if _is_computable(mixture) else flag.OUTLIER
    fields.held_steps = pair.steps if pair_flag == flag.OUTLIER else 0.0
    if pair_flag:
        return pair_flag, Residual(pair.y, pair.y_variance, error, header.LARGEST_SQUARED_Z, noise)
    if pair.drift[0] + pair.drift[1] > 0:
        allow_drift(row, columns, intercept, pair.drift, mixture.mean, work)
        mixture = bank.predict(row, x, intercept, pair.steps, work)
    static_variance = at.head_of(row, columns, 0).scale * (work[ws.STATE_VARIANCES, 0] + max(mixture.loudness, 1.0))
    score_static_fit(row, x, pair.y, bank.frozen_mean(row, columns, work))
    learn_static_fit(row, x, pair.y, work[ws.PROJECTION])
    bank.learn(row, x, intercept, mixture, pair.steps, pair.y, pair.y_variance, work)
    track_x(row, x, intercept)
    track_smoothness(row, columns, pair.y)
    track_y(fields, pair.y)
    squared_z = (pair.y - work[ws.MEANS, 0]) ** 2 / (static_variance + pair.y_variance)
    return 0, Residual(pair.y, pair.y_variance, error, squared_z, noise)


@optional
def write_evidence(
    row: Floats, x: Floats, options: at.Options, work: Matrix, scratch: Floats
) -> tuple[int, float, float]:
    """Write the sensor's own pairs for the fleet prior: those in the buffer, and after warm-up the static fit.

    Return the number of rows written, the pairs behind them, and the squared residuals that the rows leave out.
    """
    columns, fields = len(x), at.fields_of(row, len(x))
    if fields.learned > 0:
        comparison, (_, mean, factors) = at.comparison_of(row, columns), at.static_fit_of(row, columns)
        return write_fit_as_evidence(mean, factors, 1.0, scratch), comparison.fitted, comparison.squares
    screen_alone(row, x, options, work)
    count = 0
    for i in range(int(fields.buffered)):
        if work[ws.KEPT, i] > 0:
            pair, kept = at.buffered_pair(row, columns, i), evidence_row(scratch, columns, count)
            for j in range(columns + 1):
                kept[j] = pair[j]
            kept[columns + 1] = 1.0
            count += 1
    return count, float(count), 0.0


@entry_point
def step_adaptive(
    options: at.Options,
    rates: tuple[float, float],
    curve: Floats,
    work: Floats,
    states: Floats,
    activities: Floats,
    rows: Integers,
    is_mean: Bools,
    design: Floats,
    ys: Floats,
    y_variances: Floats,
    times: Floats,
    priors: Floats,
    prior_rows: Integers,
    scratch: Floats,
    numbers: Floats,
    counts: Integers,
    equations: Floats,
) -> None:
    """Predict each step in order, and learn its y if it has one. `contract.Model.step` describes the arrays.

    `work` and `scratch` are room to work in. The estimates are written to `numbers` and `counts`, and their
    equations to `equations`, unless that is empty.
    """
    columns, intercept = design.shape[1], options.intercept
    x = part(work[ws.STEADY_X], 0, columns)
    for step in range(len(rows)):
        row, activity, y, time = states[rows[step]], activities[rows[step]], ys[step], times[step]
        fields = at.fields_of(row, columns)
        steady_constants(row, design[step], x)
        if fields.learned == 0:
            warm_up.steady_repeats(row, x)
        age, suspect = read_clock(row, time)
        unchecked = unchecked_seconds(row, activity, time)
        # A pair with a suspect time is learned as the next in line, but predicted from as far as it says it is.
        steps = min(in_steps(row, age, suspect) + fields.held_steps, MOST_STEPS)
        ahead = min(max(steps, in_steps(row, unchecked, True)), MOST_STEPS) if suspect else steps
        is_look = math.isnan(time)  # `equations.py` explains it.
        if is_look:
            ahead = 1.0

        # 1. Predict, and widen the interval for a data sheet's drift and for a rival calibration.
        is_buffering = fields.learned == 0
        fading_share = fading_steps = correction = departed = lean = 0.0
        if is_buffering:
            mixture, degrees = warm_up.predict(row, x, options, ahead, work)
        else:
            mixture, degrees = bank.predict(row, x, intercept, ahead, work), bank.tail_degrees(fields)
            fading_share, fading_steps = bank.fading(row, columns, ahead, mixture, work)
        mean, epistemic, aleatoric = mixture.mean, mixture.epistemic, mixture.aleatoric
        width = half_width(curve, degrees)
        if ahead > 1:
            mean, epistemic, lean = lean_on_static_fit(row, x, mean, epistemic, aleatoric, ahead)
        if len(equations) and not math.isnan(degrees):
            write_equation(row, columns, aleatoric, ahead, lean, work, equations[step])
        if is_look:
            continue
        if not is_buffering:
            correction = mean - lasting_estimate(row, x, mixture.lasting)
        if ahead > 1 and not is_buffering:
            departed = departure_variance(row, activity, mean - fields.y_mean, epistemic, unchecked)
        fading = fading_share * epistemic if fading_share > 0 else 0.0
        drift = drift_variances(rates, unchecked)
        epistemic += drift[0] + drift[1] * mean * mean
        variance = epistemic + aleatoric
        if row[header.DISPUTED]:
            epistemic += max(disputed_variance(row, x, intercept, mean, aleatoric, width, ahead, work) - variance, 0.0)

        # 2. Refuse a step that would overflow. Nothing has changed so far.
        has_estimate = not math.isnan(degrees)
        if not is_usable(x, y) or (has_estimate and not epistemic + aleatoric + mean * mean < OVERFLOW):
            write_refusal(numbers, counts, step, row, age)
            continue

        # 3. Write the estimate and its flags.
        if not is_buffering and lacks_main_column(row, activity):
            choose_main_column(row, activity, at.member_of(row, columns, 0).mean)
        flags = open_step(row, activity, x, intercept, time, is_mean[step], suspect, unchecked, has_estimate)
        if is_buffering:
            flags |= flag.WARMING_UP
        # The row scores its interval without what the readings add, so that its pairs alone can rebuild it.
        reach = width * math.sqrt(epistemic + aleatoric)
        epistemic += departed
        write_estimate(numbers, step, mean, epistemic, aleatoric, width * math.sqrt(epistemic + aleatoric))
        write_tails(numbers, step, degrees)
        write_persistence(numbers, step, correction, fading, fading_steps * row[CADENCE], row[CADENCE])
        if is_consulted(row, prior_rows[step]):
            evidence = write_evidence(row, x, options, work, scratch)
            prior = priors[prior_rows[step]]
            if blend_in_fleet_prior(prior, row, x, evidence, drift, curve, scratch, numbers, equations, step):
                flags = flag_fleet_prior(row, activity, flags, unchecked)
        holds_far_pairs = fields.far_run > 1 and row[header.HELD_SECONDS] > 0
        flags |= screen_reading(row, activity, x, is_mean[step], holds_far_pairs, numbers, step)
        if not (is_buffering or is_mean[step] or flags & flag.IMPLAUSIBLE):
            note_departure(activity, mean - fields.y_mean, time, unchecked)
        write_context(numbers, counts, step, row, age, flags)
        if math.isnan(y):
            continue

        # 4. Buffer the pair, learn it or hold it back.
        pair = Pair(y, min(y_variances[step], OVERFLOW), age, steps, (0.0, 0.0) if suspect else drift)
        if is_buffering and has_estimate and not suspect and warm_up.has_whole_session(row, columns, age):
            start_bank(row, x, options, work)
        if fields.learned == 0:
            pair_flag = warm_up.take_pair(row, x, options, y - mean, variance, y, pair.y_variance, pair.drift, work)
            squared_z = (y - mean) ** 2 / (variance + pair.y_variance) if has_estimate else 0.0
            residual = Residual(y, pair.y_variance, y - mean, squared_z, 0.0)
        else:
            is_current = ahead == steps and not is_buffering
            pair_flag, residual = _take_pair(row, x, options, mixture, is_current, pair, work)
        counts[FLAGS, step] |= pair_flag
        if note_pair(row, activity, x, intercept, is_mean[step], residual, age) and fields.learned > 0:
            choose_main_column(row, activity, at.member_of(row, columns, 0).mean)
        close_step(row, activity, y, time, mean, reach, flags | pair_flag, pair_flag == flag.OUTLIER)
