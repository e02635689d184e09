"""Calibrations as people and other deployments read them: for `inspect`, `export` and `import`."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from stream_blr.engine.blueprint import blueprints_for
from stream_blr.engine.fleet import as_bytes, read_state, read_watch
from stream_blr.engine.stored import MEANING_KEY, SENSOR_PREFIX, Imported, Meaning, SensorRecord, Watch, key_for
from stream_blr.errors import Failure, Unusable
from stream_blr.events.readings import Layout, list_names
from stream_blr.events.rejections import brief
from stream_blr.events.values import MAX_NAME_BYTES
from stream_blr.formats.times import to_datetime
from stream_blr.model.migration import format_1_values
from stream_blr.model.watch import RESTS
from stream_blr.records import DamagedRecord, EarlierInput, unpack
from stream_blr.settings.fields import InputSettings
from stream_blr.settings.schema import ModelSettings, Settings


class Coefficient(Struct):
    value: float | None
    std: float | None


class Calibration(Struct, omit_defaults=True):
    sensor: str
    model: dict[str, Any]
    x_shape: Literal["number", "list", "object"]
    features: tuple[str, ...]
    serial: str | None
    n: int
    coefficients: dict[str, Coefficient] | None  # the lasting calibration
    noise_std: float | None
    last_learned: datetime | None
    recent_coverage: float | None
    recent_rmse: float | None
    correction: dict[str, float | None] | None = None  # what the latest pairs add to each, and which fades
    # Only `inspect` knows the present, and only `export` carries the state, from which the rest is derived.
    reference_age_seconds: float | None = None
    state: list[float] | None = None
    rests: list[float] | None = None  # where pairs have shown that x may stand still


class Export(Struct, omit_defaults=True):
    format: int
    calibrations: list[Calibration]
    input: EarlierInput | None = None


def _known(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


class Describer:
    """Reads states under the settings that they were learned with, whatever the present ones are."""

    def __init__(self, model: dict[str, Any]) -> None:
        self._model = model
        self._blueprint = blueprints_for(ModelSettings(**model), 0.95)

    def describe(self, sensor: str, record: SensorRecord, watch: Watch | None, with_state: bool) -> Calibration:
        blueprint = self._blueprint(record.layout.names)
        state = read_state(key_for("sensor", sensor), record.state, blueprint)
        rests = read_watch(key_for("watch", sensor), watch, blueprint)[RESTS:].tolist() if watch else []
        vitals, fit = blueprint.model.vitals(state[None]), blueprint.model.coefficients(state)
        last_time = _known(vitals.last_pair_time[0])
        columns, named, correction = blueprint.features.columns, None, None
        if fit:
            named = dict(zip(columns, map(Coefficient, map(_known, fit.values), map(_known, fit.stds)), strict=True))
        if fit and fit.correction is not None:
            correction = dict(zip(columns, map(_known, fit.correction), strict=True))
        return Calibration(
            sensor=sensor,
            model=self._model,
            x_shape=record.layout.shape,
            features=record.layout.names,
            serial=record.serial,
            n=int(vitals.pairs[0]),
            coefficients=named,
            noise_std=_known(fit.noise_std) if fit else None,
            last_learned=None if last_time is None else to_datetime(last_time),
            recent_coverage=_known(vitals.recent_coverage[0]),
            recent_rmse=_known(vitals.recent_rmse[0]),
            correction=correction,
            state=state.tolist() if with_state else None,
            rests=rests if with_state and any(rests) else None,
        )

    def format_1_coefficients(self, record: SensorRecord) -> dict[str, Coefficient] | None:
        """What format 1 showed beside a row: the lasting calibration and the correction as one."""
        blueprint = self._blueprint(record.layout.names)
        columns, state = blueprint.features.columns, read_state(b"", record.state, blueprint)
        values = format_1_values(blueprint.kind, len(columns), self._model["intercept"], state)
        return None if values is None else {name: Coefficient(values[at], None) for at, name in enumerate(columns)}


def stored_calibrations(
    records: Mapping[bytes, bytes], only: str | None, with_state: bool
) -> Iterator[Calibration | DamagedRecord]:
    """One partition's calibrations. A damaged one does not hide the others."""
    keys = [
        key for key in records if key.startswith(SENSOR_PREFIX) and (only is None or key == key_for("sensor", only))
    ]
    if not keys:
        return
    describer = Describer(unpack(MEANING_KEY, records.get(MEANING_KEY, b""), Meaning).model)
    for key in keys:
        try:
            sensor = key.removeprefix(SENSOR_PREFIX).decode(errors="replace")
            watch_key = key_for("watch", sensor)
            watch = unpack(watch_key, records[watch_key], Watch) if watch_key in records else None
            yield describer.describe(sensor, unpack(key, records[key], SensorRecord), watch, with_state)
        except DamagedRecord as damage:
            yield damage


def add_ages(calibrations: list[Calibration], now: datetime) -> None:
    for each in calibrations:
        each.reference_age_seconds = (now - each.last_learned).total_seconds() if each.last_learned else None


def prepare_import(calibration: Calibration, settings: Settings) -> Imported:
    """Checks a calibration against the deployment that is to take it."""
    sensor, meaning = calibration.sensor, Meaning.of(settings)

    def refuse(cause: str) -> Failure:
        return Failure(f"the calibration of {sensor[:MAX_NAME_BYTES]!r} cannot be imported: {cause}")

    if not 0 < len(sensor.encode()) <= MAX_NAME_BYTES:
        raise refuse(f"its name is empty or longer than {MAX_NAME_BYTES} bytes")
    if differences := Meaning(calibration.model, {}).differences(meaning):
        raise refuse("; ".join(differences))
    if (layout := _layout_under(settings.input, calibration)) is None:
        raise refuse(f"it has the features {brief(calibration.features)}, which input.x does not give")
    if calibration.state is None:
        raise refuse("it has no state; use the output of `export`, not of `inspect`")
    record = SensorRecord(layout, as_bytes(np.array(calibration.state)), calibration.serial)
    watch = Watch(as_bytes(np.array([0.0] * RESTS + calibration.rests))) if calibration.rests else None
    try:
        derived = (describer := Describer(meaning.model)).describe(sensor, record, watch, with_state=True)
    except (DamagedRecord, Unusable, OverflowError):
        raise refuse("its state does not fit its features and model") from None
    is_migrated = len(derived.state or ()) != len(calibration.state)
    expected = describer.format_1_coefficients(record) if is_migrated else derived.coefficients
    if not _are_same(calibration.coefficients or {}, expected or {}):
        raise refuse("its coefficients were edited and no longer match its state; use model.warm_start for that")
    record.learned_until = calibration.last_learned.timestamp() if calibration.last_learned else None
    return Imported(meaning, record, watch)


def _layout_under(fields: InputSettings, calibration: Calibration) -> Layout | None:
    """The layout that events with the calibration's features have under these settings, if they can."""
    shape, names = calibration.x_shape, tuple(sorted(set(calibration.features)))
    if fields.features:
        shape, names = "object", tuple(sorted(fields.features))
    elif shape != "object":
        names = (str(fields.x),) if shape == "number" else list_names(str(fields.x), len(calibration.features))
    return Layout(shape, names) if names == calibration.features else None


def _are_same(one: dict[str, Coefficient], other: dict[str, Coefficient]) -> bool:
    return one.keys() == other.keys() and all(
        # Another machine may round the last digits differently.
        math.isclose(c.value or 0, other[name].value or 0, rel_tol=1e-6, abs_tol=1e-6 * (c.std or 0))
        for name, c in one.items()
    )
