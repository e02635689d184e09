"""Formats 1 and 2 stored an activity of 12 numbers. Format 3 adds 9 that follow the estimates, and start at zero."""

_STORED_BYTES = 12 * 8
_ADDED = bytes(9 * 8)


def migrate_activity(numbers: bytes) -> bytes:
    """Return an old activity in today's layout, and any other as it is."""
    return numbers + _ADDED if len(numbers) == _STORED_BYTES else numbers
