"""`replay`: its arguments, and the wiring of its parts. `replay/command.py` does the work."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stream_blr.commands.common import Config, ReferenceFile, progress, say, start
from stream_blr.daemon.loop import Stop, run_loop
from stream_blr.daemon.memory import tune_for_batches
from stream_blr.outputs.table import AUDIT, OUTPUTS


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


def _with_output_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer an option `--NAME FILE` in place of `**output_files`, for each output that can go to a file."""
    flags = [
        inspect.Parameter(
            output.name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None,
            annotation=Annotated[Path | None, typer.Option(metavar="FILE", help=output.file_help)],
        )
        for output in OUTPUTS
        if output.file_help
    ]
    declared = inspect.signature(command).parameters
    *parameters, _ = declared.values()
    place = list(declared).index("report")  # so that the help lists all written files together
    parameters[place:place] = flags
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


@_with_output_flags
def replay(
    file: Annotated[str, typer.Argument(metavar="FILE", help="CSV or JSON Lines; - is a live pipe.")],
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Resume from this file, and checkpoint to it.")
    ] = None,
    reference: ReferenceFile = None,
    windows: Annotated[
        str | None,
        typer.Option(
            metavar="SHOWN/CYCLE",
            help="Show the reference only part of the time, such as 1w/4w, and score the rest.",
        ),
    ] = None,
    hindsight: Annotated[
        bool, typer.Option("--hindsight", help="Estimate each reading from the references on both sides of it.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write the backtest as one self-contained page.")
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write each sensor's scores, as JSON.")
    ] = None,
    raw: Annotated[
        list[str] | None,
        typer.Option(metavar="FEATURE", help="The uncalibrated value. The default is input.raw, or the first feature."),
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            metavar="epa-pm2.5|epa-o3", help="Compare with published targets. With channels, CHANNEL=TARGETS for each."
        ),
    ] = None,
    output_format: Annotated[Format, typer.Option("--format", help="How predictions are written.")] = Format.jsonl,
    config: Config = None,
    **output_files: Path | None,
) -> None:
    """Run the engine on a file, without Kafka. Predictions go to standard output."""
    from stream_blr.replay.command import Replay
    from stream_blr.replay.request import Request, open_inputs
    from stream_blr.settings.loading import files_behind

    settings = start(config, runs_model=True)
    if output_files.get(AUDIT.name):
        settings = settings.with_audit()
    request = Request(
        file=file,
        reference=reference,
        state=state,
        windows=windows,
        hindsight=hindsight,
        as_csv=output_format is Format.csv,
        output_files={output: path for output in OUTPUTS if (path := output_files.get(output.name))},
        report=report,
        scores=scores,
        raw=raw or (),
        targets=targets or (),
        is_at_terminal=sys.stderr.isatty(),
    )
    with ExitStack() as resources:
        inputs = open_inputs(request, settings, files_behind(settings, config), resources)
        stop = resources.enter_context(Stop().on_signals())
        show_progress = resources.enter_context(progress(inputs.rows))
        backtest = Replay(request, settings, inputs, resources, show_progress)
        tune_for_batches()
        run_loop(backtest.job, settings.checkpoint.interval_seconds, stop)
        backtest.finish(stop.requested, say)
