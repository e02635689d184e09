"""Why an event cannot be used: the reasons that a rejection can give, and help in wording its message.

The reasons are listed in `outputs/reasons.py`. The fields of a `Rejection` are declared with those of the other
outputs, in `outputs/table.py`.
"""

from stream_blr.outputs.reasons import REASONS, REFERENCE_REASONS, WHAT_TO_DO
from stream_blr.outputs.table import KEPT_BYTES, Rejection

__all__ = ["KEPT_BYTES", "NO_PAST_VALUE", "REASONS", "REFERENCE_REASONS", "WHAT_TO_DO", "Rejection", "brief"]

_MOST_NAMES, _LONGEST_NAME = 8, 40

NO_PAST_VALUE = "no_past_value"  # of a delayed feature. Every sensor starts with some of these.


def brief(names: tuple[str, ...]) -> str:
    """List names that a user chose, however many and however long, briefly enough for a message."""
    shown = ", ".join(repr(name[:_LONGEST_NAME]) for name in names[:_MOST_NAMES])
    left_out = len(names) - _MOST_NAMES
    return f"{shown} and {left_out} more" if left_out > 0 else shown
