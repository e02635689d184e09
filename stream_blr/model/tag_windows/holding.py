"""Finds the earlier values that stand in for those that a window lacks."""

import math

from stream_blr.model.jit import helper
from stream_blr.model.tag_windows.layout import (
    LEFT_LAST,
    LEFT_LATEST,
    LEFT_UNMEASURED,
    NONE,
    SPOILT,
    Closed,
    Rules,
    State,
    holder_of,
    used_slots,
)


@helper
def fill(state: State, rules: Rules, row: int, slot: int, closed: Closed) -> bool:
    """Write a window's own and held values into the next row of `closed`. Say whether they make a reading."""
    at, window, is_usable = closed.length[0], state.windows[row, slot], True
    holder = holder_of(window, row)
    is_measured = not (window.marks | mode_of(state, rules, row, slot)) & rules.only_predicted
    for column in range(len(rules.holds)):
        value, stamp = state.values[row, slot, column], state.stamps[row, slot, column]
        if math.isnan(value):
            found = _latest_before(state, rules, holder, column, window.last, is_measured)
            stamp = math.nan if found == NONE else state.stamps[holder, found, column]
            if window.time - stamp <= rules.holds[column]:
                value = state.values[holder, found, column]
        closed.values[at, column], closed.stamps[at, column] = value, stamp
        closed.unheld_stamps[at, column] = math.nan
        if math.isnan(value) and is_measured and rules.is_required[column]:
            found = _latest_before(state, rules, holder, column, window.last, False)
            if found != NONE and state.stamps[holder, found, column] != stamp:
                closed.unheld_stamps[at, column] = state.stamps[holder, found, column]
        if value == SPOILT or (rules.is_required[column] and not math.isfinite(value)):
            is_usable = False
    return is_usable


@helper
def mode_of(state: State, rules: Rules, row: int, slot: int) -> int:
    """Return the flags of a window's own mode, or of the one that stands."""
    if rules.mode_column == NONE:
        return 0
    window, mode = state.windows[row, slot], state.values[row, slot, rules.mode_column]
    if math.isnan(mode):
        holder = holder_of(window, row)
        found = _latest_before(state, rules, holder, rules.mode_column, window.last, False)
        mode = math.nan if found == NONE else state.values[holder, found, rules.mode_column]
    return int(mode) if math.isfinite(mode) else 0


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
    for slot in range(used_slots(state, row)):
        stamp = state.stamps[row, slot, column]
        is_later = stamp <= time and (latest == NONE or stamp > state.stamps[row, latest, column])
        if is_later and (not is_measured or _may_be_held(state, rules, row, slot, column)):
            latest = slot
    return latest


@helper
def _may_be_held(state: State, rules: Rules, row: int, slot: int, column: int) -> bool:
    """Say whether a measurement may use this value. Text stands in any mode, since it is how the mode changes."""
    return column > rules.y_column or not state.windows[row, slot].marks & rules.only_predicted


@helper
def leave_values(state: State, rules: Rules, row: int, slot: int) -> None:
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
