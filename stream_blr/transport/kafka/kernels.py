"""Kafka's record format 2, compiled. Importing this module compiles it, or loads it from numba's cache.

The readers stop at anything unusual, and leave it to the client. Every index is checked, since the bytes are anyone's.
numba's cache watches only this file, so everything that the kernels use is defined or passed in here.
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

HEAD_BYTES, CHECKED_FROM = 61, 21  # of a batch
CODEC_BITS, _APPEND_TIME_BIT, _CONTROL_BIT = 0x07, 0x08, 0x20
LEAST_RECORD_FRAMING, MOST_RECORD_FRAMING = 7, 24


def _table(fields: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in fields.split()])


# `body` and `body_end` enclose the records: in the fetched bytes at first, and in the expanded ones later.
BATCH = _table("start end body body_end first_offset last_offset epoch crc attributes first_time last_time records")
# A field lies between its two places, which are both -1 if it is null.
RECORD = _table("offset time epoch length key key_end value value_end key_id key_id_end value_id value_id_end")
OUTPUT = _table("key key_size value value_size")  # a size of -1 is null

_INTEGER, _GIVEN = types.int64, types.Array(types.uint8, 1, "C", readonly=True)
_BATCHES, _RECORDS, _OUTPUTS = (from_dtype(kind)[::1] for kind in (BATCH, RECORD, OUTPUT))
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}


def _entry_point(*arguments: Any) -> Callable[[Function], Function]:
    def compiled(function: Function) -> Function:
        try:
            return cast(Function, njit(arguments, cache=True, boundscheck=True, **_OPTIONS)(function))
        except RuntimeError:  # No folder is writable, so each start compiles afresh.
            return cast(Function, njit(arguments, boundscheck=True, **_OPTIONS)(function))

    return compiled


def _helper(function: Function) -> Function:
    return cast(Function, njit(boundscheck=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _unchecked(function: Function) -> Function:
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@_helper
def _signed(data: Bytes, at: int, size: int) -> int:
    number = np.int64(np.int8(data[at]))
    for place in range(at + 1, at + size):
        number = number << 8 | data[place]
    return number  # type: ignore[return-value]


@_helper
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number and the place after it. That is past `end` if it is unsound, and so stays for any later call."""
    number = 0
    for place in range(at, min(at + 9, end)):
        number |= (data[place] & 0x7F) << 7 * (place - at)
        if data[place] < 0x80:
            return (number >> 1) ^ -(number & 1), place + 1
    return 0, end + 1


@_helper
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Its two places, and the place after it."""
    size, at = _varint(data, at, end)
    if size == -1:
        return -1, -1, at
    return (at, at + size, at + size) if 0 <= size <= end - at else (-1, -1, end + 1)


@_helper
def _spells(data: Bytes, start: int, end: int, name: Bytes) -> bool:
    if end - start != len(name):
        return False
    for place in range(len(name)):  # noqa: SIM110
        if data[start + place] != name[place]:
            return False
    return True


@_entry_point(_GIVEN, _INTEGER, _INTEGER, _INTEGER, _INTEGER, _BATCHES)
def find_batches(data: Bytes, at: int, least_offset: int, most_bytes: int, most_records: int, batches: Table) -> int:
    """Fills in the heads of the batches from `at` on, and returns their number."""
    stop = at + most_bytes
    for number in range(len(batches)):
        if at >= stop or at + HEAD_BYTES > len(data) or data[at + 16] != 2:
            return number
        batch = batches[number]
        batch.start, batch.end = at, at + 12 + _signed(data, at + 8, 4)
        batch.body, batch.body_end = at + HEAD_BYTES, batch.end
        batch.first_offset = _signed(data, at, 8)
        batch.epoch = _signed(data, at + 12, 4)
        batch.crc = _signed(data, at + 17, 4) & 0xFFFFFFFF
        batch.attributes = _signed(data, at + 21, 2)
        batch.last_offset = batch.first_offset + _signed(data, at + 23, 4)
        batch.first_time = _signed(data, at + 27, 8)
        batch.last_time = _signed(data, at + 35, 8)
        batch.records = _signed(data, at + 57, 4)
        if not (
            batch.body <= batch.end <= len(data)
            and least_offset <= batch.first_offset < 2**62
            and batch.first_offset <= batch.last_offset
            and 0 <= batch.records <= most_records
            and not (batch.attributes & _CONTROL_BIT and batch.attributes & CODEC_BITS)
        ):
            return number
        at, least_offset, most_records = batch.end, batch.last_offset + 1, most_records - batch.records
    return len(batches)


@_entry_point(_GIVEN, _BATCHES, _GIVEN, _GIVEN, _INTEGER, _RECORDS)
def find_records(
    data: Bytes, batches: Table, key_header: Bytes, value_header: Bytes, most_headers: int, records: Table
) -> tuple[int, int]:
    """Fills in the records, without those of control batches. Returns how many batches are sound, and their records."""
    found = 0
    for number in range(len(batches)):
        batch = batches[number]
        at, least_offset, is_control = batch.body, batch.first_offset, batch.attributes & _CONTROL_BIT
        for row in range(found, found + batch.records):
            record = records[row]
            record.length, at = _varint(data, at, batch.body_end)
            if not 0 < record.length <= batch.body_end - at or data[at] != 0:
                return number, found
            end = at + record.length
            time_delta, at = _varint(data, at + 1, end)
            offset_delta, at = _varint(data, at, end)
            record.offset, record.epoch = batch.first_offset + offset_delta, batch.epoch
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
            if at != end or not is_in_order or (is_control and record.key_end - record.key != 4):
                return number, found
            least_offset = record.offset + 1
        if at != batch.body_end:
            return number, found
        found += 0 if is_control else batch.records
    return len(batches), found


@_helper
def _varint_size(number: int) -> int:
    """Of -1 or more."""
    size = 1
    while number >= 0x40:
        number, size = number >> 7, size + 1
    return size


@_helper
def _put_varint(out: Bytes, at: int, number: int) -> int:
    number = (number << 1) ^ (number >> 63)
    while number >= 0x80:
        out[at], number, at = number & 0x7F | 0x80, number >> 7, at + 1
    out[at] = number
    return at + 1


@_unchecked
def _put_bytes(out: Bytes, at: int, data: Bytes, start: int, size: int) -> int:
    """Checked once and not for each byte, so that it copies in blocks."""
    if min(at, start, size, len(out) - at - size, len(data) - start - size) < 0:
        raise IndexError
    for place in range(size):
        out[np.uint64(at + place)] = data[np.uint64(start + place)]
    return at + size


@_entry_point(_GIVEN, _GIVEN, _OUTPUTS, _INTEGER, types.uint8[::1])
def write_records(keys: Bytes, values: Bytes, outputs: Table, room: int, out: Bytes) -> tuple[int, int]:
    """Writes as many as fit in `room`, and at least one, all with the batch's time. Returns their number and size."""
    at = 0
    for number in range(len(outputs)):
        output = outputs[number]
        key_size, value_size = max(output.key_size, 0), max(output.value_size, 0)
        length = 3 + _varint_size(number) + _varint_size(key_size) + key_size + _varint_size(value_size) + value_size
        if number and at + _varint_size(length) + length > room:
            return number, at
        at = _put_varint(out, at, length)
        out[at] = out[at + 1] = 0  # no attributes, and no time after the batch's
        at = _put_varint(out, at + 2, number)
        at = _put_bytes(out, _put_varint(out, at, output.key_size), keys, output.key, key_size)
        at = _put_bytes(out, _put_varint(out, at, output.value_size), values, output.value, value_size)
        out[at], at = 0, at + 1  # no headers
    return len(outputs), at
