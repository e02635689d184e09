"""From settings to models."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from stream_blr.errors import Unusable, UsageError
from stream_blr.events.readings import PERIOD, Readings
from stream_blr.events.rejections import brief
from stream_blr.model.contract import Coefficients, Drift, Floats, Model
from stream_blr.model.features import FeatureMap
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.settings.model import FactoryCalibration, ModelSettings
from stream_blr.settings.schema import Settings


class Blueprint:
    """The model for one set of features."""

    def __init__(self, names: tuple[str, ...], settings: ModelSettings, coverage: float) -> None:
        try:
            self.features = FeatureMap(
                names, intercept=settings.intercept, degree=settings.degree, products=settings.products
            )
        except ValueError as error:
            raise Unusable("unknown_feature", f"model.products does not fit the features: {error}") from None
        columns = len(self.features.columns)
        if (count := columns - settings.intercept) > (most := MAX_FEATURES[settings.kind]):
            message = f"x expands to {count} features, and the {settings.kind} model takes {most}"
            raise Unusable("too_many_features", message)
        self._feature_count, self._warm_start = len(names), settings.warm_start
        known = (None if value == "auto" else value for value in (settings.prior_variance, settings.noise_variance))
        drift = Drift(**settings.drift.model_dump()) if settings.drift else None
        self.kind, trust = settings.kind, settings.trust_reference
        self.model = _model(self.kind, columns, settings.intercept, coverage, trust, drift, settings.forgetting, *known)

    def design(self, steps: Readings) -> Floats:
        design, is_period = self.features.expand(steps.x[:, : self._feature_count]), steps.kind == PERIOD
        if is_period.any():
            design[is_period] = steps.x[is_period, : design.shape[1]]
        return design

    def has_own_start(self, sensor: str) -> bool:
        return self._warm_start is not None and sensor in self._warm_start.sensors

    def initial_state(self, sensor: str | None) -> Floats:
        if self._warm_start is None:
            return self.model.initial_state()
        own = self._warm_start.sensors.get(sensor or "", FactoryCalibration())
        given = self._warm_start.coefficients | own.coefficients
        if not given:
            return self.model.initial_state()
        values, stds = np.full((2, len(self.features.columns)), math.nan)
        for name, coefficient in given.items():
            if name not in self.features.columns:
                message = f"model.warm_start names {name!r}, which is not among {brief(self.features.columns)}"
                raise Unusable("unknown_feature", message)
            column = self.features.columns.index(name)
            values[column], stds[column] = coefficient.value, coefficient.std
        noise_std = own.noise_std or self._warm_start.noise_std or math.nan
        return self.model.initial_state(Coefficients(values, stds, noise_std))


def blueprints_for(settings: ModelSettings, coverage: float) -> Callable[[tuple[str, ...]], Blueprint]:
    return lru_cache(64)(lambda names: Blueprint(names, settings, coverage))


@lru_cache(64)
def _model(
    kind: str,
    columns: int,
    intercept: bool,
    coverage: float,
    trust: bool,
    drift: Drift | None,
    forgetting: float,
    prior: float | None,
    noise: float | None,
) -> Model:
    # Each kind loads its own kernels, which takes a noticeable time.
    if kind == "adaptive":
        from stream_blr.model.adaptive import AdaptiveModel

        return AdaptiveModel(columns, intercept=intercept, coverage=coverage, trust_reference=trust, drift=drift)
    from stream_blr.model.exact import ExactModel

    return ExactModel(
        columns,
        intercept=intercept,
        coverage=coverage,
        prior_variance=prior,
        noise_variance=noise,
        forgetting=forgetting,
        drift=drift,
    )


def check_model_settings(settings: Settings) -> None:
    """Where the settings name the features, a mismatch is a wrong setting rather than a bad event."""
    for channel, own in settings.by_channel().items():
        if (features := own.input.features) is None:
            continue
        try:
            blueprint = Blueprint(tuple(sorted(features)), own.model, own.output.coverage)
            for sensor in (None, *(own.model.warm_start.sensors if own.model.warm_start else ())):
                blueprint.initial_state(sensor)
        except Unusable as problem:
            raise UsageError(f"channels.{channel}: {problem}" if channel else str(problem)) from None


def load_kernels_for(settings: Settings) -> None:
    """Only those that the settings need, since each takes a while to compile."""
    from stream_blr.model.compiling import compile_kernels

    compile_kernels(
        *{own.model.kind for own in settings.by_channel().values()}, *["means"] * bool(settings.output.periods)
    )
