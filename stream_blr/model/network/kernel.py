"""Takes one network's steps in order: each gets its term, and then leaves its residual if it is a station's.

    term = w·(s − k·s₀ + a)

- s is the signal from each other site's latest residual, and w the weight for a signal of that age.
- s₀ is the signal at the unit's own last pair. Its own correction has that already, so the share k is no news.
- a is what the stations' lasting calibrations have taken up since that pair, and their residuals no longer show.

No residual from after a step's time has any part in its term, and neither has any station's y or the unit's own x.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import entry_point, helper
from stream_blr.model.network.signals import (
    DOUBTED,
    FEWEST_SITES,
    NO_SLOT,
    RESIDUAL,
    SLOTS,
    TIME,
    Grid,
    centre,
    insert_sorted,
    new_grid,
    row_of,
    signal_for,
    slot_of,
)
from stream_blr.model.network.weights import EXPLAINED, OLDEST, RETAINED, SHARE, WEIGHT, Fits, fit, new_fits


class NetworkSteps(NamedTuple):
    """One entry per step."""

    time: Floats
    site: Integers  # or -1 for one that has no station
    # For its term.
    until: Floats  # the latest time of a residual that it may use, or NaN if it is to have no term
    last_pair: Floats  # the time of the unit's own, or NaN
    fading_seconds: Floats  # the time constant of the unit's own correction, or 0 if it has none
    epistemic_variance: Floats
    # For the windows.
    station: Integers  # or -1 if it changes no window
    residual: Floats  # NaN takes back the residual of this time
    is_doubted: Floats


class Terms(NamedTuple):
    """One entry per step, which is 0 where the network has nothing to say."""

    term: Floats
    variance: (
        Floats  # what it adds to the epistemic variance, which is less than 0 where it explains more than it risks
    )
    weight: Floats


def step_network(windows: Floats, sites: Integers, steps: NetworkSteps, slot_seconds: float, adapts: bool) -> Terms:
    """Return each step's term, and bring the windows up to date. `adapts` says whether calibrations follow drift."""
    grid, found = new_grid(float(slot_seconds), windows, sites), Terms(*np.zeros((3, len(steps.time))))
    site_count = grid.residuals.shape[1]
    _take_steps(grid, new_fits(site_count), steps, adapts, np.empty((3, site_count)), found)
    return found


@entry_point
def _take_steps(grid: Grid, fits: Fits, steps: NetworkSteps, adapts: bool, work: Floats, found: Terms) -> None:
    for step in range(len(steps.time)):
        if not math.isnan(steps.until[step]):
            _write_term(grid, fits, steps, step, adapts, work, found)
        if steps.station[step] >= 0:
            _enter(grid, fits, steps.station[step], steps.time[step], steps.residual[step], steps.is_doubted[step])


@helper
def _enter(grid: Grid, fits: Fits, station: int, time: float, residual: float, is_doubted: float) -> None:
    """Put a residual into its station's window, unless a later one is there, or take it back."""
    slot = slot_of(grid, time)
    window, column = grid.windows[station], slot % SLOTS
    held = window[TIME, column]
    if held > time or (math.isnan(residual) and held != time):
        return
    window[TIME, column] = -math.inf if math.isnan(residual) else time
    window[RESIDUAL, column], window[DOUBTED, column] = residual, is_doubted
    # What has been worked out from this cell, in its new slot or its old one, no longer holds. A fit never
    # reads the column of the slot that it is for.
    grid.slots[column] = NO_SLOT
    for age in range(OLDEST + 1):
        if fits.slots[age] != slot:
            fits.slots[age] = NO_SLOT


@helper
def _latest_signal(grid: Grid, time: float, until: float, own_site: int, work: Floats) -> tuple[float, int]:
    """Return the signal from each other site's latest residual, or NaN, and its age in slots.

    Sites that are more than a slot behind the second most recent are left out.
    """
    now, sites = slot_of(grid, time), grid.residuals.shape[1]
    is_taken, ordered, ages = work[0], work[1], work[2]
    for site in range(sites):
        is_taken[site] = site == own_site
    count, back, furthest = 0, 0, OLDEST
    while back <= furthest:
        row = row_of(grid, now - back)
        if grid.latest[row] <= until:
            for site in range(sites):
                if not (is_taken[site] or math.isnan(grid.residuals[row, site])):
                    insert_sorted(ordered, count, grid.residuals[row, site])
                    # Slots cannot tell how fast the signal ages within one, so only the same instant has no age.
                    is_taken[site], ages[count] = 1.0, max(back, int(grid.latest[row] < time))
                    count += 1
        if count >= FEWEST_SITES:
            furthest = min(furthest, back + 1)
        back += 1
    if count < FEWEST_SITES:
        return math.nan, 0
    return centre(ordered, count, -1), int(ages[count // 2])


@helper
def _taken_up(grid: Grid, site: int, first: int, last: int) -> float:
    """Return how far the signals of these slots have moved the stations' lasting calibrations.

    Those follow a residual in about a week of hourly pairs, which is the memory of the weights too.
    """
    total = 0.0
    for slot in range(first, last + 1):
        signal = signal_for(grid, slot, site)
        total = RETAINED * total + (0.0 if math.isnan(signal) else (1 - RETAINED) * signal)
    return total


@helper
def _still_known(grid: Grid, fits: Fits, now: int, age: int, own_age: int, fading_seconds: float) -> float:
    """Return k: the weight for the age of the unit's own last pair, over that for the signal's.

    Beyond the oldest age that has a weight, it fades as the unit's own correction does.
    """
    fitted_age = min(own_age, OLDEST)
    fit(grid, fits, now, fitted_age)
    share = min(fits.numbers[fitted_age, WEIGHT] / fits.numbers[age, WEIGHT], 1.0)
    return float(share * math.exp((fitted_age - own_age) * grid.slot_seconds / fading_seconds))


@helper
def _write_term(
    grid: Grid, fits: Fits, steps: NetworkSteps, step: int, adapts: bool, work: Floats, found: Terms
) -> None:
    time, site, last_pair = steps.time[step], steps.site[step], steps.last_pair[step]
    signal, age = _latest_signal(grid, time, steps.until[step], site, work)
    now, own_age = slot_of(grid, time), SLOTS
    if last_pair >= (now - SLOTS) * grid.slot_seconds:
        own_age = now - slot_of(grid, last_pair)
    has_own_correction = own_age < SLOTS and steps.fading_seconds[step] > 0
    # A reference of the unit's own that is as fresh has told it all that the others know.
    if math.isnan(signal) or (has_own_correction and own_age <= age):
        return
    fit(grid, fits, now, age)
    weight, share, usual = fits.numbers[age, WEIGHT], fits.numbers[age, SHARE], fits.numbers[age, EXPLAINED]
    if weight == 0:
        return
    known = 0.0
    if has_own_correction:
        known = _still_known(grid, fits, now, age, own_age, steps.fading_seconds[step])
        signal_then = signal_for(grid, now - own_age, site)
        signal -= known * (signal if math.isnan(signal_then) else signal_then)
    if adapts:
        signal += _taken_up(grid, site, now - own_age + 1, now - max(age, 1))
    term = weight * signal
    if term != 0:
        # The regression says how much of the error goes. What it leaves grows with a term beyond the usual size.
        explained = min(share * steps.epistemic_variance[step], usual) * (1 - known * known)
        found.term[step], found.variance[step] = term, (1 - share) * max(term * term - usual, 0.0) - explained
        found.weight[step] = weight
