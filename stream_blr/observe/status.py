"""What the daemon's loop shows of itself: its health, and counts of its work.

The loop writes, and the threads of the HTTP port only read. There is no lock, so whatever must be read as a whole is
replaced by one assignment and not changed in place.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_blr.engine.engine import Engine
from stream_blr.engine.priors import Board
from stream_blr.engine.results import IN_NO_MEAN, SERVICE, Results
from stream_blr.events.flags import EngineFlag, Mark, flag_names
from stream_blr.events.rejections import Rejection
from stream_blr.model.contract import Flag

UNPLACED_BY_FLAG = {"duplicate": EngineFlag.DUPLICATE, "suspect_time": Mark.WRONG_CLOCK}
BIT_BY_FLAG = {name: int(flag) for flag in (*Flag, *EngineFlag) for name in flag_names(flag)}


@dataclass
class Tally:
    """Counts of work, kept apart until it is committed."""

    events: Counter[str] = field(default_factory=Counter)
    rejections: Counter[str] = field(default_factory=Counter)
    periods: Counter[str] = field(default_factory=Counter)
    means: Counter[str] = field(default_factory=Counter)
    unplaced: Counter[str] = field(default_factory=Counter)  # readings that belong to no period, by their flag
    flags: Counter[str] = field(default_factory=Counter)  # predictions, by each flag that they have
    ambiguities: Counter[str] = field(default_factory=Counter)  # by kind

    def add_results(self, results: Results) -> None:
        learned = results.learned
        self.events.update(learned=learned, predicted=len(results.predictions) - learned, reference=results.references)
        if services := results.outcomes[SERVICE]:
            self.events[SERVICE] += services
        outcomes = results.outcomes.items()
        self.periods.update({name: count for name, count in outcomes if name not in (IN_NO_MEAN, SERVICE)})
        self.means.update(published=len(results.period_means), straggler=results.outcomes[IN_NO_MEAN])
        for name, flag in UNPLACED_BY_FLAG.items():
            self.unplaced[name] += int(np.count_nonzero(results.predictions.flagged(flag)))
        bits = results.predictions.estimates.flags
        present = int(np.bitwise_or.reduce(bits))
        for name, bit in BIT_BY_FLAG.items():
            if present & bit:
                self.flags[name] += int(np.count_nonzero(bits & bit))

    def add_unused(self, rejections: list[Rejection], filtered: int) -> None:
        self.events.update(rejected=len(rejections), filtered=filtered)
        self.rejections.update(rejection.reason for rejection in rejections)

    def add(self, other: "Tally") -> None:
        self.events.update(other.events)
        self.rejections.update(other.rejections)
        self.periods.update(other.periods)
        self.means.update(other.means)
        self.unplaced.update(other.unplaced)
        self.flags.update(other.flags)
        self.ambiguities.update(other.ambiguities)


class Distribution:
    """A histogram that takes a whole batch at once, as observing each event would cost more than learning it."""

    def __init__(self, *bounds: float) -> None:
        self.bounds = np.array(bounds)  # each bucket's upper limit. One more bucket holds what is larger.
        # The buckets' counts and the sum of all values, in one tuple so that a reader sees them agree.
        self.snapshot = (np.zeros(len(bounds) + 1, np.int64), 0.0)

    def observe(self, values: Sequence[float] | np.ndarray) -> None:
        """Count each value in the first bucket whose limit it does not exceed."""
        counts, total = self.snapshot
        added = np.bincount(np.searchsorted(self.bounds, values), minlength=len(counts))
        self.snapshot = (counts + added, total + float(np.sum(values)))


class Status:
    """The daemon's state as the metrics and the probes see it. It outlasts each connection to Kafka."""

    def __init__(self) -> None:
        self.heartbeat = time.monotonic()  # when the loop last turned
        self.not_ready: str | None = "starting"  # why the daemon is not ready, or None if it is
        self.engines: dict[int, Engine] = {}  # by partition; replaced, never changed in place
        self.boards: dict[str | None, Board] = {}  # the fleet priors, by channel
        self.lag: dict[tuple[str, int], int] = {}  # messages not yet checkpointed, by topic and partition
        self.committed = Tally()
        self.restoring = 0  # partitions, at this moment
        self.restores = 0
        self.rebalances = 0
        self.interruptions = 0
        self.checkpoint_failures = 0
        self.last_checkpoint = 0.0  # a Unix time
        self.state_bytes_written = 0
        self.checkpoint_seconds = Distribution(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
        self.checkpoint_bytes = Distribution(*(4.0**power for power in range(5, 14)))
        self.latency_seconds = Distribution(0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 10, 60, 600, 3600)

    def beat(self) -> None:
        """Note that the loop is alive."""
        self.heartbeat = time.monotonic()
