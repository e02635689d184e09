"""Fills in the report's Jinja2 templates.

The names of sensors, sites and features come from users' data, and must reach the page as text and nothing else:

1. Every value is escaped as HTML. No template uses `safe`, and no Python code makes `Markup`.
2. Control characters are spelled out, as in the logs, so that a name cannot hide or reverse the text around it.

A name that a template uses but is not given is an error, not an empty string.
"""

import math

from stream_blr.observe.logs import printable
from stream_blr.scoring.verdict_words import counted


def fill_template(name: str, **values: object) -> str:
    """Return the text of one template in `templates/`, filled in with these values."""
    # Imported here, so that a run without a report does not pay for it.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spell_out_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(formatted=format, figure=_figure, in_unit=_in_unit, counted=counted)
    return environment.get_template(name).render(values)


def _spell_out_control_characters(value: object) -> object:
    """Make a text printable. What a macro returns is left alone, as its values have already passed through here."""
    is_from_a_macro = hasattr(value, "__html__")
    if isinstance(value, str) and not is_from_a_macro:
        return printable(value)
    return value


def _figure(value: float, digits: int) -> str:
    """Format a number to so many significant digits, or return "unknown" if it is not finite."""
    return f"{value:.{digits}g}" if math.isfinite(value) else "unknown"


def _in_unit(label: str, unit: str | None) -> str:
    """Return a label followed by its unit, if it has one."""
    return f"{label}, {unit}" if unit else label
