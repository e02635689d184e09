"""Logs on standard error, as text or JSON, one line each."""

import json
import logging
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Users' text can neither forge a line nor drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        if self._as_json:
            return json.dumps(
                {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            )
        return f"{time} {record.levelname:<7} {printable(message)}"


def announce_compilation() -> None:
    """Or the first start would look like a hang."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        has_spoken = False

        def on_start(self, _: object) -> None:
            if not self.has_spoken:
                logging.getLogger(__name__).info("compiling the model's kernels; later starts find them cached")
                self.has_spoken = True

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Announcer())


def configure_logs(style: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style == "json"))
    own, client = logging.getLogger("stream_blr"), logging.getLogger("kafka")
    own.handlers, own.propagate = [handler], False
    own.setLevel(level.upper())
    # The client warns at every retry, and its debug lines hold credentials.
    client.handlers, client.propagate = [handler if level == "debug" else logging.NullHandler()], False
    client.setLevel(logging.WARNING)
