"""Sets up the log, which goes to standard error as text or JSON.

Each entry is one line, whatever text from users' data it holds. The Kafka client's own entries appear only at the
level `debug`, and even then only its warnings and errors.
"""

import json
import logging
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Spell out a text's control characters as escapes, so that it can neither forge a line nor drive a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character).strip("'") for character in text)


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


def configure_logs(style: str, level: str) -> None:
    """Send the log to standard error, in the style "text" or "json". A second call replaces the first."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style == "json"))

    own = logging.getLogger("stream_blr")
    own.handlers = [handler]
    own.propagate = False
    own.setLevel(level.upper())

    # The client warns at every retry, and its debug lines hold credentials.
    client = logging.getLogger("kafka")
    client.handlers = [handler if level == "debug" else logging.NullHandler()]
    client.propagate = False
    client.setLevel(logging.WARNING)
