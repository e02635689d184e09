"""The steps that readings and references share: open, filter, name, and place in time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from stream_blr.errors import Unusable
from stream_blr.events.types import Decoded, Event, Message, Rejection, Source
from stream_blr.events.values import ValueSet, check_range, read_name, read_number
from stream_blr.formats.json import Document, Envelope, dump, getter
from stream_blr.formats.times import TimeError, TimeParser
from stream_blr.model.contract import LARGEST_VALUE
from stream_blr.settings.fields import SourceSettings

YEAR_9999 = 253370764800000  # in milliseconds


class Decoder(ABC):
    def __init__(self, settings: SourceSettings, section: str, name_field: str | None, default: str) -> None:
        self.envelope = Envelope(settings)
        self._settings = settings
        self._name_is_required = name_field is not None
        self._name_field = name_field or default
        self._get_name = getter(self._name_field)
        self._get_y = getter(settings.y)
        self._y_range = settings.ranges.get(settings.y) or settings.ranges.get("y")
        self._time_getters = [getter(field) for field in settings.time_fields]
        self._get_time = self._time_getters[0] if len(self._time_getters) == 1 else self._join_time_fields
        self._times = TimeParser(settings, section)
        self._where = [(getter(field), ValueSet(values)) for field, values in settings.where.items()]
        self._missing = ValueSet(settings.missing)

    def decode(self, messages: Iterable[Message], topic: str, partition: int, needs_key: bool = False) -> Decoded:
        """Never raises on a message's content."""
        events: list[Event] = []
        rejections: list[Rejection] = []
        filtered = 0
        for offset, key, value, timestamp in messages:
            try:
                content = self.envelope.open(value)
            except Unusable as problem:
                rejections.append(Rejection.of(problem, Source(topic, partition, offset), None, value))
                continue
            is_batch, before = type(content) is list, (len(events), len(rejections), filtered)
            for index, document in enumerate(content) if is_batch else ((0, content),):
                source, name = Source(topic, partition, offset, index), None
                # Keeping the whole batch with each of its events would multiply its size.
                original = self.envelope.seal(dump(document)) if is_batch else value or b""
                try:
                    if type(document) is not dict:
                        raise Unusable("invalid_json", "the event is not a JSON object")
                    if self._where and not all(get(document) in wanted for get, wanted in self._where):
                        filtered += 1
                        continue
                    name = self.name(document, key)
                    if needs_key and key is None:
                        raise Unusable("unkeyed", _UNKEYED)
                    if not self._add(events, document, name, self.time(document, timestamp), source, original):
                        filtered += 1
                except Unusable as problem:
                    rejections.append(Rejection.of(problem, source, name, original))
            try:
                if is_batch:
                    self._check_batch(events[before[0] :])
            except Unusable as problem:
                events[before[0] :], filtered = [], before[2]
                rejections[before[1] :] = [Rejection.of(problem, Source(topic, partition, offset), None, value)]
        return Decoded(events, rejections, filtered)

    def _check_batch(self, events: list[Event]) -> None:  # noqa: B027
        """Raises if these events of one message are unusable together."""

    @abstractmethod
    def _add(
        self, events: list[Event], document: Document, name: str, time: float, source: Source, original: bytes
    ) -> bool:
        """Append the document's events, and say whether there were any."""

    def name(self, document: Document, key: bytes | None) -> str:
        name = self._get_name(document)
        if type(name) is str and 0 < len(name) <= 64:  # no more than 256 bytes in any script
            return name
        if name is not None or self._name_is_required:
            return read_name(name, self._name_field)
        try:
            return read_name(key.decode(), "key") if key else "default"
        except UnicodeDecodeError:
            message = f"the key is not UTF-8, and there is no field {self._name_field!r} to use instead"
            raise Unusable("bad_value", message) from None

    def has_time(self, document: Document) -> bool:
        return self._get_time(document) is not None

    def time(self, document: Document, timestamp: int) -> float:
        value = self._get_time(document)
        try:
            if value is not None:
                return self._times.parse(value)
            if self._settings.time is None and 0 <= timestamp < YEAR_9999:
                return timestamp / 1000
        except TimeError as error:
            raise Unusable("bad_time", f"the field {' + '.join(self._settings.time_fields)!r} {error}") from None
        raise Unusable("missing_field", f"the field {' + '.join(self._settings.time_fields)!r} is missing")

    def _join_time_fields(self, document: Document) -> Any:
        parts = [get(document) for get in self._time_getters]
        return None if None in parts else " ".join(str(part) for part in parts if part != "")

    def _y(self, document: Document) -> float | None:
        y: float | None = self._get_y(document)
        if y is None:
            return None
        if type(y) is not float or not -LARGEST_VALUE <= y <= LARGEST_VALUE or y in self._missing.numbers:
            y = read_number(y, self._settings.y, self._missing, LARGEST_VALUE)
        if self._y_range and y is not None:
            check_range(y, self._settings.y, self._y_range)
        return y


_UNKEYED = (
    "the message has no key and the topic has several partitions, which would split the sensor's model: "
    "key it by sensor, or set input.repartition to true"
)
