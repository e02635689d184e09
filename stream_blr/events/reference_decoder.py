"""Turns fields into references, each of which is one site's value for one period, or a spot sample.

A decoded row's `time` is the start of its period, or the instant of the sample. Its `sensor` holds the site until
`fan_out` puts the site's sensors there. An event without a value, or from a site that serves no sensor then, is
filtered out and not rejected.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_blr.errors import Unusable
from stream_blr.events.decoder import Decoder
from stream_blr.events.periods import PeriodGrid, Sites
from stream_blr.events.readings import References
from stream_blr.events.reference_tags import one_row_for_each
from stream_blr.events.row_checks import RowChecks
from stream_blr.formats.fields import Fields
from stream_blr.formats.wanted import quantities_of
from stream_blr.model.contract import Floats
from stream_blr.settings.fields import ReferenceSettings

# How far a stamp may lie from a period's boundary, as a share of the period. This admits a stamp of 00:59 for an hour,
# and local midnight on either side of a clock change for a day.
_STAMP_TOLERANCE = 0.05
_LARGEST_UNCERTAINTY = 1e50
_MISALIGNED = Unusable(
    "misaligned_reference",
    "the time is not on a period's boundary: check reference.period_seconds and offset_seconds, "
    "or set reference.stamp to instant for spot samples",
)


class ReferenceDecoder(Decoder[References]):
    table = References

    def __init__(self, settings: ReferenceSettings) -> None:
        super().__init__(settings, is_name_required=settings.site is not None)
        self._sites = Sites(settings)
        self._grid = PeriodGrid(settings)
        self._stamp = settings.stamp
        self._uncertainty_field = settings.uncertainty
        self._channels: Mapping[str, ReferenceDecoder] = {
            name: ReferenceDecoder(own) for name, own in settings.channels.items()
        }
        # The most rows that `fan_out` can make of one event.
        self.most_sensors: int = sum(each.most_sensors for each in self._channels.values()) or self._sites.most_sensors

    def fan_out(self, references: References) -> References:
        """Turn each site's reference into one for each sensor that the site serves, keeping the order of events."""
        if not self._channels:
            return self._sites.fan_out(references)
        parts = (each.fan_out(references[references.channel == name]) for name, each in self._channels.items())
        joined = References.joined(parts)
        return joined[np.lexsort((joined.index, joined.offset))]

    def _read(self, checks: RowChecks, fields: Fields, names: list[Any], time: Floats) -> dict[str, Any]:
        if self._tags:
            used = list(quantities_of(self._settings))
            fields = one_row_for_each(self._tags, used, checks, fields, names, time)
        y = self._y(checks, fields)
        checks.is_open &= ~np.isnan(y)
        start = self._period_starts(checks, np.nan_to_num(time))
        uncertainty = self._uncertainties(checks, fields)
        checks.is_open &= np.array(self._sites.serve_any(names, start), np.bool_)
        return {"time": start, "y": y, "y_variance": np.where(checks.is_open, uncertainty, 0) ** 2}

    def _uncertainties(self, checks: RowChecks, fields: Fields) -> Floats:
        """Return each value's standard uncertainty, which is 0 unless the settings name a field for it."""
        field = self._uncertainty_field
        if not field:
            return np.zeros(len(checks.rows))
        uncertainty = checks.numbers(checks.rows, fields.column(field), field, _LARGEST_UNCERTAINTY, is_required=True)
        checks.reject(np.flatnonzero(uncertainty < 0), Unusable("bad_value", f"the field {field!r} is negative"))
        checks.check_range(checks.rows, uncertainty, field, (0, None))  # No setting can give it a range.
        return uncertainty

    def _period_starts(self, checks: RowChecks, time: Floats) -> Floats:
        """Return the start of each row's period, and reject a stamp off the boundary. A spot sample keeps its time."""
        grid = self._grid
        if self._stamp == "instant":
            return time
        stamped_start = time - grid.length if self._stamp == "end" else time
        start = grid.start(grid.nearest(stamped_start))
        is_misaligned = np.abs(stamped_start - start) > _STAMP_TOLERANCE * grid.length
        checks.reject(np.flatnonzero(is_misaligned), _MISALIGNED)
        return start
