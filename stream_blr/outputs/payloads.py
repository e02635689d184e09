"""Shows the bytes of a rejected event as text, if that is what they are, and keeps such text from driving a terminal.

Bytes are text if they are UTF-8 with few control characters. Avro and Protobuf are often valid UTF-8 too, but their
lengths and tags are control characters.
"""

import codecs
import json
import re

_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_MOST_CONTROLS_SHARE = 0.25  # Colour codes around every word stay below it.
_LONGEST_ESCAPE = len(r"\ud83d\ude00")  # of one character in JSON
# What JSON need not escape, and a terminal obeys: DEL, the C1 controls, line separators and changes of direction.
_OBEYED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def as_text(payload: bytes, is_cut: bool, room: int) -> str | None:
    """Return the payload's text, or None if it is binary. Text that would not fit `room` bytes of JSON is shortened.

    A payload that `is_cut` may end in the middle of a character. Text that is not whole ends with an ellipsis.
    """
    try:
        text, _ = codecs.utf_8_decode(payload, "strict", not is_cut)
    except UnicodeDecodeError:
        return None
    if "\0" in text or len(_CONTROLS.findall(text)) > _MOST_CONTROLS_SHARE * len(text):
        return None
    if len(text) * _LONGEST_ESCAPE > room and len(json.dumps(text)) > room:
        return text[: room // _LONGEST_ESCAPE] + "…"
    return text + "…" if is_cut else text


def with_controls_escaped(encoded_json: bytes) -> bytes:
    """Return JSON of the same value, in which no character is left that a terminal would obey."""
    return _OBEYED.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded_json.decode()).encode()
