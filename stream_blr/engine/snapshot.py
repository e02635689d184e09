"""All that code outside the engine may know of one channel's state.

Each method answers for the moment at which it is called, and returns copies or values that cannot be changed. The
metrics thread calls `sensor_count`, `calibrated_sensors`, `sensor_numbers` and `numbers_of` while the loop runs,
without a lock, so these first copy whatever the loop may change.
"""

import math
from collections.abc import Collection
from itertools import compress, count, filterfalse
from typing import NamedTuple

import numpy as np

from stream_blr.engine.pipeline import Pipeline
from stream_blr.engine.signs import CALIBRATION_SIGNS, CLOCK_SIGNS, Forecast, calibration_signs, clock_signs, forecaster
from stream_blr.engine.stages.clock.stage import Timekeeping
from stream_blr.engine.stages.delay.stage import Delaying
from stream_blr.engine.stages.uncalibrated import Uncalibrated
from stream_blr.engine.state.cohort import LATEST_COLUMNS, SCORED_COLUMNS, Cohort
from stream_blr.events.periods import NUDGE, Sites, Span
from stream_blr.model.contract import Coefficients, Floats, Vitals

# What `numbers_of` gives for one sensor: its last prediction, its last that met a reference, and its vitals.
_COUNTS = ("pairs", "outliers", "shifts", "unverified", "disputed", "stuck")
BLANK_NUMBERS = {
    name: 0.0 if name in _COUNTS else math.nan for name in (*LATEST_COLUMNS, *SCORED_COLUMNS, *Vitals._fields)
}
# What `sensor_numbers` gives for every sensor: only so much as it takes to judge and rank them.
_RANKED_LATEST = ("time", "epistemic_variance", "aleatoric_variance")
_CALIBRATION_COLUMNS = (*_RANKED_LATEST, *Vitals._fields, *CALIBRATION_SIGNS)
SENSOR_COLUMNS = (*_CALIBRATION_COLUMNS, *CLOCK_SIGNS)
_LATEST_PLACES = list(map(LATEST_COLUMNS.index, _RANKED_LATEST))
_WITHOUT_A_CALIBRATION = [BLANK_NUMBERS.get(name, math.nan) for name in _CALIBRATION_COLUMNS]


class Progress(NamedTuple):
    """How far a calibration has come."""

    terms: tuple[str, ...]
    pairs: int
    last_pair_time: float  # NaN before the first


class JoinProgress(NamedTuple):
    """Where a sensor stands among the reference's periods, by their numbers."""

    latest: int | None  # the latest that it has readings in
    last_over: int | None  # the last one that is learned, here or by an imported calibration


class Snapshot:
    def __init__(self, pipeline: Pipeline) -> None:
        self.settings = pipeline.settings  # the channel's own
        self._pipeline, self._calibrations = pipeline, pipeline.calibrations

    @property
    def sensor_count(self) -> int:
        return len(self._calibrations.entries)

    @property
    def past_bytes(self) -> int:
        """What the pasts that `input.delay` needs count against their budget."""
        return sum(stage.pasts.state_bytes for stage in self._pipeline.stages_of(Delaying))

    def calibrated_sensors(self) -> list[str]:
        return list(self._calibrations.entries.copy())

    def has_calibration(self, sensor: str) -> bool:
        return sensor in self._calibrations

    def progress(self, sensor: str) -> Progress | None:
        """Say how far a sensor's calibration has come, or return None if it has none."""
        if (calibration := self._calibrations.get(sensor)) is None:
            return None
        return Progress(calibration.cohort.regression.terms, calibration.pairs, calibration.last_pair_time)

    def coefficients(self, sensor: str) -> Coefficients | None:
        """Return a sensor's coefficients as of its last pair, or None while it has no estimate."""
        calibration = self._calibrations.get(sensor)
        return calibration.cohort.model.coefficients(calibration.state) if calibration else None

    def sensor_numbers(self) -> tuple[list[str], dict[str, Floats]]:
        """Return the sensors' names, and each of the `SENSOR_COLUMNS`. Some sensors have no calibration."""
        tolerance = self.settings.output.tolerance
        forecast = forecaster(self._calibrations, self._pipeline.board, tolerance) if tolerance else None
        names, parts = list[str](), []
        for cohort in list(self._calibrations.cohorts.values()):
            owners, columns = _cohort_numbers(cohort, forecast)
            names += owners
            parts.append(columns)

        (timekeeping,), (uncalibrated,) = self._pipeline.stages_of(Timekeeping), self._pipeline.stages_of(Uncalibrated)
        # Only its clock is stored of a sensor without a calibration, so it is listed for as long as it has one.
        others = list(filterfalse(set(names).__contains__, timekeeping.clocks.entries.copy()))
        table, latest = np.tile(_WITHOUT_A_CALIBRATION, (len(others), 1)), uncalibrated.latest.copy()
        for row in compress(count(), map(latest.__contains__, others)):
            table[row, : len(_RANKED_LATEST)] = latest[others[row]][_LATEST_PLACES]
        names += others
        numbers = joined_columns([*parts, dict(zip(_CALIBRATION_COLUMNS, table.T, strict=True))])
        of_clocks = clock_signs(names, timekeeping.clocks, timekeeping.fleet_times.copy())
        return names, numbers | dict(zip(CLOCK_SIGNS, of_clocks, strict=True))

    def numbers_of(self, sensor: str) -> dict[str, float] | None:
        """Return what is known of one sensor, under the names of `BLANK_NUMBERS`, or None if it has no prediction."""
        if (calibration := self._calibrations.get(sensor)) is None:
            (uncalibrated,) = self._pipeline.stages_of(Uncalibrated)
            latest = uncalibrated.latest.get(sensor)
            return None if latest is None else BLANK_NUMBERS | dict(zip(LATEST_COLUMNS, latest.tolist(), strict=True))
        cohort, row = calibration.cohort, calibration.row
        vitals = cohort.model.vitals(cohort.states[[row]], cohort.activities[[row]])
        numbers = np.concatenate([cohort.latest[row], cohort.scored[row], *vitals])
        return dict(zip(BLANK_NUMBERS, numbers.tolist(), strict=True))

    def join_progress(self) -> dict[str, JoinProgress]:
        """Say where each sensor stands among the reference's periods. It is empty without a reference section."""
        if (join := self._pipeline.join) is None:
            return {}
        found = {}
        for sensor, timeline in join.timelines.entries.items():
            head = timeline.head
            last_over = None if head.last_paired is None else join.timelines.span(head.last_paired).number
            if timeline.periods or last_over is not None:
                found[sensor] = JoinProgress(head.latest, last_over)
        # Only with a history can a reference still matter for a period that an import holds.
        for sensor, calibration in self._calibrations.entries.items() if self.settings.history.pairs else ():
            own = found.get(sensor, JoinProgress(None, None))
            if own.last_over is None and calibration.learned_until > -math.inf:
                last_held = join.timelines.span(calibration.learned_until - join.grid.length / 2 + NUDGE)
                found[sensor] = own._replace(last_over=last_held.number)
        return found

    def knows(self, sensor: str) -> bool:
        """Say whether a sensor has a calibration, has periods or references that wait, or is in `reference.sites`."""
        return sensor in self._calibrations or sensor in self._joined() or sensor in self._placed()

    def stays_at(self, site: str, span: Span) -> list[tuple[str, Span]]:
        """List the sensors that stood at a site during a span, each with the part of the span for which it did.

        `reference.sites` says so with dates. Any other sensor counts for the whole span if its latest pair was there.
        """
        stays = []
        for sensor, placings in self._placed().items():
            overlaps = ((max(span[0], since), min(span[1], until)) for where, since, until in placings if where == site)
            stays += [(sensor, (since, until)) for since, until in overlaps if since < until]
        others = {*self._calibrations.entries, *self._joined()} - {sensor for sensor, _ in stays}
        return stays + [(sensor, span) for sensor in sorted(others) if self._site_of(sensor) == site]

    def _joined(self) -> Collection[str]:
        return self._pipeline.join.timelines.entries if self._pipeline.join else ()

    def _placed(self) -> dict[str, list[tuple[str, float, float]]]:
        return Sites(self.settings.reference).placed if self.settings.reference else {}

    def _site_of(self, sensor: str) -> str:
        """A sensor whose site is not known counts as a site of its own."""
        calibration = self._calibrations.get(sensor)
        return (calibration.site if calibration else None) or sensor


def _cohort_numbers(cohort: Cohort, forecast: Forecast | None) -> tuple[list[str], dict[str, Floats]]:
    size = cohort.size
    owners = cohort.owners[:size].tolist()
    rows = np.flatnonzero([isinstance(owner, str) for owner in owners])
    vitals = cohort.model.vitals(cohort.states[:size], cohort.activities[:size])
    columns = [cohort.latest[rows, place] for place in _LATEST_PLACES] + [column[rows] for column in vitals]
    columns += calibration_signs(cohort, rows, forecast)
    return [owner for owner in owners if isinstance(owner, str)], dict(zip(_CALIBRATION_COLUMNS, columns, strict=True))


def joined_columns(parts: list[dict[str, Floats]]) -> dict[str, Floats]:
    """Put parts one after another. They are emptied on the way, so that a large fleet is not held twice."""
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
