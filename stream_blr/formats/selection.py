"""Which parts of a message must be read, so that a reader can pass over the rest.

A reader may give more than is selected. What it gives must read the same at the selected paths as the whole would.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from stream_blr.formats.outline import outline_decoder

# The paths that are wanted within a value. None stands for all of it, and an empty set for none of it.
Paths: TypeAlias = frozenset[str] | None


@dataclass(frozen=True)
class Selection:
    """The wanted parts of a message."""

    paths: Paths
    decode_json: Callable[[bytes], Any]

    @classmethod
    def of(cls, paths: Iterable[str], batch: str | None) -> "Selection":
        """Select these fields: in one event, in a list of events, or in a list under `batch`."""
        in_event = frozenset(paths)
        in_batch = {f"{batch}.{path}" for path in in_event} if batch else set()
        return cls(in_event | in_batch, outline_decoder(in_event, batch))


EVERYTHING = Selection(None, msgspec.json.Decoder().decode)


def is_wanted(paths: Paths) -> bool:
    return paths is None or bool(paths)


def within_member(paths: Paths, name: str) -> Paths:
    """Return the paths that are wanted within an object's member of this name."""
    if paths is None or name in paths:
        return None
    return frozenset(path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}."))


def within_items(paths: Paths) -> Paths:
    """Return the paths that are wanted within a list's items, which may be a batch's events or be named by number."""
    if paths is None or any(map(str.isdecimal, paths)):
        return None
    first_steps = (path.partition(".") for path in paths)
    return paths | {rest for step, _, rest in first_steps if step.isdecimal()}


def within_values(paths: Paths) -> Paths:
    """Return the paths that are wanted within a map's values. Any path could be a key, so it is all or nothing."""
    return None if is_wanted(paths) else paths
