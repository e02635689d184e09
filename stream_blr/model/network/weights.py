"""How much of a signal to believe, by its age: the slope of each site's residual on the other sites' earlier signal.

Each site has a regression of its own, and the network takes their centre, so that a faulty one decides nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import helper
from stream_blr.model.network.signals import FEWEST_SITES, NO_SLOT, SLOTS, Grid, centre, insert_sorted, row_of

# The oldest signal that is used, in slots. Without a limit, stations that have fallen silent would go on correcting.
OLDEST = 24

# What each slot leaves of the ones before it. Without it, a weight would jump when an episode leaves the windows.
RETAINED = math.exp(-2 / SLOTS)

# The fewest slots behind a site's regression. With fewer, its own errors would not show how little it is worth.
FEWEST_SLOTS = 12

# The weight, the share of a residual's variance that the weighted signal explains, and that variance.
WEIGHT, SHARE, EXPLAINED = range(3)
# The sums of a site's regression, of its residual r and the signal s: 1, rs, s², r², and r times the r before.
_COUNT, _CROSS, _SIGNAL, _OWN, _SERIAL, _SUMS = range(6)


class Fits(NamedTuple):
    """The latest fit for each age of the signal."""

    slots: Integers  # It rests on the slots before this one.
    numbers: Floats
    sums: Floats  # These two are room to work in.
    ordered: Floats


def new_fits(sites: int) -> Fits:
    return Fits(np.full(OLDEST + 1, NO_SLOT), np.empty((OLDEST + 1, 3)), np.empty((sites, _SUMS)), np.empty((3, sites)))


@helper
def fit(grid: Grid, fits: Fits, slot: int, age: int) -> None:
    """Make `fits.numbers[age]` the fit to the slots before this one."""
    if fits.slots[age] == slot:
        return
    _add_up(grid, fits.sums, slot, age)
    count = 0
    for site in range(len(fits.sums)):
        sums = fits.sums[site]
        if sums[_COUNT] >= FEWEST_SLOTS and sums[_SIGNAL] > 0 and sums[_OWN] > 0:
            weight = _weight(sums)
            # Σr² − Σ(r − ws)² = 2w·Σrs − w²·Σs²
            explained = weight * (2 * sums[_CROSS] - weight * sums[_SIGNAL])
            insert_sorted(fits.ordered[WEIGHT], count, weight)
            insert_sorted(fits.ordered[SHARE], count, min(explained / sums[_OWN], 1.0))
            insert_sorted(fits.ordered[EXPLAINED], count, explained / sums[_COUNT])
            count += 1
    for number in range(3):
        fits.numbers[age, number] = centre(fits.ordered[number], count, -1) if count >= FEWEST_SITES else 0.0
    fits.slots[age] = slot


@helper
def _add_up(grid: Grid, sums: Floats, slot: int, age: int) -> None:
    for site in range(len(sums)):
        for number in range(_SUMS):
            sums[site, number] = 0.0
    share = 1.0
    for back in range(1, SLOTS - max(age, 1)):
        row, previous, earlier = (
            row_of(grid, slot - back),
            row_of(grid, slot - back - 1),
            row_of(grid, slot - back - age),
        )
        for site in range(len(sums)):
            residual, signal = grid.residuals[row, site], grid.signals[earlier, site]
            if not math.isnan(residual + signal):
                sums[site, _COUNT] += share
                sums[site, _CROSS] += share * residual * signal
                sums[site, _SIGNAL] += share * signal * signal
                sums[site, _OWN] += share * residual * residual
                if not math.isnan(grid.residuals[previous, site]):
                    sums[site, _SERIAL] += share * residual * grid.residuals[previous, site]
        share *= RETAINED


@helper
def _weight(sums: Floats) -> float:
    """Return a site's slope, between 0 and 1, less the part that chance would explain."""
    slope = sums[_CROSS] / sums[_SIGNAL]
    r_squared = slope * (sums[_CROSS] / sums[_OWN])
    if not (slope > 0 and r_squared > 0):
        return 0.0
    # Two series whose neighbours have the correlation ρ hold n·(1 − ρ²)/(1 + ρ²) independent products.
    persistence = min((sums[_SERIAL] / sums[_OWN]) ** 2, 1.0)
    independent = max(sums[_COUNT] * (1 - persistence) / (1 + persistence), 1.0)
    # w = b·(1 − Var b/b²), with Var b/b² = (1 − R²)/(n·R²)
    return float(min(max(slope * (1 - (1 - r_squared) / (independent * r_squared)), 0.0), 1.0))
