"""`replay --report`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from stream_blr.errors import UsageError

if TYPE_CHECKING:
    from stream_blr.settings.schema import Settings


def check_report_path(report: Path, inputs: Iterable[str | Path | None]) -> None:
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


def describe_run(settings: "Settings", windows: str | None) -> str:
    schedule = f"; the reference is shown for {windows.replace('/', ' in every ')}" if windows else ""
    return f"stream-blr, {settings.model.kind} model{schedule}"
