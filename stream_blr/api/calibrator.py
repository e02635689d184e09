"""The engine of `replay`, for a notebook."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import msgspec
import pandas as pd

from stream_blr.api.frames import FrameReader, predictions_frame, rejections_frame
from stream_blr.backtest.references import References
from stream_blr.engine.blueprint import check_model_settings
from stream_blr.engine.engine import Engine
from stream_blr.engine.portable import add_ages, stored_calibrations
from stream_blr.engine.restore import restore_engine
from stream_blr.errors import UsageError
from stream_blr.events.decoder import Origin
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Readings
from stream_blr.events.rejections import Rejection
from stream_blr.formats.fields import Fields
from stream_blr.records import Changes, DamagedRecord, take_markers
from stream_blr.settings.loading import settings_from
from stream_blr.transport.local.bookmark import Bookmark
from stream_blr.transport.local.store import open_store

SettingsSource = Mapping[str, Any] | str | os.PathLike[str] | None

_ROWS_AT_ONCE = 20_000


class Calibrator:
    """Calibrates the sensors in a frame, with the numbers that `stream-blr replay` gives for the same rows.

    The settings are a mapping or the path of a YAML file. The environment is not read.

    >>> calibrator = Calibrator({"input": {"x": "raw"}})
    >>> frame = pd.DataFrame({"raw": [1, 2, 3, 4, 5] * 4, "y": [2.1, 3.9, 6.0, 8.1, 9.9] * 4})
    >>> calibrator.process(frame)["mean"].round().tail(2).tolist()
    [8.0, 10.0]
    """

    def __init__(self, settings: SettingsSource = None) -> None:
        self._settings = settings_from({} if settings is None else settings)
        check_model_settings(self._settings)
        self._decoder = ReadingDecoder(self._settings)
        self._engine = Engine(self._settings)
        self._records: dict[bytes, bytes] = {}
        self._bookmark = Bookmark({}, "")
        self.rejections = rejections_frame([], {})  # those of the last call, under the index of their rows

    @classmethod
    def load(cls, path: str | os.PathLike[str], settings: SettingsSource = None) -> Self:
        """Goes on from a file that `save` or `replay --state` wrote."""
        calibrator = cls(settings)
        with open_store(Path(path)) as store:
            calibrator._records = store.read()
        records = dict(calibrator._records)
        calibrator._bookmark = Bookmark(take_markers(records), "")
        calibrator._engine = restore_engine(calibrator._settings, records)
        return calibrator

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces whatever state the file holds, all at once."""
        self._update(self._engine.take_changes())
        with open_store(Path(path), create=True) as store:
            store.write(dict.fromkeys(store.read()) | self._records)

    def process(self, frame: pd.DataFrame, reference: pd.DataFrame | None = None) -> pd.DataFrame:
        """Predicts each row, and then learns it if it has a y. Call it again to go on.

        The result has the index of the rows that it came from. A row that cannot be used goes to `rejections`.
        `reference` holds late references, which the settings' `reference` section describes.
        """
        engine, rejections, reader = self._engine, list[Rejection](), FrameReader(frame, self._settings.input)
        predictions = [engine.process(Readings.of(0)).predictions]
        with ExitStack() as stack:
            references = None if reference is None else self._read_references(reference, rejections, stack)
            if references:
                engine.process(references.for_waiting_periods())
            for fields, origin in _runs(reader, len(frame), "frame", self._bookmark.earlier_rows):
                decoded = self._decoder.decode(fields, origin)
                results = engine.process(references.interleave(decoded.readings) if references else decoded.readings)
                predictions.append(results.predictions)
                rejections += sorted(decoded.rejections + results.rejections, key=lambda each: each.source.offset)
            if references:
                engine.process(references.remaining())
        self._update(self._bookmark.count(len(frame)))
        self.rejections = rejections_frame(rejections, {"frame": frame, "reference": reference})
        return predictions_frame(predictions, self._settings.kafka.group_id, frame.index)

    def calibrations(self) -> list[dict[str, Any]]:
        """What `stream-blr inspect --json` gives."""
        self._update(self._engine.take_changes())
        found = [
            each for each in stored_calibrations(self._records, None, False) if not isinstance(each, DamagedRecord)
        ]
        add_ages(found, datetime.now(UTC))
        plain: list[dict[str, Any]] = msgspec.json.decode(msgspec.json.encode(found))
        return sorted(plain, key=lambda each: each["sensor"])

    def _read_references(self, frame: pd.DataFrame, rejections: list[Rejection], stack: ExitStack) -> References:
        if not (self._settings.reference and self._engine.join):
            raise UsageError(
                "a reference frame needs a reference section in the settings, with at least reference.stamp"
            )
        references = stack.enter_context(closing(References(self._settings.reference, self._engine.join)))
        for fields, origin in _runs(FrameReader(frame, self._settings.reference), len(frame), "reference"):
            rejections += references.add(fields, origin).rejections
        return references

    def _update(self, changes: Changes) -> None:
        for key, record in changes.items():
            if record is None:
                self._records.pop(key, None)
            else:
                self._records[key] = record


def _runs(reader: FrameReader, size: int, name: str, earlier_rows: int = 0) -> Iterator[tuple[Fields, Origin]]:
    for start in range(0, size, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, size - start)
        yield reader.fields(slice(start, start + count)), Origin.of_rows(name, start, count, earlier_rows)
