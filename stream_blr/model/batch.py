"""The border between the contract's arrays and a kernel's: checks on the way in, estimates on the way out."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from stream_blr.model import ledger
from stream_blr.model.clock import LAST_TIME, advance_clock, read_clock
from stream_blr.model.contract import LARGEST_VALUE, WATCH_WIDTH, Bools, Drift, Estimates, Floats, Integers, Vitals
from stream_blr.model.jit import helper, inlined
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.model.verification import is_unverified
from stream_blr.model.watch import CONDITIONS, RESTS, is_x_stuck, watch_reading

_NUMBERS = 7  # the fields of Estimates before `pairs` and `flags`


class CompiledModel(ABC):
    """What the kinds of model share: a row that starts with the ledger, and a kernel that steps it."""

    kind: str

    def __init__(self, columns: int, intercept: bool, width: int, drift: Drift | None) -> None:
        if not 1 <= columns <= (most := MAX_FEATURES[self.kind]) + intercept:
            raise ValueError(f"the {self.kind} model takes up to {most} features, not {columns - intercept}")
        self._columns, self._intercept, self.width = columns, bool(intercept), width
        self._rates = (drift.offset / drift.every, drift.gain / drift.every) if drift else (0.0, 0.0)
        self._least = np.full(width, -math.inf)  # Each kind raises it where its own numbers cannot be negative.
        self._least[ledger.NEVER_NEGATIVE] = 0.0

    @abstractmethod
    def _run_kernel(self, *arrays: Any) -> None: ...

    def step(
        self,
        states: Floats,
        watches: Floats,
        rows: Integers,
        design: Floats,
        y: Floats,
        y_variance: Floats,
        time: Floats,
        is_mean: Bools | None = None,
    ) -> Estimates:
        """Kernels check no bounds, and each new array type would compile them again, so both are settled here."""
        steps = len(rows)
        for name, array, width in (("states", states, self.width), ("watches", watches, WATCH_WIDTH)):
            if array.dtype != np.float64 or array.shape != (len(states), width) or not array.flags.carray:
                raise ValueError(
                    f"{name} must be a writable, contiguous float64 array with a row of {width} per sensor"
                )
        is_mean = np.zeros(steps, bool) if is_mean is None else np.require(is_mean, bool, ["C", "W"])
        if design.shape != (steps, self._columns) or not y.shape == y_variance.shape == time.shape == is_mean.shape == (
            steps,
        ):
            raise ValueError(f"each of the {steps} steps needs {self._columns} columns, a y, its variance and a time")
        if steps and not 0 <= rows.min() <= rows.max() < len(states):
            raise ValueError("a step names a row that does not exist")
        inputs = [np.require(values, np.float64, ["C", "W"]) for values in (design, y, y_variance, time)]
        numbers, counts = np.empty((_NUMBERS, steps)), np.empty((2, steps), dtype=np.int64)
        self._run_kernel(states, watches, np.require(rows, np.int64, ["C", "W"]), is_mean, *inputs, numbers, counts)
        return Estimates._make([*numbers, *counts])

    def is_warming_up(self, state: Floats) -> bool:
        return bool(state[ledger.PAIRS] < ledger.warm_up_pairs(self._columns))

    def is_valid(self, state: Floats) -> bool:
        if state.shape != (self.width,):
            return False
        return bool(np.isfinite(state).all() and (state >= self._least).all() and state[ledger.PAIRS] < 2.0**62)

    def is_valid_watch(self, watch: Floats) -> bool:
        if watch.shape != (WATCH_WIDTH,) or not np.isfinite(watch).all():
            return False
        # The rests start with the watched column, which is used as an index.
        return bool(0 <= watch[CONDITIONS] < 2**16 and watch[RESTS] in range(self._columns + 1))

    def vitals(self, states: Floats, watches: Floats | None = None) -> Vitals:
        def where(count: int, values: Floats) -> Floats:
            return np.where(states[:, count] > 0, values, np.nan)

        def condition(flag: int) -> Floats:
            return np.full(len(states), np.nan) if watches is None else watches[:, CONDITIONS] // flag % 2

        return Vitals(
            pairs=states[:, ledger.PAIRS].copy(),
            last_pair_time=where(ledger.PAIRS, states[:, LAST_TIME]),
            last_y=where(ledger.ACCEPTED, states[:, ledger.ACCEPTED_Y]),
            recent_coverage=where(ledger.SCORED, states[:, ledger.RECENT_COVERAGE]),
            recent_rmse=where(ledger.SCORED, np.sqrt(states[:, ledger.RECENT_SQUARED_ERROR])),
            outliers=states[:, ledger.OUTLIERS].copy(),
            shifts=states[:, ledger.SHIFTS].copy(),
            last_reference_time=where(ledger.ACCEPTED, states[:, LAST_TIME] - states[:, ledger.HELD_SECONDS]),
            unverified=condition(ledger.UNVERIFIED),
            disputed=states[:, ledger.DISPUTED].copy(),
            stuck=condition(ledger.STUCK),
        )


@inlined
def open_step(
    row: Floats,
    watch: Floats,
    x: Floats,
    intercept: bool,
    time: float,
    is_mean: bool,
    suspect: bool,
    unchecked: float,
    has_estimate: bool,
) -> int:
    """Show a reading to the watch, and return the flags that do not depend on its y."""
    if not is_mean:
        watch_reading(watch, x, intercept, time)
    flags = ledger.STUCK if is_x_stuck(watch) else 0
    if has_estimate and is_unverified(row, unchecked):
        flags |= ledger.UNVERIFIED
    if not suspect:
        watch[CONDITIONS] = flags
    if row[ledger.DISPUTED]:
        flags |= ledger.IN_DISPUTE
    if row[ledger.PAIRS] < ledger.warm_up_pairs(len(x)):
        flags |= ledger.WARMING_UP
    if ledger.is_extrapolating(row, x):
        flags |= ledger.EXTRAPOLATING
    return flags | ledger.SUSPECT_TIME if suspect else flags


@inlined
def close_step(
    row: Floats, watch: Floats, y: float, time: float, mean: float, reach: float, flags: int, held: bool
) -> None:
    """Enter a pair in the ledger. One that is held back leaves the last reference and its age as they were."""
    if held:
        row[ledger.HELD_SECONDS] += read_clock(row, time)[0]
    else:
        row[ledger.ACCEPTED] += 1
        row[ledger.ACCEPTED_Y], row[ledger.HELD_SECONDS] = y, 0.0
        watch[CONDITIONS] = flags & ledger.STUCK
    advance_clock(row, time)
    ledger.record_pair(row, y, mean, reach, flags)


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
    numbers[6, step] = age + row[ledger.HELD_SECONDS] if row[ledger.ACCEPTED] > 0 else math.nan
    counts[0, step] = int(row[ledger.PAIRS])
    counts[1, step] = flags


@helper
def write_refusal(numbers: Floats, counts: Integers, step: int, row: Floats, age: float) -> None:
    write_estimate(numbers, step, math.nan, math.nan, math.nan, math.nan)
    write_context(numbers, counts, step, row, age, ledger.REFUSED)
