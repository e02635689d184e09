"""Errors that a person can act on. The command line prints them without a traceback."""

from importlib import import_module


class Failure(Exception):
    """The work cannot go on. The message names the cause and the way out."""

    exit_status = 1


class UsageError(Failure):
    """A wrong call or setting."""

    exit_status = 2


class Unavailable(Failure):
    """Something that may pass. The daemon drops what is uncommitted and starts over; other commands fail."""


class DamagedFile(Failure):
    """Nothing after this point can be read."""


class Unusable(Exception):
    """The sender's fault, never ours: it becomes a rejection."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Unreadable(bytes):
    """Stands in for a message that the transport could not unpack."""

    problem: Unusable

    @classmethod
    def because(cls, reason: str, message: str, content: bytes = b"") -> "Unreadable":
        value = cls(content)
        value.problem = Unusable(reason, message)
        return value


def require(module: str, extra: str, purpose: str) -> None:
    """Stops with advice where an optional package is not installed."""
    try:
        import_module(module)
    except ImportError:
        raise UsageError(f"{purpose} needs the package {module}: install stream-blr with the extra `{extra}`") from None
