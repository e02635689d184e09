"""Scores predictions against their references: RMSE, bias, R², slope, coverage and the interval score.

1. An error, and so the bias, is always the prediction minus the reference.
2. A sensor is scored after its warm-up: its first `SCORED_AFTER_PAIRS` pairs, or the first half of its pairs if that
   is fewer. Which it is shows only at the end, so early predictions wait in a temporary file until `finish`.
   Nothing is scored against a retracted reference, and a repeated reading is not scored again.
3. If `--windows` hides references from the model, only those are scored. An estimate from the fleet prior then counts
   from the sensor's first reading.
4. A score is a set of sums, so it takes the same memory however long the run is.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from stream_blr.engine.results import Results
from stream_blr.errors import UsageError
from stream_blr.events.flags import UNSCORED, EngineFlag
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Layout, Received, Steps
from stream_blr.events.rejections import brief
from stream_blr.events.rows import Mask, distinct
from stream_blr.model.contract import Flag, Floats, Integers
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.batch_file import BatchFile

SCORED_AFTER_PAIRS = 24

Key = TypeVar("Key", bound=Hashable)


def warm_up(pairs: int) -> int:
    """Return how many of a sensor's pairs come before its first score, if it learns so many in all."""
    return min(SCORED_AFTER_PAIRS, (pairs + 1) // 2)


class Fit(NamedTuple):
    """How well some values match the reference. The last three come from regressing the values on the reference.

    A figure is NaN if it needs the reference or the values to vary, and they do not.
    """

    rmse: float
    bias: float
    r2: float
    slope: float
    intercept: float


class Score(NamedTuple):
    """Sums over the scored predictions, from which every figure follows. Each prediction adds one term to each sum.

    y is measured from an origin near the data, since the square of a large y would lose the digits of its variance.
    """

    size: float = 0  # the number of predictions
    width: float = 0  # of the interval
    penalty: float = 0  # for a reference outside the interval
    below: float = 0  # the number of references below their interval
    above: float = 0
    origin: float = 0
    y: float = 0
    squared_y: float = 0
    error: float = 0
    squared_error: float = 0
    error_by_y: float = 0  # the error times y
    raw_error: float = 0  # The last three are the same for the uncalibrated value.
    squared_raw_error: float = 0
    raw_error_by_y: float = 0

    def plus(self, sums: Floats) -> "Score":
        """Return this score with more added. `sums` has a number for each field, in their order."""
        return Score(*(sums + self).tolist())

    @property
    def calibrated(self) -> Fit:
        return self._fit(self.error, self.squared_error, self.error_by_y)

    @property
    def raw(self) -> Fit:
        return self._fit(self.raw_error, self.squared_raw_error, self.raw_error_by_y)

    @property
    def mean_y(self) -> float:
        return (self.origin + self.y) / self.size

    @property
    def rmse(self) -> float:
        return math.sqrt(self.squared_error / self.size)

    @property
    def bias(self) -> float:
        return self.error / self.size

    @property
    def coverage(self) -> float:
        """Return the share of references that lay inside their interval."""
        return 1 - (self.below + self.above) / self.size

    @property
    def share_below(self) -> float:
        return self.below / self.size

    @property
    def share_above(self) -> float:
        return self.above / self.size

    @property
    def mean_width(self) -> float:
        return self.width / self.size

    @property
    def interval_score(self) -> float:
        """Return the mean of the intervals' width plus their penalty for misses. Lower is better."""
        return (self.width + self.penalty) / self.size

    def _fit(self, error: float, squared_error: float, error_by_y: float) -> Fit:
        """Regress values on the reference, given the sums of their errors."""
        sums = np.array([self.y, self.squared_y, error, squared_error, error_by_y])
        mean_y, mean_squared_y, bias, mean_squared_error, mean_error_by_y = sums / self.size
        # Each value is y + error, so
        #   cov(value, y) = var(y) + cov(error, y)
        #   var(value)    = var(y) + 2 cov(error, y) + var(error)
        with np.errstate(all="ignore"):
            y_variance = mean_squared_y - mean_y * mean_y
            covariance = mean_error_by_y - bias * mean_y
            value_variance = y_variance + 2 * covariance + mean_squared_error - bias * bias
            y_varies = y_variance > 1e-12 * mean_squared_y  # by more than rounding
            slope = 1 + covariance / y_variance if y_varies else np.nan
            r2 = slope * (y_variance + covariance) / value_variance
            intercept = bias + (1 - slope) * self.mean_y
        return Fit(math.sqrt(mean_squared_error), float(bias), float(r2), float(slope), float(intercept))


def regression_terms(y: Floats, mean: Floats, raw: Floats, origin: float) -> list[Floats]:
    """Return what each prediction adds to a Score's fields from `origin` to the last, with an array for each field."""
    with np.errstate(over="ignore"):
        shifted_y = y - origin
        terms = [np.full(len(y), origin), shifted_y, shifted_y**2]
        for error in (mean - y, raw - y):
            terms += [error, error**2, error * shifted_y]
    return terms


def add_by_key(scores: dict[Key, Score], keys: Sequence[Key], terms: Floats) -> None:
    """Add each row of `terms` to the score of that row's key."""
    distinct_keys, places = distinct(keys)
    sums_by_key = np.transpose([np.bincount(places, column) for column in terms.T])
    for key, sums in zip(distinct_keys, sums_by_key, strict=True):
        scores[key] = scores.get(key, Score()).plus(sums)


class Scored(NamedTuple):
    """The predictions of one batch that were scored."""

    predictions: Predictions[Steps]
    raw: Floats  # their uncalibrated values
    terms: Floats  # a row for each prediction, and a column for each field of a Score


class Scorer:
    """Keeps one channel's score over all sensors, and on request each sensor's own."""

    def __init__(self, settings: Settings, only_hidden: bool, raw: str | None = None) -> None:
        self.stated_coverage = settings.output.coverage
        self.only_hidden = only_hidden
        self.total = Score()
        self.by_sensor: dict[str, Score] = {}
        # The feature that is the uncalibrated value. If the settings list none, the first reading decides.
        self.raw_name = raw or settings.input.raw or next(iter(settings.input.features or ()), None)
        self._user_named_raw = bool(raw or settings.input.raw)
        self._raw_option = "--raw" if raw else "input.raw"
        self._has_intercept = settings.model.intercept
        self._origin = math.nan  # the first y that is scored
        self._most_features = 0
        self._early = BatchFile[Predictions[Steps]]("scoring")
        self._pairs: dict[str, int] = {}  # how many each sensor has learned, as far as its warm-up depends on it
        self._seen: set[str] = set()
        self._with_reference: set[str] = set()
        self._with_held_out: set[str] = set()
        self._with_score: set[str] = set()

    def close(self) -> None:
        self._early.close()

    @property
    def knows_raw(self) -> bool:
        """Whether `raw_name` is more than a guess: the user gave it, it says so itself, or there is no other."""
        return self._user_named_raw or "raw" in (self.raw_name or "").lower() or self._most_features == 1

    def raw_column(self, layout: Layout) -> int:
        """Return the place of the uncalibrated value among these features, or 0 if they lack it."""
        if self._user_named_raw and self.raw_name not in layout.names:
            raise UsageError(f"{self._raw_option} names {self.raw_name!r}, and the features are {brief(layout.names)}")
        if not self.raw_name:
            # The features of a JSON object have no order, so a telling name goes before the first.
            self.raw_name = "raw" if "raw" in layout.names else layout.names[0]
        self._most_features = max(self._most_features, len(layout.names))
        return layout.names.index(self.raw_name) if self.raw_name in layout.names else 0

    def raw_values(self, steps: Steps) -> Floats:
        """Return each row's uncalibrated value. A row without that feature gives its first one."""
        raw = np.zeros(len(steps))
        # The x of a period's mean holds the model's terms, which begin with the intercept.
        first_feature = 1 if steps.is_mean and self._has_intercept else 0
        for layout, rows in steps.by_layout():
            raw[rows] = steps.x[rows, first_feature + self.raw_column(layout)]
        return raw

    def _is_held_out(self, predictions: Predictions[Steps]) -> Mask:
        """Say which predictions have a reference that they may be scored against."""
        has_reference = ~np.isnan(predictions.steps.y) & ~predictions.flagged(UNSCORED)
        return has_reference & predictions.flagged(EngineFlag.HIDDEN) if self.only_hidden else has_reference

    def is_scored(self, predictions: Predictions[Steps]) -> Mask:
        """Say which predictions count however many pairs are still to come, by the rules at the top of this module."""
        is_ready = predictions.estimates.pairs >= SCORED_AFTER_PAIRS
        if self.only_hidden:
            is_ready |= predictions.flagged(Flag.FLEET_PRIOR)
        return is_ready & self._is_held_out(predictions) & ~np.isnan(predictions.estimates.std)

    def warm_ups(self, sensors: Sequence[str]) -> Integers:
        """Return the pairs in each sensor's warm-up. Call it after the last batch."""
        return np.array([warm_up(self._pairs.get(sensor, 0)) for sensor in sensors], np.int64)

    def add(self, results: Results, by_sensor: bool = False) -> list[Scored]:
        """Score the readings and the pairs of one batch, and return what has counted of each so far."""
        scored = []
        for predictions in (results.predictions, results.pair_predictions):
            if by_sensor:  # Otherwise only sensors with a reference are noted, since a pipe may bring names for ever.
                self._seen.update(predictions.steps.sensors.values)
            is_scored = self.is_scored(predictions)
            has_reference = ~np.isnan(predictions.steps.y) & ~predictions.flagged(UNSCORED)
            self._note_unscored(predictions, has_reference & ~is_scored)
            self._count_pairs(predictions, has_reference)
            scored.append(self._add(predictions[is_scored], by_sensor))
        return scored

    def _count_pairs(self, predictions: Predictions[Steps], has_reference: Mask) -> None:
        rows = has_reference & (predictions.estimates.pairs < 2 * SCORED_AFTER_PAIRS)
        if not rows.any():
            return
        sensors, places = predictions.steps.sensors
        most = np.zeros(len(sensors), np.int64)
        np.maximum.at(most, places[rows], (predictions.estimates.pairs + predictions.is_learned)[rows])
        for sensor, pairs in zip(sensors, most.tolist(), strict=True):
            if pairs > self._pairs.get(sensor, 0):
                self._pairs[sensor] = pairs

    def _note_unscored(self, predictions: Predictions[Steps], rows: Mask) -> None:
        """Keep those of these rows that may yet count, and what is needed to say why a sensor has no score."""
        if not rows.any():
            return
        is_held_out = rows & self._is_held_out(predictions)
        self._with_reference.update(predictions.steps.sensor[rows].tolist())
        self._with_held_out.update(predictions.steps.sensor[is_held_out].tolist())
        early = predictions[is_held_out & ~np.isnan(predictions.estimates.std)]
        if len(early):
            steps = early.steps.without_originals() if isinstance(early.steps, Received) else early.steps
            self._early.add(Predictions(steps, early.estimates))

    def finish(self, by_sensor: bool = False) -> Iterator[Scored]:
        """Score what came after a short warm-up. Call it once, after the last batch."""
        for early in self._early:
            sensors, places = early.steps.sensors
            yield self._add(early[early.estimates.pairs >= self.warm_ups(sensors)[places]], by_sensor)

    def unscored(self) -> dict[str, list[str]]:
        """Return the sensors that have no score, under each reason."""
        by_reason: dict[str, list[str]] = {}
        for sensor in sorted((self._seen | self._with_reference) - self._with_score):
            by_reason.setdefault(self._why_unscored(sensor), []).append(sensor)
        return by_reason

    def _why_unscored(self, sensor: str) -> str:
        if sensor not in self._with_reference:
            return "no reference to compare with"
        if sensor not in self._with_held_out:
            return "--windows hid none of the references; choose other windows, or leave the option out"
        if self.only_hidden:
            return "too few references were shown before the hidden ones; show more, or leave --windows out"
        return (
            "no reference has come since the first estimate, which takes up to 4 more pairs than there are features; "
            "wait for the next, or start from model.warm_start"
        )

    def _add(self, scored: Predictions[Steps], by_sensor: bool) -> Scored:
        y, lower, upper = scored.steps.y, scored.estimates.lower, scored.estimates.upper
        if len(y) and math.isnan(self._origin):
            self._origin = float(y[0])
        raw = self.raw_values(scored.steps)
        # The interval score's penalty is 2 / α times the distance outside the interval, where 1 - α is the coverage.
        distance_outside = np.maximum(0, np.maximum(lower - y, y - upper))
        penalty = 2 / (1 - self.stated_coverage) * distance_outside
        interval_terms = [np.ones(len(y)), upper - lower, penalty, y < lower, y > upper]
        terms = np.column_stack([*interval_terms, *regression_terms(y, scored.estimates.mean, raw, self._origin)])

        self.total = self.total.plus(terms.sum(axis=0))
        self._with_score.update(scored.steps.sensors.values)
        if by_sensor:
            add_by_key(self.by_sensor, scored.steps.sensor.tolist(), terms)
        return Scored(scored, raw, terms)
