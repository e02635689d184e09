"""The hours and days that people report, in a time zone."""

import math
from datetime import datetime, timedelta

from stream_blr.settings.fields import in_seconds, parse_timezone

_HOUR = 3600
_A_MONDAY = datetime(1970, 1, 5)
# Beyond these, the ends of a period could not be written.
EARLIEST, LATEST = -6e10, 2.5e11


class Calendar:
    """A period of an hour or less always has its length. A longer one follows the clock on the wall."""

    def __init__(self, name: str, zone: str) -> None:
        self.name, self.length, self._zone = name, int(in_seconds(name)), parse_timezone(zone)
        self._latest = (0.0, 0.0)

    def span(self, time: float) -> tuple[float, float]:
        if not self._latest[0] <= time < self._latest[1]:
            self._latest = self._find(math.floor(time))
        return self._latest

    def _find(self, second: int) -> tuple[float, float]:
        local, length = datetime.fromtimestamp(second, self._zone), timedelta(seconds=self.length)
        wall = local.replace(tzinfo=None, fold=0)
        into = (wall - _A_MONDAY) % length
        if self.length <= _HOUR:
            return second - into.total_seconds(), second - into.total_seconds() + self.length
        # Around a change of the clocks, the wall's period may be the neighbour of the true one.
        bounds = [(wall - into + step * length).replace(tzinfo=self._zone).timestamp() for step in range(-1, 3)]
        return max(each for each in bounds if each <= second), min(each for each in bounds if each > second)
