"""Writes a sheet's rows as lines of CSV, so that a workbook is read by the very rules of a text table.

Row n becomes line n. What a cell's type has settled must not fall into doubt again as text, so:

- A date or a clock is written in ISO 8601.
- A fraction is written without a decimal mark, 12.5 as 125e-1. Only the cells that are text then decide the sheet's
  mark, and no mark can change a number. In any other column than one of used numbers, a fraction keeps its point.
- Each row is as wide as the header, since a sheet omits empty cells and may have notes beside its table.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from stream_blr.errors import UsageError
from stream_blr.files.columns import loose
from stream_blr.files.header_by_shape import NUMBER_START
from stream_blr.files.repeated_names import numbered
from stream_blr.files.typed_cells import plain, spelt
from stream_blr.formats.applicable import Kind, settings_for
from stream_blr.formats.wanted import FileSettings, fields_of

_HEAD_ROWS = 200  # among which the header is looked for


class Uncalculated(NamedTuple):
    """A formula whose result was not saved with it."""

    address: str  # such as B2


class SheetText:
    """Is given each row of a sheet in turn. `label` names the sheet in errors."""

    def __init__(self, settings: FileSettings, label: str) -> None:
        self._settings, self._label = settings, label
        fields = fields_of(settings)
        self._roles = {loose(field.name): field.role for field in reversed(fields)}
        self._required = {loose(field.name) for field in fields if field.required}
        self._filled_rows = 0
        self._width = 0
        # These are known from the header on.
        self._used: dict[str, int] = {}
        self._with_points: set[int] = set()
        self._time_places: list[int] = []
        if settings.columns:
            self._follow_header(settings.columns)

    @property
    def text_settings(self) -> FileSettings:
        """The settings by which to read the lines."""
        return settings_for(self._settings, Kind.TEXT_TABLE).model_copy(update={"delimiter": ",", "encoding": "utf-8"})

    def line(self, cells: list[Any]) -> bytes:
        """Return the next row as a line. It has no empty cells at its end."""
        if not cells:
            return b"\n"
        self._filled_rows += 1
        texts = [_text(cell) for cell in cells]
        is_header = self._filled_rows <= _HEAD_ROWS and self._follow_header(texts)
        if not self._used:
            self._width = max(self._width, len(cells))
        padding = self._width - len(cells)
        cells, texts = cells[: self._width] + [None] * padding, texts[: self._width] + [""] * padding
        if not is_header:
            self._respell(cells, texts)
        return ",".join(map(_quoted, texts)).encode(errors="replace") + b"\n"

    def _follow_header(self, texts: list[str]) -> bool:
        """Take this row for the header if it has all required fields and no fewer than any before, and say so."""
        names = list(map(loose, numbered(texts)))
        used = {name: names.index(name) for name in self._roles if name in names}
        if not used or not self._required <= used.keys() or len(used) < len(self._used):
            return False
        self._used = used
        self._width = len(texts)
        self._with_points = {place for name, place in used.items() if self._roles[name] != "number"}
        self._time_places = [used[name] for name in map(loose, self._settings.time_fields) if name in used]
        return True

    def _respell(self, cells: list[Any], texts: list[str]) -> None:
        """Change the texts of a row of data as the module's rules ask."""
        for place, cell in enumerate(cells):
            if type(cell) is float and "." in texts[place] and self._is_read_as_a_number(place):
                texts[place] = _without_mark(texts[place])
            elif type(cell) is Uncalculated and place in self._used.values() and self._is_reading(cells, texts):
                raise UsageError(
                    f"{self._label}: the formula in cell {cell.address} has no saved result. "
                    "Open the workbook in a spreadsheet program, and save it again"
                )

    def _is_read_as_a_number(self, place: int) -> bool:
        """Say whether a column holds numbers that are used. A transform may use any that has no other role."""
        is_used = place in self._used.values() or bool(self._settings.transform)
        return is_used and place not in self._with_points

    def _is_reading(self, cells: list[Any], texts: list[str]) -> bool:
        """Say whether a row may be a reading, and is not one of the totals below them."""
        return all(type(cells[at]) is Uncalculated or texts[at][:1].isdigit() for at in self._time_places[:1])


def may_be_table(rows: Iterable[Sequence[Any]], settings: FileSettings) -> bool:
    """Say whether a sheet is more than notes: some row has the required columns, or two numbers or times.

    Numbers count without a header, so that a second month is not passed over for a misspelt or missing one.
    """
    required = {loose(field.name) for field in fields_of(settings) if field.required}
    for row in rows:
        texts = [_text(cell) for cell in row if cell is not None]
        is_header = bool(required) and required <= set(map(loose, texts))
        if is_header or sum(bool(NUMBER_START.match(text)) for text in texts) > 1:
            return True
    return False


def _text(cell: Any) -> str:
    if cell is None:
        return ""
    if type(cell) is bool:
        return str(cell).lower()
    if type(cell) is float:
        return spelt(cell)
    if type(cell) is Uncalculated:
        return f"the formula in {cell.address} has no saved result"
    return " ".join(str(plain(cell)).splitlines()).strip()


def _without_mark(number: str) -> str:
    sign, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _quoted(text: str) -> str:
    # A line that starts with a bracket would pass for JSON.
    needs_quotes = "," in text or '"' in text or text.startswith(("{", "["))
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
