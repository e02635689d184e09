"""Reads the fields of `input.carry`, which pass the engine by and are published with the prediction.

Every value becomes text, so that no output can take the zeros off `007` or round a long id, and so that one schema fits
whatever is sent. A field that is absent or null is None. Rows that carry the same share one dict, so none is changed.
"""

from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np

from stream_blr.errors import Unusable
from stream_blr.events.row_checks import RowChecks
from stream_blr.events.rows import Objects, distinct
from stream_blr.files.typed_cells import spelt
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import dump
from stream_blr.formats.whole_numbers import LARGEST_EXACT

MOST_CARRIED_BYTES = 1024  # of one value
_SAFE_LENGTH = MOST_CARRIED_BYTES // 4  # A character has at most 4 bytes.


def read_carried(checks: RowChecks, fields: Fields, names: Sequence[str]) -> Objects:
    """Return what each row carries, by field. Reject the rows with a value that cannot be carried whole."""
    columns = [_texts(checks, fields.column(name), name) for name in names]
    combinations, places = distinct(list(zip(*columns, strict=True)))
    carried = np.fromiter((dict(zip(names, each, strict=True)) for each in combinations), object, len(combinations))
    return carried[places]


def _texts(checks: RowChecks, values: list[Any], field: str) -> list[str | None]:
    kinds = set(map(type, values))
    if kinds <= {str, NoneType} and max(map(len, filter(None, values)), default=0) <= _SAFE_LENGTH:
        return values
    texts: list[str | None] = [None] * len(values)
    checks.read_singly(checks.rows, np.ones(len(values), np.bool_), lambda row: _text(values[row], field), texts)
    return texts


def _text(value: object, field: str) -> str | None:
    """Return text as it is, a number as a table would write it, and anything else as JSON. Raise Unusable."""
    if value is None:
        return None
    if isinstance(value, str):
        text = value
    elif isinstance(value, float):
        if LARGEST_EXACT <= abs(value) < np.inf:
            raise Unusable("bad_value", f"the field {field!r} is a float beyond 2^53, so its last digits may be lost")
        text = spelt(value)
    else:
        text = dump(value).decode()
    if len(text.encode(errors="replace")) > MOST_CARRIED_BYTES:
        raise Unusable(
            "too_large", f"the field {field!r} is longer than the {MOST_CARRIED_BYTES} bytes that are carried"
        )
    return text
