"""Notes each calibration's family and site, by which the fleet prior groups sensors and `retract --site` finds them.

The family is the latest that the sensor has named. The site is that of its latest learned pair, or else the first
that it named. This stage is there only with `input.family` or `input.site`.
"""

from collections.abc import Iterator

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.events.flags import ONLY_PREDICTED
from stream_blr.events.readings import Steps
from stream_blr.events.rows import Mask, Objects


def _last_given(sensors: Objects, labels: Objects) -> dict[str, str]:
    """Return each sensor's last label, leaving out blank ones."""
    is_given = labels.astype(np.bool_)
    return dict(zip(sensors[is_given].tolist(), labels[is_given].tolist(), strict=True))


class Labelling(Stage):
    def __init__(self, calibrations: Calibrations) -> None:
        self._calibrations = calibrations

    def process(self, batch: Batch) -> Iterator[Batch]:
        both = batch.predictions, batch.pair_predictions
        order = np.argsort(np.concatenate([found.steps.position for found in both]), kind="stable")
        order = order[np.concatenate([self._is_own(found.steps) for found in both])[order]]
        sensors = np.concatenate([found.steps.sensor for found in both])[order]
        families = np.concatenate([found.steps.family for found in both])[order]
        sites = np.concatenate([found.steps.site for found in both])[order]
        is_learned = np.concatenate([found.is_learned for found in both])[order]

        calibrations = self._calibrations
        for sensor, family in _last_given(sensors, families).items():
            if calibrations[sensor].family != family:
                calibrations.edit(sensor).family = family
        for sensor, first_site in _last_given(sensors[::-1], sites[::-1]).items():
            if calibrations[sensor].site is None:
                calibrations.edit(sensor).site = first_site
        for sensor, site in _last_given(sensors[is_learned], sites[is_learned]).items():
            if calibrations[sensor].site != site:
                calibrations.edit(sensor).site = site
        yield batch

    def _is_own(self, steps: Steps) -> Mask:
        """Say which steps speak for their sensor's calibration. One that used a prior may be from another unit."""
        is_own = np.zeros(len(steps), np.bool_)
        for layout, rows in steps.by_layout():
            is_own[rows] = self._calibrations.cohorts[layout].is_owned[steps.state_row[rows]]
        return is_own & ~steps.flagged(ONLY_PREDICTED)
