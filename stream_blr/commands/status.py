"""The arguments of `status`, and the choice between a table, CSV and JSON. `admin/status.py` does the work."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from stream_blr.commands.common import Channel, Config, State, deployment_of
from stream_blr.errors import UsageError


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def status(
    form: Annotated[Format | None, typer.Option("--format", help="The default is a table.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Short for --format json.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Short for --format csv.")] = False,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Judge as of this time, or `now`. The default is the fleet's event time."),
    ] = None,
    channel: Channel = None,
    state: State = None,
    config: Config = None,
) -> None:
    """List every sensor, worst first, with its reasons for a visit and the date by which it needs a reference."""
    from stream_blr.admin import export, status_output
    from stream_blr.admin.status import ListStatus

    forms = {form, as_json and Format.JSON, as_csv and Format.CSV} - {None, False}
    if len(forms) > 1:
        raise UsageError("--format, --json and --csv name different formats: choose one")
    found = ListStatus(channel, at).run(deployment_of(config, state))
    if Format.JSON in forms:
        sys.stdout.buffer.write(export.as_json(found.rows))
    elif Format.CSV in forms:
        status_output.write_csv(found.rows, sys.stdout.buffer)
    else:
        print("\n".join(status_output.table_lines(found.rows)))
    found.fail_if_damaged()
