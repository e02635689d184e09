"""Logs how compiling goes, since a first start would otherwise look hung. A warm start logs nothing."""

import logging
import time
from typing import Any

from numba.core import event

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 3.0
# What to call a kernel, by the start of its module's name. The first that fits counts.
_PARTS = {
    "model.adaptive.equation": "the equations",
    "model.adaptive": "the adaptive model",
    "model.exact": "the exact model",
    "model.fleet_prior": "the fleet prior",
    "model.network": "the network",
    "model.recent": "the notes on recent readings",
    "model.tag_windows": "the assembly of tags",
    "model.timing.delays": "the delays",
    "model.timing.kernel": "the checks of sensors' clocks",
    "model.timing": "the means over periods",
    "transport.kafka": "the reading and writing of Kafka's messages",
}


class _Progress(event.Listener):  # type: ignore[misc]
    """Names each part as it begins, and counts its functions while it lasts."""

    def __init__(self) -> None:
        self._part, self._functions, self._spoke_at = "", set[tuple[str, str]](), 0.0

    def on_start(self, happening: Any) -> None:
        if happening.kind == "numba:compile":
            self._begin(happening.data["dispatcher"].py_func.__module__.removeprefix("stream_blr."))
        elif self._part:
            self._functions.add((happening.data["module"], happening.data["qualname"]))
            if time.monotonic() - self._spoke_at >= _SECONDS_BETWEEN_LINES:
                self._say(f"still compiling {self._part}: {len(self._functions)} functions so far")

    def on_end(self, happening: Any) -> None:
        pass

    def _begin(self, module: str) -> None:
        part = next((words for start, words in _PARTS.items() if module.startswith(start)), self._part)
        if part != self._part:
            if not self._part:
                self._say("compiling for this machine, which can take half a minute; later starts skip this")
            self._part, self._functions = part, set()
            self._say(f"compiling {part}")

    def _say(self, line: str) -> None:
        log.info("%s", line)
        self._spoke_at = time.monotonic()


def announce_compilation() -> None:
    """Arrange for log lines whenever numba compiles a kernel from now on."""
    progress = _Progress()
    event.register("numba:compile", progress)
    event.register("numba:run_pass", progress)
