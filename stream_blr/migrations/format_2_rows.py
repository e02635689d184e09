"""Turns a state row of format 2 into one of format 3. Frozen: it must keep giving the same numbers.

Format 3 ends an adaptive row with the pool of the slow member. One that is empty is all zeros.
"""

import numpy as np

from stream_blr.migrations.format_2_layout import Floats, row_sizes, total

_POOL_FIELDS = 5


def is_format_2(kind: str, columns: int, row: Floats) -> bool:
    return len(row) == total(row_sizes(kind, columns))


def migrate_format_2_row(kind: str, columns: int, row: Floats) -> Floats:
    """Return the format 3 row for one of format 2."""
    return np.append(row, np.zeros(_POOL_FIELDS + columns)) if kind == "adaptive" else row
