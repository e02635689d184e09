"""A message's bytes to the JSON documents in it and back, and the fields of a document."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import msgspec

from stream_blr.errors import Unusable
from stream_blr.settings.fields import SourceSettings

Document = dict[str, Any]
Getter = Callable[[Document], Any]

MAX_EVENT_BYTES = 2**20
MAX_NESTING = 32
MAX_BATCH = 10_000

_decode = msgspec.json.Decoder().decode
_TOO_DEEP = f"the event is nested more than {MAX_NESTING} deep"


def parse(value: bytes | None) -> Any:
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
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def locator(path: str) -> Callable[[Document], tuple[Any, Any] | None]:
    """Follows dots into objects and lists, with a literal name winning at each level, to a value's holder and key."""
    dots = [at for at, letter in enumerate(path) if letter == "."]
    # The ways to go on from each position in the path: a key, and where the rest starts.
    ends = [len(path), *reversed(dots)]
    steps = {at + 1: [(path[at + 1 : end], end + 1) for end in ends if end > at] for at in (-1, *dots)}

    def follow(node: Any, start: int = 0) -> tuple[Any, Any] | None:
        key: Any
        for key, rest in steps[start]:
            if type(node) is dict:
                child = node.get(key)
            elif type(node) is list and key.isdecimal() and (key := int(key)) < len(node):
                child = node[key]
            else:
                continue
            if child is not None and (place := (node, key) if rest > len(path) else follow(child, rest)):
                return place
        return None

    return follow


def getter(path: str) -> Getter:
    """Gives the value at a path, or None."""
    if "." not in path:
        return methodcaller("get", path)
    locate = locator(path)
    return lambda document: place[0][place[1]] if (place := locate(document)) else None


class Envelope:
    def __init__(self, settings: SourceSettings) -> None:
        self._base64_field = settings.base64
        self._get_base64 = getter(settings.base64) if settings.base64 else None
        self._get_batch = getter(settings.batch) if settings.batch else None

    def open(self, value: bytes | None) -> Any:
        """One document, or a list of them for a batch."""
        content = parse(value)
        if self._get_base64:
            content = parse(self._from_base64(self._get_base64(content) if type(content) is dict else content))
        if self._get_batch and type(content) is dict and type(batch := self._get_batch(content)) is list:
            content = batch
        if type(content) is list:
            if len(content) > MAX_BATCH:
                raise Unusable("too_large", f"the batch holds more than {MAX_BATCH} events")
            if content and not any(type(element) is dict for element in content):
                raise Unusable("invalid_json", "the event is a list that holds no JSON object")
        return content

    def seal(self, value: bytes) -> bytes:
        """The message in which `open` finds this JSON."""
        return dump({self._base64_field: b64encode(value).decode()}) if self._base64_field else value

    def _from_base64(self, text: object) -> bytes:
        if not isinstance(text, str):
            raise Unusable("missing_field", f"the field {self._base64_field!r} is missing or is not text")
        letters = "".join(text.split()).replace("-", "+").replace("_", "/")
        try:
            return b64decode(letters + "=" * (-len(letters) % 4), validate=True)
        except ValueError:
            raise Unusable("bad_value", f"the field {self._base64_field!r} is not base64") from None
