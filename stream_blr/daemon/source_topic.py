"""Opens the messages of the input topic or the reference topic, whatever the format of their keys and values.

- A message that cannot be read becomes a rejection, and spares its neighbours. On the way there, the `Unusable` that
  says why stands in the place of its content.
- While the schema registry cannot be asked, decoding raises Unavailable, and no message is rejected for it.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

from stream_blr.daemon.schemas import Known, Schemas, load_library, reader_from_file
from stream_blr.daemon.transforming import TopicTransform
from stream_blr.errors import Unreadable, Unusable, UsageError
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.events.decoder import Decoded, Decoder, Origin, SomeRows
from stream_blr.events.values import read_name
from stream_blr.formats.applicable import Kind, check_applicable
from stream_blr.formats.bodies import Bodies
from stream_blr.formats.envelope import Parsed
from stream_blr.formats.fields import Fields
from stream_blr.formats.framing import SchemaId, content_or_problem, schema_id
from stream_blr.formats.json import parse, read_bodies
from stream_blr.formats.selection import EVERYTHING
from stream_blr.formats.wanted import FileSettings
from stream_blr.transport.kafka.client import Partition
from stream_blr.transport.kafka.columns import Column, Messages

log = logging.getLogger(__name__)


class SourceTopic:
    def __init__(self, settings: FileSettings, section: str, schemas: Schemas, finder: AmbiguityFinder) -> None:
        """`section` is the name of `settings`, for messages to the user."""
        for setting in check_applicable(settings, Kind.TOPIC, f"the {section}"):
            log.warning("%s applies to the files that `send` reads, and not to the topic's messages", setting)
        if settings.needs_registry and not schemas.has_registry:
            raise UsageError(f"{section}.format or key_format needs schema_registry.url, or the format a schema_file")
        load_library(settings.format.upper())
        self._settings, self._section, self._schemas = settings, section, schemas
        self._finder = finder
        self._file_reader = reader_from_file(settings, section)
        self.transform = TopicTransform(settings, self._values) if settings.transform else None

    def decode(
        self, decoder: Decoder[SomeRows], partition: Partition, messages: Messages, needs_key: bool = False
    ) -> Decoded[SomeRows]:
        """Return the events and rejections of some messages. With `needs_key`, one without a key is rejected."""
        fields, origin = self._open(decoder, partition, messages, needs_key)
        self._finder.note_columns(fields, origin, decoder)
        return decoder.decode(fields, origin, self._finder)

    def is_keyed_by_sensor(self, decoder: Decoder[Any], partition: Partition, messages: Messages) -> bool:
        """Say whether the first message has a key, and no event names another sensor than its message's key does.

        Under any other key, such as a gateway's, one sensor's events may lie on several partitions.
        """
        if messages.keys[0] is None:
            return False
        if self.transform:  # Only as many as it has time for, or slow messages would hold up the start.
            messages = self.transform.take_turn(partition.topic, messages)
        fields, origin = self._open(decoder, partition, messages, needs_key=False)
        names, _, _ = decoder.identify(fields, origin)
        keys = origin.keys or messages.keys
        named = ((name, keys[row]) for name, row in zip(names, fields.message, strict=True) if name and keys[row])
        return all(name.encode() == key for name, key in named)

    def _open(
        self, decoder: Decoder[Any], partition: Partition, messages: Messages, needs_key: bool
    ) -> tuple[Fields, Origin]:
        keys = self._keys(messages, f"{partition.topic}-key")
        origin = Origin(*partition, messages.offsets, messages.timestamps, keys, needs_key)
        if self.transform:
            return self.transform.fields(partition.topic, messages), origin
        return decoder.envelope.read(messages.values, self._values(partition.topic, messages)), origin

    def _values(self, topic: str, messages: Messages) -> Parsed:
        """Return the function that reads the values, or None if all are plain JSON, which the decoder opens itself."""
        if self._file_reader:
            bodies = Bodies(messages.values)
            bodies.add_unframed(bodies.usable_rows, self._file_reader)
            return bodies.read
        kind = self._settings.format.upper()
        if kind == "JSON" and not _has_any_frame(messages.values):
            return None
        # This is the subject under which a registry's serializers keep a topic's schemas by default.
        return self._framed(messages.values, messages.value_schema_ids, kind, f"{topic}-value").read

    def _framed(self, values: Sequence[bytes | None], headers: Column | None, kind: str | None, subject: str) -> Bodies:
        """Give each value the reader of the schema that it names, which must be of this `kind` unless that is None."""
        bodies = Bodies(values)
        groups = [
            (schema_id(start, header), header, rows) for (header, start), rows in bodies.by_frame(headers).items()
        ]
        counts: Counter[SchemaId] = Counter()
        for identity, _, rows in groups:
            if identity is not None:
                counts[identity] += len(rows)
        known = self._schemas.find(counts, subject) if self._schemas.has_registry else {}

        for identity, header, rows in groups:
            schema: Known | Unusable | None = None if identity is None else known.get(identity)
            if isinstance(schema, Unusable):
                bodies.reject(rows, schema)
            elif identity is None and kind == "JSON":
                bodies.add_unframed(rows, read_bodies)
            elif schema is None:
                # JSON can be read without its schema. A value that names none is refused for its frame.
                bodies.add_framed(rows, header, read_bodies, has_indexes=False)
            elif kind not in (None, schema.kind):
                message = f"its schema is {schema.kind}, and {self._section}.format says otherwise"
                bodies.reject(rows, Unusable("bad_schema", message))
            else:
                bodies.add_framed(rows, header, schema.read, has_indexes=schema.kind == "PROTOBUF")
        return bodies

    def _keys(self, messages: Messages, subject: str) -> Column:
        """Return the name that each key holds, as UTF-8. Each distinct key is read once."""
        if self._settings.key_format == "text":
            return messages.keys
        pairs = list(zip(messages.keys, messages.key_schema_ids or repeat(None), strict=False))
        distinct = [(key, header) for key, header in dict.fromkeys(pairs) if key]
        keys = [key for key, _ in distinct]
        if self._settings.key_format == "json":
            contents = [content_or_problem(parse, key) for key in keys]
        else:
            contents = self._framed(keys, [header for _, header in distinct], None, subject).read(EVERYTHING)
        names: dict[Any, bytes] = dict(zip(distinct, map(_as_name, keys, contents), strict=True))
        return [names.get(pair, pair[0]) for pair in pairs]


def _has_any_frame(values: Column) -> bool:
    """Say whether any value starts with a zero byte, as a registry's frame does and JSON never can."""
    smallest = min(filter(None, values), default=b"{")
    return smallest[0] == 0


def _as_name(key: bytes, content: Any) -> bytes:
    """Return the name in a key's content, or a stand-in that says why there is none."""
    # Kafka Connect wraps a key in its schema, and often in an object of one field.
    if type(content) is dict and content.keys() == {"schema", "payload"}:
        content = content["payload"]
    if type(content) is dict and len(content) == 1:
        (content,) = content.values()
    with suppress(Unusable):
        return read_name(content, "key").encode()
    problem = content if isinstance(content, Unusable) else Unusable("bad_value", "it holds no single name")
    # Its first byte is never UTF-8, so that it equals no key that holds a name.
    return Unreadable.because(problem.reason, f"the key does not fit key_format: {problem}", b"\xff" + key)
