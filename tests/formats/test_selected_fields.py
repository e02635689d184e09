"""Runs of Avro and Protobuf bodies read as the libraries read each body, whichever fields are selected."""

import json
from base64 import b64encode
from io import BytesIO
from random import Random

import fastavro
import numpy as np
import pytest
from google.protobuf import json_format, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from stream_blr.errors import Unusable
from stream_blr.formats import avro, protobuf
from stream_blr.formats.avro_columns import FEWEST_BODIES
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.framing import Schema, invalid
from stream_blr.formats.selection import EVERYTHING, Selection
from stream_blr.settings.fields import InputSettings
from tests.support import random_schemas

ONLY_X = Selection.of(["x"], None)


def some_damaged(random, make_body, count):
    return [random_schemas.damaged(random, make_body()) if row % 5 == 0 else make_body() for row in range(count)]


def assert_selections_agree(random, read, bodies, whole):
    def seen(fields, paths):
        sound = [row for row in range(len(fields.message)) if row not in fields.problems]
        columns = [[column[row] for row in sound] for column in map(fields.column, paths)]
        originals = list(map(fields.original, range(len(fields.message))))
        return repr(columns), repr(fields.problems), originals, fields.all_columns().names

    for batch in (None, random.choice(random_schemas.NAMES)):
        paths, settings = random_schemas.paths(random), InputSettings(batch=batch)
        selected = Envelope(settings, paths).read(bodies, lambda selection: read(bodies, (0,), selection))
        assert seen(selected, paths) == seen(Envelope(settings).read(bodies, whole), paths)


@pytest.mark.parametrize("seed", range(12))
def test_a_run_of_avro_bodies_reads_as_fastavro_reads_each(seed):
    random = Random(seed)
    schema, make_body = random_schemas.avro_case(random)
    read, bodies = avro.reader(schema), some_damaged(random, make_body, 5 * FEWEST_BODIES)
    by_library = [read([body], (0,), EVERYTHING)[0] for body in bodies]  # A single body is always left to it.
    assert list(map(repr, read(bodies, (0,), EVERYTHING))) == list(map(repr, by_library))
    assert_selections_agree(random, read, bodies, by_library)


def avro_record(**types):
    return {"type": "record", "name": "Event", "fields": [{"name": name, "type": kind} for name, kind in types.items()]}


def avro_body(schema, event):
    fastavro.schemaless_writer(stream := BytesIO(), schema, event)
    return stream.getvalue()


def test_only_a_damaged_avro_body_is_left_to_the_library_even_if_the_damage_is_in_an_unused_field(monkeypatch):
    schema = avro_record(note=["null", "string"], tags={"type": "map", "values": "long"}, x="float")
    good = avro_body(schema, {"note": "µg", "tags": {"id": -(2**63)}, "x": 14.1})
    calls, library = [], fastavro.schemaless_reader
    monkeypatch.setattr(fastavro, "schemaless_reader", lambda *given: calls.append(given) or library(*given))
    read = avro.reader(Schema("AVRO", json.dumps(schema), {}))
    bad, *others = read([good.replace("µ".encode(), b"\xff\xff"), *[good] * FEWEST_BODIES], (0,), ONLY_X)
    assert (bad.reason, others, len(calls)) == ("bad_body", [{"x": 14.1}] * FEWEST_BODIES, 1)


@pytest.mark.parametrize(("levels", "reason"), [(31, None), (32, "too_deep")])
def test_an_unused_avro_field_may_not_be_nested_too_deep(levels, reason):
    kind, value = "int", 1
    for _ in range(levels):
        kind, value = {"type": "array", "items": kind}, [value]
    schema = avro_record(x="double", unused=kind)
    bodies = [avro_body(schema, {"x": 1, "unused": value})] * FEWEST_BODIES
    contents = avro.reader(Schema("AVRO", json.dumps(schema), {}))(bodies, (0,), ONLY_X)
    assert {getattr(content, "reason", None) for content in contents} == {reason}


def agrees(ours, theirs):
    """The library's JSON has long integers, NaN and infinities as text, and may give a float more digits."""
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(agrees(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(agrees, ours, theirs))
    if isinstance(ours, float):
        return repr(ours) == repr(float(theirs)) or np.float32(ours) == np.float32(theirs)
    return ours == (int(theirs) if type(ours) is int else theirs)


@pytest.mark.parametrize("seed", range(20))
def test_a_run_of_protobuf_bodies_reads_as_the_library_reads_each(seed):
    random = Random(seed)
    schema, kind, make_body = random_schemas.protobuf_case(random)
    read, bodies = protobuf.reader(schema), some_damaged(random, make_body, 40)
    whole, compared = read(bodies, (0,), EVERYTHING), 0
    for body, content in zip(bodies, whole, strict=True):
        try:
            message = kind.FromString(body)
        except DecodeError:
            assert content.reason == "bad_body"
            continue
        assert not isinstance(content, Unusable)
        # The library has no JSON for a value that its type does not allow, or for text that is not UTF-8.
        if "'invalid'" not in repr(content):
            theirs = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
            if "b'" not in json.dumps(theirs) and 'b\\"' not in json.dumps(theirs):
                assert agrees(content, theirs)
                compared += 1
    assert compared >= 10
    assert_selections_agree(random, read, bodies, whole)


def protobuf_reader(members):
    text = f'message_type {{ name: "Event" field {{ name: "x" number: 1 type: TYPE_INT32 }} {members} }}'
    file = text_format.Parse(text, FileDescriptorProto())
    return protobuf.reader(Schema("PROTOBUF", b64encode(file.SerializeToString()).decode(), {}))


@pytest.mark.parametrize(("label", "most"), [("LABEL_OPTIONAL", 31), ("LABEL_REPEATED", 15)])
def test_an_unused_protobuf_field_that_is_nested_too_deep_spares_the_other_messages(label, most):
    read = protobuf_reader(f'field {{ name: "next" number: 2 label: {label} type: TYPE_MESSAGE type_name: ".Event" }}')
    bodies = [b""]
    for _ in range(most + 1):
        bodies.append(b"\x12" + bytes([len(bodies[-1])]) + bodies[-1])
    *allowed, too_deep = read([b"\x08\7" + body for body in bodies], (0,), ONLY_X)
    assert [content["x"] for content in allowed] == [7] * (most + 1) and too_deep.reason == "too_deep"


def test_a_proto2_map_whose_key_is_not_utf8_is_an_invalid_value():
    read = protobuf_reader(
        """nested_type { name: "TagsEntry" options { map_entry: true }
          field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_INT32 } }
        field { name: "tags" number: 2 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Event.TagsEntry" }"""
    )
    bodies = [b"\x08\7\x12\5\x0a\1" + key + b"\x10\3" for key in (b"\xff", b"a")]
    assert read(bodies, (0,), EVERYTHING) == [{"x": 7, "tags": invalid("map")}, {"x": 7, "tags": {"a": 3}}]
