"""Turns a file's bytes into text, in the encodings that editors and spreadsheets save.

A byte-order mark wins, and then the setting `encoding`. Otherwise the library's guess stands. JSON is UTF-8 unless it
is UTF-16 or UTF-32. Bytes that are not text in the file's encoding are kept as such, so that they cost only the row
that uses them.
"""

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from itertools import chain, filterfalse, islice

from stream_blr.errors import UsageError
from stream_blr.files.lines import until_damage
from stream_blr.formats.wanted import FileSettings, fields_of
from stream_blr.settings.charset import encoding_of

# What the surrogateescape handler makes of bytes that are not text.
UNDECODED = re.compile("[\udc80-\udcff]")
_START_BYTES = 16
_SAMPLE_LINES = 8
_WORD = re.compile(rb"[A-Za-z\x80-\xff]{2,}|[\x80-\xff]")
# Damage becomes a byte that is never valid UTF-8, so that its row is rejected and not read as other text.
_KEEP_DAMAGE = "stream_blr.keep_damage"
codecs.register_error(_KEEP_DAMAGE, lambda error: ("\udcff", getattr(error, "end", 0)))


def gather_start(chunks: Iterator[bytes]) -> Generator[bytes, None, bytes]:
    """Return enough of a file's start to tell what it is, and yield an empty chunk each time that more is needed."""
    start = b""
    for chunk in chunks:
        start += chunk
        # A pipe's short first line must not wait for a second one.
        has_whole_line = b"\0" not in start and (b"\n" in start or b"\r" in start)
        if len(start) >= _START_BYTES or has_whole_line:
            break
        yield b""
    return start


class Text:
    """A file's content and its encoding. `rescan` gives the bytes again from the start, and is None for a pipe."""

    def __init__(self, label: str, settings: FileSettings, rescan: Callable[[], Iterator[bytes]] | None) -> None:
        self.label = label  # names the file in errors
        self.encoding = settings.encoding
        self.is_pipe = rescan is None
        self._code_pages = _code_pages_for(settings)
        self._is_stated = settings.encoding is not None
        self._rescan = rescan

    def scan(self) -> Iterator[bytes]:
        """Give the file from its start, as `as_utf8` does, without disturbing its reading. A pipe gives nothing."""
        return self.as_utf8(self._rescan()) if self._rescan else iter(())

    def as_utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the chunks in UTF-8.

        Those of a code page that was found, and not stated, are left for `decode`: a bookmark knows their bytes.
        """
        start = yield from gather_start(chunks)
        # UTF-16 must be known before the text is cut into lines, while a code page may show only far down.
        if (found := encoding_of(start[:_START_BYTES])) != "utf-8":
            self.encoding = found.removesuffix("-sig")
        chunks = chain([start.removeprefix(codecs.BOM_UTF8)], chunks)
        if self.encoding and self.gives_utf8 and not self.encoding.startswith("utf-8"):
            yield from self._transcoded(chunks, self.encoding)
        else:
            yield from chunks

    @property
    def gives_utf8(self) -> bool:
        """Whether `as_utf8` is known to leave no code page for `decode`."""
        return self._is_stated or (self.encoding or "").startswith("utf-")

    def _transcoded(self, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(encoding)(_KEEP_DAMAGE)
        try:
            for chunk in chain(chunks, [None]):
                text = decoder.decode(chunk or b"", final=chunk is None)
                yield text.removeprefix("\ufeff").encode(errors="surrogateescape")
        except UnicodeError:
            raise UsageError(f"{self.label} is not {self.encoding} text: correct `encoding`") from None

    def decode(self, line: bytes) -> str:
        """Return one of a table's lines, from `as_utf8`, as text."""
        if self.encoding is None and not line.isascii():
            self.encoding = encoding_of(self._sample(line), *self._code_pages)
        encoding = self.encoding if self.encoding and not self.gives_utf8 else "utf-8"
        # Files that were joined may each start with a byte-order mark.
        return line.decode(encoding, "surrogateescape").removeprefix("\ufeff")

    def _sample(self, line: bytes) -> bytes:
        """Return the words in the first lines that are not ASCII, or else in this one. Digits mislead the library."""
        start = next(until_damage(self.scan()), b"").splitlines()[:-1]  # The last may be cut short.
        lines = list(islice(filterfalse(bytes.isascii, start), _SAMPLE_LINES)) or [line]
        return b"\n".join(_WORD.findall(b" ".join(lines)))


def _code_pages_for(settings: FileSettings) -> list[str]:
    """Return the code pages that a table may be in. One that cannot spell the settings' µg/m³ or Liège is none."""
    names = [field.name for field in fields_of(settings)]
    spelt = "".join(chain(names, *settings.listed_values.values(), [settings.transform or ""]))
    return [*(page for page in ("cp1250", "cp1251") if spelt.encode(page, "replace").decode(page) == spelt), "cp1252"]
