"""The decoders and the engine, driven without a transport."""

from collections import namedtuple
from contextlib import closing
from itertools import groupby

import msgspec
import numpy as np

from stream_blr.engine.commands import Reset, Retract
from stream_blr.engine.engine import Engine
from stream_blr.engine.models import Regression
from stream_blr.events.decoder import Origin
from stream_blr.events.predictions import Predictions, as_records
from stream_blr.events.reading_decoder import ReadingDecoder
from stream_blr.events.readings import Events, Layout, Readings, References
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.events.tags import Waited
from stream_blr.settings.schema import Settings
from stream_blr.transport.transform.worker import TransformWorker
from tests.support.product import as_bytes

Event = namedtuple("Event", "sensor time layout values y serial source")
_OF_CLOCKS = b"clock:", b"fleet-time:", b"tag-clock:", b"tag-time:", b"meaning"


def plain(records):
    return msgspec.json.decode(msgspec.json.encode(records))


def decode_all(decoder, values, first=0, keys=None, timestamps=None, needs_key=False, transform=None):
    offsets = np.arange(first, first + len(values))
    origin = Origin(
        "topic", 0, offsets, 1000 * offsets if timestamps is None else np.array(timestamps), keys, needs_key
    )
    envelope, messages = decoder.envelope, list(map(as_bytes, values))
    if not transform:
        return decoder.decode(envelope.read(messages), origin)
    with closing(TransformWorker(transform)) as worker:
        results = worker.run_all(envelope.transform_inputs(messages))
    return decoder.decode(envelope.read_transformed(messages, results), origin)


def decode(value, key=None, timestamp=0, **sections):
    settings = Settings(**sections)
    decoder, transform = ReadingDecoder(settings), settings.input.transform
    return decode_all(decoder, [value], keys=[key], timestamps=[timestamp], transform=transform)


def listed(readings):
    """A batch row by row."""
    if isinstance(readings, References):
        given = readings.sensor, readings.time.tolist(), readings.y.tolist(), readings.sources()
        return [Event(name, time, None, (), y, None, source) for name, time, y, source in zip(*given, strict=True)]
    columns = readings.sensor, readings.time.tolist(), readings.layout, readings.x.tolist(), plain(readings.y.tolist())
    events = []
    for sensor, time, place, x, y, serial, source in zip(*columns, readings.serial, readings.sources(), strict=True):
        layout = readings.layouts[place]
        values = tuple(x[: len(layout.names)])
        events.append(Event(sensor, time, layout, values, y, serial, source))
    return events


class Partition:
    """An event with a `site` and no `sensor` is a reference. `stored` is what a transport would hold."""

    def __init__(self, stored=None, storage=None, **sections):
        self.settings, self._storage = Settings(**sections), storage
        self.stored = dict(stored or {})
        self.offset = 0
        self.predictions, self.rejections, self.periods, self.outcomes = [], [], [], {}
        self._readings = ReadingDecoder(self.settings)
        self._references = self.settings.reference and ReferenceDecoder(self.settings.reference)
        self.means, self.audit = [], []
        self.imports = {channel: {} for channel in self.settings.by_channel()}
        self._restore()

    def _restore(self):
        self.engine = Engine(self.settings, dict(self.stored), imports=self.imports, storage=self._storage)

    def reset(self, sensor, channel=None):
        self.engine.apply(Reset(channel, sensor))

    def retract(self, sensor, span, channel=None):
        return self.engine.apply(Retract(channel, sensor, span))

    def _decode(self, events):
        readings, references, before = [], [], []
        for is_reference, run in groupby(
            events, lambda event: isinstance(event, dict) and "site" in event and "sensor" not in event
        ):
            decoded = decode_all(self._references if is_reference else self._readings, run := list(run), self.offset)
            if is_reference:
                references.append(self._references.fan_out(decoded.rows))
                before += [sum(map(len, readings))] * len(references[-1])
            else:
                readings.append(decoded.rows)
            self.rejections += plain(decoded.rejections)
            self.offset += len(run)
        return Events.interleaved(Readings.joined(readings), References.joined(references), before)

    def _described(self, found):
        """Each pair's prediction, with the mean of each term as its x."""
        pairs, settings = found.steps, self.settings.by_channel()
        shown = {name: getattr(pairs, name) for name in ("sensor", "time", "y", "channel")}
        as_readings = Readings.of(len(pairs), layouts=[Layout("number", ("x",))], x=pairs.x, **shown)
        records = plain(as_records(Predictions(as_readings, found.estimates), ""))
        for record, channel, place, x in zip(records, pairs.channel, pairs.layout, pairs.x.tolist(), strict=True):
            terms = Regression(pairs.layouts[place].names, settings[channel].model, 0.95).terms
            yield record | {"x": dict(zip(terms, x, strict=False)), "model": None, "source": None}

    def feed(self, *events):
        """The predictions for these events, which make one batch."""
        return self._note(self.engine.process(self._decode(events)))

    def wait(self, seconds):
        """The predictions for the tags that have waited long enough, once so much more time has surely passed."""
        return [each for step in (0, seconds) for each in self._release(Waited(step))]

    def _release(self, cause):
        return self._note(self.engine.publish(self.engine.release_tags(cause)))

    def _note(self, results):
        predictions = plain(as_records(results.predictions, self.settings.kafka.group_id))
        self.predictions += predictions
        self.means += plain(results.period_means)
        self.audit += plain(results.emitted.get("audit", []))
        self.rejections += plain(results.rejections)
        self.rejections.sort(key=lambda rejection: (rejection["source"]["offset"], rejection["source"]["index"]))
        self.periods += self._described(results.pair_predictions) if len(results.pair_predictions) else ()
        for name, count in (+results.outcomes).items():
            self.outcomes[name] = self.outcomes.get(name, 0) + count
        return predictions

    def checkpoint(self):
        changes = self.engine.take_changes()
        self.stored = {key: value for key, value in (self.stored | changes).items() if value is not None}
        return changes

    def restart(self):
        self.checkpoint()
        self._restore()

    @property
    def models(self):
        self.checkpoint()
        return {key: value for key, value in self.stored.items() if key.startswith(b"sensor:")}

    @property
    def stored_beside_clocks(self):
        """The keys that are stored, apart from those that every sensor gets."""
        self.checkpoint()
        return [key for key in self.stored if not key.startswith(_OF_CLOCKS)]

    @property
    def reasons(self):
        return [rejection["reason"] for rejection in self.rejections]
