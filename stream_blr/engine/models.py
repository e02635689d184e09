"""From settings and a set of features to the model that calibrates them."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from stream_blr.errors import Unusable, UsageError
from stream_blr.events.flags import Mark
from stream_blr.events.readings import Readings, Steps, list_names
from stream_blr.events.rejections import brief
from stream_blr.model.contract import Coefficients, Drift, Floats, Model
from stream_blr.model.features import FeatureMap
from stream_blr.model.limits import MAX_FEATURES
from stream_blr.settings.model import FactoryCalibration, ModelSettings
from stream_blr.settings.schema import Settings

# The terms that `input.mode.serviced` adds. The start of a sensor's first cycle is not known, so its days count from
# the first reading. The second term is 1 in that cycle and 0 afterwards, and takes up the fouling from before.
SERVICE_TERMS = "days_since_service", "first_cycle"

_Rate = Annotated[float, Meta(ge=0, le=1e50)]


class LearningRules(Struct, array_like=True, frozen=True, gc=False):
    """The settings that affect what a pair does to a state, and that may change from one run to the next."""

    coverage: Annotated[float, Meta(ge=0.01, le=0.999999)]
    trust_reference: bool
    forgetting: Annotated[float, Meta(gt=0, le=1)]
    drift: tuple[Annotated[float, Meta(ge=1e-3, le=1e12)], _Rate, _Rate] | None  # as the fields of `Drift`


class Regression:
    """How sensors with one set of features are calibrated: the terms, the model, and the state that each starts from.

    It holds no sensor's state. Making one raises Unusable if the settings cannot apply to these features.
    """

    def __init__(
        self, names: tuple[str, ...], settings: ModelSettings, coverage: float, has_services: bool = False
    ) -> None:
        own_terms = SERVICE_TERMS if has_services else ()
        if taken := set(own_terms).intersection(names):
            raise Unusable("unknown_feature", f"input.mode.serviced adds the term {min(taken)!r}: rename that feature")
        try:
            self.features = FeatureMap(
                names,
                intercept=settings.intercept,
                degree=settings.degree,
                products=settings.products,
                linear=own_terms,
            )
        except ValueError as error:
            raise Unusable("unknown_feature", f"model.products does not fit the features: {error}") from None
        self.terms = self.features.columns
        count, most = len(self.terms) - settings.intercept, MAX_FEATURES[settings.kind]
        if count > most:
            message = f"x expands to {count} features, and the {settings.kind} model takes {most}"
            raise Unusable("too_many_features", message)
        self.kind = settings.kind
        self._settings, self._has_services = settings, has_services
        self._feature_count, self._warm_start = len(names), settings.warm_start
        drift = (settings.drift.every, settings.drift.offset, settings.drift.gain) if settings.drift else None
        self.rules = LearningRules(coverage, settings.trust_reference, settings.forgetting, drift)
        self.model = self.model_under(self.rules)

    def model_under(self, rules: LearningRules) -> Model:
        """Return the model as it is with these rules, which may be those of an earlier run."""
        settings = self._settings
        return _model(
            settings.kind,
            len(self.terms),
            settings.intercept,
            rules.coverage,
            rules.trust_reference,
            rules.drift and Drift(*rules.drift),
            rules.forgetting,
            None if settings.prior_variance == "auto" else settings.prior_variance,
            None if settings.noise_variance == "auto" else settings.noise_variance,
            # The days fall to zero at each service, which must not pass for a change of their unit.
            self.features.columns_with(SERVICE_TERMS if self._has_services else ()),
        )

    def design(self, steps: Steps) -> Floats:
        """Return the value of each term at each step."""
        if steps.is_mean:
            return steps.x[:, : len(self.terms)]
        x = steps.x[:, : self._feature_count]
        if self._has_services:
            assert isinstance(steps, Readings)
            x = np.column_stack([x, steps.days_since_service, steps.flagged(Mark.FIRST_CYCLE)])
        return self.features.expand(x)

    def initial_state(self, sensor: str | None) -> Floats:
        """Return the state from before any pair: blank, or from `model.warm_start`, which may single out the sensor."""
        if self._warm_start is None:
            return self.model.initial_state()
        own = self._warm_start.sensors.get(sensor or "", FactoryCalibration())
        given = self._warm_start.coefficients | own.coefficients
        if not given:
            return self.model.initial_state()
        values, stds = np.full((2, len(self.terms)), math.nan)
        for name, coefficient in given.items():
            if name not in self.terms:
                message = f"model.warm_start names {name!r}, which is not among {brief(self.terms)}"
                raise Unusable("unknown_feature", message)
            term = self.terms.index(name)
            values[term], stds[term] = coefficient.value, coefficient.std
        noise_std = own.noise_std or self._warm_start.noise_std or math.nan
        return self.model.initial_state(Coefficients(values, stds, noise_std))


Regressions = Callable[[tuple[str, ...]], Regression]


def regressions_for(settings: ModelSettings, coverage: float, has_services: bool) -> Regressions:
    """Return a function that gives the regression for a set of features, and remembers the latest ones."""
    return lru_cache(64)(lambda names: Regression(names, settings, coverage, has_services))


def regressions_under(settings: Settings) -> Regressions:
    """Do what `regressions_for` does, for one channel's settings."""
    return regressions_for(settings.model, settings.output.coverage, settings.input.has_services)


def widest_model(settings: ModelSettings) -> tuple[int, int]:
    """Return the count of terms, and the length of a state, of the largest model that these settings allow."""
    plain = ModelSettings(kind=settings.kind, intercept=settings.intercept)
    regression = Regression(list_names("x", MAX_FEATURES[settings.kind]), plain, coverage=0.95)
    return len(regression.terms), regression.model.width


@lru_cache(64)
def _model(
    kind: str,
    terms: int,
    intercept: bool,
    coverage: float,
    trust_reference: bool,
    drift: Drift | None,
    forgetting: float,
    prior_variance: float | None,
    noise_variance: float | None,
    fixed_units: tuple[int, ...],
) -> Model:
    # Each kind is imported only when it is needed, since loading its kernels takes a noticeable time.
    if kind == "adaptive":
        from stream_blr.model.adaptive import AdaptiveModel

        return AdaptiveModel(
            terms,
            intercept=intercept,
            coverage=coverage,
            trust_reference=trust_reference,
            drift=drift,
            fixed_units=fixed_units,
        )
    from stream_blr.model.exact import ExactModel

    return ExactModel(
        terms,
        intercept=intercept,
        coverage=coverage,
        prior_variance=prior_variance,
        noise_variance=noise_variance,
        forgetting=forgetting,
        drift=drift,
    )


def check_model_settings(settings: Settings) -> None:
    """Stop if the model's settings do not fit the features that the settings name, before any event is blamed."""
    for channel, own in settings.by_channel().items():
        if (features := own.input.features) is None:
            continue
        sensors_with_own_start = own.model.warm_start.sensors if own.model.warm_start else ()
        try:
            regression = regressions_under(own)(tuple(sorted(features)))
            for sensor in (None, *sensors_with_own_start):
                regression.initial_state(sensor)
        except Unusable as problem:
            raise UsageError(f"channels.{channel}: {problem}" if channel else str(problem)) from None


def load_kernels_for(settings: Settings) -> None:
    """Compile or load the kernels that these settings need, and no others, since each takes a while."""
    from stream_blr.model.compiling import compile_kernels

    needed = {"clock", "recent"}
    for own in settings.by_channel().values():
        uses = {
            "fleet_prior": own.model.fleet_prior,
            "equations": own.output.audit,
            "periods": own.output.periods or own.reference,
            "network": own.model.network,
            "tags": own.input.long,
            "delays": own.input.delay,
        }
        needed |= {own.model.kind, *(part for part, is_used in uses.items() if is_used)}
    compile_kernels(*needed)
