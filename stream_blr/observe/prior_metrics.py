"""Each family's fleet prior, as this replica has derived it."""

from collections.abc import Iterator
from itertools import islice

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_blr.observe.status import Status

_MOST_FAMILIES = 64
_DESCRIPTIONS = {
    "coefficient": "A coefficient of the family's prior, in raw units.",
    "spread": "The standard deviation of a coefficient between the family's units.",
    "noise_std": "The standard deviation of y about a unit's own static fit.",
    "sites": "Sites behind the prior.",
    "units": "Units behind the prior.",
    "left_out_units": "Units that are left out of the prior as broken.",
}


class PriorCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        families = {
            name: GaugeMetricFamily(f"stream_blr_fleet_prior_{name}", text) for name, text in _DESCRIPTIONS.items()
        }

        def add(name: str, labels: dict[str, str], value: float) -> None:
            families[name].add_sample(families[name].name, labels, float(value))

        for channel, board in self._status.boards.items():
            for (columns, family), prior in islice(board.priors.items(), _MOST_FAMILIES):
                labels = {"family": family or "", "terms": ",".join(columns)} | (
                    {"channel": channel} if channel else {}
                )
                add("noise_std", labels, prior.numbers.noise_std)
                add("sites", labels, prior.numbers.sites)
                add("units", labels, len(prior.kept))
                add("left_out_units", labels, len(prior.left_out))
                for column, value, spread in zip(
                    columns, prior.numbers.coefficients, prior.numbers.spread, strict=True
                ):
                    add("coefficient", labels | {"coefficient": column}, value)
                    add("spread", labels | {"coefficient": column}, spread)
        return iter(families.values() if self._status.boards else ())

    def describe(self) -> Iterator[Metric]:
        return (GaugeMetricFamily(f"stream_blr_fleet_prior_{name}", text) for name, text in _DESCRIPTIONS.items())
