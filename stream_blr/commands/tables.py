"""Calibrations as tables for people."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from stream_blr.engine.portable import Calibration
from stream_blr.observe.logs import printable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    unit, size = next(((unit, size) for unit, size in _UNITS if abs(seconds) >= 2 * size), ("s", 1))
    return f"{seconds / size:,.0f} {unit}"


def show_calibrations(calibrations: list[Calibration]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not calibrations:
        console.print("no calibrations are stored")
    for each in calibrations:
        serial = f", serial {each.serial}" if each.serial else ""
        console.print(printable(f"{each.sensor}{serial}"), style="bold")
        learned = f"{each.last_learned:%Y-%m-%d %H:%M:%S} UTC" if each.last_learned else "-"
        console.print(f"  {each.model['kind']} model, {each.n:,} pairs learned")
        console.print(f"  last reference {learned}, age {_age(each.reference_age_seconds)}")
        console.print(
            f"  noise std {_figure(each.noise_std, '.4g')}, recent coverage {_figure(each.recent_coverage, '.1%')}, "
            f"recent RMSE {_figure(each.recent_rmse, '.4g')}"
        )
        if each.coefficients is None:
            console.print("  warming up: no coefficients yet\n")
            continue
        headings = ("lasting value", "standard uncertainty", "fading correction")
        numbers = (Column(heading, justify="right") for heading in headings)
        table = Table(Column("coefficient", overflow="fold"), *numbers, box=box.SIMPLE_HEAD)
        for name, coefficient in each.coefficients.items():
            correction = _figure((each.correction or {}).get(name), "+.3g")
            table.add_row(
                printable(name), _figure(coefficient.value, ".7g"), _figure(coefficient.std, ".3g"), correction
            )
        console.print(table)
