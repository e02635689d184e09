"""Reads a few fields from many lines of JSON in one call, for the look at whether a file's time ever falls.

It leaves out the limits on a message's size and depth. So it may show a time of a row that will be rejected, which can
only lead to a closer look at the file.
"""

from collections.abc import Sequence

from msgspec import Struct

from stream_blr.formats.connect import DECIMAL
from stream_blr.formats.fields import Fields, column_at
from stream_blr.formats.outline import outline_decoder


class JsonSkimmer:
    def __init__(self, fields: list[str]) -> None:
        self._fields, self._decode = fields, outline_decoder(fields, batch=None)

    def read(self, lines: Sequence[bytes]) -> Fields | None:
        """Return the fields of lines that each hold one plain event, or None if any line needs opening as a message."""
        as_list = b"[%b]" % b",".join(lines)
        try:
            events = self._decode(as_list)
        except (ValueError, RecursionError):
            return None
        are_objects = all(issubclass(kind, Struct) for kind in set(map(type, events)))
        if len(events) != len(lines) or not are_objects or DECIMAL.encode() in as_list:
            return None
        columns = {name: column_at(events, name) for name in self._fields}
        return Fields.of_columns(len(lines), columns, lines.__getitem__, {})
