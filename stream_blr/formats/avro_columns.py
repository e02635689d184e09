"""Reads many Avro bodies of one schema side by side, and builds only the values that are wanted.

The schema is walked once for all bodies. Each body has a place of its own, and numpy takes the next value from all of
them at once. So a field that is not wanted costs a few array operations, and nothing in Python for each body.

- Only what is usual is read here. Any other body is set aside for the library, which alone decides what is an error.
- A value that is not wanted is still checked as the library would check it.
- A place only moves forwards, so a body that is cut short shows at the end: its place then lies beyond its last byte.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_blr.formats.avro_logical import as_json_column
from stream_blr.formats.framing import MAX_NESTING
from stream_blr.formats.numbers import shortest_floats
from stream_blr.formats.selection import Paths, is_wanted, within_items, within_member, within_values

Integers = NDArray[np.int64]

# With fewer bodies, numpy's calls for each item of a list cost more than the library's reading.
FEWEST_BODIES = 100
_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


def read_usual(
    bodies: Sequence[bytes], schema: Any, named: dict[str, Any], paths: Paths
) -> tuple[list[Any], list[int]]:
    """Return what each body holds at these paths, and the rows of the bodies for which that is void.

    `schema` is one that fastavro has parsed, and `named` holds the types that it refers to. It must not be recursive.
    """
    cursors, rows = _Cursors(bodies), np.arange(len(bodies))
    contents = _Walk(cursors, named).values(schema, rows, paths, MAX_NESTING)
    return contents or [None] * len(bodies), cursors.unusual_rows()


class _Cursors:
    """A place in each body. Each method takes one value from the bodies in `rows`, and moves their places past it."""

    def __init__(self, bodies: Sequence[bytes]) -> None:
        # A place beyond the end reads the last byte, and a zero there ends any number.
        self._joined = b"".join([*bodies, b"\0"])
        self._data = np.frombuffer(self._joined, np.uint8)
        sizes = np.fromiter(map(len, bodies), np.int64, len(bodies))
        self._ends = sizes.cumsum()
        self._places = self._ends - sizes

    def set_aside(self, rows: Integers) -> None:
        self._places[rows] = len(self._data)

    def are_usual(self, rows: Integers) -> NDArray[np.bool_]:
        """Say which of these bodies have held nothing unusual so far."""
        are_usual: NDArray[np.bool_] = self._places[rows] <= self._ends[rows]
        return are_usual

    def unusual_rows(self) -> list[int]:
        """Once the walk is over, return the bodies that were set aside, or that did not end with their schema."""
        return np.flatnonzero(self._places != self._ends).tolist()

    def skip(self, rows: Integers, size: int) -> Integers:
        """Pass over so many bytes, and return where they start."""
        starts: Integers = self._places[rows]
        self._places[rows] = starts + size
        return starts

    def numbers_at(self, starts: Integers, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the numbers of a fixed width that start at these places."""
        return self._data.take(starts[:, None] + np.arange(dtype.itemsize), mode="clip").view(dtype)[:, 0]

    def longs(self, rows: Integers) -> Integers:
        """Take a zigzag varint: seven bits to a byte, the lowest first, in up to ten bytes."""
        places = self._places[rows]
        byte = self._data.take(places, mode="clip")
        zigzag = (byte & 0x7F).astype(np.uint64)
        goes_on = byte >= 0x80
        for shift in range(7, 64, 7):
            if not goes_on.any():
                break
            places += goes_on
            byte = self._data.take(places, mode="clip") * goes_on
            zigzag |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
            goes_on = byte >= 0x80
        else:
            places[byte > 1] = len(self._data)  # It has more than 64 bits.
        self._places[rows] = places + 1
        one = np.uint64(1)
        numbers: Integers = (zigzag >> one).view(np.int64) ^ -(zigzag & one).view(np.int64)
        return numbers

    def indexes(self, rows: Integers, count: int) -> Integers:
        """Take the index of one of `count` choices. It is 0 in a body that is set aside for it."""
        indexes = self.longs(rows)
        is_bad = (indexes < 0) | (indexes >= count)
        self.set_aside(rows[is_bad])
        indexes[is_bad] = 0
        return indexes

    def spans(self, rows: Integers, sizes: Integers) -> tuple[Integers, Integers]:
        """Take so many bytes, and return where they start and end. The span is empty in a body that lacks them."""
        starts = self._places[rows]
        fits = (sizes >= 0) & (sizes <= self._ends[rows] - starts)
        ends = starts + sizes * fits
        self._places[rows] = np.where(fits, ends, len(self._data))
        return starts, ends

    def bytes_in(self, starts: Integers, ends: Integers) -> list[bytes]:
        joined = self._joined
        return [joined[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def strings(self, rows: Integers, are_wanted: bool) -> list[str]:
        """Take a string, and set aside the bodies in which it is not UTF-8. Return the strings if they are wanted."""
        starts, ends = self.spans(rows, self.longs(rows))
        if are_wanted:
            return self._decoded(rows, starts, ends)
        is_ascii = self._high_bytes.take(starts, mode="clip") == self._high_bytes.take(ends, mode="clip")
        if not is_ascii.all():
            self._decoded(rows[~is_ascii], starts[~is_ascii], ends[~is_ascii])
        return []

    @cached_property
    def _high_bytes(self) -> NDArray[np.int32]:
        """How many bytes that are not ASCII lie before each place."""
        return np.concatenate([[False], self._data >= 0x80]).cumsum(dtype=np.int32)

    def _decoded(self, rows: Integers, starts: Integers, ends: Integers) -> list[str]:
        texts = []
        for place, encoded in enumerate(self.bytes_in(starts, ends)):
            try:
                texts.append(encoded.decode())
            except UnicodeDecodeError:
                texts.append("")
                self.set_aside(rows[place])
        return texts


class _Walk:
    """Follows a schema through the bodies.

    Each method gives a value for each of `rows`, as JSON would hold it, or an empty list if no path is wanted.
    `depth` is how many more levels the values may have.
    """

    def __init__(self, cursors: _Cursors, named: dict[str, Any]) -> None:
        self._cursors, self._named = cursors, named

    def values(self, schema: Any, rows: Integers, paths: Paths, depth: int) -> list[Any]:
        if isinstance(schema, str):
            schema = {"type": schema} if schema in _PRIMITIVES else self._named[schema]
        cursors, wanted = self._cursors, is_wanted(paths)
        match schema if depth else None:
            case [_, *_] if list not in map(type, schema):
                return self._unions(schema, rows, paths, depth)
            case {"type": "record", "fields": fields} if all(type(field["name"]) is str for field in fields):
                return self._records(fields, rows, paths, depth - 1)
            case {"type": "array", "items": items}:
                return self._blocks(items, rows, within_items(paths), depth - 1, has_keys=False)
            case {"type": "map", "values": values}:
                return list(map(dict, self._blocks(values, rows, within_values(paths), depth - 1, has_keys=True)))
            case {"type": "null"}:
                return [None] * len(rows) if wanted else []
            case {"type": "boolean"}:
                starts = cursors.skip(rows, 1)
                return (cursors.numbers_at(starts, np.dtype("u1")) != 0).tolist() if wanted else []
            case {"type": "float"}:
                starts = cursors.skip(rows, 4)
                return shortest_floats(cursors.numbers_at(starts, np.dtype("<f4"))) if wanted else []
            case {"type": "double"}:
                starts = cursors.skip(rows, 8)
                return cursors.numbers_at(starts, np.dtype("<f8")).tolist() if wanted else []
            case {"type": "int" | "long"}:
                numbers = cursors.longs(rows)
                return as_json_column(numbers.tolist(), schema) if wanted else []
            case {"type": "enum", "symbols": [_, *_] as symbols}:
                indexes = cursors.indexes(rows, len(symbols))
                return [symbols[index] for index in indexes.tolist()] if wanted else []
            case {"type": "string"}:
                return as_json_column(cursors.strings(rows, wanted), schema)
            case {"type": "bytes"}:
                spans = cursors.spans(rows, cursors.longs(rows))
                return as_json_column(cursors.bytes_in(*spans), schema) if wanted else []
            case {"type": "fixed", "size": int(size)} if 0 <= size < 2**31:
                spans = cursors.spans(rows, np.full(len(rows), size))
                return as_json_column(cursors.bytes_in(*spans), schema) if wanted else []
            case _:  # It is nested too deep, or is a strange schema that the library has let pass.
                cursors.set_aside(rows)
                return [None] * len(rows) if wanted else []

    def _records(self, fields: list[Any], rows: Integers, paths: Paths, depth: int) -> list[Any]:
        records: list[dict[str, Any]] = [{} for _ in range(len(rows))] if is_wanted(paths) else []
        # Records that hold each other twice over can spell out billions of fields, long after every body has ended.
        if self._cursors.are_usual(rows).any():
            for field in fields:
                name = field["name"]
                values = self.values(field["type"], rows, within_member(paths, name), depth)
                for record, value in zip(records, values, strict=False):
                    record[name] = value
        return records

    def _unions(self, branches: list[Any], rows: Integers, paths: Paths, depth: int) -> list[Any]:
        indexes = self._cursors.indexes(rows, len(branches))
        merged = [None] * len(rows) if is_wanted(paths) else []
        for index in np.flatnonzero(np.bincount(indexes)):
            places = np.flatnonzero(indexes == index)
            values = self.values(branches[index], rows[places], paths, depth)
            if len(values) == len(merged):
                merged = values
            else:
                for place, value in zip(places.tolist(), values, strict=True):
                    merged[place] = value
        return merged

    def _blocks(self, schema: Any, rows: Integers, paths: Paths, depth: int, has_keys: bool) -> list[Any]:
        """Give the items of arrays, or the pairs of maps. They come in blocks, each after its count, up to a zero."""
        cursors, wanted = self._cursors, is_wanted(paths)
        lists: list[list[Any]] = [[] for _ in range(len(rows))] if wanted else []
        left = np.zeros(len(rows), np.int64)  # how many items are still to come in the present block
        places = np.arange(len(rows))  # among `rows`, of the bodies whose list has not ended
        while True:
            between_blocks = places[left[places] == 0]
            left[between_blocks] = counts = cursors.longs(rows[between_blocks])
            # A negative count says that the block gives its size too, which few writers do.
            cursors.set_aside(rows[between_blocks[counts < 0]])
            places = places[(left[places] > 0) & cursors.are_usual(rows[places])]
            if len(places) < FEWEST_BODIES:
                cursors.set_aside(rows[places])
                return lists
            keys = cursors.strings(rows[places], wanted) if has_keys else repeat(None)
            items = self.values(schema, rows[places], paths, depth)
            for place, key, item in zip(places.tolist() if wanted else (), keys, items, strict=False):
                lists[place].append((key, item) if has_keys else item)
            left[places] -= 1
