"""Turns Kafka's record batches into columns and back, with no Python call for each message.

`kernels` does the work on bytes, and `seams` fits this into kafka-python. The rules:

- The reader handles only what is usual. At anything else it stops, and the client's own parser takes over. So both
  give the same messages and the same errors.
- The writer's bytes are those that the client would have written.

"Record" is meant here in Kafka's sense: a message as it lies in a batch.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from crc32c import crc32c

from stream_blr.transport.kafka import kernels
from stream_blr.transport.kafka.columns import (
    KEY_SCHEMA_HEADER,
    MOST_HEADERS,
    VALUE_SCHEMA_HEADER,
    Column,
    Messages,
    Outputs,
)
from stream_blr.transport.kafka.expansion import Codec
from stream_blr.transport.kafka.kernels import CHECKED_FROM, CODEC_BITS, HEAD_BYTES, Bytes, Table
from stream_blr.transport.kafka.packed import Packed

# How much of a fetch is opened at once, which bounds the reader's memory.
_MOST_BYTES = 2**20  # the last batch may go beyond this
_MOST_BATCHES = 4096
_MOST_RECORDS = 2**17  # a single batch with more is left to the client


def _array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


_HEADER_NAMES = _array(KEY_SCHEMA_HEADER.encode()), _array(VALUE_SCHEMA_HEADER.encode())


class BatchReader:
    """Reads a fetch up to its first unusual batch: damaged, incomplete, in an old format, or expanding too far.

    It opens a few batches at a time, which is to check them, decompress them and find their records. It passes over
    control batches, and knows nothing of aborted transactions.
    """

    def __init__(self, data: bytes, first_offset: int, codecs: Mapping[int, Codec]) -> None:
        """Read `data` from `first_offset` on. `codecs` has the decompressors, by their numbers in Kafka's format."""
        self.unopened = 0  # where in `data` the first batch starts that has not been opened
        # These three mean what they do in the client's own reader, to which they are copied.
        self.next_offset = first_offset
        self.leader_epoch = -1
        self.bytes_read = 0
        self._data = data
        self._codecs = codecs
        # The batches that were opened last, those of their records that are not taken yet, and the records' bytes.
        self._batches: Table = np.empty(0, kernels.BATCH)
        self._records: Table = np.empty(0, kernels.RECORD)
        self._bodies = b""

    def take(self, most_records: int, most_bytes: int) -> Messages | None:
        """Return the next messages, at most up to the one that reaches either limit.

        Return None if the fetch is used up, or if an unusual batch is next.
        """
        while not len(self._records):
            if not self._open():
                return None
        total_sizes = self._records["length"][:most_records].cumsum()
        count = min(len(total_sizes), int(total_sizes.searchsorted(most_bytes)) + 1)
        taken = self._records[:count]
        self._records = self._records[count:]
        self.next_offset = int(taken["offset"][-1]) + 1
        self.leader_epoch = int(taken["epoch"][-1])
        self.bytes_read += int(total_sizes[count - 1])
        return Messages(
            taken["offset"].copy(),
            taken["time"].copy(),
            self._column(taken, "key"),
            self._column(taken, "value"),
            self._header_column(taken, "key_id"),
            self._header_column(taken, "value_id"),
        )

    def _column(self, records: Table, name: str) -> Column:
        """Return the bytes of one field of these records."""
        bodies = self._bodies
        places = zip(records[name].tolist(), records[f"{name}_end"].tolist(), strict=True)
        return [None if start < 0 else bodies[start:end] for start, end in places]

    def _header_column(self, records: Table, name: str) -> Column | None:
        """Return the bytes of one header of these records, or None if none of them has it."""
        return self._column(records, name) if records[name].max() >= 0 else None

    def _open(self) -> bool:
        """Open the next few batches, which may hold no records. Return False if no usual batch is next."""
        self._bodies = b""
        least_offset = 0
        if len(self._batches):
            # Go on after the last batch, not its last record: compaction and control batches leave offsets unused.
            self.next_offset = least_offset = int(self._batches["last_offset"][-1]) + 1
            self.leader_epoch = int(self._batches["epoch"][-1])

        batches: Table = np.empty(min(_MOST_BATCHES, len(self._data) // HEAD_BYTES), kernels.BATCH)
        batch_count = kernels.find_batches(
            _array(self._data), self.unopened, least_offset, _MOST_BYTES, _MOST_RECORDS, batches
        )
        if not batch_count or batches["last_offset"][0] < self.next_offset:
            return False
        self._bodies, batches = self._expanded(self._intact(batches[:batch_count]))

        records = np.empty(batches["records"].sum(), kernels.RECORD)
        sound_count, record_count = kernels.find_records(
            _array(self._bodies), batches, *_HEADER_NAMES, MOST_HEADERS, records
        )
        if not sound_count:
            return False
        self._batches = batches[:sound_count]
        self.unopened = int(batches["end"][sound_count - 1])
        # A fetch starts with the whole batch that holds its first offset, so earlier records are passed over.
        first_wanted = records["offset"][:record_count].searchsorted(self.next_offset)
        self._records = records[first_wanted:record_count]
        return True

    def _intact(self, batches: Table) -> Table:
        """Return the batches before the first whose checksum is wrong."""
        data = memoryview(self._data)
        places = zip((batches["start"] + CHECKED_FROM).tolist(), batches["end"].tolist(), strict=True)
        is_intact = batches["crc"] == [crc32c(data[start:end]) for start, end in places]
        return batches if is_intact.all() else batches[: is_intact.argmin()]

    def _expanded(self, batches: Table) -> tuple[bytes, Table]:
        """Decompress batches, until one fails or there are `_MOST_BYTES`.

        Return the bytes that hold their records, and those batches, whose `body` now points into these bytes.
        """
        codecs = batches["attributes"] & CODEC_BITS
        if not codecs.any():
            return self._data, batches
        bodies = []
        bounds = [0]
        for codec, start, end in zip(codecs.tolist(), batches["body"].tolist(), batches["end"].tolist(), strict=True):
            try:
                bodies.append(self._codecs[codec](self._data[start:end]) if codec else self._data[start:end])
            except Exception:  # Each codec has errors of its own, and the client will meet this one again.
                break
            bounds.append(bounds[-1] + len(bodies[-1]))
            if bounds[-1] >= _MOST_BYTES:
                break
        batches = batches[: len(bodies)]
        batches["body"] = bounds[:-1]
        batches["body_end"] = bounds[1:]
        return b"".join(bodies), batches


def batch_bodies(outputs: Outputs, batch_bytes: int) -> Iterator[tuple[int, int, memoryview]]:
    """Pack messages into batches of at most `batch_bytes`. A larger message gets a batch of its own.

    Give each batch's partition, its number of records and their bytes. The next batch overwrites those bytes.
    """
    # Sort the messages by partition, and keep the order within each.
    partitions = np.array(outputs.partitions, np.int64)
    order = partitions.argsort(kind="stable")
    partitions = partitions[order]
    keys, values = Packed.of(outputs.keys), Packed.of(outputs.values)
    table = np.empty(len(order), kernels.OUTPUT)
    table["key"], table["key_size"] = keys.starts[order], keys.sizes[order]
    table["value"], table["value_size"] = values.starts[order], values.sizes[order]
    largest = int((keys.lengths + values.lengths).max()) + kernels.LEAST_RECORD_FRAMING + kernels.MOST_RECORD_FRAMING
    out = np.empty(max(batch_bytes, largest), np.uint8)

    start = 0
    while start < len(order):
        rows = table[start : partitions.searchsorted(partitions[start], "right")]
        count, size = kernels.write_records(_array(keys.data), _array(values.data), rows, batch_bytes - HEAD_BYTES, out)
        yield int(partitions[start]), count, out[:size].data
        start += count
