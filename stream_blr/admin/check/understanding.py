"""Says how a sample of events is understood, so that a user can spot a wrong setting before anything is learned.

For each channel it gives the counts, the first few events, the range of each value, and examples of the rejections.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_blr.admin.check.near_misses import modes_in_another_case, tags_just_apart
from stream_blr.admin.check.sampling import Sample
from stream_blr.admin.tables import channel_and_unit
from stream_blr.engine.engine import Engine
from stream_blr.engine.results import SERVICE
from stream_blr.events.flags import Mark
from stream_blr.events.modes import FLAG_BY_MODE
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Events, Readings, Received
from stream_blr.events.rejections import Rejection
from stream_blr.events.tags import EndOfInput
from stream_blr.formats.times import to_iso
from stream_blr.formats.wanted import series_field
from stream_blr.observe.input_warnings import warn_of_encoded_names
from stream_blr.observe.rejection_text import advice_lines, example_lines
from stream_blr.settings.fields import ReferenceSettings
from stream_blr.settings.schema import Settings

_MOST_EXAMPLES = 5
_MOST_RANGES = 20


class _Event(NamedTuple):
    sensor: str
    time: float
    features: dict[str, float]  # empty for a reference
    y: float | None


def explain_sample(sample: Sample, settings: Settings) -> tuple[list[str], bool]:
    """Return the lines to show, and whether the sample is usable. It is not if a channel rejects all that it gets."""
    delays = {channel: own.input.delay for channel, own in settings.by_channel().items()}
    # A sample may well be shorter than a delay, which is no fault of its readings.
    settings = _without_delays(settings)

    rows = sample.decoded.rows
    if isinstance(rows, Readings) and settings.input.long:  # A topic's sample has one partition after another.
        rows = rows[np.argsort(rows.time, kind="stable")]
        rows = rows.with_columns(flags=rows.flags | int(Mark.IN_ORDER))
    # A blank engine finds what the decoder cannot, such as features that change or do not fit the model.
    events = Events.of_readings(rows) if isinstance(rows, Readings) else Events.of_references(rows)
    engine = Engine(settings)
    results = engine.process(events)
    if settings.input.long and not results.references:
        rest = engine.publish(engine.release_tags(EndOfInput(may_go_on=bool(len(results.predictions)))))
        predictions = Predictions.joined([results.predictions, rest.predictions])
        results = replace(results, predictions=predictions, rejections=results.rejections + rest.rejections)
    accepted = rows if results.references else results.predictions.steps
    all_rejections = sample.decoded.rejections + results.rejections

    lines: list[str] = []
    is_usable = True
    for channel, own_settings in settings.by_channel().items():
        if results.references and not own_settings.reference:
            continue
        usable = _as_events(accepted[accepted.channel == channel] if channel else accepted)
        # A rejection that names no channel holds for all of them.
        rejections = [each for each in all_rejections if not each.channel or each.channel == channel]
        lines.append(_heading(sample, channel, len(usable), len(rejections), settings))
        if not usable and not rejections and not results.outcomes[SERVICE] and (sample.decoded.filtered or len(rows)):
            is_reference = not isinstance(rows, Readings)
            lines.append(f"  none is selected: {_likely_filter(own_settings.reference if is_reference else None)}")
        is_spot = own_settings.reference is not None and own_settings.reference.stamp == "instant"
        details = [
            *(_describe(event, is_spot) for event in usable[:_MOST_EXAMPLES]),
            *_ranges(usable),
            *_examples(rejections),
        ]
        lines += [f"  {detail}" for detail in details]
        if isinstance(rows, Readings):
            own_rows = rows[rows.channel == channel] if channel else rows
            if mode := own_settings.input.mode:
                lines.append(f"  {_modes(own_rows, mode.field)}")
            lines += [f"  {line}" for line in modes_in_another_case(own_rows, own_settings.input)]
            if sum(each.reason == "missing_field" for each in rejections) > len(usable):
                lines += [f"  {line}" for line in tags_just_apart(own_rows, own_settings.input)]
        if usable and not own_settings.reference and all(event.y is None for event in usable):
            setting = f"channels.{channel}.y" if channel else "input.y"
            lines.append(f"  none has a y, so nothing would be learned: is {setting} ({own_settings.input.y!r}) right?")
        if usable and delays[channel] and not results.references:
            known = {name for event in usable for name in event.features}
            if unknown := sorted(delays[channel].keys() - known):
                lines.append(
                    f"  input.delay names {unknown[0]!r}, which is a feature of none, so all would be rejected"
                )
                is_usable = False
            else:
                lines.append("  these are the events' own values, before input.delay is applied")
        if rejections and not usable:
            is_usable = False
    warn_of_encoded_names(accepted.sensor)
    return lines, is_usable


def _likely_filter(reference: ReferenceSettings | None) -> str:
    """Ask about each setting that may have filtered out all of a sample. `reference` is None for readings."""
    where = "does `where` spell its values as the events do?"
    if reference is None:
        return where
    questions = [where] if reference.where else []
    if reference.sites:
        field = series_field(reference)
        questions.append(f"is reference.site ({field!r}) the field that names a site of reference.sites?")
    questions.append(f"is reference.y ({reference.y!r}) the field that holds the values?")
    return " Or ".join(questions)


def _without_delays(settings: Settings) -> Settings:
    channels = {name: channel.model_copy(update={"delay": None}) for name, channel in settings.channels.items()}
    return settings.model_copy(update={"input": settings.input.model_copy(update={"delay": {}}), "channels": channels})


def _heading(sample: Sample, channel: str | None, usable: int, rejected: int, settings: Settings) -> str:
    label = sample.source + channel_and_unit(channel, settings.unit(channel))
    filtered = "filtered by every channel" if channel else "filtered"
    return f"{label}: {usable} usable, {rejected} rejected and {sample.decoded.filtered} {filtered} in the sample"


def _as_events(rows: Received) -> list[_Event]:
    """Turn columns into one object for each event, which a sample is small enough for."""
    events = []
    for row, y in enumerate(rows.y.tolist()):
        features: dict[str, float] = {}
        if isinstance(rows, Readings):
            # A row of x is as wide as the widest layout, so it may be longer than its names.
            features = dict(zip(rows.layouts[rows.layout[row]].names, rows.x[row].tolist(), strict=False))
        events.append(_Event(rows.sensor[row], rows.time[row], features, None if math.isnan(y) else y))
    return events


def _describe(event: _Event, is_spot: bool) -> str:
    y = "no y" if event.y is None else f"y = {event.y:.10g}"
    if not event.features:
        return f"sensor {event.sensor!r}, {'sampled at' if is_spot else 'period from'} {to_iso(event.time)}: {y}"
    features = ", ".join(f"{name} = {value:.10g}" for name, value in event.features.items())
    return f"sensor {event.sensor!r} at {to_iso(event.time)}: {features}; {y}"


def _ranges(events: list[_Event]) -> list[str]:
    """Give the range of each feature and of y, which shows up a marker such as -200 that `missing` does not list."""
    values = defaultdict[str, list[float]](list)
    for event in events:
        for name, value in event.features.items():
            values[name].append(value)
        if event.y is not None:
            values["y"].append(event.y)
    lines = [f"{name} runs from {min(seen):.6g} to {max(seen):.6g}" for name, seen in values.items()]
    return lines[:_MOST_RANGES]


def _modes(rows: Readings, field: str) -> str:
    """Count the events of each mode, which shows up a field or a value that is misspelt."""
    counts = {mode: int(rows.flagged(flag).sum()) for mode, flag in FLAG_BY_MODE.items()}
    if not any(counts.values()):
        return f"modes: all are measuring, as none has a listed value in the field {field!r}"
    counts = {"measuring": len(rows) - sum(counts.values()), **counts}
    return "modes: " + ", ".join(f"{count} {mode}" for mode, count in counts.items() if count)


def _examples(rejections: list[Rejection]) -> list[str]:
    """Describe the earliest rejection with each of a few different messages, and then count and advise by reason."""
    earliest_by_message: dict[str, Rejection] = {}
    earliest_by_reason: dict[str, Rejection] = {}
    for rejection in rejections:
        earliest_by_message.setdefault(rejection.message, rejection)
        earliest_by_reason.setdefault(rejection.reason, rejection)
    # Every reason gets an example, however many different messages another has.
    examples = list(earliest_by_message.values())[:_MOST_EXAMPLES]
    examples += [each for each in earliest_by_reason.values() if each not in examples]
    lines = [line for each in examples for line in example_lines(each, f"offset {each.source.offset}")]
    counts = Counter(rejection.reason for rejection in rejections)
    if len(examples) < len(rejections):
        lines.append("rejected in all: " + ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common()))
    return lines + advice_lines(counts)
