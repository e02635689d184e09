"""JSON text to values and back, within limits that no message can get round.

A message may have 1 MiB and be nested 32 deep. One that cannot be read becomes an Unusable, never another error.
NaN and 1e999 are read as floats, so that they reject an event only if the settings use their field.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from stream_blr.errors import Unreadable, Unusable
from stream_blr.formats.framing import MAX_NESTING, TOO_DEEP
from stream_blr.formats.selection import EVERYTHING, Selection

Decode = Callable[[bytes], Any]

MAX_EVENT_BYTES = 2**20
_LONGEST_NUMBER = b"0" * 4300  # that Python reads as an integer
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

decode_whole: Decode = EVERYTHING.decode_json
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def checked(value: bytes | None) -> bytes:
    """Return a message's value, or raise Unusable if it is unreadable, empty or too large for any format."""
    if isinstance(value, Unreadable):
        raise value.problem
    if not value:
        raise Unusable("empty", "the message has no value")
    if len(value) > MAX_EVENT_BYTES:
        raise Unusable("too_large", "the event is larger than 1 MiB")
    return value


def parse(value: bytes | None) -> Any:
    """Return the JSON value in one message, or raise Unusable."""
    value = checked(value)
    try:
        try:
            document = decode_whole(value)
        except ValueError:
            document = _parse_leniently(value)
    except RecursionError:
        raise TOO_DEEP from None
    if may_be_too_deep(value) and is_too_deep(document):
        raise TOO_DEEP
    return document


def parse_all(values: Sequence[Any], decode: Decode) -> list[Any]:
    """Return the JSON value in each message, with an Unusable for each that fails or that is one already.

    `decode` reads a run in which all messages are ordinary. Any other run goes through `parse`, a message at a time.
    """
    with suppress(TypeError, ValueError, RecursionError):
        if _are_within_limits(values):
            return list(map(decode, values))
    contents = []
    for value in values:
        try:
            contents.append(value if isinstance(value, Unusable) else parse(value))
        except Unusable as problem:
            contents.append(problem.with_traceback(None))
    return contents


def read_bodies(bodies: Sequence[bytes], _: tuple[int, ...], selection: Selection) -> list[Any]:
    """Be the `framing.Reader` of JSON, which has no use for a schema."""
    return parse_all(bodies, selection.decode_json)


def _are_within_limits(values: Sequence[bytes]) -> bool:
    """Say whether `parse` would refuse none of these for its size, its depth or the length of a number.

    Raise ValueError if they are not UTF-8, which a decoder does not check in the members that it skips.
    """
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    joined = b"".join(values)
    if lengths.max() > MAX_EVENT_BYTES:
        return False
    if not joined.isascii():
        joined.decode()
    if lengths.max() > len(_LONGEST_NUMBER) and _LONGEST_NUMBER in joined.translate(_DIGITS_AS_ZEROS):
        return False
    # "[" and "{" differ only in the bit that is worth 32.
    openings = np.flatnonzero(np.frombuffer(joined, np.uint8) | 32 == ord("{"))
    openings_per_message = np.diff(np.searchsorted(openings, lengths.cumsum()), prepend=0)
    return bool(openings_per_message.max() <= MAX_NESTING)


def _parse_leniently(value: bytes) -> Any:
    """Parse with Python's own reader, which takes NaN, 1e999 and a byte-order mark, and says where an error is."""
    try:
        document = json.loads(value.decode("utf-8-sig"))
        msgspec.json.encode(document)  # This refuses half a surrogate pair, which could never be written out.
    except UnicodeError:
        raise Unusable("invalid_json", "the event is not valid UTF-8") from None
    except json.JSONDecodeError as error:
        raise Unusable("invalid_json", f"the event is not JSON: {error.msg}, character {error.pos}") from None
    except ValueError:
        raise Unusable("bad_value", "the event holds a number with thousands of digits") from None
    return document


def may_be_too_deep(text: bytes) -> bool:
    """Say whether JSON text has enough brackets to be nested too deep. This is far quicker than `is_too_deep`."""
    return text.count(b"{") + text.count(b"[") > MAX_NESTING


def is_too_deep(document: Any) -> bool:
    """Say whether a value holds objects or lists more than `MAX_NESTING` deep."""
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_NESTING):
        children = (child for node in level for child in (node.values() if type(node) is dict else node))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)


def dump(document: Any) -> bytes:
    """Write a value as compact JSON. NaN stays NaN, since null would mean that there is no reading."""
    return _encode(document).encode()


def dump_parsed(document: Any) -> bytes:
    """Write a value that was read from JSON, several times as fast as `dump` does."""
    text = msgspec.json.encode(document)
    return dump(document) if b"null" in text else text  # msgspec writes NaN and infinities as null.
