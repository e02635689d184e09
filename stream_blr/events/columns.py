"""A shortcut for a run of ordinary messages, which checks them a column at a time rather than one by one.

Every function here gives up, by raising ValueError, on anything unusual. It never rejects an event: the
event-by-event decoder then takes the run, and has the only say on what is wrong.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from stream_blr.events.types import MAX_NAME_BYTES
from stream_blr.formats.json import MAX_EVENT_BYTES, MAX_NESTING, Document

_decode = msgspec.json.Decoder().decode


def require(condition: object) -> None:
    if not condition:
        raise ValueError


def kinds(column: Sequence[Any]) -> set[type]:
    return set(map(type, column))


def documents(values: Sequence[Any]) -> list[Document]:
    require(kinds(values) == {bytes} and max(map(len, values)) <= MAX_EVENT_BYTES)
    require(sum(max(map(bytes.count, values, repeat(bracket))) for bracket in b"{[") <= MAX_NESTING)
    found = list(map(_decode, values))
    require(kinds(found) == {dict})
    return found


def names(column: list[Any]) -> list[str]:
    require(kinds(column) == {str} and all(column) and max(map(len, column)) <= MAX_NAME_BYTES // 4)
    return column


def numbers(column: list[Any], limit: float, markers: set[float], optional: bool = False) -> list[Any]:
    """As floats, with None left in an optional column."""
    found = kinds(column)
    require(found <= ({float, int, type(None)} if optional else {float, int}))
    try:
        array = np.array(column, np.float64)
    except OverflowError:
        raise ValueError from None
    # Equal to the limit could be a larger whole number, rounded.
    require(not (np.abs(array) >= limit).any() and not any((array == marker).any() for marker in markers))
    if int not in found:
        return column
    return [None if value is None else float(value) for value in column] if optional else list(array.tolist())
