"""A channel's settings, and what it inherits from the top-level sections.

A channel is one quantity that is calibrated, such as NO2 beside PM2.5 in the same messages. It has its own x and y,
and starts from the top-level `input`, `model` and `reference`, which it may override key by key. How a topic or a file
is read is the same for all channels, since each message is read once.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from stream_blr.settings.fields import (
    Bounds,
    Duration,
    Features,
    InputSettings,
    Name,
    ReferenceSettings,
    Section,
    Wanted,
    as_list,
)
from stream_blr.settings.model import ModelSettings

MOST_CHANNELS = 64
MOST_THRESHOLDS = 32
# What a channel may override in `reference`. The other keys say how the one topic or file is read.
_OWN_REFERENCE_KEYS = (
    *("y", "where", "missing", "ranges", "uncertainty", "sites", "stamp"),
    *("period_seconds", "offset_seconds", "min_share", "wait", "max_pending_periods"),
)


def _lowest_first(bounds: Bounds) -> Bounds:
    if bounds[0] is not None and bounds[1] is not None and bounds[0] > bounds[1]:
        raise ValueError("must be [lowest, highest]")
    return bounds


Limits = Annotated[Bounds, AfterValidator(_lowest_first)]
Tolerance = Annotated[float, Field(gt=0, allow_inf_nan=False)]  # in the units of y
Thresholds = Annotated[list[FiniteFloat], BeforeValidator(as_list), Field(max_length=MOST_THRESHOLDS)]


class ChannelSettings(Section):
    """One entry of `channels`. By the time it is validated, `with_inherited` has filled its model and reference."""

    x: Features
    raw: Name | None = None
    y: Name | None = None
    delay: dict[Name, Duration] | None = None
    where: dict[str, Wanted] = {}
    ranges: dict[str, Limits] = {}
    unit: Annotated[str, Field(min_length=1, max_length=64)] | None = None
    bounds: Limits | None = None
    tolerance: Tolerance | None = None
    thresholds: Thresholds | None = None
    model: ModelSettings = ModelSettings()
    reference: ReferenceSettings | None = None

    def input_from(self, shared: InputSettings, name: str, channels: "Iterable[ChannelSettings]") -> InputSettings:
        """Return the `input` section that this channel would have as a deployment of its own."""
        own_names = {*self._feature_names_and_fields(), self.y, "y"}
        inherited_ranges = {key: bounds for key, bounds in shared.ranges.items() if key in own_names}
        given = shared.model_dump(exclude_unset=True, exclude={"y", "raw"})
        given |= {"x": self.x, "where": shared.where | self.where, "ranges": inherited_ranges | self.ranges}
        given["delay"] = self.inherited_delay(shared, channels) if self.delay is None else self.delay
        if self.y:
            given["y"] = self.y
        if raw := self.raw or self.inherited_raw(shared):
            given["raw"] = raw
        try:
            return InputSettings.model_validate(given)
        except ValidationError as error:
            raise ValueError(f"channels.{name}: {error.errors()[0]['ctx']['error']}") from None

    def own_output(self) -> dict[str, Any]:
        """Return the keys of `output` that this channel overrides."""
        given = {"bounds": self.bounds, "tolerance": self.tolerance, "thresholds": self.thresholds}
        return {key: value for key, value in given.items() if value is not None}

    def inherited_raw(self, shared: InputSettings) -> str | None:
        """Return `input.raw`, unless this channel lists its features and that is none of them."""
        return shared.raw if isinstance(self.x, str) or shared.raw in self.x else None

    def inherited_delay(self, shared: InputSettings, channels: "Iterable[ChannelSettings]") -> dict[str, float]:
        """Return the part of `input.delay` that is for this channel's features.

        If one field holds them all, their names are not known. It then takes each delay that no channel names.
        """
        own = self._feature_names()
        if isinstance(self.x, str):
            named = {name for each in channels for name in each._feature_names()}
            own |= shared.delay.keys() - named
        return {name: seconds for name, seconds in shared.delay.items() if name in own}

    def _feature_names(self) -> set[str]:
        """Return the names that `x` gives. A field that holds one number names its feature."""
        return {self.x} if isinstance(self.x, str) else set(self.x)

    def _feature_names_and_fields(self) -> list[str]:
        """List the words by which `ranges` may refer to this channel's features."""
        if isinstance(self.x, dict):
            return [*self.x, *self.x.values()]
        return [self.x] if isinstance(self.x, str) else self.x


def check_names(channels: dict[str, ChannelSettings]) -> dict[str, ChannelSettings]:
    """Refuse too many channels, and a name that could not be part of a stored record's key."""
    if len(channels) > MOST_CHANNELS:
        raise ValueError(f"must be at most {MOST_CHANNELS}")
    if not all(re.fullmatch(r"\w[\w.-]{0,63}", name) for name in channels):
        raise ValueError("must have short names of letters, digits, dots, dashes and underscores")
    return channels


def with_inherited(given: Any) -> Any:
    """Return unvalidated settings in which each channel's `model` and `reference` are laid over the top-level ones.

    Whatever is malformed is passed on as it is, so that the schema reports it.
    """
    if not (isinstance(given, dict) and isinstance(given.get("channels"), dict)):
        return given
    model = _as_mapping(given.get("model", {}))
    reference = _as_mapping(given.get("reference"))
    channels = {str(name): _inherit(name, channel, model, reference) for name, channel in given["channels"].items()}
    return given | {"channels": channels}


def _as_mapping(section: Any) -> Any:
    """Turn a section that is already built back into the keys that were set for it."""
    return section.model_dump(exclude_unset=True, by_alias=True) if isinstance(section, BaseModel) else section


def _inherit(name: str, channel: Any, shared_model: Any, shared_reference: Any) -> Any:
    """Return a copy of one channel's settings, with what it inherits filled in."""
    if not isinstance(channel, dict):
        return channel
    channel = dict(channel)
    own_model = channel.get("model", {})
    if isinstance(shared_model, dict) and isinstance(own_model, dict):
        channel["model"] = shared_model | own_model
    # A channel that has a y in the message takes late references only if it asks for them.
    if shared_reference and not channel.get("y"):
        channel.setdefault("reference", {})
    if isinstance(channel.get("reference"), dict):
        channel["reference"] = _inherit_reference(name, channel["reference"], shared_reference)
    return channel


def _inherit_reference(name: str, own: dict[str, Any], shared: Any) -> dict[str, Any]:
    """Lay a channel's `reference` over the top-level one. The conditions of both `where` apply."""
    if not isinstance(shared, dict):
        raise ValueError(f"channels.{name}.reference needs a reference section, with at least reference.stamp")
    for key in own:
        if key in ReferenceSettings.model_fields and key not in _OWN_REFERENCE_KEYS:
            raise ValueError(f"channels.{name}.reference cannot set {key}, which all channels share")
    merged = shared | own
    if isinstance(own.get("where"), dict) and isinstance(shared.get("where"), dict):
        merged["where"] = shared["where"] | own["where"]
    return merged
