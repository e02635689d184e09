"""Chunks to lines, whatever ends them, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from stream_blr.errors import DamagedFile

MAX_LINE_BYTES = 2**20

Item = TypeVar("Item")


class Source(Protocol):
    label: str
    is_pipe: bool
    encoding: str | None

    def chunks(self, *, scanning: bool = False) -> Iterator[bytes]: ...


class Lines(NamedTuple):
    numbers: Sequence[int]  # as an editor shows them
    content: list[bytes]


def split_lines(chunks: Iterable[bytes]) -> Iterator[Lines]:
    """The lines that each chunk completes. One that is too long keeps a byte more than the limit."""
    number, unfinished, after_return = 1, b"", False
    for chunk in chunks:
        if chunk:
            # A line is delivered at its \r, so the \n that may follow in the next chunk ends nothing.
            skip = after_return and chunk.startswith(b"\n")
            after_return = chunk.endswith(b"\r")
            chunk = chunk[1:] if skip else chunk
        lines = chunk.splitlines()
        if lines:
            lines[0] = unfinished + lines[0][: MAX_LINE_BYTES + 1 - len(unfinished)]
            unfinished = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        yield Lines(range(number, number + len(lines)), lines)
        number += len(lines)
    if unfinished:
        yield Lines([number], [unfinished])


def until_damage(items: Iterable[Item]) -> Iterator[Item]:
    """For scans. Damage is reported when the reading gets there, after the good rows."""
    with suppress(DamagedFile):
        yield from items


def shortened(text: str) -> str:
    """A value as a message quotes it."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
