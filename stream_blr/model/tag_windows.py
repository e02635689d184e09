"""Sorts tags into windows, and decides when each window goes out as a reading.

A *window* holds one sensor's tags whose stamps lie within `Rules.within` of each other, with at most one value in each
column. A sensor keeps its last `KEPT` windows, open or closed, in the order in which they began. After those come
slots for what the windows that are no longer kept have left in each column: the value with the latest stamp, and the
value that was left last. They differ during a backlog, and after a stamp from a clock that was ahead. A third slot has
the last value that no measurement may hold.

- A window is ready once each awaited column is in it, or has passed it by with a tag for a later window. So one tag
  may run ahead of another. A sensor's windows close in the order of their times.
- A column that a window lacks takes its latest earlier value, if that is no older than the column's hold.
- A tag that is in its window already changes nothing. One that brings news to a closed window opens it again, and the
  reading then goes out a second time. Its y goes out only once.
- The tags of a file come in the order of time. There a window closes only when the file's time has left it.
- Tags whose own message says maintenance or query go *aside*, to a second row that follows their sensor's. Its windows
  read what the sensor holds, and change nothing there.
- Where a standing mode says so instead, the windows are the sensor's own, but no measurement holds their numbers.

Each step depends on the one before, so this is compiled.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import entry_point, helper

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
# `heard` is the fleet's seconds, or NaN after a new tag.
SENSOR = np.dtype((np.record, [("begun", "<i8"), ("open_count", "<i8"), ("heard", "<f8")]))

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


class Closed(NamedTuple):
    """The windows that have closed, with their held values filled in."""

    length: Integers  # Its one number says how many rows are in use.
    windows: Records
    rows: Integers
    causes: Integers  # the tag on which each closed
    is_usable: NDArray[np.bool_]
    values: Floats
    stamps: Floats  # A stamp without a value is that of one that is too old.


def blank_state(sensors: int, columns: int) -> State:
    values = np.full((sensors, SLOTS, columns), np.nan)
    awaited = np.zeros((sensors, columns), np.uint8)
    return State(np.zeros(sensors, SENSOR), awaited, np.zeros((sensors, KEPT), WINDOW), values, values.copy())


def room_for(windows: int, columns: int) -> Closed:
    """Make room for so many windows to close, and for one more to be tried."""
    size = windows + 1
    rows, values = np.zeros(size, np.int64), np.zeros((size, columns))
    is_usable = np.zeros(size, np.bool_)
    return Closed(np.zeros(1, np.int64), np.zeros(size, WINDOW), rows, rows.copy(), is_usable, values, values.copy())


@entry_point
def take_tags(state: State, rules: Rules, tags: Tags, closed: Closed) -> None:
    """Put each tag into its window, and close the windows that are then ready."""
    for tag in range(len(tags.rows)):
        row, head = tags.rows[tag], tags.heads[tag]
        state.sensors[row].heard = math.nan
        slot = _slot_with_same_stamp(state, row, head, tags.own_columns[tag])
        if slot == NONE:
            slot = _slot_to_join(state, rules, row, head, tags.own_columns[tag])
        if slot == NONE:
            slot = _begin_window(state, rules, row, tags, tag, closed)
        _join(state, rules, row, slot, tags, tag)
        _pass_earlier_windows(state, row, slot, tags, tag)
        while not head.is_in_order and state.sensors[row].open_count:
            slot = _earliest_open(state, row)
            if not _is_ready(state, row, slot):
                break
            _close(state, rules, row, slot, closed, tag)


@entry_point
def close_windows(state: State, rules: Rules, rows: Integers, until: Floats, spares_last: bool, closed: Closed) -> None:
    """Close the windows of some sensors, each up to its own time.

    With `spares_last`, a sensor's last open window stays open if it cannot make a reading yet.
    """
    for place in range(len(rows)):
        row = rows[place]
        while state.sensors[row].open_count:
            slot = _earliest_open(state, row)
            window = state.windows[row, slot]
            if window.time > until[place]:
                break
            may_stay = spares_last and window.has_numbers and not window.is_aside
            if may_stay and _is_last_with_numbers(state, row, slot) and not _fill(state, rules, row, slot, closed):
                break
            _close(state, rules, row, slot, closed, NONE)


@helper
def _used_slots(state: State, row: int) -> int:
    return min(int(state.sensors[row].begun), KEPT)


@helper
def _slot_with_same_stamp(state: State, row: int, head: Any, column: int) -> int:
    """Find the window that already has this column at this time. A query may be asked any number of times."""
    if not head.is_aside:
        for slot in range(_used_slots(state, row)):
            if state.stamps[row, slot, column] == head.time:
                return slot
    return NONE


@helper
def _slot_to_join(state: State, rules: Rules, row: int, head: Any, column: int) -> int:
    """Find the window in which a tag fits best. Return NONE if there is none, or that one has the column already."""
    best, best_rank = NONE, (False, False, -math.inf)
    for slot in range(_used_slots(state, row)):
        window = state.windows[row, slot]
        if max(window.last, head.time) - min(window.time, head.time) > rules.within:
            continue
        if window.is_aside and not (window.is_open and window.marks & head.marks & rules.only_predicted):
            continue
        # A service keeps its own time, unless it is told during a reading that has yet to go out.
        is_service = window.marks & rules.serviced and not window.has_numbers
        tells_of_service = head.marks & rules.serviced and not head.has_numbers
        if is_service or (tells_of_service and not (window.is_open and window.has_numbers)):
            continue
        rank = (bool(window.has_numbers), bool(window.time <= head.time), -abs(head.time - window.time))
        if best == NONE or rank > best_rank:
            best, best_rank = slot, rank
    if best != NONE and not math.isnan(state.values[row, best, column]):
        return NONE
    return best


@helper
def _begin_window(state: State, rules: Rules, row: int, tags: Tags, tag: int, closed: Closed) -> int:
    """Start a closed and empty window at a tag's time, in place of the one that began first. Return its slot."""
    sensor = state.sensors[row]
    slot: int = sensor.begun % KEPT
    if sensor.begun >= KEPT:
        while state.windows[row, slot].is_open:
            _close(state, rules, row, _earliest_open(state, row), closed, tag)
        if rules.has_aside and not tags.heads[tag].is_aside:
            _close_aside_until(state, rules, row + 1, state.windows[row, slot].last, closed, tag)
        _leave_values(state, rules, row, slot)
    sensor.begun += 1
    state.windows[row, slot] = tags.heads[tag]
    for column in range(len(rules.holds)):
        state.values[row, slot, column] = state.stamps[row, slot, column] = math.nan
    return slot


@helper
def _close_aside_until(state: State, rules: Rules, row: int, time: float, closed: Closed, cause: int) -> None:
    """Close the windows that went aside up to this time, while the values that they hold are still kept."""
    while state.sensors[row].open_count and state.windows[row, _earliest_open(state, row)].time <= time:
        _close(state, rules, row, _earliest_open(state, row), closed, cause)


@helper
def _may_be_held(state: State, rules: Rules, row: int, slot: int, column: int) -> bool:
    """Say whether a measurement may use this value. Text stands in any mode, since it is how the mode changes."""
    return column > rules.y_column or not state.windows[row, slot].marks & rules.only_predicted


@helper
def _leave_values(state: State, rules: Rules, row: int, slot: int) -> None:
    for column in range(len(rules.holds)):
        value, stamp = state.values[row, slot, column], state.stamps[row, slot, column]
        if math.isnan(value):
            continue
        if not _may_be_held(state, rules, row, slot, column):
            state.values[row, LEFT_UNMEASURED, column], state.stamps[row, LEFT_UNMEASURED, column] = value, stamp
            continue
        state.values[row, LEFT_LAST, column], state.stamps[row, LEFT_LAST, column] = value, stamp
        if not stamp < state.stamps[row, LEFT_LATEST, column]:
            state.values[row, LEFT_LATEST, column], state.stamps[row, LEFT_LATEST, column] = value, stamp


@helper
def _join(state: State, rules: Rules, row: int, slot: int, tags: Tags, tag: int) -> None:
    """Add a tag's values to a window, and open that if it then has something to say."""
    window, head, own = state.windows[row, slot], tags.heads[tag], tags.own_columns[tag]
    earlier, value = state.values[row, slot, own], tags.values[tag, own]
    is_new = math.isnan(earlier) or (earlier == EMPTY and value != EMPTY)
    if not is_new and value != earlier and math.isfinite(value):
        tags.is_conflict[tag] = True
        return
    # A file that repeats an earlier one gets its predictions again, as one with whole readings does.
    if not is_new and (window.is_open or not head.is_in_order):
        return
    if not head.is_aside:
        state.awaited[row, own] = AWAITED
    for column in range(len(rules.holds)):
        is_free = math.isnan(state.values[row, slot, column]) or (column == own and is_new)
        if is_free and not math.isnan(tags.values[tag, column]):
            state.values[row, slot, column], state.stamps[row, slot, column] = tags.values[tag, column], head.time

    if not head.has_numbers and window.was_sent:
        return
    if not window.is_open:
        window.is_open, window.has_news, window.waited = True, False, math.nan
        window.wants_source = head.has_numbers
        state.sensors[row].open_count += 1
    window.marks |= head.marks
    window.has_news |= is_new and head.has_news
    if head.has_numbers:
        _take_time_and_source(window, head)


@helper
def _take_time_and_source(window: Any, head: Any) -> None:
    """Text has no say in these, so that a change of mode just before a reading does not become its time."""
    if window.wants_source or not window.has_numbers:
        window.topic, window.partition = head.topic, head.partition
        window.offset, window.index = head.offset, head.index
    if head.time < window.time or not window.has_numbers:
        window.time, window.stamp, window.is_stamped = head.time, head.stamp, head.is_stamped
    if head.time > window.last or not window.has_numbers:
        window.last = head.time
    window.has_numbers, window.wants_source = True, False


@helper
def _pass_earlier_windows(state: State, row: int, slot: int, tags: Tags, tag: int) -> None:
    if state.sensors[row].open_count <= state.windows[row, slot].is_open:
        return
    for other in range(_used_slots(state, row)):
        window = state.windows[row, other]
        if window.is_open and window.time < state.windows[row, slot].time:
            for column in range(tags.values.shape[1]):
                if math.isnan(state.stamps[row, other, column]) and not math.isnan(tags.values[tag, column]):
                    state.stamps[row, other, column] = PASSED


@helper
def _earliest_open(state: State, row: int) -> int:
    """Of windows with the same time, the one that began first is taken."""
    earliest, begun = NONE, state.sensors[row].begun
    for number in range(begun - _used_slots(state, row), begun):
        window = state.windows[row, number % KEPT]
        if window.is_open and (earliest == NONE or window.time < state.windows[row, earliest].time):
            earliest = number % KEPT
    return earliest


@helper
def _is_last_with_numbers(state: State, row: int, slot: int) -> bool:
    for other in range(_used_slots(state, row)):
        window = state.windows[row, other]
        if other != slot and window.is_open and window.has_numbers:
            return False
    return True


@helper
def _holder(window: Any, row: int) -> int:
    """Return the sensor's own row, for a window that is there or aside."""
    return row - 1 if window.is_aside else row


@helper
def _mode_of(state: State, rules: Rules, row: int, slot: int) -> int:
    """Return the flags of a window's own mode, or of the one that stands."""
    if rules.mode_column == NONE:
        return 0
    window, mode = state.windows[row, slot], state.values[row, slot, rules.mode_column]
    if math.isnan(mode):
        holder = _holder(window, row)
        found = _latest_before(state, rules, holder, rules.mode_column, window.last, False)
        mode = math.nan if found == NONE else state.values[holder, found, rules.mode_column]
    return int(mode) if math.isfinite(mode) else 0


@helper
def _is_ready(state: State, row: int, slot: int) -> bool:
    window = state.windows[row, slot]
    if window.has_numbers:
        for column in range(state.awaited.shape[1]):
            if state.awaited[_holder(window, row), column] != UNAWAITED and math.isnan(state.stamps[row, slot, column]):
                return False
    return True


@helper
def _fill(state: State, rules: Rules, row: int, slot: int, closed: Closed) -> bool:
    """Write a window's own and held values into the next row of `closed`. Say whether they make a reading."""
    at, window, is_usable = closed.length[0], state.windows[row, slot], True
    holder = _holder(window, row)
    is_measured = not (window.marks | _mode_of(state, rules, row, slot)) & rules.only_predicted
    for column in range(len(rules.holds)):
        value, stamp = state.values[row, slot, column], state.stamps[row, slot, column]
        if math.isnan(value):
            found = _latest_before(state, rules, holder, column, window.last, is_measured)
            stamp = math.nan if found == NONE else state.stamps[holder, found, column]
            if window.time - stamp <= rules.holds[column]:
                value = state.values[holder, found, column]
        closed.values[at, column], closed.stamps[at, column] = value, stamp
        if value == SPOILT or (rules.is_required[column] and not math.isfinite(value)):
            is_usable = False
    return is_usable


@helper
def _latest_before(state: State, rules: Rules, row: int, column: int, time: float, is_measured: bool) -> int:
    """Return the slot with the latest value up to this time that a window may hold, or NONE."""
    if rules.holds[column] < 0:
        return NONE
    latest = NONE
    for slot in (LEFT_LAST, LEFT_LATEST):
        if state.stamps[row, slot, column] <= time:
            latest = slot
    stamp = state.stamps[row, LEFT_UNMEASURED, column]
    if not is_measured and stamp <= time and (latest == NONE or stamp > state.stamps[row, latest, column]):
        latest = LEFT_UNMEASURED
    for slot in range(_used_slots(state, row)):
        stamp = state.stamps[row, slot, column]
        is_later = stamp <= time and (latest == NONE or stamp > state.stamps[row, latest, column])
        if is_later and (not is_measured or _may_be_held(state, rules, row, slot, column)):
            latest = slot
    return latest


@helper
def _close(state: State, rules: Rules, row: int, slot: int, closed: Closed, cause: int) -> None:
    sensor, window, at = state.sensors[row], state.windows[row, slot], closed.length[0]
    window.is_open = False
    sensor.open_count -= 1
    if not window.has_numbers and not window.marks & rules.serviced:
        return
    closed.windows[at] = window
    closed.rows[at], closed.causes[at] = row, cause
    closed.is_usable[at] = _fill(state, rules, row, slot, closed) and window.has_numbers
    closed.length[0] += 1
    mode = _mode_of(state, rules, row, slot)
    window.marks |= mode & rules.only_predicted
    if not closed.is_usable[at]:
        return

    closed.windows[at].marks |= mode
    window.was_sent = True
    window.was_y_sent |= math.isfinite(closed.values[at, rules.y_column])
    for column in range(len(rules.holds)):
        if state.awaited[row, column] == PRESUMED and not window.is_aside:
            state.awaited[row, column] = UNAWAITED
