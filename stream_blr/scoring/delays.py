"""Notices features that would fit y clearly better with a delay, as behind a pipe, and finds their `input.delay`.

It keeps the first readings and references of the first few sensors. At the end it tries each delay on one feature after
another, with a plain least-squares fit that allows for a steady drift, and for fouling since the last service. A delay
is reported only if the median sensor has clearly more error without it, by more than the best of so many tries could
give by chance.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.engine.results import Results
from stream_blr.events.flags import ONLY_PREDICTED, UNPLACED, UNSCORED, Mark
from stream_blr.events.readings import Layout
from stream_blr.model.contract import Floats
from stream_blr.model.timing.limits import DAY
from stream_blr.scoring.shifts import CLEARLY_BETTER, FEWEST_PAIRS, standardised
from stream_blr.settings.schema import Settings

# These limit the time and memory that the search takes.
_MOST_SENSORS, _MOST_READINGS, _MOST_PAIRS, _MOST_FEATURES = 4, 50_000, 200, 12
_MOST_LOOKED_AT = 1_000_000  # readings of any sensor
# Every multiple of the time between readings is tried up to so many, and longer ones in steps of 2%.
_EVERY_MULTIPLE, _GROWTH = 360, 1.02
# By chance, n log(squared error before / after) is chi-squared. The best of 10,000 tries passes this once in 2,000.
_BEYOND_CHANCE = 30.0
# Halfway between two readings their noise averages to 0.71 of its size, which is no sign of a delay.
_BETTER_THAN_AVERAGING = 0.65
_AS_GOOD = 1.03  # times the least error
_LEFT_OUT = int(UNPLACED) | int(UNSCORED) | int(ONLY_PREDICTED) | int(Mark.CHECK)


class Delays(NamedTuple):
    seconds: dict[str, float]  # by feature
    share_of_error: float  # the RMSE with them over the RMSE without


class _Kept:
    """One sensor's rows so far. A reading is its time, its days since service and its x. A pair is its time and y."""

    def __init__(self) -> None:
        self.readings: list[Floats] = []
        self.pairs: list[Floats] = []
        self.reading_count = self.pair_count = 0


class DelaySearch:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._layout: Layout | None = None  # the first that is seen. Others are passed over.
        self._kept: dict[str, _Kept] = {}
        self._looked_at = 0

    def add(self, results: Results) -> None:
        """Keep those of a batch's readings and references for which there is room."""
        readings, pairs = results.predictions.steps, results.pair_predictions.steps
        if self._looked_at >= _MOST_LOOKED_AT:
            return
        self._looked_at += len(readings)
        if len(readings):
            self._add_readings(results)
        if len(pairs):
            is_usable = ~results.pair_predictions.flagged(_LEFT_OUT)
            for sensor, kept in self._kept.items():
                if kept.pair_count < _MOST_READINGS:
                    rows = is_usable & pairs.sensors.rows_with(sensor)
                    kept.pairs.append(np.column_stack([pairs.time[rows], pairs.y[rows]]))
                    kept.pair_count += len(kept.pairs[-1])

    def _add_readings(self, results: Results) -> None:
        readings = results.predictions.steps
        layout = self._layout = self._layout or readings.layouts[readings.layout[0]]
        if layout not in readings.layouts or len(layout.names) > _MOST_FEATURES:
            return
        is_usable = (readings.layout == readings.layouts.index(layout)) & ~results.predictions.flagged(_LEFT_OUT)
        if len(self._kept) < _MOST_SENSORS:
            for sensor in dict.fromkeys(readings.sensor[is_usable].tolist()):
                if len(self._kept) < _MOST_SENSORS:
                    self._kept.setdefault(sensor, _Kept())
        for sensor, kept in self._kept.items():
            if (room := _MOST_READINGS - kept.reading_count) > 0:
                rows = np.flatnonzero(is_usable & readings.sensors.rows_with(sensor))[:room]
                x = readings.x[rows, : len(layout.names)]
                kept.readings.append(np.column_stack([readings.time[rows], readings.days_since_service[rows], x]))
                kept.reading_count += len(rows)
                if not self._settings.reference:
                    rows = rows[~np.isnan(readings.y[rows])]
                    kept.pairs.append(np.column_stack([readings.time[rows], readings.y[rows]]))
                    kept.pair_count += len(rows)

    def best(self) -> Delays | None:
        """Return the delays that clearly help, or None. A feature that has a delay already is left as it is."""
        enough = [kept for kept in self._kept.values() if min(kept.reading_count, kept.pair_count) >= FEWEST_PAIRS]
        all_series = [_Series(kept, self._settings) for kept in enough]
        all_series = [series for series in all_series if series.pace > 0]
        if not (self._layout and all_series):
            return None
        pace = float(f"{np.median([series.pace for series in all_series]):.3g}")
        pace = round(pace / 60) * 60.0 if pace >= 1000 else pace
        longest = min(max(DAY, 48 * pace), max(series.span for series in all_series) / 4)
        all_series = [series for series in all_series if series.choose_pairs(longest)]
        if not all_series or longest < pace:
            return None
        names = self._layout.names
        open_features = [place for place, name in enumerate(names) if name not in self._settings.input.delay]
        with np.errstate(all="ignore"):
            delays = _search(all_series, open_features, len(names), pace, _multiples(longest / pace) * pace)
            if not delays.any():
                return None
            share = np.median([series.error(delays) / series.error(0 * delays) for series in all_series])
        return Delays({name: delay for name, delay in zip(names, delays.tolist(), strict=True) if delay}, float(share))


class _Series:
    """One sensor's readings, and some of its pairs."""

    def __init__(self, kept: _Kept, settings: Settings) -> None:
        readings, pairs = np.concatenate(kept.readings), np.concatenate(kept.pairs)
        readings = readings[np.argsort(readings[:, 0], kind="stable")]
        self._time, self._x = readings[:, 0].copy(), standardised(readings[:, 2:]).T.copy()
        self._days_since_service = readings[:, 1].copy()
        self._pair_time, self._y = pairs[np.argsort(pairs[:, 0], kind="stable")].T
        steps = np.diff(np.unique(self._time))
        self.pace = float(np.median(steps)) if len(steps) else 0.0
        self.span = min(float(steps.sum()), 2 * self.pace * len(steps))  # A stray stamp does not lengthen it.
        reference = settings.reference
        self._period = reference.period_seconds if reference and reference.stamp != "instant" else 0.0
        self._is_held, self._counts_backwards = bool(settings.input.reading_hold), settings.input.counts_backwards
        # As in the delay stage, a look back allows for the scatter of the stamps of one scan's tags.
        self._leeway = min(settings.input.long.within, self.pace / 2) if settings.input.long else 0.0

    def choose_pairs(self, longest: float) -> bool:
        """Keep pairs that every delay can reach back from, spread over the run. Say whether they are enough."""
        margin = self._period / 2
        is_within = (self._pair_time - margin - longest >= self._time[0]) & (self._pair_time <= self._time[-1])
        rows = np.flatnonzero(is_within)
        if len(rows) < FEWEST_PAIRS:
            return False
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_PAIRS)).astype(np.int64)]
        self._pair_time, self._y = self._pair_time[rows], standardised(self._y[rows, None])[:, 0]
        return bool(self._y.any())

    def _values(self, feature: int, delays: Floats) -> Floats:
        """Return what a feature would be at each pair, in a row for each delay."""
        x, times = self._x[feature], self._pair_time - delays[:, None]
        if self._is_held:
            values: Floats = x[np.maximum(self._time.searchsorted(times + self._leeway, "right") - 1, 0)]
        else:
            values = np.interp(times, self._time, x)
        if not self._period:
            return values
        edges = np.array([times - self._period / 2, times + self._period / 2])
        first, end = self._time.searchsorted(edges, "right" if self._counts_backwards else "left")
        sums = np.append(0.0, x.cumsum())
        return np.where(end > first, (sums[end] - sums[first]) / (end - first), values)

    def residuals(self, delays: Floats, feature: int, tried: Floats) -> Floats:
        """Return a row of residuals for each delay that is tried on one feature, while the others keep theirs."""
        others = [self._values(each, delays[[each]])[0] for each in range(len(delays)) if each != feature]
        days = np.interp(self._pair_time, self._time, self._days_since_service)
        drifts = standardised(np.column_stack([self._pair_time, days]))
        basis, sizes, _ = np.linalg.svd(np.column_stack([np.ones_like(days), drifts, *others]), full_matrices=False)
        basis = basis[:, sizes > 1e-9 * sizes[0]]
        # With what the others explain taken out of both sides, each try is a fit with one slope.
        y, x = self._y - basis @ (self._y @ basis), self._values(feature, tried)
        x = x - (x @ basis) @ basis.T
        slopes = x @ y / np.maximum(np.square(x).sum(axis=1), 1e-12)
        residuals: Floats = y - slopes[:, None] * x
        return residuals

    def errors(self, delays: Floats, feature: int, tried: Floats) -> Floats:
        """Return the RMSE of each of those tries. What is left of a perfect fit is rounding, and counts as equal."""
        errors: Floats = np.maximum(np.sqrt(np.square(self.residuals(delays, feature, tried)).mean(axis=1)), 1e-6)
        return errors

    def error(self, delays: Floats) -> float:
        return float(self.errors(delays, 0, delays[:1])[0])

    def independent_pairs(self, delays: Floats) -> float:
        """Return how many pairs these are worth. Residuals that resemble the one before count for less."""
        (residuals,) = self.residuals(delays, 0, delays[:1])
        likeness = max(0.0, float(residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1e-12)))
        return len(residuals) * (1 - likeness) / (1 + likeness)


def _multiples(most: float) -> Floats:
    """Return the multiples of the pace to try, starting with 0."""
    growing = _EVERY_MULTIPLE * _GROWTH ** np.arange(np.log(most / _EVERY_MULTIPLE) / np.log(_GROWTH))
    return np.union1d(np.arange(min(most, _EVERY_MULTIPLE) // 1 + 1), np.rint(growing))


def _search(all_series: list[_Series], features: list[int], width: int, pace: float, tried: Floats) -> Floats:
    """Return a delay for each of `width` features, which is 0 unless it is among `features` and clearly helps."""
    delays = np.zeros(width)

    def shares(feature: int, tries: Floats) -> Floats:
        """Return the median sensor's error with each try, over its error with the first."""
        errors = np.array([series.errors(delays, feature, tries) for series in all_series])
        return np.asarray(np.median(errors / errors[:, :1], axis=0))

    # One feature's delay may hide behind the error of another's, so a second turn follows a first that has gained.
    for _ in range(2):
        for feature in features:
            found = shares(feature, tried)
            # A signal that repeats itself fits as well a whole cycle later, so the shortest of the best is taken.
            is_near_best = found <= _AS_GOOD * found.min()
            is_lowest_nearby = found <= np.append(found[1:], np.inf)
            delays[feature] = 0 if is_near_best[0] else tried[np.argmax(is_near_best & is_lowest_nearby)]
        if not delays.any():
            return delays

    for feature in np.flatnonzero(delays).tolist():
        if (multiple := round(delays[feature] / pace)) > _EVERY_MULTIPLE:
            spread = multiple * (_GROWTH - 1)
            nearby = np.unique(np.rint(multiple + np.linspace(-spread, spread, 101))) * pace
            delays[feature] = nearby[shares(feature, nearby).argmin()]
        between = delays[feature] + pace * np.append(0, np.arange(-9, 10) / 10)
        if (found := shares(feature, between)).min() < _BETTER_THAN_AVERAGING:
            delays[feature] = between[found.argmin()]

    for feature in np.flatnonzero(delays).tolist():
        share = shares(feature, np.array([0, delays[feature]]))[1]
        # Sensors may stand side by side and share their errors, so their pairs are not added up.
        pairs = np.median([series.independent_pairs(delays) for series in all_series])
        if not (share < CLEARLY_BETTER and -2 * pairs * np.log(share) > _BEYOND_CHANCE):
            delays[feature] = 0
    return delays
