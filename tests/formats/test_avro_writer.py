"""Our Avro output has the very bytes that fastavro writes."""

import json
from datetime import UTC, datetime
from io import BytesIO
from random import Random

import fastavro
import msgspec
import pytest

from stream_blr.formats.avro_writer import AvroWriter
from stream_blr.outputs.fields import TIME
from stream_blr.outputs.table import enabled_outputs
from stream_blr.settings.schema import Settings
from tests.support.random_schemas import TEXTS, integer, number

EVERY_FIELD = Settings(input={"carry": ["note"]}, output={"periods": ["1h"], "thresholds": [15, 35], "audit": True})
TIMES = [datetime(2026, 3, 1, 1, 2, 3, 4567, UTC), datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)]


def any_value(random, schema, is_finite=True):
    match schema:
        case [*branches]:
            return any_value(random, random.choice(branches), is_finite="null" not in branches)
        case {"type": "record", "fields": fields}:
            return {field["name"]: any_value(random, field["type"]) for field in fields}
        case {"type": "array", "items": items}:
            return [any_value(random, items) for _ in range(random.choice([0, 1, 2, 70]))]
        case {"type": "map", "values": values}:
            return {key: any_value(random, values) for key in random.sample(TEXTS, random.randrange(3))}
        case {"logicalType": "timestamp-micros"}:
            return random.choice(TIMES)
        case "double":
            return random.uniform(-9, 9) if is_finite else number(random)
    choices = {"string": TEXTS, "boolean": [True, False], "int": [integer(random, 32)], "long": [integer(random, 64)]}
    return None if schema == "null" else random.choice(choices[schema])


@pytest.mark.parametrize("count", [0, 1, 200])
@pytest.mark.parametrize("settings", [Settings(), EVERY_FIELD], ids=["by default", "with every field"])
def test_random_rows_of_each_output(settings, count):
    random = Random(count)
    for output in (each for each in enabled_outputs(settings) if not each.is_always_json):
        text, fields = output.avro_schema(settings), output.schema_fields(settings)
        schema, rows, expected = fastavro.parse_schema(json.loads(text)), [], []
        for _ in range(count):
            values = any_value(random, json.loads(text))
            unset = {each.name: msgspec.UNSET for each in fields if each.only_with and values[each.name] is None}
            rows.append(output.row_type(**values | unset))
            times = {each.name: values[each.name] for each in fields if each.kind is TIME}
            fastavro.schemaless_writer(body := BytesIO(), schema, json.loads(msgspec.json.encode(rows[-1])) | times)
            expected.append(b"id" + body.getvalue())
        assert AvroWriter(text, fields, b"id").encode(rows) == expected
