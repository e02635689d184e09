"""Every sensor's latest numbers as columns, copied from running engines without a lock."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from stream_blr.engine.cohort import LATEST_COLUMNS, SCORED_COLUMNS, Cohort
from stream_blr.engine.engine import Engine
from stream_blr.model.contract import Floats, Vitals

# The measures that alerts watch, and the sign that makes worse values larger.
TROUBLES = {
    "uncertainty_ratio": 1,
    "recent_coverage_ratio": -1,
    "last_reading_timestamp_seconds": -1,
    "last_reference_timestamp_seconds": -1,
}
# The flags that last, and so say something of a sensor and not only of one reading.
CONDITIONS = ("unverified", "disputed", "stuck")
# With fewer pairs, a few misses look like low coverage. deploy/prometheus/alerts.yaml has the same number.
_PAIRS_TO_JUDGE_COVERAGE = 50
_HEADINGS = (*LATEST_COLUMNS, *SCORED_COLUMNS, *Vitals._fields)
_CLIPPED = ("mean", "lower", "upper", *SCORED_COLUMNS[:-1])
_NO_VITALS = [0 if name in ("pairs", "outliers", "shifts", *CONDITIONS) else math.nan for name in Vitals._fields]


@dataclass(frozen=True)
class FleetSnapshot:
    names: list[str]
    columns: dict[str, Floats]  # by metric name, with NaN for what is not known

    def badness(self, trouble: str) -> Floats:
        values = TROUBLES[trouble] * self.columns[trouble]
        if trouble == "recent_coverage_ratio":
            values[self.columns["calibration_pairs"] < _PAIRS_TO_JUDGE_COVERAGE] = math.nan
        return values

    def worst_sensors(self, count: int) -> dict[str, dict[str, float]]:
        worst = {}
        for trouble in TROUBLES:
            badness = self.badness(trouble)
            known = (at for at in np.argsort(-badness)[:count] if np.isfinite(badness[at]))
            worst[trouble] = {self.names[at]: float(self.columns[trouble][at]) for at in known}
        longest_unchecked = np.argsort(self.columns["last_reference_timestamp_seconds"], kind="stable")
        for flag in CONDITIONS:
            places = longest_unchecked[self.columns[flag][longest_unchecked] == 1]
            worst[flag] = {self.names[at]: 1.0 for at in places[:count]}
        return worst | {"flagged_sensors": self.flagged_counts()}

    def flagged_counts(self) -> dict[str, float]:
        return {flag: int(np.count_nonzero(self.columns[flag] == 1)) for flag in CONDITIONS}


def _cohort_table(cohort: Cohort) -> tuple[list[str], Floats]:
    # The loop may add rows meanwhile. Arrays grow before owners do, so taking the owners first is safe.
    owners = cohort.owners[:]
    is_owned = [owner is not None for owner in owners]
    vitals = cohort.blueprint.model.vitals(cohort.states[: len(owners)], cohort.watches[: len(owners)])
    table = np.column_stack([cohort.latest[: len(owners)], cohort.scored[: len(owners)], *vitals])
    return [str(owner) for owner in compress(owners, is_owned)], table[np.array(is_owned, np.bool_)]


def take_snapshot(engines: Iterable[Engine]) -> FleetSnapshot:
    names: list[str] = []
    tables, limits = [np.zeros((0, len(_HEADINGS)))], (-math.inf, math.inf)
    for engine in engines:
        limits = engine.settings.output.limits
        for cohort in list(engine.fleet.cohorts.values()):
            owners, table = _cohort_table(cohort)
            names += owners
            tables.append(table)
        if uncalibrated := engine.fleet.uncalibrated.copy():
            names += uncalibrated
            tables.append(
                np.array(
                    [[*latest, *[math.nan] * len(SCORED_COLUMNS), *_NO_VITALS] for latest in uncalibrated.values()]
                )
            )
    raw = dict(zip(_HEADINGS, np.concatenate(tables).T, strict=True))
    return FleetSnapshot(names, _by_metric(raw | {name: raw[name].clip(*limits) for name in _CLIPPED}))


def _by_metric(raw: dict[str, Floats]) -> dict[str, Floats]:
    with np.errstate(all="ignore"):  # a row read in the middle of an update, or a sensor without noise
        epistemic, aleatoric = np.sqrt(raw["epistemic_variance"]), np.sqrt(raw["aleatoric_variance"])
        ratio = epistemic / np.fmax(aleatoric, raw["recent_rmse"])
    return {
        "prediction": raw["mean"],
        "prediction_lower": raw["lower"],
        "prediction_upper": raw["upper"],
        "epistemic_std": epistemic,
        "aleatoric_std": aleatoric,
        "uncertainty_ratio": ratio,
        "reference_value": raw["last_y"],
        **{name: raw[name] for name in SCORED_COLUMNS},
        "recent_coverage_ratio": raw["recent_coverage"],
        "recent_rmse": raw["recent_rmse"],
        # Readings are not stored, so after a restore the last pair is the last one known.
        "last_reading_timestamp_seconds": np.where(np.isnan(raw["time"]), raw["last_pair_time"], raw["time"]),
        "last_reference_timestamp_seconds": raw["last_reference_time"],
        # An estimate without any pair comes from elsewhere, and its sensor may have no watch.
        "unverified": np.where((raw["pairs"] == 0) & np.isfinite(raw["mean"]), 1.0, raw["unverified"]),
        "disputed": raw["disputed"],
        "stuck": raw["stuck"],
        "calibration_pairs": raw["pairs"],
        "calibration_outliers": raw["outliers"],
        "calibration_shifts": raw["shifts"],
    }
