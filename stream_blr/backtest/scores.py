"""Scoring predictions against their references."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from stream_blr.engine.engine import Results
from stream_blr.events.predictions import EngineFlag, Predictions
from stream_blr.events.readings import factorize
from stream_blr.model.contract import Floats

SCORED_AFTER_PAIRS = 24

Key = TypeVar("Key", bound=Hashable)


class Score(NamedTuple):
    """Sums over the references scored."""

    size: float = 0
    error: float = 0
    squared_error: float = 0
    width: float = 0
    penalty: float = 0
    below: float = 0
    above: float = 0

    def plus(self, sums: Floats) -> "Score":
        return Score(*(sums + self).tolist())

    @property
    def rmse(self) -> float:
        return math.sqrt(self.squared_error / self.size)

    @property
    def bias(self) -> float:
        return self.error / self.size

    @property
    def coverage(self) -> float:
        return 1 - (self.below + self.above) / self.size

    @property
    def interval_score(self) -> float:
        return (self.width + self.penalty) / self.size


class Scorer:
    """With windows, only what was hidden is scored."""

    def __init__(self, stated_coverage: float, only_hidden: bool) -> None:
        self.stated_coverage, self.only_hidden = stated_coverage, only_hidden
        self.total = Score()

    def add(self, results: Results) -> tuple[Predictions, Floats]:
        """The predictions that count, and the terms that each adds to a Score."""
        found = results.predictions + results.periods
        counts = ~np.isnan(found.readings.y + found.estimates.std) & (found.estimates.pairs >= SCORED_AFTER_PAIRS)
        scored = found[counts & found.flagged(EngineFlag.HIDDEN) if self.only_hidden else counts]
        y, lower, upper = scored.readings.y, scored.estimates.lower, scored.estimates.upper
        error = scored.estimates.mean - y
        penalty = 2 / (1 - self.stated_coverage) * np.maximum(0, np.maximum(lower - y, y - upper))
        terms = np.column_stack([np.ones(len(y)), error, error**2, upper - lower, penalty, y < lower, y > upper])
        self.total = self.total.plus(terms.sum(axis=0))
        return scored, terms


def add_by_key(scores: dict[Key, Score], keys: Sequence[Key], terms: Floats) -> None:
    distinct, places = factorize(keys)
    for key, sums in zip(distinct, np.transpose([np.bincount(places, term) for term in terms.T]), strict=True):
        scores[key] = scores.get(key, Score()).plus(sums)
