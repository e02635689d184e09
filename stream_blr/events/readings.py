"""Documents to readings."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice, repeat
from operator import itemgetter
from typing import Any

from stream_blr.errors import Unusable
from stream_blr.events import columns
from stream_blr.events.decoder import YEAR_9999, Decoder
from stream_blr.events.types import MAX_NAME_BYTES, Decoded, Event, Layout, Message, Reading, Source, list_names
from stream_blr.events.values import check_range, read_name, read_number
from stream_blr.formats.json import Document, getter
from stream_blr.model.contract import LARGEST_VALUE
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.settings.schema import Settings

_REMEMBERED_LAYOUTS = 256
# A message is checkpointed whole, and a sensor's state grows with the square of its features.
_HEAVIEST_BATCH = 1_000_000
# One odd message sends its whole run the slow way, and a very short run does not repay the shortcut.
_SHORTEST_RUN, _LONGEST_RUN = 32, 500


class ReadingDecoder(Decoder):
    def __init__(self, settings: Settings) -> None:
        fields, model = settings.input, settings.model
        super().__init__(fields, "input", fields.sensor, "sensor")
        self._kind = model.kind
        self._degree, self._products = model.degree, len(model.products)
        # Powers and products must stay within what a model takes.
        self._limit = LARGEST_VALUE ** (1 / max([model.degree, *map(len, model.products)]))
        self._serial_field = fields.serial
        self._get_serial = getter(fields.serial or "")
        self._fields = fields.features or {}
        self._x_field = fields.x if isinstance(fields.x, str) else ""
        self._ranges = {name: bounds for name, bounds in fields.ranges.items() if name not in (fields.y, "y")}
        self._get_x = getter(self._x_field)
        self._named_layout = Layout("object", tuple(sorted(self._fields)))
        self._named_getters = [getter(self._fields[name]) for name in self._named_layout.names]
        self._number_layout = Layout("number", (self._x_field,))
        self._list_layout = lru_cache(_REMEMBERED_LAYOUTS)(self._new_list_layout)
        self._object_layout = lru_cache(_REMEMBERED_LAYOUTS)(self._new_object_layout)
        self._is_plain = not (fields.where or fields.ranges or fields.base64 or fields.batch or fields.serial)

    def decode(self, messages: Iterable[Message], topic: str, partition: int, needs_key: bool = False) -> Decoded:
        parts, remaining = [], iter(messages)
        while run := list(islice(remaining, _LONGEST_RUN)):
            try:
                columns.require(self._is_plain and len(run) >= _SHORTEST_RUN)
                parts.append(Decoded(self._decode_ordinary(run, topic, partition, needs_key), [], 0))
            except (ValueError, KeyError, Unusable):
                parts.append(super().decode(run, topic, partition, needs_key))
        return Decoded.joined(parts)

    def _decode_ordinary(self, run: list[Message], topic: str, partition: int, needs_key: bool) -> list[Event]:
        offsets, keys, values, timestamps = zip(*run, strict=True)
        columns.require(not needs_key or None not in keys)
        documents = columns.documents(values)
        sensors = list(map(self._get_name, documents))
        sensors = list(map(self.name, documents, keys)) if None in sensors else columns.names(sensors)
        times = list(map(self._get_time, documents))
        if self._settings.time is None and columns.kinds(times) == {type(None)}:
            columns.require(min(timestamps) >= 0 and max(timestamps) < YEAR_9999)
            times = [timestamp / 1000 for timestamp in timestamps]
        else:
            times = self._times.parse_many(times)
        layout, features = self._feature_columns(documents)
        markers = self._missing.numbers
        rows = zip(*(columns.numbers(column, self._limit, markers) for column in features), strict=True)
        ys = columns.numbers(list(map(self._get_y, documents)), LARGEST_VALUE, markers, optional=True)
        sources = map(Source, repeat(topic), repeat(partition), offsets)
        return list(map(Reading, sensors, times, repeat(layout), rows, ys, repeat(None), sources, values))

    def _feature_columns(self, documents: list[Document]) -> tuple[Layout, list[list[Any]]]:
        if self._named_getters:
            return self._named_layout, [list(map(get, documents)) for get in self._named_getters]
        xs = list(map(self._get_x, documents))
        if (kinds := columns.kinds(xs)) not in ({dict}, {list}):
            return self._number_layout, [xs]
        columns.require(len(set(map(len, xs))) == 1)
        layout = self._object_layout(tuple(xs[0]))[0] if kinds == {dict} else self._list_layout(len(xs[0]))
        columns.require(len(layout.names) == len(xs[0]))
        places = layout.names if kinds == {dict} else range(len(layout.names))
        return layout, [list(map(itemgetter(place), xs)) for place in places]

    def _add(
        self, events: list[Event], document: Document, name: str, time: float, source: Source, original: bytes
    ) -> bool:
        values: Sequence[Any]
        if self._named_getters:
            layout, values = self._named_layout, [get(document) for get in self._named_getters]
        elif type(x := self._get_x(document)) is dict:
            layout, pick = self._object_layout(tuple(x))
            values = pick(x)
        elif type(x) is list:
            layout, values = self._list_layout(len(x)), x
        else:
            layout, values = self._number_layout, (x,)
        limit, markers = self._limit, self._missing.numbers
        for value in values:
            if type(value) is not float or not -limit <= value <= limit or value in markers:
                values = self._convert(layout, values)
                break
        if self._ranges:
            self._check_ranges(layout, values)
        serial = self._serial_field and read_name(self._get_serial(document), self._serial_field)
        events.append(Reading(name, time, layout, tuple(values), self._y(document), serial, source, original))
        return True

    def _check_batch(self, events: list[Event]) -> None:
        widths = {each.sensor: len(each.values) for each in events if isinstance(each, Reading) and each.y is not None}
        if sum((width * self._degree + self._products) ** 2 for width in widths.values()) > _HEAVIEST_BATCH:
            raise Unusable("too_large", "the batch would change more state than one checkpoint can hold: split it")

    def _convert(self, layout: Layout, values: Sequence[Any]) -> list[float]:
        numbers = []
        limit, markers = self._limit, self._missing.numbers
        for name, value in zip(layout.names, values, strict=True):
            if type(value) not in (float, int) or not -limit <= value <= limit or value in markers:
                field = self._field(layout, name)
                if (value := read_number(value, field, self._missing, limit)) is None:
                    raise Unusable("missing_field", f"the field {field!r} is missing")
            numbers.append(float(value))
        return numbers

    def _field(self, layout: Layout, name: str) -> str:
        return self._fields.get(name) or (f"{self._x_field}.{name}" if layout.shape == "object" else name)

    def _check_ranges(self, layout: Layout, values: Sequence[float]) -> None:
        unused = set(self._ranges)
        for name, value in zip(layout.names, values, strict=True):
            field = self._field(layout, name)
            for key in unused & {name, field}:
                check_range(value, field, self._ranges[key])
            unused -= {name, field}
        if unused:
            raise Unusable("unknown_feature", f"input.ranges names {min(unused)!r}, which this event lacks")

    def _check_count(self, count: int) -> None:
        if count == 0:
            raise Unusable("missing_field", f"the field {self._x_field!r} holds no features")
        if count > (most := MAX_FEATURES[self._kind]):
            message = f"the field {self._x_field!r} has {count} features, and the {self._kind} model takes {most}"
            raise Unusable("too_many_features", message)

    def _new_list_layout(self, count: int) -> Layout:
        self._check_count(count)
        return Layout("list", list_names(self._x_field, count))

    def _new_object_layout(self, keys: tuple[str, ...]) -> tuple[Layout, Callable[[Document], Sequence[Any]]]:
        # Where y sits among the features, it must not be used to predict itself.
        names = tuple(sorted(key for key in keys if f"{self._x_field}.{key}" != self._settings.y))
        self._check_count(len(names))
        if any(len(name.encode()) > MAX_NAME_BYTES for name in names):
            message = f"a feature's name in {self._x_field!r} is longer than {MAX_NAME_BYTES} bytes"
            raise Unusable("name_too_long", message)
        return Layout("object", names), itemgetter(*names) if len(names) > 1 else lambda x: (x[names[0]],)
