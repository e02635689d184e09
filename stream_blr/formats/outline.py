"""A JSON decoder that builds only what leads to the wanted fields, so that a payload's other members cost little."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import msgspec

from stream_blr.formats.fields import attribute_for, splits

_SCALAR: Any = str | int | float | bool | None


def outline_decoder(paths: Iterable[str], batch: str | None) -> Callable[[bytes], Any]:
    """It gives a Struct in the place of each object on the way to a field, and checks less of what it skips."""
    wanted = dict.fromkeys(paths, Any)
    try:
        events = list[_outline(frozenset(wanted.items())) | list | _SCALAR]  # type: ignore[misc,valid-type]
        whole = ({batch: events | dict | _SCALAR} if batch else {}) | wanted
        return msgspec.json.Decoder(_outline(frozenset(whole.items())) | events | _SCALAR).decode
    except ValueError:  # a name that JSON must escape
        return msgspec.json.decode


@cache
def _outline(wanted: frozenset[tuple[str, Any]]) -> Any:
    """Of paths, and the types at their ends."""
    ends = dict(wanted)
    below: dict[str, set[tuple[str, Any]]] = {}
    for path, kind in wanted:
        for key, rest in splits(path):
            below.setdefault(key, set()).add((rest, kind))
    kinds = ends | {
        key: Any if key in ends else _outline(frozenset(own)) | list | _SCALAR for key, own in below.items()
    }
    members = [(attribute_for(key), kind, None) for key, kind in kinds.items()]
    return msgspec.defstruct("Outline", members, rename={attribute_for(key): key for key in kinds}, gc=False)
