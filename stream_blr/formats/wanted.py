"""Which fields the settings want of a file or a frame."""

from typing import Literal, NamedTuple

from stream_blr.settings.fields import InputSettings, ReferenceSettings

FileSettings = InputSettings | ReferenceSettings
Role = Literal["number", "name", "filter", "time"]


class Field(NamedTuple):
    name: str
    setting: str  # in full
    role: Role
    required: bool = True


def section_of(settings: FileSettings) -> str:
    return "input" if isinstance(settings, InputSettings) else "reference"


def series_field(settings: FileSettings) -> str:
    """The field that tells one sensor or site from another."""
    return (settings.sensor or "sensor") if isinstance(settings, InputSettings) else (settings.site or "site")


def fields_of(settings: FileSettings) -> list[Field]:
    """The fields that the settings use. Where one has two roles, the earlier decides how it is read."""
    wanted = [
        field._replace(setting=_setting(field, section_of(settings), channel))
        for channel, own in (settings.channels or {"": settings}).items()
        for field in _own_fields(own)
    ]
    return sorted(dict.fromkeys(wanted), key=lambda field: field.role != "number")


def _setting(field: Field, section: str, channel: str) -> str:
    if channel and field.setting in ("x", "y", "uncertainty"):
        return f"channels.{channel}.{'reference.' * (section == 'reference')}{field.setting}"
    return f"{section}.{field.setting}"


def _own_fields(settings: FileSettings) -> list[Field]:
    if isinstance(settings, InputSettings):
        features = [str(settings.x)] if settings.features is None else settings.features.values()
        fields = [Field(name, "x", "number") for name in features]
        fields.append(Field(settings.y, "y", "number", "y" in settings.model_fields_set))
        fields.append(Field(series_field(settings), "sensor", "name", settings.sensor is not None))
        labels = {"serial": settings.serial, "family": settings.family, "site": settings.site}
        fields += [Field(name, setting, "name") for setting, name in labels.items() if name]
    else:
        fields = [Field(settings.y, "y", "number")]
        fields.append(Field(series_field(settings), "site", "name", settings.site is not None))
        if settings.uncertainty:
            fields.append(Field(settings.uncertainty, "uncertainty", "number"))
    if long := settings.long:
        # A number may then be a row's name, and rows are brought together by their time.
        fields = [field._replace(required=False) if field.role == "number" else field for field in fields]
        fields += [Field(long.value, "long.value", "number"), Field(long.name, "long.name", "name")]
    fields += [Field(name, "where", "filter") for name in settings.where]
    return fields + [Field(name, "time", "time", bool(settings.time or long)) for name in settings.time_fields]
