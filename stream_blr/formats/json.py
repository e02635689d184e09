"""A message's bytes to the fields of the JSON documents in it, and back."""

import json
from base64 import b64encode
from binascii import a2b_base64
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from stream_blr.errors import Unreadable, Unusable
from stream_blr.formats.connect import DECIMAL, with_decimals
from stream_blr.formats.fields import Fields, column_at
from stream_blr.settings.fields import SourceSettings

Document = dict[str, Any]

MAX_EVENT_BYTES = 2**20
MAX_NESTING = 32
MAX_BATCH = 10_000

_decode = msgspec.json.Decoder().decode
_strict_base64 = partial(a2b_base64, strict_mode=True)
_TOO_DEEP = f"the event is nested more than {MAX_NESTING} deep"
_NOT_AN_OBJECT = Unusable("invalid_json", "the event is not a JSON object")


def _parse_all(values: Sequence[Any]) -> list[Any]:
    """With an Unusable in the place of each that fails, or that is one already."""
    with suppress(TypeError, ValueError, RecursionError):
        brackets = sum(max(map(bytes.count, values, repeat(bracket))) for bracket in b"{[")
        if brackets <= MAX_NESTING and max(map(len, values)) <= MAX_EVENT_BYTES:
            return list(map(_decode, values))
    contents = []
    for value in values:
        try:
            contents.append(value if isinstance(value, Unusable) else parse(value))
        except Unusable as problem:
            contents.append(problem.with_traceback(None))
    return contents


def parse(value: bytes | None) -> Any:
    if isinstance(value, Unreadable):
        raise value.problem
    if not value:
        raise Unusable("empty", "the message has no value")
    if len(value) > MAX_EVENT_BYTES:
        raise Unusable("too_large", "the event is larger than 1 MiB")
    try:
        try:
            document = _decode(value)
        except ValueError:
            document = _parse_leniently(value)
    except RecursionError:
        raise Unusable("too_deep", _TOO_DEEP) from None
    if value.count(b"{") + value.count(b"[") > MAX_NESTING and _is_too_deep(document):
        raise Unusable("too_deep", _TOO_DEEP)
    return document


def _parse_leniently(value: bytes) -> Any:
    """Lets NaN and 1e999 through, so that they matter only in a field that is used, which is then named."""
    try:
        document = json.loads(value.decode("utf-8-sig"))
        msgspec.json.encode(document)  # refuses half a surrogate pair, which could never be written out
    except UnicodeError:
        raise Unusable("invalid_json", "the event is not valid UTF-8") from None
    except json.JSONDecodeError as error:
        raise Unusable("invalid_json", f"the event is not JSON: {error.msg}, character {error.pos}") from None
    except ValueError:
        raise Unusable("bad_value", "the event holds a number with thousands of digits") from None
    return document


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_NESTING):
        children = (child for node in level for child in (node.values() if type(node) is dict else node))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)


def dump(document: Any) -> bytes:
    """Keeps NaN as it came, where msgspec would turn it into null, which means something else."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"), default=str).encode()


class Envelope:
    def __init__(self, settings: SourceSettings) -> None:
        self._base64_field, self._batch_field = settings.base64, settings.batch

    def read(self, messages: Sequence[bytes | None]) -> Fields:
        documents, problems = self.open(messages), {}
        message, place = np.arange(len(messages)), np.zeros(len(messages), np.int64)
        is_batch = [False] * len(messages)
        if set(map(type, documents)) != {dict}:
            documents = [_checked(content) if type(content) is list else content for content in documents]
            is_batch = [type(content) is list for content in documents]
            batches = [content if type(content) is list else (content,) for content in documents]
            sizes = np.array(list(map(len, batches)), np.int64)
            documents, message = list(chain.from_iterable(batches)), np.repeat(message, sizes)
            place = np.arange(len(documents)) - (sizes.cumsum() - sizes)[message]
            odd = ((row, document) for row, document in enumerate(documents) if type(document) is not dict)
            problems = {row: document if isinstance(document, Unusable) else _NOT_AN_OBJECT for row, document in odd}

        def original(row: int) -> bytes:
            # Keeping the whole batch with each of its events would multiply its size.
            return self.seal(dump(documents[row])) if is_batch[message[row]] else messages[message[row]] or b""

        return Fields(partial(column_at, documents), message, place, original, problems, messages)

    def open(self, messages: Sequence[bytes | None]) -> list[Any]:
        """For each, one document, a list of them for a batch, or an Unusable."""
        contents = _parse_all(messages)
        if DECIMAL.encode() in b"".join(filter(None, messages)):
            for whole in (each for each in contents if type(each) is dict and "payload" in each):
                whole["payload"] = with_decimals(whole["payload"], whole.get("schema"))
        if self._base64_field:
            pairs = zip(contents, column_at(contents, self._base64_field), strict=True)
            texts = [text if type(whole) is dict else whole for whole, text in pairs]
            try:
                contents = _parse_all(list(map(_strict_base64, texts)))
            except (TypeError, ValueError):
                contents = _parse_all(list(map(self._from_base64, texts)))
        if self._batch_field:
            batches = zip(contents, column_at(contents, self._batch_field), strict=True)
            contents = [batch if type(batch) is list and type(whole) is dict else whole for whole, batch in batches]
        return contents

    def seal(self, value: bytes) -> bytes:
        """The message in which `open` finds this JSON."""
        return dump({self._base64_field: b64encode(value).decode()}) if self._base64_field else value

    def amend(self, message: bytes, changes: Document) -> bytes:
        """A single event with other values. A dotted name needs no nesting, since a literal name wins."""
        (event,) = self.open([message])
        return self.seal(dump(event | changes)) if type(event) is dict else message

    def _from_base64(self, text: object) -> bytes | Unusable:
        if isinstance(text, Unusable):
            return text
        if not isinstance(text, str):
            return Unusable("missing_field", f"the field {self._base64_field!r} is missing or is not text")
        letters = "".join(text.split()).replace("-", "+").replace("_", "/")
        try:
            return _strict_base64(letters + "=" * (-len(letters) % 4))
        except ValueError:
            return Unusable("bad_value", f"the field {self._base64_field!r} is not base64")


def _checked(content: list[Any]) -> list[Any] | Unusable:
    if len(content) > MAX_BATCH:
        return Unusable("too_large", f"the batch holds more than {MAX_BATCH} events")
    if content and dict not in map(type, content):
        return Unusable("invalid_json", "the event is a list that holds no JSON object")
    return content
