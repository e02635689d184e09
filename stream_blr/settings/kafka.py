"""The settings that say how Kafka is reached, and which topics are used."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from stream_blr.settings.fields import Section, TopicName


def comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


class KafkaSettings(Section):
    bootstrap_servers: Annotated[
        list[Annotated[str, Field(pattern=r"^(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?$")]],
        Field(min_length=1),
        BeforeValidator(comma_separated),
    ] = ["localhost:9092"]
    group_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "stream-blr"
    input_topic: TopicName = "sensor-events"
    output_topic: TopicName = "sensor-predictions"
    periods_topic: TopicName | None = None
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
    whole_batches: bool = True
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

    def own_topic(self, role: Literal["state", "rejected", "control", "routed", "periods"]) -> str:
        return (role == "periods" and self.periods_topic) or f"{self.group_id}-{role}"
