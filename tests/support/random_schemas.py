"""Seeded random Avro and Protobuf schemas, with bodies that the libraries write, and ways to damage those."""

import json
import struct
from base64 import b64encode
from io import BytesIO
from itertools import count

import fastavro
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from stream_blr.formats.framing import Schema
from stream_blr.formats.protobuf_pool import build_pool

NAMES = ["x", "y", "time", "sensor", "a", "b", "all"]
TEXTS = ["", "s17", "a", "a.b", "14.1", "µg/m³", "123E4567-e89b-12d3-a456-426614174000", "long " * 30]
NUMBERS = [0.0, -0.0, 14.1, -3.25, 1e-40, 16777216.0, 3e38, float("nan"), float("inf")]
LOGICAL = {
    "int": ["date", "time-millis"],
    "long": ["timestamp-millis", "timestamp-micros", "local-timestamp-millis", "local-timestamp-micros", "time-micros"],
    "bytes": ["decimal", "big-decimal"],
    "string": ["uuid"],
}


def number(random):
    return random.choice([*NUMBERS, *(round(random.uniform(-99, 99), digits) for digits in range(12))])


def integer(random, bits):
    usual = [0, -1, 17, 1_772_000_000, *([1_772_000_000_250, 1_772_000_000_000] if bits > 32 else [])]
    if random.random() < 0.97:
        return random.choice(usual)
    return random.choice([-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, random.getrandbits(random.randrange(1, bits))])


def damaged(random, body):
    at, junk = random.randrange(len(body) + 1), random.choice([random.randbytes(1), b"\1", b"\xff" * 9 + b"\1"])
    return random.choice([body[:at], body + junk, body[:at] + junk + body[at:], body[:at] + junk + body[at + 1 :]])


def paths(random):
    """Return the paths of a few fields, which a message may or may not have."""
    steps = [*NAMES, "0", "1"]
    return [".".join([random.choice(NAMES), *random.choices(steps, k=random.choice([0, 0, 1, 2]))]) for _ in range(4)]


def avro_case(random):
    """Return a schema, and a function that gives a random body of it."""
    numbers, named = count(), {}

    def define(**schema):
        name = f"T{next(numbers)}"
        named[name] = schema | {"name": name}
        return named[name]

    def record(depth):
        names = random.sample(NAMES, random.randint(2, 6))
        return define(type="record", fields=[{"name": name, "type": any_type(depth - 1)} for name in names])

    def any_type(depth):
        kind = random.choice(
            ["boolean", "float", "double", *LOGICAL, *LOGICAL, "enum", "fixed", "named"]
            + ["record", "array", "map", "union", "union"] * (depth > 0)
        )
        if kind in LOGICAL and random.random() < 0.6:
            return {"type": kind, "logicalType": random.choice(LOGICAL[kind]), "scale": random.choice([0, 2])}
        return {
            "enum": lambda: define(type="enum", symbols=["ON", "OFF", "IDLE"]),
            "fixed": lambda: define(type="fixed", size=3, **random.choice([{}, {"logicalType": "decimal"}])),
            "named": lambda: random.choice([*named, "double"]),
            "record": lambda: record(depth),
            "array": lambda: {"type": "array", "items": any_type(depth - 1)},
            "map": lambda: {"type": "map", "values": any_type(depth - 1)},
            "union": lambda: ["null", any_type(0), *([record(depth)] if random.random() < 0.3 else [])],
        }.get(kind, lambda: kind)()

    def written(primitive, value):
        fastavro.schemaless_writer(stream := BytesIO(), primitive, value)
        return stream.getvalue()

    def body(schema):
        """Logical types are not checked, so that some values are not allowed by theirs."""
        if isinstance(schema, list):
            index = random.randrange(len(schema))
            return written("long", index) + body(schema[index])
        schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        kind = schema["type"]
        if kind == "record":
            return b"".join(body(field["type"]) for field in schema["fields"])
        if kind in ("array", "map"):
            parts = [schema["items"]] if kind == "array" else ["string", schema["values"]]
            blocks = b""
            for size in random.choice([[], [2], [2], [2], [1, 1], [3]]):
                items = b"".join(map(body, parts * size))
                has_size = random.random() < 0.02
                blocks += b"".join(written("long", n) for n in ([-size, len(items)] if has_size else [size])) + items
            return blocks + b"\0"
        return {
            "null": lambda: b"",
            "boolean": lambda: written(kind, random.random() < 0.5),
            "int": lambda: written(kind, integer(random, 32)),
            "long": lambda: written(kind, integer(random, 64)),
            "float": lambda: struct.pack("<f", number(random)),
            "double": lambda: written(kind, number(random)),
            "string": lambda: written(kind, random.choice(TEXTS)),
            "bytes": lambda: written(kind, random.choice([b"", b"\2\x11\2", random.randbytes(2)])),
            "enum": lambda: written("int", random.randrange(3)),
            "fixed": lambda: random.randbytes(3),
        }[kind]()

    event = record(3)
    schema = random.choice([event, event, event, ["null", event], {"type": "array", "items": event}])
    return Schema("AVRO", json.dumps(schema), {}), lambda: body(schema)


SCALARS = {
    Field.TYPE_DOUBLE: number,
    Field.TYPE_FLOAT: number,
    Field.TYPE_INT64: lambda random: integer(random, 64),
    Field.TYPE_SINT32: lambda random: integer(random, 32),
    Field.TYPE_BOOL: lambda random: random.random() < 0.5,
    Field.TYPE_STRING: lambda random: random.choice(TEXTS),
    Field.TYPE_BYTES: lambda random: random.randbytes(random.randrange(3)),
    Field.TYPE_ENUM: lambda random: random.randrange(2),
}
BUILT_IN = [f".google.protobuf.{name}" for name in ("Timestamp", "Timestamp", "FloatValue", "StringValue", "Duration")]


def protobuf_case(random):
    """Return a schema, the library's class for its first message, and a function that gives a random body of that."""
    imports = [f"google/protobuf/{name}.proto" for name in ("timestamp", "wrappers", "duration")]
    file = FileDescriptorProto(name="/", package="lab", syntax=random.choice(["proto2", "proto3"]), dependency=imports)
    file.enum_type.add(name="Mode", value=[{"name": "ON", "number": 0}, {"name": "OFF", "number": 1}])

    def any_type():
        if random.random() < 0.4:  # Any message may hold any, itself included.
            return {"type": Field.TYPE_MESSAGE, "type_name": random.choice([*BUILT_IN, ".lab.M0", *[".lab.M1"] * 3])}
        kind = random.choice(list(SCALARS))
        return {"type": kind} | ({"type_name": ".lab.Mode"} if kind == Field.TYPE_ENUM else {})

    for place in range(2):
        message = file.message_type.add(name=f"M{place}")
        for tag, name in enumerate(random.sample(NAMES, random.randint(3, 6)), start=1):
            shape, own = random.choice(["single"] * 4 + ["list", "map"]), any_type()
            if shape == "map":
                key = {"name": "key", "number": 1, "type": Field.TYPE_STRING}
                fields = [
                    each | {"label": Field.LABEL_OPTIONAL} for each in (key, {"name": "value", "number": 2, **own})
                ]
                entry = message.nested_type.add(name=f"{name.title()}Entry", field=fields, options={"map_entry": True})
                own = {"type": Field.TYPE_MESSAGE, "type_name": f".lab.M{place}.{entry.name}"}
            label = Field.LABEL_OPTIONAL if shape == "single" else Field.LABEL_REPEATED
            message.field.add(name=name, number=tag, label=label, **own)
    schema = Schema("PROTOBUF", b64encode(file.SerializeToString()).decode(), {})
    kind = message_factory.GetMessageClass(build_pool([file]).FindMessageTypeByName("lab.M0"))

    def value(field, depth):
        if field.name == "nanos" and random.random() < 0.99:
            return random.choice([0, 250_000_000, 1000, 7])
        if field.name == "seconds" and random.random() < 0.99:
            return random.choice([0, -5, 1_772_000_000])
        if field.message_type:
            return members(field.message_type, depth - 1)
        return SCALARS.get(field.type, SCALARS[Field.TYPE_SINT32])(random)

    def members(descriptor, depth):
        found = {}
        for field in (each for each in descriptor.fields if depth and random.random() < 0.8):
            if field.message_type and field.message_type.GetOptions().map_entry:
                found[field.name] = {key: value(field.message_type.fields[1], depth) for key in random.sample(NAMES, 2)}
            elif field.is_repeated:
                found[field.name] = [value(field, depth) for _ in range(random.randrange(3))]
            else:
                found[field.name] = value(field, depth)
        return found

    def fill(message, found):
        """The library's constructor would take the members of a timestamp in a map or a list for something else."""
        message.SetInParent()
        for name, own in found.items():
            field, held = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
            if isinstance(own, list):
                for item in own:
                    fill(held.add(), item) if isinstance(item, dict) else held.append(item)
            elif field.is_repeated:
                for key, item in own.items():
                    fill(held[key], item) if isinstance(item, dict) else held.update({key: item})
            elif isinstance(own, dict):
                fill(held, own)
            else:
                setattr(message, name, own)
        return message

    return schema, kind, lambda: fill(kind(), members(kind.DESCRIPTOR, 3)).SerializeToString()
