"""The batch that comes back up from the model, and how it becomes the published predictions.

`outputs/table.py` declares the fields of a prediction. Each field takes its values from the column of the same name:
one that a stage has added with `with_field`, or else one of the estimates, or else one of the readings. A field that
is there only with a setting is left out of a prediction whose value is None.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import repeat
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_blr.events.flags import UNLEARNED, EngineFlag, flag_names
from stream_blr.events.readings import Layout, Readings, Steps
from stream_blr.events.rows import Mask, Selection, each_of, selected
from stream_blr.formats.times import to_datetimes
from stream_blr.model.contract import Estimates, Floats, blank_estimates
from stream_blr.model.network.terms import with_terms
from stream_blr.outputs.fields import TIME, Field
from stream_blr.outputs.table import PREDICTIONS, Prediction

SomeSteps = TypeVar("SomeSteps", bound=Steps, covariant=True)
GivenSteps = TypeVar("GivenSteps", bound=Steps)

# The added columns that say what the network has added to each mean, and to each epistemic variance.
NETWORK_TERM, NETWORK_VARIANCE = "network_term", "network_variance"
# With the audit: the numbers of the equation behind each estimate, those of the one that its y leaves, and the id.
EQUATION, EQUATION_AFTER, CALIBRATION = "equation", "equation_after", "calibration"
LATER_SHARE = "later_share"  # With hindsight too: how much of each equation comes from later references.

# The estimates that are published under another name than the model's own.
_ESTIMATE_NAMES = {"n": "pairs", "reference_age_seconds": "reference_age"}
# With fewer rows, dicts are used for x, so that ever new feature names cannot make us define a class for each event.
_ROWS_WORTH_A_STRUCT = 32


@dataclass(frozen=True, eq=False)
class Predictions(Generic[SomeSteps]):
    """Readings or pairs, each with what the model estimated for it before learning its y."""

    steps: SomeSteps
    estimates: Estimates
    added: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the columns that stages have added, by field

    @staticmethod
    def blank(steps: GivenSteps) -> "Predictions[GivenSteps]":
        """Return estimates of zero for these steps, to be filled in."""
        return Predictions(steps, blank_estimates(len(steps)))

    @classmethod
    def joined(cls, parts: Sequence["Predictions[SomeSteps]"]) -> "Predictions[SomeSteps]":
        """Put one or more parts one after another. Where a part lacks an added column, its rows get None."""
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        steps = type(filled[0].steps).joined(part.steps for part in filled)
        estimates = Estimates._make(map(np.concatenate, zip(*(part.estimates for part in filled), strict=True)))
        added = {}
        for name in {name for part in filled for name in part.added}:
            added[name] = np.concatenate([part.added.get(name, np.empty(len(part), object)) for part in filled])
        return cls(steps, estimates, added)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, rows: Selection) -> "Predictions[SomeSteps]":
        steps = self.steps[rows]
        if steps is self.steps:
            return self
        estimates = Estimates._make(column[rows] for column in self.estimates)
        return Predictions(steps, estimates, {name: column[rows] for name, column in self.added.items()})

    @property
    def is_learned(self) -> Mask:
        """Which rows had a y that the model learned."""
        return ~np.isnan(self.steps.y) & ~self.flagged(UNLEARNED)

    def flagged(self, flags: int) -> Mask:
        """Say which rows have any of these flags, whether the model or a stage gave them."""
        is_flagged: Mask = self.estimates.flags & int(flags) != 0
        return is_flagged

    def clipped(self, lowest: float, highest: float) -> "Predictions[SomeSteps]":
        """Return the same with each mean and each end of an interval kept within these bounds."""
        values = {name: getattr(self.estimates, name).clip(lowest, highest) for name in ("mean", "lower", "upper")}
        return replace(self, estimates=self.estimates._replace(**values))

    def with_field(self, name: str, values: NDArray[Any]) -> "Predictions[SomeSteps]":
        """Return the same with one value of a published field for each row. Lists and dicts go in an object array."""
        return replace(self, added={**self.added, name: values})

    def with_network(self, term: Floats, variance: Floats) -> "Predictions[SomeSteps]":
        """Return the same with the network's terms added, noted in their columns, and flagged where they are not 0."""
        estimates = with_terms(self.estimates, term, variance)
        flags = estimates.flags & ~int(EngineFlag.NETWORK) | (term != 0) * int(EngineFlag.NETWORK)
        added = {NETWORK_TERM: term, NETWORK_VARIANCE: estimates.epistemic_variance - self.estimates.epistemic_variance}
        return replace(self, estimates=estimates._replace(flags=flags), added={**self.added, **added})

    def column(self, name: str) -> NDArray[Any] | None:
        """Return the values of a published field, or None if nothing has given it any."""
        if name in self.added:
            return self.added[name]
        if name == "time":
            name = "stamp"  # as the sensor gave it, even if its clock was wrong
        estimate = _ESTIMATE_NAMES.get(name, name)
        values: NDArray[Any] | None
        values = getattr(self.estimates, estimate) if estimate in Estimates._fields else getattr(self.steps, name, None)
        return values


def as_records(predictions: Predictions[Readings], model: str) -> list[Prediction]:
    """Make all the published predictions."""
    return list(each_record(predictions, model))


def each_record(predictions: Predictions[Readings], model: str) -> Iterator[Prediction]:
    """Make the published predictions one by one, from their columns, so that no Python code runs per event.

    Encoding each as it comes takes half the time of making them all first, since its memory is then used again.
    """
    if not len(predictions):
        return iter(())
    columns = [_values(predictions, each, model) for each in PREDICTIONS.all_fields]
    while columns[-1] is _LEFT_OUT:  # The Struct's own defaults are quicker.
        columns.pop()
    return map(Prediction, *columns)


_LEFT_OUT = repeat(msgspec.UNSET)


def _values(predictions: Predictions[Readings], published: Field, model: str) -> Iterable[Any]:
    """Give the values of one field as Python's own objects."""
    readings = predictions.steps
    match published.name:
        case "model":
            return repeat(model)
        case "x":
            return _features(readings)
        case "source":
            return readings.sources()
        case "flags":
            return map(flag_names, each_of(predictions.estimates.flags))
        case "channel" if not readings.channel[0]:  # Either all readings have a channel, or none has.
            return _LEFT_OUT
        case "carried" if not any(readings.carried):
            return _LEFT_OUT
    column = predictions.column(published.name)
    if column is None:
        assert published.only_with, f"no stage gives predictions their {published.name}"
        return _LEFT_OUT
    if published.kind is TIME:
        return to_datetimes(column)
    if published.only_with and published.name != CALIBRATION and not all(each_of(column)):
        return [msgspec.UNSET if value is None else value for value in each_of(column)]
    return each_of(column)


def _features(readings: Readings) -> Iterator[Any]:
    """Give each reading's x, in the shape that it came in."""
    by_layout = {
        readings.layout[rows[0]]: _in_shape(layout, selected(readings.x, rows)) for layout, rows in readings.by_layout()
    }
    if len(by_layout) == 1:
        return by_layout[readings.layout[0]]
    return map(next, map(by_layout.__getitem__, readings.layout))


def _in_shape(layout: Layout, x: Floats) -> Iterator[Any]:
    """Give each row of x as a number, a list or an object, as the layout says."""
    columns = list(map(each_of, x.T[: len(layout.names)]))
    if layout.shape == "number":
        return columns[0]
    if layout.shape == "list":
        return zip(*columns, strict=True)
    struct = _struct_for(layout.names) if len(x) >= _ROWS_WORTH_A_STRUCT else None
    if struct:
        return map(struct, *columns)
    return map(dict, map(zip, repeat(layout.names), zip(*columns, strict=True)))


@lru_cache(64)
def _struct_for(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    """Define a class that gives the same JSON as a dict of these features, and is several times quicker to make.

    Return None if a name holds a character that JSON must escape, which msgspec does not allow in a Struct.
    """
    fields = {f"field{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Features", list(fields), rename=fields, gc=False)
    except ValueError:
        return None
