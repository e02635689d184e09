"""The sites' residuals in each slot, and their *signal*: a mean that no single site can move far.

A site's residual is the mean of its stations'. One that its model doubts counts only while most sites have such a
residual: then it is the air that has changed, and not a unit or a reference that has failed.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import helper, inlined

# The slots in a window, which are two weeks of hours. With far fewer, one day's weather would decide the weights.
SLOTS = 336

# A window has these three rows, with slot s in the column s % SLOTS. A cell that is empty has the time minus infinity.
TIME, RESIDUAL, DOUBTED = range(3)

# The fewest sites behind a signal that corrects a unit. With one, nothing would tell its fault from the weather.
FEWEST_SITES = 2

# The number of a slot that no time lies in.
NO_SLOT = -(2**62)


class Grid(NamedTuple):
    """One network's windows, and what has been worked out from them so far, with a row for each slot."""

    slot_seconds: float
    windows: Floats  # by station
    sites: Integers  # of each station, numbered from 0
    slots: Integers  # which slot each row below holds
    latest: Floats  # the time of its last residual
    counts: Integers  # of the sites that have a residual
    residuals: Floats  # by site, or NaN
    signals: Floats  # for each site, from the others, and last from all. NaN if there are none
    work: Floats


def empty_window() -> Floats:
    window = np.zeros((3, SLOTS))
    window[TIME] = -math.inf
    return window


def new_grid(slot_seconds: float, windows: Floats, sites: Integers) -> Grid:
    """Return a grid in which nothing is worked out yet."""
    count = int(sites.max()) + 1
    by_slot = np.full(SLOTS, NO_SLOT), np.empty(SLOTS), np.empty(SLOTS, np.int64)
    by_site = np.empty((SLOTS, count)), np.empty((SLOTS, count + 1)), np.empty((5, count))
    return Grid(slot_seconds, windows, sites, *by_slot, *by_site)


@inlined
def slot_of(grid: Grid, time: float) -> int:
    return math.floor(time / grid.slot_seconds)


@helper
def insert_sorted(values: Floats, count: int, value: float) -> None:
    """Add a value to the first `count`, which are in order."""
    place = count
    while place > 0 and values[place - 1] > value:
        values[place] = values[place - 1]
        place -= 1
    values[place] = value


@helper
def centre(values: Floats, count: int, left_out: int) -> float:
    """Return the centre of the first `count` values, which are in order, without the one at `left_out` if any.

    It is the mean of their middle half. Of two, it is as much as both agree on: the smaller, or 0 if signs differ.
    """
    if left_out < 0:
        left_out = count
    else:
        count -= 1
    if count == 0:
        return math.nan
    if count <= 2:
        lowest, highest = values[int(left_out == 0)], values[count - int(left_out >= count)]
        return float(min(max(0.0, lowest), highest))
    trimmed, total = max(count // 4, 1), 0.0
    for place in range(trimmed, count - trimmed):
        total += values[place + int(place >= left_out)]
    return total / (count - 2 * trimmed)


@inlined
def row_of(grid: Grid, slot: int) -> int:
    """Return the grid's row for a slot, which is worked out first if need be."""
    row = slot % SLOTS
    if grid.slots[row] != slot:
        _find_residuals(grid, slot)
        _find_signals(grid, row)
        grid.slots[row] = slot
    return row


@helper
def _find_residuals(grid: Grid, slot: int) -> None:
    row, sites, work = slot % SLOTS, grid.residuals.shape[1], grid.work
    # The first two rows sum and count each site's sound residuals, and the next two its doubted ones.
    for site in range(sites):
        work[0, site] = work[1, site] = work[2, site] = work[3, site] = 0.0
    grid.latest[row] = -math.inf
    for station in range(len(grid.sites)):
        time = grid.windows[station, TIME, row]
        if time > -math.inf and slot_of(grid, time) == slot:
            first = 2 * int(grid.windows[station, DOUBTED, row])
            work[first, grid.sites[station]] += grid.windows[station, RESIDUAL, row]
            work[first + 1, grid.sites[station]] += 1
            grid.latest[row] = max(grid.latest[row], time)
    sound = doubted = 0
    for site in range(sites):
        sound += int(work[1, site] > 0)
        doubted += int(work[1, site] == 0 and work[3, site] > 0)
    is_widespread = doubted >= FEWEST_SITES and doubted > sound
    for site in range(sites):
        first = 2 if is_widespread and work[1, site] == 0 else 0
        grid.residuals[row, site] = work[first, site] / work[first + 1, site] if work[first + 1, site] else math.nan


@helper
def _find_signals(grid: Grid, row: int) -> None:
    sites, ordered, count = grid.residuals.shape[1], grid.work[4], 0
    for site in range(sites):
        if not math.isnan(grid.residuals[row, site]):
            insert_sorted(ordered, count, grid.residuals[row, site])
            count += 1
    grid.counts[row] = count
    grid.signals[row, sites] = centre(ordered, count, -1)
    for site in range(sites):
        own = 0
        while own < count and ordered[own] != grid.residuals[row, site]:
            own += 1
        grid.signals[row, site] = centre(ordered, count, own) if own < count else grid.signals[row, sites]


@inlined
def signal_for(grid: Grid, slot: int, site: int) -> float:
    """Return a slot's signal for a unit at this site, which is -1 if it has no station. NaN if it has too few."""
    row = row_of(grid, slot)
    is_among_them = site >= 0 and not math.isnan(grid.residuals[row, site])
    return float(grid.signals[row, site]) if grid.counts[row] - int(is_among_them) >= FEWEST_SITES else math.nan
