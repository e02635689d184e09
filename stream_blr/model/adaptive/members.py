"""One member of the bank: a Kalman filter on coefficients w = θ + φ, where θ walks and φ reverts to zero.

y = θᵀu + φᵀz + ε, with u = x − origin and z = (x − centre)/spread. Variances are in units of the member's
noise scale. That keeps the covariance well scaled, so it is held as it is: adding drift to it then costs
O(d²), where factors would cost O(d³).
"""

import math

import numpy as np

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW, diagonal_at, packed_size
from stream_blr.model.jit import helper, hot, inlined, part

# Each table has an entry for each member: a stable sensor, persistent errors, such errors under white noise, and slow
# drift. Time is counted in steps, which are the sensor's typical gap between pairs. The last member counts slow
# steps, which `pooling.py` explains.
#
# τ, the time constant of φ. Without reversion, a passing disturbance would stay in the calibration. Member 0 has no φ.
REVERSION_STEPS = np.array([1.0, 12.0, 8.0, 300.0])

# r, the variance of ε. That of φ is 1 − r. Were it 1 for all, errors that persist would count as independent evidence.
WHITE_SHARE = np.array([1.0, 0.01, 0.4, 0.6])

# q, the variance that θ gains in a step. Without it, θ would settle, and stop following lasting drift.
WALK = np.array([0.0, 8e-4, 5e-4, 5e-4])

# The offset's share of all drift. The slopes share the rest. With equal shares, a wide model would take a moving
# baseline for changes in its slopes.
OFFSET_SHARE = 0.75

# Beyond so many steps, θ's variance grows only with the root of the time. Without it, intervals after a long absence
# would be uselessly wide.
WALK_STEPS = 2000.0

# One pair may cut a variance by this factor at most, which leaves it 7 good digits. Without it, the subtraction in the
# update could leave only rounding.
LARGEST_LEAP = 1e9

# The factor on the diagonal at each update. Without it, rounding could make the covariance indefinite.
DIAGONAL_MARGIN = 1 + 1e-14


@helper
def walked(steps: float) -> float:
    """Return how many steps of a random walk a time is worth."""
    return steps / math.sqrt(1 + steps / WALK_STEPS)


@inlined
def own_step(row: Floats, columns: int, member: int) -> float:
    """Return how many steps count as one for a member."""
    return at.slow_step(row, columns) if member == at.SLOW else 1.0


@helper
def drift_share(column: int, columns: int, intercept: bool) -> float:
    """Return the share of all drift that falls on one column's coefficient."""
    if not intercept or columns == 1:
        return 1.0 / columns
    return (1 - OFFSET_SHARE) / (columns - 1) if column else OFFSET_SHARE


@hot
def forecast(row: Floats, columns: int, member: int, steps: float, exposure: float, work: Floats) -> None:
    """Write the member's mean and state variance, `steps` ahead, into the workspace.

    `exposure` is Σⱼ shareⱼzⱼ², the variance that one unit of drift causes at this x.
    """
    _, mean, covariance = at.member_of(row, columns, member)
    inputs, loadings, gain = work[ws.OFFSETS], work[ws.LOADINGS], work[ws.GAINS + member]
    if member == at.SLOW:
        steps = (at.pool_of(row, columns).steps + steps) / at.slow_step(row, columns)
    # a = exp(−h/τ),  v = [u, a·z],  mean = vᵀμ,  variance = vᵀPv,  gain = Pv
    decay = math.exp(-steps / REVERSION_STEPS[member]) if member else 0.0
    estimate = variance = slow_variance = 0.0
    for j in range(len(mean)):
        loading = inputs[j] if j < columns else decay * inputs[j]
        column = covariance[packed_size(j) :]
        above = 0.0
        for i in range(j):
            above += column[i] * loadings[i]
            gain[i] += column[i] * loading
        loadings[j] = loading
        gain[j] = above + column[j] * loading
        estimate += mean[j] * loading
        variance += (above + gain[j]) * loading
        if j < columns:
            slow_variance = variance
    # Drift adds (1 − a²)(1 − r) through φ, and q·h through θ.
    drift = (1 - decay * decay) * (1 - WHITE_SHARE[member]) + WALK[member] * walked(steps)
    work[ws.MEANS, member] = estimate
    work[ws.STATE_VARIANCES, member] = max(variance, 0.0) + drift * exposure
    work[ws.SLOW_VARIANCES, member] = max(slow_variance, 0.0)
    work[ws.DECAYS, member] = decay


@helper
def _drift(row: Floats, columns: int, intercept: bool, member: int, steps: float, work: Floats) -> None:
    """Move a drifting member `steps` ahead, P ← APAᵀ + Q, and its gain with it."""
    _, mean, covariance = at.member_of(row, columns, member)
    origin, centre, variance = at.inputs_of(row, columns)
    inputs, gain, decay = work[ws.OFFSETS], work[ws.GAINS + member], work[ws.DECAYS, member]
    walk = WALK[member] * walked(steps)
    renewal = (1 - decay * decay) * (1 - WHITE_SHARE[member])
    for j in range(columns):
        share = drift_share(j, columns, intercept)
        fast = columns + j
        # φ ← a·φ, so its covariances with θ shrink by a and its own by a². Then it gains (1 − a²)(1 − r).
        column = covariance[packed_size(fast) :]
        for i in range(fast + 1):
            column[i] *= decay if i < columns else decay * decay
        column[fast] += renewal * share
        mean[fast] *= decay
        gain[fast] = decay * gain[fast] + renewal * share * inputs[fast]
        if variance[j] > 0:
            # A slope walks about the present centre, m from the origin: Q = (q/s²)(eⱼ − m·e₀)(eⱼ − m·e₀)ᵀ
            step, moved = walk * share / variance[j], centre[j] - origin[j]
            covariance[diagonal_at(j)] += step
            covariance[packed_size(j)] -= step * moved
            covariance[0] += step * moved * moved
            pull = step * (inputs[j] - moved)
            gain[j] += pull
            gain[0] -= pull * moved


@hot
def update(
    row: Floats, columns: int, intercept: bool, member: int, steps: float, y: float, noise: float, work: Floats
) -> None:
    """Learn the pair that `forecast` has just predicted."""
    if member:
        _drift(row, columns, intercept, member, steps, work)
    _, mean, covariance = at.member_of(row, columns, member)
    gain, variance = work[ws.GAINS + member], work[ws.STATE_VARIANCES, member]
    # Sherman–Morrison: k = Pv,  s = r + vᵀk,  μ += k·e/s,  P −= kkᵀ/s
    inverse = 1 / (variance + max(noise, variance / LARGEST_LEAP))
    error = y - work[ws.MEANS, member]
    for j in range(len(mean)):
        share = gain[j] * inverse
        mean[j] += share * error
        column = covariance[packed_size(j) :]
        for i in range(j):
            column[i] -= gain[i] * share
        column[j] = max(column[j] * DIAGONAL_MARGIN - gain[j] * share, 0.0)


@helper
def loosen(row: Floats, direction: Floats, variance: float, effect: float) -> None:
    """Apply P += variance·aaᵀ to every member's θ. `effect` is about how much variance that adds to an estimate."""
    columns = len(direction)
    for member in range(at.MEMBERS):
        covariance = at.member_of(row, columns, member).covariance
        weight = variance / max(at.head_of(row, columns, member).scale, effect / LARGEST_LEAP)
        for j in range(columns):
            if not weight * direction[j] * direction[j] < OVERFLOW:
                return
        for j in range(columns):
            for i in range(j + 1):
                covariance[packed_size(j) + i] += weight * direction[i] * direction[j]


@helper
def allow_drift(
    row: Floats, columns: int, intercept: bool, drift: tuple[float, float], mean: float, work: Floats
) -> None:
    """Let the offset and the gain have moved by the variances that a data sheet gives."""
    direction, effect = part(work[ws.TERMS], 0, columns), drift[0] + drift[1] * mean * mean
    for j in range(columns):
        direction[j] = at.member_of(row, columns, 0).mean[j]
    loosen(row, direction, drift[1], effect)
    at.clear(direction)
    direction[0] = intercept
    loosen(row, direction, drift[0], effect)
