"""Says which window is next to go out and whether it is ready, and closes it."""

import math

from stream_blr.model.jit import helper
from stream_blr.model.tag_windows.holding import fill, mode_of
from stream_blr.model.tag_windows.layout import (
    KEPT,
    NONE,
    PRESUMED,
    UNAWAITED,
    Closed,
    Rules,
    State,
    holder_of,
    used_slots,
)


@helper
def earliest_open(state: State, row: int) -> int:
    """Of windows with the same time, the one that began first is taken."""
    earliest, begun = NONE, state.sensors[row].begun
    for number in range(begun - used_slots(state, row), begun):
        window = state.windows[row, number % KEPT]
        if window.is_open and (earliest == NONE or window.time < state.windows[row, earliest].time):
            earliest = number % KEPT
    return earliest


@helper
def is_last_with_numbers(state: State, row: int, slot: int) -> bool:
    for other in range(used_slots(state, row)):
        window = state.windows[row, other]
        if other != slot and window.is_open and window.has_numbers:
            return False
    return True


@helper
def is_ready(state: State, row: int, slot: int) -> bool:
    window = state.windows[row, slot]
    if window.has_numbers:
        for column in range(state.awaited.shape[1]):
            if state.awaited[holder_of(window, row), column] != UNAWAITED and math.isnan(
                state.stamps[row, slot, column]
            ):
                return False
    return True


@helper
def close(state: State, rules: Rules, row: int, slot: int, closed: Closed) -> None:
    sensor, window, at = state.sensors[row], state.windows[row, slot], closed.length[0]
    window.is_open = False
    sensor.open_count -= 1
    if not window.has_numbers and not window.marks & rules.serviced:
        return
    closed.windows[at] = window
    closed.rows[at] = row
    closed.is_usable[at] = fill(state, rules, row, slot, closed) and window.has_numbers
    closed.length[0] += 1
    mode = mode_of(state, rules, row, slot)
    window.marks |= mode & rules.only_predicted
    if not closed.is_usable[at]:
        return

    closed.windows[at].marks |= mode
    if not closed.windows[at].marks & rules.only_predicted:
        sensor.last_sent = window.time
    window.was_sent = True
    window.was_y_sent |= math.isfinite(closed.values[at, rules.y_column])
    for column in range(len(rules.holds)):
        if state.awaited[row, column] == PRESUMED and not window.is_aside:
            state.awaited[row, column] = UNAWAITED
