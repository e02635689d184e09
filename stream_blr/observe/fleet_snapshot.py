"""The sensors' latest numbers, for the metrics and for /worst: as columns if all are ranked by them, or else singly.

They are copied from the running engines without a lock, so a row may be from the middle of an update, and the next
copy puts it right. Predictions are clipped to `output.bounds`, as the published ones are. NaN means not known.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_blr.engine.snapshot import BLANK_NUMBERS, Snapshot
from stream_blr.engine.visits import Visits, gather_numbers, plan_visits
from stream_blr.formats.times import to_datetime
from stream_blr.model.contract import Floats

# The metrics that alerts read, each with the sign that makes worse values larger.
ALERT_METRICS = {
    "uncertainty_ratio": 1,
    "recent_coverage_ratio": -1,
    "last_reading_timestamp_seconds": -1,
    "last_reference_timestamp_seconds": -1,
}
# With fewer pairs, a few misses look like low coverage. deploy/prometheus/alerts.yaml has the same number.
_PAIRS_TO_JUDGE_COVERAGE = 50
_CLIPPED = ("mean", "lower", "upper", "scored_prediction", "scored_lower", "scored_upper")
_RANKED_BY = ("epistemic_variance", "aleatoric_variance", "recent_coverage", "recent_rmse")


@dataclass(frozen=True)
class FleetSnapshot:
    """One channel's sensors on this replica, at one moment."""

    names: list[str]
    columns: dict[str, Floats]  # by metric name, with a value for each of `names`
    visits: Visits
    partitions: list[Snapshot]

    def metrics_of(self, place: int) -> dict[str, float]:
        """Return every metric of the sensor in this place of `names`."""
        known = (partition.numbers_of(self.names[place]) for partition in self.partitions)
        numbers = dict(next(filter(None, known), BLANK_NUMBERS))
        lowest, highest = self.partitions[0].settings.output.limits
        for name in _CLIPPED:
            numbers[name] = min(max(numbers[name], lowest), highest)  # In this order, NaN stays NaN.
        return {name: float(column[place]) for name, column in self.columns.items()} | {
            "prediction": numbers["mean"],
            "prediction_lower": numbers["lower"],
            "prediction_upper": numbers["upper"],
            "reference_value": numbers["last_y"],
            "scored_prediction": numbers["scored_prediction"],
            "scored_lower": numbers["scored_lower"],
            "scored_upper": numbers["scored_upper"],
            "scored_reference": numbers["scored_reference"],
            "scored_timestamp_seconds": numbers["scored_time"],
            "unverified": float(self.visits.reasons["unverified"][place]),
            "disputed": numbers["disputed"],
            "stuck": numbers["stuck"],
            "calibration_outliers": numbers["outliers"],
            "calibration_shifts": numbers["shifts"],
        }

    def badness(self, metric: str) -> Floats:
        """Return an alert's metric with its sign turned so that larger is worse, and NaN where it says nothing."""
        values = ALERT_METRICS[metric] * self.columns[metric]
        if metric == "recent_coverage_ratio":
            values[self.columns["calibration_pairs"] < _PAIRS_TO_JUDGE_COVERAGE] = math.nan
        return values

    def worst_sensors(self, count: int) -> dict[str, Any]:
        """Name up to `count` sensors for each alert's metric, for each reason, and to visit, the worst first."""
        worst: dict[str, Any] = {}
        for metric in ALERT_METRICS:
            badness = self.badness(metric)
            known = (place for place in np.argsort(-badness)[:count] if np.isfinite(badness[place]))
            worst[metric] = {self.names[place]: float(self.columns[metric][place]) for place in known}
        order = self.visits.order
        for reason, holds in self.visits.reasons.items():
            worst[reason] = {self.names[place]: 1.0 for place in order[holds[order]][:count]}
        first = order[self.visits.gravity[order] > 0][:count]
        visits = {self.names[place]: self._visit(place) for place in first}
        return worst | {"flagged_sensors": self.flagged_counts(), "visits": visits}

    def _visit(self, place: int) -> dict[str, Any]:
        reasons, due = self.visits.reasons, self.visits.due[place]
        return {
            "reasons": [reason for reason in reasons if reasons[reason][place]],
            "due": to_datetime(float(due)) if math.isfinite(due) else None,
        }

    def flagged_counts(self) -> dict[str, float]:
        """Count the sensors that have each reason for a visit."""
        return {reason: int(np.count_nonzero(holds)) for reason, holds in self.visits.reasons.items()}


def take_snapshot(partitions: Iterable[Snapshot]) -> FleetSnapshot:
    """Gather the sensors of one channel from every partition."""
    snapshots = list(partitions)
    names, numbers = gather_numbers(snapshots, also=_RANKED_BY)
    visits = plan_visits(names, numbers)
    return FleetSnapshot(names, _by_metric(numbers, visits), visits, snapshots)


def _by_metric(numbers: dict[str, Floats], visits: Visits) -> dict[str, Floats]:
    """Turn the engine's columns into those that the metrics show, under the metrics' names."""
    with np.errstate(all="ignore"):  # a row read in the middle of an update, or a sensor without noise
        epistemic = np.sqrt(numbers.pop("epistemic_variance"))
        aleatoric = np.sqrt(numbers.pop("aleatoric_variance"))
        ratio = epistemic / np.fmax(aleatoric, numbers["recent_rmse"])
    return {
        "epistemic_std": epistemic,
        "aleatoric_std": aleatoric,
        "uncertainty_ratio": ratio,
        "recent_coverage_ratio": numbers["recent_coverage"],
        "recent_rmse": numbers["recent_rmse"],
        # Imports and earlier formats do not hold the last reading, so there the last pair is the last one known.
        "last_reading_timestamp_seconds": np.where(
            np.isnan(visits.last_reading), numbers["last_pair_time"], visits.last_reading
        ),
        "last_reference_timestamp_seconds": numbers["last_reference_time"],
        "reference_due_timestamp_seconds": visits.due,
        "calibration_pairs": numbers["pairs"],
    }
