"""What the commands share: their common options, their start, and how they speak to the user.

Standard output is for a command's result alone. Messages and progress go to standard error.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_blr.errors import UsageError
from stream_blr.observe.logs import configure_logs, printable

if TYPE_CHECKING:
    from stream_blr.admin.deployment import Deployment
    from stream_blr.settings.fields import ReferenceSettings
    from stream_blr.settings.schema import Settings
    from stream_blr.transport.local.row_file import RowFile

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Settings. The default is config.yaml, if there is one."),
]
ReferenceFile = Annotated[
    str | None,
    typer.Option("--reference", metavar="FILE", help="References, read by the settings' reference section."),
]
State = Annotated[Path | None, typer.Option("--state", metavar="FILE", help="A state file, in place of Kafka.")]
Channel = Annotated[str | None, typer.Option("--channel", metavar="NAME", help="Only this channel.")]

_LONG_FILE_BYTES = 2**22


def say(message: str) -> None:
    """Print a message on standard error, with any control characters from the user's data made harmless."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def start(config: Path | None, runs_model: bool = False) -> "Settings":
    """Load the settings and set up logging. With `runs_model`, also explain any wait for the model to compile."""
    from stream_blr.settings.loading import load_settings

    settings = load_settings(config)
    configure_logs(settings.log.format, settings.log.level)
    if runs_model:
        from stream_blr.observe.compilation import announce_compilation

        announce_compilation()
    return settings


def deployment_of(config: Path | None, state: Path | None) -> "Deployment":
    """Do what `start` does, and return the deployment that `--config` and `--state` name."""
    from stream_blr.admin.deployment import Deployment

    return Deployment(start(config, runs_model=True), state, say)


def reference_settings(settings: "Settings") -> "ReferenceSettings":
    """Return the section that `--reference` needs, or fail if the settings lack it."""
    if settings.reference is None:
        raise UsageError("--reference needs a reference section in the settings, with at least reference.stamp")
    return settings.reference


@contextmanager
def progress(file: "RowFile") -> Iterator[Callable[[], None]]:
    """Show a progress bar if the file is long and a terminal is there to see it. Yield the function that updates it."""
    if not (sys.stderr.isatty() and file.size and file.size > _LONG_FILE_BYTES):
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(file.name)), total=file.size)
        yield lambda: bar.update(task, completed=file.position)
