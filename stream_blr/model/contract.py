"""What the engine may assume of a model, whatever its kind.

- What a sensor has learned is one row of finite float64 numbers. A step whose y is NaN leaves it untouched,
  bit for bit.
- What its readings show is in its activity, a few more numbers that start at zero and that any step may
  change. Copying the row and the activity copies the sensor.
- Results do not depend on how steps are cut into calls, or on other rows.
- A fleet prior changes only the estimates that it flags, whether the activity says `unverified`, and the level by
  which spikes are judged.
"""

from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Bools = NDArray[np.bool_]

ACTIVITY_WIDTH = 25  # the numbers in a sensor's activity, which `activity.py` lays out

# No feature or y beyond this magnitude is passed to a model. Without it, squares and their sums could overflow.
LARGEST_VALUE = 1e100


class Flag(IntFlag):
    """What is notable about a step. Each but REFUSED is published, in lower case."""

    WARMING_UP = 1
    EXTRAPOLATING = 2
    OUTLIER = 4
    SHIFTED = 8
    SUSPECT_TIME = 16
    REFUSED = 32  # the step would have overflowed: it gave no estimate and changed nothing
    UNVERIFIED = 64
    DISPUTED = 128
    STUCK = 256
    FLEET_PRIOR = 512
    IMPLAUSIBLE = 1024


class Estimates(NamedTuple):
    """One entry per step, made before its y was learned. NaN where there is none yet, and never infinite."""

    mean: Floats
    epistemic_variance: Floats
    aleatoric_variance: Floats
    std: Floats
    lower: Floats
    upper: Floats
    reference_age: Floats
    pairs: Integers
    flags: Integers
    # How errors persist in time, for the mean of a period. They are 0 where the model knows nothing of it.
    fading_variance: Floats  # the part of the epistemic variance that passes; the rest lasts
    fading_seconds: Floats  # its time constant
    noise_seconds: Floats  # the time for which the noise is one and the same
    correction: Floats  # the part of the mean that the latest pairs add to the lasting calibration, and that fades
    tail_weight: Floats  # 1/ν of the Student-t that the interval is cut from, and so 0 for a normal


def blank_estimates(steps: int) -> Estimates:
    """Return estimates of zeros, to be filled in."""
    return Estimates._make(np.zeros(steps, int if name in ("pairs", "flags") else float) for name in Estimates._fields)


class Vitals(NamedTuple):
    """One entry per state row, cheap enough to take for a whole fleet. NaN where not yet known."""

    pairs: Floats
    last_pair_time: Floats  # the latest time of any pair, leaving out suspect ones
    last_y: Floats  # of the last pair that was not held back
    recent_coverage: Floats
    recent_rmse: Floats
    outliers: Floats
    shifts: Floats
    last_reference_time: Floats  # of the last pair that was not held back
    unverified: Floats  # These three are 0 or 1, after the sensor's latest step.
    disputed: Floats
    stuck: Floats


class Drift(NamedTuple):
    """Standard deviations of the change over `every` seconds: in the units of y, and as a share of the value."""

    every: float
    offset: float
    gain: float


@dataclass(frozen=True)
class Coefficients:
    """A calibration in raw units, one entry per design column. A NaN in a warm start means "not given"."""

    values: Floats
    stds: Floats
    noise_std: float
    correction: Floats | None = None  # what the latest pairs add to the lasting `values`, and which fades


class Model(Protocol):
    """One kind of model, for one number of design columns. It holds settings and no sensor's state."""

    @property
    def width(self) -> int:
        """The length of a state row."""

    @property
    def coverage(self) -> float:
        """The share of references that an interval is to hold."""

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats:
        """Return the row of a sensor that has learned nothing, apart from the warm start if one is given."""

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
        """For each i in order, predict at design[i] from states[rows[i]], then learn y[i] unless it is NaN.

        y_variance is the reference's own variance, or 0. Time is in seconds. `activities` has a row for each of
        `states`. `is_mean` marks the steps that are the mean of a period, and so no reading of their own.
        Step i may draw on the packed fleet prior priors[prior_rows[i]], unless that index is -1.
        If `equations` is given, from `equations.new_equations`, the equation behind each estimate is written there.
        """

    def put_clock_right(self, state: Floats, time: float) -> None:
        """Change one row in place so that `time`, which is known to be true, is not suspect. What it learned stays."""

    def pairs(self, states: Floats) -> Floats:
        """Return how many pairs each row has been given, including those held back."""

    def moments(self, states: Floats) -> tuple[Floats, Floats]:
        """Return each row's count of accepted pairs, and their mean of wwᵀ with w = (design, y)."""

    def spread_of_terms(self, states: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of each column over each row's pairs, or NaN if not known."""

    def departures(self, states: Floats, estimates: Floats) -> Floats:
        """Return the mean square that `departure.py` would keep for each row, from its row of estimates."""

    def is_warming_up(self, state: Floats) -> bool:
        """Say whether so little is learned that another set of features may restart the sensor."""

    def is_valid(self, states: Floats) -> bool:
        """Say whether rows from outside are safe to step."""

    def is_valid_activity(self, activities: Floats) -> bool:
        """Say whether activities from outside are safe to step."""

    def vitals(self, states: Floats, activities: Floats | None = None) -> Vitals:
        """Return how each sensor is faring. Without activities, `unverified` and `stuck` are NaN."""

    def coefficients(self, state: Floats) -> Coefficients | None:
        """Return the calibration as of the last pair learned, or None while there is no estimate."""
