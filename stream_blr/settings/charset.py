"""The encoding of a settings file or a data file."""

import codecs

from charset_normalizer import from_bytes

# The library's own ranking takes some short UTF-8 for UTF-16, so it only breaks ties.
_PREFERENCE = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}


def encoding_of(sample: bytes) -> str:
    matches = from_bytes(sample, cp_isolation=list(_PREFERENCE), threshold=1, preemptive_behaviour=False)
    return codecs.lookup(min((each.encoding for each in matches), key=_PREFERENCE.__getitem__, default="cp1252")).name
