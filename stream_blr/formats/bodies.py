"""Sorts a run of messages by the reader that each needs, so that a reader gets all its bodies in one call.

Nearly always a run has a single schema. Its frame is then read once, and not once for each message.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from stream_blr.errors import Unusable
from stream_blr.formats.framing import END_OF_NUMBER, Reader, read_frame
from stream_blr.formats.json import checked
from stream_blr.formats.selection import Selection


class Bodies:
    """The messages of a run. The caller gives each usable row a reader or rejects it, and can then `read` them."""

    def __init__(self, values: Sequence[bytes | None]) -> None:
        self.usable_rows: list[int] = []  # those of the values that are not unreadable, empty or too large
        self._values: Sequence[Any] = values
        self._problems: list[Unusable | None] = [None] * len(values)
        # The rows and their bodies, by their reader and their indexes.
        self._groups: dict[tuple[Reader, tuple[int, ...]], tuple[list[int], list[bytes]]] = defaultdict(
            lambda: ([], [])
        )
        for row, value in enumerate(values):
            try:
                checked(value)
                self.usable_rows.append(row)
            except Unusable as problem:
                self.reject([row], problem)

    def by_frame(self, headers: Sequence[bytes | None] | None) -> dict[tuple[bytes | None, bytes], list[int]]:
        """Group the usable rows by what names their schema: their header, or else their first bytes."""
        groups: dict[tuple[bytes | None, bytes], list[int]] = defaultdict(list)
        for row in self.usable_rows:
            header = headers and headers[row]
            groups[(header, b"") if header else (None, self._values[row][:END_OF_NUMBER])].append(row)
        return groups

    def reject(self, rows: list[int], problem: Unusable) -> None:
        for row in rows:
            self._problems[row] = problem.with_traceback(None)  # A traceback would keep the whole poll in memory.

    def add_unframed(self, rows: list[int], reader: Reader) -> None:
        """Have these values read as they are."""
        own_rows, bodies = self._groups[reader, ()]
        own_rows += rows
        bodies += [self._values[row] for row in rows]

    def add_framed(self, rows: list[int], header: bytes | None, reader: Reader, has_indexes: bool) -> None:
        """Have these values, which all have this header, read without their frames."""
        frame = None  # of the last value, and empty if that is in the header
        for row in rows:
            value = self._values[row]
            if frame is None or not value.startswith(frame):
                try:
                    start, indexes = read_frame(value, header, has_indexes)
                except Unusable as problem:
                    self.reject([row], problem)
                    continue
                frame = value[:start]
                own_rows, bodies = self._groups[reader, indexes]
            own_rows.append(row)
            bodies.append(value[start:])

    def read(self, selection: Selection) -> list[Any]:
        """Return what each message holds, as far as it is selected, or an Unusable."""
        contents: list[Any] = self._problems.copy()
        for (reader, indexes), (rows, bodies) in self._groups.items():
            for row, content in zip(rows, reader(bodies, indexes, selection), strict=True):
                contents[row] = content
        return contents
