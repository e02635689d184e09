"""Widens the interval of a sensor that has gone unchecked for longer than it was ever checked.

Pairs cannot show how a calibration fares over more time than they span. Age alone says little of that. What does is the
*departure*: the root mean square distance of the recent estimates from the mean y of the checks. A sensor cannot tell a
new season from its own drift, so a part of that distance may be error.

Only the time that the checks cannot speak for counts, so the interval does not jump when `unverified` starts. Every
time here is relative to the time unchecked, so no time scale is built in.
"""

import numpy as np

from stream_blr.model import header
from stream_blr.model.activity import DEPARTURE
from stream_blr.model.contract import ACTIVITY_WIDTH, Bools, Floats
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.jit import inlined, struct_view

# The standard deviation of the error, as a share of the departure. With much less, sensors that drift through a year
# would be covered far too seldom, and with much more all others would pay for them.
ERROR_SHARE = 0.8

# The variance added stays below this many times the model's own epistemic variance. Without it, a sensor that has
# proved stable would pay as much for a new season as one that drifts.
MOST_WIDENING = 6.0

# The variance added grows as this power of the share of the time unchecked that lies beyond the checked span. With a
# lower one, a sensor that is checked one week in four would pay for a drift that takes months.
ONSET = 4

# A reading's weight is its time unchecked to this power, so that the mean rests on the last fifth or so of that time.
# Without it, the first weeks after the checks would dilute a later departure.
RECENCY = 4


class Departure:
    """The running mean of the squared distances."""

    time: float  # of the latest reading
    weight: float  # of all readings, if the latest has 1
    mean_square: float


_, departure_at = struct_view(Departure)


@inlined
def departure_variance(row: Floats, activity: Floats, distance: float, epistemic: float, unchecked: float) -> float:
    """Return the variance to add to an estimate at this distance from the checks' mean y. It changes nothing."""
    checked = header.checked_seconds(row)
    if not (unchecked > checked and epistemic > 0):
        return 0.0
    departure = departure_at(activity, DEPARTURE)
    # A sensor without readings, as after an import, has only this estimate to go by.
    mean_square = departure.mean_square if departure.weight > 0 else min(distance * distance, OVERFLOW)
    error = ERROR_SHARE**2 * mean_square
    # onset/(1/error + 1/most), which goes by the smaller of the two
    return float((1 - checked / unchecked) ** ONSET * error / (1 + error / (MOST_WIDENING * epistemic)))


@inlined
def note_departure(activity: Floats, distance: float, time: float, unchecked: float) -> None:
    """Add a reading's distance to the running mean. Readings from before the last pair lose all their weight."""
    departure = departure_at(activity, DEPARTURE)
    gap = abs(time - departure.time)
    kept = (1 - gap / unchecked) ** RECENCY if gap < unchecked else 0.0
    departure.time, departure.weight = time, kept * departure.weight + 1
    share = 1 / departure.weight
    departure.mean_square = (1 - share) * departure.mean_square + share * min(distance * distance, OVERFLOW)


def assume_departure(activities: Floats, chosen: Bools, mean_squares: Floats | float) -> None:
    """Replace the running mean of the chosen activities, for a forecast."""
    places = departure_at(np.arange(float(ACTIVITY_WIDTH)), DEPARTURE)
    activities[chosen, int(places.weight)] = 1.0
    activities[chosen, int(places.mean_square)] = mean_squares
