"""A verdict in plain words. The report, the summary and the scores file all use these, and so tell one story."""

from collections.abc import Iterator
from typing import NamedTuple

from stream_blr.events.rejections import brief
from stream_blr.formats.times import to_iso
from stream_blr.scoring.verdict import Contest, Verdict

NO_VERDICT = "There is no verdict: no held-out reference has an estimate to compare with."

_DOMINATED = 2  # An RMSE of so many times the median sensor's is mostly that of a few sensors.
_NAMED_SUSPECTS = 5
_RIVALS = {"raw": "the raw value", "static": "a static least-squares fit"}

# By the outcome against the static fit: if the raw value is beaten, and if no raw value is known.
_HEADLINES = {
    "better": (
        "Calibrating is worth it here: stream-blr beats both the raw value and a static fit.",
        "stream-blr is worth it here: it beats a static fit.",
    ),
    "same": (
        "Calibrating helps here, but stream-blr is no better than a static fit.",
        "stream-blr is no better than a static fit here.",
    ),
    "unclear": (
        "Calibrating helps here, but this run cannot tell stream-blr from a static fit.",
        "This run cannot tell stream-blr from a static fit.",
    ),
    "worse": (
        "Calibrating helps here, but stream-blr is worse than a static fit.",
        "stream-blr is worse than a static fit here.",
    ),
    None: (
        "Calibrating helps here: stream-blr beats the raw value.",
        "This run has nothing to compare stream-blr with.",
    ),
}
_RAW_IS_NOT_BEATEN = {
    "same": "Calibrating with stream-blr is not worth it here: it is no better than the raw value.",
    "unclear": "This run cannot tell stream-blr from the raw value.",
    "worse": "Calibrating with stream-blr is not worth it here: it is worse than the raw value.",
}
_HELPS_MOST = "Calibrating helps most sensors here, but a few have errors so large that they undo the gain."
_TELLS_NOTHING = "Calibrating is not worth it here: stream-blr is no better than guessing without the sensor."


class Words(NamedTuple):
    headline: str
    findings: list[str]  # the figures behind it
    notes: list[str]  # how they were measured, and what they do not show


def in_words(verdict: Verdict, unit: str | None) -> Words:
    return Words(_headline(verdict), list(_findings(verdict, f" {unit}" if unit else "")), list(_notes(verdict)))


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def _tells_nothing(verdict: Verdict) -> bool:
    """Say whether the calibration does no more than follow the reference, which even a dead sensor allows."""
    blind = verdict.against.get("blind")
    return bool(blind and blind.outcome in ("same", "worse") and 2 * blind.sensors_ahead <= len(verdict.sensors))


def _is_dominated(verdict: Verdict) -> bool:
    return verdict.fits["calibrated"].rmse > _DOMINATED * verdict.median_rmse("calibrated") > 0


def _headline(verdict: Verdict) -> str:
    if verdict.without_suspects:
        left_out = counted(len(verdict.suspects), "suspect reference")
        return f"{_headline(verdict.without_suspects)} That leaves out {left_out}."
    raw, static = verdict.against.get("raw"), verdict.against.get("static")
    if raw and raw.outcome != "better" and _is_dominated(verdict) and 2 * raw.sensors_ahead > len(verdict.sensors):
        return _HELPS_MOST
    if raw and raw.outcome in ("same", "worse"):
        return _RAW_IS_NOT_BEATEN[raw.outcome]
    if _tells_nothing(verdict):
        return _TELLS_NOTHING
    if raw and raw.outcome == "unclear":
        return _RAW_IS_NOT_BEATEN[raw.outcome]
    with_raw, without_raw = _HEADLINES[static.outcome if static else None]
    return with_raw if raw else without_raw


def _findings(verdict: Verdict, unit: str) -> Iterator[str]:
    if not (others := verdict.without_suspects):
        yield from _figures(verdict, unit)
        return
    count = len(verdict.suspects)
    named = [f"{each.y:.10g}{unit} for {each.sensor!r} at {to_iso(each.time)}" for each in verdict.suspects]
    more = f", and {count - _NAMED_SUSPECTS:,} more" if count > _NAMED_SUSPECTS else ""
    them = "it" if count == 1 else "them"
    yield (
        f"Most of the squared error comes from {counted(count, 'reference')} that no method comes near: "
        f"{', '.join(named[:_NAMED_SUSPECTS])}{more}. Check {them}, and the readings of that time."
    )
    first, *rest = _figures(others, unit)
    yield f"Without {them}, {first[0].lower()}{first[1:]}"
    yield from rest
    yield (
        f"With {them}, the field error is {verdict.fits['calibrated'].rmse:.4g}{unit}, as in the tables and scores. "
        "Quote that unless you find a mistake."
    )


def _figures(verdict: Verdict, unit: str) -> Iterator[str]:
    def error(method: str) -> str:
        return f"{verdict.fits[method].rmse:.4g}{unit}"

    yield (
        f"The field error (RMSE) is {error('calibrated')}, "
        f"on {counted(verdict.references, 'held-out reference')} of {counted(len(verdict.sensors), 'sensor')}."
    )
    for name, rival in _RIVALS.items():
        if contest := verdict.against.get(name):
            yield f"With {rival} it is {error(name)}: {_difference(contest)}."
    if _is_dominated(verdict):
        _, worst = max(zip(verdict.sensor_rmse["calibrated"], verdict.sensors, strict=True))
        yield (
            f"A few sensors dominate these figures, most of all {brief((worst,))}: the median sensor's field error is "
            f"{verdict.median_rmse('calibrated'):.4g}{unit}. Look for faulty readings, which input.ranges keeps out."
        )
    if _tells_nothing(verdict):
        yield f"Guessing from the earlier references alone gives {error('blind')}. Check the sensor, and the clocks."
    if "published" in verdict.fits:
        yield (
            f"While the reference kept coming, the run's own error on them was {error('published')}, "
            "but that comes partly from following the reference."
        )


def _difference(contest: Contest) -> str:
    if contest.outcome == "same":
        return "about the same"
    if contest.ratio >= 2:
        size = f"stream-blr's is {contest.ratio:,.1f} times that"
    else:
        # An error that is left is never called 100% lower.
        size = f"stream-blr's is {min(abs(contest.ratio - 1), 0.99):.0%} {'lower' if contest.ratio < 1 else 'higher'}"
    return f"{size}, but not steadily enough to rule out chance" if contest.outcome == "unclear" else size


def _notes(verdict: Verdict) -> Iterator[str]:
    yield from _method(verdict)
    if verdict.has_head_start and verdict.method != "halves":
        yield "stream-blr started from stored calibrations, whose pairs the static fit did not have."
    if "static" not in verdict.against:
        yield "No sensor has enough pairs for a static fit."
    if verdict.plain_lines:
        yield f"For {counted(verdict.plain_lines, 'sensor')} the static fit has one feature alone, for lack of pairs."
    if verdict.left_out:
        yield f"Too few pairs leave {brief(tuple(verdict.left_out))} out of this comparison."
    if verdict.raw_name is None:
        yield "No feature is known to be the raw value. To compare with one, name it in --raw or input.raw."


def _method(verdict: Verdict) -> Iterator[str]:
    match verdict.method:
        case "windows":
            yield "The references that --windows hid are held out."
            if verdict.is_hindsight:
                yield "stream-blr and each sensor's static fit both have all that were shown."
            else:
                yield "Each sensor's static fit is made anew after each window, from the same references as stream-blr."
            if verdict.follows_references:
                yield "Most were hidden for under a day, so even a poor sensor can do well. Hide them for longer."
        case "checks":
            yield "Each sensor's later references are held out, half of them at most. Its static fit has all before."
            yield "stream-blr estimated each one before learning it, so it had the earlier held-out ones too."
        case "halves":
            yield (
                "The second half of each sensor's references is held out, as if the reference had been taken away. "
                "The static fit and a fresh calibration both have the first half alone."
            )
            yield "To try your own schedule of references, use --windows."
