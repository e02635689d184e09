"""Flags each prediction whose raw value is credibly further than `output.tolerance` from the estimate.

*Credibly* means that it is so for every value in the interval: raw < lower − tolerance, or raw > upper + tolerance.
So a sensor of which little is known is not flagged. The stage comes last: the flag follows from what is published.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.events.flags import EngineFlag
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Readings
from stream_blr.events.rows import Mask
from stream_blr.settings.schema import Settings


def is_out_of_tolerance(predictions: Predictions[Readings], settings: Settings) -> Mask:
    """Judge each prediction. One without an interval, or whose x lacks the feature `input.raw`, is not out."""
    name, tolerance, readings = settings.input.raw, settings.output.tolerance, predictions.steps
    if name is None or tolerance is None:
        return np.zeros(len(readings), np.bool_)
    raw = np.full(len(readings), math.nan)
    for layout, rows in readings.by_layout():
        if name in layout.names:
            raw[rows] = readings.x[:, layout.names.index(name)][rows]
    estimates, limits = predictions.estimates, settings.output.limits
    is_out: Mask = (raw < estimates.lower.clip(*limits) - tolerance) | (raw > estimates.upper.clip(*limits) + tolerance)
    return is_out


class Tolerance(Stage):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def process(self, batch: Batch) -> Iterator[Batch]:
        found = batch.predictions
        flags = found.estimates.flags | is_out_of_tolerance(found, self._settings) * int(EngineFlag.OUT_OF_TOLERANCE)
        yield replace(batch, predictions=replace(found, estimates=found.estimates._replace(flags=flags)))
