"""What comes back up for a batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from stream_blr.events.predictions import PeriodMean, Predictions
from stream_blr.events.rejections import Rejection


@dataclass(frozen=True)
class Results:
    predictions: Predictions
    # What was predicted for each reference period before its reference was learned. These are not published.
    periods: Predictions
    rejections: list[Rejection]
    new_sensors: list[str]
    references: int
    outcomes: Counter[str]  # of periods and references
    means: list[PeriodMean] = field(default_factory=list)

    @property
    def learned(self) -> int:
        return int(np.count_nonzero(self.predictions.is_learned))

    def of_channel(self, channel: str | None) -> "Results":
        """With only that channel's predictions and periods."""
        if channel is None:
            return self
        own = (found[found.readings.channel == channel] for found in (self.predictions, self.periods))
        return replace(self, predictions=next(own), periods=next(own))

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        return cls(
            Predictions.joined([part.predictions for part in parts]),
            Predictions.joined([part.periods for part in parts]),
            list(chain(*(part.rejections for part in parts))),
            list(chain(*(part.new_sensors for part in parts))),
            sum(part.references for part in parts),
            sum((part.outcomes for part in parts), Counter()),
            list(chain(*(part.means for part in parts))),
        )
