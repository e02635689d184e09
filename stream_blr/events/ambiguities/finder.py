"""Shows one source's events to each module that looks for an ambiguity, for only as long as it needs them.

`note_columns` takes the rows as their source gives them, before any sort, which drops the unused columns. A decoder
calls the other two methods, before the rows are learned.

Beyond the first events only markers are looked for, unless a file has a candidate column or holds references.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stream_blr.events.ambiguities.ambiguity import Ambiguity, Report, refuse
from stream_blr.events.ambiguities.markers import UnlistedMarkers
from stream_blr.events.ambiguities.number_dates import NumberDates
from stream_blr.events.ambiguities.second_series import SecondSeries
from stream_blr.events.ambiguities.unused_columns import KeptRows, unused_names
from stream_blr.events.ambiguities.unused_sensor import UnusedSensor
from stream_blr.events.ambiguities.unused_time import UnusedTime
from stream_blr.events.ambiguities.unused_zone import UnusedZone
from stream_blr.events.readings import Received
from stream_blr.formats.fields import Fields
from stream_blr.formats.wanted import FileSettings
from stream_blr.model.contract import Floats
from stream_blr.settings.fields import ReferenceSettings

if TYPE_CHECKING:
    from stream_blr.events.decoder import Decoder, Origin

_FIRST_EVENTS = 200
_SAMPLE_OF_A_STREAM = 10_000


class AmbiguityFinder:
    def __init__(
        self,
        settings: FileSettings,
        report: Report = refuse,
        *,
        is_stream: bool = False,
        resumes: bool = False,
    ) -> None:
        """A stream is a topic or a pipe. `resumes` is whether there is a state."""
        self._settings, self._report, self._is_stream = settings, report, is_stream
        self._most_events = _SAMPLE_OF_A_STREAM if is_stream else math.inf
        self._events = self._wanted_events = self._references = 0
        self._time, self._sensor, self._zone = UnusedTime(settings), UnusedSensor(settings), UnusedZone(settings)
        self._dates = NumberDates(settings, is_stream=is_stream, may_count_on=resumes)
        self._markers = UnlistedMarkers(settings)
        self._series = SecondSeries(settings) if isinstance(settings, ReferenceSettings) else None
        self._reported_kinds: set[str] = set()
        self.has_seen_all = (
            False  # Once a look ahead has shown it the whole source, the same rows are not judged again.
        )

    @property
    def wants_columns(self) -> bool:
        """Whether `note_columns` can still find anything."""
        # Later rows may yet show something. A file that is sorted by sensor starts with only one.
        has_candidates = bool(self._sensor.candidates or self._zone.candidates)
        is_open = self._wanted_events < _FIRST_EVENTS or has_candidates
        return is_open and self._events < self._most_events and not self.has_seen_all

    def note_columns(self, fields: Fields, origin: "Origin", decoder: "Decoder[Any]") -> None:
        """Look for unused columns, and for dates that are written as numbers."""
        if not self.wants_columns or not len(fields.message):
            return
        self._events += len(fields.message)
        is_start = self._wanted_events < _FIRST_EVENTS
        if is_start:
            rows = decoder.counts(fields).nonzero()[0].tolist()
            if not rows:
                return
            self._wanted_events += len(rows)
            if self._settings.time_format == "auto":
                times = decoder.time_values(fields)
                both_ends = rows[:_FIRST_EVENTS] + rows[_FIRST_EVENTS:][-_FIRST_EVENTS:]
                self._tell_once(self._dates.note([times[row] for row in both_ends]), origin)
        run = KeptRows(fields, origin, decoder, self._settings)
        if len(run.rows):
            self._tell_once(self._judge_columns(run, is_start), origin)

    def _judge_columns(self, run: KeptRows, is_start: bool) -> Iterator[Ambiguity]:
        """New candidates are looked for only at the start."""
        if is_start:
            unused = unused_names(run.columns, self._settings)
            yield from self._time.note(run, unused)
            self._sensor.add_candidates(run, unused)
            self._zone.add_candidates(unused)
        yield from self._sensor.note(run)
        if is_start:
            yield from self._sensor.note_empty_column(run)
        yield from self._zone.note(run)

    def note_numbers(
        self, columns: dict[str, Floats], bounded: set[str], names: Sequence[str | None], origin: "Origin"
    ) -> None:
        """Look for markers among the accepted values of x and y. They are reported for every run that has one."""
        for ambiguity in self._markers.note(columns, bounded, names):
            self._report(ambiguity._replace(source=origin.topic))

    def note_rows(self, fields: Fields, rows: Received, origin: "Origin") -> None:
        """Look for a second series, if the rows are references."""
        if self._series and not self._series.is_done and self._references < self._most_events:
            self._references += len(fields.message)
            self._tell_once(self._series.note(fields, rows), origin)

    def _tell_once(self, ambiguities: Iterable[Ambiguity], origin: "Origin") -> None:
        for ambiguity in ambiguities:
            if ambiguity.kind not in self._reported_kinds:
                self._reported_kinds.add(ambiguity.kind)
                self._report(ambiguity._replace(source=origin.topic))
