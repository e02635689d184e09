"""What every format gives the decoder: a run of events, read a field at a time."""

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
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


def column_at(nodes: list[Any], path: str) -> list[Any]:
    """Follows dots into objects and lists, with a literal name winning at each level."""
    found: list[Any] | None = None
    for end in (len(path), *(at for at in reversed(range(len(path))) if path[at] == ".")):
        values = _children(nodes, path[:end])
        if values.count(None) < len(nodes):
            values = values if end == len(path) else column_at(values, path[end + 1 :])
            found = (
                values
                if found is None
                else [new if old is None else old for old, new in zip(found, values, strict=True)]
            )
            if None not in found:
                break
    return found or [None] * len(nodes)


def _children(nodes: list[Any], key: str) -> list[Any]:
    try:
        return list(map(dict.get, nodes, repeat(key)))
    except TypeError:
        at = int(key) if key.isdecimal() else -1
        if set(map(type, nodes)) == {list} and at < min(map(len, nodes)):
            return [None] * len(nodes) if at < 0 else list(map(itemgetter(at), nodes))
        return [
            node.get(key) if type(node) is dict else node[at] if type(node) is list and 0 <= at < len(node) else None
            for node in nodes
        ]
