"""A column of keys or values that lie in one run of bytes, which is the form that the writing kernel takes.

Outputs are encoded as one text, with a line for each message. Kept like this, they reach their batches without ever
being cut into an object each and joined again.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Packed:
    data: bytes
    starts: NDArray[np.int64]  # of each entry, in `data`
    sizes: NDArray[np.int64]  # with -1 for a null

    @classmethod
    def of(cls, column: "Sequence[bytes | None] | Packed") -> "Packed":
        """Return the column in this form, which it may have already."""
        if isinstance(column, Packed):
            return column
        sizes = _sizes(column)
        lengths = np.maximum(sizes, 0)
        return cls(b"".join(filter(None, column)), lengths.cumsum() - lengths, sizes)

    @classmethod
    def of_lines(cls, text: bytes) -> "Packed":
        """Take each line as an entry, without the newline that must end it."""
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        sizes = np.diff(ends, prepend=-1) - 1
        return cls(text, ends - sizes, sizes)

    @classmethod
    def joined(cls, columns: "Sequence[Sequence[bytes | None] | Packed]") -> "Packed":
        """Put one or more columns one after another."""
        if not any(isinstance(column, Packed) for column in columns):
            return cls.of(list(chain(*columns)))  # This copies the bytes only once.
        parts = list(map(cls.of, columns))
        shifts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
        starts = np.concatenate([part.starts + shift for part, shift in zip(parts, shifts, strict=True)])
        return cls(b"".join(part.data for part in parts), starts, np.concatenate([part.sizes for part in parts]))

    def selected(self, rows: NDArray[np.int64]) -> "Packed":
        """Return these entries, which may repeat. No bytes are copied."""
        return Packed(self.data, self.starts[rows], self.sizes[rows])

    @property
    def lengths(self) -> NDArray[np.int64]:
        """How many bytes each entry has, which is 0 for a null."""
        return np.maximum(self.sizes, 0)

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[bytes | None]:
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            yield None if size < 0 else self.data[start : start + size]


def _sizes(column: Sequence[bytes | None]) -> NDArray[np.int64]:
    with suppress(TypeError):  # This is the quick way, which works unless there is a null.
        return np.fromiter(map(len, cast(Sequence[bytes], column)), np.int64, len(column))
    return np.array([-1 if entry is None else len(entry) for entry in column], np.int64)
