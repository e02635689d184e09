"""The encoding of a settings file or a data file."""

import codecs
import math
import re

from charset_normalizer import from_bytes

# Western words have few accented letters in a row, and next to no use for these single bytes.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}|[\x81-\x83\x86-\x88\x8d\x8f\x90\x9d]")


def encoding_of(sample: bytes) -> str | None:
    # Offered every candidate, the library takes some short UTF-8 for UTF-16 or cp1252, and Japanese for cp1252.
    candidates = ["utf_8", "utf_16", "utf_32"]
    if sample.count(0) > len(sample) / 4:
        candidates += ["utf_16_le", "utf_16_be"]
    if not is_mostly_utf8(sample) and not _OTHER_SCRIPT.search(sample):
        candidates.append("cp1252")
    match = from_bytes(sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False).best()
    return None if match is None else codecs.lookup(match.encoding).name


def is_mostly_utf8(sample: bytes) -> bool:
    text = sample.decode(errors="ignore")
    return len(text) - len(text.encode("ascii", "ignore")) >= len(sample) - len(text.encode())
