"""The arguments of `send`, and its progress bar. `admin/sending.py` does the work."""

from typing import Annotated

import typer

from stream_blr.commands.common import Config, ReferenceFile, progress, reference_settings, say, start
from stream_blr.errors import UsageError


def send(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="CSV or JSON Lines; - is standard input.")] = None,
    reference: ReferenceFile = None,
    config: Config = None,
) -> None:
    """Publish a file's rows to the input topic, keyed by sensor."""
    from stream_blr.admin.sending import Sender, check_formats, readings_to_send, references_to_send

    settings = start(config)
    files = []
    if file is not None:
        files.append(readings_to_send(file, settings))
    if reference is not None:
        files.append(references_to_send(reference, reference_settings(settings)))
    if not files:
        raise UsageError("name a FILE to send, or --reference FILE")
    check_formats(files)
    sender = Sender(settings.kafka)
    for each in files:
        sender.look_ahead(each)
    for each in files:
        sent = 0
        with each.rows, progress(each.rows) as advance:
            for sent_so_far in sender.send(each):
                sent = sent_so_far
                advance()
        say(f"sent {sent:,} rows of {each.rows.name} to {each.topic}")
