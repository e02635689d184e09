"""Finds settings that only just miss a sample's readings: a mode in another case, or tags a few seconds apart."""

import json
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from stream_blr.events.readings import Readings
from stream_blr.formats.envelope import TRANSFORMED
from stream_blr.settings.fields import InputSettings

_A_FEW_SECONDS = 10


def modes_in_another_case(rows: Readings, source: InputSettings) -> Iterator[str]:
    """Warn of each listed value of `input.mode` that no event has, while some have it in another case."""
    if source.mode is None:
        return
    field, seen = source.mode.field, set[str]()
    for original, quantity in zip(rows.originals(), rows.quantity, strict=True):
        value = _field_of(original, source.long.value if source.long and quantity == field else field)
        if isinstance(value, str):
            seen.add(value.strip())
    by_folded = {value.casefold(): value for value in sorted(seen)}
    for mode, values in source.mode.values_by_mode.items():
        for value in map(str.strip, values):
            if value not in seen and (other := by_folded.get(value.casefold())):
                yield f"warning: input.mode.{mode} lists {value!r}, but the events have {other!r}, and case matters"


def _field_of(original: bytes, field: str) -> object:
    """Return a field of an event, whose name may be a dotted path. A table's column may be in another case."""

    def member(holder: object, name: str) -> object:
        members = holder.items() if isinstance(holder, dict) else ()
        return next((value for key, value in members if key.strip().casefold() == name.casefold()), None)

    try:
        event: object = json.loads(original)
    except (ValueError, RecursionError):
        return None
    event = member(event, TRANSFORMED) or event
    return member(event, field) or reduce(member, field.split("."), event)


def tags_just_apart(rows: Readings, source: InputSettings) -> Iterator[str]:
    """Suggest a wider `input.long.within` if the tags of most readings come within a few seconds, but not within it."""
    if source.long is None or not source.features:
        return
    spreads = []
    for sensor in rows.sensors.values:
        own = rows[rows.sensor == sensor]
        times = [np.sort(own.time[own.quantity == field]) for field in source.features.values()]
        if len(rarest := min(times, key=len)):
            nearest = []
            for each in times:
                midpoints = (each[:-1] + each[1:]) / 2
                nearest.append(each[midpoints.searchsorted(rarest)])
            spreads += np.ptp(nearest, axis=0).tolist()
    close = [spread for spread in spreads if spread <= _A_FEW_SECONDS]
    if 2 * len(close) > len(spreads) and max(close) > source.long.within:
        seconds = math.ceil(max(close))
        yield f"warning: most readings lack a tag that came within {seconds} s: set input.long.within: {seconds}s"
