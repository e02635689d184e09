"""`reset`: forgets a sensor's calibration, so that it starts afresh with its next event.

It is also the way to be rid of one damaged calibration, so it neither restores the state nor needs fitting settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from stream_blr.admin.deployment import Deployment
from stream_blr.admin.stores.store import StateStore
from stream_blr.engine.commands import Reset
from stream_blr.engine.exports import Calibration
from stream_blr.engine.stored_records import is_heard
from stream_blr.errors import Failure
from stream_blr.records import DamagedRecord


@dataclass(frozen=True)
class ResetSensor:
    sensor: str
    channel: str | None = None  # None means every channel, in the settings or in the state

    def run(self, deployment: Deployment) -> None:
        """Reset the sensor, or fail if nothing is known of it, since its name is then likely to be mistyped."""
        with deployment.open(write=True) as store:
            found = list(store.calibrations(self.sensor))
            is_damaged = any(isinstance(each, DamagedRecord) for each in found)
            stored_channels = [each.channel for each in found if isinstance(each, Calibration)]
            is_calibrated = is_damaged or any(self.channel in (None, channel) for channel in stored_channels)
            all_channels = dict.fromkeys([*stored_channels, *deployment.settings.by_channel()])
            channels = [self.channel] if self.channel else list(all_channels)
            if not (is_calibrated or self._is_heard(store, channels)):
                where = f" in {self.channel!r}" if self.channel else ""
                raise Failure(f"the sensor {self.sensor!r} has no stored calibration{where}")
            store.submit([Reset(channel, self.sensor) for channel in channels])
        deployment.say(f"reset {self.sensor!r}")

    def _is_heard(self, store: StateStore, channels: Sequence[str | None]) -> bool:
        partitions = store.records(self.sensor)
        return any(is_heard(records, channel, self.sensor) for records in partitions for channel in channels)
