"""One call of `replay`: it connects the job to the outputs and the scores, and sums up when the job is over.

Predictions go to standard output, and any other output to the file that its flag names. For rejections, see
`rejected.py`. A run that fails, or that finds nothing new, leaves the files of an earlier run as they are.
Only the rejections are written even then, since they say why it failed.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from stream_blr.engine.results import Results
from stream_blr.errors import Failure
from stream_blr.events.predictions import each_record
from stream_blr.observe.rejection_text import advice_lines
from stream_blr.outputs.fields import Field
from stream_blr.outputs.table import AUDIT, PREDICTIONS, REJECTIONS, Output
from stream_blr.replay.job import ReplayJob
from stream_blr.replay.output_files import InInputOrder, Write, open_output_file, row_writer
from stream_blr.replay.rejected import RejectionReport
from stream_blr.replay.request import Inputs, Request
from stream_blr.replay.run import Listeners
from stream_blr.replay.summary import describe_counts, describe_scores
from stream_blr.scoring.backtest import gather
from stream_blr.scoring.report import Recorder, render
from stream_blr.scoring.scores_file import as_scores
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.writing import write_whole

_UNFINISHED = "stopped before the end of the input"


def _unused_tolerances(settings: Settings) -> list[str]:
    """Warn of each tolerance that can do nothing in a run that keeps no state."""
    return [
        f"warning: output.tolerance does nothing{f' in the channel {name}' if name else ''}: "
        "the flag out_of_tolerance needs input.raw, and due dates need --state and `stream-blr status`"
        for name, own in settings.by_channel().items()
        if own.output.tolerance and not own.input.raw
    ]


class Replay:
    """The caller runs `job` in the loop, and then calls `finish`, both before `resources` closes."""

    def __init__(
        self,
        request: Request,
        settings: Settings,
        inputs: Inputs,
        resources: ExitStack,
        show_progress: Callable[[], None],
    ) -> None:
        self._request, self._settings, self._rows = request, settings, inputs.rows
        self._show_progress = show_progress
        listeners = Listeners(self._take_results, lambda found: self._rejections.add(found), self._write_what_is_held)
        self.job = ReplayJob(
            settings, inputs.rows, listeners, inputs.store, inputs.windows, inputs.references, request.hindsight
        )
        resources.callback(self.job.close)

        only_hidden = inputs.windows is not None
        in_detail = bool(request.report or request.scores or request.targets)
        self._backtests = gather(
            settings, self.job.engine, only_hidden, request.raw, request.targets, in_detail, request.hindsight
        )
        for backtest in self._backtests:
            resources.callback(backtest.close)
        self._recorders = [Recorder(backtest) for backtest in self._backtests] if request.report else []

        to_standard_output = row_writer(sys.stdout.buffer, self._csv_fields(PREDICTIONS))
        self._predictions = resources.enter_context(closing(InInputOrder(to_standard_output)))
        is_live = bool(request.state) or inputs.rows.is_pipe
        self._files: dict[Output, Write] = {}
        for output, path in request.output_files.items():
            file = open_output_file(
                path, output, self._csv_fields(output), is_live or output is REJECTIONS, self.job.resumes
            )
            self._files[output] = resources.enter_context(file)
        self._rejections = RejectionReport(self._files.pop(REJECTIONS, None), request.is_at_terminal)

    def _csv_fields(self, output: Output) -> list[Field] | None:
        return output.csv_fields(self._settings) if self._request.as_csv and not output.is_always_json else None

    def _take_results(self, results: Results) -> None:
        """Write out one batch's results, and score them."""
        model = self._settings.kafka.group_id
        self._predictions.add(each_record(results.predictions, model), self.job.order.is_sorted)
        for output, write in self._files.items():
            rows = results.rows_of(output, model)
            # Even a write of no rows replaces an earlier file, so it waits until the input has proved of use.
            if rows or len(results.predictions):
                write(rows)
        for place, backtest in enumerate(self._backtests):
            own = results.of_channel(backtest.channel)
            scored = backtest.add(own)
            if self._recorders:
                self._recorders[place].add(own, scored)
        self._show_progress()

    def _write_what_is_held(self) -> None:
        self._predictions.release()
        if self.job.run.reading_usage.used:
            self._rejections.add([])
            for output, write in self._files.items():
                write(self.job.engine.unfinished_rows(output))

    def finish(self, was_stopped: bool, say: Callable[[str], None]) -> None:
        """Tell the user how the run went, and write the report and the scores. Raise Failure if it has failed."""
        for each in self._recorders or self._backtests:
            each.finish()
        counts = list(describe_counts(self.job))
        scores = [line for backtest in self._backtests for line in describe_scores(backtest)]
        tally = self.job.run.tally
        # The other outcomes need advice only where a reference was rejected: a period without one is no fault.
        advice = advice_lines([*tally.rejections, *(["incomplete"] if tally.periods["incomplete"] else [])])
        say("\n".join(counts + self._rejections.closing_lines() + advice + scores))
        if not self._request.state:
            for line in _unused_tolerances(self._settings):
                say(line)
        if self._request.state and not self.job.resumes:
            say(f"{self._request.state} held no state, so every sensor started from nothing")

        if AUDIT.is_on(self._settings) and AUDIT not in self._files:
            say("output.audit is on, but the records of this run were not kept: name a file for them with --audit")

        for output, path in self._request.output_files.items():
            if path.suffix.lower() == ".csv" and self._csv_fields(output) is None:
                remedy = (
                    f"--{output.name} writes nothing else" if output.is_always_json else "for CSV, add --format csv"
                )
                say(f"warning: {path} holds JSON Lines, despite its name: {remedy}")

        failure = self._failure(was_stopped)
        has_news = self.job.run.reading_usage.used or self.job.run.tally.periods["learned"]

        def write(path: Path, content: bytes) -> None:
            if path.is_file() and failure:
                say(f"the run failed, so {path} is left as it is")
            elif path.is_file() and not has_news:
                say(f"there was nothing new, so {path} is left as it is")
            else:
                write_whole(path, content)

        if self._request.report:
            write(self._request.report, self._report(counts, was_stopped).encode())
        if self._request.scores:
            write(self._request.scores, msgspec.json.format(msgspec.json.encode(as_scores(self._backtests))) + b"\n")
        if failure:
            raise Failure(failure)  # As this passes through `resources`, the earlier output files stay too.

    def _failure(self, was_stopped: bool) -> str | None:
        """Say why the run counts as failed, or return None if it does not."""
        if not was_stopped:
            return self.job.useless_input()
        return None if self._rows.is_pipe else _UNFINISHED  # A signal is the usual way to end a pipe.

    def _report(self, counts: list[str], was_stopped: bool) -> str:
        """Return the report's page."""
        setup = f"stream-blr, {self._settings.model.kind} model"
        if self._request.windows:
            setup += f"; the reference is shown for {self._request.windows.replace('/', ' in every ')}"
        facts = [setup, *counts]
        if was_stopped:
            facts.append(_UNFINISHED)
        return render(f"Backtest of {self._rows.name}", facts, self._recorders, self._request.hindsight)
