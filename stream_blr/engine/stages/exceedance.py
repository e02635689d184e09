"""Gives each prediction the probability that the reference lies above each of `output.thresholds`.

It comes after the network and hindsight, and before clipping, so it sees the distribution that the interval is cut
from. The period means use `Thresholds` too.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.events.rows import Objects
from stream_blr.model.contract import Floats
from stream_blr.model.tails import probability_above
from stream_blr.settings.schema import OutputSettings


class Thresholds:
    def __init__(self, output: OutputSettings) -> None:
        lowest, highest = output.limits
        # A value within bounds is above whatever lies below them, and is never above the highest.
        given = np.array(output.thresholds, np.float64)
        self._values = np.select([given < lowest, given >= highest], [-np.inf, np.inf], given)

    def exceedance(self, mean: Floats, std: Floats, *tail_weights: Floats) -> Objects:
        """Return the list of probabilities for each estimate, or None where there is no estimate."""
        rows = np.flatnonzero(~np.isnan(mean))
        found = probability_above(self._values, mean[rows], std[rows], np.array(tail_weights)[:, rows])
        lists = np.empty(len(mean), object)
        lists[rows] = np.fromiter(found.tolist(), object, len(rows))
        return lists


class Exceedance(Stage):
    def __init__(self, output: OutputSettings) -> None:
        self._thresholds = Thresholds(output)

    def process(self, batch: Batch) -> Iterator[Batch]:
        estimates = batch.predictions.estimates
        lists = self._thresholds.exceedance(estimates.mean, estimates.std, estimates.tail_weight)
        # NaN is published as null. None would leave the field out, as for a channel without thresholds.
        lists[np.isnan(estimates.mean)] = np.nan
        yield replace(batch, predictions=batch.predictions.with_field("exceedance", lists))
