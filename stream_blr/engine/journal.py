"""What a batch has changed so far, so that it can be taken back."""

from collections.abc import Callable
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
_Calls = list[tuple[Callable[..., object], tuple[Any, ...]]]


class Journal:
    def __init__(self) -> None:
        self._on_undo: _Calls = []
        self._on_commit: _Calls = []

    def note(self, undo: Callable[..., object], *arguments: Any) -> None:
        self._on_undo.append((undo, arguments))

    def on_commit(self, finish: Callable[..., object], *arguments: Any) -> None:
        self._on_commit.append((finish, arguments))

    def put(self, mapping: dict[Key, Value], key: Key, value: Value | None) -> None:
        """None removes the key."""
        self.note(_put, mapping, key, mapping.get(key))
        _put(mapping, key, value)

    def undo(self) -> None:
        self._end(self._on_undo[::-1])

    def commit(self) -> None:
        self._end(self._on_commit)

    def _end(self, calls: _Calls) -> None:
        self._on_undo, self._on_commit = [], []
        for function, arguments in calls:
            function(*arguments)


def _put(mapping: dict[Key, Value], key: Key, value: Value | None) -> None:
    if value is None:
        del mapping[key]
    else:
        mapping[key] = value
