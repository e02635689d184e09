"""Keeps batches in a temporary file until a run is over, so that memory does not grow with the input."""

import pickle
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Generic, TypeVar

from stream_blr.errors import Failure

Batch = TypeVar("Batch")

_BYTES_KEPT_IN_MEMORY = 2**25


class BatchFile(Generic[Batch]):
    """Add all the batches, then iterate over them. They stay in memory while they are few."""

    def __init__(self, purpose: str) -> None:
        """`purpose` names the feature that needs the file, for the message when the disk is full."""
        self._file = SpooledTemporaryFile(_BYTES_KEPT_IN_MEMORY)  # noqa: SIM115
        self._purpose = purpose
        self._count = 0

    def close(self) -> None:
        self._file.close()

    def add(self, batch: Batch) -> None:
        try:
            pickle.dump(batch, self._file, protocol=5)  # From this one on, arrays are written without a copy.
        except OSError as error:
            raise Failure(f"{self._purpose} needs a temporary file ({error.strerror}): set TMPDIR") from None
        self._count += 1

    def __iter__(self) -> Iterator[Batch]:
        """Give the batches back in the order in which they were added. None may be added afterwards."""
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)
