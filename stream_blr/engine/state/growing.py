"""Makes room in the arrays that have a row for each sensor. Rows cost memory only once they are used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# While an array is copied it takes twice its memory. So one of so many rows gets room for any fleet that is likely.
_MANY_ROWS, _ROOM_FOR_MANY = 2**15, 12


def with_room(array: NDArray[Any], used: int, wanted: int, axis: int = 0) -> NDArray[Any]:
    """Return a longer array, of at least `wanted` rows, with the first `used` copied and the others zero."""
    shape, kept = list(array.shape), (slice(None),) * axis + (slice(used),)
    shape[axis] = wanted * (2 if wanted < _MANY_ROWS else _ROOM_FOR_MANY)
    longer = np.zeros(shape, array.dtype)
    longer[kept] = array[kept]
    return longer
