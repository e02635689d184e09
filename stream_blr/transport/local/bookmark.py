"""How much of an input the state has seen. An input is known by its rows, not by its name."""

import hashlib
from collections.abc import Sequence

from msgspec import Struct

from stream_blr.errors import Failure
from stream_blr.records import MARKER_PREFIX, Changes, pack, unpack
from stream_blr.transport.local.files import BadRow

Row = bytes | BadRow

_TOTAL_KEY = MARKER_PREFIX + b"rows"


class _Mark(Struct):
    rows: int
    digest: bytes = b""


def _bytes(rows: Sequence[Row]) -> bytes:
    return b"\n".join([row.raw if isinstance(row, BadRow) else row for row in rows] + [b""])


class Bookmark:
    def __init__(self, markers: dict[bytes, bytes], name: str) -> None:
        self.rows = 0  # of this input, skipped ones included
        self.skipped = 0
        self._markers = markers
        self._name = name
        self._key: bytes | None = None
        self._seen = _Mark(0)
        self._digest = hashlib.sha256()
        self.earlier_rows = unpack(_TOTAL_KEY, markers[_TOTAL_KEY], _Mark).rows if _TOTAL_KEY in markers else 0

    def identify(self, first_row: Row, resume: bool) -> None:
        self._key = MARKER_PREFIX + b"file:" + hashlib.sha256(_bytes([first_row])).hexdigest()[:32].encode()
        if resume and self._key in self._markers:
            self._seen = unpack(self._key, self._markers[self._key], _Mark)
            self.earlier_rows -= self._seen.rows

    def unseen(self, rows: list[Row]) -> list[Row]:
        skip = min(len(rows), max(0, self._seen.rows - self.rows))
        self._digest.update(_bytes(rows[:skip]))
        self.skipped += skip
        if skip and self.skipped == self._seen.rows and self._digest.digest() != self._seen.digest:
            raise self._changed()
        self._digest.update(_bytes(rows[skip:]))
        self.rows += len(rows)
        return rows[skip:]

    def check_end(self) -> None:
        if self.rows < self._seen.rows:
            raise self._changed()

    def _changed(self) -> Failure:
        return Failure(
            f"{self._name} starts like an input of which this state has seen {self._seen.rows} rows, but those rows "
            "have changed. Use a new state file, or set recovery.accept to new_input to learn it all as new."
        )

    def changes(self) -> Changes:
        if self.rows <= self._seen.rows:
            return {}
        marks = {_TOTAL_KEY: _Mark(self.earlier_rows + self.rows)}
        if self._key:
            marks[self._key] = _Mark(self.rows, self._digest.digest())
        return {key: pack(key, mark) for key, mark in marks.items()}
