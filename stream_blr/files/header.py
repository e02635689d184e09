"""Finds a table's header among its first lines, its delimiter, and the column of each field that the settings name.

The header is the line that holds all required fields and the most wanted ones, when split by the delimiter that suits
it best. Whatever precedes it is a title. `columns.py` says how names match. `header_by_shape.py` has the searches
for settings whose fields cannot show the header.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from stream_blr.errors import UsageError
from stream_blr.files.columns import keys_for_transform, loose, match_columns
from stream_blr.files.repeated_names import distinct_names, numbered
from stream_blr.files.splitting import inside_quotes, split_line
from stream_blr.files.text import UNDECODED
from stream_blr.formats.wanted import FileSettings, Role, fields_of, section_of

# In each, the earlier delimiter wins a tie.
_DELIMITERS = ",;\t|"
_DELIMITERS_WITH_DECIMAL_COMMA = ";,\t|"
_DELIMITER_HINT = re.compile(r'"?sep=([^"])"?', re.IGNORECASE)  # a first line that Excel understands
NUMERIC = re.compile(r"[-+\d][-+\d.,:/ TZ]*")  # a cell that looks like a number or a time, and so not like a name
_NAMES_LOOKED_FOR = 20  # So many of a header's names tell where it may occur again.


def rows_are_messages(settings: FileSettings) -> bool:
    """Say whether a table's rows must be opened like messages, so that its columns are not the settings' fields."""
    return bool(settings.transform or settings.base64)


@dataclass(frozen=True)
class Header:
    line: int  # or, if the settings give the names, the line above the first row
    delimiter: str
    names: list[str]  # without the unnamed columns at the end
    columns: dict[str, int]  # by field
    roles: dict[str, Role]  # by field
    lacks: str = ""  # a required field that is missing, which only a header further down the file may be

    def fields(self, *roles: Role) -> list[str]:
        """Return the fields that the table has in these roles."""
        return [name for name in self.columns if self.roles[name] in roles]


class Candidate(NamedTuple):
    """A line that may be the header, split by one delimiter."""

    line: int
    delimiter: str
    names: list[str]
    width: int  # how many cells it has, with the empty ones at its end
    loose_names: set[str]
    matches: int  # how many of the wanted fields it has
    is_complete: bool  # whether it has all required fields
    is_open: bool  # whether it ends inside a quoted name


class HeaderSearch:
    """Is offered a table's first lines one by one, until `is_over`, and then gives the header."""

    def __init__(self, settings: FileSettings, label: str, *, is_pipe: bool) -> None:
        self._settings, self._label = settings, label
        self._section = section_of(settings)
        self._is_pipe = is_pipe
        self._fields = fields_of(settings)
        self._required = {loose(field.name) for field in self._fields if field.required}
        if rows_are_messages(settings):
            self._required = set()
        self._wanted = {loose(field.name) for field in self._fields}
        usual_delimiters = _DELIMITERS_WITH_DECIMAL_COMMA if settings.decimal == "," else _DELIMITERS
        self._delimiters = settings.delimiter or usual_delimiters
        self._seen: list[Candidate] = []
        self._unclosed = ""  # the text so far of a line that has ended inside a quoted name

    @property
    def found(self) -> bool:
        """Whether some line so far has all required fields."""
        return any(candidate.is_complete for candidate in self._seen)

    @property
    def lines_seen(self) -> int:
        return len(self._seen)

    @property
    def is_over(self) -> bool:
        """Whether to stop offering lines. A file is searched on for a better header, but a pipe cannot wait."""
        if self._is_pipe:
            return self.found or self._data_has_begun()
        return self.found and self._data_has_begun()

    def _data_has_begun(self) -> bool:
        """Say whether the last line is plainly data, so that waiting for a better header is in vain."""
        if len(self._seen) < 2:
            return False
        above, last = self._seen[-2:]
        if len(above.names) != len(last.names) or len(last.names) < 2:
            return False
        are_numeric = map(NUMERIC.fullmatch, last.names)
        # Below a line that names a wanted field, one number is enough.
        return any(are_numeric) if above.matches else all(are_numeric)

    def offer(self, line: int, text: str) -> None:
        """Consider the table's next line."""
        if hint := _DELIMITER_HINT.fullmatch(text):
            self._delimiters = hint[1] + self._delimiters
            return
        if text.strip(f' "{_DELIMITERS}'):
            self._consider(line, text)

    def _consider(self, line: int, text: str) -> None:
        """Take note of a line that is not empty."""
        # Spreadsheets keep the line breaks of a wrapped name, so this line may go on from the one before.
        texts = [text, f"{self._unclosed} {text}"] if self._unclosed else [text]
        candidates = {each: self._best_split(line, each) for each in texts}
        self._seen.append(max(candidates.values(), key=_merit))
        self._unclosed = next((each for each in reversed(texts) if candidates[each].is_open), "")

    def header(self) -> Header:
        """Return the best line offered as the header. Raise UsageError if even that does not fit the settings."""
        if self.found:
            # Of two lines that are as good, the earlier is the header, even if the later has more cells.
            return self._header(max(self._seen, key=lambda candidate: (candidate.is_complete, candidate.matches)))
        return self._header(max(self._seen, key=_merit))

    def may_recur(self, text: str, header: Header) -> bool:
        """Say quickly whether some lines could hold another header, because words of this one occur in them."""
        text = text.lower()
        columns = islice(header.columns.values(), _NAMES_LOOKED_FOR)
        found = (_holds_word(text, _longest_word(header.names[column])) for column in columns)
        return sum(found) >= min(2, len(header.columns))

    def later_header(self, line: int, text: str, header: Header) -> Header | None:
        """Return the header that a line among the rows gives, or None if it is a row.

        A header occurs again where files were joined, or where a logger's update has changed its columns.
        """
        if rows_are_messages(self._settings):
            self._wanted = set(map(loose, header.columns))
        best = self._best_split(line, text)
        new_names = set(best.names) - set(header.names)
        if best.matches < min(2, len(header.columns)) or any(map(NUMERIC.fullmatch, new_names)):
            return None
        if best.is_complete:
            return self._header(best)
        wanted_columns = [(at, name) for at, name in enumerate(numbered(best.names)) if loose(name) in self._wanted]
        if all(header.names[at : at + 1] == [name] for at, name in wanted_columns):
            return None  # A column has been renamed but none has moved, so the old header still serves.
        absent = self._required - best.loose_names
        lacks = next((field.name for field in self._fields if loose(field.name) in absent), "")
        return replace(header, line=line, lacks=lacks) if lacks else None

    def _header(self, best: Candidate) -> Header:
        return self._header_of(best.line, best.delimiter, best.names, self._hint(best))

    def _header_of(self, line: int, delimiter: str, names: list[str], hint: str) -> Header:
        """Return the header with these names. Raise UsageError if they do not fit the settings."""
        if rows_are_messages(self._settings):
            # JSON cannot hold a damaged name as it is.
            return self._header_of_messages(
                line, delimiter, numbered([UNDECODED.sub("\ufffd", name) for name in names])
            )
        names = distinct_names(names, self._settings, self._label)
        found = match_columns(names, self._settings, self._label, hint)
        first_roles = {field.name: field.role for field in reversed(self._fields)}
        return Header(line, delimiter, names, found, first_roles)

    def _header_of_messages(self, line: int, delimiter: str, names: list[str]) -> Header:
        """Return a header in which every named column is a field, and may hold numbers."""
        wrapper = self._settings.base64
        if wrapper and wrapper not in names:
            raise UsageError(
                f"{self._label} has no column {wrapper!r}, which {self._section}.base64 names. "
                "Remove that setting for a table whose columns are the fields"
            )
        columns = {key: place for place, key in enumerate(keys_for_transform(names, self._settings)) if key}
        return Header(line, delimiter, names, columns, dict.fromkeys(columns, "number"))

    def _best_split(self, line: int, text: str) -> Candidate:
        """Split a line by the delimiter that makes it most like a header."""
        return max(self._all_splits(line, text), key=_merit)

    def _all_splits(self, line: int, text: str) -> Iterator[Candidate]:
        """Split a line by each delimiter. One that is quoted whole is opened, unless it is a wanted name."""
        inside = inside_quotes(text)
        if inside and loose(inside) not in self._wanted:
            text = inside
        return (self._candidate(line, text, delimiter) for delimiter in dict.fromkeys(self._delimiters))

    def _candidate(self, line: int, text: str, delimiter: str) -> Candidate:
        cells, is_open = split_line(text, delimiter)
        names = [cell.strip() for cell in cells]
        while names and not names[-1]:
            names.pop()
        loose_names = set(map(loose, numbered(names)))
        is_complete = self._required <= loose_names and not is_open
        matches = len(self._wanted & loose_names)
        return Candidate(line, delimiter, names, len(cells), loose_names, matches, is_complete, is_open)

    def _hint(self, header: Candidate) -> str:
        """Say which line was taken for the header, and why it may lack a column."""
        names, hint = header.names, f"They are those of line {header.line}"
        if any(NUMERIC.fullmatch(name) for name in names):
            return f"{hint}. The file needs a header line that names its columns, or set {self._section}.columns"
        if not "".join(names).isascii():
            return f"{hint}. If they look garbled, set {self._section}.encoding"
        if len(names) == 1:
            return f"{hint}. If that is several columns, set {self._section}.delimiter"
        return hint if header.matches else f"{hint}. If the file has no header, set {self._section}.columns"


def _merit(candidate: Candidate) -> tuple[bool, int, int]:
    """Return a key by which the candidate that is most like a header sorts last."""
    return candidate.is_complete, candidate.matches, len(candidate.names)


@lru_cache(1024)
def _longest_word(name: str) -> str:
    return max(re.findall(r"[^\W\d_]+", name.lower()), key=len, default=name)


def _holds_word(text: str, word: str) -> bool:
    """Say whether a word stands alone in text of lower case."""
    # Rows are mostly digits, and a single letter is far quicker to look for than a word.
    if not all(letter in text for letter in word):
        return False
    # The look behind comes last, since a pattern that starts with plain letters is searched for far more quickly.
    return bool(re.search(rf"{re.escape(word)}(?![a-z])(?<![a-z]{re.escape(word)})", text))
