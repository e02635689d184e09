"""Writes the rows of an output as Avro, with the same values as their JSON.

The schemas are derived from `outputs/table.py`. The files in `schemas/` are copies for users to read, and a test keeps
them equal to what is derived under the default settings.

It writes a field at a time for all rows, and knows only the types that those schemas use. The bytes are the ones that
fastavro would write, which takes several times as long to choose each union's branch.
"""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, islice, repeat
from operator import add
from typing import Any

import msgspec
import numpy as np

from stream_blr.outputs.fields import TIME, Field

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# The branch of a union that takes each type of value.
_BRANCHES = {type(None): "null", int: "double", float: "double", str: "string", list: "array", dict: "map"}


class AvroWriter:
    def __init__(self, schema: str, fields: Sequence[Field], prefix: bytes) -> None:
        """`prefix` goes before each body, and names the schema in the registry."""
        self._schema = json.loads(schema)
        self._time_fields = [field.name for field in fields if field.kind is TIME]
        self._prefix = prefix

    def encode(self, rows: Sequence[msgspec.Struct]) -> list[bytes]:
        """Return the value of a message for each row."""
        # Going through JSON makes null here what is null there, such as NaN. Only times must not become text.
        contents = msgspec.json.decode(msgspec.json.encode(rows))
        for name in self._time_fields:
            for row, content in zip(rows, contents, strict=True):
                content[name] = getattr(row, name)
        return [self._prefix + body for body in _encoded(self._schema, contents)]


def _encoded(schema: Any, values: list[Any]) -> list[bytes]:
    """Return the bytes of each value, as this schema has them."""
    match schema:
        case "null":
            return [b""] * len(values)
        case "boolean":
            return [b"\1" if value else b"\0" for value in values]
        case "int" | "long":
            return _once_each(_long, values)
        case "double":
            return list(np.array(values, "<f8").view("V8").tolist())
        case "string":
            return _once_each(_string, values)
        case {"logicalType": "timestamp-micros"}:
            return _once_each(lambda moment: _long((moment - _EPOCH) // _MICROSECOND), values)
        case {"type": "array", "items": items}:
            return _in_blocks(_encoded(items, list(chain.from_iterable(values))), values)
        case {"type": "map", "values": items}:
            keys = _encoded("string", list(chain.from_iterable(values)))
            members = _encoded(items, list(chain.from_iterable(map(dict.values, values))))
            return _in_blocks(list(map(add, keys, members)), values)
        case {"type": "record", "fields": fields}:
            # A member that JSON leaves out is null.
            columns = [_encoded(each["type"], list(map(dict.get, values, repeat(each["name"])))) for each in fields]
            return list(map(b"".join, zip(*columns, strict=True)))
        case [*branches]:
            return _in_union(branches, values)
    raise TypeError(f"an output cannot have a field of the Avro type {schema}")


def _in_union(branches: list[Any], values: list[Any]) -> list[bytes]:
    """Write each value after the index of the branch that takes its type."""
    names = [branch if isinstance(branch, str) else branch["type"] for branch in branches]

    def of_one_type(kind: type, alike: list[Any]) -> list[bytes]:
        index = names.index(_BRANCHES[kind])
        tag = _long(index)
        return [tag + body for body in _encoded(branches[index], alike)]

    kinds = set(map(type, values))
    if len(kinds) == 1:
        return of_one_type(kinds.pop(), values)
    by_type = {kind: iter(of_one_type(kind, [value for value in values if type(value) is kind])) for kind in kinds}
    return [next(by_type[type(value)]) for value in values]


def _in_blocks(items: list[bytes], holders: list[Any]) -> list[bytes]:
    """Deal the items out to the arrays or maps that hold them. Each is its count, its items and a zero."""
    sizes, rest = list(map(len, holders)), iter(items)
    counts = _once_each(_long, sizes)
    return [
        b"".join([count, *islice(rest, size), b"\0"]) if size else b"\0"
        for count, size in zip(counts, sizes, strict=True)
    ]


def _once_each(encode: Callable[[Any], bytes], values: list[Any]) -> list[bytes]:
    """Encode each distinct value only once, since most columns repeat a few."""
    known = {value: encode(value) for value in set(values)}
    return list(map(known.__getitem__, values))


def _long(number: int) -> bytes:
    """Write a zigzag varint: seven bits to a byte, the lowest first."""
    zigzag = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while zigzag >= 0x80:
        encoded.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    encoded.append(zigzag)
    return bytes(encoded)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return _long(len(encoded)) + encoded
