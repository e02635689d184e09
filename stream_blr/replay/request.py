"""What the user asks of `replay`, and the opening of the files that it reads.

A request that cannot be met is refused here, before any file is changed.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stream_blr.engine.models import check_model_settings
from stream_blr.errors import UsageError
from stream_blr.outputs.table import Output
from stream_blr.replay.windows import Windows
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.row_file import RowFile
from stream_blr.transport.local.store import Store, open_store
from stream_blr.transport.local.writing import check_outputs


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `replay`, whose help says what each means."""

    file: str
    reference: str | None
    state: Path | None
    windows: str | None
    hindsight: bool
    as_csv: bool
    output_files: Mapping[Output, Path]
    report: Path | None
    scores: Path | None
    raw: Sequence[str]
    targets: Sequence[str]
    is_at_terminal: bool = False  # whether standard error is one


class Inputs(NamedTuple):
    """All that a run reads, opened."""

    rows: RowFile
    references: RowFile | None
    store: Store | None
    windows: Windows | None


def open_inputs(
    request: Request, settings: Settings, settings_files: Iterable[str | Path | None], resources: ExitStack
) -> Inputs:
    """Check the request, and open what it reads until `resources` closes. No output may be one of `settings_files`."""
    _check(request, settings)
    windows = Windows(request.windows) if request.windows is not None else None
    written = {"state file": request.state, "report": request.report, "scores": request.scores}
    written |= {output.title: path for output, path in request.output_files.items()}
    check_outputs(written, [request.file, request.reference, *settings_files])

    references = None
    if request.reference:
        if settings.reference is None:
            raise UsageError("--reference needs a reference section in the settings, with at least reference.stamp")
        references = resources.enter_context(RowFile(request.reference, settings.reference, is_bookmarked=False))
    rows = resources.enter_context(
        RowFile(request.file, settings.input, paced=bool(request.report), is_bookmarked=bool(request.state))
    )
    if request.hindsight and rows.is_pipe:
        raise UsageError("--hindsight needs the whole input, so it takes a file and not a pipe")
    store = resources.enter_context(open_store(request.state, create=True)) if request.state else None
    return Inputs(rows, references, store, windows)


def _check(request: Request, settings: Settings) -> None:
    check_model_settings(settings)
    if request.file == request.reference == "-":
        raise UsageError("only one of FILE and --reference can be standard input")
    for output in request.output_files:
        if not output.is_on(settings):
            raise UsageError(
                f"--{output.name} needs {output.setting} in the settings, such as {output.setting_example}"
            )
