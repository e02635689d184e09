"""Errors that a person can act on. The command line prints them without a traceback."""


class Failure(Exception):
    """The work cannot go on. The message names the cause and the way out."""

    exit_status = 1


class UsageError(Failure):
    """A wrong call or setting."""

    exit_status = 2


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
    def because(cls, reason: str, message: str) -> "Unreadable":
        value = cls()
        value.problem = Unusable(reason, message)
        return value
