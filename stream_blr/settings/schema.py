"""Every setting, with its default and its limits."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from stream_blr.settings.fields import InputSettings, Name, ReferenceSettings, Section, TopicName, as_list

Variance = Annotated[float, Field(ge=1e-100, le=1e100)]
Deviation = Annotated[float, Field(ge=1e-50, le=1e50)]
Hazard = Literal["input_gap", "new_input", "lost_state", "damaged_state", "changed_settings"]


def _comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


class KafkaSettings(Section):
    bootstrap_servers: Annotated[
        list[Annotated[str, Field(pattern=r"^(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?$")]],
        Field(min_length=1),
        BeforeValidator(_comma_separated),
    ] = ["localhost:9092"]
    group_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "stream-blr"
    input_topic: TopicName = "sensor-events"
    output_topic: TopicName = "sensor-predictions"
    start_from: Literal["earliest", "latest"] = "earliest"
    session_timeout_seconds: float = Field(15, ge=1, le=300)
    transaction_timeout_seconds: float = Field(10, ge=1, le=900)
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    ssl_cafile: Path | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_password: SecretStr | None = None
    ssl_password_file: Path | None = None
    client_options: dict[str, Any] = Field({}, repr=False)

    @model_validator(mode="after")
    def _security_is_complete(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        for layer in ("sasl", "ssl"):
            if layer.upper() not in self.security_protocol:
                for name in sorted(name for name in given if name.startswith(layer)):
                    raise ValueError(f"{name} has no effect unless security_protocol includes {layer.upper()}")
            if {f"{layer}_password", f"{layer}_password_file"} <= given:
                raise ValueError(f"set {layer}_password or {layer}_password_file, not both")
        has_password = self.sasl_password or self.sasl_password_file
        if "SASL" in self.security_protocol and not (self.sasl_mechanism and self.sasl_username and has_password):
            raise ValueError("SASL needs sasl_mechanism, sasl_username, and sasl_password or sasl_password_file")
        return self

    def own_topic(self, role: Literal["state", "rejected", "control", "routed"]) -> str:
        return f"{self.group_id}-{role}"


class FactoryCoefficient(Section):
    value: float = Field(ge=-1e50, le=1e50)
    std: Deviation


class FactoryCalibration(Section):
    coefficients: dict[str, FactoryCoefficient] = {}
    noise_std: Deviation | None = None


class WarmStart(FactoryCalibration):
    """A calibration for all sensors, and what differs for single ones."""

    sensors: dict[str, FactoryCalibration] = {}


class ModelSettings(Section):
    kind: Literal["adaptive", "exact"] = "adaptive"
    intercept: bool = True
    degree: int = Field(1, ge=1, le=20)
    products: list[Annotated[list[Name], Field(min_length=2, max_length=8)]] = []
    prior_variance: Literal["auto"] | Variance = "auto"
    noise_variance: Literal["auto"] | Variance = "auto"
    forgetting: float = Field(1.0, gt=0, le=1)
    warm_start: WarmStart | None = None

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
    accept: Annotated[list[Hazard], BeforeValidator(_comma_separated)] = []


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
