"""How the fields of an output are declared, and what JSON, CSV, Avro and frames each make of them.

An output's rows are a msgspec Struct, which is already its JSON. Each field is annotated with one of the types below,
and that annotation tells the other formats all they need. Fields are published in the order of their declaration.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, get_type_hints

from msgspec import Struct, UnsetType


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of value, with the way that it is written in Avro and in CSV."""

    avro: Any
    # A cell holds the value as it is, its words with spaces between, or its JSON. "parts" is a column for each part,
    # and "thresholds" a column for each threshold.
    csv: Literal["plain", "words", "json", "parts", "thresholds"] = "plain"
    # What a reader of Avro takes for the value in messages from before the field was added.
    avro_default: int | None = None

    @property
    def parts(self) -> list[str]:
        """The names of the fields within a value that is itself a record."""
        return [part["name"] for part in self.avro["fields"]]


@dataclass(frozen=True)
class OnlyWith:
    """Marks a field that is published only while a setting is on. Its default must be UNSET, which JSON leaves out."""

    setting: str
    # Otherwise the Avro schema gains the field only with the setting, so that other users' schemas do not change.
    is_always_in_schema: bool = False


@dataclass(frozen=True)
class NotInFrames:
    """Marks a field that `Calibrator` leaves out, because the caller's own frame already tells it."""


TIME = Kind({"type": "long", "logicalType": "timestamp-micros"})
_DOUBLES = {"type": "array", "items": "double"}
_SOURCE_PARTS = {"topic": "string", "partition": "int", "offset": "long", "index": "int"}
_SOURCE_FIELDS = [{"name": name, "type": kind} for name, kind in _SOURCE_PARTS.items()]

Text = Annotated[str, Kind("string")]
TextOrNone = Annotated[str | None, Kind(["null", "string"])]
Time = Annotated[datetime, TIME]
Truth = Annotated[bool, Kind("boolean")]
Count = Annotated[int, Kind("long")]
LaterCount = Annotated[int, Kind("long", avro_default=0)]  # one that earlier releases did not publish
Share = Annotated[float, Kind("double")]  # from 0 to 1, and never missing
Number = Annotated[float, Kind(["null", "double"])]  # One that does not exist is NaN here, and is published as null.
Flags = Annotated[tuple[str, ...], Kind({"type": "array", "items": "string"}, csv="words")]
# x in the shape that it came in. It is one cell of CSV, since sensors may differ in their features.
Features = Annotated[Any, Kind(["double", _DOUBLES, {"type": "map", "values": "double"}], csv="json")]
# It holds an `events.readings.Source`, which this package cannot import.
EventSource = Annotated[Any, Kind({"type": "record", "name": "Source", "fields": _SOURCE_FIELDS}, csv="parts")]
Channel = Annotated[str | UnsetType | None, Kind("string"), OnlyWith("channels", is_always_in_schema=True)]
# It is one cell of CSV too. In a cell of its own, a spreadsheet would make 7 of 007 and take -71.1 for a formula.
Carried = Annotated[
    dict[str, str | None] | UnsetType,
    Kind({"type": "map", "values": ["null", "string"]}, csv="json"),
    OnlyWith("input.carry"),
]
# A probability for each threshold, or None without an estimate. A spreadsheet could not add up a cell of JSON.
Exceedance = Annotated[list[float] | UnsetType | None, Kind(_DOUBLES, csv="thresholds"), OnlyWith("output.thresholds")]
CalibrationId = Annotated[str | UnsetType | None, Kind("string"), OnlyWith("output.audit")]
# These two are for outputs that are only ever written as JSON.
TimeOrNone = Annotated[datetime | None, TIME]
AN_OBJECT = Kind(None, csv="json")


@dataclass(frozen=True)
class Field:
    """One field of an output, as its annotation declares it."""

    name: str
    kind: Kind
    only_with: OnlyWith | None
    is_in_frames: bool
    # Those of each channel, or of None without channels. Only `Output.csv_fields` fills them in.
    thresholds: Mapping[str | None, list[float]] | None = None


def declared_fields(row_type: type[Struct]) -> list[Field]:
    """Read the fields of an output from the annotations of its Struct."""
    fields = []
    for name, annotation in get_type_hints(row_type, include_extras=True).items():
        if name in row_type.__struct_fields__:
            marks = {type(mark): mark for mark in annotation.__metadata__}
            fields.append(Field(name, marks[Kind], marks.get(OnlyWith), is_in_frames=NotInFrames not in marks))
    return fields


def avro_schema(name: str, fields: Iterable[Field]) -> str:
    """Return the text of an Avro schema, with a line for each field."""
    lines = ",\n".join(f"  {json.dumps(_avro_field(field))}" for field in fields)
    return f'{{"type": "record", "name": "{name}", "namespace": "stream_blr", "fields": [\n{lines}\n]}}\n'


def _avro_field(field: Field) -> dict[str, Any]:
    """Describe one field. One that may be missing defaults to null, so adding it keeps a schema compatible."""
    branches = field.kind.avro if isinstance(field.kind.avro, list) else [field.kind.avro]
    if field.only_with or "null" in branches:
        others = [branch for branch in branches if branch != "null"]
        return {"name": field.name, "type": ["null", *others], "default": None}
    default = {} if field.kind.avro_default is None else {"default": field.kind.avro_default}
    return {"name": field.name, "type": field.kind.avro, **default}
