"""Protobuf bodies to what the same events would be in JSON. It needs protobuf.

A schema that cannot be used raises Unusable, and a body that does not fit becomes one. A value that its type does not
allow matters only in a field that the settings use.

The library parses each body whole, which is quick. Python's values are then taken from the messages a field at a time,
and only for the fields that are wanted.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress, islice
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, json_format, message_factory

from stream_blr.errors import Unusable
from stream_blr.formats.connect import scaled
from stream_blr.formats.framing import (
    FIRST_SECOND,
    LAST_SECOND,
    MAX_NESTING,
    TOO_DEEP,
    Reader,
    Schema,
    content_or_problem,
    invalid,
)
from stream_blr.formats.numbers import shortest_floats
from stream_blr.formats.protobuf_pool import build_pool
from stream_blr.formats.selection import Paths, is_wanted, within_items, within_member, within_values

_Field = descriptor_pb2.FieldDescriptorProto
# From bodies of one message type, and the paths that are wanted, to what each holds.
_MessageReader = Callable[[Sequence[bytes], Paths], list[Any]]

_NO_SUCH_MESSAGE = Unusable("bad_body", "the message's indexes name nothing in its schema")
_MISFIT = Unusable("bad_body", "the message does not fit its Protobuf schema")


def reader(schema: Schema) -> Reader:
    """Make the function that reads the bodies of a registry's schema, whose texts are descriptors in base64."""
    files = []
    try:
        for name, text in (*schema.references.items(), ("/", schema.text)):
            files.append(descriptor_pb2.FileDescriptorProto.FromString(b64decode(text, validate=True)))
            files[-1].name = name
        pool = build_pool(files)
    except Exception as error:  # The library's errors differ between its implementations.
        raise Unusable("bad_schema", f"the Protobuf schema cannot be used: {str(error)[:200]}") from None

    @lru_cache(256)
    def message_at(indexes: tuple[int, ...]) -> _MessageReader:
        """Return the reader of the message type that the indexes lead to, each one a level deeper in the schema."""
        names = [files[-1].package]
        choices = files[-1].message_type
        for index in indexes:
            if index >= len(choices):
                return lambda bodies, _: [_NO_SUCH_MESSAGE] * len(bodies)
            names.append(choices[index].name)
            choices = choices[index].nested_type
        return _message_reader(pool, ".".join(filter(None, names)))

    return lambda bodies, indexes, selection: message_at(indexes)(bodies, selection.paths)


def reader_from_file(descriptor_set: bytes, message: str) -> Reader:
    """Make the function that reads bodies of one message type, from a descriptor set that `protoc` has written."""
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
        read = _message_reader(build_pool(files), message)
    except Exception as error:
        advice = "make it with protoc --include_imports --descriptor_set_out"
        raise Unusable("bad_schema", f"it is no descriptor set with {message} ({str(error)[:200]}): {advice}") from None
    return lambda bodies, _, selection: read(bodies, selection.paths)


def _message_reader(pool: Any, name: str) -> _MessageReader:
    """Make the function that reads bodies of the message type with this full name."""
    descriptor = pool.FindMessageTypeByName(name)
    kind = message_factory.GetMessageClass(descriptor)
    conversion = _Conversion()

    def parse(body: bytes) -> Any:
        try:
            return kind.FromString(body)
        except Exception:
            return _MISFIT

    def convert_one(message: Any, paths: Paths) -> Any:
        return conversion.messages(descriptor, [message], paths, MAX_NESTING)[0]

    def read(bodies: Sequence[bytes], paths: Paths) -> list[Any]:
        parsed = list(map(parse, bodies))
        messages = [message for message in parsed if message is not _MISFIT]
        try:
            contents = iter(conversion.messages(descriptor, messages, paths, MAX_NESTING))
        except Unusable as problem:  # One of them is nested too deep, which must spare the others.
            problem.with_traceback(None)
            contents = (content_or_problem(convert_one, message, paths) for message in messages)
        return [message if message is _MISFIT else next(contents) for message in parsed]

    return read


class _Conversion:
    """Turns columns of the library's values into what JSON would hold, as far as the `paths` want it.

    `depth` is how many more levels the values may have. Any that has more raises Unusable, wanted or not.
    """

    def __init__(self) -> None:
        self._may_be_too_deep = lru_cache(None)(self._allows_more_levels)

    def messages(self, descriptor: Any, messages: list[Any], paths: Paths, depth: int) -> list[Any]:
        """Convert messages of one type. A field that was not sent is zero, unless it is allowed to be absent."""
        if not messages:
            return []
        if depth <= 0:
            raise TOO_DEEP
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            return self._values(descriptor.fields[0], _column(messages, "value"), paths, depth)
        if descriptor.full_name == "google.protobuf.Timestamp":
            return _timestamps(messages)
        if _is_built_in(descriptor):
            return list(map(_built_in, messages))
        events: list[dict[str, Any]] = [{} for _ in messages]
        for field in descriptor.fields:
            name, inner_paths = field.name, within_member(paths, field.name)
            if not is_wanted(inner_paths) and not self._may_be_too_deep(field, depth):
                continue
            holders, own_events = messages, events
            if field.has_presence:
                is_present = [message.HasField(name) for message in messages]
                holders, own_events = list(compress(messages, is_present)), list(compress(events, is_present))
            values = self._field(field, _column(holders, name), inner_paths, depth)
            for event, value in zip(own_events, values, strict=True):
                event[name] = value
        return events

    def _field(self, field: Any, column: list[Any], paths: Paths, depth: int) -> list[Any]:
        """Convert what some messages hold in one field: a map each, a list each, or a single value each."""
        if _is_map(field):
            maps = list(map(_as_dict, column))
            values = [value for each in maps if each for value in each.values()]
            rest = iter(self._values(field.message_type.fields[1], values, within_values(paths), depth - 1))
            return [invalid("map") if each is None else {key: next(rest) for key in each} for each in maps]
        if field.is_repeated:
            rest = iter(self._values(field, list(chain.from_iterable(column)), within_items(paths), depth - 1))
            return [list(islice(rest, len(items))) for items in column]
        return self._values(field, column, paths, depth)

    def _values(self, field: Any, values: list[Any], paths: Paths, depth: int) -> list[Any]:
        """Convert single values of a field: an enum to its name, and bytes to base64."""
        if field.message_type:
            return self.messages(field.message_type, values, paths, depth - 1)
        if field.enum_type:
            known = field.enum_type.values_by_number
            names = {number: getattr(known.get(number), "name", number) for number in set(values)}
            return [names[number] for number in values]
        if field.type == _Field.TYPE_FLOAT:
            return shortest_floats(np.array(values, np.float32))
        if field.type in (_Field.TYPE_BYTES, _Field.TYPE_STRING):  # In proto2, a string that is not UTF-8 is bytes.
            return [b64encode(value).decode() if type(value) is bytes else value for value in values]
        return values

    def _allows_more_levels(self, field: Any, depth: int) -> bool:
        """Say whether the schema lets this field of a message nest too deep, so that it must be looked into."""
        depth -= 2 if field.is_repeated else 1
        inner = field.message_type.fields[1].message_type if _is_map(field) else field.message_type
        if inner is None:
            return False
        return depth <= 0 or (not _is_built_in(inner) and any(self._may_be_too_deep(f, depth) for f in inner.fields))


def _column(messages: Iterable[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), messages))


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _as_dict(mapping: Any) -> dict[str, Any] | None:
    """Return a map with its keys as text. Return None if a key is not UTF-8, which proto2's parser lets pass."""
    try:
        return {str(key): mapping[key] for key in mapping}
    except UnicodeDecodeError:
        return None


def _is_built_in(descriptor: Any) -> bool:
    """Say whether this type has a form of its own in JSON."""
    return descriptor.full_name == "confluent.type.Decimal" or bool(descriptor.file.package == "google.protobuf")


def _built_in(message: Any) -> Any:
    """Return a message of a built-in type as JSON would hold it."""
    name = message.DESCRIPTOR.full_name
    try:
        if name == "confluent.type.Decimal":
            return scaled(message.value, message.scale)
        return json_format.MessageToDict(message)
    except Exception:  # such as a time beyond the year 9999
        return invalid(name)


def _timestamps(messages: list[Any]) -> list[Any]:
    """Write timestamps as the library does, which is in UTC with 0, 3, 6 or 9 decimals, but several times as fast."""
    seconds, nanos = _column(messages, "seconds"), _column(messages, "nanos")
    if min(seconds) < FIRST_SECOND or max(seconds) > LAST_SECOND or min(nanos) < 0 or max(nanos) >= 10**9:
        return list(map(_built_in, messages))
    endings = {
        count: f".{count:09}".removesuffix("000").removesuffix("000").removesuffix(".000") for count in set(nanos)
    }
    texts = np.datetime_as_string(np.array(seconds, np.int64).view("datetime64[s]")).tolist()
    return [f"{text}{endings[count]}Z" for text, count in zip(texts, nanos, strict=True)]
