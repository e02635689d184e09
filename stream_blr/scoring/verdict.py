"""Is calibrating worth it here? Sums up a trial: each method's errors, and how ours compare with each rival's.

Every figure is of the same references. So a sensor that has no static fit is left out, unless none has one.
`verdict_words.py` puts the result into words.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Floats, Integers
from stream_blr.scoring.chance import SMALLEST_DIFFERENCE, Groups, Outcome, outcome
from stream_blr.scoring.scores import Fit, Score, Scorer, regression_terms
from stream_blr.scoring.suspects import Suspect, SuspectSearch
from stream_blr.scoring.trial import HeldOutRows, Method, Trial

_STRETCHES = 12  # The held-out span is cut into so many equal parts. More would be too short to be independent.
_NEGLIGIBLE = 1e-9  # An error below this share of the reference is rounding, and wins or loses nothing.
# "blind" is what the references alone suggest, and "published" the run's own estimate.
_METHODS = "calibrated", "static", "raw", "blind", "published"


class Contest(NamedTuple):
    """Our error against one rival's."""

    outcome: Outcome
    ratio: float  # our RMSE over the rival's
    sensors_ahead: int  # how many sensors have an RMSE that is lower with us, by enough to matter


class Verdict(NamedTuple):
    method: Method
    references: int
    fits: dict[str, Fit]  # by method, for those that took part
    against: dict[str, Contest]  # by rival
    sensors: list[str]
    sensor_references: list[int]
    sensor_rmse: dict[str, list[float]]  # by method, in the order of `sensors`
    left_out: list[str]  # the sensors that were scored, and have too few pairs for a static fit
    raw_name: str | None  # None if no feature is known to be the raw value
    # These limit what the verdict shows. `Trial` explains each.
    is_hindsight: bool
    follows_references: bool
    has_head_start: bool
    plain_lines: int  # how many sensors' static fits have one feature alone
    suspects: tuple[Suspect, ...] = ()  # the few references that make up most of the squared error, worst first
    without_suspects: "Verdict | None" = None

    def median_rmse(self, method: str) -> float:
        """Return the median of the sensors' RMSE, which a few faulty ones do not move."""
        return float(np.median(self.sensor_rmse[method]))


class _Tally:
    """Each method's errors: in all, by stretch of time, and by sensor."""

    def __init__(self, trial: Trial) -> None:
        start, end = trial.span
        self._edges = np.linspace(start, end, _STRETCHES + 1)[1:-1] if start < end else np.zeros(0)
        self._origin = math.nan
        self.scores = dict.fromkeys(_METHODS, Score())
        # A row holds the count of references, and then each method's sum of squared errors.
        self.by_stretch = np.zeros((_STRETCHES, 1 + len(_METHODS)))
        self.by_sensor = np.zeros((len(trial.sensors), 1 + len(_METHODS)))
        self._first_references = np.zeros((len(trial.sensors), 2))  # each sensor's first time and y

    def add(self, rows: HeldOutRows) -> None:
        if not len(rows.y):
            return
        if math.isnan(self._origin):
            self._origin = float(rows.y[0])
        sensors, firsts = np.unique(rows.sensors, return_index=True)
        is_new = self.by_sensor[sensors, 0] == 0
        self._first_references[sensors[is_new]] = np.column_stack([rows.time, rows.y])[firsts[is_new]]

        floor = (_NEGLIGIBLE * rows.y) ** 2 + np.finfo(float).tiny
        columns = [np.ones(len(rows.y))]
        for name in _METHODS:
            values = rows.values[name]
            with np.errstate(all="ignore"):
                sums = np.sum(regression_terms(rows.y, values, values, self._origin), axis=1)
                columns.append((values - rows.y) ** 2 + floor)
            # These values have no intervals, so their width, penalty and misses are zero.
            self.scores[name] = self.scores[name].plus(np.append([len(values), 0, 0, 0, 0], sums))
        table = np.column_stack(columns)
        np.add.at(self.by_stretch, np.searchsorted(self._edges, rows.time), table)
        np.add.at(self.by_sensor, rows.sensors, table)

    def contest(self, rival: str) -> Contest:
        is_compared = self.by_sensor[:, 0] > 0
        sensors, stretches = self.by_sensor[is_compared], self.by_stretch[self.by_stretch[:, 0] > 0]
        # Sensors whose first reference is the very same stand at one site, whether or not the settings say so.
        _, sites = np.unique(self._first_references[is_compared], axis=0, return_inverse=True)
        ours, rivals = _squares(sensors, "calibrated"), _squares(sensors, rival)
        ours_by_site, rivals_by_site = (np.bincount(sites.ravel(), each).astype(float) for each in (ours, rivals))
        groupings = [
            Groups(_squares(stretches, "calibrated"), _squares(stretches, rival), are_in_time_order=True),
            Groups(ours_by_site, rivals_by_site, are_in_time_order=False),
        ]
        with np.errstate(all="ignore"):
            ratio = math.sqrt(ours.sum() / rivals.sum())
            is_ahead = np.sqrt(ours / rivals) <= 1 - SMALLEST_DIFFERENCE
            return Contest(outcome(ratio, groupings), ratio, int(np.count_nonzero(is_ahead)))


def _squares(table: Floats, method: str) -> Floats:
    return table[:, 1 + _METHODS.index(method)]


def reach_verdict(trial: Trial, scorer: Scorer) -> Verdict | None:
    """Return the verdict of a finished run, or None if no held-out reference has an estimate."""
    trial.fit()
    rivals = ["static", "raw"] if scorer.knows_raw else ["static"]
    tallies = {has_fit: (_Tally(trial), SuspectSearch(rivals)) for has_fit in (True, False)}
    for rows in trial.held_out():
        for has_fit, (tally, search) in tallies.items():
            part = rows.only(np.isnan(rows.values["static"]) != has_fit)
            tally.add(part)
            search.add(part)

    has_static = bool(tallies[True][0].by_stretch.any())
    tally, search = tallies[has_static]
    if not tally.by_stretch.any():
        return None
    verdict = _sum_up(tally, trial, scorer, has_static)
    suspects, numbers = search.found(list(trial.sensors))
    if not suspects:
        return verdict
    others = _sum_up(_tally_without(numbers, trial, has_static), trial, scorer, has_static)
    return verdict._replace(suspects=tuple(suspects), without_suspects=others)


def _tally_without(numbers: Integers, trial: Trial, has_static: bool) -> _Tally:
    """Go through the trial again, and pass over the pairs that have these numbers."""
    trial.fit()
    tally, seen = _Tally(trial), 0
    for rows in trial.held_out():
        part = rows.only(np.isnan(rows.values["static"]) != has_static)
        tally.add(part.only(~np.isin(seen + np.arange(len(part.y)), numbers)))
        seen += len(part.y)
    return tally


def _sum_up(tally: _Tally, trial: Trial, scorer: Scorer, has_static: bool) -> Verdict:
    counts = tally.by_sensor[:, 0]
    takes_part = {
        "calibrated": True,
        "static": has_static,
        "raw": scorer.knows_raw,
        "blind": has_static,
        "published": trial.method == "halves",
    }
    methods = [name for name in _METHODS if takes_part[name]]
    is_compared = counts > 0
    sensors = [name for name, place in trial.sensors.items() if is_compared[place]]
    mean_squares = tally.by_sensor[is_compared] / counts[is_compared, None]
    return Verdict(
        method=trial.method,
        references=int(counts.sum()),
        fits={name: tally.scores[name].calibrated for name in methods},
        against={name: tally.contest(name) for name in ("raw", "static", "blind") if takes_part[name]},
        sensors=sensors,
        sensor_references=counts[is_compared].astype(int).tolist(),
        sensor_rmse={name: np.sqrt(_squares(mean_squares, name)).tolist() for name in methods},
        left_out=sorted(scorer.by_sensor.keys() - set(sensors)),
        raw_name=scorer.raw_name if scorer.knows_raw else None,
        is_hindsight=trial.is_hindsight,
        follows_references=trial.follows_references,
        has_head_start=trial.has_head_start,
        plain_lines=len(trial.with_plain_line),
    )
