"""A file's rows as events."""

from itertools import groupby

from stream_blr.errors import Unusable
from stream_blr.events.decoder import Decoder
from stream_blr.events.types import Decoded, Rejection, Source
from stream_blr.formats.rows import Rows, Table


def decode_rows(decoder: Decoder, rows: Rows, name: str, first_offset: int, earlier_rows: int = 0) -> Decoded:
    """A row without a time is stamped with its number, in seconds, counting on from a state's earlier inputs."""
    parts, problems = [], rows.problems if isinstance(rows, Table) else {}
    for is_bad, run in groupby(range(len(rows)), problems.__contains__):
        if is_bad:
            for row in run:
                problem, source = Unusable("bad_row", problems[row]), Source(name, 0, first_offset + row)
                parts.append(Decoded([], [Rejection.of(problem, source, None, rows.raw[row])], 0))
        else:
            first_stamp = earlier_rows + first_offset
            messages = ((first_offset + row, None, rows.message(row), 1000 * (first_stamp + row)) for row in run)
            parts.append(decoder.decode(messages, name, 0))
    return Decoded.joined(parts)
