"""Turns fields into a table of checked events. These are the steps that readings and references share.

Each event ends up in one of three ways: as a row of the table, as a rejection, or counted as filtered. Nothing that a
message holds makes a decoder raise. With channels, an event's name and time are checked once, and then each channel
reads its own fields, so a bad value rejects the event only in the channel that uses it.

`reading_decoder.py` and `reference_decoder.py` add the columns of their own kinds of event.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from stream_blr.errors import Unreadable, Unusable
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.readings import Received, Source
from stream_blr.events.rejections import Rejection
from stream_blr.events.row_checks import RowChecks, absent
from stream_blr.events.rows import Mask, distinct
from stream_blr.events.tags import TagReader
from stream_blr.events.values import read_name
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.fields import Fields
from stream_blr.formats.matching import ValueSet, Where
from stream_blr.formats.time_parts import spell_part
from stream_blr.formats.times import TimeError, TimeParser
from stream_blr.formats.wanted import FileSettings, fields_of, section_of, series_field
from stream_blr.model.contract import LARGEST_VALUE, Floats, Integers

SomeRows = TypeVar("SomeRows", bound=Received)
# The key is what a rejection shows as its channel: None for the checks that channels share, or UNSET without channels.
_ChecksByChannel = dict[str | UnsetType | None, RowChecks]

_YEAR_9999 = 253370764800000  # in milliseconds
_UNKEYED = Unusable(
    "unkeyed",
    "the message has no key and the topic has several partitions, which would split the sensor's model: "
    "key it by sensor, or set input.repartition to true",
)
_KEYED_BY_TAG = Unusable(
    "unkeyed",
    "the key is the tag's name and the topic has several partitions, which would split the sensor's readings: "
    "key it by sensor, or set input.repartition to true",
)


class Origin(NamedTuple):
    """What the transport knows of each message."""

    topic: str
    partition: int
    offsets: Integers
    timestamps: Integers  # in milliseconds
    keys: Sequence[bytes | None] | None = None
    needs_key: bool = False  # whether a message without a key is rejected

    @classmethod
    def of_rows(cls, name: str, first: int, count: int, earlier_rows: int = 0) -> "Origin":
        """Make the origin of some rows of a file or frame.

        A row's timestamp is its number, in seconds. It counts on from the `earlier_rows` that a stored state has seen.
        """
        offsets = np.arange(first, first + count)
        return cls(name, 0, offsets, 1000 * (earlier_rows + offsets))


class Decoded(NamedTuple, Generic[SomeRows]):
    """What has become of a run of events."""

    rows: SomeRows
    rejections: list[Rejection]
    filtered: int

    @classmethod
    def joined(cls, table: type[SomeRows], parts: list["Decoded[SomeRows]"]) -> "Decoded[SomeRows]":
        """Put the results of several runs one after another."""
        rejections = [rejection for part in parts for rejection in part.rejections]
        return cls(table.joined(part.rows for part in parts), rejections, sum(part.filtered for part in parts))


class Decoder(ABC, Generic[SomeRows]):
    """Decodes one source's events. With channels, it holds a decoder of its own class for each of them."""

    table: type[SomeRows]

    def __init__(self, settings: FileSettings, is_name_required: bool) -> None:
        """Unless the name is required, an event without the field is named by its message's key."""
        self.envelope = Envelope(settings, [field.name for field in fields_of(settings)])
        self._settings = settings
        self._channels: Mapping[str, Decoder[SomeRows]] = {}
        self._is_name_required = is_name_required
        self._name_field = series_field(settings)
        self._times = TimeParser(settings, section_of(settings))
        self._where = Where(settings.where)
        self._missing = ValueSet(settings.missing)
        self._tags = TagReader(settings) if settings.long else None

    def decode(self, fields: Fields, origin: Origin, finder: AmbiguityFinder | None = None) -> Decoded[SomeRows]:
        """Check a run of events, and return the good ones in their order. An event has a row for each channel.

        The finder of ambiguities is shown what has passed, and may raise.
        """
        # 1. Leave out the events that no channel wants.
        shared = self._start_checks(fields)
        wanted_by = self._wanted_by_channel(fields)
        shared.is_open &= reduce(np.logical_or, wanted_by.values())

        # 2. Find each event's name and time, which all channels share.
        names, time = self._identify(shared, fields, origin)
        shared_columns: dict[str, Any] = {
            "sensor": distinct(names),
            "topic": origin.topic,
            "partition": origin.partition,
            "offset": origin.offsets[fields.message],
            "index": fields.place,
            "original_row": shared.rows,
            "original": fields.original,
        }

        # 3. Let each channel read its own fields, and keep the rows that pass.
        def passed_rows(decoder: Decoder[SomeRows], checks: RowChecks, channel: str | None) -> SomeRows:
            own_columns = decoder._read(checks, fields, names, time)
            rows = self.table.of(len(time), channel=channel, **shared_columns, **own_columns)
            return rows[checks.is_open & ~checks.in_rejected_message(fields.message)]

        all_checks: _ChecksByChannel
        if self._channels:
            all_checks = {None: shared}
            parts = []
            for channel, decoder in self._channels.items():
                all_checks[channel] = shared.for_channel(wanted_by[channel], decoder._missing)
                parts.append(passed_rows(decoder, all_checks[channel], channel))
            rows = self.table.joined(parts)
            if len(parts) > 1:
                rows = rows[np.argsort(rows.original_row, kind="stable")]
        else:
            all_checks = {UNSET: shared}
            rows = passed_rows(self, shared, None)

        if finder and not finder.has_seen_all:
            for checks in all_checks.values():
                finder.note_numbers(checks.open_numbers(), checks.bounded_fields, names, origin)
            finder.note_rows(fields, rows, origin)

        # 4. Account for all the other events.
        rejections = _all_rejections(all_checks, fields, origin, names)
        return Decoded(rows, rejections, _count_filtered(all_checks, fields, rows))

    def keeps(self, fields: Fields) -> Mask:
        """Say for each row whether any channel wants it, by `where` and by its tag."""
        return reduce(np.logical_or, self._wanted_by_channel(fields).values())

    def is_only_predicted(self, fields: Fields) -> Mask:
        """Say for each row whether its mode keeps it from changing anything."""
        return np.zeros(len(fields.message), np.bool_)

    def counts(self, fields: Fields) -> Mask:
        """Say for each row whether it has a say in how its source is read: it is kept, and not only predicted."""
        return self.keeps(fields) & ~self.is_only_predicted(fields)

    def identify(self, fields: Fields, origin: Origin) -> tuple[list[Any], Floats, Mask]:
        """Return each row's name and time, and whether that time is the row's own and not the transport's.

        A name that cannot be read is None. The time is NaN if either cannot be read.
        """
        checks = self._start_checks(fields)
        names, time = self._identify(checks, fields, origin)
        return names, np.where(checks.is_open, time, np.nan), checks.has_own_time

    def times(self, fields: Fields) -> Floats:
        """Return the time of every row, wanted or not: 0 where the transport would give it, and NaN where it is bad."""
        return self._time(self._start_checks(fields), fields, np.zeros_like(fields.message))

    @abstractmethod
    def _read(self, checks: RowChecks, fields: Fields, names: list[Any], time: Floats) -> dict[str, Any]:
        """Return the table's other columns, with a value for every row. Close the rows that cannot be used."""

    def _wanted_by_channel(self, fields: Fields) -> dict[str, Mask]:
        """Return the rows that match each channel's `where`. Without channels, the one entry has an empty name."""
        decoders = self._channels or {"": self}
        return {channel: decoder._wants(fields) for channel, decoder in decoders.items()}

    def _wants(self, fields: Fields) -> Mask:
        is_wanted = self._where.keeps(fields)
        return is_wanted & self._tags.keeps(fields) if self._tags else is_wanted

    def _start_checks(self, fields: Fields) -> RowChecks:
        """Start the checks of a run, with the rows that its format could not read already rejected."""
        checks = RowChecks(len(fields.message), self._missing)
        for row, problem in fields.problems.items():
            checks.reject([row], problem)
        return checks

    def _identify(self, checks: RowChecks, fields: Fields, origin: Origin) -> tuple[list[Any], Floats]:
        """Return each row's name and time, and reject the rows that lack either, or lack a key that they need."""
        names = self._names(checks, fields, origin)
        if origin.needs_key and origin.keys and None in origin.keys:
            checks.reject(np.flatnonzero(absent(origin.keys)[fields.message]), _UNKEYED)
        if origin.needs_key and origin.keys and self._tags:
            keys = self._tags.keys_of_sensors(fields, origin.keys, checks.rows.tolist())
            checks.reject(np.flatnonzero(absent(keys)), _KEYED_BY_TAG)
        return names, self._time(checks, fields, origin.timestamps[fields.message])

    def _names(self, checks: RowChecks, fields: Fields, origin: Origin) -> list[Any]:
        """Return the name of each row's sensor or site, or None for a row that has been rejected by now."""
        values = fields.column(self._name_field)
        if not self._is_name_required and not all(values):
            values = self._filled_from_keys(values, checks, fields, origin)
        names = checks.names(values, self._name_field)
        for row in checks.problems:
            names[row] = None
        return names

    def _filled_from_keys(self, values: list[Any], checks: RowChecks, fields: Fields, origin: Origin) -> list[Any]:
        """Put the name in the message's key in the place of each None. Reject the rows whose key is no name."""
        keys: list[bytes | None] = [None] * len(values)
        if origin.keys and self._tags:
            keys = self._tags.keys_of_sensors(fields, origin.keys, np.flatnonzero(absent(values)).tolist())
        elif origin.keys:
            keys = [origin.keys[message] for message in fields.message.tolist()]
        name_by_key: dict[bytes | None, str | None] = dict.fromkeys(keys)
        for key in name_by_key:
            with suppress(Unusable):
                name_by_key[key] = self._name_in(key)
        filled = [name_by_key[key] if value is None else value for value, key in zip(values, keys, strict=True)]
        # What is still None has a bad key. Reading that key again raises the reason for the row's rejection.
        checks.read_singly(checks.rows, absent(filled), lambda row: self._name_in(keys[row]), filled)
        return filled

    def _name_in(self, key: bytes | None) -> str:
        """Return the name that a message's key gives, which is "default" for no key. Raise Unusable."""
        if isinstance(key, Unreadable):
            raise key.problem
        try:
            return read_name(key.decode(), "key") if key else "default"
        except UnicodeDecodeError:
            message = f"the key is not UTF-8, and there is no field {self._name_field!r} to use instead"
            raise Unusable("bad_value", message) from None

    def time_values(self, fields: Fields) -> list[Any]:
        """Return each row's time as it is spelt, or None if it has none. Several time fields are joined by spaces."""
        parts = list(map(fields.column, self._settings.time_fields))
        if len(parts) == 1:
            return parts[0]
        with suppress(TypeError):  # Joining fails if a part is not text.
            if all(map(all, parts)):
                return list(map(" ".join, zip(*parts, strict=True)))
        return [
            None if None in row else " ".join([spell_part(part) for part in row if part != ""])
            for row in zip(*parts, strict=True)
        ]

    def _time(self, checks: RowChecks, fields: Fields, timestamps: Integers) -> Floats:
        """Return each row's time in seconds, and reject the open rows whose time is missing or bad.

        A time that the format has read already stands. If the settings name no time field, an event that has no field
        `time` gets its message's timestamp.
        """
        if fields.seconds is not None and not np.isnan(fields.seconds).any():
            return fields.seconds.copy()
        field = " + ".join(self._settings.time_fields)
        values = self.time_values(fields)

        def read(row: int) -> float:
            if values[row] is None:
                raise Unusable("missing_field", f"the field {field!r} is missing")
            try:
                return self._times.parse(values[row])
            except TimeError as error:
                raise Unusable("bad_time", f"the field {field!r} {error}") from None

        seconds = np.full(len(values), np.nan) if fields.seconds is None else fields.seconds.copy()
        if not all(values):
            checks.has_own_time = ~(absent(values) & np.isnan(seconds))
        if self._settings.time is None and not checks.has_own_time.all():
            takes_timestamp = ~checks.has_own_time & (timestamps >= 0) & (timestamps < _YEAR_9999)
            seconds = np.where(takes_timestamp, timestamps / 1000, seconds)
        unread = np.flatnonzero(np.isnan(seconds) & checks.is_open)
        unread_values = values if len(unread) == len(values) else [values[row] for row in unread.tolist()]
        seconds[unread] = self._times.parse_usual(unread_values)
        checks.read_singly(checks.rows, np.isnan(seconds), read, seconds)
        return seconds

    def _y(self, checks: RowChecks, fields: Fields) -> Floats:
        """Return each row's reference value, or NaN if it has none. Reject the rows whose value is bad."""
        field = self._settings.y
        y = checks.numbers(checks.rows, fields.column(field), field, LARGEST_VALUE, is_required=False)
        bounds = self._settings.ranges.get(field) or self._settings.ranges.get("y")
        if bounds:
            checks.check_range(checks.rows, y, field, bounds)
        return y


def _all_rejections(all_checks: _ChecksByChannel, fields: Fields, origin: Origin, names: list[Any]) -> list[Rejection]:
    """Return the rejections of all channels, in the order of their events."""
    found = [
        (row, replace(rejection, channel=channel))
        for channel, checks in all_checks.items()
        for row, rejection in _rejections(checks, fields, origin, names)
    ]
    return [rejection for _, rejection in sorted(found, key=itemgetter(0))]


def _rejections(checks: RowChecks, fields: Fields, origin: Origin, names: list[Any]) -> Iterator[tuple[int, Rejection]]:
    """Yield each rejection with its row. A message that is rejected whole gives only one, at its first row."""

    def source(row: int) -> Source:
        return Source(origin.topic, origin.partition, int(origin.offsets[fields.message[row]]), int(fields.place[row]))

    for row, problem in checks.problems.items():
        if fields.message[row] not in checks.message_problems:
            yield row, Rejection.of(problem, source(row), names[row], fields.original(row))
    for message, problem in checks.message_problems.items():
        first = int(np.searchsorted(fields.message, message))
        yield first, Rejection.of(problem, source(first), None, fields.messages[message])


def _count_filtered(all_checks: _ChecksByChannel, fields: Fields, passed: Received) -> int:
    """Count the events that no channel has either passed or rejected, and those that were left out before."""
    is_filtered = np.ones(len(fields.message), np.bool_)
    is_filtered[passed.original_row] = False
    for checks in all_checks.values():
        is_filtered[list(checks.problems)] = False
        is_filtered &= ~checks.in_rejected_message(fields.message)
    return int(np.count_nonzero(is_filtered)) + fields.filtered
