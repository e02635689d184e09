"""Judges sensors against published targets, in a way that a bad sensor can fail.

An estimate that has just seen the reference follows it, even if the sensor gives only noise. So an estimate counts
only if it was made a day or more from any reference that its calibration had learned. With `--windows` those are
among the run's own estimates. Otherwise they come from `held_out.py`. A sensor with too few of them is
reported as unjudged.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.engine.results import Results
from stream_blr.events.flags import UNSCORED
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Steps
from stream_blr.formats.times import to_iso
from stream_blr.model.contract import Floats
from stream_blr.scoring.held_out import SECONDS_FROM_A_REFERENCE, HeldOut
from stream_blr.scoring.period_means import PeriodMeanTable
from stream_blr.scoring.scores import Score, Scorer, regression_terms
from stream_blr.scoring.targets import Comparison, JudgedPeriods, Targets, compare_sensor, compare_site
from stream_blr.settings.schema import Settings


class Unjudged(NamedTuple):
    """A sensor that could not be compared with the targets."""

    sensor: str
    reason: str


class Judgement(NamedTuple):
    comparisons: list[Comparison]
    unjudged: list[Unjudged]
    method: str  # a sentence that says which estimates were judged, and over which span


class Judge:
    """Collects one channel's fair estimates as period means, and compares them with the targets at the end."""

    def __init__(self, targets: Targets, settings: Settings, scorer: Scorer) -> None:
        self._targets, self._scorer = targets, scorer
        self._held_out = None if scorer.only_hidden else HeldOut(settings)
        self._by_sensor = PeriodMeanTable(targets.period, settings, by_site=False)
        self._by_site = PeriodMeanTable(targets.period, settings, by_site=True)
        self._sensors: set[str] = set()
        self._sensors_with_pairs: set[str] = set()

    def close(self) -> None:
        self._by_sensor.close()
        self._by_site.close()
        if self._held_out:
            self._held_out.close()

    def add(self, results: Results) -> None:
        """Take in one batch of results."""
        for predictions in (results.predictions, results.pair_predictions):
            self._sensors.update(predictions.steps.sensor.tolist())
            pairs = predictions[~np.isnan(predictions.steps.y) & ~predictions.flagged(UNSCORED)]
            self._sensors_with_pairs.update(pairs.steps.sensor.tolist())
            if self._held_out:
                self._held_out.add(pairs.steps)
            else:
                self._add_to_means(pairs[self._scorer.is_scored(pairs)])

    def _add_to_means(self, predictions: Predictions[Steps]) -> None:
        """Add to the period means those estimates that are far enough from a learned reference."""
        # The age is NaN if no reference was ever learned, which is not too close.
        is_too_close = predictions.estimates.reference_age < SECONDS_FROM_A_REFERENCE
        fair = predictions[~is_too_close & ~np.isnan(predictions.estimates.mean)]
        raw = self._scorer.raw_values(fair.steps)
        self._by_sensor.add(fair.steps, fair.estimates.mean, raw, fair.steps.y)
        self._by_site.add(fair.steps, fair.estimates.mean, raw)

    def judgement(self) -> Judgement:
        """Compare every sensor and site with the targets. Call it once, at the end of the run."""
        if self._held_out:
            for predictions in self._held_out.estimates():
                self._add_to_means(predictions)

        comparisons: list[Comparison] = []
        judged_sensors = set()
        for series in self._by_sensor.series():
            if len(series.starts) >= self._targets.fewest_periods:
                periods = self._judged_periods(series.starts)
                comparisons += compare_sensor(self._targets, series.sensor, _score(series.means), periods)
                judged_sensors.add(series.sensor)
        for agreement in self._by_site.agreement():
            if len(agreement.starts) >= self._targets.fewest_periods:
                comparisons.append(compare_site(self._targets, agreement, self._judged_periods(agreement.starts)))

        unjudged = [Unjudged(sensor, self._why_unjudged(sensor)) for sensor in sorted(self._sensors - judged_sensors)]
        return Judgement(comparisons, unjudged, self._method(comparisons))

    def _judged_periods(self, starts: Floats) -> JudgedPeriods:
        _, end = self._by_sensor.calendar.span(float(starts[-1]))
        return JudgedPeriods(len(starts), to_iso(float(starts[0])), to_iso(end))

    def _why_unjudged(self, sensor: str) -> str:
        """Say why a sensor has too few period means, and what the user can do about it."""
        if sensor not in self._sensors_with_pairs:
            return "no reference to compare with"
        remedy = "give a longer run" if self._held_out else "hide the reference for longer, or give a longer run"
        return (
            f"fewer than {self._targets.fewest_periods} complete {self._targets.period} means "
            f"a day or more from a reference that was learned; {remedy}"
        )

    def _method(self, comparisons: list[Comparison]) -> str:
        """Say which estimates were judged, and over which span of time."""
        method = "Only estimates made a day or more from a learned reference are judged"
        if self._held_out:
            method += ": a fresh calibration learns the first half of each sensor's pairs, and estimates the rest"
        if not comparisons:
            return f"{method}."
        since = min(row.since for row in comparisons)
        until = max(row.until for row in comparisons)
        return f"{method}. They run from {since} to {until}."


def _score(means: Floats) -> Score:
    """Score a sensor's period means, whose columns are the estimate, the raw value and the reference."""
    mean, raw, y = means.T
    sums = np.sum(regression_terms(y, mean, raw, origin=y[0]), axis=1)
    # These means have no intervals, so their width, penalty and misses are zero.
    return Score(len(y), 0, 0, 0, 0, *sums.tolist())
