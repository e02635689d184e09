"""Flags each y that is scored but not learned: one that an imported calibration holds, or that a backtest hides."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.engine.stage import Stage
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.events.flags import ONLY_PREDICTED, EngineFlag
from stream_blr.events.readings import Pairs, Readings
from stream_blr.events.rows import Mask
from stream_blr.model.contract import Floats

SomeSteps = TypeVar("SomeSteps", Readings, Pairs)

# Says, for each time, whether a backtest hides the reference. It is given the times in the order of their events.
Hider = Callable[[Floats], Mask]


class Withholding(Stage):
    def __init__(self, calibrations: Calibrations, hider: Hider | None) -> None:
        self._calibrations, self._hider = calibrations, hider

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings, pairs = batch.readings, batch.pairs
        is_hidden = np.zeros(len(readings) + len(pairs), np.bool_)
        if self._hider:
            order = np.argsort(np.append(readings.position, pairs.position), kind="stable")
            # The hider's cycle starts at the first time that it is given, which must not be a query's.
            order = order[~np.append(readings.flagged(ONLY_PREDICTED), pairs.flagged(ONLY_PREDICTED))[order]]
            if len(order):
                is_hidden[order] = self._hider(np.append(readings.time, pairs.time)[order])
        yield replace(
            batch,
            readings=self._flagged(readings, is_hidden[: len(readings)]),
            pairs=self._flagged(pairs, is_hidden[len(readings) :]),
        )

    def _flagged(self, steps: SomeSteps, is_hidden: Mask) -> SomeSteps:
        is_offered = steps.teaches
        if not is_offered.any():
            return steps
        is_imported = np.zeros(len(steps), np.bool_)
        for layout, rows in steps.by_layout():
            learned_until = self._calibrations.cohorts[layout].learned_until
            is_imported[rows] = steps.time[rows] <= learned_until[steps.state_row[rows]]
        if is_imported.any():
            steps = steps.with_flag(EngineFlag.ALREADY_LEARNED, is_offered & is_imported)
        return steps.with_flag(EngineFlag.HIDDEN, is_offered & is_hidden) if is_hidden.any() else steps
