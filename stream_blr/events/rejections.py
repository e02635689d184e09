"""Why an event cannot be used: the reasons that a rejection can give, and help in wording its message.

Users count and alert on the reasons, so a reason keeps its name. docs/events.md explains each. The fields of a
`Rejection` are declared with those of the other outputs, in `outputs/table.py`.
"""

from stream_blr.outputs.table import KEPT_BYTES, Rejection

__all__ = ["KEPT_BYTES", "NO_PAST_VALUE", "REASONS", "REFERENCE_REASONS", "Rejection", "brief"]

_MOST_NAMES, _LONGEST_NAME = 8, 40

# Why a reference that was read without fault teaches nothing. No reading is rejected for one of these.
REFERENCE_REASONS = ("expired_period", "expired_reference", "incomplete", "retracted", "revised", "unusable")

NO_PAST_VALUE = "no_past_value"  # of a delayed feature. Every sensor starts with some of these.

REASONS = (
    "bad_body",
    "bad_row",
    "bad_schema",
    "bad_time",
    "bad_value",
    "empty",
    "features_changed",
    "invalid_json",
    "misaligned_reference",
    "missing_field",
    "name_too_long",
    NO_PAST_VALUE,
    "out_of_range",
    "state_full",
    "too_deep",
    "too_large",
    "too_many_features",
    "transform_failed",
    "unkeyed",
    "unknown_channel",
    "unknown_feature",
    "unknown_schema",
    *REFERENCE_REASONS,
)


def brief(names: tuple[str, ...]) -> str:
    """List names that a user chose, however many and however long, briefly enough for a message."""
    shown = ", ".join(repr(name[:_LONGEST_NAME]) for name in names[:_MOST_NAMES])
    left_out = len(names) - _MOST_NAMES
    return f"{shown} and {left_out} more" if left_out > 0 else shown
