"""Makes room in the arrays that have a row for each sensor. Rows cost memory only once they are used."""

import math
import mmap
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# While an array is copied it takes twice its memory. So one that has become large goes straight to an ample size,
# which is the most that a partition holds by default. Far more might be refused, even if it is never used.
_LARGE_BYTES, _AMPLE_BYTES = 2**25, 2**30
_SMALL_BYTES = 2**18  # Up to here, the unused rows cost too little to be worth a mapping of their own.


def rows_for(wanted: int, row_bytes: int) -> int:
    """Say how many rows to make room for, when so many are wanted."""
    return max(2 * wanted, _AMPLE_BYTES // row_bytes if wanted * row_bytes > _LARGE_BYTES else 0)


@cache
def shared_row(row: int) -> int:
    """Return the one object for this row number. Otherwise each table would keep one of 32 bytes for each sensor."""
    return row


def with_rows(array: NDArray[Any], rows: int, used: int, axis: int = 0) -> NDArray[Any]:
    """Return an array of so many rows, with the first `used` copied and the others zero."""
    shape, kept = list(array.shape), (slice(None),) * axis + (slice(used),)
    shape[axis] = rows
    longer = _untouched_zeros(shape, array.dtype)
    longer[kept] = array[kept]
    return longer


def _untouched_zeros(shape: list[int], kind: np.dtype[Any]) -> NDArray[Any]:
    """Return zeros that cost nothing until they are written. `np.zeros` promises that only for a large array."""
    size = math.prod(shape) * kind.itemsize
    if kind.hasobject or not _SMALL_BYTES < size < _LARGE_BYTES:
        return np.zeros(shape, kind)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), kind).reshape(shape)
