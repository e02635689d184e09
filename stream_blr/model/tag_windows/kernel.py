"""The compiled calls: one takes a batch of tags, and the others close windows that are not to wait any longer."""

import math

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import entry_point, helper
from stream_blr.model.tag_windows.closing import close, earliest_open, is_last_with_numbers, is_ready
from stream_blr.model.tag_windows.holding import fill
from stream_blr.model.tag_windows.layout import (
    NONE,
    Arrivals,
    Closed,
    Front,
    Rules,
    State,
    Tags,
)
from stream_blr.model.tag_windows.overtaking import latest_going_out, note_trail, overtake
from stream_blr.model.tag_windows.placing import (
    begin_window,
    join,
    pass_earlier_windows,
    slot_to_join,
    slot_with_same_stamp,
)


@entry_point
def take_tags(state: State, rules: Rules, tags: Tags, arrivals: Arrivals, front: Front, closed: Closed) -> None:
    """Put each tag into its window, and close the windows that are then ready or overtaken."""
    for arrival in range(len(arrivals.tags)):
        first, fleet_time = closed.length[0], arrivals.fleet_times[arrival]
        going_out = arrivals.times[arrival]
        if arrivals.tags[arrival] != NONE:
            _take_tag(state, rules, tags, arrivals.tags[arrival], fleet_time, closed)
            going_out = latest_going_out(rules, closed, first)
        arrivals.has_overtaken[arrival] = overtake(state, rules, front, going_out, fleet_time, closed)
        for at in range(first, closed.length[0]):
            closed.causes[at] = arrival


@helper
def _take_tag(state: State, rules: Rules, tags: Tags, tag: int, fleet_time: float, closed: Closed) -> None:
    row, head = tags.rows[tag], tags.heads[tag]
    state.sensors[row].heard = math.nan
    if head.time < fleet_time:
        state.sensors[row].behind_at = fleet_time
    slot = slot_with_same_stamp(state, row, head, tags.own_columns[tag])
    if slot == NONE:
        slot = slot_to_join(state, rules, row, head, tags.own_columns[tag])
        if slot != NONE and not head.is_in_order:
            note_trail(state, row, head.time, fleet_time)
    if slot == NONE:
        slot = begin_window(state, rules, row, tags, tag, closed)
    join(state, rules, row, slot, tags, tag)
    pass_earlier_windows(state, row, slot, tags, tag)
    while not head.is_in_order and state.sensors[row].open_count:
        slot = earliest_open(state, row)
        if not is_ready(state, row, slot):
            break
        close(state, rules, row, slot, closed)


@entry_point
def close_overtaken(state: State, rules: Rules, front: Front, fleet_time: float, closed: Closed) -> None:
    """Close the windows that those in `closed` overtake."""
    overtake(state, rules, front, latest_going_out(rules, closed, 0), fleet_time, closed)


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
            close(state, rules, row, slot, closed)
