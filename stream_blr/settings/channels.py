"""A channel's settings, and what it inherits from the sections beside it."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from stream_blr.settings.fields import Bounds, Features, InputSettings, Name, ReferenceSettings, Section, Wanted
from stream_blr.settings.model import ModelSettings

MOST_CHANNELS = 64
# The rest say how the one topic or file is read.
_OWN_REFERENCE_KEYS = (
    *("y", "where", "missing", "ranges", "uncertainty", "sites", "stamp"),
    *("period_seconds", "offset_seconds", "min_share", "max_pending_periods"),
)


def _in_order(bounds: Bounds) -> Bounds:
    if bounds[0] is not None and bounds[1] is not None and bounds[0] > bounds[1]:
        raise ValueError("must be [lowest, highest]")
    return bounds


Limits = Annotated[Bounds, AfterValidator(_in_order)]


class ChannelSettings(Section):
    x: Features
    y: Name | None = None
    where: dict[str, Wanted] = {}
    ranges: dict[str, Limits] = {}
    unit: Annotated[str, Field(min_length=1, max_length=64)] | None = None
    bounds: Limits | None = None
    model: ModelSettings = ModelSettings()
    reference: ReferenceSettings | None = None

    def input_from(self, shared: InputSettings, name: str) -> InputSettings:
        fields = {self.x} if isinstance(self.x, str) else {*self.x, *(self.x.values() if type(self.x) is dict else ())}
        ranges = {key: bounds for key, bounds in shared.ranges.items() if key in {*fields, self.y, "y"}}
        own = {"x": self.x, "where": shared.where | self.where, "ranges": ranges | self.ranges}
        given = shared.model_dump(exclude_unset=True, exclude={"y"}) | own | ({"y": self.y} if self.y else {})
        try:
            return InputSettings.model_validate(given)
        except ValidationError as error:
            raise ValueError(f"channels.{name}: {error.errors()[0]['ctx']['error']}") from None


def check_names(channels: dict[str, ChannelSettings]) -> dict[str, ChannelSettings]:
    if len(channels) > MOST_CHANNELS:
        raise ValueError(f"must be at most {MOST_CHANNELS}")
    if not all(re.fullmatch(r"\w[\w.-]{0,63}", name) for name in channels):
        raise ValueError("must have short names of letters, digits, dots, dashes and underscores")
    return channels


def _mapping(section: Any) -> Any:
    return section.model_dump(exclude_unset=True, by_alias=True) if isinstance(section, BaseModel) else section


def with_inherited(given: Any) -> Any:
    """Puts each channel's overrides on top of the shared sections. Whatever is malformed is left for the schema."""
    if not (isinstance(given, dict) and isinstance(given.get("channels"), dict)):
        return given
    model, reference, channels = _mapping(given.get("model", {})), _mapping(given.get("reference")), {}
    for name, channel in given["channels"].items():
        channels[str(name)] = channel = dict(channel) if isinstance(channel, dict) else channel
        if not isinstance(channel, dict):
            continue
        if isinstance(model, dict) and isinstance(own := channel.get("model", {}), dict):
            channel["model"] = model | own
        # A channel that has a y in the message takes late references only if it asks for them.
        if isinstance(own := channel.get("reference", None if channel.get("y") or not reference else {}), dict):
            if not isinstance(reference, dict):
                raise ValueError(f"channels.{name}.reference needs a reference section, with at least reference.stamp")
            for key in own.keys() & ReferenceSettings.model_fields.keys() - {*_OWN_REFERENCE_KEYS}:
                raise ValueError(f"channels.{name}.reference cannot set {key}, which all channels share")
            channel["reference"] = reference | own
            if isinstance(own.get("where"), dict) and isinstance(reference.get("where"), dict):
                channel["reference"]["where"] = reference["where"] | own["where"]
    return given | {"channels": channels}
