"""A file's rows as events."""

from itertools import count, groupby, repeat
from typing import cast

from stream_blr.errors import Unusable
from stream_blr.events.decoder import Decoder
from stream_blr.events.types import Decoded, Rejection, Source
from stream_blr.formats.records import BadRow, Row


def decode_rows(decoder: Decoder, rows: list[Row], name: str, first_offset: int, earlier_rows: int = 0) -> Decoded:
    """A row without a time is stamped with its number, in seconds, counting on from a state's earlier inputs."""
    parts, offset = [], first_offset
    for kind, group in groupby(rows, type):
        run = list(group)
        if kind is BadRow:
            for at, row in enumerate(cast("list[BadRow]", run), offset):
                rejection = Rejection.of(Unusable("bad_row", row.message), Source(name, 0, at), None, row.raw)
                parts.append(Decoded([], [rejection], 0))
        else:
            stamps = count(1000 * (earlier_rows + offset), 1000)
            parts.append(decoder.decode(zip(count(offset), repeat(None), cast("list[bytes]", run), stamps), name, 0))
        offset += len(run)
    return Decoded.joined(parts)
