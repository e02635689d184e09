"""How a message names its schema in a registry, and what the formats with schemas have in common.

In Confluent's wire format, a message starts with a zero byte and the schema's id in four bytes. A Kafka header may
hold that instead, or a byte 1 and a GUID. For Protobuf, the id is followed by the indexes of a message in the schema.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stream_blr.errors import Unusable
from stream_blr.formats.selection import Selection

# A registry's number, or the 16 bytes of a GUID.
SchemaId = int | bytes
# Turns bodies, which all follow the same indexes, into what JSON would hold, or an Unusable for each that does not fit.
Reader = Callable[[Sequence[bytes], tuple[int, ...], Selection], list[Any]]

LARGEST_ID = 2**31 - 1  # Registries keep an id as a signed 32-bit number.
FIRST_SECOND, LAST_SECOND = -62135596800, 253402300799  # of the years 1 to 9999, which a timestamp may lie in
MAX_NESTING = 32
TOO_DEEP = Unusable("too_deep", f"the event is nested more than {MAX_NESTING} deep")
_UNFRAMED = Unusable("unknown_schema", "the message does not start with a schema's id, and no header names one")
END_OF_NUMBER, _END_OF_GUID = 5, 17


class Schema(NamedTuple):
    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # by name, each after those that it needs


def invalid(kind: str) -> dict[str, str]:
    """Stand in for a value that its type does not allow, such as a timestamp beyond the year 9999.

    It is no number, name or time, and it is not absent. So it rejects its event only where the settings use its field.
    """
    return {"invalid": kind}


def content_or_problem(read: Callable[..., Any], *given: Any) -> Any:
    """Return what `read` returns, or else the Unusable that it raises."""
    try:
        return read(*given)
    except Unusable as problem:
        return problem.with_traceback(None)  # A traceback would keep the whole poll in memory.


def schema_id(value: bytes, header: bytes | None) -> SchemaId | None:
    """Return the id that the header names or, without one, that the message starts with. None if there is no id."""
    if header and header[0] == 1 and len(header) >= _END_OF_GUID:
        return header[1:_END_OF_GUID]
    framed = header or value
    if len(framed) >= END_OF_NUMBER and framed[0] == 0:
        return int.from_bytes(framed[1:END_OF_NUMBER])
    return None


def read_frame(value: bytes, header: bytes | None, has_indexes: bool) -> tuple[int, tuple[int, ...]]:
    """Return where a message's body starts, and for Protobuf the indexes that lead to its type within the schema."""
    identity = schema_id(value, header)
    if identity is None:
        raise _UNFRAMED
    framed = header or value
    at = END_OF_NUMBER if isinstance(identity, int) else _END_OF_GUID
    indexes = []
    if has_indexes:
        count, at = _read_index(framed, at)
        for _ in range(count):
            index, at = _read_index(framed, at)
            indexes.append(index)
    # A list of no indexes is short for the schema's first message.
    return 0 if header else at, tuple(indexes) or (0,)


def _read_index(data: bytes, at: int) -> tuple[int, int]:
    """Return the zigzag varint that starts here, and where it ends. It must be small and not negative."""
    number = 0
    for place, byte in enumerate(data[at : at + 3]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80 and not number & 1:
            return number >> 1, at + place + 1
    raise Unusable("bad_body", "the message's indexes into its schema are broken")


def frame(identity: int) -> bytes:
    """Return the bytes that go before a body to name its schema."""
    return b"\0" + identity.to_bytes(4)
