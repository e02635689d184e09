"""Finds an unused column that gives a zone other than UTC, or an unknown one, beside stamps that carry no offset."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from stream_blr.events.ambiguities import column_names as names
from stream_blr.events.ambiguities.ambiguity import Ambiguity
from stream_blr.events.ambiguities.unused_columns import COUNT, EXAMPLES, KeptRows, about_column, as_text, is_stated
from stream_blr.events.rejections import brief
from stream_blr.files.numbers import BLANKS
from stream_blr.formats.times import TimeParser, to_datetime
from stream_blr.formats.wanted import FileSettings, section_of
from stream_blr.formats.zones import is_zone_column, zones_meant_by

_CARRIES_ZONE = re.compile(r"(\d:\d\d|T\d{4})[\d:.,]* ?([AP]M ?)?([+-]\d|Z$|UTC|GMT|[A-Z]{3,4}$|[A-Z]\w+/)")


class UnusedZone:
    def __init__(self, settings: FileSettings) -> None:
        self._settings, self._section = settings, section_of(settings)
        self._parser = TimeParser(settings, self._section)
        self.candidates: set[str] = set()
        self._known: set[str] = set()  # the columns that have been candidates
        # Beside a column such as `time_utc`, a zone only tells where the sensor stands.
        self._has_zone = is_stated(settings, "timezone") or any(
            is_zone_column(name) or re.search("utc|gmt", name.lower()) for name in settings.time_fields
        )

    def add_candidates(self, unused: list[str]) -> None:
        if not self._has_zone:
            found = {name for name in unused if is_zone_column(name) or names.is_named(name, names.ZONE)}
            self.candidates |= found - self._known
            self._known |= found

    def note(self, run: KeptRows) -> Iterator[Ambiguity]:
        for column in sorted(self.candidates):
            zones, stamps = list(map(as_text, run.values(column))), run.spelt_times
            # Offsets change seldom, so a row with each value and some rows between them will do.
            rows = {*dict(zip(zones, range(len(zones)), strict=True)).values(), *range(0, len(zones), EXAMPLES)}
            local_rows = [row for row in sorted(rows) if self._is_local(as_text(stamps[row]))]
            if not local_rows and any(stamps):
                self.candidates.remove(column)
            for row in local_rows:
                if abs(run.times[row]) > 0 and self._disagrees(column, zones[row], to_datetime(run.times[row])):
                    self.candidates.clear()
                    yield self._unused_zone(column, zones[row])
                    return

    def _unused_zone(self, column: str, zone: str) -> Ambiguity:
        advice = f"set {self._section}.timezone to a name such as America/New_York, or to an offset"
        if zones_meant_by(zone, is_zone_column(column)):
            parts = brief((*self._settings.time_fields, column))
            advice = f"set {self._section}.timezone, or {self._section}.time to [{parts}]"
        problem = f"gives the zone {brief((zone,))}, but the times are read in UTC: {advice}"
        return about_column(self._settings, "unused_zone", column, problem, "timezone", "UTC")

    def _is_local(self, stamp: str) -> bool:
        """Say whether a stamp is read in the settings' zone."""
        if COUNT.fullmatch(stamp):
            return self._parser.has_pattern or len(self._settings.time_fields) > 1
        return bool(stamp) and not _CARRIES_ZONE.search(stamp.upper()) and not zones_meant_by(stamp)

    def _disagrees(self, column: str, text: str, moment: datetime) -> bool:
        """Say whether a cell gives another zone than UTC, in which times are read while `timezone` is not stated."""
        is_sure = is_zone_column(column)
        if not is_sure and COUNT.fullmatch(text.lstrip("+-")) and not re.fullmatch(r"[+-]\d\d[03]0", text):
            return False  # A plain `offset` may be a calibration's.
        offsets = [moment.astimezone(zone).utcoffset() for zone in zones_meant_by(text, is_sure)]
        if is_sure and re.fullmatch(r"[+-]?[1-9]\d{1,4}", text) and int(text) % 15 == 0:
            offsets += [timedelta(minutes=int(text)), timedelta(seconds=int(text))]
        if offsets:
            return timedelta() not in offsets
        is_word = any(map(str.isalpha, text)) and text.lower() not in BLANKS and text not in self._settings.missing
        return is_word and (is_sure or text.lower().endswith(" time"))
