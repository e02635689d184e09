"""Packs and unpacks stored records. State is a set of them, by key, in a Kafka topic and in a file alike.

A record is the four bytes `SBLR`, the version of the state format, a checksum, and its content in plain MessagePack.
The rules:

- Unpacking runs no code from the record, and checks the content against the type that the caller expects.
- A record that fails any check is damaged. The user may choose to drop it and keep the rest.
- A record of a newer format is not damaged, and must never be dropped: it stops the program.
"""

import struct
import zlib
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from stream_blr.errors import Failure

# The version of the state format that is written. All earlier ones are read too.
FORMAT = 3
# This starts the keys of the markers: a transport's own records, which say how far its input is read.
MARKER_PREFIX = b"marker:"

_MAGIC = b"SBLR"
_HEADER = struct.Struct("<4sHI")  # the magic bytes, the version and the checksum
_encode = msgspec.msgpack.Encoder().encode

T = TypeVar("T")

# Stored records by key. None deletes one.
Changes = dict[bytes, bytes | None]


class EarlierInput(msgspec.Struct):
    """The input topic that exported calibrations were learned from."""

    topic: str
    partitions: int | None  # how many it had then, or None if its messages were routed

    def has_moved_keys(self, topic: str, partitions: int) -> bool:
        """Say whether a sensor's events may lie on several partitions of this topic, which now has so many."""
        return self.topic == topic and partitions > 1 and partitions != self.partitions


class DamagedRecord(Failure):
    """One stored record cannot be read. The others may still be sound."""

    def __init__(self, key: bytes, cause: str) -> None:
        super().__init__(
            f"the stored record {key[:300].decode(errors='replace')!r} is damaged: {cause}. "
            "Set recovery.accept to damaged_state to drop it and keep the rest."
        )


def pack(key: bytes, content: msgspec.Struct) -> bytes:
    """Return the record to store under this key."""
    body = _encode(content)
    # The key is in the checksum, so that a record cannot pass for another sensor's.
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body, zlib.crc32(key))) + body


def unpack(key: bytes, record: bytes, kind: type[T]) -> T:
    """Return the content of the record that is stored under this key, as a `kind`, or raise DamagedRecord."""
    if len(record) < _HEADER.size or not record.startswith(_MAGIC):
        raise DamagedRecord(key, "it is not a stream-blr record")
    _, version, checksum = _HEADER.unpack_from(record)
    body = memoryview(record)[_HEADER.size :]
    if zlib.crc32(body, zlib.crc32(key)) != checksum:
        raise DamagedRecord(key, "its checksum does not match")
    if version > FORMAT:
        raise Failure(
            f"the stored state has format {version}, from a newer stream-blr; this one reads up to {FORMAT}. "
            "Upgrade, or start afresh with another kafka.group_id or state file."
        )
    if version < 1:
        raise DamagedRecord(key, "it has no format version")
    try:
        content: T = _decoder(cast(Any, kind)).decode(body)
    except (ValueError, RecursionError) as error:
        raise DamagedRecord(key, str(error)) from None
    return content


def take_markers(records: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Remove the markers from `records` and return them. What is left are the engine's records."""
    return {key: records.pop(key) for key in list(records) if key.startswith(MARKER_PREFIX)}


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
