"""JSON rows. They pass untouched, unless their times are spelt in a way that only a scan can settle."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from stream_blr.formats.header import FileSettings, series_field
from stream_blr.formats.json import Document, getter, locator
from stream_blr.formats.lines import MAX_LINE_BYTES, Lines, until_damage
from stream_blr.formats.rows import Messages
from stream_blr.formats.text import Text
from stream_blr.formats.timeline import Stamp, Timeline


class JsonRows:
    def __init__(
        self, text: Text, settings: FileSettings, split: Callable[[Iterable[bytes], str], Iterator[Lines]]
    ) -> None:
        self._text, self._split = text, split
        self._time_locators = list(map(locator, settings.time_fields))
        self._get_series = getter(series_field(settings))
        self._where = [(getter(name), wanted) for name, wanted in settings.where.items()]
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
                payloads = [self._rewritten(line, row) for line, row in zip(*block, strict=True) if row.strip()]
            yield Messages(payloads, raw)

    def _scan_times(self) -> Iterator[list[Stamp]]:
        has_text_times = False
        for block in until_damage(self._split(self._text.scan(), self._text.label)):
            events = [(line, event) for line, raw in zip(*block, strict=True) if raw.strip() and (event := _parse(raw))]
            timed = [(event, stamp) for line, event in events if (stamp := self._stamp(line, event))]
            has_text_times = has_text_times or bool(timed)
            if events and not has_text_times:
                return
            if stamps := [stamp for event, stamp in timed if self._may_be_wanted(event)]:
                yield stamps

    def _may_be_wanted(self, event: Document) -> bool:
        # Numbers can be equal in other spellings, which is for the event decoder to say.
        unwanted = (value for get, wanted in self._where if (value := get(event)) not in wanted)
        return not any(isinstance(value, str) and value[:1].isalpha() for value in unwanted)

    def _stamp(self, line: int, event: Document) -> Stamp | None:
        parts = [holder[key] for holder, key in self._time_places(event) if isinstance(holder[key], str)]
        if len(parts) < len(self._time_locators):
            return None
        return Stamp(line, str(self._get_series(event)), " ".join(parts).strip())

    def _time_places(self, event: Document) -> list[tuple[Any, Any]]:
        return [place for locate in self._time_locators if (place := locate(event))]

    def _rewritten(self, line: int, raw: bytes) -> bytes:
        event = _parse(raw)
        if event is None or (stamp := self._stamp(line, event)) is None:
            return raw
        moment = self._timeline.resolve(*stamp)
        if moment == stamp.text:
            return raw
        for index, (holder, key) in enumerate(self._time_places(event)):
            holder[key] = "" if index else moment
        return msgspec.json.encode(event)


def _parse(raw: bytes) -> Document | None:
    try:
        event = msgspec.json.decode(raw) if len(raw) <= MAX_LINE_BYTES else None
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None
