"""A backtest: withholding the reference on a schedule, and scoring predictions against it."""

import math
import re
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from stream_blr.engine.engine import Results
from stream_blr.errors import UsageError
from stream_blr.events.types import Prediction
from stream_blr.model.contract import Floats

SCORED_AFTER_PAIRS = 24

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = r"\s*(\d+(?:\.\d+)?)\s*([smhdw]?)\s*"


class Windows:
    """Shows the reference for the first part of each cycle, counted from the first time seen."""

    def __init__(self, text: str) -> None:
        parts = re.fullmatch(f"{_DURATION}/{_DURATION}", text)
        durations = [float(parts[at]) * _SECONDS[parts[at + 1]] for at in (1, 3)] if parts else [0.0, 0.0]
        self._shown, self._cycle = durations
        if not 0 < self._shown < self._cycle:
            raise UsageError(
                "--windows takes a duration and a longer one, such as 1w/4w; the units are s, m, h, d and w"
            )
        self._origin: float | None = None

    def __call__(self, times: Floats) -> NDArray[np.bool_]:
        if self._origin is None:
            self._origin = float(times[0])
        return (times - self._origin) % self._cycle >= self._shown


@dataclass
class Score:
    """Running sums. With windows, only what was hidden is scored."""

    stated_coverage: float
    only_hidden: bool
    count: int = 0
    _error: float = 0.0
    _squared_error: float = 0.0
    _covered: int = 0
    _interval_score: float = 0.0

    def scored(self, results: Results) -> list[Prediction]:
        return [
            prediction
            for prediction in results.predictions + results.period_predictions
            if prediction.y is not None
            and prediction.n >= SCORED_AFTER_PAIRS
            and prediction.std >= 0
            and (not self.only_hidden or "hidden" in prediction.flags)
        ]

    def add(self, predictions: list[Prediction]) -> None:
        y, mean, lower, upper = (
            np.fromiter(map(attrgetter(name), predictions), np.float64) for name in ("y", "mean", "lower", "upper")
        )
        miss = np.maximum(0, np.maximum(lower - y, y - upper))
        self.count += len(y)
        self._error += float(np.sum(mean - y))
        self._squared_error += float(np.sum((mean - y) ** 2))
        self._covered += int(np.sum(miss == 0))
        self._interval_score += float(np.sum(upper - lower + 2 / (1 - self.stated_coverage) * miss))

    @property
    def rmse(self) -> float:
        return math.sqrt(self._squared_error / self.count)

    @property
    def bias(self) -> float:
        return self._error / self.count

    @property
    def coverage(self) -> float:
        return self._covered / self.count

    @property
    def interval_score(self) -> float:
        return self._interval_score / self.count
