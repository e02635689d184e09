"""The sections `input` and `reference`, which say how readings and references are found in a message or a file.

A field is a dotted path in a message, or a column of a table. The base class and the value types that all sections use
are here too. A validator's message is shown after the setting's name, so most of them start with "must".
"""

import codecs
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal, InvalidOperation
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

from stream_blr.settings.jq_program import check_program

MOST_CARRIED_FIELDS = 32
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([smhdw]?)\s*")
_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Section(BaseModel):
    """A group of settings. It is frozen, refuses unknown keys, and keeps its values out of error messages."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
    )


def as_list(value: Any) -> Any:
    """Put a single value into a list, so that a user may leave out the brackets."""
    return value if isinstance(value, list | tuple) else [value]


def in_seconds(value: Any) -> Any:
    """Turn a duration such as 365d into seconds, and return anything else as it is."""
    match = _DURATION.fullmatch(value) if isinstance(value, str) else None
    if match is None:
        return value
    number, unit = match.groups()
    return float(number) * _SECONDS_BY_UNIT[unit]


def spell_duration(seconds: float) -> str:
    """Write a duration as a setting takes it, in the largest unit up to days that it fills evenly."""
    seconds = round(seconds, 6)
    unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS_BY_UNIT[unit] == 0), "s")
    return f"{seconds / _SECONDS_BY_UNIT[unit]:f}".rstrip("0").rstrip(".") + unit


def _as_text(value: Any) -> Any:
    """Spell a boolean as JSON does, since values are compared with those of a message as text."""
    return str(value).lower() if isinstance(value, bool) else value


PRESENT = "\0present"  # stands for {present: true} among the values that `where` wants
_SPELLINGS_OF_PRESENT = {"present": True}, {"present": "true"}

Duration = Annotated[float, Field(gt=0, le=1e9), BeforeValidator(in_seconds)]  # seconds, or such as 14d
Name = Annotated[str, Field(min_length=1)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Values = Annotated[list[Annotated[str, BeforeValidator(_as_text)]], BeforeValidator(as_list)]
# What `where` accepts in one field.
Wanted = Annotated[Values, BeforeValidator(lambda given: PRESENT if given in _SPELLINGS_OF_PRESENT else given)]

# One field that holds all the features, a list of fields, or each feature's field by its name.
Features = Name | Annotated[list[Name], Field(min_length=1)] | Annotated[dict[Name, Name], Field(min_length=1)]
Bounds = tuple[float | None, float | None]  # lowest and highest; None leaves that side open

# How many of each format's units make a second.
EPOCH_FORMATS = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
DAY_NUMBERS = "spreadsheet_days"  # the format of times such as 46082.5


def parse_timezone(text: str) -> tzinfo:
    """Return the zone of a name such as Europe/Rome or an offset such as -05:00, or raise ValueError."""
    if text.upper() in ("UTC", "Z"):
        return UTC
    try:
        if offset := re.fullmatch(r"(?:UTC)?([+-])(\d{1,2})(?::?([0-5]\d))?", text):
            size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-size if offset[1] == "-" else size)
        return ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        raise ValueError('must be a zone name such as Europe/Rome, or an offset such as "-05:00"') from None


def _known_zone(text: str) -> str:
    parse_timezone(text)
    return text


Zone = Annotated[str, AfterValidator(_known_zone)]


class LongFormat(Section):
    """The fields that say which quantity a row holds, and its value."""

    name: Name
    value: Name
    within: Annotated[float, Field(ge=0, le=1e9), BeforeValidator(in_seconds)] = 0.0

    @model_validator(mode="after")
    def _are_two_fields(self) -> Self:
        if self.name == self.value:
            raise ValueError("name and value must be two fields")
        return self


class ModeSettings(Section):
    """The field that says what an instrument is doing. Any value that is not listed means that it is measuring."""

    field: Name = "state"
    check: Values = []
    maintenance: Values = []
    query: Values = []
    serviced: Values = []

    @property
    def values_by_mode(self) -> dict[str, list[str]]:
        return {"check": self.check, "maintenance": self.maintenance, "query": self.query, "serviced": self.serviced}

    @model_validator(mode="after")
    def _each_value_has_one_mode(self) -> Self:
        modes: dict[str | Decimal, str] = {}
        for mode, values in self.values_by_mode.items():
            for value in values:
                if (first := modes.setdefault(_as_matched(value), mode)) != mode:
                    raise ValueError(f"{value!r} is listed under both {first} and {mode}")
        return self


def _as_matched(value: str) -> str | Decimal:
    """Return what a listed value is compared by: its number if it spells one, and otherwise its bare text."""
    with suppress(InvalidOperation):
        if (number := Decimal(value)).is_finite():
            return number
    return value.strip()


class SourceSettings(Section):
    """What readings and references have in common."""

    time: Name | Annotated[list[Name], Field(min_length=1)] | None = None
    y: Name = "y"
    where: dict[str, Wanted] = {}
    missing: Values = []
    ranges: dict[str, Bounds] = {}
    time_format: str = "auto"
    timezone: Zone = "UTC"
    repeated_hour: Literal["first", "second"] | None = None
    batch: Name | None = None
    base64: Name | None = None
    transform: Annotated[Name, AfterValidator(check_program)] | None = None
    long: LongFormat | None = None
    # `formats/applicable.py` says which kinds of source these apply to.
    format: Literal["json", "avro", "protobuf"] = "json"
    key_format: Literal["text", "json", "registry"] = "text"
    schema_file: Path | None = None
    message: Name | None = None
    columns: Annotated[list[str], Field(min_length=1)] | None = None
    sheet: Name | None = None
    encoding: str | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    # No setting: `with_channels` fills it.
    _channels: dict[str, Self] = PrivateAttr({})

    @field_validator("missing", mode="before")
    @classmethod
    def _null_is_a_word(cls, markers: Any) -> Any:
        """Turn None into the words that YAML reads as None, since a list of markers can only mean the word."""
        words = []
        for marker in as_list(markers):
            words += ["null", "Null", "NULL"] if marker is None else [marker]
        return words

    @field_validator("delimiter")
    @classmethod
    def _usable_delimiter(cls, letter: str | None) -> str | None:
        if letter in ('"', "\r", "\n"):
            raise ValueError("must not be a quote or a line end")
        return letter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")  # refuses codecs such as hex, which lookup accepts
            return name and codecs.lookup(name).name
        except (LookupError, ValueError):
            raise ValueError("must name a text encoding, such as utf-8 or cp1252") from None

    @field_validator("time_format")
    @classmethod
    def _usable_pattern(cls, pattern: str) -> str:
        if pattern in ("auto", DAY_NUMBERS) or pattern in EPOCH_FORMATS:
            return pattern
        # A pattern is usable if it can read what it writes.
        try:
            if "%" in pattern and datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern):
                return pattern
        except (ValueError, re.error):
            pass
        raise ValueError(f"must be auto, a strptime pattern, {DAY_NUMBERS}, or one of {', '.join(EPOCH_FORMATS)}")

    @model_validator(mode="after")
    def _ranges_are_lowest_first(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if low is not None and high is not None and low > high:
                raise ValueError(f"the range of {name!r} must be [lowest, highest]")
        return self

    @model_validator(mode="after")
    def _schema_fits_the_format(self) -> Self:
        if self.schema_file and self.format == "json":
            raise ValueError("schema_file needs format to be avro or protobuf")
        needs_message = self.schema_file is not None and self.format == "protobuf"
        if bool(self.message) != needs_message:
            raise ValueError("message goes with a schema_file for protobuf, which needs it")
        return self

    @property
    def needs_registry(self) -> bool:
        """Whether the keys or the values can be read only with a schema from the registry."""
        return self.key_format == "registry" or (self.format != "json" and not self.schema_file)

    def with_channels(self, channels: dict[str, Self]) -> Self:
        """Return a copy that knows what each channel takes from this source."""
        copy = self.model_copy()
        copy._channels = channels
        return copy

    @property
    def channels(self) -> dict[str, Self]:
        """This section as each channel that reads this source has it. It is empty without channels."""
        return self._channels

    @property
    def filters(self) -> dict[str, list[str]]:
        """The values that `where` wants of each field, here or in any channel."""
        wanted: dict[str, list[str]] = {}
        for where in [self.where, *(channel.where for channel in self._channels.values())]:
            for field, values in where.items():
                wanted.setdefault(field, []).extend(values)
        return wanted

    @property
    def listed_values(self) -> dict[str, list[str]]:
        """The values with which any setting compares each field."""
        return self.filters

    @property
    def time_fields(self) -> list[str]:
        """The fields that make up an event's time, such as a date and an hour."""
        return ["time"] if self.time is None else list(as_list(self.time))


class InputSettings(SourceSettings):
    """The section `input`: the sensors' readings, each with its y if that arrives in the same event."""

    sensor: Name | None = None
    x: Features = "x"
    raw: Name | None = None
    serial: Name | None = None
    family: Name | None = None
    site: Name | None = None
    stamp: Literal["instant", "end"] = "instant"
    hold: Duration | dict[Name, Duration] | None = None
    delay: dict[Name, Duration] = {}
    carry: Annotated[list[Name], Field(max_length=MOST_CARRIED_FIELDS), BeforeValidator(as_list)] = []
    mode: ModeSettings | None = None
    repartition: Literal["auto"] | bool = "auto"

    @model_validator(mode="after")
    def _features_are_usable(self) -> Self:
        if isinstance(self.x, list) and len(set(self.x)) < len(self.x):
            raise ValueError("x names a field twice")
        if len(set(self.carry)) < len(self.carry):
            raise ValueError("carry names a field twice")
        feature_fields = list(self.features.values()) if self.features else [self.x]
        if self.y in feature_fields:
            raise ValueError(f"{self.y!r} is both y and a feature")
        if self.features is not None:
            if self.raw and self.raw not in self.features:
                raise ValueError(f"raw names {self.raw!r}, and the features are {', '.join(self.features)}")
            for name in self.delay:
                if name not in self.features:
                    raise ValueError(f"delay names {name!r}, and the features are {', '.join(self.features)}")
            known = {*self.features, *feature_fields, self.y, "y"}
            for name in self.ranges:
                if name not in known:
                    raise ValueError(f"ranges names {name!r}, which is neither y nor a feature")
        return self

    @property
    def listed_values(self) -> dict[str, list[str]]:
        listed = self.filters
        if self.mode:
            listed.setdefault(self.mode.field, []).extend(chain(*self.mode.values_by_mode.values()))
        return listed

    @property
    def has_services(self) -> bool:
        """Whether the time since a sensor's last service is a term of its model."""
        return bool(self.mode and self.mode.serviced)

    @property
    def counts_backwards(self) -> bool:
        """Whether a reading stands for the time before its stamp. A value that is held always stands for that after."""
        return self.stamp == "end" and not self.reading_hold

    def hold_of(self, feature: str) -> float:
        """Return the seconds for which a feature's value stands, or 0 if it is not held."""
        return self.hold.get(feature, 0.0) if isinstance(self.hold, dict) else self.hold or 0.0

    @property
    def reading_hold(self) -> float:
        """The seconds for which a whole reading stands, or 0 if it is not held. It needs every one of its features."""
        return min(map(self.hold_of, self.features or [str(self.x)]))

    @property
    def features(self) -> dict[str, str] | None:
        """Each feature's field by name, or None where one field holds them all."""
        if isinstance(self.x, str):
            return None
        return self.x if isinstance(self.x, dict) else {field: field for field in self.x}


class Placement(Section):
    """A sensor's stay at a site. `until` is the first moment that it is no longer there."""

    sensor: Name
    since: datetime | date | None = Field(None, alias="from")
    until: datetime | date | None = None

    @field_validator("since", "until", mode="before")
    @classmethod
    def _spelt_as_a_date(cls, value: Any) -> Any:
        # pydantic would take 20260301 for seconds since 1970.
        if value is None or isinstance(value, date) or re.match(r"\d{4}-", str(value)):
            return value
        raise ValueError("must be a date such as 2026-03-01, with or without a time")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        """Take a bare name for a sensor that has always stood at the site."""
        return value if isinstance(value, dict | Placement) else {"sensor": value}


class ReferenceSettings(SourceSettings):
    """The section `reference`: values of y that arrive apart from the readings, each for a site and a period."""

    topic: TopicName | None = None
    site: Name | None = None
    uncertainty: Name | None = None
    period_seconds: float = Field(3600, ge=0.001, le=1e9)
    offset_seconds: float | None = Field(None, ge=-1e9, le=1e9)
    stamp: Literal["start", "end", "instant"]
    sites: dict[str, Annotated[list[Placement], BeforeValidator(as_list)]] | None = None
    min_share: float = Field(0.75, ge=0, le=1)
    wait: Duration = 14 * 86400.0
    max_pending_periods: int = Field(25_000, ge=1)

    @model_validator(mode="after")
    def _tags_need_no_window(self) -> Self:
        if self.long and self.long.within:
            raise ValueError("long.within applies only to input: a reference and its uncertainty share one time")
        return self

    @model_validator(mode="after")
    def _only_y_has_a_range(self) -> Self:
        for name in self.ranges:
            if name not in (self.y, "y"):
                raise ValueError(f"ranges names {name!r}, which is not y")
        return self
