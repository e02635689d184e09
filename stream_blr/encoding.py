"""Bytes to text, for files as editors and spreadsheets save them."""

import codecs
import re

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Western words have few accented letters in a row. Cyrillic, Greek and Asian ones have nothing else.
# The single bytes are unassigned or all but unused in Western text, and common in other code pages.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}|[\x81-\x83\x86-\x88\x8d\x8f\x90\x9d]")
# What the surrogateescape handler makes of bytes that are not text.
UNDECODED = re.compile("[\udc80-\udcff]")


def evident_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark, or UTF-16's zero bytes, give away."""
    for mark, name in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return name
    even, odd = head[:512:2], head[1:512:2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and letters.count(0) < len(letters) / 4:
            return name
    return None


def guess_encoding(sample: bytes) -> str | None:
    """UTF-8, even if a little damaged, or Western Windows text. None if it looks like neither."""
    text = sample.decode("utf-8", "surrogateescape")
    undecoded = len(UNDECODED.findall(text))
    decoded = len(text) - len(text.encode("ascii", "ignore")) - undecoded
    if decoded >= undecoded:
        return "utf-8"
    return None if _OTHER_SCRIPT.search(sample) else "cp1252"


def decode_text(content: bytes) -> str:
    """A whole small file, without its byte-order mark. Raises UnicodeDecodeError rather than guess wildly."""
    return content.decode(evident_encoding(content) or guess_encoding(content) or "utf-8").lstrip("\ufeff")
