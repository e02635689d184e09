"""A message's bytes to the fields of the JSON documents in it, and back."""

import json
from base64 import b64encode
from binascii import a2b_base64
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import chain, islice
from typing import Any, TypedDict, cast

import msgspec
import numpy as np

from stream_blr.errors import Unreadable, Unusable
from stream_blr.formats.connect import DECIMAL, with_decimals
from stream_blr.formats.fields import Fields, column_at
from stream_blr.formats.framing import MAX_NESTING, TOO_DEEP
from stream_blr.settings.fields import SourceSettings

Document = dict[str, Any]

MAX_EVENT_BYTES = 2**20
MAX_BATCH = 10_000
_MOST_TRANSFORMED_BYTES = 2**24

_decode = msgspec.json.Decoder().decode
_strict_base64 = partial(a2b_base64, strict_mode=True)
# Holds an event that has been through the transform, so that reading it again gives the same event.
_TRANSFORMED = "stream-blr:transformed"
_NOT_AN_OBJECT = Unusable("invalid_json", "the event is not a JSON object")


def _decoder_of(paths: Iterable[str]) -> Callable[[bytes], Any]:
    """It skips an object's members that lead to none of the paths."""
    keys = {path[:end] for path in paths for end, letter in enumerate(f"{path}.") if letter == "."}
    members: Any = cast(Any, TypedDict)("Members", dict.fromkeys(keys, Any), total=False)
    return msgspec.json.Decoder(members | list).decode


def _are_plain(values: Sequence[bytes]) -> bool:
    """Whether none can be too large or too deep."""
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    if lengths.max() > MAX_EVENT_BYTES:
        return False
    openings = np.flatnonzero(np.frombuffer(b"".join(values), np.uint8) | 32 == ord("{"))  # and [
    return bool(np.diff(np.searchsorted(openings, lengths.cumsum()), prepend=0).max() <= MAX_NESTING)


def _parse_all(values: Sequence[Any], decode: Callable[[bytes], Any]) -> list[Any]:
    """With an Unusable in the place of each that fails, or that is one already."""
    with suppress(TypeError, ValueError, RecursionError):
        if _are_plain(values):
            return list(map(decode, values))
    contents = []
    for value in values:
        try:
            contents.append(value if isinstance(value, Unusable) else parse(value))
        except Unusable as problem:
            contents.append(problem.with_traceback(None))
    return contents


def checked(value: bytes | None) -> bytes:
    """What every format asks of a message."""
    if isinstance(value, Unreadable):
        raise value.problem
    if not value:
        raise Unusable("empty", "the message has no value")
    if len(value) > MAX_EVENT_BYTES:
        raise Unusable("too_large", "the event is larger than 1 MiB")
    return value


def parse(value: bytes | None) -> Any:
    value = checked(value)
    try:
        try:
            document = _decode(value)
        except ValueError:
            document = _parse_leniently(value)
    except RecursionError:
        raise TOO_DEEP from None
    if value.count(b"{") + value.count(b"[") > MAX_NESTING and _is_too_deep(document):
        raise TOO_DEEP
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
    def __init__(self, settings: SourceSettings, only: Iterable[str] | None = None) -> None:
        """With `only`, other fields may be left out."""
        self._base64_field, self._batch_field = settings.base64, settings.batch
        is_whole = only is None or settings.transform
        self._decode = (
            _decode if is_whole else _decoder_of(filter(None, [*(only or ()), settings.base64, settings.batch]))
        )
        self._program = import_module("jq").compile(settings.transform) if settings.transform else None

    def read(self, messages: Sequence[bytes | None], parsed: list[Any] | None = None) -> Fields:
        """`parsed` is what the messages hold, where they are not plain JSON."""
        documents, problems = self.open(messages, parsed), {}
        message, place = np.arange(len(messages)), np.zeros(len(messages), np.int64)
        is_batch, filtered = [False] * len(messages), 0
        if set(map(type, documents)) != {dict}:
            documents = [_checked(content) if type(content) is list else content for content in documents]
            is_batch = [type(content) is list for content in documents]
            batches = [content if type(content) is list else (content,) for content in documents]
            sizes = np.array(list(map(len, batches)), np.int64)
            filtered = int(np.count_nonzero(sizes == 0)) if self._program else 0
            documents, message = list(chain.from_iterable(batches)), np.repeat(message, sizes)
            place = np.arange(len(documents)) - (sizes.cumsum() - sizes)[message]
            odd = ((row, document) for row, document in enumerate(documents) if type(document) is not dict)
            problems = {row: document if isinstance(document, Unusable) else _NOT_AN_OBJECT for row, document in odd}

        def original(row: int) -> bytes:
            # Keeping the whole batch with each of its events would multiply its size.
            return self.seal(dump(documents[row])) if is_batch[message[row]] else messages[message[row]] or b""

        return Fields(partial(column_at, documents), message, place, original, problems, messages, None, filtered)

    def open(self, messages: Sequence[bytes | None], parsed: list[Any] | None = None) -> list[Any]:
        """For each, one document, a list of them for a batch, or an Unusable."""
        contents = _parse_all(messages, self._decode) if parsed is None else parsed
        if DECIMAL.encode() in b"".join(filter(None, messages)):
            for whole in (each for each in contents if type(each) is dict and "payload" in each):
                whole["payload"] = with_decimals(whole["payload"], whole.get("schema"))
        if self._base64_field:
            pairs = zip(contents, column_at(contents, self._base64_field), strict=True)
            texts = [text if type(whole) is dict else whole for whole, text in pairs]
            try:
                contents = _parse_all(list(map(_strict_base64, texts)), self._decode)
            except (TypeError, ValueError):
                contents = _parse_all(list(map(self._from_base64, texts)), self._decode)
        if self._program:
            contents = list(map(self._transformed, contents))
        elif self._batch_field:
            batches = zip(contents, column_at(contents, self._batch_field), strict=True)
            contents = [batch if type(batch) is list and type(whole) is dict else whole for whole, batch in batches]
        return contents

    def seal(self, value: bytes) -> bytes:
        """The message in which `open` finds this JSON."""
        value = b'{"%b":%b}' % (_TRANSFORMED.encode(), value) if self._program else value
        return dump({self._base64_field: b64encode(value).decode()}) if self._base64_field else value

    def amend(self, message: bytes, changes: Document) -> bytes:
        """A single event with other values. A dotted name needs no nesting, since a literal name wins."""
        (event,) = self.open([message])
        event = event[0] if self._program and type(event) is list and len(event) == 1 else event
        return self.seal(dump(event | changes)) if type(event) is dict else message

    def _transformed(self, content: Any) -> list[Any] | Unusable:
        """The events that the program yields, singly, in lists, or under the batch field."""
        if isinstance(content, Unusable):
            return content
        if type(content) is dict and content.keys() == {_TRANSFORMED}:
            return [content[_TRANSFORMED]]
        assert self._program
        events, size = [], 0
        try:
            for output in islice(self._program.input_text(dump(content).decode()), MAX_BATCH + 1):
                batch = column_at([output], self._batch_field)[0] if self._batch_field else None
                events += batch if type(batch) is list else output if type(output) is list else [output]
                size += len(text := msgspec.json.encode(output))
                if len(events) > MAX_BATCH or size > _MOST_TRANSFORMED_BYTES:
                    return Unusable("too_large", f"the transform yields more than {MAX_BATCH} events or 16 MiB")
                if text.count(b"{") + text.count(b"[") > MAX_NESTING and _is_too_deep(output):
                    return TOO_DEEP
        except (ValueError, RecursionError) as error:
            return Unusable("transform_failed", f"the transform failed: {str(error)[:200]}")
        return events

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
