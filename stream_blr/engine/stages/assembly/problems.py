"""Says why a window makes no reading, in the words of its rejection."""

import math

import numpy as np

from stream_blr.engine.stages.assembly.columns import Columns
from stream_blr.errors import Unusable
from stream_blr.formats.times import to_iso
from stream_blr.model.tag_windows.layout import SPOILT, Closed


def problem_of(columns: Columns, closed: Closed, row: int) -> Unusable | None:
    """Name the first tag that a closed window lacks. Return None if one of its own tags has been rejected already."""
    values, time = closed.values[row], closed.windows["time"][row]
    if ((values == SPOILT) & (closed.stamps[row] >= time)).any():
        return None
    column = int(np.argmax(columns.rules.is_required & ~np.isfinite(values)))
    _, tag = columns.names[column]
    return Unusable("missing_field", f"the tag {tag!r} {_what_is_wrong(columns, closed, row, column)}")


def _what_is_wrong(columns: Columns, closed: Closed, row: int, column: int) -> str:
    stamp, unheld, hold = closed.stamps[row, column], closed.unheld_stamps[row, column], columns.rules.holds[column]
    if not math.isnan(closed.values[row, column]):
        return f"is missing: it had no usable value at {to_iso(stamp)}"
    if hold <= 0:
        return "is missing: if it is sent only on change, set input.hold"
    if closed.windows["time"][row] - unheld <= hold:
        mode = "maintenance" if columns.has_maintenance else "a query"
        return f"is stale after {mode}: its last value, of {to_iso(unheld)}, came during that and is not held"

    last = stamp if math.isnan(unheld) else unheld
    words = (
        "is missing" if math.isnan(last) else f"is stale: its last value, of {to_iso(last)}, is older than input.hold"
    )
    # A tag whose own message says maintenance leaves no trace, so nothing shows whether there was one.
    if columns.has_maintenance and math.isnan(closed.stamps[row, columns.rules.mode_column]):
        words += ". Any value that came during maintenance does not count"
    return words
