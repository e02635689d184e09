"""Reads the values of options that several commands have."""

from stream_blr.errors import UsageError
from stream_blr.formats.times import TimeError, TimeParser
from stream_blr.settings.fields import InputSettings
from stream_blr.settings.schema import Settings


def time_option(option: str, text: str, settings: Settings) -> float:
    """Read an option's time. Only the input's time zone applies to it, and not the input's time format."""
    try:
        return TimeParser(InputSettings(timezone=settings.input.timezone), "input").parse(text)
    except TimeError:
        raise UsageError(f"{option} takes a time such as 2026-03-01T10:00Z, and not {text!r}") from None
