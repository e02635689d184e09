"""Decompression with a limit, since a few kilobytes of a batch can stand for gigabytes."""

import gzip
import io
import threading
from collections.abc import Callable, Iterator
from typing import Any

import lz4.frame
import zstandard

from stream_blr.errors import Failure

MAX_EXPANDED_BYTES = 2**26

_STEP_BYTES = 2**18
_XERIAL_MARK, _XERIAL_HEAD_BYTES = b"\x82SNAPPY\0", 16

Codec = Callable[[bytes], bytes]


class ExpandsTooFar(Failure):
    def __init__(self) -> None:
        super().__init__(
            f"a compressed batch expands to over {MAX_EXPANDED_BYTES >> 20} MiB: "
            "lower the producer's batch.size, and send its events again"
        )


class _Zstandard(threading.local):
    """Making a decompressor costs more than using it on a small batch."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()


def _streamed(open_stream: Callable[[bytes], Any]) -> Codec:
    def expand(packed: bytes) -> bytes:
        expanded = bytearray()
        with open_stream(packed) as stream:
            while part := stream.read(min(_STEP_BYTES, 4 * len(packed) + len(expanded))):
                expanded += part
                if len(expanded) > MAX_EXPANDED_BYTES:
                    raise ExpandsTooFar
        return bytes(expanded)

    return expand


def _snappy_sizes(packed: bytes) -> Iterator[int]:
    """Each block starts with its expanded size, as a varint. Java's framing puts its packed size before that."""
    is_framed = packed.startswith(_XERIAL_MARK)
    start = _XERIAL_HEAD_BYTES + 4 if is_framed else 0
    while start < len(packed):
        for place, byte in enumerate(packed[start : start + 5]):
            yield (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        start += int.from_bytes(packed[start - 4 : start]) + 4 if is_framed else len(packed)


def bounded_codecs(snappy: Codec) -> dict[str, Codec]:
    """By the names that kafka-python's record modules call them."""
    zstd = _Zstandard()

    def bounded_snappy(packed: bytes) -> bytes:
        if sum(_snappy_sizes(packed)) > MAX_EXPANDED_BYTES:
            raise ExpandsTooFar
        return snappy(packed)

    return {
        "gzip_decode": _streamed(lambda packed: gzip.open(io.BytesIO(packed))),
        "lz4_decode": _streamed(lambda packed: lz4.frame.open(io.BytesIO(packed))),
        "snappy_decode": bounded_snappy,
        "zstd_decode": _streamed(lambda packed: zstd.decompressor.stream_reader(packed, read_across_frames=True)),
    }
