"""The formats of a deployment's topics: how the two that it reads are decoded, and how its outputs are encoded.

An output is written as JSON, or with `output.format: avro` as Avro behind the id of its registered schema. A process
has one `Wire`, so that what it has learned from the schema registry outlasts its Kafka sessions.
"""

from collections.abc import Iterable
from functools import partial

import msgspec

from stream_blr.daemon.schemas import Schemas
from stream_blr.daemon.source_topic import SourceTopic
from stream_blr.errors import UsageError
from stream_blr.events.ambiguities.ambiguity import Report
from stream_blr.events.ambiguities.finder import AmbiguityFinder
from stream_blr.formats.avro_writer import AvroWriter
from stream_blr.formats.framing import frame
from stream_blr.outputs.table import Output, as_json_lines, enabled_outputs
from stream_blr.settings.schema import Settings
from stream_blr.transport.kafka.packed import Packed


class Wire:
    def __init__(self, settings: Settings, report: Report = lambda ambiguity: None) -> None:
        """`report` is told of each ambiguity in the messages."""
        finder = partial(AmbiguityFinder, report=report, is_stream=True)
        self._settings, self._schemas = settings, Schemas(settings.schema_registry)
        self.input = SourceTopic(settings.input, "input", self._schemas, finder(settings.input))
        self.reference = self.input  # It is never read without a reference section.
        if settings.reference:
            self.reference = SourceTopic(settings.reference, "reference", self._schemas, finder(settings.reference))
        self.outputs = enabled_outputs(settings)
        self._avro_writers: dict[str, AvroWriter] = {}  # by the name of their output
        if settings.output.format == "avro" and not self._schemas.has_registry:
            raise UsageError("output.format avro needs schema_registry.url")

    def register(self) -> None:
        """Register the Avro schemas that are not yet, as TOPIC-value. Raise Unavailable if the registry is down."""
        if self._settings.output.format != "avro":
            return
        for output in self.outputs:
            if output.is_always_json or output.name in self._avro_writers:
                continue
            schema = output.avro_schema(self._settings)
            identity = self._schemas.registry.register(f"{output.topic(self._settings)}-value", schema)
            self._avro_writers[output.name] = AvroWriter(schema, output.schema_fields(self._settings), frame(identity))

    def encode(self, output: Output, rows: Iterable[msgspec.Struct]) -> Packed:
        """Return the value of a message for each row. Call `register` first."""
        if output.name in self._avro_writers:
            return Packed.of(self._avro_writers[output.name].encode(list(rows)))
        return Packed.of_lines(as_json_lines(rows))
