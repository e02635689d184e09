"""The arguments of `explain`, and the choice between words and JSON. `admin/explain` does the work."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from stream_blr.commands.common import Channel, Config, start
from stream_blr.errors import UsageError


def explain(
    sensor: Annotated[str, typer.Argument(metavar="SENSOR")],
    calibration: Annotated[
        str | None, typer.Option(metavar="ID", help="The `calibration` that a prediction names.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A reading's time, in ISO 8601; input.timezone applies if it has none."),
    ] = None,
    audit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What `replay --audit` wrote, in place of the audit topic.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON, with every reference.")] = False,
    channel: Channel = None,
    config: Config = None,
) -> None:
    """Show the equation behind a published value, and the references that it rests on."""
    import msgspec

    from stream_blr.admin.explain import account, finding, sources, words
    from stream_blr.admin.options import time_option
    from stream_blr.formats.times import to_datetime

    if calibration is not None and at is not None:
        raise UsageError("give either --calibration or --at")
    settings = start(config)
    time = None if at is None else to_datetime(time_option("--at", at, settings))
    source = sources.records_in_file(audit, sensor) if audit else sources.records_on_kafka(settings, sensor)
    with closing(source):
        records = source if channel is None else sources.of_channel(source, channel)
        if calibration is not None:
            found = finding.find_by_id(records, sensor, calibration)
        elif time is not None:
            found = finding.find_at(records, sensor, time)
        else:
            found = finding.find_latest(records, sensor)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(account.account_of(found))) + b"\n")
    else:
        print(words.in_words(account.account_of(found)), end="")
