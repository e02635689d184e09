"""How much one checkpoint may hold. It shrinks when checkpoints fail, and so outlives the sessions that they end."""

import math

from stream_blr.errors import Failure

# On a sound cluster, a checkpoint this large ends well inside a transaction's timeout.
_MOST_EVENTS, _MOST_BYTES = 20_000, 2**24
# Eight failures bring any checkpoint down to one record.
_MOST_FAILURES = 12
_GROWTH = 1.1  # slow, since each try at a size that fails costs a restore


class Allowance:
    def __init__(self, timeout_seconds: float) -> None:
        self.share = 1.0  # of the largest checkpoint
        self._failures = 0  # in a row
        self._timeout_seconds = timeout_seconds

    def fill(self, events: int, size: int) -> float:
        return max(events / _MOST_EVENTS, size / _MOST_BYTES)

    def room(self, fill: float) -> int:
        """For further events."""
        return math.ceil((self.share - fill) * _MOST_EVENTS)

    def note_success(self, fill: float, seconds: float) -> None:
        if fill:  # one that only moves markers proves nothing
            self._failures = 0
            if seconds < self._timeout_seconds / 4:
                self.share = min(_GROWTH * self.share, 1.0)

    def note_failure(self, fill: float, cause: str) -> None:
        if fill:
            self._failures += 1
            self.share = max(min(self.share, fill) / 4, 0.5 / _MOST_EVENTS)
        if self._failures >= _MOST_FAILURES:
            raise Failure(
                f"{self._failures} checkpoints in a row failed, the last of them as small as can be, for {cause}. "
                "Nothing is lost. Mend the topics written, or raise kafka.transaction_timeout_seconds."
            )
