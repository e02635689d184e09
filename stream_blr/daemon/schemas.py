"""Finds the reader for each schema that a message names, and asks the schema registry as seldom as it can.

Anyone who can send a message can name any id. So look-ups that find nothing are limited to so many a minute, and ids
that look real have a limit of their own, which a flood of junk cannot use up.

A schema is remembered under its subject as well as its id, since one id can mean different schemas on two topics.
"""

import time
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from stream_blr.errors import Unusable, UsageError, require
from stream_blr.formats.framing import LARGEST_ID, Reader, Schema, SchemaId
from stream_blr.formats.json import read_bodies
from stream_blr.settings.fields import SourceSettings
from stream_blr.settings.kafka import RegistrySettings

if TYPE_CHECKING:
    from stream_blr.transport.registry import Registry

_LIBRARIES = {"AVRO": ["fastavro"], "PROTOBUF": ["google.protobuf", "google.type"]}
_MOST_KNOWN, _MOST_UNKNOWN = 1000, 10_000  # ids that are remembered
# So many look-ups may find nothing within one window: for likely ids, and as many again for the others.
_MOST_MISSES, _WINDOW_SECONDS = 25, 60
_NEAR = 20  # Registries count upwards, so a new id is likely to lie near a known one.
_FLOOD = Unusable("unknown_schema", "its schema was not looked up, as too many unknown ids came just before")
_IMPOSSIBLE = Unusable("unknown_schema", "its schema's id is larger than any that a registry gives")


class Known(NamedTuple):
    """A schema that the registry has given."""

    kind: str  # AVRO, PROTOBUF or JSON
    read: Reader


def load_library(kind: str) -> None:
    """Stop with advice if a package that this kind of schema needs is not installed."""
    for module in _LIBRARIES.get(kind, ()):
        require(module, kind.lower(), f"the format {kind.lower()}")


def _reader(schema: Schema) -> Reader:
    """Make the function that reads a schema's bodies. The optional libraries are imported only when needed."""
    load_library(schema.kind)
    if schema.kind == "AVRO":
        from stream_blr.formats import avro

        return avro.reader(schema)
    if schema.kind == "PROTOBUF":
        from stream_blr.formats import protobuf

        return protobuf.reader(schema)
    return read_bodies


def reader_from_file(settings: SourceSettings, section: str) -> Reader | None:
    """Return the reader for a section's `schema_file`, if it has one. Raise UsageError if that cannot be used."""
    if settings.schema_file is None:
        return None
    try:
        content = settings.schema_file.read_bytes()
        if settings.format == "avro":
            return _reader(Schema("AVRO", content.decode("utf-8-sig"), {}))
        from stream_blr.formats import protobuf

        return protobuf.reader_from_file(content, str(settings.message))
    except (OSError, UnicodeError, Unusable) as error:
        raise UsageError(f"{section}.schema_file: {getattr(error, 'strerror', None) or error}") from None


class Schemas:
    def __init__(self, settings: RegistrySettings) -> None:
        self.has_registry = bool(settings.url)
        self._settings = settings
        self._known: dict[tuple[str, SchemaId], Known] = {}
        self._unknown: dict[tuple[str, SchemaId], Unusable] = {}
        self._misses: Counter[bool] = Counter()  # in this window, by whether the id was likely
        self._window_end = 0.0

    @cached_property
    def registry(self) -> "Registry":
        require("urllib3", "http", "schema_registry.url")
        from stream_blr.transport.registry import Registry

        return Registry(self._settings)

    def find(self, counts: Counter[SchemaId], subject: str) -> dict[SchemaId, Known | Unusable]:
        """Give each id its reader, or the reason to reject it. Raise Unavailable while the registry cannot say.

        `counts` says how many of the present messages name each id.
        """
        if time.monotonic() > self._window_end or len(self._unknown) > _MOST_UNKNOWN:
            self._window_end = time.monotonic() + _WINDOW_SECONDS
            self._unknown.clear()
            self._misses.clear()
        # The commonest ids go first, so that they are looked up before the limit is reached.
        return {identity: self._find(identity, subject, count) for identity, count in counts.most_common()}

    def _find(self, identity: SchemaId, subject: str, count: int) -> Known | Unusable:
        """Find one id, which `count` of the present messages name."""
        if isinstance(identity, int) and identity > LARGEST_ID:
            return _IMPOSSIBLE
        key = subject, identity
        if found := self._known.get(key) or self._unknown.get(key):
            return found
        is_likely = count > 2 or self._is_near_a_real_id(identity, subject)
        if self._misses[is_likely] >= _MOST_MISSES:
            return _FLOOD
        try:
            schema = self.registry.schema(identity, subject)
            known = Known(schema.kind, _reader(schema))
        except Unusable as problem:
            self._misses[is_likely] += 1
            return self._unknown.setdefault(key, problem.with_traceback(None))
        if len(self._known) >= _MOST_KNOWN:
            del self._known[next(iter(self._known))]  # the oldest
        self._known[key] = known
        return known

    def _is_near_a_real_id(self, identity: SchemaId, subject: str) -> bool:
        """Say whether an id lies near a known one, or near 1, where a registry starts. A GUID is near nothing."""
        if not isinstance(identity, int):
            return False
        return any(each == 1 or (subject, each) in self._known for each in range(identity - _NEAR, identity + _NEAR))
