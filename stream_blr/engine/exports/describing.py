"""Turns stored records into calibrations that people can read, without restoring an engine.

A record is read under the settings that it was learned with, which are stored beside it. So calibrations can be shown
and exported whatever the present settings are. A damaged calibration is reported, and does not hide the others.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from stream_blr.engine.exports.activity import plateaus_of, samples_of
from stream_blr.engine.exports.shape import Calibration, Coefficient, ExportedHistory
from stream_blr.engine.models import Regression, regressions_for
from stream_blr.engine.state.history import TIME, History, read_pairs
from stream_blr.engine.state.keys import MEANING_KEY, key_for, parse_key, split_channels
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.recent_pairs import learn_recent_pairs, pairs_after
from stream_blr.engine.state.record_types import (
    ActivityRecord,
    HistoryRecord,
    Imported,
    PairRecord,
    Retracted,
    SensorRecord,
)
from stream_blr.engine.state.services import ServiceRecord
from stream_blr.engine.state.stored_numbers import read_state
from stream_blr.formats.times import to_datetime
from stream_blr.model.contract import Coefficients, Floats
from stream_blr.records import DamagedRecord, unpack
from stream_blr.settings.model import ModelSettings

Content = TypeVar("Content")

# A regression is built for some coverage, but a description holds no interval.
_ANY_COVERAGE = 0.95


def stored_calibrations(
    records: Mapping[bytes, bytes], only: str | None, with_state: bool
) -> Iterator[Calibration | DamagedRecord]:
    """Describe one partition's calibrations in every channel, or `only` those of one sensor.

    A damaged one is yielded as its error. `with_state` adds what an import needs.
    """
    for channel, own_records in split_channels(dict(records)).items():
        for found in _describe_channel(own_records, only, with_state):
            if isinstance(found, Calibration):
                found.channel = channel
            yield found


def has_state_behind(records: Mapping[bytes, bytes]) -> bool:
    """Say whether any stored calibration has yet to take in revisions, which restoring it makes it do."""
    for own_records in split_channels(dict(records)).values():
        for key, record in own_records.items():
            if key.startswith(b"history:"):
                with suppress(DamagedRecord):
                    if unpack(key, record, HistoryRecord).is_behind:
                        return True
    return False


class Describer:
    """Describes calibrations that were learned with the given settings."""

    def __init__(self, meaning: Meaning) -> None:
        self._model, self._delay = meaning.model, meaning.source.get("input.delay", {})
        model = ModelSettings(**meaning.model_section)
        self.regression_for = regressions_for(model, _ANY_COVERAGE, meaning.has_services)

    def describe(self, sensor: str, stored: Imported, with_state: bool) -> Calibration:
        """Describe one sensor's records. Raise DamagedRecord if their numbers do not fit the model."""
        record = stored.record
        regression = self.regression_for(record.layout.names)
        terms = regression.features.columns
        state = read_state(key_for("sensor", sensor), record.state, regression)
        if stored.activity and (pairs := pairs_after(zlib.crc32(record.state), stored.activity)):
            (state,) = learn_recent_pairs(key_for("watch", sensor), state[None], [pairs], regression)
        plateaus = plateaus_of(sensor, stored.activity, regression)
        vitals = regression.model.vitals(state[None])
        fit = regression.model.coefficients(state)
        last_pair_time = _finite(vitals.last_pair_time[0])
        calibration = Calibration(
            sensor=sensor,
            model=self._model,
            x_shape=record.layout.shape,
            features=record.layout.names,
            serial=record.serial,
            n=int(vitals.pairs[0]),
            coefficients=_coefficients_by_term(terms, fit) if fit else None,
            noise_std=_finite(fit.noise_std) if fit else None,
            last_learned=None if last_pair_time is None else to_datetime(last_pair_time),
            recent_coverage=_finite(vitals.recent_coverage[0]),
            recent_rmse=_finite(vitals.recent_rmse[0]),
            delay=self._delay,
            family=record.family,
            site=record.site,
            retracted=[(to_datetime(start), to_datetime(end)) for start, end in stored.retracted],
        )
        if services := stored.services:
            calibration.services = list(map(to_datetime, services.times))
            if services.first_reading is not None:
                calibration.first_reading = to_datetime(services.first_reading)
        if fit and fit.correction is not None:
            calibration.correction = dict(zip(terms, map(_finite, fit.correction), strict=True))
        if with_state:
            calibration.state = state.tolist()
            calibration.plateaus = plateaus
            calibration.samples = samples_of(sensor, stored.activity, regression)
            if stored.history:
                calibration.history = _exported_history(sensor, stored.history, regression, state)
        return calibration


def _finite(number: float) -> float | None:
    """Return the number, or None in place of NaN and infinity, which JSON lacks."""
    return float(number) if math.isfinite(number) else None


def _coefficients_by_term(terms: tuple[str, ...], fit: Coefficients) -> dict[str, Coefficient]:
    return {
        term: Coefficient(_finite(value), _finite(std))
        for term, value, std in zip(terms, fit.values, fit.stds, strict=True)
    }


def _exported_history(
    sensor: str, record: HistoryRecord, regression: Regression, state: Floats
) -> ExportedHistory | None:
    """Return a history in an export's form, or None if it lacks some of the pairs that lead to the state."""
    key = key_for("history", sensor)
    base = read_state(key, record.base, regression)
    history = History(base, read_pairs(key, record.pairs, len(regression.features.columns)))
    if not history.leads_to(state, regression.model):
        return None
    return ExportedHistory(history.base.tolist(), history.pairs()[:, TIME:].tolist())


def _describe_channel(
    records: Mapping[bytes, bytes], only: str | None, with_state: bool
) -> Iterator[Calibration | DamagedRecord]:
    """Do the work of `stored_calibrations` for one channel, whose keys have lost their prefix."""
    keys = [key for key in records if key.startswith(b"sensor:")]
    if only is not None:
        keys = [key for key in keys if key == key_for("sensor", only)]
    if not keys:
        return
    meaning = unpack(MEANING_KEY, records.get(MEANING_KEY, b""), Meaning)
    describer = Describer(meaning)
    pair_numbers = _pair_numbers(records) if with_state else {}
    for key in keys:
        sensor = key.removeprefix(b"sensor:").decode(errors="replace")
        try:
            stored = Imported(meaning, unpack(key, records[key], SensorRecord))
            stored.activity = _read(records, key_for("watch", sensor), ActivityRecord)
            stored.services = _read(records, key_for("service", sensor), ServiceRecord)
            if retracted := _read(records, key_for("retracted", sensor), Retracted):
                stored.retracted = retracted.spans
            if with_state:
                stored.history = _read_history(records, sensor, pair_numbers.get(sensor, []))
            yield describer.describe(sensor, stored, with_state)
        except DamagedRecord as damage:
            yield damage


def _read(records: Mapping[bytes, bytes], key: bytes, content: type[Content]) -> Content | None:
    """Unpack a record, or return None if there is none under this key."""
    return unpack(key, records[key], content) if key in records else None


def _pair_numbers(records: Mapping[bytes, bytes]) -> dict[str, list[int]]:
    """List the numbers of each sensor's stored pairs. A pair whose key is damaged is passed over."""
    numbers = defaultdict[str, list[int]](list)
    for key in records:
        if key.startswith(b"pair:"):
            with suppress(DamagedRecord):
                parsed = parse_key(key)
                numbers[parsed.sensor].append(parsed.number)
    return numbers


def _read_history(records: Mapping[bytes, bytes], sensor: str, pair_numbers: list[int]) -> HistoryRecord | None:
    """Gather a sensor's history and the records of its pairs into one record, or return None if it has none."""
    history = _read(records, key_for("history", sensor), HistoryRecord)
    if history is None:
        return None
    pairs = (_read(records, key_for("pair", sensor, number), PairRecord) for number in sorted(pair_numbers))
    return HistoryRecord(history.base, b"".join(pair.numbers for pair in pairs if pair))
