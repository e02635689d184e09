"""Lists the fields that the settings use, with what each is used for.

A message's other members are skipped by this list, and a table's header or a frame's columns are checked against it.
"""

from typing import Literal, NamedTuple

from stream_blr.settings.fields import InputSettings, ReferenceSettings

FileSettings = InputSettings | ReferenceSettings
Role = Literal["number", "name", "filter", "time"]


class Field(NamedTuple):
    name: str
    setting: str  # the one that names this field, such as input.x
    role: Role
    required: bool = True  # whether a table must have this column


def section_of(settings: FileSettings) -> str:
    """Return the name of the settings' section, for error messages."""
    return "input" if isinstance(settings, InputSettings) else "reference"


def series_field(settings: FileSettings) -> str:
    """Return the field that tells one sensor or site from another."""
    if isinstance(settings, InputSettings):
        return settings.sensor or "sensor"
    return settings.site or "site"


def fields_of(settings: FileSettings) -> list[Field]:
    """Return the fields that any channel uses, numbers first. A field with two roles is read by the earlier."""
    wanted = [
        field._replace(setting=_full_setting(field.setting, section_of(settings), channel))
        for channel, own in (settings.channels or {"": settings}).items()
        for field in _channel_fields(own)
    ]
    if isinstance(settings, InputSettings):
        # These come last, so that a field that has another use is read for that.
        wanted += [Field(name, "input.carry", "name", required=not settings.long) for name in settings.carry]
    return sorted(dict.fromkeys(wanted), key=lambda field: field.role != "number")


def quantities_of(settings: FileSettings) -> dict[str, Role]:
    """Return the fields of one channel that may come as tags in the long format, each with its role."""
    if isinstance(settings, ReferenceSettings):
        return dict.fromkeys(filter(None, [settings.y, settings.uncertainty]), "number")
    mode = settings.mode.field if settings.mode else None
    texts = filter(None, [settings.serial, settings.family, settings.site, mode, *settings.carry])
    roles: dict[str, Role] = dict.fromkeys(texts, "name")
    roles.pop(series_field(settings), None)  # It may be the site too, or be carried.
    return roles | {field.name: "number" for field in _reading_fields(settings) if field.role == "number"}


def _full_setting(setting: str, section: str, channel: str) -> str:
    """Return a setting's whole path, as the user would find it in the settings file."""
    if not channel or setting not in ("x", "y", "uncertainty"):
        return f"{section}.{setting}"
    if section == "reference":
        return f"channels.{channel}.reference.{setting}"
    return f"channels.{channel}.{setting}"


def _channel_fields(settings: FileSettings) -> list[Field]:
    """Return the fields that one channel uses, each with only the last part of its setting's path."""
    fields = _reading_fields(settings) if isinstance(settings, InputSettings) else _reference_fields(settings)
    long = settings.long
    if long:
        # In the long format, a quantity may be the name in a row and not a column.
        quantities = quantities_of(settings)
        fields = [field._replace(required=False) if field.name in quantities else field for field in fields]
        fields += [Field(long.value, "long.value", "number"), Field(long.name, "long.name", "name")]
    fields += [Field(name, "where", "filter") for name in settings.where]
    # Long rows are brought together by their time, so they must have one.
    needs_time = bool(settings.time or long)
    return fields + [Field(name, "time", "time", needs_time) for name in settings.time_fields]


def _reading_fields(settings: InputSettings) -> list[Field]:
    features = [str(settings.x)] if settings.features is None else settings.features.values()
    labels = {"serial": settings.serial, "family": settings.family, "site": settings.site}
    return [
        *(Field(name, "x", "number") for name in features),
        Field(settings.y, "y", "number", required="y" in settings.model_fields_set),
        Field(series_field(settings), "sensor", "name", required=settings.sensor is not None),
        *(Field(name, setting, "name") for setting, name in labels.items() if name),
        # A table without it holds only measurements.
        *([Field(settings.mode.field, "mode.field", "filter", required=False)] if settings.mode else []),
    ]


def _reference_fields(settings: ReferenceSettings) -> list[Field]:
    fields = [
        Field(settings.y, "y", "number"),
        Field(series_field(settings), "site", "name", required=settings.site is not None),
    ]
    if settings.uncertainty:
        fields.append(Field(settings.uncertainty, "uncertainty", "number"))
    return fields
