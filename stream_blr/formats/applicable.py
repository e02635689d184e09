"""The one table of which settings under `input` and `reference` apply to which kind of source.

A setting that cannot apply is an error, and is never ignored. One that is not listed here applies to every kind.

One settings file may serve `replay`, `send` and `run`. So a topic lets some settings of files pass, which apply to the
file that `send` reads, and a file lets those of topics pass, which apply to the topic that `run` reads.
"""

from enum import Enum
from typing import NamedTuple

from stream_blr.errors import UsageError
from stream_blr.formats.wanted import FileSettings, section_of


class Kind(Enum):
    """A kind of source. Its value completes "<the source> is ..."."""

    TEXT_TABLE = "a text table"
    JSON = "JSON"
    WORKBOOK = "a workbook"
    PARQUET = "Parquet"
    FRAME = "a pandas frame"
    TOPIC = "a Kafka topic"


class _Rule(NamedTuple):
    purpose: str  # completes "it ..."
    applies_to: set[Kind]
    passes_on: set[Kind]  # where it is meant for another command


_TABLES = {Kind.TEXT_TABLE, Kind.WORKBOOK, Kind.PARQUET, Kind.FRAME}
_FILES = {Kind.TEXT_TABLE, Kind.JSON, Kind.WORKBOOK, Kind.PARQUET}
_TOPIC = {Kind.TOPIC}
_RULES = {
    "sheet": _Rule("chooses one of a workbook's sheets", {Kind.WORKBOOK}, set()),
    "columns": _Rule("names the columns of a table without a header", _TABLES, set()),
    "delimiter": _Rule("separates the cells of a text table", {Kind.TEXT_TABLE}, _TOPIC),
    "encoding": _Rule("says how a text file's bytes become letters", {Kind.TEXT_TABLE, Kind.JSON}, _TOPIC),
    "decimal": _Rule("is the decimal mark in a table's cells", _TABLES, _TOPIC),
    "date_order": _Rule("says how a file or a frame spells its dates", {*_FILES, Kind.FRAME}, _TOPIC),
    "format": _Rule("says how a topic's messages are encoded", _TOPIC, _FILES),
    "key_format": _Rule("says how a topic's keys are encoded", _TOPIC, _FILES),
    "schema_file": _Rule("describes a topic's messages", _TOPIC, _FILES),
    "message": _Rule("names the type of a topic's messages", _TOPIC, _FILES),
}


def check_applicable(settings: FileSettings, kind: Kind, label: str) -> list[str]:
    """Raise UsageError for a setting that cannot apply to the source that `label` names.

    Return the full names of those that pass, since they are meant for another command.
    """
    section = section_of(settings)
    unused = _unused(settings, kind)
    for name in unused:
        if kind not in _RULES[name].passes_on:
            raise UsageError(
                f"{label} is {kind.value}, to which {section}.{name} cannot apply: "
                f"it {_RULES[name].purpose}. Remove that setting"
            )
    return [f"{section}.{name}" for name in unused]


def settings_for(settings: FileSettings, kind: Kind) -> FileSettings:
    """Return only the settings that apply to a kind, for a source that has been rewritten as that kind."""
    defaults = {name: type(settings).model_fields[name].default for name in _unused(settings, kind)}
    return settings.model_copy(update=defaults)


def _unused(settings: FileSettings, kind: Kind) -> list[str]:
    """Return the settings that differ from their defaults, and that this kind has no use for."""
    fields = type(settings).model_fields
    return [
        name
        for name, rule in _RULES.items()
        if kind not in rule.applies_to and getattr(settings, name) != fields[name].default
    ]
