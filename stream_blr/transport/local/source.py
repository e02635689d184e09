"""The bytes of a file or a pipe, unpacked and turned into UTF-8.

Each stage is an iterator of chunks. An empty chunk means that a pipe has nothing yet, and is passed on,
so that no stage blocks.
"""

import codecs
import os
import re
import select
import stat
import time
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from stream_blr.encoding import evident_encoding
from stream_blr.errors import DamagedFile, Failure, UsageError

_CHUNK_BYTES = 2**17
_GZIP_MARK = b"\x1f\x8b"
_NOT_TEXT = {
    rb"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack it",
    rb"\xd0\xcf\x11\xe0": "a workbook: save the sheet as CSV",
    rb"PAR1[\x00-\x1f]": "a Parquet file: convert it to CSV or JSON Lines",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, and not with gzip: unpack it",
}
# Damage becomes a byte that is never valid UTF-8, so that its row is rejected and not read as other text.
_KEEP_DAMAGE = "stream_blr.keep_damage"
codecs.register_error(_KEEP_DAMAGE, lambda error: ("\udcff", getattr(error, "end", 0)))


class Source:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.name = "-" if path == "-" else Path(path).name.encode(errors="replace").decode()
        self.label = "standard input" if path == "-" else path
        self.encoding = encoding
        self.is_compressed = False
        self.position = 0
        self.deadline = 0.0  # until when, on the monotonic clock, a pipe is waited for
        try:
            # Without O_NONBLOCK, opening a FIFO waits for a writer and no stop can be heard.
            is_stdin = path in ("-", "/dev/stdin")
            self._descriptor = os.dup(0) if is_stdin else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise UsageError(f"cannot read {self.label}: {error.strerror}") from None
        status = os.fstat(self._descriptor)
        if stat.S_ISDIR(status.st_mode):
            self.close()
            raise UsageError(f"cannot read {self.label}: it is a folder")
        self.is_pipe = not stat.S_ISREG(status.st_mode)
        self._start = 0 if self.is_pipe else os.lseek(self._descriptor, 0, os.SEEK_CUR)
        self.size = None if self.is_pipe else status.st_size - self._start

    @property
    def has_timed_out(self) -> bool:
        return self.is_pipe and time.monotonic() >= self.deadline

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def chunks(self, *, scanning: bool = False) -> Iterator[bytes]:
        """The content from its start. A scan of a file does not disturb the reading of it."""
        try:
            raw = self._from_pipe() if self.is_pipe else self._from_file(scanning)
            yield from self._as_utf8(self._unpacked(raw))
        except OSError as error:
            raise Failure(f"cannot read {self.label}: {error.strerror}") from None

    def _from_file(self, scanning: bool) -> Iterator[bytes]:
        offset = 0
        while chunk := os.pread(self._descriptor, _CHUNK_BYTES, self._start + offset):
            offset += len(chunk)
            if not scanning:
                self.position = offset
            yield chunk

    def _from_pipe(self) -> Iterator[bytes]:
        while True:
            if not select.select([self._descriptor], [], [], max(0, self.deadline - time.monotonic()))[0]:
                yield b""
            elif chunk := os.read(self._descriptor, _CHUNK_BYTES):
                self.position += len(chunk)
                yield chunk
            else:
                return

    def _unpacked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        head = b""
        for chunk in chunks:
            if _is_enough_to_tell(head := head + chunk):
                break
            yield b""
        for mark, kind in _NOT_TEXT.items():
            if re.match(mark, head):
                raise UsageError(f"{self.label} is {kind}")
        self.is_compressed = head.startswith(_GZIP_MARK)
        yield from self._inflated(chain([head], chunks)) if self.is_compressed else chain([head], chunks)

    def _inflated(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        # The gzip module blocks on a pipe, so zlib is fed directly.
        member = zlib.decompressobj(wbits=31)
        for packed in chunks:
            while True:
                if member.eof:
                    if not (packed := packed.lstrip(b"\0")):
                        yield b""
                        break
                    member = zlib.decompressobj(wbits=31)
                try:
                    chunk = member.decompress(packed, _CHUNK_BYTES)
                except zlib.error:
                    raise DamagedFile(f"{self.label}: its gzip data is damaged") from None
                yield chunk
                packed = member.unused_data if member.eof else member.unconsumed_tail
                if not packed and len(chunk) < _CHUNK_BYTES:
                    break
        if not member.eof:
            raise DamagedFile(f"{self.label} is cut short: its gzip data ends too early")

    def _as_utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        head = b""
        for chunk in chunks:
            if _is_enough_to_tell(head := head + chunk):
                break
            yield b""
        self.encoding = evident_encoding(head) or self.encoding
        if self.encoding in (None, "utf-8"):
            yield head.removeprefix(codecs.BOM_UTF8)
            yield from chunks
            return
        decoder = codecs.getincrementaldecoder(self.encoding or "utf-8")(_KEEP_DAMAGE)
        try:
            yield decoder.decode(head).removeprefix("\ufeff").encode(errors="surrogateescape")
            for chunk in chunks:
                yield decoder.decode(chunk).encode(errors="surrogateescape")
            yield decoder.decode(b"", final=True).encode(errors="surrogateescape")
        except UnicodeError:
            raise UsageError(f"{self.label} is not {self.encoding} text: correct `encoding`") from None


def _is_enough_to_tell(head: bytes) -> bool:
    """Marks take up to four bytes, but a short first line of a pipe must not wait for more."""
    return len(head) >= 4 or b"\n" in head or b"\r" in head
