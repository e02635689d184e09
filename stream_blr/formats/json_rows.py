"""JSON rows. They pass untouched, unless their times are spelt in a way that only a scan can settle."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from stream_blr.formats.fields import column_at, replace_at
from stream_blr.formats.header import FileSettings, series_field
from stream_blr.formats.json import Document
from stream_blr.formats.lines import MAX_LINE_BYTES, Lines, until_damage
from stream_blr.formats.rows import Messages
from stream_blr.formats.text import Text
from stream_blr.formats.timeline import Stamp, Timeline


class JsonRows:
    def __init__(
        self, text: Text, settings: FileSettings, split: Callable[[Iterable[bytes], str], Iterator[Lines]]
    ) -> None:
        self._text, self._settings, self._split = text, settings, split
        self._timeline = Timeline(settings, text.label, is_pipe=text.is_pipe)
        if not (text.is_pipe or settings.batch or settings.base64):
            self._timeline.survey(self._scan_times)

    @property
    def notes(self) -> list[str]:
        return ["format: JSON", f"encoding: {self._text.encoding or 'utf-8'}", *self._timeline.notes]

    def rows(self, blocks: Iterable[Lines]) -> Iterator[Messages]:
        for block in blocks:
            payloads = raw = list(filter(bytes.strip, block.content))
            if self._timeline.needs_rewriting:
                payloads = list(map(self._rewritten, raw, *self._stamps(block)))
            yield Messages(payloads, raw)

    def _scan_times(self) -> Iterator[list[Stamp]]:
        has_text_times = False
        for block in until_damage(self._split(self._text.scan(), self._text.label)):
            events, stamps = self._stamps(block)
            has_text_times = has_text_times or any(stamps)
            if events and not has_text_times:
                return
            for name, wanted in self._settings.where.items():
                # Numbers can be equal in other spellings, which is for the event decoder to say.
                stamps = [
                    None if isinstance(value, str) and value[:1].isalpha() and value not in wanted else stamp
                    for stamp, value in zip(stamps, column_at(events, name), strict=True)
                ]
            if any(stamps):
                yield list(filter(None, stamps))

    def _stamps(self, block: Lines) -> tuple[list[Any], list[Stamp | None]]:
        """Each row's event, and its time if that is text."""
        lines = [line for line, raw in zip(*block, strict=True) if raw.strip()]
        events = list(map(_parse, filter(bytes.strip, block.content)))
        times = zip(*(column_at(events, name) for name in self._settings.time_fields), strict=True)
        return events, [
            Stamp(line, str(series), " ".join(parts).strip()) if set(map(type, parts)) == {str} else None
            for line, series, parts in zip(lines, column_at(events, series_field(self._settings)), times, strict=True)
        ]

    def _rewritten(self, raw: bytes, event: Document, stamp: Stamp | None) -> bytes:
        if stamp is None or (moment := self._timeline.resolve(*stamp)) == stamp.text:
            return raw
        for index, name in enumerate(self._settings.time_fields):
            replace_at(event, name, "" if index else moment)
        return msgspec.json.encode(event)


def _parse(raw: bytes) -> Document | None:
    try:
        event = msgspec.json.decode(raw) if len(raw) <= MAX_LINE_BYTES else None
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None
