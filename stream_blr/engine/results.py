"""What the engine gives back for a batch of events."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from stream_blr.events.flags import ONLY_PREDICTED
from stream_blr.events.predictions import Predictions, as_records
from stream_blr.events.readings import Pairs, Readings
from stream_blr.events.rejections import Rejection
from stream_blr.outputs.table import PERIOD_MEANS, PREDICTIONS, REJECTIONS, Output, PeriodMean

# What can become of a reference period or its reference. docs/references.md explains each.
PERIOD_OUTCOMES = (
    "learned",
    "incomplete",
    "expired_period",
    "expired_reference",
    "repeated",
    "revised",
    "retracted",
    "withdrawn",
    "late",
    "straggler",
    "unusable",
)
# One more outcome counts the readings that came too late for their period mean.
IN_NO_MEAN = "in_no_mean"
# And one the events that told of a service, and brought no reading.
SERVICE = "service"

# The rows that stages have emitted, such as period means, by the name of their output.
Emitted = dict[str, list[Any]]


def joined_emitted(parts: Iterable[Emitted]) -> Emitted:
    """Put the rows of each output one after another."""
    joined: Emitted = {}
    for part in parts:
        for name, rows in part.items():
            joined.setdefault(name, []).extend(rows)
    return joined


@dataclass(frozen=True)
class Results:
    predictions: Predictions[Readings]
    # What was predicted for each pair of period means, before it was learned. These are scored, and not published.
    pair_predictions: Predictions[Pairs]
    rejections: list[Rejection]
    emitted: Emitted
    new_sensors: list[str]
    references: int  # how many came in
    outcomes: Counter[str]
    lapses: list[Readings] = field(default_factory=list)  # They are not published, and wait here for the period means.
    # The parts that `of_all_channels` has joined. Results that are derived from these do not inherit them.
    _by_channel: dict[str | None, "Results"] = field(default_factory=dict, init=False, repr=False, compare=False)

    def rows_of(self, output: Output, model: str) -> list[Any]:
        """Return what is to be published in one output. `model` is the name that predictions give their model."""
        if output is PREDICTIONS:
            return as_records(self.predictions, model)
        if output is REJECTIONS:
            return self.rejections
        return self.emitted.get(output.name, [])

    @property
    def period_means(self) -> list[PeriodMean]:
        return self.emitted.get(PERIOD_MEANS.name, [])

    @property
    def learned(self) -> int:
        """How many readings brought a y that was learned."""
        return int(np.count_nonzero(self.predictions.is_learned))

    def without_only_predicted(self) -> "Results":
        """Return the same without maintenance and queries, which no score or advice may depend on."""
        is_left_out = self.predictions.flagged(ONLY_PREDICTED)
        return replace(self, predictions=self.predictions[~is_left_out]) if is_left_out.any() else self

    def of_channel(self, channel: str | None) -> "Results":
        """Return the same with only one channel's predictions."""
        if channel is None:
            return self
        if own := self._by_channel.get(channel):
            return replace(self, predictions=own.predictions, pair_predictions=own.pair_predictions)
        return replace(
            self,
            predictions=self.predictions[self.predictions.steps.channel == channel],
            pair_predictions=self.pair_predictions[self.pair_predictions.steps.channel == channel],
        )

    @classmethod
    def of_all_channels(cls, by_channel: Mapping[str | None, "Results"]) -> "Results":
        """Join the results of one batch's channels, with the predictions back in the order of their readings."""
        parts = list(by_channel.values())
        if len(parts) == 1:
            return parts[0]
        predictions = Predictions.joined([part.predictions for part in parts])
        joined = cls(
            predictions[np.argsort(predictions.steps.position, kind="stable")],
            Predictions.joined([part.pair_predictions for part in parts]),
            list(chain(*(part.rejections for part in parts))),
            joined_emitted(part.emitted for part in parts),
            list(chain(*(part.new_sensors for part in parts))),
            sum(part.references for part in parts),
            sum((part.outcomes for part in parts), Counter()),
        )
        joined._by_channel.update(by_channel)
        return joined
