"""Remembers how much of an input the state has seen, so that a second run learns only the rows that are new.

The rules:

- An input is known by its first data row as it is written, not by its name. So a file may be renamed, or piped in.
- The rows that the state has seen are skipped, but must be unchanged. If they differ or are missing, the run stops.
- The last of them may have been read while it was half written. If it has grown since, it is read again.

The marks are stored in the same transaction as the state, under keys that start with `MARKER_PREFIX`.
"""

import hashlib
import logging
from collections.abc import Sequence

from msgspec import Struct

from stream_blr.errors import Failure
from stream_blr.records import MARKER_PREFIX, Changes, pack, unpack

log = logging.getLogger(__name__)

# The key of the mark that counts the rows of all inputs together.
_TOTAL_KEY = MARKER_PREFIX + b"rows"


class _Mark(Struct):
    """The stored record of the rows that have been seen of one input."""

    rows: int
    digest: bytes = b""  # of all rows but the last
    last_row: bytes = b""  # kept whole, because a file that is still being written may end in half a row


class Bookmark:
    """Follows one input: `identify` it by its first row, `advance` over all its rows, and store the `changes`."""

    def __init__(self, markers: dict[bytes, bytes], name: str, is_stored: bool = True) -> None:
        """`markers` are the stored marks of all inputs, and `name` is what messages call this one.

        Unless the bookmark `is_stored`, it only counts.
        """
        self.rows = 0  # how many rows of this input have passed, skipped ones included
        self.skipped = 0
        # How many rows the state has seen of other inputs.
        self.earlier_rows = unpack(_TOTAL_KEY, markers[_TOTAL_KEY], _Mark).rows if _TOTAL_KEY in markers else 0
        self._markers = markers
        self._name, self._is_stored = name, is_stored
        self._key: bytes | None = None
        self._seen = _Mark(0)  # what earlier runs have seen of this input
        self._digest = hashlib.sha256()
        self._last_row = b""

    def identify(self, first_row: bytes, resume: bool) -> None:
        """Look the input up by its first data row. Unless `resume` is set, it counts as new even if it is known."""
        self._key = MARKER_PREFIX + b"file:" + hashlib.sha256(first_row).hexdigest()[:32].encode()
        if resume and self._key in self._markers:
            self._seen = unpack(self._key, self._markers[self._key], _Mark)
            self.earlier_rows -= self._seen.rows

    @property
    def is_known(self) -> bool:
        """Whether the state has seen rows of this input in an earlier run."""
        return self._seen.rows > 0

    def advance(self, rows: Sequence[bytes]) -> int:
        """Pass the input's next rows, and return how many of the first of them to skip, as the state has seen them."""
        seen_count = min(len(rows), max(0, self._seen.rows - self.rows))
        self._take(rows[:seen_count])
        skip_count = seen_count
        if seen_count and self.rows == self._seen.rows:
            self._check_unchanged()
            last_row_has_grown = self._last_row.strip() != self._seen.last_row.strip()
            if last_row_has_grown:
                log.warning(
                    "data row %d of %s was read while half written, and is read again", self.rows - 1, self._name
                )
                skip_count -= 1
        self._take(rows[seen_count:])
        self.skipped += skip_count
        return skip_count

    def _take(self, rows: Sequence[bytes]) -> None:
        """Count rows, and bring the digest up to the row before the last."""
        self.rows += len(rows)
        if rows and self._is_stored:
            self._digest.update(b"\n".join([self._last_row, *rows[:-1], b""]))
            self._last_row = rows[-1]

    def _check_unchanged(self) -> None:
        """Raise Failure unless the rows so far are those that the state has seen. The last one may have grown."""
        if self._digest.digest() != self._seen.digest or not self._last_row.startswith(self._seen.last_row):
            raise self._changed()

    def count(self, rows: int) -> Changes:
        """Count rows that come from no file, and so are never recognised again. Return the record to store."""
        self.earlier_rows += rows
        return {_TOTAL_KEY: pack(_TOTAL_KEY, _Mark(self.earlier_rows))}

    def check_end(self) -> None:
        """Raise Failure if the input has ended before the rows that the state has seen did."""
        if self.rows < self._seen.rows:
            raise self._changed()

    def _changed(self) -> Failure:
        return Failure(
            f"{self._name} starts like an input of which this state has seen {self._seen.rows} rows, but those rows "
            "have changed. Use a new state file, or set recovery.accept to new_input to learn the rows that differ."
        )

    def changes(self) -> Changes:
        """Return the records to store with the state. There are none while known rows are still being skipped."""
        if self._key is None or self.rows < self._seen.rows:
            return {}
        marks = {
            _TOTAL_KEY: _Mark(self.earlier_rows + self.rows),
            self._key: _Mark(self.rows, self._digest.digest(), self._last_row),
        }
        return {key: pack(key, mark) for key, mark in marks.items()}
