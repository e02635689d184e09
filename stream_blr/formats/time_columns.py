"""Reads a whole column of times at once, where all its texts have their digits in the same places.

The texts are laid out as a matrix of bytes, with a row for each, so that numpy does all the work. These are only
shortcuts for `times.TimeParser`, which reads the column in another way if one of them declines or raises ValueError.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

Microseconds = NDArray[np.int64]

_ISO_PARTS = re.compile(
    r"(?P<local>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)(?P<zone>Z|[+-]\d\d:\d\d)?", re.ASCII
)
_UP_TO_MICROSECONDS = len("2000-01-01T00:00:00.000000")
# What strptime takes for the parts that a pattern lacks, and each directive's start and width in that text.
_ISO_DEFAULT = b"1900-01-01T00:00:00"
_ISO_PLACES = {"%Y": (0, 4), "%m": (5, 2), "%d": (8, 2), "%H": (11, 2), "%M": (14, 2), "%S": (17, 2)}


def read_alike_iso(texts: list[Any]) -> tuple[Microseconds, Microseconds | None] | None:
    """Return the local times of ISO 8601 texts, and their zones' offsets if they have any.

    Return None unless all are texts that differ only in their digits.
    """
    first = _ISO_PARTS.fullmatch(texts[0]) if texts and type(texts[0]) is str else None
    if not first:
        return None
    try:
        # The line breaks fall in one column only if all texts have one length.
        lines = ("\n".join(texts) + "\n").encode("ascii")
        letters = np.frombuffer(lines, np.uint8).reshape(len(texts), first.end() + 1)
    except (TypeError, ValueError):
        return None
    # Where the first text has a digit, a byte may be up to 9 above "0". Elsewhere it must be the very same.
    is_digit = _are_digits(letters[0])
    lowest = np.where(is_digit, np.uint8(ord("0")), letters[0])
    leeway = np.where(is_digit, np.uint8(9), np.uint8(0))
    if not (letters - lowest <= leeway).all():
        return None

    width = min(first.end("local"), _UP_TO_MICROSECONDS)
    local = _as_microseconds(letters[:, :width].copy())
    zone = first["zone"]
    if zone is None:
        return local, None
    if zone == "Z":
        return local, np.zeros_like(local)
    zone_digits = letters[:, [-6, -5, -3, -2]] - ord("0")  # of hh:mm, before the line break
    minutes: Any = zone_digits @ np.array([600, 60, 10, 1])
    if minutes.max() >= 24 * 60 or zone_digits[:, 2].max() >= 6:
        return None
    sign = -1 if zone.startswith("-") else 1
    return local, sign * 60_000_000 * minutes


def read_fixed_width(texts: list[str], pattern: str) -> Microseconds:
    """Return the local times of texts in a strptime pattern, by moving their digits to where ISO 8601 has them.

    Raise ValueError unless the pattern has only numbers of a fixed width and every text fits it.
    """
    letters = np.array(texts, "S").view(np.uint8).reshape(len(texts), -1)
    iso = np.tile(np.frombuffer(_ISO_DEFAULT, np.uint8), (len(texts), 1))
    at = 0
    for part in re.findall("%?.", pattern, re.DOTALL):
        is_number = part in _ISO_PLACES
        start, width = _ISO_PLACES.get(part, (0, 1))
        found = letters[:, at : at + width]
        at += width
        fits = _are_digits(found) if is_number else found == ord(part[0])
        if at > letters.shape[1] or not fits.all():
            raise ValueError
        if is_number:
            iso[:, start : start + width] = found
    if at != max(map(len, texts)):
        raise ValueError
    return _as_microseconds(iso)


def _are_digits(letters: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return letters - ord("0") < 10  # A byte below "0" wraps round to a large number.


def _as_microseconds(letters: NDArray[np.uint8]) -> Microseconds:
    """Read each row of bytes as an ISO 8601 time without a zone."""
    texts = letters.view(f"S{letters.shape[1]}")[:, 0]
    return texts.astype("datetime64[us]").view(np.int64)
