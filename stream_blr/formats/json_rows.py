"""JSON rows. They pass untouched, unless their times are spelt in a way that only a scan can settle."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from stream_blr.formats.header import FileSettings, series_field
from stream_blr.formats.lines import MAX_LINE_BYTES, Lines, Source, until_damage
from stream_blr.formats.records import Batch
from stream_blr.formats.timeline import Stamp, Timeline

Splitter = Callable[[Iterable[bytes]], Iterator[Lines]]


class JsonRows:
    def __init__(self, source: Source, settings: FileSettings, split: Splitter) -> None:
        self._source, self._settings, self._split = source, settings, split
        self._time_fields = settings.time_fields
        self._timeline = Timeline(settings, source.label, is_pipe=source.is_pipe)
        if not (source.is_pipe or settings.batch or settings.base64):
            self._timeline.survey(self._scan_times)

    @property
    def notes(self) -> list[str]:
        return ["format: JSON", f"encoding: {self._source.encoding or 'utf-8'}", *self._timeline.notes]

    def rows(self, blocks: Iterable[Lines]) -> Iterator[Batch]:
        for block in blocks:
            rows = originals = list(filter(bytes.strip, block.content))
            if self._timeline.needs_rewriting:
                rows = list(filter(bytes.strip, map(self._rewritten, *block)))
            yield Batch(rows, originals)

    def _scan_times(self) -> Iterator[list[Stamp]]:
        has_text_times = False
        for block in until_damage(self._split(self._source.chunks(scanning=True))):
            events = [(line, event) for line, raw in zip(*block, strict=True) if (event := _parse(raw))]
            timed = [(event, stamp) for line, event in events if (stamp := self._stamp(line, event))]
            has_text_times = has_text_times or bool(timed)
            if events and not has_text_times:
                return
            if stamps := [stamp for event, stamp in timed if self._may_be_wanted(event)]:
                yield stamps

    def _may_be_wanted(self, event: dict[str, Any]) -> bool:
        for name, wanted in self._settings.where.items():
            value = _value_at(event, name)
            # Numbers can be equal in other spellings, which is for the event decoder to say.
            if isinstance(value, str) and value[:1].isalpha() and value not in wanted:
                return False
        return True

    def _stamp(self, line: int, event: dict[str, Any]) -> Stamp | None:
        parts = [_value_at(event, name) for name in self._time_fields]
        if not all(isinstance(part, str) for part in parts):
            return None
        series = str(_value_at(event, series_field(self._settings)))
        return Stamp(line, series, " ".join(parts).strip())

    def _rewritten(self, line: int, raw: bytes) -> bytes:
        event = _parse(raw)
        if event is None or (stamp := self._stamp(line, event)) is None:
            return raw
        moment = self._timeline.resolve(*stamp)
        if moment == stamp.text:
            return raw
        for index, name in enumerate(self._time_fields):
            holder, key = _place_of(event, name)
            holder[key] = "" if index else moment
        return msgspec.json.encode(event)


def _parse(raw: bytes) -> dict[str, Any] | None:
    try:
        event = msgspec.json.decode(raw) if len(raw) <= MAX_LINE_BYTES else None
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def _place_of(holder: dict[str, Any], path: str) -> tuple[dict[str, Any], str]:
    """The object that holds a dotted path, and the key in it. A literal key wins."""
    if path not in holder:
        for key, inner in holder.items():
            if isinstance(inner, dict) and path.startswith(f"{key}."):
                return _place_of(inner, path[len(key) + 1 :])
    return holder, path


def _value_at(event: dict[str, Any], path: str) -> Any:
    holder, key = _place_of(event, path)
    return holder.get(key)
