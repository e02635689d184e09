"""Avro bodies to what the same events would be in JSON, and our own records to Avro. It needs fastavro."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable
from datetime import date, time
from decimal import Decimal
from importlib.resources import files
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from stream_blr.errors import Unusable
from stream_blr.formats.framing import MAX_NESTING, TOO_DEEP, Reader, Schema
from stream_blr.formats.numbers import shortest_float

# The library reads a record within itself by recursion in C, so such a body must be too short to overflow the stack.
_LARGEST_RECURSIVE_BODY = 4096
_SINGLE = {"type": "float", "logicalType": "shortest-decimal"}
_PLAIN = {str, int, float, bool, type(None)}

LOGICAL_READERS["float-shortest-decimal"] = lambda value, *_: shortest_float(value)


def reader(schema: Schema) -> Reader:
    named: dict[str, Any] = {}
    try:
        for text in (*schema.references.values(), schema.text):
            parsed = fastavro.parse_schema(_with_short_floats(json.loads(text)), named)
        is_recursive = _is_recursive(parsed, named, (), {})
    except Exception as error:  # The library has no error of its own for a schema that is not one.
        raise Unusable("bad_schema", f"the Avro schema cannot be used: {str(error)[:200]}") from None

    def read(body: bytes, _: tuple[int, ...]) -> Any:
        if is_recursive and len(body) > _LARGEST_RECURSIVE_BODY:
            raise Unusable("too_large", f"its schema is recursive, and it has over {_LARGEST_RECURSIVE_BODY} bytes")
        try:
            event = fastavro.schemaless_reader(stream := BytesIO(body), parsed)
        except Exception:  # nor for a broken body
            raise Unusable("bad_body", "the message does not fit its Avro schema") from None
        if stream.tell() < len(body):
            raise Unusable("bad_body", "the message goes on beyond the end of its Avro schema")
        return _as_json(event, MAX_NESTING)

    return read


def _with_short_floats(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_short_floats, schema))
    if isinstance(schema, dict) and (schema.get("type") != "float" or "name" in schema):
        return schema | {
            key: _with_short_floats(schema[key]) for key in schema.keys() & {"type", "fields", "items", "values"}
        }
    return _SINGLE if schema == "float" or isinstance(schema, dict) else schema


def _is_recursive(schema: Any, named: dict[str, Any], within: tuple[str, ...], known: dict[str, bool]) -> bool:
    """It also refuses an array whose items take no bytes, since a few bytes could claim billions of them."""
    if isinstance(schema, list):
        return True in [_is_recursive(each, named, within, known) for each in schema]
    if isinstance(schema, str):
        if schema in named and schema not in within and schema not in known:
            known[schema] = _is_recursive(named[schema], named, within, known)
        return schema in within or known.get(schema, False)
    if schema["type"] == "array" and _is_empty(schema["items"], named):
        raise ValueError("it has an array of items that take no bytes")
    parts = [field["type"] for field in schema.get("fields", ())] + [
        schema[key] for key in ("items", "values") if key in schema
    ]
    return _is_recursive(parts, named, (*within, schema.get("name", "")), known)


def _is_empty(schema: Any, named: dict[str, Any]) -> bool:
    schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
    if isinstance(schema, list):
        return False
    is_empty_record = "fields" in schema and all(_is_empty(field["type"], named) for field in schema["fields"])
    return is_empty_record or schema["type"] == "null" or schema.get("size") == 0


def _as_json(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list):
        if not depth:
            raise TOO_DEEP
        if isinstance(value, list):
            return [item if type(item) in _PLAIN else _as_json(item, depth - 1) for item in value]
        return {key: item if type(item) in _PLAIN else _as_json(item, depth - 1) for key, item in value.items()}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return float(value) if isinstance(value, Decimal) else value if type(value) in _PLAIN else str(value)


def own_schema(name: str) -> str:
    return files(__package__).joinpath("schemas", f"{name}.avsc").read_text(encoding="utf-8")


def writer(name: str, prefix: bytes) -> Callable[[Iterable[msgspec.Struct]], list[bytes]]:
    parsed = fastavro.parse_schema(json.loads(own_schema(name)))
    times = [field["name"] for field in json.loads(own_schema(name))["fields"] if "timestamp" in str(field["type"])]

    def write(records: Iterable[msgspec.Struct]) -> list[bytes]:
        bodies = []
        # Through JSON, so that what is null there is null here.
        for record, plain in zip(
            listed := list(records), msgspec.json.decode(msgspec.json.encode(listed)), strict=True
        ):
            fastavro.schemaless_writer(
                stream := BytesIO(), parsed, plain | {key: getattr(record, key) for key in times}
            )
            bodies.append(prefix + stream.getvalue())
        return bodies

    return write
