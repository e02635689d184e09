"""Turns the values of the field `input.mode.field` into the flags that tell the stages what each reading is."""

from typing import Any

import numpy as np

from stream_blr.events.flags import EngineFlag, Mark
from stream_blr.formats.matching import ValueSet
from stream_blr.model.contract import Integers
from stream_blr.settings.fields import ModeSettings


class Modes:
    def __init__(self, settings: ModeSettings) -> None:
        self._values_by_flag = {
            int(Mark.CHECK): ValueSet(settings.check),
            int(Mark.SERVICED): ValueSet(settings.serviced),
            int(EngineFlag.MAINTENANCE): ValueSet(settings.maintenance),
            int(EngineFlag.QUERY): ValueSet(settings.query),
        }

    def flags(self, values: list[Any]) -> Integers:
        """Return the flags for each value of the field. They are 0 for a plain measurement."""
        flags = np.zeros(len(values), np.int64)
        for flag, listed in self._values_by_flag.items():
            flags[np.array([value in listed for value in values], np.bool_)] |= flag
        return flags
