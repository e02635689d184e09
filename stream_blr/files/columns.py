"""The one rule by which the fields that the settings name are found among a table's columns.

It serves text tables, workbooks, Parquet files and frames alike.

- A name matches exactly or, failing that, regardless of case and spacing.
- A required field that matches no column, or any field that matches several, raises UsageError with advice.
- The names that a transform looks up match in the same way, since jq would silently give null for a near miss.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from stream_blr.errors import UsageError
from stream_blr.files.lines import shortened
from stream_blr.formats.wanted import Field, FileSettings, fields_of

_MOST_COLUMNS_LISTED = 100
_LOOKUP = re.compile(r'\.([A-Za-z_]\w*)|[.\[]\s*"([^"\\]+)"')  # .rh, ."PM 2.5" or ["PM 2.5"] in jq


class MissingColumn(UsageError):
    """A table lacks a required column. The message ends with the hint, which a caller may know better."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.without_hint = message.removesuffix(hint).rstrip(". ")


def match_columns(names: Sequence[str], settings: FileSettings, label: str, hint: str = "") -> dict[str, int]:
    """Return the place among `names` of each field that the table has.

    `label` names the table in errors. `hint` is what else its reader can say of why a column may be missing.
    """
    places = {field.name: _place_of(field, names, label, hint) for field in fields_of(settings)}
    return {name: place for name, place in places.items() if place is not None}


def keys_for_transform(names: Sequence[str], settings: FileSettings) -> list[str]:
    """Return each column's key in a row's object: its name, or the transform's own spelling of that name."""
    program = settings.transform
    if not program or settings.base64:  # With `base64`, the program is not given the row.
        return list(names)
    looked_up = {bare or quoted for bare, quoted in _LOOKUP.findall(program)}
    spellings = {loose(name): name for name in sorted(looked_up)}
    columns_alike = Counter(map(loose, names))
    # A name that is written out anywhere may be relied on as it stands, as in {Time} or by `y`.
    written = "\n".join([program, settings.batch or "", *(field.name for field in fields_of(settings))])

    def key_of(name: str) -> str:
        spelling = spellings.get(loose(name))
        if not spelling or columns_alike[loose(name)] > 1:
            return name
        return name if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", written) else spelling

    return list(map(key_of, names))


def _place_of(field: Field, names: Sequence[str], label: str, hint: str) -> int | None:
    """Return a field's column, or None for an optional field that is absent."""
    places = [place for place, name in enumerate(names) if name == field.name]
    if not places:
        places = [place for place, name in enumerate(names) if loose(name) == loose(field.name)]
    if len(places) > 1:
        rivals = " and ".join(f"{shortened(names[place])} (column {place + 1})" for place in places[:5])
        is_repeated = len({names[place] for place in places}) == 1
        advice = "The name occurs twice: rename a column" if is_repeated else "Spell it exactly, or rename a column"
        raise UsageError(f"{label}: {field.setting} names {field.name!r}, which could be {rivals}. {advice}")
    if places:
        return places[0]
    if field.required:
        advice = _advice(field, names, hint)
        raise MissingColumn(f"{label} has no column {field.name!r}, which {field.setting} names. {advice}", hint)
    return None


def _advice(field: Field, names: Sequence[str], hint: str) -> str:
    """List the columns for a user whose field is not among them, and name the likeliest cause."""
    advice = "Its columns are " + (", ".join(map(shortened, names[:_MOST_COLUMNS_LISTED])) or "none")
    if len(names) > _MOST_COLUMNS_LISTED:
        advice += f" and {len(names) - _MOST_COLUMNS_LISTED} more"
    if nearest := get_close_matches(field.name, names[:1000], n=1):
        return f"{advice}. Did you mean {shortened(nearest[0])}?"
    return f"{advice}. {hint}" if hint else advice


def loose(name: str) -> str:
    """Return a name without its case, spacing and typography, for comparison."""
    folded = "".join(unicodedata.normalize("NFKC", name).casefold().split())
    # numpy and many loggers write the header as a comment.
    return folded.lstrip("\ufeff").removeprefix("#")
