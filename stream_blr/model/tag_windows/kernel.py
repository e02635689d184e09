"""The compiled calls: one takes a batch of tags, and one closes windows that are not to wait any longer."""

import math

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import entry_point
from stream_blr.model.tag_windows.closing import close, earliest_open, is_last_with_numbers, is_ready
from stream_blr.model.tag_windows.holding import fill
from stream_blr.model.tag_windows.layout import (
    NONE,
    Closed,
    Rules,
    State,
    Tags,
)
from stream_blr.model.tag_windows.placing import (
    begin_window,
    join,
    pass_earlier_windows,
    slot_to_join,
    slot_with_same_stamp,
)


@entry_point
def take_tags(state: State, rules: Rules, tags: Tags, closed: Closed) -> None:
    """Put each tag into its window, and close the windows that are then ready."""
    for tag in range(len(tags.rows)):
        row, head = tags.rows[tag], tags.heads[tag]
        state.sensors[row].heard = math.nan
        slot = slot_with_same_stamp(state, row, head, tags.own_columns[tag])
        if slot == NONE:
            slot = slot_to_join(state, rules, row, head, tags.own_columns[tag])
        if slot == NONE:
            slot = begin_window(state, rules, row, tags, tag, closed)
        join(state, rules, row, slot, tags, tag)
        pass_earlier_windows(state, row, slot, tags, tag)
        while not head.is_in_order and state.sensors[row].open_count:
            slot = earliest_open(state, row)
            if not is_ready(state, row, slot):
                break
            close(state, rules, row, slot, closed, tag)


@entry_point
def close_windows(state: State, rules: Rules, rows: Integers, until: Floats, spares_last: bool, closed: Closed) -> None:
    """Close the windows of some sensors, each up to its own time.

    With `spares_last`, a sensor's last open window stays open if it cannot make a reading yet.
    """
    for place in range(len(rows)):
        row = rows[place]
        while state.sensors[row].open_count:
            slot = earliest_open(state, row)
            window = state.windows[row, slot]
            if window.time > until[place]:
                break
            may_stay = spares_last and window.has_numbers and not window.is_aside
            if may_stay and is_last_with_numbers(state, row, slot) and not fill(state, rules, row, slot, closed):
                break
            close(state, rules, row, slot, closed, NONE)
