"""A run's hourly or daily means, for the figures that are defined on those: agreement between units, and targets."""

import math
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from stream_blr.backtest.scores import Score, Scored, Scorer, regression_terms
from stream_blr.engine.results import Results
from stream_blr.events.calendar import EARLIEST, LATEST, Calendar
from stream_blr.events.periods import NUDGE, STAMP_LEADS, Sites
from stream_blr.events.readings import PERIOD, Readings, runs
from stream_blr.model.contract import Flag, Floats
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.spool import Spool

_COMPLETE = 0.75  # of the usual count, as the US EPA asks of a mean


class Spread(NamedTuple):
    std: float
    cv: float  # as a share of the mean


class Agreement(NamedTuple):
    """Between the units of a site, over the periods in which all of them have a mean."""

    site: str
    units: list[str]
    periods: int
    calibrated: Spread
    raw: Spread


class Averages:
    def __init__(self, period: str, settings: Settings, scorer: Scorer) -> None:
        self.calendar, self._scorer = Calendar(period, settings.output.timezone), scorer
        self._lead = STAMP_LEADS[settings.input.stamp]
        self._sites = Sites(settings.reference) if settings.reference and settings.reference.sites else None
        self._names_sites = bool(self._sites or settings.input.site)
        self._pairs, self._readings = Spool(), Spool()

    def close(self) -> None:
        self._pairs.close()
        self._readings.close()

    def add(self, results: Results, scored: Scored | None) -> None:
        if scored:
            found = scored.predictions
            self._add(self._pairs, found.readings, found.estimates.mean, scored.raw, found.readings.y)
        if self._names_sites:
            found = results.predictions
            found = found[~np.isnan(found.estimates.mean) & ~found.flagged(Flag.WARMING_UP)]
            self._add(self._readings, found.readings, found.estimates.mean, self._scorer.raw_values(found.readings))

    def _add(self, spool: Spool, readings: Readings, *values: Floats) -> None:
        """Sums for each site, if it is of readings, and sensor, and period."""
        if not len(readings):
            return
        time = np.clip(readings.time + NUDGE - self._lead * (readings.kind != PERIOD), EARLIEST, LATEST)
        distinct, places = np.unique(time, return_inverse=True)
        start = np.array([self.calendar.span(each)[0] for each in distinct.tolist()])[places]
        order, firsts = runs(readings.sensor, start, readings.site)
        sums = np.add.reduceat(np.column_stack([np.ones(len(time)), *values])[order], firsts)
        rows, items = order[firsts], []
        for sensor, site, at, numbers in zip(
            readings.sensor[rows], readings.site[rows], start[rows], sums, strict=True
        ):
            site = site or (self._sites.site_of(sensor, at) if self._sites else None)
            if spool is self._pairs or site:
                items.append(("" if spool is self._pairs else str(site), sensor, np.append(at, numbers).tobytes()))
        spool.add(items)

    def _means(self, spool: Spool) -> Iterator[tuple[str, str, Floats, Floats]]:
        """Each site and sensor, with the starts and the means of its complete periods."""
        for (site, sensor), items in groupby(spool.keyed(), itemgetter(0, 1)):
            table = np.array([np.frombuffer(item[2]) for item in items])
            starts, places = np.unique(table[:, 0], return_inverse=True)
            counts, *sums = (np.bincount(places, column) for column in table.T[1:])
            is_complete = counts >= _COMPLETE * np.quantile(counts, 0.75, method="higher")
            yield site, sensor, starts[is_complete], (sums / counts).T[is_complete]

    def scores(self) -> dict[str, Score]:
        """Without the figures of intervals."""
        scores = {}
        for _, sensor, starts, means in self._means(self._pairs):
            mean, raw, y = means.T
            scores[sensor] = Score(
                len(starts), 0, 0, 0, 0, *np.sum(regression_terms(y, mean, raw, y[0]), axis=1).tolist()
            )
        return scores

    def agreement(self) -> list[Agreement]:
        found = []
        for site, group in groupby(self._means(self._readings), itemgetter(0)):
            units = list(group)
            starts, counts = np.unique(np.concatenate([unit[2] for unit in units]), return_counts=True)
            if len(units) > 1 and len(shared := starts[counts == len(units)]):
                means = np.array([unit[3][np.isin(unit[2], shared)] for unit in units])
                found.append(Agreement(site, [unit[1] for unit in units], len(shared), *map(_spread, means.T)))
        return found


def _spread(means: Floats) -> Spread:
    """`means` has a row for each period and a column for each unit."""
    std = math.sqrt(((means - means.mean(axis=1, keepdims=True)) ** 2).sum() / (means.size - 1))
    return Spread(std, std / level if (level := abs(float(means.mean()))) else math.nan)
