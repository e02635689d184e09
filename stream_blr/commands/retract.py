"""The arguments of `retract`. `admin/retract.py` does the work."""

from typing import Annotated

import typer

from stream_blr.commands.common import Channel, Config, State, deployment_of


def retract(
    since: Annotated[
        str, typer.Option("--from", metavar="TIME", help="ISO 8601; input.timezone applies if it has none.")
    ],
    until: Annotated[str, typer.Option(metavar="TIME", help="The first time that is kept.")],
    sensor: Annotated[str | None, typer.Argument(metavar="[SENSOR]")] = None,
    site: Annotated[str | None, typer.Option("--site", metavar="SITE", help="Every sensor that stood there.")] = None,
    channel: Channel = None,
    state: State = None,
    config: Config = None,
) -> None:
    """Unlearn the pairs of a range of time, and any that arrive for it later. It needs a history."""
    from stream_blr.admin.retract import RetractPairs

    RetractPairs(since, until, sensor, site, channel).run(deployment_of(config, state))
