"""Sets the calibration beside its rivals, on the same held-out references. `verdict.py` draws the conclusion.

Which references are held out, and which of our estimates stand for them, is the trial's `Method`:

- "windows": those that `--windows` hid. The static fit gets the same pairs as we do: those shown earlier or, with
  hindsight, all that were shown.
- "checks": without `--windows`, the second half of each unit's pairs, and the static fit gets the first half. The
  estimates are the run's own, each made before its reference was learned.
- "halves": the same pairs, where most references follow another within a day, or the run has hindsight. Even a
  sensor of pure noise would then win by following the reference. So a fresh calibration learns the first half alone.

One more rival is *blind*: our own model without any feature, given the same references as we are. A sensor that does no
better than that tells nothing, however well its calibration follows the reference.

If our first estimate comes after the first half, that half lasts until then, so the static fit has as much to go on.

A unit is a sensor with one serial number and one set of features. Pairs wait in a temporary file, since only at the
end is it known where a unit's first half ends. Memory grows with the units, and not with the pairs.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

import numpy as np

from stream_blr.engine.models import Regression, regressions_under
from stream_blr.engine.results import Results
from stream_blr.events.flags import UNSCORED, EngineFlag
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Layout, Steps
from stream_blr.events.rows import Mask, distinct, ranks
from stream_blr.model.contract import ACTIVITY_WIDTH, Flag, Floats, Integers, Model
from stream_blr.scoring.held_out import SECONDS_FROM_A_REFERENCE, first_half
from stream_blr.scoring.scores import Scorer
from stream_blr.scoring.static_fit import StaticFits
from stream_blr.settings.model import ModelSettings
from stream_blr.settings.schema import Settings
from stream_blr.transport.local.batch_file import BatchFile

Method = Literal["windows", "checks", "halves"]


class _Pairs(NamedTuple):
    """Pairs of one layout, with what the run made of them."""

    units: Integers
    design: Floats
    y: Floats
    y_variance: Floats
    time: Floats
    is_mean: Mask
    raw: Floats
    published: Floats  # the run's own estimate, or NaN if it had no interval
    pairs_before: Integers
    flags: Integers
    is_learned: Mask

    def flagged(self, flags: int) -> Mask:
        is_flagged: Mask = self.flags & int(flags) != 0
        return is_flagged


class HeldOutRows(NamedTuple):
    """Held-out references, with each method's value for them. A value is NaN where its method has none."""

    sensors: Integers  # places in `Trial.sensors`
    time: Floats
    y: Floats
    values: dict[str, Floats]

    def only(self, chosen: Mask) -> "HeldOutRows":
        values = {name: each[chosen] for name, each in self.values.items()}
        return HeldOutRows(self.sensors[chosen], self.time[chosen], self.y[chosen], values)


class _Units:
    """The units that share one layout."""

    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.places: dict[tuple[str, str | None], int] = {}
        self.counts: list[int] = []  # of each unit's pairs
        self.first_estimates: dict[int, int] = {}  # how many pairs came before a unit's first estimate

    def first_halves(self) -> Integers:
        """Return how many of each unit's pairs come before those that are held out, without `--windows`."""
        return np.array(
            [max(first_half(count), self.first_estimates.get(unit, count)) for unit, count in enumerate(self.counts)]
        )


class Trial:
    """`add` every batch of a run. Then call `fit`, and go through `held_out`."""

    def __init__(self, settings: Settings, scorer: Scorer, is_hindsight: bool) -> None:
        self.is_hindsight = is_hindsight
        self.sensors: dict[str, int] = {}  # those with any pair, each with its place
        self.has_head_start = False  # whether some calibration had learned pairs before this run
        self.with_plain_line: set[int] = set()  # the compared sensors with too few pairs to fit all the terms
        self.span = math.inf, -math.inf  # of the held-out times that can be believed
        self._settings, self._scorer = settings, scorer
        self._regressions = regressions_under(settings)
        self._file = BatchFile[tuple[Layout, _Pairs]]("the verdict")
        self._units: dict[Layout, _Units] = {}
        self._fits: dict[Layout, StaticFits] = {}
        self._candidates = self._close_to_a_reference = 0

    def close(self) -> None:
        self._file.close()

    @property
    def follows_references(self) -> bool:
        """Whether most of the run's own estimates were made within a day of a reference that was learned."""
        return 2 * self._close_to_a_reference > self._candidates

    @property
    def method(self) -> Method:
        if self._scorer.only_hidden:
            return "windows"
        return "halves" if self.follows_references or self.is_hindsight else "checks"

    def add(self, results: Results) -> None:
        for predictions in (results.predictions, results.pair_predictions):
            pairs = predictions[~np.isnan(predictions.steps.y) & ~predictions.flagged(UNSCORED | Flag.REFUSED.value)]
            ages = pairs.estimates.reference_age
            if self._scorer.only_hidden:
                ages = ages[pairs.flagged(EngineFlag.HIDDEN)]
            self._candidates += len(ages)
            self._close_to_a_reference += int(np.count_nonzero(ages < SECONDS_FROM_A_REFERENCE))
            for layout, rows in pairs.steps.by_layout():
                self._keep(layout, pairs[rows])

    def _keep(self, layout: Layout, pairs: Predictions[Steps]) -> None:
        if layout not in self._units:
            self._units[layout] = _Units(self._regressions(layout.names))
        units, steps, estimates = self._units[layout], pairs.steps, pairs.estimates
        names, places = distinct(list(zip(steps.sensor.tolist(), steps.serial.tolist(), strict=True)))
        _, first_rows, counts = np.unique(places, return_index=True, return_counts=True)
        has_estimate = ~np.isnan(estimates.std)
        first_estimates = np.full(len(names), len(places))
        np.minimum.at(first_estimates, places[has_estimate], ranks(places)[has_estimate])
        columns = estimates.pairs[first_rows].tolist(), counts.tolist(), first_estimates.tolist()
        for name, pairs_before, count, first_estimate in zip(names, *columns, strict=True):
            if name not in units.places:
                units.places[name] = len(units.counts)
                units.counts.append(0)
                self.sensors.setdefault(name[0], len(self.sensors))
                self.has_head_start |= pairs_before > 0
            unit = units.places[name]
            if first_estimate < count:
                units.first_estimates.setdefault(unit, units.counts[unit] + first_estimate)
            units.counts[unit] += count
        kept = _Pairs(
            units=np.array([units.places[name] for name in names])[places],
            design=units.regression.design(steps),
            y=steps.y,
            y_variance=steps.y_variance,
            time=steps.time,
            is_mean=np.full(len(steps), steps.is_mean),
            raw=self._scorer.raw_values(steps),
            published=np.where(has_estimate, estimates.mean, np.nan),
            pairs_before=estimates.pairs,
            flags=estimates.flags,
            is_learned=pairs.is_learned,
        )
        self._file.add((layout, kept))

    def _split(self) -> Iterator[tuple[Layout, _Pairs, Mask, Mask]]:
        """Give the pairs back, and say which of them the static fit may see, and which are held out."""
        if self._scorer.only_hidden:
            warm_ups = {
                layout: self._scorer.warm_ups([sensor for sensor, _ in units.places])
                for layout, units in self._units.items()
            }
            for layout, pairs in self._file:
                is_ready = (pairs.pairs_before >= warm_ups[layout][pairs.units]) | pairs.flagged(Flag.FLEET_PRIOR)
                yield layout, pairs, pairs.is_learned, is_ready & pairs.flagged(EngineFlag.HIDDEN)
            return
        left = {layout: units.first_halves() for layout, units in self._units.items()}
        for layout, pairs in self._file:
            is_first_half = ranks(pairs.units) < left[layout][pairs.units]
            np.subtract.at(left[layout], pairs.units, 1)
            yield layout, pairs, is_first_half, ~is_first_half

    def fit(self) -> None:
        """Start the static fits, and find the span of what is held out."""
        has_intercept = self._settings.model.intercept
        for layout, units in self._units.items():
            raw_term = has_intercept + self._scorer.raw_column(layout)
            self._fits[layout] = StaticFits(len(units.counts), len(units.regression.terms), has_intercept, raw_term)
        for layout, pairs, is_shown, is_held_out in self._split():
            if self.is_hindsight:
                self._fits[layout].add(pairs.units[is_shown], pairs.design[is_shown], pairs.y[is_shown])
            times = pairs.time[is_held_out & ~pairs.flagged(Flag.SUSPECT_TIME)]
            self.span = float(times.min(initial=self.span[0])), float(times.max(initial=self.span[1]))

    def held_out(self) -> Iterator[HeldOutRows]:
        """Give the held-out references for which we have an estimate."""
        sensors = {
            layout: np.array([self.sensors[sensor] for sensor, _ in units.places])
            for layout, units in self._units.items()
        }
        fresh = {layout: _Fresh.of(units) for layout, units in self._units.items() if self.method == "halves"}
        blind = {layout: _Fresh.blind(units, self._settings) for layout, units in self._units.items()}
        limits = self._settings.output.limits
        for layout, pairs, is_shown, is_held_out in self._split():
            ours = fresh[layout].step(pairs, is_shown).clip(*limits) if fresh else pairs.published
            is_compared = is_held_out & ~np.isnan(ours + pairs.published)
            # With hindsight the fits have had every shown pair already.
            rivals = self._fits[layout].follow(pairs.units, pairs.design, pairs.y, is_shown & (not self.is_hindsight))
            is_learned = pairs.is_learned if self.method == "checks" else is_shown
            without_x = pairs._replace(design=np.ones((len(pairs.y), 1)))
            guesses = blind[layout].step(without_x, is_learned)
            values = {
                "calibrated": ours,
                "static": rivals.static.clip(*limits),
                "raw": pairs.raw,
                "blind": np.where(np.isnan(guesses), rivals.average, guesses),
                "published": pairs.published,
            }
            own = sensors[layout][pairs.units]
            self.with_plain_line.update(own[is_compared & rivals.is_only_a_line].tolist())
            compared = {name: each[is_compared] for name, each in values.items()}
            yield HeldOutRows(own[is_compared], pairs.time[is_compared], pairs.y[is_compared], compared)


class _Fresh:
    """Calibrations that start from nothing, and touch none of the run's own."""

    def __init__(self, model: Model, states: Floats) -> None:
        self._model, self._states = model, states
        self._activities = np.zeros((len(states), ACTIVITY_WIDTH))

    @classmethod
    def of(cls, units: _Units) -> Self:
        regression = units.regression
        return cls(regression.model, np.array([regression.initial_state(sensor) for sensor, _ in units.places]))

    @classmethod
    def blind(cls, units: _Units, settings: Settings) -> Self:
        """Make calibrations that have nothing but an intercept."""
        regression = Regression((), ModelSettings(kind=settings.model.kind), settings.output.coverage)
        return cls(regression.model, np.tile(regression.initial_state(None), (len(units.places), 1)))

    def step(self, pairs: _Pairs, is_shown: Mask) -> Floats:
        """Estimate each pair, and learn those that are shown."""
        y = np.where(is_shown, pairs.y, np.nan)
        # Copies, since the kernels are compiled for arrays that are contiguous and can be written to.
        design, variance, time = (np.array(each, order="C") for each in (pairs.design, pairs.y_variance, pairs.time))
        return self._model.step(
            self._states, self._activities, pairs.units, design, y, variance, time, pairs.is_mean
        ).mean
