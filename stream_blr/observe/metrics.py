"""The Prometheus series that describe the daemon itself, and the registry that holds all series.

Values are read from the loop's `Status` at each scrape. Events are counted only once they are committed, so work that
is done again after a failure counts once. Names, labels and help texts are relied on by dashboards and alerts.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from stream_blr.engine.results import PERIOD_OUTCOMES
from stream_blr.events.ambiguities.ambiguity import KINDS
from stream_blr.events.rejections import REASONS
from stream_blr.observe.network_metrics import NetworkCollector
from stream_blr.observe.prior_metrics import PriorCollector
from stream_blr.observe.sensor_metrics import SensorCollector
from stream_blr.observe.status import BIT_BY_FLAG, UNPLACED_BY_FLAG, Distribution, Status
from stream_blr.settings.schema import Settings

_EVENT_OUTCOMES = ("learned", "predicted", "rejected", "filtered", "routed", "reference", "service")
_MEAN_OUTCOMES = ("published", "straggler")


def build_registry(status: Status, settings: Settings) -> CollectorRegistry:
    """Return a new registry with every series that /metrics shows."""
    registry = CollectorRegistry(auto_describe=True)  # which lets a scrape ask for some names only
    registry.register(DaemonCollector(status, settings))
    registry.register(SensorCollector(status, settings))
    registry.register(PriorCollector(status))
    registry.register(NetworkCollector(status))
    ProcessCollector(namespace="stream_blr", registry=registry)
    return registry


class DaemonCollector(Collector):
    """Builds the daemon's own series when Prometheus scrapes."""

    def __init__(self, status: Status, settings: Settings) -> None:
        self._status = status
        self._stated_coverage = settings.output.coverage
        self._has_period_means = bool(settings.output.periods)
        self._identity = {
            "version": version("stream-blr"),
            "group": settings.kafka.group_id,
            "kind": settings.model.kind,
        }

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("stream_blr_build", "The version, consumer group and kind of model.", self._identity)
        yield from self._committed_work()
        yield from self._histograms()
        yield from self._counters()
        yield from self._gauges()
        yield self._lag()

    def _committed_work(self) -> Iterator[Metric]:
        tally = self._status.committed
        yield _labelled_counter("events", "Committed events.", "outcome", _EVENT_OUTCOMES, tally.events)
        yield _labelled_counter("rejections", "Committed rejections.", "reason", REASONS, tally.rejections)
        yield _labelled_counter(
            "reference_periods", "What became of periods and references.", "outcome", PERIOD_OUTCOMES, tally.periods
        )
        yield _labelled_counter("flagged_predictions", "Predictions with each flag.", "flag", BIT_BY_FLAG, tally.flags)
        flags = tuple(UNPLACED_BY_FLAG)
        yield _labelled_counter(
            "unplaced_readings", "Repeats, and readings with a wrong clock.", "flag", flags, tally.unplaced
        )
        yield _labelled_counter(
            "ambiguities", "Input that may be misread for want of a setting.", "kind", KINDS, tally.ambiguities
        )
        if self._has_period_means:
            yield _labelled_counter(
                "period_means", "Means, and readings too late for theirs.", "outcome", _MEAN_OUTCOMES, tally.means
            )

    def _histograms(self) -> Iterator[Metric]:
        status = self._status
        yield _histogram("event_latency_seconds", "From a record's timestamp to its commit.", status.latency_seconds)
        yield _histogram("checkpoint_duration_seconds", "How long checkpoints take.", status.checkpoint_seconds)
        yield _histogram("checkpoint_size_bytes", "Outputs and state per checkpoint.", status.checkpoint_bytes)

    def _counters(self) -> Iterator[Metric]:
        status = self._status
        yield _counter("checkpoint_failures", "Checkpoints that failed or got no answer.", status.checkpoint_failures)
        yield _counter(
            "interruptions", "Times that Kafka could not be used and the daemon started over.", status.interruptions
        )
        yield _counter("restores", "Partitions restored.", status.restores)
        yield _counter("rebalances", "Generations of the consumer group joined.", status.rebalances)
        yield _counter("state_written_bytes", "State committed.", status.state_bytes_written)

    def _gauges(self) -> Iterator[Metric]:
        status = self._status
        engines = status.engines.values()
        # The heartbeat is on the monotonic clock, and Prometheus needs a time of day.
        last_poll = time.time() - time.monotonic() + status.heartbeat
        yield _gauge("ready", "1 while in the group with every partition restored.", status.not_ready is None)
        yield _gauge("restoring_partitions", "Partitions being restored.", status.restoring)
        yield _gauge(
            "last_checkpoint_timestamp_seconds", "The last commit, or 0 before the first.", status.last_checkpoint
        )
        yield _gauge("last_poll_timestamp_seconds", "The loop's last turn, busy or idle.", last_poll)
        yield _gauge("sensors", "Sensors with a calibration.", sum(engine.sensor_count for engine in engines))
        yield _gauge("state_bytes", "State held in memory.", sum(engine.state_bytes for engine in engines))
        waiting = sum(engine.waiting_readings for engine in engines)
        yield _gauge("waiting_readings", "Readings that wait for more of their tags.", waiting)
        past_bytes = sum(each.past_bytes for engine in engines for each in engine.snapshots.values())
        yield _gauge("delay_past_bytes", "The past readings that input.delay keeps.", past_bytes)
        yield _gauge("stated_coverage_ratio", "The coverage that the intervals aim at.", self._stated_coverage)

    def _lag(self) -> Metric:
        metric = GaugeMetricFamily(
            "stream_blr_consumer_lag_records", "Records not yet checkpointed.", labels=["topic", "partition"]
        )
        for (topic, partition), messages in self._status.lag.items():
            metric.add_metric([topic, str(partition)], messages)
        return metric


def _counter(name: str, description: str, count: int) -> Metric:
    return CounterMetricFamily(f"stream_blr_{name}", description, count)


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stream_blr_{name}", description, value)


def _labelled_counter(name: str, description: str, label: str, known: Iterable[str], counts: Counter[str]) -> Metric:
    """Return a counter with a series for each `known` value of its label, even at zero, and for any other counted."""
    metric = CounterMetricFamily(f"stream_blr_{name}", description, labels=[label])
    for value in dict.fromkeys([*known, *counts]):
        metric.add_metric([value], counts[value])
    return metric


def _histogram(name: str, description: str, distribution: Distribution) -> Metric:
    counts, total = distribution.snapshot
    bounds = [*map(str, distribution.bounds.tolist()), "+Inf"]
    buckets = list(zip(bounds, counts.cumsum().tolist(), strict=True))
    return HistogramMetricFamily(f"stream_blr_{name}", description, buckets=buckets, sum_value=total)
