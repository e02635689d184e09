"""Checks an exported calibration against the deployment that is to take it, and turns it back into records.

An export is a text file that anyone may have edited, so nothing in it is trusted. The calibration is described anew
from its state, and is refused unless that gives the history and the coefficients that the file shows.
"""

import math
from datetime import UTC, datetime
from itertools import chain

import numpy as np

from stream_blr.engine.exports.activity import activity_of
from stream_blr.engine.exports.describing import Describer
from stream_blr.engine.exports.shape import Calibration, Coefficient
from stream_blr.engine.models import Regression
from stream_blr.engine.state.history import history_length
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.record_types import HistoryRecord, Imported, SensorRecord, as_bytes
from stream_blr.engine.state.services import MOST_SERVICES, ServiceRecord
from stream_blr.engine.state.stored_numbers import read_state
from stream_blr.errors import Failure, Unusable
from stream_blr.events.readings import Layout, list_names
from stream_blr.events.rejections import brief
from stream_blr.events.values import MAX_NAME_BYTES
from stream_blr.migrations import format_1_values, is_format_1
from stream_blr.records import DamagedRecord
from stream_blr.settings.fields import InputSettings
from stream_blr.settings.schema import Settings

# Another machine may round a coefficient's last digits differently. This is relative to its value or to its std.
_ROUNDING = 1e-6


def prepare_import(calibration: Calibration, settings: Settings) -> Imported:
    """Return the calibration as a channel with these settings would store it, or raise Failure if it does not fit."""
    meaning = Meaning.of(settings)
    if not 0 < len(calibration.sensor.encode()) <= MAX_NAME_BYTES:
        raise _refusal(calibration, f"its name is empty or longer than {MAX_NAME_BYTES} bytes")
    if differences := Meaning(calibration.model, {"input.delay": calibration.delay}).differences(meaning):
        raise _refusal(calibration, "; ".join(differences))
    layout = _layout_under(settings.input, calibration)
    if layout.names != calibration.features:
        raise _refusal(calibration, f"it has the features {brief(calibration.features)}, which input.x does not give")
    if calibration.state is None:
        raise _refusal(calibration, "it has no state; use the output of `export`, not of `inspect`")
    imported = _as_records(calibration, layout, meaning)
    _check_is_consistent(calibration, imported)
    if not history_length(settings):
        imported.history = None
    return imported


def _refusal(calibration: Calibration, cause: str) -> Failure:
    return Failure(f"the calibration of {calibration.sensor[:MAX_NAME_BYTES]!r} cannot be imported: {cause}")


def _layout_under(fields: InputSettings, calibration: Calibration) -> Layout:
    """Return the layout that these settings would give to the events from which the calibration was learned."""
    if fields.features:
        return Layout("object", tuple(sorted(fields.features)))
    if calibration.x_shape == "number":
        return Layout("number", (str(fields.x),))
    if calibration.x_shape == "list":
        return Layout("list", list_names(str(fields.x), len(calibration.features)))
    return Layout("object", tuple(sorted(set(calibration.features))))


def _as_records(calibration: Calibration, layout: Layout, meaning: Meaning) -> Imported:
    """Put a calibration into the form in which it is stored, without checking it."""
    record = SensorRecord(
        layout,
        as_bytes(np.array(calibration.state)),
        calibration.serial,
        learned_until=_seconds(calibration.last_learned) if calibration.last_learned else None,
        family=calibration.family,
        site=calibration.site,
    )
    imported = Imported(meaning, record)
    imported.retracted = [(_seconds(start), _seconds(end)) for start, end in calibration.retracted]
    if meaning.has_services:
        times = sorted(set(map(_seconds, calibration.services)))[-MOST_SERVICES:]
        first_reading = _seconds(calibration.first_reading) if calibration.first_reading else None
        imported.services = ServiceRecord(times, first_reading)
    imported.activity = activity_of(calibration)
    if calibration.history:
        base = np.array(calibration.history.base)
        pairs = np.fromiter(chain.from_iterable(calibration.history.pairs), float)
        imported.history = HistoryRecord(as_bytes(base), as_bytes(pairs))
    return imported


def _seconds(time: datetime) -> float:
    """Return a time in seconds since 1970. One without a zone is in UTC, whatever the machine's zone is."""
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _check_is_consistent(calibration: Calibration, imported: Imported) -> None:
    """Refuse a calibration whose state is unsound, or does not give the history and coefficients shown beside it."""
    try:
        describer = Describer(imported.meaning)
        derived = describer.describe(calibration.sensor, imported, with_state=True)
    except (DamagedRecord, Unusable, OverflowError):
        raise _refusal(calibration, "its state does not fit its features and model") from None
    # The states are left out of the comparison, since reading one of an earlier format migrates it.
    if calibration.history and (not derived.history or derived.history.pairs != calibration.history.pairs):
        raise _refusal(calibration, "its history does not lead to its state")
    if derived.samples != calibration.samples:
        raise _refusal(calibration, "its recent readings do not fit its features and model")
    regression = describer.regression_for(imported.record.layout.names)
    expected = derived.coefficients
    if is_format_1(regression.kind, len(regression.terms), len(calibration.state or ())):
        expected = _format_1_coefficients(imported, regression)
    if not _are_same(calibration.coefficients or {}, expected or {}):
        cause = "its coefficients were edited and no longer match its state; use model.warm_start for that"
        raise _refusal(calibration, cause)


def _format_1_coefficients(imported: Imported, regression: Regression) -> dict[str, Coefficient] | None:
    """Return the coefficients as an export of format 1 shows them: the lasting calibration plus the correction."""
    terms = regression.features.columns
    state = read_state(b"", imported.record.state, regression)
    values = format_1_values(regression.kind, len(terms), state)
    if values is None:
        return None
    return {term: Coefficient(values[place], None) for place, term in enumerate(terms)}


def _are_same(shown: dict[str, Coefficient], expected: dict[str, Coefficient]) -> bool:
    """Say whether two sets of coefficients have the same terms and, apart from rounding, the same values."""
    if shown.keys() != expected.keys():
        return False
    return all(
        math.isclose(own.value or 0, expected[term].value or 0, rel_tol=_ROUNDING, abs_tol=_ROUNDING * (own.std or 0))
        for term, own in shown.items()
    )
