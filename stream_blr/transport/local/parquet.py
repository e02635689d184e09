"""Reads a Parquet file with pyarrow, a batch of rows at a time, for `files/typed_parser.py`.

Memory does not grow with the file or with its row groups. Import this module only once pyarrow is known to be there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_blr.errors import DamagedFile
from stream_blr.files.typed_cells import Column, Stamps, plain, plain_numbers, values_of
from stream_blr.formats.json import dump

_ROWS_AT_ONCE = 20_000
_BUFFER_BYTES = 2**18  # for each column, which would else be read a whole row group at a time


class ParquetTable:
    """A Parquet file as a `TypedTable`. `on_progress` is told what share of the rows the latest pass has read."""

    def __init__(self, file: BinaryIO, label: str, on_progress: Callable[[float], None]) -> None:
        self.label = label
        self._on_progress = on_progress
        with self._reporting_damage():
            # Spark's 96-bit timestamps would wrap round outside the years 1677 to 2262 as nanoseconds.
            self._file = pq.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            schema = self._file.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", [])
        columns = [field for field in schema if field.name not in index]
        levels = [field for field in schema if field.name in index]
        self._fields = columns + levels
        self.columns = [field.name for field in columns]
        self.levels = ["" if field.name.startswith("__index_level_") else field.name for field in levels]
        self.is_indexed_by_time = len(levels) == 1 and pa.types.is_timestamp(levels[0].type)

    def first_row(self) -> bytes:
        """Return the whole first row, which tells this file from others whatever columns the settings use."""
        columns = next(self._read(range(len(self._fields)), 1), [])
        return dump([values_of(column) for column in columns])

    def may_hold_text(self, place: int) -> bool:
        kind = self._fields[place].type
        return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind))

    def batches(self, places: Sequence[int]) -> Iterator[list[Column]]:
        done = 0
        for columns in self._read(places, _ROWS_AT_ONCE):
            done += len(columns[0])
            self._on_progress(done / max(done, self._file.metadata.num_rows))
            yield columns

    def _read(self, places: Sequence[int], size: int) -> Iterator[list[Column]]:
        if not places:
            return
        all_names = [field.name for field in self._fields]
        # A name gives all the columns that have it, so each is known by its name and how many came before.
        wanted = [(all_names[place], all_names[:place].count(all_names[place])) for place in places]
        names = list(dict.fromkeys(name for name, _ in wanted))
        with self._reporting_damage():
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                if len(batch):
                    found = [batch.schema.get_all_field_indices(name)[earlier] for name, earlier in wanted]
                    yield [_column(batch.column(at)) for at in found]

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError, IndexError) as error:
            cause = " ".join(str(error).split())[:200]
            raise DamagedFile(f"{self.label} is a Parquet file that is damaged or cut short: {cause}") from None


def _column(array: Any) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_timestamp(kind):
        moments = array.to_numpy(zero_copy_only=False).astype(np.dtype("datetime64[us]"))
        return Stamps(moments, is_utc=kind.tz is not None)
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not array.null_count):
        return plain_numbers(array.to_numpy(zero_copy_only=False))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        # Names repeat, and each text is then made only once.
        encoded = array.dictionary_encode(null_encoding="encode")
        texts: list[Any] = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()].tolist()
        return texts
    if pa.types.is_integer(kind):
        return list(array.to_pylist())
    # Python has no nanoseconds.
    if pa.types.is_time64(kind):
        array = array.cast(pa.time64("us"), safe=False)
    elif pa.types.is_duration(kind):
        array = array.cast(pa.duration("us"), safe=False)
    return list(map(plain, array.to_pylist(maps_as_pydicts="lossy")))
