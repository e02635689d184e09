"""Keeps a long array of fixed-size records in a temporary file, to be read and changed a few at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_blr.errors import Failure

Records = NDArray[np.void]

_BYTES_KEPT_IN_MEMORY = 2**25


class RecordFile:
    """Add all the records, and then read and change them. They stay in memory while they are few."""

    def __init__(self, record: np.dtype[Any], purpose: str) -> None:
        """`purpose` names the feature that needs the file, for the message when the disk is full."""
        self._file = SpooledTemporaryFile(_BYTES_KEPT_IN_MEMORY)  # noqa: SIM115
        self._record, self._purpose = record, purpose

    def close(self) -> None:
        self._file.close()

    def add(self, records: Records) -> None:
        try:
            self._file.write(records.tobytes())
        except OSError as error:
            raise Failure(f"{self._purpose} needs a temporary file ({error.strerror}): set TMPDIR") from None

    def read(self, start: int, count: int) -> Records:
        self._file.seek(start * self._record.itemsize)
        return np.frombuffer(self._file.read(count * self._record.itemsize), self._record)

    @contextmanager
    def changing(self, places: NDArray[np.int64]) -> Iterator[Records]:
        """Give the records at these places, in that order, and write them back when the block ends."""
        order = np.argsort(places)
        ascending = places[order]
        # Records that follow one another are read and written together.
        runs = list(pairwise([0, *np.flatnonzero(np.diff(ascending) > 1) + 1, len(places)]))
        records = np.empty(len(places), self._record)
        for first, end in runs:
            records[order[first:end]] = self.read(ascending[first], end - first)
        yield records
        for first, end in runs:
            self._file.seek(ascending[first] * self._record.itemsize)
            self._file.write(records[order[first:end]].tobytes())
