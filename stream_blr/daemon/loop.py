"""The one loop, for Kafka and for files alike: let a job take steps, and checkpoint it at intervals.

A signal only asks for a stop. The loop then ends between two steps, with a last checkpoint, so no work is lost.
Every command imports this module at its start, so it imports nothing heavy.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

_LONGEST_STEP_SECONDS = 0.5  # for which a step may wait for input, and so a stop may go unheard
# In a backlog a checkpoint can outlast the interval. This share of an interval is always left for work after it.
_LEAST_SHARE_FOR_WORK = 0.75


class Job(Protocol):
    """What the loop drives."""

    def step(self, timeout: float) -> bool:
        """Take and process what input arrives in time. Return False once there is no more."""

    @property
    def has_uncommitted(self) -> bool:
        """Whether a checkpoint would have anything to store."""

    @property
    def cannot_wait(self) -> bool:
        """Whether to checkpoint before the interval is up."""

    def checkpoint(self) -> None:
        """Make the work so far last, all of it or none."""


class Stop:
    """A request to stop, which the loop looks at between its steps."""

    def __init__(self) -> None:
        self.requested = False

    @contextmanager
    def on_signals(self) -> Iterator["Stop"]:
        """Within the block, let SIGINT and SIGTERM make the request. A second Ctrl-C ends the process at once."""

        def request(number: int, _: object) -> None:
            self.requested = True
            if number == signal.SIGINT:
                signal.signal(number, signal.SIG_DFL)

        before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def wait(self, seconds: float) -> None:
        """Sleep for so long, or until a stop is requested."""
        deadline = time.monotonic() + seconds
        while not self.requested and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


def run_loop(job: Job, interval: float, stop: Stop) -> None:
    """Drive a job until its input ends or a stop is requested, with a checkpoint about every `interval` seconds."""
    due = time.monotonic() + interval
    while not stop.requested:
        timeout = _LONGEST_STEP_SECONDS
        if job.has_uncommitted:
            timeout = min(timeout, max(0.0, due - time.monotonic()))
        if not job.step(timeout):
            break
        if (job.cannot_wait or time.monotonic() >= due) and job.has_uncommitted:
            started = time.monotonic()
            job.checkpoint()
            due = max(started + interval, time.monotonic() + _LEAST_SHARE_FOR_WORK * interval)
    if job.has_uncommitted:
        job.checkpoint()
