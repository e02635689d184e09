"""The settings that say what a model assumes."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stream_blr.settings.fields import Name, Section, in_seconds

Variance = Annotated[float, Field(ge=1e-100, le=1e100)]
Deviation = Annotated[float, Field(ge=1e-50, le=1e50)]


class FactoryCoefficient(Section):
    value: float = Field(ge=-1e50, le=1e50)
    std: Deviation


class FactoryCalibration(Section):
    coefficients: dict[str, FactoryCoefficient] = {}
    noise_std: Deviation | None = None


class WarmStart(FactoryCalibration):
    """A calibration for all sensors, and what differs for single ones."""

    sensors: dict[str, FactoryCalibration] = {}


class DriftSettings(Section):
    """Standard deviations of the change over `every`, which is in seconds or such as `365d`."""

    every: Annotated[float, Field(ge=1e-3, le=1e12), BeforeValidator(in_seconds)]
    offset: float = Field(0.0, ge=0, le=1e50)
    gain: float = Field(0.0, ge=0, le=1e6)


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

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        if self.kind == "adaptive":
            for name in ("prior_variance", "noise_variance", "forgetting"):
                if getattr(self, name) != ModelSettings.model_fields[name].default:
                    raise ValueError(f"{name} applies only to `kind: exact`, and the kind is adaptive")
        if self.prior_variance != "auto" and self.noise_variance == "auto":
            raise ValueError("a number for prior_variance needs a number for noise_variance")
        if self.warm_start and self.noise_variance == "auto" and self.warm_start.noise_std is None:
            own = self.warm_start.sensors.values()
            if self.warm_start.coefficients or any(sensor.noise_std is None for sensor in own):
                raise ValueError("warm_start needs noise_std to give an interval from the first reading")
        return self
