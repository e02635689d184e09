"""The decoders and the engine, driven without a transport."""

import msgspec

from stream_blr.engine.restore import restore_engine
from stream_blr.events.readings import ReadingDecoder
from stream_blr.events.references import ReferenceDecoder
from stream_blr.settings.schema import Settings
from tests.support.product import as_bytes


def plain(records):
    return msgspec.json.decode(msgspec.json.encode(records))


def decode(value, key=None, timestamp=0, **sections):
    return ReadingDecoder(Settings(**sections)).decode([(0, key, as_bytes(value), timestamp)], "topic", 0)


class Partition:
    """An event with a `site` is a reference. `stored` is what a transport would hold."""

    def __init__(self, stored=None, **sections):
        self.settings = Settings(**sections)
        self.stored = dict(stored or {})
        self.offset = 0
        self.predictions, self.rejections, self.periods, self.outcomes = [], [], [], {}
        self._readings = ReadingDecoder(self.settings)
        self._references = self.settings.reference and ReferenceDecoder(self.settings.reference)
        self.engine = restore_engine(self.settings, dict(self.stored))

    def feed(self, *events):
        """The predictions for these events."""
        decoded = []
        for event in events:
            decoder = self._references if isinstance(event, dict) and "site" in event else self._readings
            one = decoder.decode([(self.offset, None, as_bytes(event), 1000 * self.offset)], "topic", 0)
            decoded += one.events
            self.rejections += plain(one.rejections)
            self.offset += 1
        results = self.engine.process(decoded)
        self.predictions += plain(results.predictions)
        self.rejections += plain(results.rejections)
        self.periods += plain(results.period_predictions)
        for name, count in (+results.join_outcomes).items():
            self.outcomes[name] = self.outcomes.get(name, 0) + count
        return plain(results.predictions)

    def checkpoint(self):
        changes = self.engine.take_changes()
        self.stored = {key: value for key, value in (self.stored | changes).items() if value is not None}
        return changes

    def restart(self):
        self.checkpoint()
        self.engine = restore_engine(self.settings, dict(self.stored))

    @property
    def models(self):
        self.checkpoint()
        return {key: value for key, value in self.stored.items() if key.startswith(b"sensor:")}

    @property
    def reasons(self):
        return [rejection["reason"] for rejection in self.rejections]
