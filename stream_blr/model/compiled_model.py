"""What both kinds of model share on the Python side of a kernel. `contract.Model` describes the public methods.

Compiled code checks no bounds, so every array is checked here before a kernel sees it. Each new type of array would
also compile the kernel again, so all are converted to the same types.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_blr.model import flag, header
from stream_blr.model.activity import CONDITIONS, DEPARTURE, LEVEL, PLATEAUS, plateaus_at
from stream_blr.model.clock import LAST_TIME, put_clock_right
from stream_blr.model.contract import ACTIVITY_WIDTH, Bools, Drift, Estimates, Floats, Integers, Vitals
from stream_blr.model.departure import departure_at
from stream_blr.model.equations import new_equations
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.fleet_prior.estimate import blend_in_fleet_prior, new_scratch
from stream_blr.model.fleet_prior.packing import packed_width
from stream_blr.model.jit import load
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.model.outputs import as_estimates, new_outputs
from stream_blr.model.spikes import MOST_DOUBTED, level_at


def is_count(values: Floats, limit: int) -> Bools:
    """Say which values are whole numbers from 0 to below `limit`, and so safe to use as an index."""
    fits: Bools = (values >= 0) & (values < limit) & (values % 1 == 0)
    return fits


def _least_activity() -> Floats:
    """Return the least that each number of a valid activity may be."""
    least = np.full(ACTIVITY_WIDTH, -math.inf)
    level, departure = level_at(least, LEVEL), departure_at(least, DEPARTURE)
    least[CONDITIONS] = level.readings = level.reach = level.doubted = departure.weight = departure.mean_square = 0.0
    plateaus = plateaus_at(least, PLATEAUS)
    plateaus.run_pairs = plateaus.run_noise = 0.0
    return least


def expect_a_leap(activity: Floats) -> None:
    """Change one activity in place so that its next reading is believed, however far it leaps."""
    level_at(activity, LEVEL).doubted = MOST_DOUBTED


class CompiledModel(ABC):
    """What the kinds of model share: a row that starts with the header, and a kernel that steps it."""

    kind: str
    # The `optional` functions that the kernel calls when it is given fleet priors, and when it is asked for equations.
    _for_priors: tuple[Callable[..., object], ...] = (blend_in_fleet_prior,)
    _for_equations: tuple[Callable[..., object], ...] = ()

    def __init__(self, columns: int, intercept: bool, width: int, drift: Drift | None) -> None:
        most = MAX_FEATURES[self.kind]
        if not 1 <= columns <= most + intercept:
            raise ValueError(f"the {self.kind} model takes up to {most} features, not {columns - intercept}")
        self.width = width
        self._columns = columns
        self._intercept = bool(intercept)
        self._no_equations = new_equations(0, columns)
        # How fast the offset and the gain may drift, in standard deviations per second.
        self._rates = (drift.offset / drift.every, drift.gain / drift.every) if drift else (0.0, 0.0)
        # The least that each number of a valid row may be. Each kind adds the bounds of its own numbers.
        self._least = np.full(width, -math.inf)
        self._least[header.NEVER_NEGATIVE] = 0.0

    @abstractmethod
    def _run_kernel(self, *arrays: Any) -> None:
        """Call this kind's kernel with its settings, followed by the arrays that `step` has checked."""

    def step(
        self,
        states: Floats,
        activities: Floats,
        rows: Integers,
        design: Floats,
        y: Floats,
        y_variance: Floats,
        time: Floats,
        is_mean: Bools | None = None,
        priors: Floats | None = None,
        prior_rows: Integers | None = None,
        equations: Floats | None = None,
    ) -> Estimates:
        """Check the arrays, run the kernel over them, and return its estimates."""
        steps = len(rows)
        for name, array, width in (("states", states, self.width), ("activities", activities, ACTIVITY_WIDTH)):
            if array.dtype != np.float64 or array.shape != (len(states), width) or not array.flags.carray:
                raise ValueError(
                    f"{name} must be a writable, contiguous float64 array with a row of {width} per sensor"
                )
        is_mean = np.zeros(steps, bool) if is_mean is None else np.require(is_mean, bool, ["C", "W"])
        has_one_each = y.shape == y_variance.shape == time.shape == is_mean.shape == (steps,)
        if design.shape != (steps, self._columns) or not has_one_each:
            raise ValueError(f"each of the {steps} steps needs {self._columns} columns, a y, its variance and a time")
        if steps and not 0 <= rows.min() <= rows.max() < len(states):
            raise ValueError("a step names a row that does not exist")
        inputs = [np.require(values, np.float64, ["C", "W"]) for values in (design, y, y_variance, time)]
        rows = np.require(rows, np.int64, ["C", "W"])
        prior_arrays = self._prior_arrays(steps, priors, prior_rows)
        outputs = new_outputs(steps)
        if equations is None:
            equations = self._no_equations
        elif equations.shape != (steps, self._no_equations.shape[1]) or not equations.flags.carray:
            raise ValueError("equations must come from new_equations, with a row for each step")
        self.load_options(has_priors=len(prior_arrays[0]) > 0, has_equations=len(equations) > 0)
        self._run_kernel(states, activities, rows, is_mean, *inputs, *prior_arrays, *outputs, equations)
        return as_estimates(*outputs)

    def load_options(self, has_priors: bool, has_equations: bool) -> None:
        """Compile or load what the kernel needs for fleet priors and for equations, which most jobs do without."""
        for function in self._for_priors * has_priors + self._for_equations * has_equations:
            load(function)

    def _prior_arrays(
        self, steps: int, priors: Floats | None, prior_rows: Integers | None
    ) -> tuple[Floats, Integers, Floats]:
        """Return the fleet priors, the index of each step's prior or -1, and room to work with them."""
        width = packed_width(self._columns)
        if priors is None or prior_rows is None or not len(priors):
            return np.empty((0, width)), np.full(steps, -1), np.empty(0)
        if priors.shape[1:] != (width,) or prior_rows.shape != (steps,) or prior_rows.max(initial=0) >= len(priors):
            raise ValueError(f"each step must name one of the priors, or -1, and each prior needs {width} numbers")
        priors, prior_rows = np.require(priors, np.float64, ["C", "W"]), np.require(prior_rows, np.int64, ["C", "W"])
        return priors, prior_rows, new_scratch(self._columns)

    def put_clock_right(self, state: Floats, time: float) -> None:
        put_clock_right(state, time)

    def pairs(self, states: Floats) -> Floats:
        return states[:, header.PAIRS]

    @abstractmethod
    def moments(self, states: Floats) -> tuple[Floats, Floats]:
        """Return each row's count of accepted pairs, and their moments."""

    def spread_of_terms(self, states: Floats) -> tuple[Floats, Floats]:
        moments = self.moments(states)[1][:, :-1, :-1]
        # The moments hold the means only as products with the constant.
        means = np.where(self._intercept & (moments[:, 0, :1] > 0), moments[:, 0], np.nan)
        return means, np.sqrt(np.maximum(moments.diagonal(axis1=1, axis2=2) - means**2, 0.0))

    def departures(self, states: Floats, estimates: Floats) -> Floats:
        """Return zeros, for a kind of model that keeps no departure."""
        return np.zeros(len(states))

    def is_warming_up(self, state: Floats) -> bool:
        return bool(state[header.PAIRS] < header.warm_up_pairs(self._columns))

    def is_valid(self, states: Floats) -> bool:
        """Say whether one row, or every row of a matrix, is safe to step."""
        if states.shape[-1] != self.width or not np.isfinite(states).all():
            return False
        return bool((states >= self._least).all() and (states[..., header.PAIRS] < 2.0**62).all())

    def is_valid_activity(self, activities: Floats) -> bool:
        if activities.shape[-1] != ACTIVITY_WIDTH or not np.isfinite(activities).all():
            return False
        # The plateaus start with the main column, which is used as an index.
        is_column = is_count(activities[..., PLATEAUS], self._columns + 1)
        is_computable = abs(activities[..., PLATEAUS:]).max(initial=0.0) < 2 * OVERFLOW
        is_in_bounds = (activities >= _least_activity()).all() and (activities[..., CONDITIONS] < 2**16).all()
        return bool(is_column.all() and is_computable and is_in_bounds)

    def vitals(self, states: Floats, activities: Floats | None = None) -> Vitals:
        def where(count: int, values: Floats) -> Floats:
            """Return the values, with NaN for the rows in which the count at this place is still 0."""
            return np.where(states[:, count] > 0, values, np.nan)

        def condition(bit: int) -> Floats:
            return np.full(len(states), np.nan) if activities is None else activities[:, CONDITIONS] // bit % 2

        return Vitals(
            pairs=states[:, header.PAIRS].copy(),
            last_pair_time=where(header.PAIRS, states[:, LAST_TIME]),
            last_y=where(header.ACCEPTED, states[:, header.ACCEPTED_Y]),
            recent_coverage=where(header.SCORED, states[:, header.RECENT_COVERAGE]),
            recent_rmse=where(header.SCORED, np.sqrt(states[:, header.RECENT_SQUARED_ERROR])),
            outliers=states[:, header.OUTLIERS].copy(),
            shifts=states[:, header.SHIFTS].copy(),
            last_reference_time=where(header.ACCEPTED, states[:, LAST_TIME] - states[:, header.HELD_SECONDS]),
            unverified=condition(flag.UNVERIFIED),
            disputed=states[:, header.DISPUTED].copy(),
            stuck=condition(flag.STUCK),
        )
