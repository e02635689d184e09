"""What every format gives the decoder: a run of events, read a field at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_blr.errors import Unusable


class Fields(NamedTuple):
    """One row per event. A message that holds a batch has several, and one that cannot be opened has one."""

    column: Callable[[str], list[Any]]  # None where the field is absent
    message: NDArray[np.int64]  # each row's message,
    place: NDArray[np.int64]  # and its place in that message's batch
    original: Callable[[int], bytes]  # a row as a message of its own
    problems: Mapping[int, Unusable]
    messages: Sequence[bytes | None] = ()  # of a format that has batches
    seconds: NDArray[np.float64] | None = None  # times that the format has read already, else NaN
    filtered: int = 0  # messages or rows that were left out on the way here

    @classmethod
    def of_columns(
        cls,
        size: int,
        columns: Mapping[str, Sequence[Any]],
        original: Callable[[int], bytes],
        problems: Mapping[int, Unusable],
    ) -> "Fields":
        rows = np.arange(size)
        return cls(lambda name: list(columns.get(name) or [None] * size), rows, 0 * rows, original, problems)


def splits(path: str) -> list[tuple[str, str]]:
    """Each way to read it as a name and a path within that, the longest name first."""
    return [(path[:at], path[at + 1 :]) for at in reversed(range(len(path))) if path[at] == "."]


def attribute_for(key: str) -> str:
    """Where a Struct that stands for a JSON object holds this member."""
    return f"_{key.encode().hex()}"


def column_at(nodes: list[Any], path: str) -> list[Any]:
    """Follows dots into objects and lists, with a literal name winning at each level."""
    found = _children(nodes, path)
    for key, rest in splits(path):
        if _has_any(children := _children(nodes, key)):
            values = column_at(children, rest)
            pairs = zip(found, values, strict=True)
            found = [new if old is None else old for old, new in pairs] if _has_any(found) else values
    return found


def _has_any(values: list[Any]) -> bool:
    return any(values[:1]) or values.count(None) < len(values)


def _children(nodes: list[Any], key: str) -> list[Any]:
    at, attribute = int(key) if key.isdecimal() else -1, attribute_for(key)
    with suppress(AttributeError):
        return list(map(attrgetter(attribute), nodes))
    with suppress(TypeError):
        return list(map(dict.get, nodes, repeat(key)))
    if set(map(type, nodes)) == {list}:
        with suppress(IndexError):
            return [None] * len(nodes) if at < 0 else list(map(itemgetter(at), nodes))

    def child(node: Any) -> Any:
        if isinstance(node, Struct):
            return getattr(node, attribute)
        return node[at] if type(node) is list and 0 <= at < len(node) else None

    return [node.get(key) if type(node) is dict else child(node) if node else None for node in nodes]
