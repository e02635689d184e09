"""Every setting, with its default and its limits."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from stream_blr.settings.fields import InputSettings, Name, ReferenceSettings, Section, as_list
from stream_blr.settings.kafka import KafkaSettings, comma_separated

Variance = Annotated[float, Field(ge=1e-100, le=1e100)]
Deviation = Annotated[float, Field(ge=1e-50, le=1e50)]
Hazard = Literal["input_gap", "new_input", "lost_state", "damaged_state", "changed_settings"]


class FactoryCoefficient(Section):
    value: float = Field(ge=-1e50, le=1e50)
    std: Deviation


class FactoryCalibration(Section):
    coefficients: dict[str, FactoryCoefficient] = {}
    noise_std: Deviation | None = None


class WarmStart(FactoryCalibration):
    """A calibration for all sensors, and what differs for single ones."""

    sensors: dict[str, FactoryCalibration] = {}


def in_seconds(value: Any) -> Any:
    """Reads a duration such as 365d, and leaves anything else as it is."""
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhdw]?)\s*", value)):
        return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[match[2]]
    return value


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


class OutputSettings(Section):
    coverage: float = Field(0.95, ge=0.01, le=0.999999)


class CheckpointSettings(Section):
    interval_seconds: float = Field(0.2, gt=0, le=3600)
    max_state_bytes: int = Field(2**30, ge=1)


class MetricsSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(9108, ge=0, le=65535)
    max_sensors: int = Field(200, ge=0)
    pinned_sensors: Annotated[list[str], BeforeValidator(as_list)] = []


class LogSettings(Section):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class RecoverySettings(Section):
    accept: Annotated[list[Hazard], BeforeValidator(comma_separated)] = []


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        env_prefix="STREAM_BLR_",
        env_nested_delimiter="__",
    )

    kafka: KafkaSettings = KafkaSettings()
    input: InputSettings = InputSettings()
    reference: ReferenceSettings | None = None
    model: ModelSettings = ModelSettings()
    output: OutputSettings = OutputSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
    log: LogSettings = LogSettings()
    recovery: RecoverySettings = RecoverySettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load_settings` reads the file and the environment, so that building a Settings does no I/O.
        return (init_settings,)

    @model_validator(mode="after")
    def _topics_are_distinct(self) -> Self:
        own = [self.kafka.own_topic(role) for role in ("state", "rejected", "control", "routed")]
        topics = [self.kafka.input_topic, self.kafka.output_topic, *own]
        if self.reference and self.reference.topic:
            topics.append(self.reference.topic)
            if self.input.repartition is False:
                raise ValueError("reference.topic re-keys the readings, so input.repartition cannot be false")
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic!r} is named for two purposes")
        return self
