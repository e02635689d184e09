"""Resets and imports, as a partition applies them."""

import logging

from stream_blr.engine.engine import Engine
from stream_blr.engine.stored import Imported, Meaning
from stream_blr.records import pack, unpack
from stream_blr.transport.kafka.control import Command, Order

log = logging.getLogger(__name__)


def import_order(sensor: str, imported: Imported, replace: bool) -> Order:
    return Order(pack(sensor.encode(), imported), replace)


def read_import(command: Command) -> Imported | None:
    calibration = command.order.calibration
    return unpack(command.sensor.encode(), calibration, Imported) if calibration else None


class Imports(dict[str, Imported]):
    """Each sensor's import, unless a reset came after it. Shared by a replica's partitions."""

    def take(self, commands: list[Command], meaning: Meaning) -> None:
        for command in commands:
            self.pop(command.sensor, None)
            if (imported := read_import(command)) is None:
                continue
            if not imported.meaning.differences(meaning):
                self[command.sensor] = imported
            else:
                log.warning("the import of %r is ignored, as it was made for other settings", command.sensor)


def apply_commands(engine: Engine, commands: list[Command]) -> None:
    """A partition that does not hold the sensor has nothing to do: it adopts an import when it sees the sensor."""
    for _, sensor, order in commands:
        is_held = sensor in engine.fleet.sensors
        if order.calibration is None:
            engine.reset(sensor)
            if is_held:
                log.info("reset the sensor %r", sensor)
        elif is_held and not order.replace:
            log.warning("the import of %r is ignored, as it has a calibration: import with --replace", sensor)
        elif is_held and sensor in engine.fleet.imports:
            engine.adopt(sensor, engine.fleet.imports[sensor])
            log.info("replaced the calibration of %r", sensor)
