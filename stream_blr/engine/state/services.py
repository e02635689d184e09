"""The stored record of when a sensor was cleaned or serviced. `stages/service` keeps it, and exports carry it."""

from typing import Annotated

from msgspec import Meta, Struct

MOST_SERVICES = 32  # of a sensor. Only a late reading needs any but the last.

_Time = Annotated[float, Meta(ge=-62135596800, le=253402300800)]  # in the years 1 to 9999


class ServiceRecord(Struct, array_like=True):
    """`service:NAME`."""

    times: list[_Time] = []  # in order, and each once
    first_reading: _Time | None = None  # the time from which the days count while no earlier service is known
    heard: int = 0  # the number of the span of fleet time in which the sensor last sent anything
