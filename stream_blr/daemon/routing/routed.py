"""The format of the routed topic, which carries decoded events from the router to the replicas that learn them.

A message is a MessagePack list of a few events. One that was written in format 1 is a single event, and is still read.
Messages outlast an upgrade, so the fields of an event keep their order, and a new one goes last, with a default.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from stream_blr.errors import Failure
from stream_blr.events.readings import Events, Layout, Readings, References, Source, padded
from stream_blr.events.rejections import KEPT_BYTES
from stream_blr.events.rows import distinct
from stream_blr.events.tags import Waited

# A message is checkpointed whole, with the state of each sensor in it.
_EVENTS_PER_MESSAGE = 64
_LIST_HEAD_BYTES = 3
_SOURCE_COLUMNS = {name: f"source.{name}" for name in Source.__struct_fields__}


class _Reading(msgspec.Struct, gc=False, array_like=True, tag="reading/1"):
    sensor: str
    time: float
    layout: Layout
    values: list[float]
    y: float | None
    serial: str | None
    source: Source
    original: bytes
    channel: str | None = None
    family: str | None = None
    site: str | None = None
    is_stamped: bool = True
    flags: int = 0  # of its mode
    carried: dict[str, str | None] | None = None
    quantity: str | None = None  # of a tag


class _Reference(msgspec.Struct, gc=False, array_like=True, tag="reference/1"):
    sensor: str
    time: float
    y: float
    variance: float
    channel: str | None = None
    source: Source = Source("", 0, 0)  # An earlier release did not say.


class _Waited(msgspec.Struct, tag="waited/1"):
    """A message of its own, which the router sends to every partition as time passes for tags."""

    seconds: float


_encode = msgspec.msgpack.Encoder().encode
_START_OF_WAITED = _encode(_Waited(0.0))[:-8]
_decode_one = msgspec.msgpack.Decoder(_Reading | _Reference).decode
_decode_many = msgspec.msgpack.Decoder(list[_Reading | _Reference]).decode


def encode_events(events: Events) -> tuple[list[str], list[bytes]]:
    """Return each event's sensor and its bytes, in the events' order."""
    readings, references = events
    encoded = np.empty(events.size, object)
    for layout, rows in readings.by_layout():
        encoded[rows] = np.array(list(map(_encode, _as_structs(readings[rows], layout))), object)
    columns = references.sensor, references.time, references.y, references.y_variance, references.channel
    structs = map(_Reference, *(column.tolist() for column in columns), references.sources())
    encoded[len(readings) :] = np.array(list(map(_encode, structs)), object)
    order = np.argsort(np.append(readings.position, references.position), kind="stable")
    return list(np.append(readings.sensor, references.sensor)[order]), list(encoded[order])


def _as_structs(readings: Readings, layout: Layout) -> Iterator[_Reading]:
    return map(
        _Reading,
        readings.sensor.tolist(),
        readings.time.tolist(),
        repeat(layout),
        readings.x[:, : len(layout.names)].tolist(),
        [None if math.isnan(y) else y for y in readings.y.tolist()],
        readings.serial.tolist(),
        readings.sources(),
        # One byte more than a rejection keeps, so that it can still say `truncated`.
        [original[: KEPT_BYTES + 1] for original in readings.originals()],
        readings.channel.tolist(),
        readings.family.tolist(),
        readings.site.tolist(),
        readings.is_stamped.tolist(),
        readings.flags.tolist(),
        readings.carried.tolist(),
        readings.quantity.tolist(),
    )


def bundle(events: Iterable[bytes], room: int) -> Iterator[bytes]:
    """Pack encoded events into messages of at most `room` bytes, unless one alone is larger."""
    held: list[msgspec.Raw] = []
    size = _LIST_HEAD_BYTES
    for event in events:
        if held and (len(held) == _EVENTS_PER_MESSAGE or size + len(event) > room):
            yield _encode(held)
            held, size = [], _LIST_HEAD_BYTES
        held.append(msgspec.Raw(event))
        size += len(event)
    if held:
        yield _encode(held)


def encode_waited(waited: Waited) -> bytes:
    return _encode(_Waited(waited.seconds))


def decode_waited(value: bytes | None) -> Waited | None:
    """Return the time that a message says has passed, or None if it is another kind of message."""
    if value and value.startswith(_START_OF_WAITED):
        with suppress(ValueError):
            return Waited(msgspec.msgpack.decode(value, type=_Waited).seconds)
    return None


def decode_routed(messages: Iterable[tuple[int, bytes | None]], where: str, skip_damaged: bool) -> tuple[Events, int]:
    """Read messages, each an offset and a value. Return their events, and how many damaged ones were skipped."""
    events: list[_Reading | _Reference] = []
    skipped = 0
    for offset, value in messages:
        try:
            events += _events_in(value or b"")
        except ValueError:
            if not skip_damaged:
                raise Failure(
                    f"offset {offset} of {where} was written by a newer stream-blr or by another "
                    "program. Upgrade, or set recovery.accept to damaged_state to skip it."
                ) from None
            skipped += 1
    return _as_tables(events), skipped


def _events_in(value: bytes) -> list[_Reading | _Reference]:
    """Return the events of one message. Raise ValueError if it is in neither format."""
    events: list[_Reading | _Reference]
    try:
        events = _decode_many(value)
    except msgspec.ValidationError:
        events = [_decode_one(value)]
    return events


def _as_tables(events: list[_Reading | _Reference]) -> Events:
    """Sort events into readings and references, keeping the order in which they came."""
    is_reference = np.array([type(event) is _Reference for event in events], np.bool_)
    readings = _readings([event for event in events if isinstance(event, _Reading)])
    references = [event for event in events if isinstance(event, _Reference)]
    same = {name: name for name in ("sensor", "time", "y", "channel")}
    columns = _columns(references, y_variance="variance", **same, **_SOURCE_COLUMNS)
    # How many readings precede each reference.
    before = np.flatnonzero(is_reference) - np.arange(len(references))
    return Events.interleaved(readings, References.of(len(references), **columns), before)


def _columns(events: list[_Reading] | list[_Reference], **attributes: str) -> dict[str, Any]:
    """Return columns by name, each made of the given attribute of every event."""
    return {column: list(map(attrgetter(attribute), events)) for column, attribute in attributes.items()}


def _readings(events: list[_Reading]) -> Readings:
    layouts, places = distinct([event.layout for event in events])
    same = "sensor", "time", "y", "serial", "channel", "family", "site", "is_stamped", "flags", "carried", "quantity"
    return Readings.of(
        len(events),
        layouts=layouts,
        x=padded([event.values for event in events]),
        layout=places,
        original=[event.original for event in events].__getitem__,
        original_row=np.arange(len(events)),
        **_columns(events, **{name: name for name in same}, **_SOURCE_COLUMNS),
    )
