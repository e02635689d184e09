"""The command line. Each command has one file here, which parses its arguments and wires the parts, and no more.

- A command's docstring and the `help` of its options are what `--help` prints.
- `--help` must answer at once. So a command imports what needs numpy, numba, pydantic or Kafka inside its function.
- A `Failure` ends in one line on standard error and its exit status, never in a traceback.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from stream_blr.commands import (
    check,
    demo,
    explain,
    export,
    import_,
    inspect,
    replay,
    reset,
    retract,
    run,
    send,
    status,
)
from stream_blr.commands.common import say
from stream_blr.errors import Failure, UsageError

_app = typer.Typer(
    help="Calibrate sensors in real time, with honest error bars.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stream-blr {version('stream-blr')}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    # This only declares the options that come before a command's name.
    pass


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one, where typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                advice = ". Join the files into one, with a column for the site" if option.name == "reference" else ""
                raise UsageError(f"{option.opts[0]} is given {times} times, and takes only one value{advice}")
        return super().parse_args(ctx, args)


_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "replay": replay.replay,
    "send": send.send,
    "demo": demo.demo,
    "check": check.check,
    "status": status.status,
    "inspect": inspect.inspect,
    "explain": explain.explain,
    "reset": reset.reset,
    "retract": retract.retract,
    "export": export.export,
    "import": import_.import_,
}
for _name, _function in _COMMANDS.items():
    _app.command(_name, cls=_Command)(_function)


def main() -> None:
    """Run the command that the arguments name, and exit with its status."""
    # Nothing here multiplies large matrices, and BLAS's idle threads would spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _app(prog_name="stream-blr")
    except Failure as failure:
        say(f"stream-blr: {failure}")
        sys.exit(failure.exit_status)
    except UnicodeEncodeError as error:
        surroundings = error.object[max(0, error.start - 40) : error.end + 40]
        say(f"stream-blr: {surroundings!a} cannot be written as {error.encoding}")
        sys.exit(1)
    except OSError as error:
        file = f": {error.filename}" if error.filename else ""
        say(f"stream-blr: {error.strerror or error}{file}")
        os._exit(1)  # Exiting normally would try to flush the same output again.
