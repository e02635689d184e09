"""Looks up what a feature was some time ago, in the readings that its sensor has sent: the sensor's *past*.

A past is a table that is sorted by unit and then by time, so a late reading takes its true place. A reading enters it
first, and then looks back. It sees only the rows of its own unit, since another serial number has another calibration.

- A reading at just that time gives its value. Of several, the last to arrive does.
- With a `hold`, the value before that time stands for so long.
- Without one, the value lies on the line between the two readings around that time, unless there is a gap between them.
"""

from typing import NamedTuple

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import entry_point, helper, struct_view
from stream_blr.model.timing.limits import ROOM_FOR_A_READING

# The columns of a past. ARRIVAL numbers a sensor's rows as they came, and the delayed features start at VALUES.
UNIT, TIME, ARRIVAL, PRINT, VALUES = range(5)
NO_PRINT = 0.0  # in place of a fingerprint, for a reading that is never a repeat

# What a reading does. One that only looks leaves the past as it was.
ENTERS, ONLY_LOOKS = range(2)
# What comes of looking back.
FOUND, BEFORE_THE_PAST, IN_A_GAP = range(3)
NO_PAST = -1  # in place of a sensor's head

# Stamps are floats, so a stamp less a delay may miss an earlier stamp by a rounding error.
_SAME_TIME = 1e-6
# The time between two readings is judged by so many of those around it. It is no gap if one in twelve is about as long.
NEIGHBOURS, _ONE_IN = 32, 12
# This bounds the work for a clock that stands still.
_MOST_ROWS_SEARCHED = 256


class Head:
    """What is known of one sensor's past. The fields are stored in this order, all but the last two."""

    room: float  # how many rows it may have before it is tidied. One more is set aside, for a reading that only looks.
    arrivals: float  # how many have ever entered
    last_time: float  # of the last to enter
    heard: float  # the partition's seconds by then
    count: float  # how many rows it has
    start: float  # where they lie in the pool


HEAD_WIDTH, head_at = struct_view(Head)
ROOM, ARRIVALS, LAST_TIME, HEARD, COUNT, START = range(HEAD_WIDTH)


class Lookups(NamedTuple):
    """A batch of readings, with room for what they find."""

    rows: Floats  # as they would enter a past
    tasks: Integers
    sensors: Integers  # each one's place in `heads_of_sensors`
    heads_of_sensors: Integers
    values: Floats  # a column for each delay, like `outcomes`
    outcomes: Integers
    is_repeat: Integers  # 1 if the past holds this very reading


@entry_point
def look_back(
    pool: Floats, heads: Floats, batch: Lookups, first: int, end: int, delays: Floats, hold: float, seconds: float
) -> int:
    """Take readings in order, up to one that needs a past or more room in it. Return that one's place, or `end`."""
    for i in range(first, end):
        enters, number = batch.tasks[i] == ENTERS, batch.heads_of_sensors[batch.sensors[i]]
        if number == NO_PAST:
            if enters:
                return i
            for feature in range(len(delays)):
                batch.outcomes[i, feature] = BEFORE_THE_PAST
            continue
        head, row = head_at(heads[number], 0), batch.rows[i]
        start, stop = int(head.start), int(head.start + head.count)
        place = _first_after(pool, start, stop, row[UNIT], row[TIME])
        is_repeat = _holds(pool, start, place, row)
        if enters and not is_repeat and head.count >= head.room:
            return i
        if not is_repeat:
            row[ARRIVAL] = head.arrivals
            _insert(pool, place, stop, row)
            stop += 1
        for feature in range(len(delays)):
            outcome, value = _value_at(pool, start, stop, row[UNIT], row[TIME] - delays[feature], feature, hold)
            batch.outcomes[i, feature], batch.values[i, feature] = outcome, value

        if enters and is_repeat:
            batch.is_repeat[i] = 1
        elif enters:
            head.count, head.arrivals = head.count + 1, head.arrivals + 1
            head.last_time, head.heard = row[TIME], seconds
        elif not is_repeat:
            _delete(pool, place, stop)
    return end


@helper
def _first_after(pool: Floats, low: int, high: int, unit: float, time: float) -> int:
    """Return the first of these rows that sorts after this unit and time, or `high`."""
    while low < high:
        middle = (low + high) // 2
        if pool[middle, UNIT] > unit or (pool[middle, UNIT] == unit and pool[middle, TIME] > time):
            high = middle
        else:
            low = middle + 1
    return low


@helper
def _holds(pool: Floats, start: int, place: int, row: Floats) -> bool:
    """Say whether this very reading is among those of its time, which end just before `place`."""
    for known in range(place - 1, max(start, place - _MOST_ROWS_SEARCHED) - 1, -1):
        if row[PRINT] == NO_PRINT or pool[known, TIME] != row[TIME] or pool[known, UNIT] != row[UNIT]:
            break
        if pool[known, PRINT] == row[PRINT]:
            return True
    return False


@helper
def _insert(pool: Floats, place: int, stop: int, row: Floats) -> None:
    for moved in range(stop, place, -1):
        for column in range(len(row)):
            pool[moved, column] = pool[moved - 1, column]
    for column in range(len(row)):
        pool[place, column] = row[column]


@helper
def _delete(pool: Floats, place: int, stop: int) -> None:
    for moved in range(place, stop - 1):
        for column in range(pool.shape[1]):
            pool[moved, column] = pool[moved + 1, column]


@helper
def _value_at(
    pool: Floats, start: int, stop: int, unit: float, time: float, feature: int, hold: float
) -> tuple[int, float]:
    """Return the outcome and the value. The past holds the reading that asks, which is not earlier than `time`."""
    after = _first_after(pool, start, stop, unit, time + _SAME_TIME)
    before, column = after - 1, VALUES + feature
    if before < start or pool[before, UNIT] != unit:
        return BEFORE_THE_PAST, 0.0
    age, value = time - pool[before, TIME], pool[before, column]
    if age <= hold + _SAME_TIME:
        return FOUND, value
    if hold > 0 or _is_gap(pool, start, stop, after):
        return IN_A_GAP, 0.0
    return FOUND, value + (pool[after, column] - value) * age / (pool[after, TIME] - pool[before, TIME])


@helper
def _is_gap(pool: Floats, start: int, stop: int, after: int) -> bool:
    """Say whether readings are missing just before this row: it came later than its neighbours nearly ever do."""
    least = (pool[after, TIME] - pool[after - 1, TIME]) / ROOM_FOR_A_READING
    last = min(after + NEIGHBOURS // 2, stop - 1)
    others = as_long = 0
    for row in range(last, max(start, last - _MOST_ROWS_SEARCHED), -1):
        seconds = pool[row, TIME] - pool[row - 1, TIME]
        if row == after or seconds == 0 or not pool[row, UNIT] == pool[row - 1, UNIT] == pool[after, UNIT]:
            continue
        others, as_long = others + 1, as_long + (seconds > least)
        if others == NEIGHBOURS or as_long > NEIGHBOURS // _ONE_IN:
            break
    return as_long <= others // _ONE_IN
