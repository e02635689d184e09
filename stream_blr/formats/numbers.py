"""The one rule for what text is a number: ASCII digits, with an optional sign, decimal point and exponent.

`files/numbers.py` turns a spreadsheet's spellings, such as 1.234,5, into this one before it asks here.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LONGEST_NUMBER = 400  # in characters, of a number that an event holds as text

# Narrower than float(), which also reads "1_000" and other scripts' digits.
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
# On text of only these characters, float() accepts just what `_NUMBER` does, and ignores the space around it.
_NUMBER_CHARACTERS = re.compile(r"[-+.0-9eE \n]*")


def parse_number(text: str) -> float | None:
    """Return the number that the text spells, which may be NaN or infinite, or None if it spells none."""
    return float(text) if _NUMBER.fullmatch(text) else None


def number_in_field(text: str) -> float | None:
    """Return the number in an event's text field, or None if it holds none or is too long."""
    text = text.strip()
    return parse_number(text) if len(text) < LONGEST_NUMBER else None


def parse_column(texts: Sequence[str]) -> list[Any] | None:
    """Read a whole column at once, with None for each empty text. Return None if any text needs a closer look."""
    if not _NUMBER_CHARACTERS.fullmatch("".join(texts)):
        return None
    try:
        if all(texts):
            return list(map(float, texts))
        return [float(text) if text else None for text in texts]
    except ValueError:
        return None


def shortest_float(single: float) -> float:
    """Return a 32-bit float as its sender would write it in JSON: 14.1, and not the 14.100000381 that it widens to."""
    return float(str(np.float32(single)))


def shortest_floats(singles: NDArray[np.float32]) -> list[float]:
    """Do what `shortest_float` does, for a whole column."""
    return list(map(float, map(str, singles)))
