"""Says whether one method's errors are smaller than another's by more than chance would explain.

Readings are not independent: errors come in runs, and units that share a reference share its errors. So squared
errors are summed in groups, such as stretches of time, and each group counts once. The test is Student's, on the
logarithm of each group's ratio, which one wild reading cannot dominate.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from stream_blr.model.contract import Floats

# "same" is a difference too small to matter, and "unclear" a larger one that chance could explain.
Outcome = Literal["better", "worse", "same", "unclear"]

SMALLEST_DIFFERENCE = 0.05  # in RMSE, as a share of the rival's
_CONFIDENCE = 0.95
_ENOUGH_GROUPS = 6  # With fewer, even a win in every group happens by chance more than once in twenty.


class Groups(NamedTuple):
    """The sums of squared errors under one way of grouping the readings. Each is above zero."""

    ours: Floats
    rivals: Floats
    are_in_time_order: bool


def outcome(ratio: float, groupings: list[Groups]) -> Outcome:
    """Judge the ratio of our RMSE to a rival's. It must hold up under every grouping that has enough groups.

    If none has enough, the one with the most decides.
    """
    if abs(ratio - 1) < SMALLEST_DIFFERENCE:
        return "same"
    needed = min(_ENOUGH_GROUPS, max(len(each.ours) for each in groupings))
    directions = {_direction(each) for each in groupings if len(each.ours) >= needed}
    if directions != {np.sign(ratio - 1)}:
        return "unclear"
    return "better" if ratio < 1 else "worse"


def _direction(groups: Groups) -> int:
    """Return -1 if our errors are credibly the smaller, 1 if they are credibly the larger, and otherwise 0."""
    from scipy.special import stdtrit  # Imported here, so that a run without a verdict does not pay for it.

    count = len(groups.ours)
    if count < 2:
        return 0
    logs = np.log(groups.ours) - np.log(groups.rivals)
    deviations = logs - logs.mean()
    squares = float(deviations @ deviations)
    variance_of_mean = squares / (count - 1) / count
    if groups.are_in_time_order and squares:
        # Neighbours with a correlation r tell only as much as (1 − r) / (1 + r) times as many independent groups.
        correlation = max(0.0, float(deviations[1:] @ deviations[:-1]) / squares)
        variance_of_mean *= (1 + correlation) / (1 - correlation)
    reach = stdtrit(count - 1, (1 + _CONFIDENCE) / 2) * math.sqrt(variance_of_mean)
    return int(np.sign(logs.mean())) if abs(logs.mean()) > reach else 0
