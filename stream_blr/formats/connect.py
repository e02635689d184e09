"""Kafka Connect's decimals, which its JSON holds as base64 with the scale in the envelope's schema."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

DECIMAL = "org.apache.kafka.connect.data.Decimal"


def scaled(unscaled: bytes, scale: int) -> float:
    """Through text, which gives the very number that the same digits give in JSON."""
    return float(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def with_decimals(value: Any, schema: Any) -> Any:
    """Whatever does not fit its schema is left as it is, and matters only in a field that is used."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        if schema.get("name") == DECIMAL:
            return scaled(b64decode(value, validate=True), int(schema["parameters"]["scale"])) if value else value
        if type(value) is list:
            return [with_decimals(item, schema["items"]) for item in value]
        if type(value) is dict:
            schemas = {field["field"]: field for field in schema.get("fields", ())}
            return {name: with_decimals(item, schemas.get(name, schema.get("values"))) for name, item in value.items()}
    return value
