"""How a kernel writes its estimates: a row of numbers for each float field of `Estimates`, and two rows of counts.

The arrays start uninitialised, so a kernel must write each step's estimate, tails, persistence and context.
"""

import math

import numpy as np

from stream_blr.model import flag, header
from stream_blr.model.contract import Estimates, Floats, Integers
from stream_blr.model.jit import helper, inlined

MEAN, EPISTEMIC, ALEATORIC, STD, LOWER, UPPER, AGE = range(7)
FADING, FADING_SECONDS, NOISE_SECONDS, CORRECTION, TAIL_WEIGHT, _NUMBERS = range(7, 13)
PAIRS, FLAGS = range(2)


def new_outputs(steps: int) -> tuple[Floats, Integers]:
    """Return the numbers and the counts for a kernel to fill, with a column for each step."""
    return np.empty((_NUMBERS, steps)), np.empty((2, steps), np.int64)


def as_estimates(numbers: Floats, counts: Integers) -> Estimates:
    """Return what a kernel wrote under the names of `Estimates`, without copying it."""
    return Estimates._make([*numbers[:FADING], *counts, *numbers[FADING:]])


@helper
def write_estimate(numbers: Floats, step: int, mean: float, epistemic: float, aleatoric: float, reach: float) -> None:
    """Write a step's mean, its variances, and the interval mean ± reach."""
    numbers[MEAN, step] = mean
    numbers[EPISTEMIC, step] = epistemic
    numbers[ALEATORIC, step] = aleatoric
    numbers[STD, step] = math.sqrt(epistemic + aleatoric)
    numbers[LOWER, step] = mean - reach
    numbers[UPPER, step] = mean + reach


@inlined
def write_tails(numbers: Floats, step: int, degrees: float) -> None:
    """Write the tails of the Student-t that a step's interval is cut from."""
    numbers[TAIL_WEIGHT, step] = 1 / degrees


@inlined
def write_persistence(
    numbers: Floats, step: int, correction: float, fading: float, fading_seconds: float, noise_seconds: float
) -> None:
    """Write which parts of a step's estimate and of its errors pass with time, and how fast."""
    numbers[CORRECTION, step] = correction
    numbers[FADING, step] = fading
    numbers[FADING_SECONDS, step] = fading_seconds
    numbers[NOISE_SECONDS, step] = noise_seconds


@helper
def write_context(numbers: Floats, counts: Integers, step: int, row: Floats, age: float, flags: int) -> None:
    """Write a step's reference age, count of pairs and flags. `age` is the seconds since the last pair of any kind."""
    numbers[AGE, step] = age + row[header.HELD_SECONDS] if row[header.ACCEPTED] > 0 else math.nan
    counts[PAIRS, step] = int(row[header.PAIRS])
    counts[FLAGS, step] = flags


@helper
def write_refusal(numbers: Floats, counts: Integers, step: int, row: Floats, age: float) -> None:
    """Write all the outputs of a step that would have overflowed: no estimate, and the flag REFUSED."""
    write_estimate(numbers, step, math.nan, math.nan, math.nan, math.nan)
    write_tails(numbers, step, math.inf)
    write_persistence(numbers, step, 0.0, 0.0, 0.0, 0.0)
    write_context(numbers, counts, step, row, age, flag.REFUSED)
