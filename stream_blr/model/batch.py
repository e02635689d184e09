"""The border between the contract's arrays and a kernel's: checks on the way in, estimates on the way out."""

import math
from collections.abc import Callable

import numpy as np

from stream_blr.model.contract import LARGEST_VALUE, Estimates, Floats, Integers
from stream_blr.model.jit import helper
from stream_blr.model.ledger import PAIRS, REFUSED

_NUMBERS = 7  # the fields of Estimates before `pairs` and `flags`


def run_kernel(
    kernel: Callable[..., None],
    settings: tuple[object, ...],
    shape: tuple[int, int],
    states: Floats,
    rows: Integers,
    design: Floats,
    *per_step: Floats,
) -> Estimates:
    """Call a stepping kernel whose state rows and design rows have the lengths in `shape`.

    Kernels check no bounds, and each new array type would compile them again, so both are settled here.
    """
    width, columns = shape
    steps = len(rows)
    if states.dtype != np.float64 or states.shape[1:] != (width,) or not states.flags.carray:
        raise ValueError(f"states must be a writable, contiguous float64 array with rows of {width}")
    if design.shape != (steps, columns) or any(values.shape != (steps,) for values in per_step):
        raise ValueError(f"each of the {steps} steps needs {columns} columns, a y, its variance and a time")
    if steps and not 0 <= rows.min() <= rows.max() < len(states):
        raise ValueError("a step names a row that does not exist")
    inputs = [np.require(values, np.float64, ["C", "W"]) for values in (design, *per_step)]
    numbers = np.empty((_NUMBERS, steps))
    counts = np.empty((2, steps), dtype=np.int64)
    kernel(*settings, states, np.require(rows, np.int64, ["C", "W"]), *inputs, numbers, counts)
    return Estimates._make([*numbers, *counts])


@helper
def is_usable(x: Floats, y: float) -> bool:
    """A y of NaN is no y, but an x of NaN is unusable."""
    usable = not abs(y) > LARGEST_VALUE
    for j in range(len(x)):
        usable &= abs(x[j]) <= LARGEST_VALUE
    return usable


@helper
def write_estimate(numbers: Floats, step: int, mean: float, epistemic: float, aleatoric: float, reach: float) -> None:
    numbers[0, step] = mean
    numbers[1, step] = epistemic
    numbers[2, step] = aleatoric
    numbers[3, step] = math.sqrt(epistemic + aleatoric)
    numbers[4, step] = mean - reach
    numbers[5, step] = mean + reach


@helper
def write_context(numbers: Floats, counts: Integers, step: int, row: Floats, age: float, flags: int) -> None:
    numbers[6, step] = age if row[PAIRS] > 0 else math.nan
    counts[0, step] = int(row[PAIRS])
    counts[1, step] = flags


@helper
def write_refusal(numbers: Floats, counts: Integers, step: int, row: Floats, age: float) -> None:
    write_estimate(numbers, step, math.nan, math.nan, math.nan, math.nan)
    write_context(numbers, counts, step, row, age, REFUSED)
