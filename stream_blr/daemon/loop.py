"""Poll, process, commit: the same for every transport."""

import gc
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

_IDLE_POLL_SECONDS = 0.5


class Job(Protocol):
    def step(self, timeout: float) -> bool:
        """Take and process what input arrives in time. False once there is no more."""

    @property
    def has_uncommitted(self) -> bool: ...

    @property
    def cannot_wait(self) -> bool:
        """Whether to checkpoint before the interval is up."""

    def checkpoint(self) -> None: ...


class Stop:
    """A signal only asks for a stop, so that the loop ends on a checkpoint. A second Ctrl-C ends it at once."""

    def __init__(self) -> None:
        self.requested = False

    @contextmanager
    def on_signals(self) -> Iterator["Stop"]:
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
        deadline = time.monotonic() + seconds
        while not self.requested and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


def calm_the_collector() -> None:
    """A batch allocates thousands of short-lived objects, which the default thresholds would scan again and again."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


def run_loop(job: Job, interval: float, stop: Stop) -> None:
    due = time.monotonic() + interval
    while not stop.requested:
        left = max(0.0, due - time.monotonic()) if job.has_uncommitted else _IDLE_POLL_SECONDS
        if not job.step(min(left, _IDLE_POLL_SECONDS)):
            break
        if (job.cannot_wait or time.monotonic() >= due) and job.has_uncommitted:
            started = time.monotonic()
            job.checkpoint()
            # In a backlog a checkpoint can outlast the interval, and must not crowd out the work between two.
            due = max(started + interval, time.monotonic() + 0.75 * interval)
    if job.has_uncommitted:
        job.checkpoint()
