"""Takes rows out of their runs, so that they can be sorted by time.

A loose row is a plain tuple that sorts by time and then by name, and that can be written to disk. Rows are made into
runs again before they are decoded, and each keeps its place in its file, so a rejection still points to the right row.
"""

import math
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from stream_blr.errors import Unusable
from stream_blr.events.decoder import Decoder, Origin
from stream_blr.formats.fields import Fields
from stream_blr.formats.json import dump
from stream_blr.formats.times import to_iso
from stream_blr.formats.wanted import FileSettings, fields_of

Run = tuple[Fields, Origin]
# Stands for a time that cannot be read, so that its row sorts first and is rejected.
NO_TIME = -math.inf


class Row(NamedTuple):
    time: float
    name: str
    values: tuple[Any, ...]  # of the fields that the settings use
    offset: int
    place: int  # in its message's batch
    timestamp: int
    original: bytes | None  # the row as a message, or None where that can be made from the values
    problem: tuple[str, str] | None  # the reason and the text of its rejection
    has_own_time: bool  # If not, its time comes from `timestamp`.


class LooseRows:
    """Converts between runs and loose rows, for one source's settings."""

    def __init__(self, settings: FileSettings, decoder: Decoder[Any]) -> None:
        self._settings = settings
        self._decoder = decoder
        self._fields = list(dict.fromkeys(field.name for field in fields_of(settings)))

    def take(self, fields: Fields, origin: Origin) -> Iterator[tuple[Any, ...]]:
        """Return a run's rows as plain tuples in the shape of `Row`.

        Rows that `where` leaves out are dropped, and so are long rows of a quantity that the settings do not use.
        """
        names, times, has_own_time = self._decoder.identify(fields, origin)
        is_kept = self._decoder.keeps(fields)

        # A JSON event is kept as it came, with its unused members, unless a time must be added to it.
        originals: list[bytes | None] = [None] * len(times)
        if fields.messages:
            originals = [fields.original(row) if own else None for row, own in enumerate(has_own_time.tolist())]
        problems: list[tuple[str, str] | None] = [None] * len(times)
        for row, problem in fields.problems.items():
            is_kept[row] = True
            originals[row] = fields.original(row)
            problems[row] = (problem.reason, str(problem))

        rows = zip(
            np.nan_to_num(times, nan=NO_TIME).tolist(),
            [name or "" for name in names],
            zip(*map(fields.column, self._fields), strict=True),
            origin.offsets[fields.message].tolist(),
            fields.place.tolist(),
            origin.timestamps[fields.message].tolist(),
            originals,
            problems,
            has_own_time.tolist(),
            strict=True,
        )
        return compress(rows, is_kept.tolist())

    def run(self, rows: list[Row], source: str) -> Run:
        """Make loose rows into a run that a decoder can take. `source` is the name of their file or frame."""
        times, _, values, offsets, places, timestamps, originals, problems, has_own_time = zip(*rows, strict=True)
        columns = dict(zip(self._fields, zip(*values, strict=True), strict=True))
        time_field, *other_time_fields = self._settings.time_fields

        def original(row: int) -> bytes:
            if originals[row] is not None:
                return bytes(originals[row])
            event = dict(zip(self._fields, values[row], strict=True))
            if times[row] != NO_TIME:
                event |= {time_field: to_iso(times[row])} | dict.fromkeys(other_time_fields, "")
            return self._decoder.envelope.seal(dump(event))

        unusable = {row: Unusable(*problem) for row, problem in enumerate(problems) if problem}
        fields = Fields.of_columns(len(rows), columns, original, unusable)
        # A time that is given here counts as the row's own, so the decoder must find the others again.
        seconds = np.where(np.isfinite(times) & np.array(has_own_time), times, np.nan)
        fields = fields._replace(place=np.array(places), seconds=seconds)
        return fields, Origin(source, 0, np.array(offsets), np.array(timestamps))
