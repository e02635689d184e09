"""Every output: first the fields of each, and then the table that says where each goes.

All else follows from this file: the topics that are created and checked, the Avro schemas that are registered, the
file flags of `replay`, the columns of CSV, and the frames of `Calibrator`.

- To add a field, declare it last in its Struct. `events/predictions.py` says where a prediction's values are found.
- To add an output, declare a Struct and add a row to `OUTPUTS`. A stage then hands its rows to `batch.notes.emit`.
  The Struct needs `sensor`, which keys its messages, and `channel`, which the engine fills in.

Users' programs rely on the names and the order of the fields, so those never change. docs/events.md explains each.
"""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from operator import attrgetter
from typing import Annotated, Any

from msgspec import UNSET, Struct, json

from stream_blr.errors import Unusable
from stream_blr.outputs import fields
from stream_blr.outputs.audit import AuditRecord
from stream_blr.outputs.fields import Field, NotInFrames
from stream_blr.outputs.payloads import as_text, with_controls_escaped
from stream_blr.outputs.reasons import WHAT_TO_DO

KEPT_BYTES = 2**16  # of a rejected event
_PAYLOAD_BYTES = 88_500  # for its base64 and its text together, since topics are sized for rejections of 90 kB
_ENCODER = json.Encoder()


class Prediction(Struct, gc=False):
    """The estimate for one reading, made before its y was learned."""

    model: fields.Text
    sensor: fields.Text
    time: fields.Time
    x: Annotated[fields.Features, NotInFrames()]
    y: fields.Number
    mean: fields.Number
    epistemic_variance: fields.Number
    aleatoric_variance: fields.Number
    std: fields.Number
    lower: fields.Number
    upper: fields.Number
    n: fields.Count
    reference_age_seconds: fields.Number
    flags: fields.Flags
    source: Annotated[fields.EventSource, NotInFrames()]
    channel: fields.Channel = UNSET
    carried: fields.Carried = UNSET
    exceedance: fields.Exceedance = UNSET
    calibration: fields.CalibrationId = UNSET


class Rejection(Struct, gc=False):
    """An event that cannot be used, and why."""

    source: fields.EventSource
    sensor: fields.TextOrNone
    reason: fields.Text
    message: fields.Text
    value_base64: Annotated[fields.Text, NotInFrames()]
    truncated: Annotated[fields.Truth, NotInFrames()]
    channel: fields.Channel = UNSET  # None where the fault is not one channel's
    value: Annotated[fields.TextOrNone, NotInFrames()] = None  # None unless the bytes are text
    advice: fields.Text = ""

    @classmethod
    def of(cls, problem: Unusable, source: Any, sensor: str | None, original: bytes | None) -> "Rejection":
        """Reject an event, keeping the start of the bytes that it was sent as."""
        original = original or b""
        kept, is_cut = original[:KEPT_BYTES], len(original) > KEPT_BYTES
        encoded = b64encode(kept).decode()
        text = as_text(kept, is_cut, room=_PAYLOAD_BYTES - len(encoded))
        advice = WHAT_TO_DO.get(problem.reason, "")
        return cls(source, sensor, problem.reason, str(problem), encoded, is_cut, value=text, advice=advice)


class PeriodMean(Struct, gc=False):
    """The mean of one sensor's estimates over one of `output.periods`."""

    model: fields.Text
    sensor: fields.Text
    period: fields.Text
    start: fields.Time
    end: fields.Time
    mean: fields.Number
    epistemic_variance: fields.Number
    aleatoric_variance: fields.Number
    std: fields.Number
    lower: fields.Number
    upper: fields.Number
    count: fields.Count
    completeness: fields.Share
    flags: fields.Flags
    channel: fields.Channel = UNSET
    revision: fields.LaterCount = 0
    exceedance: fields.Exceedance = UNSET


@dataclass(frozen=True)
class Output:
    """One row of the table. Its methods take the `Settings`."""

    name: str  # of its attribute on `Calibrator`, and of its flag in `replay`
    title: str  # what messages to the user call it
    row_type: type[Struct]
    setting: str | None = None  # which turns it on. Without one it is always on.
    setting_example: str = "true"
    topic_setting: str | None = None  # which names its topic. While that is unset, the topic is <group>-<suffix>.
    topic_suffix: str | None = None  # The default is the name.
    partitions: int | None = None  # of its topic, when created. The default is as many as the input has.
    is_always_json: bool = False  # even with `output.format: avro`, or `--format csv`
    is_kept_for_good: bool = False  # whether its topic is created without a limit on the age of messages
    file_help: str | None = None  # With this, `replay --NAME FILE` writes it.

    def is_on(self, settings: Any) -> bool:
        """Say whether these settings ask for the output."""
        return self.setting is None or _is_set(settings, self.setting)

    def topic(self, settings: Any) -> str:
        """Return the name of the output's topic."""
        chosen: str | None = attrgetter(self.topic_setting)(settings) if self.topic_setting else None
        return chosen or f"{settings.kafka.group_id}-{self.topic_suffix or self.name}"

    @cached_property
    def all_fields(self) -> list[Field]:
        """Every field that is declared, whatever the settings."""
        return fields.declared_fields(self.row_type)

    def published_fields(self, settings: Any) -> list[Field]:
        """Return the fields that are published under these settings."""
        return [each for each in self.all_fields if not each.only_with or _is_set(settings, each.only_with.setting)]

    def csv_fields(self, settings: Any) -> list[Field]:
        """Return the published fields, with the thresholds that their columns are named after."""
        thresholds = {name: own.output.thresholds for name, own in settings.by_channel().items()}
        published = self.published_fields(settings)
        return [replace(each, thresholds=thresholds) if each.kind.csv == "thresholds" else each for each in published]

    def schema_fields(self, settings: Any) -> list[Field]:
        """Return the fields of the Avro schema: the published ones, and those that every schema has."""
        published = self.published_fields(settings)
        permanent = [each for each in self.all_fields if each.only_with and each.only_with.is_always_in_schema]
        return [each for each in self.all_fields if each in published or each in permanent]

    def avro_schema(self, settings: Any) -> str:
        """Return the text of the schema that is registered for the output's topic."""
        return fields.avro_schema(self.row_type.__name__, self.schema_fields(settings))


# `replay` writes the predictions to standard output, so they have no flag.
PREDICTIONS = Output("predictions", "predictions", Prediction, topic_setting="kafka.output_topic")
REJECTIONS = Output(
    "rejections",
    "rejections",
    Rejection,
    topic_suffix="rejected",
    partitions=1,
    is_always_json=True,
    file_help="Write every rejection here, as JSON Lines, and show only a few.",
)
PERIOD_MEANS = Output(
    "periods",
    "period means",
    PeriodMean,
    setting="output.periods",
    setting_example="[1h, 1d]",
    topic_setting="kafka.periods_topic",
    file_help="Write the means of output.periods here.",
)

AUDIT = Output(
    "audit",
    "audit records",
    AuditRecord,
    setting="output.audit",
    topic_setting="kafka.audit_topic",
    is_always_json=True,
    is_kept_for_good=True,
    file_help="Write the audit records here, for `explain`.",
)

OUTPUTS = (PREDICTIONS, REJECTIONS, PERIOD_MEANS, AUDIT)


def enabled_outputs(settings: Any) -> list[Output]:
    """Return the outputs that these settings ask for."""
    return [output for output in OUTPUTS if output.is_on(settings)]


def as_json_lines(rows: Iterable[Any]) -> bytes:
    """Encode rows of one output. Rejections quote whatever was sent, so their control characters are all escaped."""
    rest = iter(rows)
    first = list(islice(rest, 1))
    lines = _ENCODER.encode_lines(chain(first, rest))
    return with_controls_escaped(lines) if first and isinstance(first[0], Rejection) else lines


def _is_set(settings: Any, path: str) -> bool:
    """Say whether a setting is neither unset, false nor empty, for the whole deployment or for any one channel."""
    return any(map(attrgetter(path), [settings, *settings.by_channel().values()]))
