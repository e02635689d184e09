"""`inspect`, `reset`, `export` and `import`."""

import sys
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_blr.commands.common import Config, say, start
from stream_blr.errors import Failure, UsageError
from stream_blr.records import FORMAT

if TYPE_CHECKING:
    from stream_blr.engine.portable import Calibration, Export
    from stream_blr.records import DamagedRecord

State = Annotated[Path | None, typer.Option("--state", metavar="FILE", help="A state file, in place of Kafka.")]

_LARGEST_ROW_NUMBER = 1e8


def _sound(found: Iterable["Calibration | DamagedRecord"]) -> tuple[list["Calibration"], int]:
    """The calibrations by name, and how many are damaged."""
    calibrations, damaged = [], 0
    for each in found:
        if isinstance(each, Exception):
            say(f"stream-blr: {each}")
            damaged += 1
        else:
            calibrations.append(each)
    for sensor, count in Counter(each.sensor for each in calibrations).items():
        if count > 1:
            say(
                f"warning: the sensor {sensor!r} has a calibration on each of {count} partitions; see input.repartition"
            )
    return sorted(calibrations, key=lambda each: (each.sensor, each.n)), damaged


def _fail_if_damaged(count: int) -> None:
    if count:
        raise Failure(f"{count} damaged calibration(s) were left out")


def inspect(
    sensor: Annotated[str | None, typer.Argument(metavar="[SENSOR]", help="Only this sensor.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON in place of tables.")] = False,
    state: State = None,
    config: Config = None,
) -> None:
    """Show stored calibrations, without disturbing a running daemon."""
    import msgspec

    from stream_blr.commands.stored import open_calibrations
    from stream_blr.commands.tables import show_calibrations
    from stream_blr.engine.portable import add_ages

    with open_calibrations(start(config), state) as stored:
        calibrations, damaged = _sound(stored.read(sensor))
    if sensor is not None and not calibrations and not damaged:
        raise Failure(f"the sensor {sensor!r} has no stored calibration")
    add_ages(calibrations, datetime.now(UTC))
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(calibrations)) + b"\n")
    else:
        show_calibrations(calibrations)
    _fail_if_damaged(damaged)


def reset(sensor: Annotated[str, typer.Argument(metavar="SENSOR")], state: State = None, config: Config = None) -> None:
    """Forget a sensor's calibration. A running deployment starts it afresh with its next event."""
    from stream_blr.commands.stored import open_calibrations

    with open_calibrations(start(config), state, write=True) as stored:
        if not list(stored.read(sensor)):
            raise Failure(f"the sensor {sensor!r} has no stored calibration")
        stored.reset(sensor)
    say(f"reset {sensor!r}")


def export(
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="Where to write; the default is standard output.")
    ] = "-",
    state: State = None,
    config: Config = None,
) -> None:
    """Write every calibration as JSON, for backup or for `import`."""
    import msgspec

    from stream_blr.commands.stored import open_calibrations
    from stream_blr.engine.portable import Export

    if state and state.resolve() == Path(file).resolve():
        raise UsageError("FILE is the state file itself")
    with open_calibrations(start(config), state) as stored:
        calibrations, damaged = _sound(stored.read(with_state=True))
        earlier = stored.input()
    # Of a sensor that is split over partitions, the calibration with the most pairs comes last and stays.
    calibrations = list({each.sensor: each for each in calibrations}.values())
    text = msgspec.json.format(msgspec.json.encode(Export(FORMAT, calibrations, earlier))) + b"\n"
    if file == "-":
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    else:
        Path(file).write_bytes(text)
    say(f"exported {len(calibrations):,} calibration(s)")
    _fail_if_damaged(damaged)


def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The output of `export`; - is standard input.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite calibrations that exist.")] = False,
    state: State = None,
    config: Config = None,
) -> None:
    """Bring in exported calibrations. Pairs that they already hold are not learned again."""
    from stream_blr.commands.stored import open_calibrations
    from stream_blr.engine.portable import prepare_import
    from stream_blr.events.rejections import brief

    settings, exported = start(config), _read_export(file)
    imports = {each.sensor: prepare_import(each, settings) for each in exported.calibrations}
    with open_calibrations(settings, state, create=True) as stored:
        existing = () if replace else _sound(stored.read())[0]
        if taken := tuple(each.sensor for each in existing if each.sensor in imports):
            raise Failure(f"nothing was imported, as these have a calibration: {brief(taken)}. --replace overwrites.")
        stored.add(imports, replace, exported.input)
    for sensor, imported in imports.items():
        until = imported.record.learned_until
        if until is not None and not _LARGEST_ROW_NUMBER < until < datetime.now(UTC).timestamp() + 86400:
            say(f"warning: {sensor!r} learns no pair up to its last_learned, which is a row number or in the future")
    say(f"imported {len(imports):,} calibration(s)")


def _read_export(file: str) -> "Export":
    import json

    import msgspec

    from stream_blr.engine.portable import Export

    try:
        # The standard parser detects the UTF-16 and byte-order marks that Windows shells write.
        content = json.loads(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
        if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > FORMAT:
            raise Failure(f"{file} was exported by a newer stream-blr: upgrade to import it")
        exported = msgspec.convert(content, Export)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Failure(f"{file} is not the output of `stream-blr export`: {error}") from None
    for sensor, count in Counter(each.sensor for each in exported.calibrations).items():
        if count > 1:
            raise Failure(f"{file} holds the sensor {sensor!r} more than once")
    return exported
