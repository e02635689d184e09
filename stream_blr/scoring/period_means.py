"""A run's hourly or daily means, for the figures that are defined on those: targets, and agreement between units.

These are plain means of the values that scoring chooses, and are separate from the period means that the engine
publishes. Their sums wait on disk, so a run of any length fits in memory. A period counts only if it is complete: it
must have 75% of the values that the sensor usually gives in one. Repeats, and rows whose clock was wrong, are in no
period.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from stream_blr.events.calendar import EARLIEST, LATEST, Calendar
from stream_blr.events.flags import UNPLACED, Mark
from stream_blr.events.periods import NUDGE, STAMP_LEADS, Sites
from stream_blr.events.readings import Steps
from stream_blr.events.rows import find_runs
from stream_blr.model.contract import Floats
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.disk_sort import DiskSort

_COMPLETE_SHARE = 0.75  # of the usual count, as the US EPA asks of a mean
_USUAL_COUNT_QUANTILE = 0.75  # Above the median, so that many periods with gaps do not lower the bar.


class Series(NamedTuple):
    """One sensor's means over its complete periods."""

    site: str
    sensor: str
    starts: Floats
    means: Floats  # a row for each period, and a column for each kind of value that was added


class Spread(NamedTuple):
    """How far the units' means lie from their site's."""

    std: float
    cv: float  # the coefficient of variation: the std as a share of the mean


class Agreement(NamedTuple):
    """How well the units of one site agree, over the periods in which all of them have a mean."""

    site: str
    units: list[str]
    starts: Floats  # of those periods
    calibrated: Spread
    raw: Spread


class PeriodMeanTable:
    """Sums values by sensor and period, and gives their means at the end.

    With `by_site`, a sensor has a series for each site at which it stood, and values from no known site are left out.
    """

    def __init__(self, period: str, settings: Settings, by_site: bool) -> None:
        self.calendar = Calendar(period, settings.output.timezone)
        self._by_site = by_site
        self._stamp_lead = STAMP_LEADS[settings.input.stamp]
        self._sites = Sites(settings.reference) if settings.reference and settings.reference.sites else None
        # If the settings tell of no sites, nothing would be kept.
        self.is_off = by_site and not (self._sites or settings.input.site)
        # Keyed by site and sensor. An item holds a period's start, a count, and a sum for each kind of value.
        self._partial_sums = DiskSort()

    def close(self) -> None:
        self._partial_sums.close()

    def add(self, steps: Steps, *values: Floats) -> None:
        """Add one or more kinds of value for each row. Every call must give the same kinds, in the same order."""
        is_placed = ~steps.flagged(UNPLACED | Mark.CHECK)
        if self.is_off or not is_placed.any():
            return
        steps = steps[is_placed]
        starts = self._period_starts(steps)
        order, run_starts = find_runs(steps.sensors.places, starts, steps.site)
        counts_and_values = np.column_stack([np.ones(len(steps)), *(each[is_placed] for each in values)])
        run_sums = np.add.reduceat(counts_and_values[order], run_starts)

        first_rows = order[run_starts]
        runs = zip(steps.sensor[first_rows], steps.site[first_rows], starts[first_rows], run_sums, strict=True)
        items = []
        for sensor, stated_site, start, sums in runs:
            content = np.append(start, sums).tobytes()
            if not self._by_site:
                items.append(("", sensor, content))
                continue
            site = stated_site
            if not site and self._sites:
                site = self._sites.site_of(sensor, start)
            if site:
                items.append((str(site), sensor, content))
        self._partial_sums.add(items)

    def _period_starts(self, steps: Steps) -> Floats:
        """Return the start of the period to which each row belongs."""
        # A reading that is stamped at the end of its time belongs to the period before. A pair's time needs no care.
        lead = 0.0 if steps.is_mean else self._stamp_lead
        time = np.clip(steps.time + NUDGE - lead, EARLIEST, LATEST)
        distinct_times, places = np.unique(time, return_inverse=True)
        starts: Floats = np.array([self.calendar.span(each)[0] for each in distinct_times.tolist()])
        return starts[places]

    def series(self) -> Iterator[Series]:
        """Give each sensor's means, in the order of sites and sensors."""
        for (site, sensor), items in groupby(self._partial_sums.keyed(), itemgetter(0, 1)):
            table = np.array([np.frombuffer(content) for _, _, content in items])
            # A period that spans several batches has a row for each.
            starts, places = np.unique(table[:, 0], return_inverse=True)
            counts, *sums = (np.bincount(places, column) for column in table.T[1:])
            usual_count = np.quantile(counts, _USUAL_COUNT_QUANTILE, method="higher")
            is_complete = counts >= _COMPLETE_SHARE * usual_count
            means = (sums / counts).T
            yield Series(site, sensor, starts[is_complete], means[is_complete])

    def agreement(self) -> list[Agreement]:
        """Compare the units of each site. The values that were added must be the calibrated and the raw one."""
        agreements = []
        for site, group in groupby(self.series(), lambda series: series.site):
            units = list(group)
            starts, unit_counts = np.unique(np.concatenate([unit.starts for unit in units]), return_counts=True)
            shared_starts = starts[unit_counts == len(units)]
            if len(units) > 1 and len(shared_starts):
                calibrated, raw = np.array([unit.means[np.isin(unit.starts, shared_starts)] for unit in units]).T
                names = [unit.sensor for unit in units]
                agreements.append(Agreement(site, names, shared_starts, _spread(calibrated), _spread(raw)))
        return agreements


def _spread(means: Floats) -> Spread:
    """Return the spread of units about each period's mean. `means` has a row per period and a column per unit."""
    deviations = means - means.mean(axis=1, keepdims=True)
    std = math.sqrt((deviations**2).sum() / (means.size - 1))
    level = abs(float(means.mean()))
    return Spread(std, std / level if level else math.nan)
