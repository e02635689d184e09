"""`replay`."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_blr.commands.common import Config, ReferenceFile, progress, reference_settings, say, start
from stream_blr.daemon.loop import Stop, calm_the_collector, run_loop
from stream_blr.errors import Failure, UsageError

if TYPE_CHECKING:
    from stream_blr.events.predictions import Record

_UNFINISHED = "stopped before the end of the input"


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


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
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write the backtest as one self-contained page.")
    ] = None,
    output_format: Annotated[Format, typer.Option("--format", help="How predictions are written.")] = Format.jsonl,
    config: Config = None,
) -> None:
    """Run the engine on a file, without Kafka. Predictions go to standard output."""
    import msgspec

    from stream_blr.backtest.replay import Listeners, ReplayJob
    from stream_blr.backtest.scores import Scorer
    from stream_blr.backtest.summary import describe_counts, describe_score
    from stream_blr.backtest.windows import Windows
    from stream_blr.engine.blueprint import check_model_settings
    from stream_blr.engine.engine import Results
    from stream_blr.events.rejections import Rejection
    from stream_blr.transport.local.row_file import RowFile
    from stream_blr.transport.local.store import open_store

    settings = start(config, runs_model=True)
    check_model_settings(settings)
    if file == reference == "-":
        raise UsageError("only one of FILE and --reference can be standard input")
    hider = Windows(windows) if windows is not None else None
    scorer, write = Scorer(settings.output.coverage, only_hidden=hider is not None), _writer(output_format)
    recorder = None
    if report:
        from stream_blr.backtest.report import Recorder, render

        _check_report_path(report, (file, reference, state, config))
        recorder = Recorder(settings.metrics.pinned_sensors)

    def on_results(results: Results) -> None:
        write(results.predictions.records(settings.kafka.group_id))
        sys.stdout.buffer.flush()
        scored = scorer.add(results)
        if recorder:
            recorder.add(results, *scored, job.engine)
        advance()

    def on_rejections(rejections: list[Rejection]) -> None:
        sys.stderr.write(msgspec.json.Encoder().encode_lines(rejections).decode())

    with ExitStack() as stack:
        references = stack.enter_context(RowFile(reference, reference_settings(settings))) if reference else None
        rows = stack.enter_context(RowFile(file, settings.input, paced=bool(recorder)))
        store = stack.enter_context(open_store(state, create=True)) if state else None
        stop = stack.enter_context(Stop().on_signals())
        advance = stack.enter_context(progress(rows))
        job = stack.enter_context(
            closing(ReplayJob(settings, rows, Listeners(on_results, on_rejections), store, hider))
        )
        calm_the_collector()
        if references:
            job.load_references(references, lambda: stop.requested)
        run_loop(job, settings.checkpoint.interval_seconds, stop)
    counts = list(describe_counts(job))
    say("\n".join([*counts, describe_score(scorer)]))
    if report and recorder:
        if job.bookmark.skipped == job.bookmark.rows > 0 and report.exists():
            say(f"there was nothing new, so {report} is left as it is")
        else:
            schedule = f"; the reference is shown for {windows.replace('/', ' in every ')}" if windows else ""
            facts = [f"stream-blr, {settings.model.kind} model{schedule}", *counts, *[_UNFINISHED] * stop.requested]
            report.write_text(render(f"Backtest of {rows.name}", facts, recorder, job.engine, scorer), encoding="utf-8")
    if stop.requested and not rows.is_pipe:
        raise Failure(_UNFINISHED)


def _writer(output_format: Format) -> Callable[[list["Record"]], object]:
    import msgspec

    from stream_blr.formats.csv_writer import CsvWriter

    encoder = msgspec.json.Encoder()
    if output_format is Format.jsonl:
        return lambda predictions: sys.stdout.buffer.write(encoder.encode_lines(predictions))
    table = CsvWriter(sys.stdout.buffer)
    return lambda predictions: table.write(msgspec.to_builtins(predictions))


def _check_report_path(report: Path, inputs: Iterable[str | Path | None]) -> None:
    """Fails before a long run rather than after it. An earlier report stays until the new one is ready."""
    existed = os.path.lexists(report)
    try:
        report.open("ab").close()
    except OSError as error:
        raise UsageError(f"cannot write the report {report}: {error.strerror}") from None
    is_an_input = any(Path(each).exists() and report.samefile(each) for each in inputs if each)
    if not existed:
        report.unlink()
    if is_an_input:
        raise UsageError(f"the report would overwrite {report}, which this run uses")
