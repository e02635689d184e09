"""The settings that give stored calibrations their meaning.

They are stored beside the calibrations. If one changes, the stored numbers describe another model or other
quantities, and going on from them would be silently wrong.
"""

from typing import Any

from msgspec import Struct

from stream_blr.events.periods import PeriodGrid
from stream_blr.settings.fields import spell_duration
from stream_blr.settings.schema import Settings

# It is among the model's values only while it is on, so that other state and exports stay as they are.
_SERVICE_TERMS = "service_terms"


class Meaning(Struct):
    """Values by the name of their setting."""

    model: dict[str, Any]
    source: dict[str, Any]

    @classmethod
    def of(cls, settings: Settings) -> "Meaning":
        model = settings.model.model_dump(include={"kind", "intercept", "degree", "prior_variance", "noise_variance"})
        model["products"] = [sorted(product) for product in settings.model.products]
        if settings.input.has_services:
            model[_SERVICE_TERMS] = True
        features = settings.input.features
        source: dict[str, Any] = {
            "input.x": sorted(features) if features else settings.input.x,
            "input.y": settings.input.y,
        }
        if delays := settings.input.delay:
            source["input.delay"] = {name: spell_duration(delays[name]) for name in sorted(delays)}
        if settings.reference:
            grid = PeriodGrid(settings.reference)
            source["reference.y"] = settings.reference.y
            source["reference.stamp"] = settings.reference.stamp
            source["reference.period_seconds"] = grid.length
            source["reference.offset_seconds"] = grid.offset
        return cls(model, source)

    @property
    def has_services(self) -> bool:
        return bool(self.model.get(_SERVICE_TERMS))

    @property
    def model_section(self) -> dict[str, Any]:
        """The values that are settings of the section `model`."""
        return {name: value for name, value in self.model.items() if name != _SERVICE_TERMS}

    def differences(self, now: "Meaning") -> list[str]:
        """Describe each setting that differs. Only those that both have count: a reference section may come and go."""
        before, after = self._by_setting(), now._by_setting()
        changed = (name for name in sorted(before.keys() & after.keys()) if before[name] != after[name])
        return [f"{name} was {before[name]!r} and is now {after[name]!r}" for name in changed]

    def _by_setting(self) -> dict[str, Any]:
        unset: dict[str, Any] = {"input.delay": {}}  # No delay is stored as none at all.
        services = {"input.mode.serviced": "set" if self.has_services else "unset"}
        return {f"model.{name}": value for name, value in self.model_section.items()} | unset | self.source | services
