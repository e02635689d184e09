"""Formats 1 and 2 stored an activity of 12 numbers, of which the last 6 are the plateaus.

Format 3 adds 4 to the plateaus, and then 9 that follow the estimates. All start at zero.
"""

_STORED_NUMBERS, _STORED_PLATEAUS = 12, 6
_ADDED_TO_PLATEAUS, _ADDED_AFTER = 4, 9


def migrate_activity(numbers: bytes) -> bytes:
    """Return an old activity in today's layout, and any other as it is."""
    return numbers + bytes(8 * (_ADDED_TO_PLATEAUS + _ADDED_AFTER)) if len(numbers) == 8 * _STORED_NUMBERS else numbers


def migrate_plateaus(plateaus: list[float]) -> list[float]:
    """Return the plateaus of an old export in today's layout, and any others as they are."""
    return plateaus + [0.0] * _ADDED_TO_PLATEAUS if len(plateaus) == _STORED_PLATEAUS else plateaus
