"""Finds the events inside messages, and gives them as fields.

A message is opened in these steps, each of which applies only if the message or the settings call for it:

1. Parse its JSON, and turn Kafka Connect's decimals into numbers.
2. Take the JSON that the field `base64` holds in its place.
3. Run the `transform`.
4. Take a list, at the top or under the field `batch`, as several events.

A message that fails at any step gets one row with its problem, and costs the other messages nothing.

A transform never runs here, since it needs a process of its own. The caller takes `Envelope.transform_inputs` to that
process, and brings the results to `Envelope.read_transformed`.
"""

from base64 import b64encode
from binascii import a2b_base64
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_blr.errors import Unusable
from stream_blr.formats.connect import DECIMAL, with_decimals
from stream_blr.formats.fields import AllColumns, Fields, column_at
from stream_blr.formats.framing import TOO_DEEP
from stream_blr.formats.json import Decode, dump, dump_parsed, is_too_deep, may_be_too_deep, parse_all
from stream_blr.formats.selection import EVERYTHING, Selection
from stream_blr.formats.transform import InTransit
from stream_blr.formats.whole_numbers import read_jq_float
from stream_blr.settings.fields import SourceSettings

# What messages hold, if they are not plain JSON: as a list, or from a function that reads at least what is selected.
Parsed = list[Any] | Callable[[Selection], list[Any]] | None

MAX_BATCH = 10_000

_decode_jq_outputs = msgspec.json.Decoder(float_hook=read_jq_float).decode
_strict_base64 = partial(a2b_base64, strict_mode=True)
# This member holds an event that has been through the transform, so that it is not transformed a second time.
TRANSFORMED = "stream-blr:transformed"
_NOT_AN_OBJECT = Unusable("invalid_json", "the event is not a JSON object")


class Envelope:
    """How one source's settings say that its events are wrapped."""

    def __init__(self, settings: SourceSettings, only: Sequence[str] = ()) -> None:
        """If `only` names some fields, the others may be left unread, which is quicker."""
        self._settings = settings
        self._base64_field = settings.base64
        self._batch_field = settings.batch
        self._has_transform = settings.transform is not None
        self._selection = EVERYTHING
        if only and not settings.transform:
            self._selection = Selection.of(filter(None, [*only, settings.base64]), settings.batch)

    def read(self, messages: Sequence[bytes | None], parsed: Parsed = None) -> Fields:
        """Return the events in these messages. If they are not plain JSON, `parsed` gives what each holds."""
        assert not self._has_transform, "these messages must go through the transform first"
        return self._fields(messages, parsed, self._open(messages, parsed, self._selection))

    def transform_inputs(self, messages: Sequence[bytes | None], parsed: Parsed = None) -> list[InTransit]:
        """Return what the transform is given for each message. `parsed` is as for `read`."""
        write = dump_parsed if parsed is None else dump
        return [_transform_input(content, write) for content in self._unwrap(messages, parsed, EVERYTHING)]

    def read_transformed(self, messages: Sequence[bytes | None], results: Sequence[InTransit]) -> Fields:
        """Return the events that the transform has made of these messages."""
        contents = [self._yielded_events(result) if isinstance(result, bytes) else result for result in results]
        return self._fields(messages, None, contents)

    def seal(self, event: bytes) -> bytes:
        """Wrap one event's JSON as a message, from which these settings read that same event."""
        if self._has_transform:
            event = b'{"%b":%b}' % (TRANSFORMED.encode(), event)
        if self._base64_field:
            return dump({self._base64_field: b64encode(event).decode()})
        return event

    def amend(self, message: bytes, changes: dict[str, Any]) -> bytes:
        """Return a message of one event with some fields changed, or as it is if it holds no event.

        A dotted path is added as a member of that very name, which wins over the nested value.
        """
        if self._has_transform:
            # The transform's events are all sealed, so a message without the seal is one that it has rejected.
            (content,) = self._unwrap([message], None, EVERYTHING)
            event = content[TRANSFORMED] if _is_sealed(content) else None
        else:
            (event,) = self._open([message], None, EVERYTHING)
        return self.seal(dump(event | changes)) if type(event) is dict else message

    def _fields(self, messages: Sequence[bytes | None], parsed: Parsed, contents: list[Any]) -> Fields:
        """Give each event a row. `contents` holds an event, a list of them or an Unusable for each message."""
        events = contents
        message = np.arange(len(messages))
        place = np.zeros(len(messages), np.int64)
        problems: dict[int, Unusable] = {}
        filtered = 0
        if not _are_objects(contents):
            events, sizes = _flattened(contents)
            if sizes.max() > MAX_BATCH or not _are_objects(events):
                contents = [_checked_batch(content) if type(content) is list else content for content in contents]
                events, sizes = _flattened(contents)
                problems = _problems_among(events)
            if self._has_transform:
                filtered = int(np.count_nonzero(sizes == 0))
            message = np.repeat(message, sizes)
            first_rows = sizes.cumsum() - sizes
            place = np.arange(len(events)) - first_rows[message]

        @cache
        def whole_contents() -> list[Any] | None:
            return parsed(EVERYTHING) if callable(parsed) else parsed

        @cache
        def whole_batch(at: int) -> Any:
            """Return a message's events with all their members, also those that were left unread."""
            if self._selection is EVERYTHING:
                return contents[at]
            whole = whole_contents()
            return self._open([messages[at]], whole and [whole[at]], EVERYTHING)[0]

        def original(row: int) -> bytes:
            at = message.item(row)
            if type(contents[at]) is not list:
                return messages[at] or b""
            # Keeping the whole batch with each of its events would multiply its size.
            return self.seal(dump(whole_batch(at)[place[row]]))

        def all_columns() -> AllColumns:
            if self._selection is EVERYTHING:
                return AllColumns.of_events(events)
            return Envelope(self._settings).read(messages, whole_contents()).all_columns()

        column = partial(column_at, events)
        return Fields(column, message, place, original, problems, messages, None, filtered, all_columns)

    def _open(self, messages: Sequence[bytes | None], parsed: Parsed, selection: Selection) -> list[Any]:
        """Return for each message its one event, the list of its events, or an Unusable."""
        contents = self._unwrap(messages, parsed, selection)
        if not self._batch_field:
            return contents
        batches = column_at(contents, self._batch_field)
        if list not in map(type, batches):
            return contents
        return [
            batch if type(batch) is list and type(content) is not list else content
            for content, batch in zip(contents, batches, strict=True)
        ]

    def _unwrap(self, messages: Sequence[bytes | None], parsed: Parsed, selection: Selection) -> list[Any]:
        """Return each message's JSON value, with decimals and base64 decoded, or an Unusable."""
        has_decimals = DECIMAL.encode() in b"".join(filter(None, messages))
        # A decimal's scale is in the schema, which is among the members that may not be selected.
        outer = EVERYTHING if has_decimals else selection
        if parsed is None:
            contents = parse_all(messages, outer.decode_json)
        else:
            contents = parsed(outer) if callable(parsed) else parsed
        if has_decimals:
            contents = list(map(_with_decimal_payload, contents))
        if self._base64_field:
            contents = self._inside_base64(contents, self._base64_field, selection.decode_json)
        return contents

    def _inside_base64(self, contents: list[Any], field: str, decode: Decode) -> list[Any]:
        """Return the JSON value that each content holds as base64 in this field, or an Unusable."""
        texts = column_at(contents, field)
        if not _are_objects(contents):
            texts = [text if _is_object(type(each)) else each for each, text in zip(contents, texts, strict=True)]
        try:
            return parse_all(list(map(_strict_base64, texts)), decode)
        except (TypeError, ValueError):
            return parse_all([_lenient_base64(text, field) for text in texts], decode)

    def _yielded_events(self, result: bytes) -> list[Any] | Unusable:
        """Return the events in the program's outputs, which hold them singly, in lists, or under the batch field."""
        try:
            outputs = _decode_jq_outputs(result)
        except msgspec.ValidationError:
            return Unusable("bad_value", "the transform yields a number with thousands of digits")
        except (msgspec.DecodeError, RecursionError):
            return TOO_DEEP  # jq writes a remark, which is not JSON, in place of what it finds too deep.
        if may_be_too_deep(result) and any(map(is_too_deep, outputs)):
            return TOO_DEEP
        events = []
        for output in outputs:
            batch = column_at([output], self._batch_field)[0] if self._batch_field else None
            if type(batch) is list:
                events += batch
            elif type(output) is list:
                events += output
            else:
                events.append(output)
        return events


def _is_object(kind: type) -> bool:
    """Say whether values of this type stand for JSON objects. `outline.py` reads those as Structs."""
    return kind is dict or issubclass(kind, msgspec.Struct)


def _are_objects(values: list[Any]) -> bool:
    return all(map(_is_object, set(map(type, values))))


def _flattened(contents: list[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """Return the events of all messages in one list, and how many each message holds."""
    if set(map(type, contents)) != {list}:
        contents = [content if type(content) is list else (content,) for content in contents]
    return list(chain.from_iterable(contents)), np.fromiter(map(len, contents), np.int64, len(contents))


def _checked_batch(batch: list[Any]) -> list[Any] | Unusable:
    """Return the batch, or the problem for which it is rejected whole."""
    if len(batch) > MAX_BATCH:
        return Unusable("too_large", f"the batch holds more than {MAX_BATCH} events")
    if batch and not any(map(_is_object, set(map(type, batch)))):
        return Unusable("invalid_json", "the event is a list that holds no JSON object")
    return batch


def _problems_among(events: list[Any]) -> dict[int, Unusable]:
    """Return the problem of each row that holds no JSON object."""
    return {
        row: event if isinstance(event, Unusable) else _NOT_AN_OBJECT
        for row, event in enumerate(events)
        if not _is_object(type(event))
    }


def _with_decimal_payload(content: Any) -> Any:
    """Turn the decimals of a Kafka Connect message into numbers. Any other content passes unchanged."""
    if type(content) is dict and "payload" in content:
        return content | {"payload": with_decimals(content["payload"], content.get("schema"))}
    return content


def _lenient_base64(text: object, field: str) -> bytes | Unusable:
    """Decode base64 that may be URL-safe, broken into lines or without its padding."""
    if isinstance(text, Unusable):
        return text
    if not isinstance(text, str):
        return Unusable("missing_field", f"the field {field!r} is missing or is not text")
    letters = "".join(text.split()).replace("-", "+").replace("_", "/")
    try:
        return _strict_base64(letters + "=" * (-len(letters) % 4))
    except ValueError:
        return Unusable("bad_value", f"the field {field!r} is not base64")


def _is_sealed(content: Any) -> bool:
    """Say whether this is an event that has been through the transform already."""
    return type(content) is dict and content.keys() == {TRANSFORMED}


def _transform_input(content: Any, write: Callable[[Any], bytes]) -> InTransit:
    """Return the JSON text that the transform is to be given, or what passes it by: a problem, or a sealed event."""
    if isinstance(content, Unusable):
        return content
    if _is_sealed(content):
        return [content[TRANSFORMED]]
    try:
        return write(content)
    except (ValueError, RecursionError) as error:
        return Unusable("transform_failed", f"the message cannot be written as JSON: {str(error)[:200]}")
