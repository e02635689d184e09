"""The Prometheus series that describe sensors. Their number has a limit, however large the fleet is.

1. At most `metrics.max_sensors` sensors are listed, which means that they have series of their own.
2. For each metric that an alert reads, one more series gives the worst value among the unlisted.
3. Percentiles and counts of flags describe all of this replica's sensors.

The series are built anew at each scrape, so those of a sensor that is reset or moves to another replica vanish. A
value that is not known has no series.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_blr.model.contract import Floats
from stream_blr.observe.fleet_snapshot import ALERT_METRICS, FleetSnapshot, take_snapshot
from stream_blr.observe.status import Status
from stream_blr.settings.schema import MetricsSettings, Settings

# The list is reviewed once a minute. A listed sensor then gives way to one that is 1.25 times as uncertain, and at any
# other time only to one that is 4 times as uncertain.
_REVIEW_MARGIN, _URGENT_MARGIN = 1.25, 4.0
_REVIEW_SECONDS = 60
# A sensor that needs a visit counts as more uncertain than any other: by the first factor, and by the second again for
# each step of its gravity. That is more than any margin, so a graver reason gets its series at once.
_FAULTY, _GRAVER = 1e200, 8.0
_PERCENTILES = (0, 10, 50, 90, 99, 100)

# The counts are gauges: they belong to a calibration, which is reset, restored and moved between replicas.
_PER_SENSOR = {
    "prediction": "The last prediction's mean.",
    "prediction_lower": "The lower bound of the last prediction's interval.",
    "prediction_upper": "The upper bound of the last prediction's interval.",
    "epistemic_std": "The last prediction's epistemic standard deviation.",
    "aleatoric_std": "The last prediction's aleatoric standard deviation: its noise, not the field error.",
    "uncertainty_ratio": "Epistemic std over the larger of recent RMSE and aleatoric std.",
    "reference_value": "The last reference value that was not held back.",
    "scored_prediction": "The mean that was predicted for the latest reference, before that was learned.",
    "scored_lower": "The lower bound of the interval that was predicted for the latest reference.",
    "scored_upper": "The upper bound of the interval that was predicted for the latest reference.",
    "scored_reference": "The latest reference that had a prediction, held back or not.",
    "scored_timestamp_seconds": "The event time of the latest reference that had a prediction.",
    "recent_coverage_ratio": "The share of recent references inside their interval.",
    "recent_rmse": "The root mean squared error against recent references, each before it was learned.",
    "last_reading_timestamp_seconds": "The event time of the last reading.",
    "last_reference_timestamp_seconds": "The event time of the last pair that was not held back.",
    "reference_due_timestamp_seconds": "The event time at which the interval's half-width passes the tolerance.",
    "unverified": "1 while there is no reference, or the last is older than the span over which it was checked.",
    "disputed": "1 while the latest check contradicts the calibration.",
    "stuck": "1 while x stands still for far longer than it ever did.",
    "calibration_pairs": "Pairs that the calibration has learned.",
    "calibration_outliers": "Pairs that the calibration has flagged as outliers.",
    "calibration_shifts": "Lasting shifts that the calibration has followed.",
}
_WITH_PERCENTILES = ("epistemic_std", "recent_rmse", *ALERT_METRICS)


class Listing:
    """Chooses the sensors that have series of their own: the pinned, those to visit, and then the most uncertain.

    A sensor that is listed is favoured, since each change of the list breaks a curve and starts new series.
    """

    def __init__(self, settings: MetricsSettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._listed: set[str] = set()
        self._next_review = -math.inf

    def choose(self, names: list[str], uncertainty: Floats) -> dict[str, int]:
        """Return the sensors to list now, each with its place in `names`."""
        margin = _URGENT_MARGIN
        if self._listed and self._clock() >= self._next_review:
            margin = _REVIEW_MARGIN
            self._next_review = self._clock() + _REVIEW_SECONDS

        pinned = set(self._settings.pinned_sensors)
        favoured = pinned | self._listed
        priority = np.nan_to_num(uncertainty, nan=0.0)
        for place in [place for place, name in enumerate(names) if name in favoured]:
            if names[place] in pinned:
                priority[place] = math.inf
            else:
                # The next larger number lets a listed sensor win a tie, even at zero.
                priority[place] = math.nextafter(margin * float(priority[place]), math.inf)

        highest = np.argsort(-priority, kind="stable")[: self._settings.max_sensors]
        chosen = {names[place]: int(place) for place in highest}
        self._listed = set(chosen)
        return chosen


class SensorCollector(Collector):
    """Builds the series of every channel's sensors when Prometheus scrapes."""

    def __init__(self, status: Status, settings: Settings) -> None:
        self._status, self._settings = status, settings
        self._listings = {channel: Listing(settings.metrics) for channel in settings.by_channel()}
        self._lock = threading.Lock()  # between scrapes, which share the listings. The loop never takes it.

    def collect(self) -> Iterator[Metric]:
        channels = list(self._listings)
        # Each channel gives the same metrics in the same order, and a scrape may hold each metric only once.
        for versions in zip(*map(self._of_channel, channels), strict=True):
            yield _merged(dict(zip(channels, versions, strict=True)))
        if self._settings.channels:
            units = GaugeMetricFamily("stream_blr_channel_info", "Each channel's unit.", labels=["channel", "unit"])
            for name, channel in self._settings.channels.items():
                units.add_metric([name, channel.unit or ""], 1)
            yield units

    def _of_channel(self, channel: str | None) -> Iterator[Metric]:
        """Give one channel's metrics, as yet without the label that names it."""
        with self._lock:
            fleet = take_snapshot(engine.snapshots[channel] for engine in self._status.engines.values())
            listed = self._listings[channel].choose(fleet.names, _claims(fleet))
        yield from _per_sensor(fleet, listed)
        yield _needs_visit(fleet, listed)
        yield from _worst_unlisted(fleet, listed)
        yield from _percentiles(fleet)
        yield _flag_counts(fleet)


def _claims(fleet: FleetSnapshot) -> Floats:
    """Return each sensor's claim to series of its own. Among those to visit, it falls in the order of the visits."""
    visits = fleet.visits
    lead = np.empty(len(fleet.names))
    lead[visits.order] = np.linspace(1.1, 1, len(fleet.names))  # within the margins, so that equals do not swap
    return np.where(visits.gravity > 0, _FAULTY * _GRAVER**visits.gravity * lead, fleet.columns["epistemic_std"])


def _merged(by_channel: dict[str | None, Metric]) -> Metric:
    """Join the channels' versions of one metric into the first, with a label that tells them apart."""
    samples = []
    for channel, metric in by_channel.items():
        if channel:
            samples += [sample._replace(labels=sample.labels | {"channel": channel}) for sample in metric.samples]
        else:
            samples += metric.samples
    merged = next(iter(by_channel.values()))
    merged.samples = samples
    return merged


def _per_sensor(fleet: FleetSnapshot, listed: dict[str, int]) -> Iterator[Metric]:
    """Give each metric with a series for every listed sensor."""
    by_sensor = {sensor: fleet.metrics_of(place) for sensor, place in listed.items()}
    for name, description in _PER_SENSOR.items():
        metric = GaugeMetricFamily(f"stream_blr_{name}", description, labels=["sensor"])
        for sensor, values in by_sensor.items():
            if math.isfinite(values[name]):
                metric.add_metric([sensor], values[name])
        yield metric


def _needs_visit(fleet: FleetSnapshot, listed: dict[str, int]) -> Metric:
    description = "1 for each reason for which the sensor needs a visit."
    metric = GaugeMetricFamily("stream_blr_needs_visit", description, labels=["sensor", "reason"])
    for sensor, place in listed.items():
        for reason, holds in fleet.visits.reasons.items():
            if holds[place]:
                metric.add_metric([sensor, reason], 1)
    return metric


def _worst_unlisted(fleet: FleetSnapshot, listed: dict[str, int]) -> Iterator[Metric]:
    """Give the worst value among the unlisted sensors, so that alerts cover them too."""
    for name, sign in ALERT_METRICS.items():
        description = f"{_PER_SENSOR[name]} The worst among sensors without series of their own."
        metric = GaugeMetricFamily(f"stream_blr_unlisted_{name}", description, labels=[])
        badness = _finite(np.delete(fleet.badness(name), list(listed.values())))
        if badness.size:
            metric.add_metric([], sign * float(badness.max()))
        yield metric


def _percentiles(fleet: FleetSnapshot) -> Iterator[Metric]:
    """Give the percentiles of a few metrics over all sensors, listed or not."""
    for name in _WITH_PERCENTILES:
        description = f"{_PER_SENSOR[name]} Over all of this replica's sensors."
        metric = GaugeMetricFamily(f"stream_blr_fleet_{name}", description, labels=["percentile"])
        values = _finite(fleet.columns[name])
        if values.size:
            for percentile, value in zip(_PERCENTILES, np.percentile(values, _PERCENTILES), strict=True):
                metric.add_metric([str(percentile)], value)
        yield metric


def _flag_counts(fleet: FleetSnapshot) -> Metric:
    description = "Sensors that have each reason for a visit, listed or not."
    metric = GaugeMetricFamily("stream_blr_flagged_sensors", description, labels=["flag"])
    for flag, count in fleet.flagged_counts().items():
        metric.add_metric([flag], count)
    return metric


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]
