"""A Confluent-compatible schema registry. It fetches and registers texts, and parses none."""

from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from stream_blr.errors import Failure, Unavailable, Unusable
from stream_blr.formats.framing import Schema, SchemaId
from stream_blr.settings.kafka import RegistrySettings
from stream_blr.transport.security import secret, trusting
from stream_blr.transport.web import Service

_MOST_REFERENCES = 100
_NOT_FOUND = range(40401, 40404)


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Entry(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str
    kind: str = "AVRO"
    references: list[_Reference] | None = None


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        self._url = str(settings.url).rstrip("/")
        context = trusting(settings.ssl_cafile, settings.ssl_strict, "schema_registry")
        password = secret(settings.password, settings.password_file, "schema_registry.password")
        self._service = Service("the schema registry", "schema_registry", context, settings.username, password)

    def schema(self, identity: SchemaId) -> Schema:
        """Raises Unusable if the registry has none such, and Unavailable if it cannot tell."""
        path = f"/schemas/ids/{identity}" if isinstance(identity, int) else f"/schemas/guids/{UUID(bytes=identity)}"
        entry, parts = self._entry(path, None), dict[str, str]()
        seen: set[str] = set()

        def follow(references: list[_Reference] | None) -> None:
            for each in references or ():
                if each.name not in seen:
                    seen.add(each.name)
                    if len(seen) > _MOST_REFERENCES:
                        raise Unusable("bad_schema", f"the schema refers to more than {_MOST_REFERENCES} others")
                    part = self._entry(f"/subjects/{quote(each.subject, safe='')}/versions/{each.version}", entry.kind)
                    follow(part.references)
                    parts[each.name] = part.schema

        if entry.kind != "JSON":
            follow(entry.references)
        return Schema(entry.kind, entry.schema, parts)

    def _entry(self, path: str, kind: str | None) -> _Entry:
        # Only this form of a Protobuf schema can be read without a compiler. Other kinds have no such form.
        query = ["format=serialized"] * (kind == "PROTOBUF") + ["deleted=true"] * path.startswith("/subjects")
        status, answer = self._ask(path + "?" * bool(query) + "&".join(query))
        if status == 404 and answer.get("error_code") in _NOT_FOUND:
            raise Unusable("unknown_schema", f"the schema registry has no {path}")
        try:
            entry = msgspec.convert(answer, _Entry)
        except ValueError:
            raise Unavailable(
                f"the schema registry gave no schema (HTTP {status}): check schema_registry.url"
            ) from None
        return self._entry(path, entry.kind) if kind is None and entry.kind == "PROTOBUF" else entry

    def register(self, subject: str, schema: str) -> int:
        path = f"/subjects/{quote(subject, safe='')}/versions"
        status, answer = self._ask(path, msgspec.json.encode({"schema": schema}))
        if status in (409, 422):
            raise Failure(f"the schema registry refuses our schema for {subject}: {str(answer.get('message'))[:500]}")
        if status != 200 or not isinstance(answer.get("id"), int):
            raise Unavailable(f"the schema registry did not register the schema for {subject} (HTTP {status})")
        return int(answer["id"])

    def _ask(self, path: str, body: bytes | None = None) -> tuple[int, dict[str, Any]]:
        status, answer = self._service.ask(self._url + path, body, "application/vnd.schemaregistry.v1+json")
        if status in (401, 403):
            cause = f"refused the login (HTTP {status}): check schema_registry.username and password"
            raise Unavailable(f"the schema registry {cause}")
        return status, answer
