import random
from contextlib import suppress

import pytest

from stream_blr.engine.stored import Imported, SensorRecord, key_for
from stream_blr.errors import Failure
from stream_blr.records import unpack
from tests.support.in_process import Partition
from tests.support.streams import random_stream


def play(sections, stream, is_cut):
    """All that comes of a stream, when a batch ends wherever `is_cut` says."""
    partition, batch, imports = Partition(**sections), [], {}
    for event in [*stream, ("end",)]:
        if not isinstance(event, tuple):
            batch.append(event)
        if isinstance(event, tuple) or is_cut():
            partition.engine.fleet.imports = imports
            partition.feed(*batch)
            batch = []
        match event:
            case tuple(("reset", sensor)):
                imports.pop(sensor, None)
                partition.engine.reset(sensor)
                partition.restart()
            case tuple(("import", sensor, donor)) if (key := key_for("sensor", donor)) in partition.models:
                imports[sensor] = Imported(partition.engine.meaning, unpack(key, partition.stored[key], SensorRecord))
            case tuple(("retract", sensor, span)):
                with suppress(Failure):
                    partition.engine.retract(sensor, span)
    partition.checkpoint()
    means = sorted(partition.means, key=lambda mean: (mean["period"], mean["sensor"]))
    return partition.predictions, partition.rejections, partition.periods, means, partition.outcomes, partition.stored


@pytest.mark.parametrize("seed", range(20))
def test_results_do_not_depend_on_where_batches_end(seed):
    (sections, stream), draw = random_stream(seed, count=400), random.Random(seed)
    singly = play(sections, stream, lambda: True)
    assert singly[0]
    assert play(sections, stream, lambda: draw.random() < 0.05) == singly
    assert play(sections, stream, lambda: False) == singly
