"""Reads the long format, in which an event is a *tag*: the name of one quantity, and its value.

A tag is read as an event that has that value in the field of that name, so all the checks of whole events apply to it.
It becomes a row of `Readings` whose `quantity` is its name, with NaN for the numbers that it does not bring. The engine
makes readings of such rows.

- A tag of a quantity that the settings do not use is filtered.
- A number that is rejected still passes, as infinity. It spoils its reading, and ends the hold of the value before.
- An event without a name is a whole reading, if it has every feature.
- A key that names the tag is never taken for the sensor or the site.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_blr.errors import Unreadable, Unusable
from stream_blr.events.flags import Mark
from stream_blr.events.row_checks import RowChecks, absent
from stream_blr.events.rows import Mask, Objects
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import dump
from stream_blr.formats.wanted import FileSettings, quantities_of, section_of
from stream_blr.settings.fields import InputSettings

# On a topic, how much later than its stamp suggests a tag may arrive and still be part of its reading.
GRACE_SECONDS = 5.0

_ENDS_A_PREFIX = re.compile(rb"[^0-9A-Za-z]")


class Waited(NamedTuple):
    """So many more seconds have passed on a topic, and every tag that was sent by then has been handed over."""

    seconds: float


class EndOfInput(NamedTuple):
    """A file or a frame has ended."""

    may_go_on: bool  # whether a later one may bring what a reading still lacks


class TagReader:
    """Knows the tags of one channel."""

    def __init__(self, settings: FileSettings) -> None:
        assert settings.long
        self._settings, self._long = settings, settings.long
        self._quantities = {name: name for name in quantities_of(settings)}

    def quantities(self, fields: Fields) -> Objects:
        """Return each row's quantity, or None if it names none that is used."""
        names = fields.column(self._long.name)
        texts = names if set(map(type, names)) == {str} else map(str, names)
        return np.fromiter(map(self._quantities.get, texts), object, len(names))

    def keeps(self, fields: Fields) -> Mask:
        """Say for each row whether it may be of use. Those without a name may be whole events."""
        is_kept: Mask = self.quantities(fields).astype(np.bool_)
        if not is_kept.all():
            is_kept |= absent(fields.column(self._long.name))
        return is_kept

    def as_events(self, fields: Fields, quantities: Objects) -> Fields:
        """Return the same rows, with each one's value in the field that it names."""
        values = np.fromiter(fields.column(self._long.value), object, len(quantities))

        def column(field: str) -> list[Any]:
            own = fields.column(field)
            if field not in self._quantities:
                return own
            merged: list[Any] = np.where(quantities == field, values, np.fromiter(own, object, len(own))).tolist()
            return merged

        return fields._replace(column=column)

    def read_readings(
        self, checks: RowChecks, fields: Fields, read: Callable[[Fields], dict[str, Any]]
    ) -> dict[str, Any]:
        """Return the columns of `Readings`. `read` gives those of whole events, and lets any field be absent."""
        settings = self._settings
        assert isinstance(settings, InputSettings)
        quantities, was_open = self.quantities(fields), checks.is_open.copy()
        columns = read(self.as_events(fields, quantities))
        layouts, x, y = columns["layouts"], columns["x"], columns["y"]
        # What is left of a bad tag that tells of a service is a whole event, which makes no reading.
        quantities = np.where(columns["flags"] & int(Mark.NO_READING), np.array(None), quantities)
        is_tag = quantities.astype(np.bool_)

        for place, layout in enumerate(layouts):
            rows = np.flatnonzero(columns["layout"] == place)
            if settings.features is None and layout.shape != "number":
                message = f"the tag {settings.x!r} holds several features: send each as a tag, and list them in input.x"
                checks.reject(rows[is_tag[rows]], Unusable("bad_value", message))
                was_open[rows] = False

        if checks.problems:
            features = sorted((settings.features or {"": str(settings.x)}).items())
            is_spoilt = was_open & ~checks.is_open & (columns["layout"] >= 0)
            is_spoilt &= np.isin(quantities, [settings.y, *(field for _, field in features)])
            for at, (_, field) in enumerate(features if is_spoilt.any() else ()):
                x[is_spoilt, at] = np.where(quantities[is_spoilt] == field, math.inf, math.nan)
            y = np.where(is_spoilt, np.where(quantities == settings.y, math.inf, math.nan), y)
            checks.is_open |= is_spoilt
        return columns | {"y": y, "quantity": quantities}

    def check_whole_events(
        self, checks: RowChecks, fields: Fields, lacks_feature: Mask, serials: list[Any] | None
    ) -> None:
        """Reject the events without a name that lack what a reading needs."""
        names = fields.column(self._long.name)
        if None in names:
            is_whole = absent(names)
            checks.reject(np.flatnonzero(is_whole & lacks_feature), _missing(self._long.name))
            if serials and isinstance(self._settings, InputSettings):
                checks.reject(np.flatnonzero(is_whole & absent(serials)), _missing(str(self._settings.serial)))

    def keys_of_sensors(self, fields: Fields, keys: Sequence[bytes | None], rows: Sequence[int]) -> list[bytes | None]:
        """Return each row's key, given each message's, with a stand-in for a key of `rows` that names the tag.

        A key that is just the name counts as none. One that may also hold the sensor's is a problem, unless the
        settings say that there is only one sensor.
        """
        messages, names = fields.message.tolist(), fields.column(self._long.name)
        found = [keys[message] for message in messages]
        setting = "sensor" if isinstance(self._settings, InputSettings) else "site"
        problem = f"the key names the tag, and the event names no {setting}: set {section_of(self._settings)}.{setting}"
        in_doubt = Unreadable.because("missing_field", f"{problem} to its field, or to null if there is one", b"\xff")
        has_only_one = setting in self._settings.model_fields_set
        for row in rows:
            key, name = found[row], names[row]
            if not key or name is None:
                continue
            name = str(name).encode(errors="replace")
            if key == name:
                found[row] = None
            elif _is_path_to(key, name) or self._is_transformed_away(key, fields.messages[messages[row]]):
                found[row] = None if has_only_one else in_doubt
        return found

    def _is_transformed_away(self, key: bytes, message: bytes | None) -> bool:
        """Say whether the key is a text in the message, of which the transform may have made the tag's name."""
        return bool(self._settings.transform and dump(key.decode(errors="replace")) in (message or b""))


def _is_path_to(key: bytes, name: bytes) -> bool:
    """Say whether a key ends in a tag's name, as `plant/s17/flow` does."""
    return key.endswith(name) and bool(_ENDS_A_PREFIX.match(key, len(key) - len(name) - 1))


def _missing(field: str) -> Unusable:
    return Unusable("missing_field", f"the field {field!r} is missing")
