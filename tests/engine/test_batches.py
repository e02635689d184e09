"""The engine's one law: its results are those of taking the events one at a time."""

import random
from contextlib import suppress

import pytest

from stream_blr.engine.state.keys import channel_prefix, key_for
from stream_blr.engine.state.meaning import Meaning
from stream_blr.engine.state.record_types import Imported, SensorRecord
from stream_blr.errors import Failure
from stream_blr.records import unpack
from tests.support.audit import assert_explained
from tests.support.in_process import Partition
from tests.support.seeds import seeds
from tests.support.streams import random_stream, random_tags


def obey(partition, command):
    """Carry out a command on the first channel."""
    channel, settings = next(iter(partition.settings.by_channel().items()))
    match command:
        case ("reset", sensor):
            partition.imports[channel].pop(sensor, None)
            partition.reset(sensor, channel)
            partition.restart()
        case ("import", sensor, donor):
            partition.checkpoint()
            if record := partition.stored.get(channel_prefix(channel) + (key := key_for("sensor", donor))):
                partition.imports[channel][sensor] = Imported(Meaning.of(settings), unpack(key, record, SensorRecord))
        case ("wait", seconds):
            partition.wait(seconds)
            partition.restart()
        case ("retract", sensor, span):
            with suppress(Failure):
                partition.retract(sensor, span, channel)


def play(sections, stream, is_cut):
    """All that comes of a stream, when a batch ends wherever `is_cut` says."""
    partition, batch = Partition(**sections), []
    for event in [*stream, ("end",)]:
        if not isinstance(event, tuple):
            batch.append(event)
        if isinstance(event, tuple) or is_cut():
            partition.feed(*batch)
            batch = []
        if isinstance(event, tuple):
            obey(partition, event)
    partition.checkpoint()

    def by_channel(records):
        return sorted(records, key=lambda each: each.get("channel") or "")

    means = by_channel(sorted(partition.means, key=lambda mean: (mean["period"], mean["sensor"])))
    audit = by_channel(sorted(partition.audit, key=lambda record: record["sensor"]))
    outputs = partition.predictions, audit, by_channel(partition.rejections), by_channel(partition.periods), means
    return *outputs, partition.outcomes, partition.stored


@pytest.mark.parametrize("seed", seeds(6, 20))
@pytest.mark.parametrize("make", [random_stream, random_tags])
def test_results_do_not_depend_on_where_batches_end(make, seed):
    (sections, stream), draw = make(seed, count=400), random.Random(seed)
    sections["output"] = sections["output"] | {"audit": seed % 4 != 3}
    singly = play(sections, stream, lambda: True)
    assert singly[0]
    if sections["output"]["audit"]:
        assert_explained(*singly[:2])
    assert play(sections, stream, lambda: draw.random() < 0.05) == singly
    assert play(sections, stream, lambda: False) == singly
