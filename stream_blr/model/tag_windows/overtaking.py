"""Closes a topic's waiting windows before the other sensors' readings can make their sensor look silent.

Later stages see only readings. They take a sensor for silent, and close its periods, once most others are more than a
beat past its last one. No seconds are counted during a backlog, so a window may wait there while the stamps go on for
days. Therefore, before a reading goes out that takes the *front* into a new beat, each sensor that has had no reading
for a beat gives up its windows from before the front. In a file they would have closed by then too.

A reading must not be cut in two while its tags are on their way:

- The front goes no further than most sensors' stamps have, so one wrong clock or one early upload does not move it.
- Only a reading moves it, so a gateway that sends one tag's values after another's does not cut its first sensor short.
- Each sensor is allowed the grace, and as much again as its tags have lately trailed.
- A sensor whose clock is behind looks silent by its stamps. While its tags keep coming, its own time is its front.
- A window that has nothing to hold for a feature goes on waiting. It could tell the later stages nothing.
"""

import math

from stream_blr.model.jit import helper
from stream_blr.model.tag_windows.closing import close, earliest_open
from stream_blr.model.tag_windows.holding import fill
from stream_blr.model.tag_windows.layout import KEPT, Closed, Front, Rules, State


@helper
def note_trail(state: State, row: int, time: float, fleet_time: float) -> None:
    """Note how far behind its sensor's newest window, or the fleet, a tag is that comes for a window already begun."""
    sensor = state.sensors[row]
    behind = max(_newest_time(state, row), fleet_time) - time
    if behind > 0 and behind >= _trail(state, row):
        sensor.trail, sensor.trailed_at = behind, sensor.begun


@helper
def _newest_time(state: State, row: int) -> float:
    return float(state.windows[row, (state.sensors[row].begun - 1) % KEPT].time)


@helper
def _trail(state: State, row: int) -> float:
    sensor = state.sensors[row]
    return float(sensor.trail) if sensor.begun - sensor.trailed_at <= KEPT else 0.0


@helper
def latest_going_out(rules: Rules, closed: Closed, first: int) -> float:
    """Return the latest time among the closed windows from this one on, apart from maintenance and queries."""
    latest = -math.inf
    for at in range(first, closed.length[0]):
        if not closed.windows[at].marks & rules.only_predicted:
            latest = max(latest, closed.windows[at].time)
    return latest


@helper
def overtake(state: State, rules: Rules, front: Front, time: float, fleet_time: float, closed: Closed) -> bool:
    """Move the front for a reading of this time, and close the windows that it passes. Say whether it went ahead."""
    if time == -math.inf or fleet_time == -math.inf:
        return False
    # The fleet's time goes back if most clocks were wrong.
    front.time[0] = min(front.time[0], fleet_time)
    reached = min(time // front.beat * front.beat, fleet_time)
    if reached <= front.time[0]:
        return False
    before, front.time[0] = front.time[0], reached
    for row in range(0, len(state.sensors), 2 if rules.has_aside else 1):
        if state.sensors[row].last_sent > reached - front.beat:
            continue
        own_front = reached - _trail(state, row)
        # The later stages allow such a sensor a beat more. In a small fleet, its own vote may hide its lag for one.
        if state.sensors[row].behind_at >= before - front.beat:
            own_front = min(own_front, _newest_time(state, row))
        until = own_front - rules.within - front.grace
        while state.sensors[row].open_count:
            slot = earliest_open(state, row)
            if state.windows[row, slot].time >= until or _has_nothing_to_tell(state, rules, row, slot, closed):
                break
            close(state, rules, row, slot, closed)
    return True


@helper
def _has_nothing_to_tell(state: State, rules: Rules, row: int, slot: int, closed: Closed) -> bool:
    """Say whether a window awaits a value for which none is held, and has no bad or stale one that makes it a lapse."""
    if not state.windows[row, slot].has_numbers or fill(state, rules, row, slot, closed):
        return False
    at, is_awaiting = closed.length[0], False
    for column in range(len(rules.holds)):
        if rules.is_required[column] and not math.isfinite(closed.values[at, column]):
            if not math.isnan(closed.stamps[at, column]):
                return False
            is_awaiting |= math.isnan(state.stamps[row, slot, column])
    return is_awaiting
