"""Writes the equation behind an adaptive estimate in raw units, from what the prediction has left in the workspace.

The standard deviations are those of the lasting calibration, as `coefficients.py` gives them.
"""

import math

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive import workspace as ws
from stream_blr.model.adaptive.bank import handover
from stream_blr.model.adaptive.static_fit import static_share
from stream_blr.model.contract import Floats
from stream_blr.model.equations import parts_of, std_of_column
from stream_blr.model.factors import diagonal_at, dot, packed_size, project
from stream_blr.model.jit import Matrix, helper, optional, part


@optional
def write_equation(
    row: Floats, columns: int, noise: float, steps: float, lean: float, work: Matrix, equation: Floats
) -> None:
    """Write the equation of the prediction just made, so many steps ahead. `lean` is the static fit's share of it."""
    if at.fields_of(row, columns).learned == 0:
        _write_warm_up_equation(columns, noise, work, equation)
    else:
        _write_bank_equation(row, columns, steps, work, equation)
    _lean_equation(row, columns, lean, equation)


@helper
def _write_warm_up_equation(columns: int, noise: float, work: Floats, equation: Floats) -> None:
    """Write the fit to the buffered pairs, which the workspace holds in terms of u = x − origin."""
    values, stds, _ = parts_of(equation, columns)
    fit, origin, factors = work[ws.FIT_MEAN], work[ws.FIT_ORIGIN], work[ws.FIT_FACTORS]
    at_zero = part(work[ws.LOADINGS], 0, columns)
    for j in range(columns):
        values[j], stds[j] = fit[j], std_of_column(factors, columns, j, noise)
        at_zero[j] = (j == 0) - origin[j]
    # The first coefficient is the estimate where its own column is 1 and all others are 0.
    values[0] = dot(fit, at_zero, columns)
    stds[0] = math.sqrt(project(factors, at_zero, work[ws.PROJECTION]) * noise)


@helper
def _lasting_term(row: Floats, columns: int, member: int, column: int) -> tuple[float, float]:
    """Return one raw coefficient of a member's θ, and its variance."""
    origin, (_, mean, covariance) = at.inputs_of(row, columns)[0], at.member_of(row, columns, member)
    scale = at.head_of(row, columns, member).scale
    if column > 0:
        return mean[column], scale * covariance[diagonal_at(column)]
    value = variance = 0.0
    for j in range(columns):
        at_zero = (j == 0) - origin[j]
        value += mean[j] * at_zero
        variance += covariance[diagonal_at(j)] * at_zero * at_zero
        for i in range(j):
            variance += 2 * covariance[packed_size(j) + i] * at_zero * ((i == 0) - origin[i])
    return value, scale * variance


@helper
def _passing_term(row: Floats, columns: int, member: int, column: int) -> float:
    """Return one raw coefficient of a member's φ, which is held in terms of z = (x − centre)/spread."""
    _, centre, variance = at.inputs_of(row, columns)
    mean, value = at.member_of(row, columns, member).mean, 0.0
    for j in range(columns) if column == 0 else range(column, column + 1):
        if variance[j] > 0:
            value += mean[columns + j] * ((j == column) - (column == 0) * centre[j]) / math.sqrt(variance[j])
    return value


@helper
def _write_bank_equation(row: Floats, columns: int, steps: float, work: Floats, equation: Floats) -> None:
    """Write the equation of `bank.predict`, which mixes each member's θ and what is left of its φ."""
    values, stds, _ = parts_of(equation, columns)
    late, static = handover(steps), at.static_fit_of(row, columns).mean
    short, long = work[ws.SHORT_WEIGHTS], work[ws.LONG_WEIGHTS]
    for j in range(columns):
        value = lasting = variance = 0.0
        for member in range(at.MEMBERS):
            theta = _lasting_term(row, columns, member, j)[0]
            phi = work[ws.DECAYS, member] * _passing_term(row, columns, member, j) if member else 0.0
            value += (short[member] + late * (long[member] - short[member])) * (theta + phi)
            lasting += long[member] * theta
        for member in range(at.MEMBERS):
            theta, own_variance = _lasting_term(row, columns, member, j)
            variance += long[member] * (own_variance + (theta - lasting) ** 2)
        values[j] = value
        variance += (static_share(row, columns) * (static[j] - lasting)) ** 2
        stds[j] = math.sqrt(variance) if _lasting_term(row, columns, 0, j)[1] > 0 else math.nan


@helper
def _lean_equation(row: Floats, columns: int, share: float, equation: Floats) -> None:
    """Move an equation's values so far towards the static fit's."""
    values, static = parts_of(equation, columns)[0], at.static_fit_of(row, columns).mean
    for j in range(columns if share > 0 else 0):
        values[j] += share * (static[j] - values[j])
