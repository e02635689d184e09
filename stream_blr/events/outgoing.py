"""A file's rows as messages that the daemon reads with the same settings."""

from collections.abc import Iterator

from stream_blr.errors import Unusable
from stream_blr.events.decoder import Decoder
from stream_blr.formats.json import dump
from stream_blr.formats.times import to_iso


def keyed_messages(decoder: Decoder, row: bytes, row_time: int) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values. A row that is no use goes as it is, so that the daemon rejects it as `replay` does."""
    try:
        content = decoder.envelope.open(row)
    except Unusable:
        yield b"default", row
        return
    is_batch = type(content) is list
    for document in content if is_batch else [content]:
        name, changed = "default", is_batch
        try:
            if type(document) is dict:
                name = decoder.name(document, None)
                if not decoder.has_time(document):
                    document["time"], changed = to_iso(decoder.time(document, row_time)), True
        except Unusable:
            pass
        yield name.encode(), decoder.envelope.seal(dump(document)) if changed else row
