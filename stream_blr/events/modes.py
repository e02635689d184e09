"""Turns the values of the field `input.mode.field` into the flags that tell the stages what each reading is."""

from typing import Any

import numpy as np

from stream_blr.events.flags import EngineFlag, Mark
from stream_blr.formats.matching import ValueSet
from stream_blr.model.contract import Integers
from stream_blr.settings.fields import ModeSettings

FLAG_BY_MODE = {
    "check": int(Mark.CHECK),
    "maintenance": int(EngineFlag.MAINTENANCE),
    "query": int(EngineFlag.QUERY),
    "serviced": int(Mark.SERVICED),
}


class Modes:
    def __init__(self, settings: ModeSettings) -> None:
        self.field = settings.field
        self._values_by_flag = {
            FLAG_BY_MODE[mode]: ValueSet(values) for mode, values in settings.values_by_mode.items() if values
        }

    def flags(self, values: list[Any]) -> Integers:
        """Return the flags for each value of the field. They are 0 for a plain measurement."""
        flags = np.zeros(len(values), np.int64)
        for flag, listed in self._values_by_flag.items():
            flags[listed.matches(values)] |= flag
        return flags
