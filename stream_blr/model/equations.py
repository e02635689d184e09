"""The equation behind each estimate, which a kernel writes only when it is asked to: mean = Σⱼ valueⱼ·xⱼ.

A step's equation is one row of numbers. It holds each column's value, then their standard deviations, then the fleet
prior's own values, and last the share that those have in the first. What is not known, or does not apply, is NaN.

A sensor's *standing* equation is its own one just after its last pair, before any of it has faded. A step whose time
is NaN is a *look*: it writes that equation, gives no estimate, and changes nothing.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stream_blr.model.contract import ACTIVITY_WIDTH, Bools, Estimates, Floats, Integers, Model
from stream_blr.model.factors import diagonal_at, packed_size
from stream_blr.model.jit import helper, inlined, part


def new_equations(steps: int, columns: int) -> Floats:
    """Return room for the equations of so many steps. Those that have no estimate stay as they are."""
    return np.full((steps, 3 * columns + 1), math.nan)


def as_bytes_by_row(equations: Floats) -> NDArray[np.object_]:
    """Turn each equation into little-endian bytes, which can be compared and stored whatever their length."""
    return np.ascontiguousarray(equations, "<f8").view(f"V{8 * equations.shape[1]}")[:, 0].astype(object)


@inlined
def parts_of(equation: Floats, columns: int) -> tuple[Floats, Floats, Floats]:
    """Return views of one equation's values, their standard deviations, and the fleet prior's values."""
    return part(equation, 0, columns), part(equation, columns, columns), part(equation, 2 * columns, columns)


@helper
def std_of_column(factors: Floats, columns: int, column: int, unit: float) -> float:
    """Return one coefficient's standard deviation from Σⱼⱼ = Σₖ Uⱼₖ²Dₖ, or NaN if no pair has informed it."""
    variance = factors[diagonal_at(column)]
    for later in range(column + 1, columns):
        variance += factors[packed_size(later) + column] ** 2 * factors[diagonal_at(later)]
    return math.sqrt(variance * unit) if factors[diagonal_at(column)] > 0 else math.nan


@helper
def blend_equation(equation: Floats, fleet_values: Floats, share: float) -> None:
    """Give the fleet prior's values their share of an equation. The blend has no standard deviations of its own."""
    values, stds, fleet = parts_of(equation, len(fleet_values))
    for j in range(len(fleet_values)):
        fleet[j], stds[j] = fleet_values[j], math.nan
        values[j] = fleet[j] + (1 - share) * (values[j] - fleet[j]) if share < 1 else fleet[j]
    equation[-1] = share


def mixed_equations(first: Floats, second: Floats, share: Floats) -> Floats:
    """Mix equations, giving the second ones, which have no fleet prior, this share. Standard deviations are lost."""
    columns, weight = first.shape[1] // 3, share[:, np.newaxis]
    mixed = first.copy()
    mixed[:, :columns] += weight * (second - first)[:, :columns]
    mixed[:, columns : 2 * columns] = math.nan
    mixed[:, -1] *= 1 - share
    return np.select([weight == 0, weight == 1], [first, second], mixed)


def equations_of(model: Model, states: Floats, columns: int) -> Floats:
    """Return the standing equation of each of these states."""
    count = len(states)
    equations, activities, none = new_equations(count, columns), np.zeros((count, ACTIVITY_WIDTH)), np.zeros(count)
    looks = np.arange(count), np.zeros((count, columns)), none + math.nan, none, none + math.nan
    model.step(states, activities, *looks, equations=equations)
    return equations


def step_with_equations(
    model: Model,
    states: Floats,
    activities: Floats,
    rows: Integers,
    design: Floats,
    y: Floats,
    y_variance: Floats,
    time: Floats,
    is_mean: Bools,
    priors: Floats | None,
    prior_rows: Integers | None,
) -> tuple[Estimates, Floats, Floats]:
    """Do what `Model.step` does. Also return each estimate's equation, and the standing one after each y."""
    has_y = ~np.isnan(y)
    # Each step with a y is taken twice, the second time as a look.
    origins = np.repeat(np.arange(len(y)), 1 + has_y)
    is_look = np.diff(origins, prepend=-1) == 0
    y, time = (np.where(is_look, math.nan, values[origins]) for values in (y, time))
    steps = rows[origins], design[origins], y, y_variance[origins], time, is_mean[origins]
    equations, after = new_equations(len(origins), design.shape[1]), new_equations(len(rows), design.shape[1])
    found = model.step(
        states, activities, *steps, priors, None if prior_rows is None else prior_rows[origins], equations
    )
    after[has_y] = equations[is_look]
    return Estimates._make(column[~is_look] for column in found), equations[~is_look], after
