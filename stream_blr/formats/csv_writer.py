"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from typing import Any, BinaryIO

import msgspec

_ESTIMATES = ("mean", "epistemic_variance", "aleatoric_variance", "std", "lower", "upper")
_PLAIN = ("y", *_ESTIMATES, "n", "reference_age_seconds")
_SOURCE = ("topic", "partition", "offset", "index")
COLUMNS = ("model", "sensor", "time", "x", *_PLAIN, "flags", *(f"source_{part}" for part in _SOURCE))

# A spreadsheet that splits at semicolons or tabs starts a new cell inside a name, quoted or not.
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")


class CsvWriter:
    """x is one cell of JSON, because sensors may differ in their features and the header is written first."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._has_header = False

    def write(self, predictions: list[dict[str, Any]]) -> None:
        text = io.StringIO()
        table = csv.writer(text)
        if not self._has_header:
            table.writerow(COLUMNS)
            self._has_header = True
        table.writerows(map(_row, predictions))
        self._stream.write(text.getvalue().encode(errors="replace"))


def _row(prediction: dict[str, Any]) -> list[object]:
    x, source = prediction["x"], prediction.get("source") or {}
    return [
        *(_inert(prediction.get(name)) for name in ("model", "sensor", "time")),
        x if isinstance(x, int | float) else _inert(msgspec.json.encode(x).decode()),
        *(None if value != value else value for value in map(prediction.get, _PLAIN)),  # NaN is left empty
        " ".join(prediction.get("flags") or ()),
        *(_inert(source.get(part)) for part in _SOURCE),
    ]


def _inert(value: object) -> object:
    """An apostrophe makes a spreadsheet show as text what it would otherwise run."""
    return _FORMULA_START.sub(r"\1'", value) if isinstance(value, str) else value
