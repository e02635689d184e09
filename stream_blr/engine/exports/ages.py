"""Gives described calibrations their ages. These go by event time, so last year's data is not all a year old."""

from collections.abc import Iterable, Mapping

import numpy as np

from stream_blr.engine.copies import restore_copies
from stream_blr.engine.exports.shape import Calibration
from stream_blr.engine.visits import fleet_now, gather_numbers
from stream_blr.settings.schema import Settings


def add_ages_and_units(
    calibrations: list[Calibration], partitions: Iterable[Mapping[bytes, bytes]], settings: Settings
) -> None:
    """Fill in what is not stored: each calibration's unit, and the time since its last pair.

    That time runs to the fleet's now, or to the sensor's own last reading if that is later.
    """
    present: dict[tuple[str | None, str], float] = {}
    for channel, snapshots in restore_copies(partitions, settings, forecasts=False).snapshots.items():
        names, numbers = gather_numbers(snapshots)
        times = np.fmax(fleet_now(numbers), numbers["last_reading"]).tolist()
        present |= {(channel, name): time for name, time in zip(names, times, strict=True)}
    for calibration in calibrations:
        calibration.unit = settings.unit(calibration.channel)
        if calibration.last_learned and (now := present.get((calibration.channel, calibration.sensor))) is not None:
            calibration.reference_age_seconds = max(round(now - calibration.last_learned.timestamp(), 6), 0.0)
