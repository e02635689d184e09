"""The arrays that hold tags and windows, and the special values in them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import helper

KEPT = 32
LEFT_LATEST, LEFT_LAST, LEFT_UNMEASURED, SLOTS = range(KEPT, KEPT + 4)
NONE = -1

# A tag has these fields too, so that a new window starts as a copy of its first tag. They are stored in this order.
_WINDOW_FIELDS = [
    ("time", "<f8"),  # of its earliest tag
    ("stamp", "<f8"),  # that time as it is published
    ("last", "<f8"),  # the time of its latest tag
    ("waited", "<f8"),  # seconds of the caller's clock, or NaN until the caller first says that time has passed
    ("marks", "<i8"),  # the flags of its tags
    ("topic", "<i8"),  # These four are its source.
    ("partition", "<i8"),
    ("offset", "<i8"),
    ("index", "<i8"),
    ("is_stamped", "?"),
    ("is_aside", "?"),
    ("is_in_order", "?"),
    ("is_open", "?"),
    ("has_numbers", "?"),  # If not, it has only text, and makes no reading.
    ("has_news", "?"),  # whether any tag since it last opened was no repeat
    ("wants_source", "?"),  # whether its next tag becomes its source
    ("was_sent", "?"),
    ("was_y_sent", "?"),
]
WINDOW = np.dtype((np.record, _WINDOW_FIELDS))
_SENSOR_FIELDS = [
    ("begun", "<i8"),  # how many windows it has had
    ("open_count", "<i8"),
    ("heard", "<f8"),  # the fleet's seconds, or NaN after a new tag
    ("last_sent", "<f8"),  # the time of the measurement that went out last
    ("trail", "<f8"),  # by how many seconds its tags have lately come behind later ones
    ("trailed_at", "<i8"),  # `begun` at that moment
    ("behind_at", "<f8"),  # the fleet's time when a tag last came with a stamp from before it
]
SENSOR = np.dtype((np.record, _SENSOR_FIELDS))

# Whether windows wait for a column. One that is PRESUMED is awaited until a reading has gone out without it.
UNAWAITED, AWAITED, PRESUMED = 0, 1, 2
# Beside a number, and NaN for none, a value may be one of these.
EMPTY, SPOILT = -math.inf, math.inf
PASSED = math.inf  # the stamp of a column that has passed a window by

Records = NDArray[Any]


class Rules(NamedTuple):
    within: float
    holds: Floats  # for each column, in seconds. It is negative for one that is never held.
    is_required: NDArray[np.bool_]
    y_column: int  # The features come before it, and the columns of text after it.
    mode_column: int  # or NONE. Its values are flags.
    only_predicted: int  # the flags of a reading that changes nothing
    serviced: int  # the flag that is told even if its window makes no reading
    has_aside: bool  # whether each sensor has a second row


class State(NamedTuple):
    """Each array has a row for each sensor."""

    sensors: Records
    awaited: NDArray[np.uint8]  # by column
    windows: Records  # by slot
    values: Floats  # by slot and column
    stamps: Floats  # likewise. NaN for a column that is still to come.


class Tags(NamedTuple):
    heads: Records
    rows: Integers  # of their sensors
    own_columns: Integers  # The other values of a tag are fields of its message.
    values: Floats
    is_conflict: NDArray[np.bool_]  # It is set for a tag whose stamp already has another value.


class Arrivals(NamedTuple):
    """A batch's tags and whole readings, in their order."""

    tags: Integers  # the place of each among the tags, or NONE
    times: Floats  # -inf for one that says nothing of the time
    fleet_times: Floats  # the beat that most sensors' stamps have reached with it
    has_overtaken: NDArray[np.bool_]  # It is set for one on which other sensors' windows may have closed.


class Front(NamedTuple):
    """How far the readings that have gone out may have moved the fleet's time."""

    time: Floats  # Its one number is the start of a beat.
    beat: float  # in seconds
    grace: float  # how much later than its stamp suggests a tag may arrive


class Closed(NamedTuple):
    """The windows that have closed, with their held values filled in."""

    length: Integers  # Its one number says how many rows are in use.
    windows: Records
    rows: Integers
    causes: Integers  # the arrival on which each closed
    is_usable: NDArray[np.bool_]
    values: Floats
    stamps: Floats  # A stamp without a value is that of one that is too old.
    unheld_stamps: Floats  # of a later value than that, which no measurement may hold


def blank_state(sensors: int, columns: int) -> State:
    values = np.full((sensors, SLOTS, columns), np.nan)
    awaited = np.zeros((sensors, columns), np.uint8)
    return State(np.zeros(sensors, SENSOR), awaited, np.zeros((sensors, KEPT), WINDOW), values, values.copy())


def room_for(windows: int, columns: int) -> Closed:
    """Make room for so many windows to close, and for one more to be tried."""
    size = windows + 1
    rows, values = np.zeros(size, np.int64), np.zeros((size, columns))
    is_usable = np.zeros(size, np.bool_)
    tables = values, values.copy(), values.copy()
    return Closed(np.zeros(1, np.int64), np.zeros(size, WINDOW), rows, rows.copy(), is_usable, *tables)


@helper
def used_slots(state: State, row: int) -> int:
    return min(int(state.sensors[row].begun), KEPT)


@helper
def holder_of(window: Any, row: int) -> int:
    """Return the sensor's own row, for a window that is there or aside."""
    return row - 1 if window.is_aside else row
