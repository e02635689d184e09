"""Reads and writes Kafka's record format 2 in compiled code. Importing this compiles it, or loads it from a cache.

"Record" is meant here in Kafka's sense: a message as it lies in a batch. A batch is a head of 61 bytes, which
`find_batches` reads, and then a body of records, which may be compressed. A record is:

    its length, a byte of attributes, its time and its offset relative to the batch's,
    its key, its value, its number of headers, and each header's name and value

Those numbers are varints: zigzag-encoded, seven bits to a byte, the lowest first. A key, value or name is a field: a
varint with its size, which is -1 for null, and then that many bytes.

The rules:

- The readers stop at anything unusual, and leave it to the client.
- Every index is checked, since the bytes are anyone's.
- The kernels allocate nothing. They fill in the arrays that they are given.
- No helper is passed a constant. To numba each is a type of its own, for which it compiles the helper again.
- numba's cache notices changes to this file only, so everything that the kernels use is defined or passed in here.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import from_dtype, njit, types
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]
Table = Any  # an array of one of the dtypes below
Function = TypeVar("Function", bound=Callable[..., object])

HEAD_BYTES = 61
CHECKED_FROM = 21  # A batch's checksum covers it from this byte to its end.

# The bits of a batch's attributes.
CODEC_BITS = 0x07  # the number of its compression, and 0 for none
_APPEND_TIME_BIT = 0x08  # its records all have the time at which the broker stored it
_CONTROL_BIT = 0x20  # it marks the end of a transaction, and holds no message

# The bytes that a record without headers needs beside its key and value.
LEAST_RECORD_FRAMING = 7
MOST_RECORD_FRAMING = 24


def _table(fields: str) -> np.dtype[Any]:
    """Return the dtype of a table that has an integer column for each of these words."""
    return np.dtype([(name, np.int64) for name in fields.split()])


# `body` and `body_end` enclose the records: in the fetched bytes at first, and in the expanded ones later.
BATCH = _table("start end body body_end first_offset last_offset epoch crc attributes first_time last_time records")
# A field lies between two places, such as `key` and `key_end`, which are both -1 if it is null.
# `key_id` and `value_id` are the headers that name a schema.
RECORD = _table("offset time epoch length key key_end value value_end key_id key_id_end value_id value_id_end")
# A record to write: where its key and value start among the joined ones, and their sizes, with -1 for null.
OUTPUT = _table("key key_size value value_size")

# numba's types for the kernels' arguments.
_INTEGER = types.int64
_GIVEN = types.Array(types.uint8, 1, "C", readonly=True)
_BATCHES, _RECORDS, _OUTPUTS = (from_dtype(kind)[::1] for kind in (BATCH, RECORD, OUTPUT))
# Without numba's runtime, a kernel cannot allocate and counts no references to arrays.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}


def _entry_point(*arguments: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a kernel at once, for Python to call with arguments of these types."""

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, njit(arguments, cache=True, boundscheck=True, **_OPTIONS)(function))
        except RuntimeError:  # No folder is writable, so each start compiles afresh.
            return cast(Function, njit(arguments, boundscheck=True, **_OPTIONS)(function))

    return compiled


def _helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(boundscheck=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _unchecked(function: Function) -> Function:
    """Compile a function that only kernels call, and that checks its indices itself."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@_helper
def _signed(data: Bytes, start: int, end: int) -> int:
    """Read the signed big-endian integer between two places."""
    number = np.int64(np.int8(data[start]))
    for place in range(start + 1, end):
        number = number << 8 | data[place]
    return number  # type: ignore[return-value]


@_helper
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read a varint, and return it with the place after it.

    If it is unsound, that place is past `end`. Reading on from there fails too, so one check at the end is enough.
    """
    number = 0
    for place in range(at, min(at + 9, end)):
        number |= (data[place] & 0x7F) << 7 * (place - at)
        if data[place] < 0x80:
            return (number >> 1) ^ -(number & 1), place + 1
    return 0, end + 1


@_helper
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Find a field. Return where its bytes start and end, and the place after it, which is past `end` if unsound."""
    size, at = _varint(data, at, end)
    if size == -1:
        return -1, -1, at
    if 0 <= size <= end - at:
        return at, at + size, at + size
    return -1, -1, end + 1


@_helper
def _spells(data: Bytes, start: int, end: int, name: Bytes) -> bool:
    """Say whether the bytes between two places are this name."""
    if end - start != len(name):
        return False
    for place in range(len(name)):  # noqa: SIM110
        if data[start + place] != name[place]:
            return False
    return True


@_entry_point(_GIVEN, _INTEGER, _INTEGER, _INTEGER, _INTEGER, _BATCHES)
def find_batches(data: Bytes, at: int, least_offset: int, most_bytes: int, most_records: int, batches: Table) -> int:
    """Fill in `batches` from the heads of the batches from `at` on, and return how many there are.

    Stop once `most_bytes` are covered, and before a batch that is unusual, starts before `least_offset`, or would
    bring the records to more than `most_records`.
    """
    stop = at + most_bytes
    for number in range(len(batches)):
        # Byte 16 holds the version of the format.
        if at >= stop or at + HEAD_BYTES > len(data) or data[at + 16] != 2:
            return number
        batch = batches[number]
        batch.start = at
        batch.end = at + 12 + _signed(data, at + 8, at + 12)  # The length counts from the end of its own four bytes.
        batch.body = at + HEAD_BYTES
        batch.body_end = batch.end
        batch.first_offset = _signed(data, at, at + 8)
        batch.epoch = _signed(data, at + 12, at + 16)
        batch.crc = _signed(data, at + 17, at + 21) & 0xFFFFFFFF
        batch.attributes = _signed(data, at + 21, at + 23)
        batch.last_offset = batch.first_offset + _signed(data, at + 23, at + 27)
        batch.first_time = _signed(data, at + 27, at + 35)
        batch.last_time = _signed(data, at + 35, at + 43)
        batch.records = _signed(data, at + 57, at + 61)
        if not (
            batch.body <= batch.end <= len(data)
            and least_offset <= batch.first_offset < 2**62
            and batch.first_offset <= batch.last_offset
            and 0 <= batch.records <= most_records
            and not (batch.attributes & _CONTROL_BIT and batch.attributes & CODEC_BITS)
        ):
            return number
        at = batch.end
        least_offset = batch.last_offset + 1
        most_records -= batch.records
    return len(batches)


@_entry_point(_GIVEN, _BATCHES, _GIVEN, _GIVEN, _INTEGER, _RECORDS)
def find_records(
    data: Bytes, batches: Table, key_header: Bytes, value_header: Bytes, most_headers: int, records: Table
) -> tuple[int, int]:
    """Fill in `records` from the bodies of the batches, up to the first batch that is unsound.

    Return how many batches are sound, and how many records they have. Those of control batches are left out.
    `key_header` and `value_header` are the names of the two headers to find.
    """
    found = 0
    for number in range(len(batches)):
        batch = batches[number]
        at = batch.body
        least_offset = batch.first_offset
        is_control = batch.attributes & _CONTROL_BIT
        for row in range(found, found + batch.records):
            record = records[row]
            record.length, at = _varint(data, at, batch.body_end)
            if not 0 < record.length <= batch.body_end - at or data[at] != 0:
                return number, found
            end = at + record.length
            time_delta, at = _varint(data, at + 1, end)
            offset_delta, at = _varint(data, at, end)
            record.offset = batch.first_offset + offset_delta
            record.epoch = batch.epoch
            record.time = batch.last_time if batch.attributes & _APPEND_TIME_BIT else batch.first_time + time_delta
            record.key, record.key_end, at = _field(data, at, end)
            record.value, record.value_end, at = _field(data, at, end)
            record.key_id = record.key_id_end = record.value_id = record.value_id_end = -1
            headers, at = _varint(data, at, end)
            if not 0 <= headers <= most_headers:
                return number, found
            for _ in range(headers):
                name, name_end, at = _field(data, at, end)
                value, value_end, at = _field(data, at, end)
                if name < 0:
                    return number, found
                if _spells(data, name, name_end, key_header):
                    record.key_id, record.key_id_end = value, value_end
                elif _spells(data, name, name_end, value_header):
                    record.value_id, record.value_id_end = value, value_end
            is_in_order = least_offset <= record.offset <= batch.last_offset
            # The key of a control record is two numbers of two bytes each.
            if at != end or not is_in_order or (is_control and record.key_end - record.key != 4):
                return number, found
            least_offset = record.offset + 1
        if at != batch.body_end:
            return number, found
        if not is_control:
            found += batch.records
    return len(batches), found


@_helper
def _varint_size(number: int) -> int:
    """Return how many bytes a number takes as a varint. It must be -1 or more."""
    size = 1
    while number >= 0x40:
        number >>= 7
        size += 1
    return size


@_helper
def _put_varint(out: Bytes, at: int, number: int) -> int:
    """Write a varint, and return the place after it."""
    number = (number << 1) ^ (number >> 63)
    while number >= 0x80:
        out[at] = number & 0x7F | 0x80
        number >>= 7
        at += 1
    out[at] = number
    return at + 1


@_unchecked
def _put_bytes(out: Bytes, at: int, data: Bytes, start: int, size: int) -> int:
    """Copy `size` bytes of `data` into `out`, and return the place after them."""
    # With one check here, and unsigned indices below, the compiler can copy in blocks.
    if min(at, start, size, len(out) - at - size, len(data) - start - size) < 0:
        raise IndexError
    for place in range(size):
        out[np.uint64(at + place)] = data[np.uint64(start + place)]
    return at + size


@_entry_point(_GIVEN, _GIVEN, _OUTPUTS, _INTEGER, types.uint8[::1])
def write_records(keys: Bytes, values: Bytes, outputs: Table, room: int, out: Bytes) -> tuple[int, int]:
    """Write a batch's body to `out`: as many of the outputs as fit in `room` bytes, and at least one.

    Return how many records that is, and how many bytes. `keys` and `values` hold those of the outputs, joined.
    """
    at: Any = np.int64(0)
    for number in range(len(outputs)):
        output = outputs[number]
        key_size = max(output.key_size, 0)
        value_size = max(output.value_size, 0)
        # The attributes, the time and the number of headers take one byte each.
        length = 3 + _varint_size(number) + _varint_size(key_size) + key_size + _varint_size(value_size) + value_size
        if number and at + _varint_size(length) + length > room:
            return number, at
        at = _put_varint(out, at, length)
        out[at] = out[at + 1] = 0  # no attributes, and no time after the batch's
        at = _put_varint(out, at + 2, number)  # its offset within the batch
        at = _put_varint(out, at, output.key_size)
        at = _put_bytes(out, at, keys, output.key, key_size)
        at = _put_varint(out, at, output.value_size)
        at = _put_bytes(out, at, values, output.value, value_size)
        out[at] = 0  # no headers
        at += 1
    return len(outputs), at
