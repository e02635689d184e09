"""Avro's logical types, read as what JSON would hold: times as ISO 8601 text, and decimals as numbers.

A logical type that is unknown, or that sits on the wrong underlying type, is ignored, as Avro's specification asks.
A value that its type does not allow never fails the whole body, since the settings may have no use for its field.

fastavro has one table of readers for the whole process. Ours go there under names of their own, so that other users
of the library see no change.
"""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
from fastavro.read import LOGICAL_READERS

from stream_blr.formats.connect import scaled
from stream_blr.formats.framing import FIRST_SECOND, LAST_SECOND, invalid
from stream_blr.formats.numbers import shortest_float

# From a value of the underlying type, and the schema of its type, to what JSON would hold.
_Convert = Callable[[Any, dict[str, Any]], Any]

_OWN_PREFIX = "stream-blr-"
_TIME_TYPES = (
    ("int", "date"),
    ("int", "time-millis"),
    ("long", "time-micros"),
    ("long", "timestamp-millis"),
    ("long", "timestamp-micros"),
    ("long", "local-timestamp-millis"),
    ("long", "local-timestamp-micros"),
)
# The microseconds in each timestamp's unit, and how its text ends.
_TIMESTAMPS = {
    "timestamp-millis": (1000, "+00:00"),
    "timestamp-micros": (1, "+00:00"),
    "local-timestamp-millis": (1000, ""),
    "local-timestamp-micros": (1, ""),
}


def logical_attributes(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that make fastavro read this type our way. A type that is read as it is has none."""
    underlying = schema["type"]
    logical = "shortest" if underlying == "float" else str(schema.get("logicalType"))
    if (underlying, logical) not in _CONVERSIONS:
        return {}
    return {"logicalType": _OWN_PREFIX + logical, "scale": schema.get("scale", 0)}


def as_json_column(values: list[Any], schema: dict[str, Any]) -> list[Any]:
    """Return values of an underlying type as JSON would hold them. `schema` has the `logical_attributes`."""
    if "logicalType" not in schema:
        return [b64encode(value).decode() for value in values] if schema["type"] in ("bytes", "fixed") else values
    logical = schema["logicalType"].removeprefix(_OWN_PREFIX)
    convert = _CONVERSIONS[schema["type"], logical]
    if logical not in _TIMESTAMPS:
        return [convert(value, schema) for value in values]
    unit, zone = _TIMESTAMPS[logical]
    if min(values) * unit < FIRST_SECOND * 10**6 or max(values) * unit > LAST_SECOND * 10**6:
        return [convert(value, schema) for value in values]
    texts = np.datetime_as_string((np.array(values, np.int64) * unit).view("datetime64[us]")).tolist()
    return [text.removesuffix(".000000") + zone for text in texts]


def _time(read: Callable[..., Any], count: int, schema: dict[str, Any]) -> Any:
    """Read a date or time with the library's own reader, and write it as ISO 8601."""
    try:
        return read(count, schema, None).isoformat()
    except (ValueError, OverflowError):
        # The bare count would not do, since it could pass for a time in a finer unit.
        return invalid("time")


def _decimal(unscaled: bytes, schema: dict[str, Any]) -> Any:
    """Read a decimal by its scale alone. Its precision, which writers often omit or exceed, changes no digit."""
    try:
        return scaled(unscaled, int(str(schema["scale"])))
    except ValueError:
        return invalid("decimal")


def _big_decimal(content: bytes, _schema: dict[str, Any]) -> Any:
    """Read a decimal that brings its own scale, after its digits."""
    try:
        length, rest = _split_int(content)
        scale, _ = _split_int(rest[length:])
        return scaled(rest[:length], scale) if length > 0 else invalid("decimal")
    except ValueError:
        return invalid("decimal")


def _split_int(content: bytes) -> tuple[int, bytes]:
    """Return the Avro int that the content starts with, and what follows it."""
    zigzag = 0
    for place, byte in enumerate(content[:5]):
        zigzag |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1), content[place + 1 :]
    raise ValueError("the int does not end")


def _uuid(text: str, _schema: dict[str, Any]) -> str:
    """Spell a UUID in the standard way, so that one device has one name. Other text serves as a name as it is."""
    try:
        return str(UUID(text))
    except ValueError:
        return text


# By underlying type and logical type.
_CONVERSIONS: dict[tuple[str, str], _Convert] = {
    ("float", "shortest"): lambda single, _: shortest_float(single),
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("bytes", "big-decimal"): _big_decimal,
    ("string", "uuid"): _uuid,
    **{names: partial(_time, LOGICAL_READERS["-".join(names)]) for names in _TIME_TYPES},
}


def _install(underlying: str, logical: str, convert: _Convert) -> None:
    """Add a conversion to fastavro's table of readers, under our own name for the logical type."""

    def read(value: Any, writer_schema: Any, _reader_schema: Any) -> Any:
        return convert(value, writer_schema)

    LOGICAL_READERS[f"{underlying}-{_OWN_PREFIX}{logical}"] = read


for (_underlying, _logical), _convert in _CONVERSIONS.items():
    _install(_underlying, _logical, _convert)
