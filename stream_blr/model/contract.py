"""What the engine may assume of a model, whatever its kind.

- A sensor's whole state is one row of finite float64 numbers. Copying the row copies the sensor.
- A step whose y is NaN leaves the row untouched, bit for bit.
- Results do not depend on how steps are cut into calls, or on other rows.
"""

from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# No feature or y beyond this magnitude is passed to a model, so squares stay far from overflow.
LARGEST_VALUE = 1e100


class Flag(IntFlag):
    """Published in lower case, apart from REFUSED."""

    WARMING_UP = 1
    EXTRAPOLATING = 2
    OUTLIER = 4
    SHIFTED = 8
    SUSPECT_TIME = 16
    REFUSED = 32  # the step would have overflowed: it gave no estimate and changed nothing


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


class Vitals(NamedTuple):
    """One entry per state row, cheap enough to take for a whole fleet. NaN where not yet known."""

    pairs: Floats
    last_pair_time: Floats  # the latest time learned, leaving out suspect ones
    last_y: Floats
    recent_coverage: Floats
    recent_rmse: Floats
    outliers: Floats
    shifts: Floats


@dataclass(frozen=True)
class Coefficients:
    """A calibration in raw units, one entry per design column. A NaN in a warm start means "not given"."""

    values: Floats
    stds: Floats
    noise_std: float


class Model(Protocol):
    """One kind of model, for one number of design columns. It holds settings and no sensor's state."""

    @property
    def width(self) -> int:
        """The length of a state row."""

    def initial_state(self, warm_start: Coefficients | None = None) -> Floats: ...

    def step(
        self, states: Floats, rows: Integers, design: Floats, y: Floats, y_variance: Floats, time: Floats
    ) -> Estimates:
        """For each i in order, predict at design[i] from states[rows[i]], then learn y[i] unless it is NaN.

        y_variance is the reference's own variance, or 0. Time is in seconds.
        """

    def is_warming_up(self, state: Floats) -> bool:
        """Whether so little is learned that another set of features may restart the sensor."""

    def is_valid(self, state: Floats) -> bool:
        """Whether a row from outside is safe to step."""

    def vitals(self, states: Floats) -> Vitals: ...

    def coefficients(self, state: Floats) -> Coefficients | None:
        """As of the last pair learned, or None while there is no estimate."""
