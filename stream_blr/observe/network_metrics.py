"""The network's series: how many sites each family's signal rests on, and how much of it is believed.

Only a family with a station has any, and the stations are bounded.
"""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_blr.observe.status import Status

_DESCRIPTIONS = {
    "sites": "Sites whose stations have given the network a residual within the last 24 slots of event time.",
    "weight": "The weight of the stations' residuals in the latest estimate of a unit without a reference.",
}


class NetworkCollector(Collector):
    """Builds the networks' series when Prometheus scrapes."""

    def __init__(self, status: Status) -> None:
        self._status = status

    def describe(self) -> Iterator[Metric]:
        """Name the metrics to the registry, which asks before there is any network to collect."""
        return iter(_empty_metrics().values())

    def collect(self) -> Iterator[Metric]:
        if not self._status.boards:
            return
        metrics = _empty_metrics()
        for channel, board in self._status.boards.items():
            for family, vitals in board.networks.items():
                labels = {"family": family or ""} | ({"channel": channel} if channel else {})
                for name, value in vitals._asdict().items():
                    metrics[name].add_sample(metrics[name].name, labels, float(value))
        yield from metrics.values()


def _empty_metrics() -> dict[str, Metric]:
    return {name: GaugeMetricFamily(f"stream_blr_network_{name}", text) for name, text in _DESCRIPTIONS.items()}
