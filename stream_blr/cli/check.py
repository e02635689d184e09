"""`check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from stream_blr.cli.common import Config, ReferenceFile, reference_settings, start
from stream_blr.errors import Failure
from stream_blr.observe.logs import printable

if TYPE_CHECKING:
    from stream_blr.events.types import Decoded, Event
    from stream_blr.settings.schema import Settings

_SHOWN = 5
_SHOWN_RANGES = 20


def check(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A file to look at, in place of Kafka.")] = None,
    reference: ReferenceFile = None,
    config: Config = None,
) -> None:
    """Validate the settings and show how a few events are understood. Changes nothing."""
    from stream_blr.daemon.sampling import check_file, check_kafka
    from stream_blr.engine.blueprint import check_model_settings
    from stream_blr.events.types import brief

    settings = start(config, runs_model=True)
    check_model_settings(settings)
    print(f"the settings are valid; the model is {settings.model.kind}")
    findings = [check_file(file, settings, None)] if file else []
    if reference:
        findings.append(check_file(reference, settings, reference_settings(settings)))
    unusable, sensors = [], []
    for source in findings or [check_kafka(settings)]:
        for finding in source:
            if isinstance(finding, str):
                print(printable(finding))
                continue
            sensors.append(tuple(dict.fromkeys(event.sensor for event in finding[1].events)))
            if not _show(*finding, settings):
                unusable.append(finding[0])
    if len(sensors) == 2 and sensors[0] and set(sensors[0]).isdisjoint(sensors[1]):
        readings, references = (brief(names) or "no sensor" for names in sensors)
        print(f"warning: the readings are from {readings} and the references for {references}: see reference.sites")
    if unusable:
        raise Failure(f"none of the events sampled from {' and '.join(unusable)} can be used")


def _show(name: str, decoded: "Decoded", settings: "Settings") -> bool:
    """Whether the sample is empty or of some use."""
    from stream_blr.engine.engine import Engine
    from stream_blr.events.types import Reading

    # A blank engine finds what the decoder cannot, such as features that change or do not fit the model.
    refused = Engine(settings).process(decoded.events).rejections
    sources, rejections = {rejection.source for rejection in refused}, decoded.rejections + refused
    events = [event for event in decoded.events if not isinstance(event, Reading) or event.source not in sources]
    lines = [f"{name}: {len(events)} usable, {len(rejections)} rejected and {decoded.filtered} filtered in the sample"]
    lines += [f"  {_describe(event)}" for event in events[:_SHOWN]]
    lines += [f"  {text}" for text in _ranges(events)]
    examples = list({rejection.message: rejection for rejection in reversed(rejections)}.values())[:_SHOWN]
    lines += [f"  offset {each.source.offset} is rejected ({each.reason}): {each.message}" for each in examples]
    if events and not settings.reference and all(event.y is None for event in events):
        lines.append(f"  none has a y, so nothing would be learned: is input.y ({settings.input.y!r}) right?")
    print("\n".join(map(printable, lines)))
    return bool(events) or not rejections


def _ranges(events: list["Event"]) -> list[str]:
    """These show a marker such as -200 that `missing` does not list."""
    from stream_blr.events.types import Reading

    columns: dict[str, list[float]] = {}
    for event in events:
        features = zip(event.layout.names, event.values, strict=True) if isinstance(event, Reading) else ()
        for name, value in (*features, ("y", event.y)):
            if value is not None:
                columns.setdefault(name, []).append(value)
    return [f"{name} runs from {min(seen):.6g} to {max(seen):.6g}" for name, seen in columns.items()][:_SHOWN_RANGES]


def _describe(event: "Event") -> str:
    from stream_blr.events.types import Reading
    from stream_blr.formats.times import to_iso

    if not isinstance(event, Reading):
        return f"sensor {event.sensor!r}, period from {to_iso(event.start)}: y = {event.y:.10g}"
    features = ", ".join(f"{name} = {value:.10g}" for name, value in zip(event.layout.names, event.values, strict=True))
    y = "no y" if event.y is None else f"y = {event.y:.10g}"
    return f"sensor {event.sensor!r} at {to_iso(event.time)}: {features}; {y}"
