"""The Prometheus series that describe each family's fleet prior, as this replica has derived it.

A family is a kind of sensor, named by `input.family`. Its name comes from users' data, so the number of priors with
series has a limit.
"""

from collections.abc import Iterator
from itertools import islice

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_blr.observe.status import Status

_MOST_PRIORS = 64  # for each channel
_DESCRIPTIONS = {
    "coefficient": "A coefficient of the family's prior, in raw units.",
    "spread": "The standard deviation of a coefficient between the family's units.",
    "noise_std": "The standard deviation of y about a unit's own static fit. It is not the field error.",
    "sites": "Sites behind the prior.",
    "units": "Units behind the prior.",
    "left_out_units": "Units that are left out of the prior as broken.",
}


class PriorCollector(Collector):
    """Builds the fleet priors' series when Prometheus scrapes."""

    def __init__(self, status: Status) -> None:
        self._status = status

    def describe(self) -> Iterator[Metric]:
        """Name the metrics to the registry, which asks before there is any prior to collect."""
        return iter(_empty_metrics().values())

    def collect(self) -> Iterator[Metric]:
        if not self._status.boards:
            return
        metrics = _empty_metrics()
        for name, labels, value in self._samples():
            metrics[name].add_sample(metrics[name].name, labels, float(value))
        yield from metrics.values()

    def _samples(self) -> Iterator[tuple[str, dict[str, str], float]]:
        """Give each series as its metric's short name, its labels and its value."""
        for channel, board in self._status.boards.items():
            for (terms, family), prior in islice(board.priors.items(), _MOST_PRIORS):
                labels = {"family": family or "", "terms": ",".join(terms)}
                if channel:
                    labels["channel"] = channel
                numbers = prior.numbers
                yield "noise_std", labels, numbers.noise_std
                yield "sites", labels, numbers.sites
                yield "units", labels, len(prior.kept)
                yield "left_out_units", labels, len(prior.left_out)
                for term, value, spread in zip(terms, numbers.coefficients, numbers.spread, strict=True):
                    yield "coefficient", labels | {"coefficient": term}, value
                    yield "spread", labels | {"coefficient": term}, spread


def _empty_metrics() -> dict[str, Metric]:
    return {name: GaugeMetricFamily(f"stream_blr_fleet_prior_{name}", text) for name, text in _DESCRIPTIONS.items()}
