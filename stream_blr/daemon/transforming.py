"""Takes a topic's messages through its `transform`.

The daemon transforms messages first, with `take_turn`, to learn how many it has time for. Those messages then carry
their results to `fields`, so that no message is transformed twice.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from stream_blr.formats.envelope import Envelope, Parsed
from stream_blr.formats.fields import Fields
from stream_blr.formats.transform import InTransit
from stream_blr.settings.fields import SourceSettings
from stream_blr.transport.kafka.columns import Messages
from stream_blr.transport.transform.worker import TransformWorker

# Returns what the value of each of a topic's messages holds, or None if the values are plain JSON.
Parse = Callable[[str, Messages], Parsed]


@dataclass(frozen=True, eq=False)
class _TransformedMessages(Messages):
    """Messages, with the transform's result for each."""

    results: list[InTransit] = field(default_factory=list)

    def __getitem__(self, rows: slice) -> "_TransformedMessages":
        return _TransformedMessages(**vars(super().__getitem__(rows)), results=self.results[rows])


class TopicTransform:
    """The transform of the input topic or of the reference topic."""

    def __init__(self, settings: SourceSettings, parse: Parse) -> None:
        assert settings.transform
        self._envelope, self._parse = Envelope(settings), parse
        self._worker = TransformWorker(settings.transform)

    def take_turn(self, topic: str, messages: Messages) -> Messages:
        """Transform the first message and as many more as there is time for, and return those messages."""
        results = self._worker.run(self._inputs(topic, messages))
        return _TransformedMessages(**vars(messages[: len(results)]), results=results)

    def fields(self, topic: str, messages: Messages) -> Fields:
        """Return the events of the messages. Those that do not come from `take_turn` are all transformed now."""
        if isinstance(messages, _TransformedMessages):
            results = messages.results
        else:
            results = self._worker.run_all(self._inputs(topic, messages))
        return self._envelope.read_transformed(messages.values, results)

    def _inputs(self, topic: str, messages: Messages) -> list[InTransit]:
        return self._envelope.transform_inputs(messages.values, self._parse(topic, messages))
