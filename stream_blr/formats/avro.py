"""Avro bodies to what the same events would be in JSON. It needs fastavro.

A body is read by the schema that wrote it. A schema that cannot be used raises Unusable, and a body that does not fit
becomes one. No body can exhaust the stack or the memory.

`avro_columns` reads the usual bodies of a run all at once. The library reads the others, one by one.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import fastavro

from stream_blr.errors import Unusable
from stream_blr.formats.avro_columns import FEWEST_BODIES, read_usual
from stream_blr.formats.avro_logical import logical_attributes
from stream_blr.formats.framing import MAX_NESTING, TOO_DEEP, Reader, Schema, content_or_problem
from stream_blr.formats.selection import Selection

# The library reads a record within itself by recursion in C, so such a body must be too short to overflow the stack.
_LARGEST_RECURSIVE_BODY = 4096
_PLAIN = {str, int, float, bool, type(None)}


def reader(schema: Schema) -> Reader:
    """Make the function that reads this schema's bodies."""
    named: dict[str, Any] = {}
    try:
        for text in schema.references.values():
            fastavro.parse_schema(_for_reading(json.loads(text)), named)
        # The library remembers referenced types only for a record, and a schema may be a union or an array.
        # A record of one field has the same bytes as that field.
        content = {"name": "content", "type": _for_reading(json.loads(schema.text))}
        record = {"type": "record", "name": "stream_blr_message", "fields": [content]}
        parsed: Any = fastavro.parse_schema(record, named)
        is_recursive = _is_recursive(parsed, named, (), {})
    except Exception as error:  # The library has no error of its own for a schema that is not one.
        raise Unusable("bad_schema", f"the Avro schema cannot be used: {str(error)[:200]}") from None

    def read_one(body: bytes) -> Any:
        if is_recursive and len(body) > _LARGEST_RECURSIVE_BODY:
            raise Unusable("too_large", f"its schema is recursive, and it has over {_LARGEST_RECURSIVE_BODY} bytes")
        stream = BytesIO(body)
        try:
            wrapper: Any = fastavro.schemaless_reader(stream, parsed)
        except Exception:  # The library has no error of its own for a broken body.
            raise Unusable("bad_body", "the message does not fit its Avro schema") from None
        if stream.tell() < len(body):
            raise Unusable("bad_body", "the message goes on beyond the end of its Avro schema")
        return _as_json(wrapper["content"], MAX_NESTING)

    def read(bodies: Sequence[bytes], _: tuple[int, ...], selection: Selection) -> list[Any]:
        if is_recursive or len(bodies) < FEWEST_BODIES:
            return [content_or_problem(read_one, body) for body in bodies]
        contents, unusual_rows = read_usual(bodies, parsed["fields"][0]["type"], named, selection.paths)
        for row in unusual_rows:
            contents[row] = content_or_problem(read_one, bodies[row])
        return contents

    return read


def _for_reading(schema: Any) -> Any:
    """Reduce a schema to what decides how its bodies are read, with our own logical types in the place of Avro's.

    The library refuses some valid schemas over the rest, such as a whole number as a float's default. A default
    plays no part here, since a body is read by the very schema that wrote it.
    """
    if isinstance(schema, list):
        return [_for_reading(branch) for branch in schema]
    if isinstance(schema, str):
        schema = {"type": schema}
    kind = schema["type"]
    if not isinstance(kind, str):
        return _for_reading(kind)
    reduced = {key: schema[key] for key in ("name", "namespace", "symbols", "size") if key in schema}
    if kind in ("record", "error"):
        reduced["fields"] = [{"name": field["name"], "type": _for_reading(field["type"])} for field in schema["fields"]]
    elif kind == "array":
        reduced["items"] = _for_reading(schema["items"])
    elif kind == "map":
        reduced["values"] = _for_reading(schema["values"])
    elif kind not in ("enum", "fixed") and not logical_attributes(schema):
        return kind  # a primitive type, or the name of one that is defined elsewhere
    return {"type": kind} | reduced | logical_attributes(schema)


def _is_recursive(schema: Any, named: dict[str, Any], within: tuple[str, ...], known: dict[str, bool]) -> bool:
    """Tell whether a record can hold itself.

    This also refuses an array whose items take no bytes, since a few bytes could claim billions of them.
    `within` names the records that the search is inside, and `known` holds the answers for named types so far.
    """
    if isinstance(schema, list):
        # Every branch is visited, since any of them may hold an array that must be refused.
        answers = [_is_recursive(each, named, within, known) for each in schema]
        return any(answers)
    if isinstance(schema, str):
        if schema in named and schema not in within and schema not in known:
            known[schema] = _is_recursive(named[schema], named, within, known)
        return schema in within or known.get(schema, False)
    if schema["type"] == "array" and _is_empty(schema["items"], named):
        raise ValueError("it has an array of items that take no bytes")
    parts = [field["type"] for field in schema.get("fields", ())]
    parts += [schema[key] for key in ("items", "values") if key in schema]
    return _is_recursive(parts, named, (*within, schema.get("name", "")), known)


def _is_empty(schema: Any, named: dict[str, Any]) -> bool:
    """Say whether a value of this type is written as no bytes at all."""
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    if isinstance(schema, list):
        return False
    is_empty_record = "fields" in schema and all(_is_empty(field["type"], named) for field in schema["fields"])
    return is_empty_record or schema["type"] == "null" or schema.get("size") == 0


def _as_json(value: Any, depth: int) -> Any:
    """Return a value with its bytes as base64. Raise Unusable if it is nested more than `depth` deep."""
    if isinstance(value, dict | list):
        if not depth:
            raise TOO_DEEP
        if isinstance(value, list):
            return [item if type(item) in _PLAIN else _as_json(item, depth - 1) for item in value]
        return {key: item if type(item) in _PLAIN else _as_json(item, depth - 1) for key, item in value.items()}
    return b64encode(value).decode() if isinstance(value, bytes) else value
