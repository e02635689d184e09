"""The same events as confluent-kafka's serializers write them, in each format."""

import json
from datetime import UTC, datetime
from decimal import Decimal

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

RAW = {"type": "record", "name": "Raw", "fields": [{"name": "raw", "type": "float"}, {"name": "rh", "type": "double"}]}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
AVRO_FIELDS = [
    {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "x", "type": "Raw"},
    {"name": "y", "type": ["null", DECIMAL], "default": None},
]
PROTO_FILES = (
    """name: "raw.proto" package: "lab" syntax: "proto3"
    message_type { name: "Raw"
      field { name: "raw" number: 1 type: TYPE_FLOAT } field { name: "rh" number: 2 type: TYPE_DOUBLE } }""",
    """name: "event.proto" package: "lab" syntax: "proto3" dependency: ["raw.proto", "google/protobuf/timestamp.proto"]
    message_type { name: "Other" }
    message_type { name: "Outer" nested_type { name: "Event" oneof_decl { name: "_y" }
      field { name: "time" number: 1 type_name: ".google.protobuf.Timestamp" type: TYPE_MESSAGE }
      field { name: "x" number: 2 type_name: ".lab.Raw" type: TYPE_MESSAGE }
      field { name: "y" number: 3 type: TYPE_DOUBLE oneof_index: 0 proto3_optional: true } } }""",
)
DESCRIPTORS = descriptor_pb2.FileDescriptorSet(
    file=[
        descriptor_pb2.FileDescriptorProto.FromString(timestamp_pb2.DESCRIPTOR.serialized_pb),
        *(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in PROTO_FILES),
    ]
)
_POOL = descriptor_pool.DescriptorPool()
for _file in DESCRIPTORS.file:
    _POOL.Add(_file)
Event = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("lab.Outer.Event"))


def events(count):
    """Without a sensor, which is in the key. Some values are zero, and some have no y."""
    return [
        {"time": 1_772_000_000 + step / 4, "x": {"raw": step * 7 % 11 * 11 / 10, "rh": step % 3 * 20.5}}
        | ({"y": step * 7 % 11 * (200 + step % 4) / 100} if step % 5 else {})
        for step in range(count)
    ]


def avro_schema(*more):
    return json.dumps({"type": "record", "name": "Event", "fields": [*more, *AVRO_FIELDS]})


def as_avro(event):
    y = Decimal(str(event["y"])) if "y" in event else None
    return event | {"time": datetime.fromtimestamp(event["time"], UTC), "y": y}


def as_protobuf(event):
    return Event(**event | {"time": datetime.fromtimestamp(event["time"], UTC)})


def client_of(registry):
    return SchemaRegistryClient(
        {"url": registry.url} | ({"basic.auth.user.info": registry.login} if registry.login else {})
    )


def serializer(kind, registry, *more_fields, **options):
    """From an event and a list, which may be given headers, to a value."""
    client = client_of(registry)
    if kind == "avro":
        client.register_schema("raw/1", Schema(json.dumps(RAW), "AVRO"))
        schema = Schema(avro_schema(*more_fields), "AVRO", [SchemaReference("Raw", "raw/1", 1)])
        write, convert = AvroSerializer(client, schema, conf=options), as_avro
    elif kind == "protobuf":
        write, convert = ProtobufSerializer(Event, client, options), as_protobuf
    else:
        write, convert = JSONSerializer('{"title": "Event", "type": "object"}', client, conf=options), dict
    return lambda event, headers=None: write(convert(event), SerializationContext("t", MessageField.VALUE, headers))


def avro_key(registry, name):
    return AvroSerializer(client_of(registry), '"string"')(name, SerializationContext("t", MessageField.KEY))
