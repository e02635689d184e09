"""Lays out one channel's quantities as the kernel's columns, and converts between those and rows of `Readings`.

The features come first, then y, and then the fields that hold text. Text is kept as its number in a `Vocabulary`, and a
mode as its flags. Text that comes as a tag stands until it changes, and so does a serial, a family or a site. A mode or
a carried value that comes as a field of a message is for that message's reading alone.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from stream_blr.events.flags import OFF_THE_RECORD, EngineFlag, Mark
from stream_blr.events.readings import Layout, Readings
from stream_blr.events.rows import Mask, Objects, distinct
from stream_blr.formats.json import dump
from stream_blr.formats.times import to_iso
from stream_blr.model.contract import Floats, Integers
from stream_blr.model.tag_windows.layout import (
    AWAITED,
    EMPTY,
    NONE,
    PRESUMED,
    UNAWAITED,
    WINDOW,
    Closed,
    Records,
    Rules,
    Tags,
)
from stream_blr.settings.schema import Settings

_NEVER_HELD = -1.0
_ROUNDING_SECONDS = 1e-6  # Stamps that are exactly `within` apart may be a little further as floats.
_LASTING_MODES = int(OFF_THE_RECORD) | int(Mark.CHECK)  # A service is an event, after which the sensor measures.
_KEPT_APART = int(EngineFlag.DUPLICATE) | int(Mark.IN_ORDER)  # A window has fields of its own for these flags.


class Vocabulary:
    """Gives each text a number."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str, int] = {}

    def numbers(self, texts: Sequence[str | None]) -> Floats:
        """Return the number of each text, or NaN for None."""
        for text in dict.fromkeys(texts):
            if text is not None and text not in self._numbers:
                self._numbers[text] = len(self.texts)
                self.texts.append(text)
        return np.fromiter(map(self._numbers.get, texts, repeat(math.nan)), np.float64, len(texts))  # type: ignore[arg-type]

    def spelt(self, numbers: Floats | Integers) -> Objects:
        """Return the text of each number, or None for one that is not finite."""
        used, places = np.unique(np.where(np.isfinite(numbers), numbers, -1).astype(np.int64), return_inverse=True)
        return np.array([self.texts[number] if number >= 0 else None for number in used.tolist()], object)[places]


class Columns:
    def __init__(self, settings: Settings) -> None:
        source = self._source = settings.input
        assert source.long
        features = dict(sorted((source.features or {str(source.x): str(source.x)}).items()))
        self.layout = Layout("object" if source.features else "number", tuple(features))
        labels = {"serial": source.serial, "family": source.family, "site": source.site}
        # Each column's use and its field. A record names its columns so, and outlasts a change of the settings.
        self.names = [*(("x", field) for field in features.values()), ("y", source.y)]
        self.names += [(label, field) for label, field in labels.items() if field]
        self.names += [(use, field) for field in source.carry for use in ("carried tag", "carried field")]
        self.names += [("mode", source.mode.field)] if source.mode else []

        uses = np.array([use for use, _ in self.names])
        self.is_text = ~np.isin(uses, ["x", "y", "mode"])
        holds = np.where(np.isin(uses, ["y", "carried field"]), _NEVER_HELD, math.inf)
        holds[uses == "x"] = [source.hold_of(name) or _NEVER_HELD for name in features]
        self.rules = Rules(
            within=source.long.within and source.long.within + _ROUNDING_SECONDS,
            holds=holds,
            is_required=np.isin(uses, ["x", "serial"]),
            y_column=len(features),
            mode_column=len(uses) - 1 if source.mode else NONE,
            only_predicted=int(OFF_THE_RECORD),
            serviced=int(Mark.SERVICED),
            has_aside=bool(source.mode and (source.mode.maintenance or source.mode.query)),
        )
        # What a new sensor's windows wait for. Any tag is awaited too, once the sensor has sent it.
        self.awaited = np.where(self.rules.is_required, AWAITED, PRESUMED).astype(np.uint8)
        self.awaited[uses == "carried field"] = UNAWAITED
        brings_y = settings.reference is None or "y" in source.model_fields_set
        self.awaited[len(features)] = AWAITED if brings_y else UNAWAITED
        self.has_maintenance = bool(source.mode and source.mode.maintenance)
        self._own_columns = {field: column for column, (_, field) in reversed(list(enumerate(self.names)))}

    def as_tags(self, readings: Readings, rows: Integers, words: Vocabulary) -> Tags:
        """Turn the decoder's tags into the kernel's. `rows` are those of their sensors."""
        quantities, places = distinct(readings.quantity.tolist())
        own_columns = np.array([self._own_columns[each] for each in quantities], np.int64)[places]
        values = np.full((len(readings), len(self.names)), np.nan)
        marks = readings.flags & ~_KEPT_APART
        for column, (use, field) in enumerate(self.names):
            is_own = own_columns == self._own_columns[field]
            values[:, column] = self._values_of(readings, column, words)
            if use == "carried field":
                values[is_own, column] = np.nan
            elif use in ("carried tag", "mode"):
                values[~is_own, column] = np.nan
            if use == "mode":
                marks = np.where(is_own, marks & ~_LASTING_MODES, marks)
            if use != "carried field":
                values[is_own & np.isnan(values[:, column]), column] = EMPTY

        heads = np.zeros(len(readings), WINDOW)
        for name in ("time", "stamp", "partition", "offset", "index", "is_stamped"):
            heads[name] = getattr(readings, name)
        heads["last"], heads["marks"], heads["topic"] = readings.time, marks, words.numbers(readings.topic.tolist())
        heads["is_aside"] = marks & int(OFF_THE_RECORD) != 0
        heads["is_in_order"] = readings.flagged(Mark.IN_ORDER)
        heads["has_numbers"] = own_columns <= self.rules.y_column
        heads["has_news"] = ~readings.flagged(EngineFlag.DUPLICATE)
        return Tags(heads, rows + heads["is_aside"], own_columns, values, np.zeros(len(readings), np.bool_))

    def _values_of(self, readings: Readings, column: int, words: Vocabulary) -> Floats | Integers:
        use, field = self.names[column]
        if use == "x":
            return readings.x[:, column]
        if use == "y":
            return readings.y
        if use == "mode":
            return readings.flags & _LASTING_MODES
        if use.startswith("carried"):
            return words.numbers([each and each.get(field) for each in readings.carried.tolist()])
        return words.numbers(getattr(readings, use).tolist())

    def fit(self, readings: Readings) -> Mask:
        """Say which tags are of a quantity and a layout that the settings have. Routed ones may be older than those."""
        is_known = np.fromiter(map(self._own_columns.__contains__, readings.quantity), np.bool_, len(readings))
        is_known &= np.array([layout == self.layout for layout in readings.layouts])[readings.layout]
        return is_known

    def as_readings(self, closed: Closed, words: Vocabulary, **given: Any) -> Readings:
        """Make a row of each closed window, usable or not. `given` has the columns that the windows lack."""
        windows, values, y_column = closed.windows, closed.values, self.rules.y_column
        is_revised = windows["was_sent"] & windows["has_news"]
        has_y = np.isfinite(values[:, y_column]) & ~(is_revised & windows["was_y_sent"])
        flags = windows["marks"] | is_revised * int(Mark.REVISED) | ~windows["has_news"] * int(EngineFlag.DUPLICATE)
        texts = {name: words.spelt(values[:, at]) for at, name in enumerate(self.names) if self.is_text[at]}
        labels = {use: column for (use, _), column in texts.items() if not use.startswith("carried")}
        return Readings.of(
            len(windows),
            layouts=[self.layout],
            x=np.ascontiguousarray(values[:, :y_column]),
            y=np.where(has_y, values[:, y_column], np.nan),
            flags=flags,
            topic=words.spelt(windows["topic"]),
            carried=self._carried(texts) if self._source.carry else None,
            original=partial(self._as_event, given["sensor"], windows, values),
            original_row=np.arange(len(windows)),
            **{name: windows[name] for name in ("time", "stamp", "partition", "offset", "index", "is_stamped")},
            **labels,
            **given,
        )

    def are_lapses(self, closed: Closed) -> Mask:
        """Say which windows, outside maintenance and queries, have a feature whose last value is bad or too old."""
        features, modes = slice(self.rules.y_column), closed.windows["marks"]
        is_bad = ~np.isfinite(closed.values[:, features]) & ~np.isnan(closed.stamps[:, features])
        if self.rules.mode_column != NONE:
            standing = closed.values[:, self.rules.mode_column]
            modes = modes | np.where(np.isfinite(standing), standing, 0).astype(np.int64)
        is_lapse: Mask = is_bad.any(axis=1) & closed.windows["has_numbers"] & (modes & int(OFF_THE_RECORD) == 0)
        return is_lapse

    def _carried(self, texts: dict[tuple[str, str], Objects]) -> Objects:
        """Rows that carry the same share one dict."""
        fields, columns = self._source.carry, []
        for field in fields:
            own = texts["carried field", field]
            columns.append(np.where(np.equal(own, None), texts["carried tag", field], own).tolist())  # type: ignore[call-overload]
        combinations, places = distinct(list(zip(*columns, strict=True)))
        dicts = (dict(zip(fields, each, strict=True)) for each in combinations)
        return np.fromiter(dicts, object, len(combinations))[places]

    def _as_event(self, sensors: Objects, windows: Records, values: Floats, row: int) -> bytes:
        """Spell a window's numbers as one message, for a rejection to show."""
        named = zip(self.names[: self.rules.y_column + 1], values[row].tolist(), strict=False)
        numbers = {field: value for (_, field), value in named if math.isfinite(value)}
        return dump({"sensor": sensors[row], "time": to_iso(windows["stamp"][row]), **numbers})
