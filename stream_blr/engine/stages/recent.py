"""Notes when each calibrated sensor reports, and whether it is within the tolerance. `model/recent.py` has the rules.

The numbers are stored with the sensor's activity, which every reading changes anyway.
"""

from collections.abc import Iterator

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.tolerance import is_out_of_tolerance
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.events.flags import UNPLACED, Mark
from stream_blr.model.contract import Flag
from stream_blr.model.recent import IS_OFF, IS_SPIKE, PUTS_CLOCK_RIGHT, note_readings
from stream_blr.settings.schema import Settings


class NotingRecent(Stage):
    def __init__(self, settings: Settings, calibrations: Calibrations) -> None:
        self._settings, self._calibrations = settings, calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        found, readings = batch.predictions, batch.predictions.steps
        counts = ~found.flagged(UNPLACED)
        marks = IS_OFF * is_out_of_tolerance(found, self._settings) | IS_SPIKE * found.flagged(Flag.IMPLAUSIBLE)
        marks |= PUTS_CLOCK_RIGHT * found.flagged(Mark.CLOCK_PUT_RIGHT)
        for layout, rows in readings.by_layout():
            cohort = self._calibrations.cohorts[layout]
            places = np.flatnonzero(counts[rows] & cohort.is_owned[readings.state_row[rows]])
            own, design = rows[places], np.zeros((len(places), 0))
            if cohort.keeps_samples:
                # Selecting readings copies every column, which costs far more than selecting rows of their design.
                of_layout = readings if len(rows) == len(readings) else readings[rows]
                design = cohort.regression.design(of_layout).take(places, axis=0)
            note_readings(cohort.recent, readings.state_row[own], readings.time[own], marks[own], design)
        yield batch
