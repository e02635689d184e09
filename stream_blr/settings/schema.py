"""`Settings`, which holds every section, and the small sections with their defaults and limits.

Building a `Settings` only validates: it reads neither a file nor the environment, which `loading.py` does. A rule that
ties several sections together is checked here. docs/settings.md explains each setting, and a test keeps it complete.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from stream_blr.outputs.table import enabled_outputs
from stream_blr.settings.channels import ChannelSettings, Limits, Thresholds, Tolerance, check_names, with_inherited
from stream_blr.settings.fields import InputSettings, ReferenceSettings, Section, Zone, as_list, in_seconds
from stream_blr.settings.kafka import KafkaSettings, RegistrySettings, comma_separated
from stream_blr.settings.model import ModelSettings

# The causes of a protective stop, which `recovery.accept` can let pass.
Hazard = Literal["input_gap", "new_input", "lost_state", "damaged_state", "changed_settings"]

_DAY = 86400
# One reading may be held through so many periods, each of which is then published or paired.
MOST_HELD_PERIODS = 25_000


def _lines_up_with_days(seconds: Any) -> bool:
    """Say whether this is a whole number of seconds that divides a day, or is whole days up to a year."""
    if not (isinstance(seconds, float) and seconds.is_integer() and 0 < seconds <= 366 * _DAY):
        return False
    return _DAY % seconds == 0 or seconds % _DAY == 0


def _calendar_periods(names: list[str]) -> list[str]:
    """Refuse a period that does not line up with days, and two names for the same length."""
    lengths = list(map(in_seconds, names))
    if not all(map(_lines_up_with_days, lengths)):
        raise ValueError("must be durations such as 15m, 1h or 1d, which divide a day or are up to 366 whole days")
    if len(set(lengths)) < len(lengths):
        raise ValueError("must not name a period twice")
    return names


class OutputSettings(Section):
    coverage: float = Field(0.95, ge=0.01, le=0.999999)
    periods: Annotated[list[str], BeforeValidator(as_list), AfterValidator(_calendar_periods)] = []
    timezone: Zone = "UTC"
    bounds: Limits | None = None
    tolerance: Tolerance | None = None
    thresholds: Thresholds = []
    audit: bool = False
    format: Literal["json", "avro"] = "json"

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds as numbers, with infinity for a side that is open."""
        lowest, highest = self.bounds or (None, None)
        if lowest is None:
            lowest = -math.inf
        if highest is None:
            highest = math.inf
        return lowest, highest


class HistorySettings(Section):
    pairs: int = Field(0, ge=0, le=10**7)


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
    """All the settings of a deployment."""

    model_config = SettingsConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        env_prefix="STREAM_BLR_",
        env_nested_delimiter="__",
    )

    kafka: KafkaSettings = KafkaSettings()
    schema_registry: RegistrySettings = RegistrySettings()
    input: InputSettings = InputSettings()
    reference: ReferenceSettings | None = None
    model: ModelSettings = ModelSettings()
    channels: Annotated[dict[str, ChannelSettings], AfterValidator(check_names)] = {}
    history: HistorySettings = HistorySettings()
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

    @model_validator(mode="before")
    @classmethod
    def _channels_inherit(cls, given: Any) -> Any:
        return with_inherited(given)

    @model_validator(mode="after")
    def _sources_know_the_channels(self) -> Self:
        """Tell `input` and `reference` what each channel takes from them, since a source is read once for all."""
        if not self.channels:
            return self
        by_name = {str(name): own for name, own in self.by_channel().items()}
        inputs = {name: own.input for name, own in by_name.items()}
        references = {name: own.reference for name, own in by_name.items() if own.reference}
        if self.input.raw and not any(channel.inherited_raw(self.input) for channel in self.channels.values()):
            raise ValueError(f"input.raw names {self.input.raw!r}, which is a feature of no channel")
        channels = self.channels.values()
        delayed = {name for channel in channels for name in channel.inherited_delay(self.input, channels)}
        if unknown := self.input.delay.keys() - delayed:
            raise ValueError(f"input.delay names {min(unknown)!r}, which is a feature of no channel")
        if self.reference and not references:
            raise ValueError("every channel has a y of its own, so none uses the reference: give one `reference`")
        # The settings are frozen, so the sections are replaced behind pydantic's back.
        vars(self)["input"] = self.input.with_channels(inputs)
        if self.reference:
            vars(self)["reference"] = self.reference.with_channels(references)
        return self

    def by_channel(self) -> "dict[str | None, Settings]":
        """Return the settings that each channel would have as a deployment of its own.

        Without channels, these very settings are returned, under the name None.
        """
        if not self.channels:
            return {None: self}
        return {name: self._of_channel(name, channel) for name, channel in self.channels.items()}

    def _of_channel(self, name: str, channel: ChannelSettings) -> "Settings":
        own_sections: dict[str, Any] = {
            "input": channel.input_from(self.input, name, self.channels.values()),
            "reference": channel.reference,
            "model": channel.model,
            "output": self.output.model_copy(update=channel.own_output()),
            "channels": {},
        }
        return self.model_copy(update=own_sections)

    def with_audit(self) -> Self:
        """Return the same settings with `output.audit` on."""
        return self.model_copy(update={"output": self.output.model_copy(update={"audit": True})})

    @property
    def heeds_lapses(self) -> bool:
        """Whether a reading can stand for a time far from its own, so that a bad value must be able to end it."""
        return bool(self.input.hold or (self.reference and self.reference.stamp == "instant"))

    @property
    def period_lengths(self) -> list[float]:
        """The seconds of each kind of period that one channel's readings are sorted into."""
        return [*map(in_seconds, self.output.periods), *([self.reference.period_seconds] if self.reference else [])]

    @model_validator(mode="after")
    def _hold_spans_a_bounded_number_of_periods(self) -> Self:
        for own in self.by_channel().values():
            if own.input.reading_hold > MOST_HELD_PERIODS * min(own.period_lengths, default=math.inf):
                raise ValueError(f"input.hold must be at most {MOST_HELD_PERIODS:,} times the shortest period")
        return self

    @model_validator(mode="after")
    def _holds_name_tags(self) -> Self:
        if isinstance(self.input.hold, dict):
            if not self.input.long:
                raise ValueError("input.hold can name features only with input.long: give one duration, such as 2h")
            features = {name for own in self.by_channel().values() for name in own.input.features or [own.input.x]}
            if unknown := self.input.hold.keys() - features:
                raise ValueError(f"input.hold names {min(unknown)!r}, which is not a feature")
        return self

    @property
    def has_network(self) -> bool:
        return any(own.model.network for own in self.by_channel().values())

    @model_validator(mode="after")
    def _network_knows_the_sites(self) -> Self:
        for own in self.by_channel().values():
            if own.model.network and not (own.input.site or (own.reference and own.reference.sites)):
                raise ValueError(
                    "model.network needs input.site, the field that says where each unit stands, or reference.sites"
                )
        return self

    def unit(self, channel: str | None) -> str | None:
        """Return the unit of a channel's y, or None if it has none or the settings lack the channel."""
        return self.channels[channel].unit if channel in self.channels else None

    @model_validator(mode="after")
    def _topics_are_distinct(self) -> Self:
        own = [self.kafka.own_topic(role) for role in ("state", "control", "routed")]
        topics = [self.kafka.input_topic, *own, *(output.topic(self) for output in enabled_outputs(self))]
        if self.reference and self.reference.topic:
            topics.append(self.reference.topic)
            if self.input.repartition is False:
                raise ValueError("reference.topic needs the router, so input.repartition cannot be false")
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic!r} is named for two purposes")
        return self
