"""Finds or begins the window for a tag, and adds the tag to it."""

import math
from typing import Any

from stream_blr.model.jit import helper
from stream_blr.model.tag_windows.closing import close, earliest_open
from stream_blr.model.tag_windows.holding import leave_values
from stream_blr.model.tag_windows.layout import (
    AWAITED,
    EMPTY,
    KEPT,
    NONE,
    PASSED,
    Closed,
    Rules,
    State,
    Tags,
    used_slots,
)


@helper
def slot_with_same_stamp(state: State, row: int, head: Any, column: int) -> int:
    """Find the window that already has this column at this time. A query may be asked any number of times."""
    if not head.is_aside:
        for slot in range(used_slots(state, row)):
            if state.stamps[row, slot, column] == head.time:
                return slot
    return NONE


@helper
def slot_to_join(state: State, rules: Rules, row: int, head: Any, column: int) -> int:
    """Find the window in which a tag fits best. Return NONE if there is none, or that one has the column already."""
    best, best_rank = NONE, (False, False, -math.inf)
    for slot in range(used_slots(state, row)):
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
def begin_window(state: State, rules: Rules, row: int, tags: Tags, tag: int, closed: Closed) -> int:
    """Start a closed and empty window at a tag's time, in place of the one that began first. Return its slot."""
    sensor = state.sensors[row]
    slot: int = sensor.begun % KEPT
    if sensor.begun >= KEPT:
        while state.windows[row, slot].is_open:
            close(state, rules, row, earliest_open(state, row), closed)
        if rules.has_aside and not tags.heads[tag].is_aside:
            _close_aside_until(state, rules, row + 1, state.windows[row, slot].last, closed)
        leave_values(state, rules, row, slot)
    sensor.begun += 1
    state.windows[row, slot] = tags.heads[tag]
    for column in range(len(rules.holds)):
        state.values[row, slot, column] = state.stamps[row, slot, column] = math.nan
    return slot


@helper
def _close_aside_until(state: State, rules: Rules, row: int, time: float, closed: Closed) -> None:
    """Close the windows that went aside up to this time, while the values that they hold are still kept."""
    while state.sensors[row].open_count and state.windows[row, earliest_open(state, row)].time <= time:
        close(state, rules, row, earliest_open(state, row), closed)


@helper
def join(state: State, rules: Rules, row: int, slot: int, tags: Tags, tag: int) -> None:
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
def pass_earlier_windows(state: State, row: int, slot: int, tags: Tags, tag: int) -> None:
    if state.sensors[row].open_count <= state.windows[row, slot].is_open:
        return
    for other in range(used_slots(state, row)):
        window = state.windows[row, other]
        if window.is_open and window.time < state.windows[row, slot].time:
            for column in range(tags.values.shape[1]):
                if math.isnan(state.stamps[row, other, column]) and not math.isnan(tags.values[tag, column]):
                    state.stamps[row, other, column] = PASSED
