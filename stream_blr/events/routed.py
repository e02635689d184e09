"""Decoded events on their way through the internal topic."""

from collections.abc import Iterable

import msgspec

from stream_blr.errors import Failure
from stream_blr.events.types import KEPT_BYTES, Decoded, Event, Message, Reading

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Event).decode


def encode_routed(event: Event) -> bytes:
    if isinstance(event, Reading):
        # One byte more than a rejection keeps, so that it can still say `truncated`.
        event.original = event.original[: KEPT_BYTES + 1]
    return _encode(event)


def decode_routed(messages: Iterable[Message], topic: str, partition: int, skip_damaged: bool) -> Decoded:
    events: list[Event] = []
    skipped = 0
    for offset, _, value, _ in messages:
        try:
            events.append(_decode(value or b""))
        except ValueError:
            if not skip_damaged:
                raise Failure(
                    f"offset {offset} of {topic}[{partition}] was written by a newer stream-blr or by another "
                    "program. Upgrade, or set recovery.accept to damaged_state to skip it."
                ) from None
            skipped += 1
    return Decoded(events, [], skipped)
