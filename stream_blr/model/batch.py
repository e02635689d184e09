"""The border between the contract's arrays and a kernel's: checks on the way in, estimates on the way out."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from stream_blr.model.contract import LARGEST_VALUE, Estimates, Floats, Integers, Vitals
from stream_blr.model.jit import helper
from stream_blr.model.ledger import NEVER_NEGATIVE, PAIRS, REFUSED, read_vitals, warm_up_pairs
from stream_blr.model.limits import MAX_FEATURES

_NUMBERS = 7  # the fields of Estimates before `pairs` and `flags`


class CompiledModel(ABC):
    """What the kinds of model share: a row that starts with the ledger, and a kernel that steps it."""

    kind: str

    def __init__(self, columns: int, intercept: bool, width: int) -> None:
        if not 1 <= columns <= (most := MAX_FEATURES[self.kind]) + intercept:
            raise ValueError(f"the {self.kind} model takes up to {most} features, not {columns - intercept}")
        self._columns, self._intercept, self.width = columns, bool(intercept), width
        self._least = np.full(width, -math.inf)  # Each kind raises it where its own numbers cannot be negative.
        self._least[NEVER_NEGATIVE] = 0.0

    @abstractmethod
    def _run_kernel(self, *arrays: Any) -> None: ...

    def step(
        self, states: Floats, rows: Integers, design: Floats, y: Floats, y_variance: Floats, time: Floats
    ) -> Estimates:
        """Kernels check no bounds, and each new array type would compile them again, so both are settled here."""
        steps = len(rows)
        if states.dtype != np.float64 or states.shape[1:] != (self.width,) or not states.flags.carray:
            raise ValueError(f"states must be a writable, contiguous float64 array with rows of {self.width}")
        if design.shape != (steps, self._columns) or not y.shape == y_variance.shape == time.shape == (steps,):
            raise ValueError(f"each of the {steps} steps needs {self._columns} columns, a y, its variance and a time")
        if steps and not 0 <= rows.min() <= rows.max() < len(states):
            raise ValueError("a step names a row that does not exist")
        inputs = [np.require(values, np.float64, ["C", "W"]) for values in (design, y, y_variance, time)]
        numbers, counts = np.empty((_NUMBERS, steps)), np.empty((2, steps), dtype=np.int64)
        self._run_kernel(states, np.require(rows, np.int64, ["C", "W"]), *inputs, numbers, counts)
        return Estimates._make([*numbers, *counts])

    def is_warming_up(self, state: Floats) -> bool:
        return bool(state[PAIRS] < warm_up_pairs(self._columns))

    def is_valid(self, state: Floats) -> bool:
        if state.shape != (self.width,):
            return False
        return bool(np.isfinite(state).all() and (state >= self._least).all() and state[PAIRS] < 2.0**62)

    def vitals(self, states: Floats) -> Vitals:
        return read_vitals(states)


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
