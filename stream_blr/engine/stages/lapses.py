"""Takes the lapses out of the predictions, so that only the period means see them from here on.

A *lapse* is what is left of a reading that was rejected for a bad x: a row with its sensor and its time. It ends the
time for which the reading before it stands. The clock judges it and repeats of it are found, as for any reading, and
it gets a row without a value in its period. To the calibration it is like a query, whose estimate nobody sees.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.events.flags import Mark

# What stands for a lapse among stored values, which must be finite. No reading's value or term is that large.
LAPSED = float(np.finfo(np.float64).max)


class SettingLapsesApart(Stage):
    def process(self, batch: Batch) -> Iterator[Batch]:
        found = batch.predictions
        if (is_lapse := found.flagged(Mark.LAPSE)).any():
            batch.notes.lapses.append(found.steps[is_lapse].without_originals())
            batch = replace(batch, predictions=found[~is_lapse])
        yield batch
