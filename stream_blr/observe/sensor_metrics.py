"""Series per sensor for a capped few, and distributions for the whole fleet."""

import math
import threading
import time
from collections.abc import Iterator

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_blr.engine.bank import LATEST_COLUMNS, Bank
from stream_blr.events.types import Prediction
from stream_blr.model.contract import Floats, Vitals
from stream_blr.observe.status import Status
from stream_blr.settings.schema import MetricsSettings

# A sensor keeps its series for at least this long, and then until another is this much more uncertain.
_TENURE_SECONDS = 60
_INCUMBENT_ADVANTAGE = 1.25
_PERCENTILES = (0, 10, 50, 90, 99, 100)

_GAUGES = {
    "prediction": ("mean", "The last prediction's mean."),
    "prediction_lower": ("lower", "The lower bound of the last prediction's interval."),
    "prediction_upper": ("upper", "The upper bound of the last prediction's interval."),
    "epistemic_std": ("epistemic_std", "The last prediction's epistemic standard deviation."),
    "aleatoric_std": ("aleatoric_std", "The last prediction's aleatoric standard deviation."),
    "reference_value": ("last_y", "The last reference value learned."),
    "recent_coverage_ratio": ("recent_coverage", "The share of recent references inside their interval."),
    "recent_rmse": ("recent_rmse", "The root mean squared error against recent references."),
    "last_reading_timestamp_seconds": ("time", "The event time of the last reading."),
    "last_reference_timestamp_seconds": ("last_pair_time", "The event time of the last pair learned."),
}
_COUNTERS = {
    "pairs": "Pairs in the sensor's calibration.",
    "outliers": "Pairs flagged as outliers.",
    "shifts": "Lasting shifts followed.",
}
_FLEET = (
    "epistemic_std",
    "recent_coverage_ratio",
    "recent_rmse",
    "last_reading_timestamp_seconds",
    "last_reference_timestamp_seconds",
)


def _bank_table(bank: Bank) -> tuple[list[str], Floats]:
    # The loop may add rows meanwhile. Arrays grow before owners do, so taking the owners first is safe.
    owners = bank.owners[:]
    rows = np.flatnonzero([owner is not None for owner in owners])
    vitals = bank.blueprint.model.vitals(bank.states[: len(owners)])
    return [owner for owner in owners if owner is not None], np.column_stack([bank.latest[: len(owners)], *vitals])[
        rows
    ]


def _uncalibrated_row(prediction: Prediction) -> list[float]:
    estimates = [getattr(prediction, name) for name in LATEST_COLUMNS[1:]]
    return [
        prediction.time.timestamp(),
        *estimates,
        *(0 if name in _COUNTERS else math.nan for name in Vitals._fields),
    ]


class SensorCollector(Collector):
    def __init__(self, status: Status, settings: MetricsSettings) -> None:
        self._status = status
        self._settings = settings
        self._shown: set[str] = set()
        self._next_election = 0.0
        self._lock = threading.Lock()

    def _snapshot(self) -> tuple[list[str], dict[str, Floats]]:
        names: list[str] = []
        headings = (*LATEST_COLUMNS, *Vitals._fields)
        tables = [np.zeros((0, len(headings)))]
        for engine in self._status.engines.values():
            for bank in list(engine.fleet.banks.values()):
                owners, table = _bank_table(bank)
                names += owners
                tables.append(table)
            if uncalibrated := engine.uncalibrated.copy():
                names += uncalibrated
                tables.append(np.array(list(map(_uncalibrated_row, uncalibrated.values()))))
        columns = dict(zip(headings, np.concatenate(tables).T, strict=True))
        for kind in ("epistemic", "aleatoric"):
            columns[f"{kind}_std"] = np.sqrt(columns[f"{kind}_variance"])
        # Readings are not stored, so after a restore the last pair is the last one known.
        columns["time"] = np.where(np.isnan(columns["time"]), columns["last_pair_time"], columns["time"])
        return names, columns

    def _choose(self, names: list[str], uncertainty: Floats) -> dict[str, int]:
        places = dict(zip(names, range(len(names)), strict=True))
        score = np.nan_to_num(uncertainty, nan=0.0)
        incumbents = [places[name] for name in self._shown if name in places]
        if time.monotonic() < self._next_election:
            score[incumbents] = np.finfo(np.float64).max
        else:
            score[incumbents] = np.nextafter(score[incumbents] * _INCUMBENT_ADVANTAGE, math.inf)
            self._next_election = time.monotonic() + _TENURE_SECONDS
        score[[places[name] for name in self._settings.pinned_sensors if name in places]] = math.inf
        chosen = {names[at]: int(at) for at in np.argsort(-score, kind="stable")[: self._settings.max_sensors]}
        self._shown = set(chosen)
        return chosen

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            names, columns = self._snapshot()
            chosen = self._choose(names, columns["epistemic_std"])
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
        for name, (column, description) in _GAUGES.items():
            families[column] = GaugeMetricFamily(f"stream_blr_{name}", description, labels=["sensor"])
        for name, description in _COUNTERS.items():
            families[name] = CounterMetricFamily(f"stream_blr_{name}", description, labels=["sensor"])
        for column, family in families.items():
            for sensor, at in chosen.items():
                if math.isfinite(value := float(columns[column][at])):
                    family.add_metric([sensor], value)
            yield family
        for name in _FLEET:
            column, description = _GAUGES[name]
            spread = GaugeMetricFamily(
                f"stream_blr_fleet_{name}",
                f"{description} Over all of this replica's sensors.",
                labels=["percentile"],
            )
            if (known := columns[column][np.isfinite(columns[column])]).size:
                for percentile, value in zip(_PERCENTILES, np.percentile(known, _PERCENTILES), strict=True):
                    spread.add_metric([str(percentile)], value)
            yield spread
