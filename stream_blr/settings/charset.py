"""Has the library find the encoding of a settings file or a data file from a sample of its bytes."""

import codecs

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(sample: bytes, *code_pages: str) -> str:
    """Return Python's name of the sample's encoding: Unicode or one of the code pages, and the last if none fits."""
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"  # Most files are plain ASCII, and need not wait a tenth of a second for the library to load.
    import chardet

    found = chardet.detect(
        sample, include_encodings=_UNICODE + code_pages, no_match_encoding=("utf-8", *code_pages)[-1]
    )
    return codecs.lookup(found["encoding"] or "utf-8").name
