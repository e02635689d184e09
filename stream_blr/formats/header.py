"""Finds a table's header among its first lines, and the column of each field that the settings name."""

import csv
import re
import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, NamedTuple

from stream_blr.errors import UsageError
from stream_blr.formats.lines import shortened
from stream_blr.settings.fields import InputSettings, ReferenceSettings

FileSettings = InputSettings | ReferenceSettings
Role = Literal["number", "name", "filter", "time"]

_DELIMITERS = ",;\t|"
_MOST_COLUMNS_LISTED = 100
_NUMERIC = re.compile(r"[-+\d][-+\d.,:/ TZ]*")


class Field(NamedTuple):
    name: str
    setting: str
    role: Role
    required: bool = True


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]  # without the unnamed columns at the end
    columns: dict[str, int]  # by field
    roles: dict[str, Role]  # likewise

    def fields(self, *roles: Role) -> list[str]:
        return [name for name in self.columns if self.roles[name] in roles]


def section_of(settings: FileSettings) -> str:
    return "input" if isinstance(settings, InputSettings) else "reference"


def series_field(settings: FileSettings) -> str:
    """The field that tells one sensor or site from another."""
    return (settings.sensor or "sensor") if isinstance(settings, InputSettings) else (settings.site or "site")


def fields_of(settings: FileSettings) -> list[Field]:
    """The fields that the settings use. Where one has two roles, the earlier decides how it is read."""
    if isinstance(settings, InputSettings):
        features = [str(settings.x)] if settings.features is None else settings.features.values()
        fields = [Field(name, "x", "number") for name in features]
        fields.append(Field(settings.y, "y", "number", "y" in settings.model_fields_set))
        fields.append(Field(series_field(settings), "sensor", "name", settings.sensor is not None))
        if settings.serial:
            fields.append(Field(settings.serial, "serial", "name"))
    else:
        fields = [Field(settings.y, "y", "number")]
        fields.append(Field(series_field(settings), "site", "name", settings.site is not None))
        if settings.uncertainty:
            fields.append(Field(settings.uncertainty, "uncertainty", "number"))
    fields += [Field(name, "where", "filter") for name in settings.where]
    return fields + [Field(name, "time", "time", settings.time is not None) for name in settings.time_fields]


class _Candidate(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    matches: int
    complete: bool
    is_open: bool  # it ends inside a quoted name


class HeaderSearch:
    """Takes a file's first lines one by one. Whatever precedes the header is a title."""

    def __init__(self, settings: FileSettings, label: str, *, is_pipe: bool) -> None:
        self._label, self._section, self._is_pipe = label, section_of(settings), is_pipe
        self._fields = fields_of(settings)
        self._required = {_loose(field.name) for field in self._fields if field.required}
        self._wanted = {_loose(field.name) for field in self._fields}
        self._delimiters = settings.delimiter or (";,\t|" if settings.decimal == "," else _DELIMITERS)
        self._seen: list[_Candidate] = []
        self._unclosed = ""

    @property
    def found(self) -> bool:
        return any(candidate.complete for candidate in self._seen)

    @property
    def lines_seen(self) -> int:
        return len(self._seen)

    @property
    def is_over(self) -> bool:
        """A pipe cannot wait for a better header, and a file can."""
        return (any if self._is_pipe else all)((self.found, self._data_has_begun()))

    def _data_has_begun(self) -> bool:
        """Whether the last line is plainly data, so that waiting for a better header is in vain."""
        if len(self._seen) < 2:
            return False
        above, last = self._seen[-2:]
        numeric = [bool(_NUMERIC.fullmatch(cell)) for cell in last.names]
        return len(above.names) == len(last.names) > 1 and (any if above.matches else all)(numeric)

    def offer(self, number: int, text: str) -> None:
        if hint := re.fullmatch(r'"?sep=([^"])"?', text, re.IGNORECASE):
            self._delimiters = hint[1] + self._delimiters
        elif text.strip(f' "{_DELIMITERS}'):
            # Spreadsheets keep the line breaks of a wrapped name.
            texts = [text, f"{self._unclosed} {text}"] if self._unclosed else [text]
            splits = {
                text: max((self._split(number, text, each) for each in self._delimiters), key=_merit) for text in texts
            }
            self._seen.append(max(splits.values(), key=_merit))
            self._unclosed = next((text for text in reversed(texts) if splits[text].is_open), "")

    def header(self) -> Header:
        if self.found:
            best = max(self._seen, key=lambda candidate: (candidate.complete, candidate.matches))
        else:
            best = max(self._seen, key=_merit)
        columns = {field.name: self._column_of(field, best) for field in self._fields}
        found = {name: column for name, column in columns.items() if column is not None}
        return Header(best.line, best.delimiter, best.names, found, {f.name: f.role for f in reversed(self._fields)})

    def _split(self, number: int, text: str, delimiter: str) -> _Candidate:
        try:
            cells = next(csv.reader([text + "\n"], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [text]
        is_open = cells[-1].endswith("\n")
        names = [cell.strip() for cell in cells]
        while names and not names[-1]:
            names.pop()
        present = set(map(_loose, names))
        complete = self._required <= present and not is_open
        return _Candidate(number, delimiter, names, len(self._wanted & present), complete, is_open)

    def _column_of(self, field: Field, header: _Candidate) -> int | None:
        names = header.names
        columns = [column for column, name in enumerate(names) if name == field.name]
        columns = columns or [column for column, name in enumerate(names) if _loose(name) == _loose(field.name)]
        setting = f"{self._section}.{field.setting}"
        if len(columns) > 1:
            rivals = " and ".join(f"{shortened(names[column])} (column {column + 1})" for column in columns[:5])
            raise UsageError(
                f"{self._label}, line {header.line}: {setting} names {field.name!r}, "
                f"which could be {rivals}. Spell it exactly, or rename a column"
            )
        if columns or not field.required:
            return columns[0] if columns else None
        advice = self._advice(field, header)
        raise UsageError(f"{self._label} has no column {field.name!r}, which {setting} names. {advice}")

    def _advice(self, field: Field, header: _Candidate) -> str:
        names = header.names
        advice = f"The columns on line {header.line} are "
        advice += ", ".join(map(shortened, names[:_MOST_COLUMNS_LISTED]))
        if len(names) > _MOST_COLUMNS_LISTED:
            advice += f" and {len(names) - _MOST_COLUMNS_LISTED} more"
        if all(_NUMERIC.fullmatch(name) for name in names):
            return f"{advice}. The file needs a header line that names its columns"
        if nearest := get_close_matches(field.name, names[:1000], n=1):
            return f"{advice}. Did you mean {shortened(nearest[0])}?"
        if not "".join(names).isascii():
            return f"{advice}. If they look garbled, set {self._section}.encoding"
        if len(names) == 1:
            return f"{advice}. If that is several columns, set {self._section}.delimiter"
        return advice


def _merit(candidate: _Candidate) -> tuple[bool, int, int]:
    return candidate.complete, candidate.matches, len(candidate.names)


def _loose(name: str) -> str:
    # numpy and many loggers write the header as a comment.
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).lstrip("\ufeff").removeprefix("#")
