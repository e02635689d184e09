"""Prints calibrations and fleet priors as tables for people.

Names come from events, so they may hold anything. Each passes through `printable`, and the console reads no markup, so
that a name cannot control the terminal.
"""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from stream_blr.engine.exports import Calibration, FamilyPrior
from stream_blr.model.fleet_prior import QUALIFYING_PAIRS
from stream_blr.observe.logs import printable
from stream_blr.settings.schema import Settings

_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "min": 60}
_MOST_NAMES = 20
_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def show_calibrations(calibrations: list[Calibration]) -> None:
    """Print each calibration's summary, and a table of its coefficients."""
    console = _plain_console()
    if not calibrations:
        console.print("no calibrations are stored")
    for calibration in calibrations:
        _show_summary(console, calibration)
        if calibration.coefficients is None:
            console.print("  warming up: no coefficients yet\n")
            continue
        corrections = calibration.correction or {}
        table = _coefficient_table("lasting value", "standard uncertainty", "fading correction")
        for term, coefficient in calibration.coefficients.items():
            table.add_row(
                printable(term),
                _number(coefficient.value, ".7g"),
                _number(coefficient.std, ".3g"),
                _number(corrections.get(term), "+.3g"),
            )
        console.print(table)


def _show_summary(console: Console, calibration: Calibration) -> None:
    serial = f", serial {calibration.serial}" if calibration.serial else ""
    channel = channel_and_unit(calibration.channel, calibration.unit)
    last_learned = f"{calibration.last_learned:{_TIME_FORMAT}} UTC" if calibration.last_learned else "-"
    noise = _number(calibration.noise_std, ".4g", calibration.unit)
    coverage = _number(calibration.recent_coverage, ".1%")
    rmse = _number(calibration.recent_rmse, ".4g", calibration.unit)

    console.print(printable(f"{calibration.sensor}{serial}{channel}"), style="bold")
    console.print(f"  {calibration.model['kind']} model, {calibration.n:,} pairs learned")
    console.print(f"  last reference {last_learned}, age {spell_age(calibration.reference_age_seconds)}")
    console.print(f"  recent RMSE {rmse} (the error at recent references), recent coverage {coverage}")
    console.print(f"  noise std {noise} (short-term scatter only, not the field error)")
    if calibration.services:
        console.print(f"  last service {calibration.services[-1]:{_TIME_FORMAT}} UTC")
    elif calibration.first_reading:
        console.print(f"  no service yet: its days count from {calibration.first_reading:{_TIME_FORMAT}} UTC")
    for start, end in calibration.retracted:
        console.print(f"  retracted from {start:{_TIME_FORMAT}} until {end:{_TIME_FORMAT}} UTC")


def show_priors(priors: list[FamilyPrior], settings: Settings) -> None:
    """Print each family's fleet prior: which sensors it comes from, and a table of its coefficients."""
    console = _plain_console()
    if not priors:
        console.print(f"no fleet prior yet: a family needs two sound units with {QUALIFYING_PAIRS} pairs each")
    for prior in priors:
        unit = settings.unit(prior.channel)
        family = f" of the family {prior.family}" if prior.family else ""
        left_out = f": {_names(prior.left_out)}" if prior.left_out else ""

        console.print(printable(f"fleet prior{family}{channel_and_unit(prior.channel, unit)}"), style="bold")
        console.print(f"  {len(prior.sites):,} site(s): {_names(prior.sites)}")
        console.print(f"  {len(prior.units):,} units, of {prior.qualified:,} with enough pairs: {_names(prior.units)}")
        console.print(f"  {len(prior.left_out):,} left out{left_out}")
        if prior.raw:
            console.print(printable(f"  uses {prior.raw} as it stands, which beats a fit to the other sites"))
        console.print(
            f"  noise std {_number(prior.noise_std, '.4g', unit)} (scatter about a unit's own fit, not the field error)"
        )
        table = _coefficient_table("value", "spread between units")
        for term, coefficient in prior.coefficients.items():
            table.add_row(printable(term), _number(coefficient.value, ".7g"), _number(coefficient.spread, ".3g"))
        console.print(table)


def channel_and_unit(channel: str | None, unit: str | None) -> str:
    """Return what follows a name in a heading, such as ", channel no2 in ppb"."""
    channel_words = f", channel {channel}" if channel else ""
    unit_words = f" in {unit}" if unit else ""
    return channel_words + unit_words


def _plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _coefficient_table(*headings: str) -> Table:
    """Start a table with a column for the term, and a column of numbers under each heading."""
    numbers = (Column(heading, justify="right") for heading in headings)
    return Table(Column("coefficient", overflow="fold"), *numbers, box=box.SIMPLE_HEAD)


def _number(value: float | None, style: str, unit: str | None = None) -> str:
    """Format a number with its unit, or give a dash for one that is unknown."""
    if value is None:
        return "-"
    return printable(f"{value:{style}} {unit or ''}".strip())


def _names(names: list[str]) -> str:
    """Join the first few names with commas."""
    shown = printable(", ".join(names[:_MOST_NAMES]))
    return f"{shown}, ..." if len(names) > _MOST_NAMES else shown


def spell_age(seconds: float | None) -> str:
    """Give a duration in the largest unit of which it has at least two."""
    if seconds is None:
        return "unknown"
    for unit, size in _SECONDS_BY_UNIT.items():
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:,.0f} s"
