"""Takes the unit off cells such as `14.0 µg/m³` or `67%`.

A column has one unit or none: that of most of its first numbers or, on a pipe, of the very first. A cell with any other
unit keeps its text, and so is rejected. Nothing is ever converted, and `<0.5` is no number with a unit.

Where it is not known which columns hold numbers, as before a transform, `17a` and `12 Elm` may be names. A column then
has a unit only if that is plainly one.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

_CELLS_THAT_DECIDE = 1000
_LONGEST_CELL = 60
_QUANTITY = re.compile(
    r"(?P<number>[-+−]?[.,]?\d(?:[\d.,'’]|\s(?=\d))*+(?:[eE][-+]?\d+)?+)\s*"
    # Neither the x of 0x1F nor a multiplier, as in 1.2k, is a unit.
    r"(?P<unit>(?![kM]$|[xX]|[¹²³¼½¾⁰-⁹])(?:[^\W\d_]|[%‰°℃℉#/])(?:[^\W\d_]|[-%°/·^.() ⁻123])*)?"
)
# A symbol, a ratio, a usual abbreviation, or a single letter after a fraction. It is given text in NFKC.
_PLAIN_UNIT = re.compile(
    r"[%‰°μΩ]|[a-zA-Z#] ?/ ?[a-zA-Z]|[.,]\d+\s*[ACFKVWm]$"
    r"|\d\s*(?i:pp[mbt]v?|[hk]?pa|m?bar|mmhg|psi|m[vamg]|[cn]m|ug|m[23]|k?ohms?|k?hz|dba?|lux|lx|ntu|deg ?[cf]?)\b"
)


class _Quantity(NamedTuple):
    number: str
    unit: str  # may be empty


class Units:
    """Learns and removes the units in one table's columns."""

    def __init__(self, markers: Collection[str], *, is_pipe: bool, may_hold_names: bool = False) -> None:
        """`markers` are the cells that stand for a missing value, which stay as they are."""
        self._markers = markers
        self._may_hold_names = may_hold_names
        # On a pipe, it must not matter which rows arrive together.
        self._sample_size = 1 if is_pipe else _CELLS_THAT_DECIDE
        self._has_units: dict[str, bool] = {}  # by column, once it has shown a number
        self._units: dict[tuple[str, Hashable], str] = {}  # by column and kind of row

    def remove(self, name: str, cells: list[str], kinds: Iterable[Sequence[str]]) -> list[str]:
        """Return a column without its unit.

        `kinds` are the columns that say which quantity a row holds, as in the long format. Each has its own unit.
        """
        # A column without numbers has few different cells, which are quick to try.
        if name not in self._has_units and any(map(self._quantity, set(cells))):
            self._has_units[name] = any(map(self._shows_unit, self._first_quantities(cells)))
        if not self._has_units.get(name):
            return cells
        rows_by_kind = defaultdict[Hashable, list[int]](list)
        for row, (_, *kind) in enumerate(zip(cells, *kinds, strict=True)):
            rows_by_kind[tuple(kind)].append(row)
        bare = list(cells)
        for key, rows in rows_by_kind.items():
            unit = self._unit_of((name, key), (cells[row] for row in rows))
            for row in rows:
                quantity = self._quantity(cells[row])
                if quantity and quantity.unit == unit:
                    bare[row] = quantity.number
        return bare

    def _unit_of(self, key: tuple[str, Hashable], cells: Iterable[str]) -> str:
        """Return the unit of one kind of row in one column, which these cells settle if none have before."""
        if key not in self._units and (units := [each.unit for each in self._first_quantities(cells)]):
            ((commonest, count),) = Counter(units).most_common(1)
            self._units[key] = commonest if 2 * count > len(units) else ""
        return self._units.get(key, "")

    def _shows_unit(self, quantity: _Quantity) -> bool:
        if self._may_hold_names:
            return bool(_PLAIN_UNIT.search(quantity.number + quantity.unit))
        return bool(quantity.unit)

    def _first_quantities(self, cells: Iterable[str]) -> Iterator[_Quantity]:
        return islice(filter(None, map(self._quantity, filter(None, cells))), self._sample_size)

    def _quantity(self, cell: str) -> _Quantity | None:
        """Return what a cell holds, or None if that is no number."""
        text = cell.strip()
        found = len(text) <= _LONGEST_CELL and text not in self._markers and _QUANTITY.fullmatch(text)
        if not found:
            return None
        # Both µg/m³ and μg/m3 are one unit.
        return _Quantity(found["number"], unicodedata.normalize("NFKC", found["unit"] or ""))
