"""Scores predictions against their references: RMSE, bias, R², slope, coverage and the interval score.

1. An error, and so the bias, is always the prediction minus the reference.
2. A sensor is scored only once it has learned `SCORED_AFTER_PAIRS` pairs, and never against a retracted reference.
   A repeated reading is not scored again.
3. If `--windows` hides references from the model, only those are scored. An estimate from the fleet prior then counts
   from the sensor's first reading.
4. A score is a set of sums, so it takes the same memory however long the run is.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from stream_blr.engine.results import Results
from stream_blr.errors import UsageError
from stream_blr.events.flags import UNSCORED, EngineFlag
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Steps
from stream_blr.events.rejections import brief
from stream_blr.events.rows import Mask, distinct
from stream_blr.model.contract import Flag, Floats
from stream_blr.settings.schema import Settings

SCORED_AFTER_PAIRS = 24

Key = TypeVar("Key", bound=Hashable)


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

    def raw_values(self, steps: Steps) -> Floats:
        """Return each row's uncalibrated value. A row without that feature gives its first one."""
        raw = np.zeros(len(steps))
        # The x of a period's mean holds the model's terms, which begin with the intercept.
        first_feature = 1 if steps.is_mean and self._has_intercept else 0
        for layout, rows in steps.by_layout():
            if self._user_named_raw and self.raw_name not in layout.names:
                features = brief(layout.names)
                raise UsageError(f"{self._raw_option} names {self.raw_name!r}, and the features are {features}")
            if not self.raw_name:
                # The features of a JSON object have no order, so a telling name goes before the first.
                self.raw_name = "raw" if "raw" in layout.names else layout.names[0]
            column = layout.names.index(self.raw_name) if self.raw_name in layout.names else 0
            raw[rows] = steps.x[rows, first_feature + column]
        return raw

    def is_scored(self, predictions: Predictions[Steps]) -> Mask:
        """Say for each prediction whether it counts, by the rules at the top of this module."""
        has_reference_and_interval = ~np.isnan(predictions.steps.y + predictions.estimates.std)
        is_comparable = has_reference_and_interval & ~predictions.flagged(UNSCORED)
        has_enough_pairs = predictions.estimates.pairs >= SCORED_AFTER_PAIRS
        if not self.only_hidden:
            return is_comparable & has_enough_pairs
        is_ready = has_enough_pairs | predictions.flagged(Flag.FLEET_PRIOR)
        return is_comparable & is_ready & predictions.flagged(EngineFlag.HIDDEN)

    def add(self, results: Results, by_sensor: bool = False) -> list[Scored]:
        """Score the readings and the pairs of one batch, and return what counted of each."""
        return [
            self._add(predictions[self.is_scored(predictions)], by_sensor)
            for predictions in (results.predictions, results.pair_predictions)
        ]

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
        if by_sensor:
            add_by_key(self.by_sensor, scored.steps.sensor.tolist(), terms)
        return Scored(scored, raw, terms)
