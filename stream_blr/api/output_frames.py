"""The outputs as pandas frames, with a column for each field that `outputs/table.py` declares for frames.

A prediction or a rejection has the index of the row that it came from, so that it can be joined to the caller's frame.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from msgspec import UNSET, Struct, to_builtins

from stream_blr.events.flags import flag_names
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Readings
from stream_blr.formats.times import to_microseconds
from stream_blr.outputs.fields import AN_OBJECT, TIME, Field
from stream_blr.outputs.table import PREDICTIONS, REJECTIONS, Output, Rejection
from stream_blr.settings.schema import Settings


def predictions_frame(
    parts: Sequence[Predictions[Readings]], index: pd.Index, call: int, settings: Settings
) -> pd.DataFrame:
    """Return the predictions in the order of their rows, whose labels `index` has. It builds no object per row.

    The rows of this `call` have it as their partition. A reading of tags from earlier calls has the label None.
    """
    columns = {field.name: _column(parts, field, settings) for field in _frame_fields(PREDICTIONS, settings)}
    offsets = np.concatenate([part.steps.offset for part in parts])
    if settings.input.long:
        is_earlier = np.concatenate([(part.steps.partition != call) | (part.steps.topic != "frame") for part in parts])
        if is_earlier.any():
            index, offsets = pd.Index([None, *index], object, tupleize_cols=False), np.where(is_earlier, 0, offsets + 1)
    frame = pd.DataFrame(columns, index.take(offsets), copy=False)
    was_reordered = (np.diff(offsets) < 0).any()
    return frame.iloc[np.argsort(offsets, kind="stable")] if was_reordered else frame


def _column(parts: Sequence[Predictions[Readings]], field: Field, settings: Settings) -> Any:
    """Return one field of all the predictions, as pandas takes it."""
    if field.name == "model":
        return settings.kafka.group_id
    columns = []
    # A part without rows may lack a stage's column, and must not change the type of the others.
    for part in [part for part in parts if len(part)] or parts:
        column = part.column(field.name)
        columns.append(np.empty(len(part), object) if column is None else column)
    values = np.concatenate(columns)
    if field.name == "flags":
        return np.fromiter(map(flag_names, values.tolist()), object)
    if field.name == "carried":  # Rows share their dicts, and the caller may change one.
        return np.fromiter(map(copy, values), object, len(values))
    if field.name == "exceedance":  # A list that is missing is None, as in the period means.
        return np.where(pd.isna(values), np.array(None), values)
    if field.kind is TIME:
        return pd.DatetimeIndex(to_microseconds(values).view("datetime64[us]"), tz="UTC").array
    return values


def rejections_frame(
    rejections: Sequence[Rejection], frames: Mapping[str, pd.DataFrame], call: int, settings: Settings
) -> pd.DataFrame:
    """Return the rejections, those of the references first. Their `source` says which of `frames` the row is in.

    The rows of `frames` have `call` as their partition. Any other is a reference from an earlier call, which has waited
    since. It comes before all others, and its label is None.
    """

    def is_own(rejection: Rejection) -> bool:
        return rejection.source.partition == call and rejection.source.topic in frames

    ordered = sorted(rejections, key=lambda each: (is_own(each), each.source.topic == "frame", each.source.offset))
    fields = _frame_fields(REJECTIONS, settings)
    names = [field.name for field in fields]
    rows = [[each.source.topic if own.name == "source" else _cell(each, own) for own in fields] for each in ordered]
    labels = [frames[each.source.topic].index[each.source.offset] if is_own(each) else None for each in ordered]
    if all(map(is_own, ordered)):
        return pd.DataFrame(rows, pd.Index(labels), names)
    # Left to itself, pandas would turn None into the missing value of the other labels' type.
    return pd.DataFrame(rows, pd.Index(labels, dtype=object, tupleize_cols=False), names)


def output_frame(output: Output, rows: Sequence[Struct], settings: Settings) -> pd.DataFrame:
    """Return the rows of an output that belong to no one row of the input, such as period means."""
    fields = _frame_fields(output, settings)
    cells = [[_cell(row, field) for field in fields] for row in rows]
    return pd.DataFrame(cells, columns=[field.name for field in fields])


def _frame_fields(output: Output, settings: Settings) -> list[Field]:
    return [field for field in output.published_fields(settings) if field.is_in_frames]


def _cell(row: Struct, field: Field) -> Any:
    value = getattr(row, field.name)
    if field.kind is AN_OBJECT:  # The caller gets dicts, and none of our own types.
        return to_builtins(value, builtin_types=[datetime])
    return None if value is UNSET else value
