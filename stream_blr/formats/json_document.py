"""JSON that is not one value a line: one array of events, or pretty-printed objects one after another."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from stream_blr.errors import DamagedFile
from stream_blr.formats.lines import MAX_LINE_BYTES, Lines, Skipped

_BETWEEN_EVENTS = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def is_document(first_lines: list[bytes]) -> bool:
    """Whether lines that start as JSON are one text. A broken first row of JSON Lines is not."""
    first = first_lines[0].strip()
    in_array = first.startswith(b"[")
    if first in (b"[", b"{") or (in_array and (len(first_lines) == 1 or first.endswith(b","))):
        return True
    text = b"\n".join(first_lines).decode(errors="replace").lstrip()
    end = _end_of_value(text, 0) or (_end_of_value(text, 1) if in_array else None)
    return end is not None and "\n" in text[:end]


def split_document(chunks: Iterable[bytes], label: str) -> Iterator[Lines]:
    """Each event's text, as though it were a line."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    text, line, open_arrays, skipped = "", 1, 0, Skipped(label)
    for chunk in chain(chunks, [None]):
        text += decoder.decode(chunk or b"", final=chunk is None)
        numbers, events, done = [], [], 0
        while gap := _BETWEEN_EVENTS.match(text, done):
            line += gap[0].count("\n")
            open_arrays += gap[0].count("[") - gap[0].count("]")
            done = gap.end()
            end = _end_of_value(text, done)
            if end is None or (end == len(text) and chunk is not None and text[-1] != "}"):
                break
            numbers.append(line)
            events.append(text[done:end].encode(errors="surrogateescape")[: MAX_LINE_BYTES + 1])
            line += text.count("\n", done, end)
            done = end
        text = text[done:]
        skipped.count(0, len(chunk or b""), events)
        yield Lines(numbers, events)
        if len(text) > MAX_LINE_BYTES or (text and chunk is None):
            raise DamagedFile(
                f"{label}, line {line}: the JSON value that starts here is broken or larger than 1 MiB. "
                "Give one event a line, or one array of events"
            )
    if open_arrays > 0:
        raise DamagedFile(f"{label} is cut short: its JSON array is never closed")


def _end_of_value(text: str, start: int) -> int | None:
    try:
        return _DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None
