"""The command line: parses arguments and wires the parts. Heavy imports wait until a command needs them."""

import os
import sys
from typing import Annotated

import typer

from stream_blr.commands import calibrations, check, demo, replay, retract, run, send
from stream_blr.commands.common import say
from stream_blr.errors import Failure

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
    pass


_app.command()(run.run)
_app.command()(replay.replay)
_app.command()(send.send)
_app.command()(demo.demo)
_app.command()(check.check)
_app.command()(calibrations.inspect)
_app.command()(calibrations.reset)
_app.command()(retract.retract)
_app.command()(calibrations.export)
_app.command("import")(calibrations.import_)


def main() -> None:
    # Nothing here multiplies large matrices, and BLAS's idle threads would spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _app(prog_name="stream-blr")
    except Failure as failure:
        say(f"stream-blr: {failure}")
        sys.exit(failure.exit_status)
    except UnicodeEncodeError as error:
        text = error.object[max(0, error.start - 40) : error.end + 40]
        say(f"stream-blr: {text!a} cannot be written as {error.encoding}")
        sys.exit(1)
    except OSError as error:
        say(f"stream-blr: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        os._exit(1)  # exiting normally would try to flush the same output again
