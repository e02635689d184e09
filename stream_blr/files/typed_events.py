"""Chooses how the rows of a Parquet file or a frame are read: as columns, or as messages.

A row is a message if the settings have to open it, by `transform`, `base64` or `batch`. It is then written as a JSON
object by column name, and read just as a line of a JSON file is. Its text cells become what a CSV's would.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from stream_blr.errors import UsageError
from stream_blr.files.cell_reader import CellReader, as_member, stripped
from stream_blr.files.columns import keys_for_transform
from stream_blr.files.file_parser import FileParser
from stream_blr.files.typed_cells import texts_in, values_of, with_texts_replaced
from stream_blr.files.typed_parser import TypedParser, bare_texts, with_lines
from stream_blr.files.typed_table import TypedTable, addresses_by_name, find_path
from stream_blr.formats.applicable import Kind, settings_for
from stream_blr.formats.transform import Transformer
from stream_blr.formats.wanted import FileSettings, section_of


def parser_of(
    table: TypedTable, settings: FileSettings, transformer: Transformer | None, first_row: bytes | None = None
) -> TypedParser | FileParser:
    """Return the parser for a table. `first_row` is as for `TypedParser`."""
    named = addresses_by_name(table, settings)

    def has(field: str | None) -> bool:
        return field is not None and (field in named or find_path(table, named, field) is not None)

    if settings.base64 and not has(settings.base64):
        raise UsageError(f"{table.label} has no column {settings.base64!r}, which {section_of(settings)}.base64 names")
    # Like a message without the batch field, a row without it is one event.
    if not (settings.transform or settings.base64 or has(settings.batch)):
        return TypedParser(table, settings, first_row)

    def batches(names: list[str]) -> Iterator[dict[str, list[Any]]]:
        for columns in table.batches([named[name].place for name in names]):
            yield dict(zip(names, map(values_of, columns), strict=True))

    with_text = [name for name, address in named.items() if table.may_hold_text(address.place)]
    reader = CellReader(settings, table.label, as_messages=True)
    scanned = batches([name for name in named if name in with_text or name in reader.quantity_fields])
    reader.settle_decimal_mark(
        with_lines({name: bare_texts(reader, name, each) for name in with_text} for each in scanned)
    )

    def members(name: str, batch: dict[str, list[Any]]) -> list[Any]:
        numbers = reader.numbers.read_column(bare_texts(reader, name, batch), reader.numbers.mark)
        return with_texts_replaced(batch[name], map(as_member, stripped(texts_in(batch[name])), numbers))

    def json_lines() -> Iterator[bytes]:
        encoder = msgspec.json.Encoder()
        keys = keys_for_transform(list(named), settings)
        for batch in batches(list(named)):
            batch |= {name: members(name, batch) for name in with_text}
            yield encoder.encode_lines([dict(zip(keys, row, strict=True)) for row in zip(*batch.values(), strict=True)])

    json_settings = settings_for(settings, Kind.JSON)
    return FileParser(json_lines(), json_lines, json_settings, table.label, transformer, is_typed=True)
