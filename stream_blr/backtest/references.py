"""A file of references, in any order and of any size."""

import math

from stream_blr.engine.feed import ReferenceFeed
from stream_blr.engine.join import Join
from stream_blr.events.decoder import Decoded, Origin
from stream_blr.events.readings import Readings
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.formats.fields import Fields
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.transport.local.shelf import Shelf

_FANNED_OUT_AT_ONCE = 20_000


class References(ReferenceFeed):
    def __init__(self, settings: ReferenceSettings, join: Join) -> None:
        self.decoder, self._shelf, self._join = ReferenceDecoder(settings), Shelf(), join
        super().__init__(join.grid, self._shelf.take)
        self.current |= {sensor: track.head.open.number for sensor, track in join.tracks.items() if track.head.open}

    def close(self) -> None:
        self._shelf.close()

    def add(self, fields: Fields, origin: Origin) -> Decoded:
        decoded, sites = self.decoder.decode(fields, origin), self.decoder.sites
        count = max(1, _FANNED_OUT_AT_ONCE // sites.most_sensors)
        for start in range(0, len(decoded.readings), count):
            self._shelf.add(self.rows(sites.fan_out(decoded.readings[start : start + count])))
        return decoded

    def for_waiting_periods(self) -> Readings:
        """For the periods that an earlier run left without a reference."""
        waiting = sorted((sensor, period) for sensor, track in self._join.tracks.items() for period in track.periods)
        return self.batch([each for sensor, period in waiting for each in self._shelf.take(sensor, period, period)])

    def remaining(self) -> Readings:
        """Those that a later run with the same state could still use."""
        most, current = self._join.capacity, sorted(self.current.items())
        return self.batch([each for name, period in current for each in self._shelf.take(name, period, math.inf, most)])
