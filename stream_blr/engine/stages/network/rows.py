"""Lays out a batch's predictions and revisions as the network takes them: one table, in the order of their events."""

from typing import NamedTuple

import numpy as np

from stream_blr.engine.batch import Batch
from stream_blr.events.flags import DOUBTED, ONLY_PREDICTED, UNSHARED, Mark
from stream_blr.events.periods import Sites
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Revisions, Steps
from stream_blr.events.rows import Distinct, Mask, Objects, distinct
from stream_blr.model.contract import LARGEST_VALUE, Flag, Floats, Integers
from stream_blr.model.fleet_prior import QUALIFYING_PAIRS


class _Columns(NamedTuple):
    position: Floats
    sensor: Objects
    family: Objects
    site: Objects
    time: Floats
    until: Floats
    last_pair: Floats
    fading_seconds: Floats
    epistemic_variance: Floats
    residual: Floats
    is_doubted: Floats
    is_revision: Mask
    is_clock_put_right: Mask
    is_only_predicted: Mask


class NetworkRows:
    """`NetworkSteps` explains the columns. A row without a site has its sensor's name for one."""

    def __init__(self, batch: Batch, placings: Sites | None) -> None:
        parts = _of_predictions(batch.predictions), _of_predictions(batch.pair_predictions)
        joined = _Columns._make(map(np.concatenate, zip(*parts, _of_revisions(batch.revisions), strict=True)))
        # Where each row is among the predictions, followed by the pairs' and then by the revisions.
        self.places: Integers = np.argsort(joined.position, kind="stable")
        self.columns = columns = _Columns._make(column[self.places] for column in joined)
        self.sensors: Distinct[str] = distinct(columns.sensor.tolist())
        self.families: Distinct[str | None] = distinct(columns.family.tolist())

        sites = columns.site
        if placings and placings.placed:
            is_placed = np.array([sensor in placings.placed for sensor in self.sensors.values], np.bool_)
            for row in np.flatnonzero(is_placed[self.sensors.places] & ~sites.astype(np.bool_)).tolist():
                sites[row] = placings.site_of(columns.sensor[row], columns.time[row])
        self.has_site: Mask = sites.astype(np.bool_)
        self.sites: Distinct[str] = distinct(np.where(self.has_site, sites, columns.sensor).tolist())

    def __len__(self) -> int:
        return len(self.places)


def _of_predictions(found: Predictions[Steps]) -> _Columns:
    steps, estimates = found.steps, found.estimates
    residual = steps.y - (estimates.mean - estimates.correction)
    is_shared = found.is_learned & ~found.flagged(UNSHARED) & (estimates.pairs >= QUALIFYING_PAIRS)
    is_shared &= np.abs(residual) <= LARGEST_VALUE
    # The readings of a period could not know the other sites' references for it, so neither may its pair.
    until = np.nextafter(steps.time, -np.inf) if steps.is_mean else steps.time
    # A fit to a few pairs has taken their disturbance into its lasting calibration, where it does not fade.
    fading_seconds = np.where(found.flagged(Flag.WARMING_UP), np.inf, estimates.fading_seconds)
    return _Columns(
        steps.position,
        steps.sensor,
        steps.family,
        steps.site,
        steps.time,
        np.where(np.isnan(estimates.mean) | found.flagged(Mark.WRONG_CLOCK), np.nan, until),
        steps.time - np.maximum(estimates.reference_age, 0.0),
        fading_seconds,
        estimates.epistemic_variance,
        np.where(is_shared, residual, np.nan),
        found.flagged(DOUBTED).astype(np.float64),
        np.zeros(len(steps), np.bool_),
        found.flagged(Mark.CLOCK_PUT_RIGHT),
        found.flagged(ONLY_PREDICTED),
    )


def _of_revisions(revisions: Revisions) -> _Columns:
    """A revision gets no term, and takes back the residual of its time."""
    unknown = np.full(len(revisions), np.nan)
    return _Columns(
        position=revisions.position,
        sensor=revisions.sensor,
        family=revisions.family,
        site=revisions.site,
        time=revisions.time,
        until=unknown,
        last_pair=unknown,
        fading_seconds=unknown,
        epistemic_variance=unknown,
        residual=unknown,
        is_doubted=np.zeros(len(revisions)),
        is_revision=np.ones(len(revisions), np.bool_),
        is_only_predicted=np.zeros(len(revisions), np.bool_),
        is_clock_put_right=np.zeros(len(revisions), np.bool_),
    )
