"""Finds the readings that repeat any earlier one of a file, or of all the frames that a `Calibrator` has been given.

The engine remembers only a sensor's last few readings, and two downloads may overlap by weeks. A repeat has the same
sensor, channel, stamp, x and y. A row without a time of its own is never a repeat, nor is one that is only
predicted. Each distinct row takes 8 bytes.
"""

import numpy as np

from stream_blr.events.fingerprints import Fingerprints, fingerprints, mixed_with, name_hashes
from stream_blr.events.flags import OFF_THE_RECORD, EngineFlag
from stream_blr.events.readings import Readings
from stream_blr.events.rows import Mask, distinct


class SeenReadings:
    def __init__(self) -> None:
        # Each array is sorted, and over twice as long as the next. So they are few, and a row is merged log n times.
        self._arrays: list[Fingerprints] = []

    def with_repeats_flagged(self, readings: Readings) -> Readings:
        """Remember the readings, and return them with DUPLICATE on those that have been seen before."""
        is_repeat = self.add(readings)
        return readings.with_flag(EngineFlag.DUPLICATE, is_repeat) if is_repeat.any() else readings

    def add(self, readings: Readings) -> Mask:
        """Remember the readings, and say which of them repeat an earlier one, be it among these."""
        is_repeat = readings.is_stamped & ~readings.flagged(OFF_THE_RECORD)
        stamped_rows = np.flatnonzero(is_repeat)
        if not len(stamped_rows):
            return is_repeat
        prints, firsts = np.unique(_whose_and_what(readings)[stamped_rows], return_index=True)
        is_new = ~self._has(prints)
        is_repeat[stamped_rows[firsts[is_new]]] = False
        if is_new.any():
            self._keep(prints[is_new])
        return is_repeat

    def _has(self, prints: Fingerprints) -> Mask:
        is_known = np.zeros(len(prints), np.bool_)
        for array in self._arrays:
            is_known |= array.take(array.searchsorted(prints), mode="clip") == prints
        return is_known

    def _keep(self, prints: Fingerprints) -> None:
        """Add fingerprints that are new and sorted."""
        while self._arrays and len(self._arrays[-1]) <= 2 * len(prints):
            prints = np.concatenate([self._arrays.pop(), prints])
            prints.sort(kind="stable")  # This kind merges two sorted halves in linear time.
        self._arrays.append(prints)


def _whose_and_what(readings: Readings) -> Fingerprints:
    """Return fingerprints that also stand for each reading's sensor and channel."""
    prints = mixed_with(fingerprints(readings), name_hashes(readings.sensors))
    if readings.channel[0]:  # Either all readings have a channel, or none has.
        prints = mixed_with(prints, name_hashes(distinct(readings.channel.tolist())))
    return prints
