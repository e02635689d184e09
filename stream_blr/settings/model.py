"""The section `model`: which model calibrates a sensor, with which terms, and what it assumes before the first pair.

The limits on numbers are far wider than any use needs. They only keep squares and products within a float's range.
A setting that the chosen kind of model would ignore is refused.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stream_blr.settings.fields import Name, Section, in_seconds

Variance = Annotated[float, Field(ge=1e-100, le=1e100)]
Deviation = Annotated[float, Field(ge=1e-50, le=1e50)]


class FactoryCoefficient(Section):
    value: float = Field(ge=-1e50, le=1e50)
    std: Deviation


class FactoryCalibration(Section):
    """What is known of a sensor before its first pair. A term that is left out is unknown."""

    coefficients: dict[str, FactoryCoefficient] = {}
    noise_std: Deviation | None = None


class WarmStart(FactoryCalibration):
    """A calibration for all sensors, and what differs for single ones."""

    sensors: dict[str, FactoryCalibration] = {}


class DriftSettings(Section):
    """How far offset and gain may drift: the standard deviations of their change over the time `every`."""

    every: Annotated[float, Field(ge=1e-3, le=1e12), BeforeValidator(in_seconds)]  # seconds, or such as 365d
    offset: float = Field(0.0, ge=0, le=1e50)  # in the units of y
    gain: float = Field(0.0, ge=0, le=1e6)  # as a share


class ModelSettings(Section):
    kind: Literal["adaptive", "exact"] = "adaptive"
    intercept: bool = True
    degree: int = Field(1, ge=1, le=20)
    products: list[Annotated[list[Name], Field(min_length=2, max_length=8)]] = []
    prior_variance: Literal["auto"] | Variance = "auto"
    noise_variance: Literal["auto"] | Variance = "auto"
    forgetting: float = Field(1.0, gt=0, le=1)
    warm_start: WarmStart | None = None
    trust_reference: bool = False
    drift: DriftSettings | None = None
    fleet_prior: bool = False
    network: bool = False

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        if self.kind == "adaptive":
            for name in ("prior_variance", "noise_variance", "forgetting"):
                if getattr(self, name) != ModelSettings.model_fields[name].default:
                    raise ValueError(f"{name} applies only to `kind: exact`, and the kind is adaptive")
        if self.prior_variance != "auto" and self.noise_variance == "auto":
            raise ValueError("a number for prior_variance needs a number for noise_variance")
        return self

    @model_validator(mode="after")
    def _warm_start_has_a_noise(self) -> Self:
        if self.warm_start and self.noise_variance == "auto" and self.warm_start.noise_std is None:
            some_sensor_lacks_it = any(own.noise_std is None for own in self.warm_start.sensors.values())
            if self.warm_start.coefficients or some_sensor_lacks_it:
                raise ValueError("warm_start needs noise_std to give an interval from the first reading")
        return self
