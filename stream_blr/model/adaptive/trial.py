"""Tests the latest pairs for a new calibration: three kinds of change compete with "no change, some bad pairs".

A trial opens at a pair that disagrees, and at the first pair after a pause. It keeps the pairs from there on.
Each kind of change is a Bayesian regression of their residuals, and is weighed by its marginal likelihood.
"""

import math

import numpy as np

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.bank import HANDOVER_STEPS, TAIL_DEGREES, Mixture, copy_life, freeze, frozen_mean
from stream_blr.model.adaptive.inputs import standardise, track_x, track_y
from stream_blr.model.adaptive.members import WHITE_SHARE, forecast, loosen
from stream_blr.model.adaptive.pooling import empty_pool, teach
from stream_blr.model.adaptive.static_fit import learn_static_fit, score_static_fit
from stream_blr.model.contract import Floats
from stream_blr.model.factors import SMALLEST_NOISE, condition, diagonal_at, dot, project
from stream_blr.model.jit import helper, part

# The share of pairs that are taken to be bad. A hypothesis with lower odds than this is dismissed. Without it, "no
# change" could not explain a spike, and every spike would win as a change.
FAULT_SHARE = 0.02

# The terms of a change are 1, the estimate itself, and each standardised column. Each row is a kind of change, and says
# what may move: the offset, the gain, and each slope in proportion to its effect. With a single kind in which all may
# move, a few checks could not pin down a plain step.
_CHANGES = np.array([[1.0, 0, 0], [0, 1, 0], [1, 0, 1]])


@helper
def _residual(row: Floats, x: Floats, y: float, intercept: bool, work: Floats) -> float:
    """Write the terms of a change at x, and return how far y is from the bank's θ."""
    columns, terms = len(x), work[ws.TERMS]
    origin, centre, variance = at.inputs_of(row, columns)
    terms[0], terms[1] = intercept, 0.0
    for j in range(columns):
        terms[1] += work[ws.INCUMBENT, j] * (x[j] - origin[j])
        terms[2 + j] = (x[j] - centre[j]) / math.sqrt(variance[j]) if variance[j] > 0 else 0.0
    return float(y - terms[1])


@helper
def _prior(row: Floats, columns: int, intercept: bool, change: int, size: float, work: Floats, out: Floats) -> None:
    """Write the variance of each term, for a change whose mean square is about `size`."""
    fields, variance, slopes = at.fields_of(row, columns), at.inputs_of(row, columns)[2], work[ws.INCUMBENT]
    offset, gain, by_effect = _CHANGES[change, 0], _CHANGES[change, 1], _CHANGES[change, 2]
    out[0] = size * offset * intercept
    out[1] = size * gain / (fields.y_mean**2 + fields.y_variance + at.trial_of(row, columns).noise)
    effects = SMALLEST_NOISE
    for j in range(int(intercept), columns):
        effects += slopes[j] ** 2 * variance[j]
    for j in range(columns):
        share = by_effect * (slopes[j] ** 2 * variance[j] / effects)
        out[2 + j] = size * share if j >= intercept else 0.0


@helper
def _size(row: Floats, columns: int, intercept: bool, work: Floats) -> float:
    """Return the expected mean square of a change. It is that of the residuals, so that no unit is built in."""
    trial, squares = at.trial_of(row, columns), 0.0
    for i in range(int(trial.pairs)):
        pair = at.trial_pair(row, columns, i)
        squares += _residual(row, part(pair, 0, columns), pair[columns], intercept, work) ** 2
    return trial.noise + squares / trial.pairs


@helper
def weigh_changes(row: Floats, x: Floats, intercept: bool, work: Floats) -> tuple[float, float, float]:
    """Return the log Bayes factor of a change before the trial's pairs, and the mean and variance at x if so.

    The weight of each kind of change stays in the workspace, for `adopt_change`.
    """
    columns, trial = len(x), at.trial_of(row, len(x))
    for j in range(columns):
        work[ws.INCUMBENT, j] = 0.0
        for member in range(at.MEMBERS):
            work[ws.INCUMBENT, j] += work[ws.SHORT_WEIGHTS, member] * at.member_of(row, columns, member).mean[j]
    size = _size(row, columns, intercept, work) / trial.noise
    count = columns + 2
    shift, terms, factors = part(work[ws.FIT_MEAN], 0, count), part(work[ws.TERMS], 0, count), work[ws.FIT_FACTORS]
    weights, means, variances = work[ws.CHANGE_WEIGHTS], work[ws.CHANGE_MEANS], work[ws.CHANGE_VARIANCES]
    best = -math.inf
    for change in range(len(_CHANGES)):
        at.clear(factors)
        _prior(row, columns, intercept, change, size, work, shift)
        for j in range(count):
            factors[diagonal_at(j)], shift[j] = shift[j], 0.0
        # log Bayes factor = −½·Σ log s − ½(ν + n)·log(1 + Σ(e²/s)/ν) − Σ log p(y | no change)
        squares = evidence = 0.0
        for i in range(int(trial.pairs)):
            pair = at.trial_pair(row, columns, i)
            error = _residual(row, part(pair, 0, columns), pair[columns], intercept, work) - dot(shift, terms, count)
            project(factors, terms, work[ws.PROJECTION])
            total = condition(shift, factors, work[ws.PROJECTION], error, 1 + pair[columns + 1] / trial.noise)
            squares += error * error / (total * trial.noise)
            evidence -= 0.5 * math.log(total * trial.noise) + pair[columns + 2]
        evidence += _log_tail(squares, trial.pairs) - math.log(len(_CHANGES))
        weights[change] = evidence if abs(evidence) < math.inf else -1e300
        best = max(best, weights[change])
        incumbent = -_residual(row, x, 0.0, intercept, work)
        means[change] = incumbent + dot(shift, terms, count)
        variances[change] = trial.noise * project(factors, terms, work[ws.PROJECTION])
    total = 0.0
    for change in range(len(_CHANGES)):
        weights[change] = math.exp(weights[change] - best)
        total += weights[change]
    # The mixture over the kinds: mean = Σ w·meanₖ,  variance = Σ w(varianceₖ + (meanₖ − mean)²)
    mean, variance = dot(weights, means, len(_CHANGES)) / total, 0.0
    for change in range(len(_CHANGES)):
        weights[change] /= total
        variance += weights[change] * (variances[change] + (means[change] - mean) ** 2)
    return best + math.log(total), mean, variance


@helper
def _log_tail(squares: float, count: float) -> float:
    """Return what the errors add to the log density of a Student-t. Its constant is left out: it differs little."""
    return -0.5 * (TAIL_DEGREES + count) * math.log1p(squares / TAIL_DEGREES)


@helper
def enter_pair(row: Floats, x: Floats, y: float, y_variance: float, error: float, variance: float) -> None:
    """Keep a pair, with its log density if nothing has changed. The oldest makes room."""
    columns, trial = len(x), at.trial_of(row, len(x))
    if trial.pairs == at.TRIAL_PAIRS:
        _drop_oldest(row, columns)
    pair = at.trial_pair(row, columns, int(trial.pairs))
    for j in range(columns):
        pair[j] = x[j]
    # A bad pair is as likely as a change to have any size, and it is often followed by another.
    follows_bad = at.fields_of(row, columns).held_steps > 0
    bad = FAULT_SHARE ** (0.5 if follows_bad else 1.0) * math.exp(_log_tail(1.0, 1.0))
    good = math.exp(_log_tail(error * error / variance, 1.0))
    density = good / math.sqrt(variance) + bad / math.sqrt(variance + error * error)
    pair[columns], pair[columns + 1], pair[columns + 2] = y, y_variance, math.log(density)
    trial.pairs += 1


@helper
def _drop_oldest(row: Floats, columns: int) -> None:
    trial = at.trial_of(row, columns)
    trial.pairs -= 1
    for i in range(int(trial.pairs)):
        pair, later = at.trial_pair(row, columns, i), at.trial_pair(row, columns, i + 1)
        for j in range(len(pair)):
            pair[j] = later[j]


@helper
def _allow_change(row: Floats, columns: int, intercept: bool, work: Floats) -> None:
    """Give every member the variance of the changes, each by the weight that `weigh_changes` has just found."""
    size = _size(row, columns, intercept, work)
    origin, centre, variance = at.inputs_of(row, columns)
    priors, one, direction = work[ws.FIT_VARIANCE], work[ws.FIT_MEAN], part(work[ws.TERMS], 0, columns)
    at.clear(priors)
    for change in range(len(_CHANGES)):
        _prior(row, columns, intercept, change, size, work, one)
        for term in range(columns + 2):
            priors[term] += work[ws.CHANGE_WEIGHTS, change] * one[term]
    for term in range(columns + 2):
        if priors[term] > 0 and (term < 2 or variance[term - 2] > 0):
            for j in range(columns):
                direction[j] = work[ws.INCUMBENT, j] if term == 1 else 0.0
            if term == 0:
                direction[0] = 1.0
            elif term >= 2:
                direction[term - 2] = 1 / math.sqrt(variance[term - 2])
                direction[0] -= (centre[term - 2] - origin[term - 2]) * direction[term - 2]
            loosen(row, direction, priors[term], size)


@helper
def adopt_change(row: Floats, columns: int, intercept: bool, mixture: Mixture, steps: float, work: Floats) -> None:
    """Let the members change as the trial suggests, and teach them its pairs."""
    fields, trial, comparison = at.fields_of(row, columns), at.trial_of(row, columns), at.comparison_of(row, columns)
    _allow_change(row, columns, intercept, work)
    empty_pool(row, columns)
    for i in range(int(trial.pairs)):
        pair = at.trial_pair(row, columns, i)
        x, y = part(pair, 0, columns), pair[columns]
        exposure = standardise(row, x, intercept, work[ws.OFFSETS])[0]
        score_static_fit(row, x, y, frozen_mean(row, columns, work))
        score_static_fit(row, x, y, y)
        learn_static_fit(row, x, y, work[ws.PROJECTION])
        for member in range(at.MEMBERS):
            forecast(row, columns, member, 1.0 if i else steps, exposure, work)
            noise = WHITE_SHARE[member] * mixture.loudness + pair[columns + 1] / at.head_of(row, columns, member).scale
            teach(row, x, intercept, member, 1.0 if i else steps, y, noise, i == trial.pairs - 1, work)
        track_x(row, x, intercept)
        track_y(fields, y)
    # A change that came during a pause has lasted already, whatever became of earlier ones.
    comparison.changes = 0.0 if trial.in_session else comparison.changes + 1
    fields.learned += 1
    trial.pairs = 0.0
    freeze(row, columns)
    # θ has not settled yet, and a copy that was kept for long would fail the audit for that reason alone.
    fields.frozen_use = max(copy_life(row, columns) - HANDOVER_STEPS * at.slow_step(row, columns), 0.0)
