"""When references that were read ahead reach the engine, and what they bring along."""

import msgspec
import numpy as np
import pytest

from stream_blr.daemon.routing.routed import bundle, decode_routed, encode_events
from stream_blr.engine.engine import Engine
from stream_blr.events.decoder import Origin
from stream_blr.events.flags import WRONG_CLOCK
from stream_blr.events.readings import Events, Layout, Readings, References, Source
from stream_blr.replay.references import ReferenceFile
from stream_blr.replay.run import Listeners, Run
from stream_blr.settings.schema import Settings
from tests.support.late import HOUR, START
from tests.support.product import as_bytes


def fields(decoder, events):
    return decoder.envelope.read(list(map(as_bytes, events))), Origin.of_rows("file", 0, len(events))


def waiting(hours, reference, **sections):
    """A file with a reference at each of these hours, whose y is the hour."""
    settings = Settings(reference=reference, **sections)
    file = ReferenceFile(settings, settings.reference, Engine(settings))
    file.add(*fields(file.decoder, [{"site": "s", "time": START + hour * HOUR, "y": hour} for hour in hours]))
    return file


def readings(*hours, sensor="s", **columns):
    given = {"layouts": [Layout("number", ("x",))], "x": np.ones((len(hours), 1)), "original": lambda _: b""}
    return Readings.of(len(hours), sensor=sensor, time=START + HOUR * np.array(hours), topic="in", **given, **columns)


def handed(file, given):
    """Each reference's y, with the row of the reading that it precedes."""
    found, references = file.interleave(given)
    return list(zip(references.y.tolist(), found.position.searchsorted(references.position).tolist(), strict=True))


def test_a_reference_precedes_the_first_reading_of_its_period_that_has_a_true_time():
    file = waiting(range(6), {"stamp": "start"})
    assert handed(file, readings(0.1, 0.9, 5.5, 1.1, 4.5, flags=[0, 0, WRONG_CLOCK, 0, 0])) == [(0, 0), (1, 3), (4, 4)]
    due = References.of(2, sensor="s", time=[START + 4 * HOUR, START + 5 * HOUR])
    assert file.is_over(due).tolist() == [True, False]


def test_a_held_value_takes_the_skipped_periods_as_far_back_as_the_wait():
    file = waiting(range(10), {"stamp": "start", "wait": "3h"}, input={"hold": "1d"})
    assert handed(file, readings(0.5, 2.5, 8.5)) == [(0, 0), (1, 1), (2, 1), (5, 2), (6, 2), (7, 2), (8, 2)]


def test_spot_samples_keep_their_time_and_come_from_both_neighbouring_periods():
    file = waiting([0.5, 2.75, 1.25, 2.25, 3.5, 4.5], {"stamp": "instant"})
    references = file.interleave(readings(2.5)).references
    assert ((references.time - START) / HOUR).tolist() == [1.25, 2.25, 2.75, 3.5]
    assert list(references.sources()) == [Source("file", 0, offset) for offset in (2, 3, 1, 4)]
    due = References.of(2, sensor="s", time=[START + 3.9 * HOUR, START + 4 * HOUR])
    assert file.is_over(due).tolist() == [True, False]


def test_a_row_expires_once_and_only_if_none_of_its_sensors_took_it():
    file = waiting(range(4), {"stamp": "start", "sites": {"s": ["a", "b"]}})
    file.interleave(readings(0.5, 2.5, sensor=["a", "b"]))
    assert [each.source.offset for some in file.expired() for each in some] == [1, 3]
    left = [(sensor, y) for _, some in file.remaining() for sensor, y in zip(some.sensor, some.y, strict=True)]
    assert left == [("a", 1), ("a", 2), ("a", 3), ("b", 0), ("b", 1), ("b", 3)]


@pytest.mark.parametrize("keeps_state", [False, True])
def test_references_without_readings_are_kept_or_rejected_and_never_count_as_readings(keeps_state):
    settings, rejections = Settings(reference={"stamp": "start"}), []
    engine, decoder = Engine(settings), waiting([0], {"stamp": "start"}).decoder
    with Run(settings, engine, Listeners(lambda _: None, rejections.extend)) as run:
        list(run.take_references([fields(decoder, [{"site": "unseen", "time": START, "y": 1}])]))
        list(run.take_readings([], keeps_state, annotate=None))
    assert engine.snapshots[None].knows("unseen") == keeps_state
    assert [each.reason for each in rejections] == ([] if keeps_state else ["expired_reference"])
    assert run.reading_usage.rejected == 0


def test_routed_events_keep_their_source_and_older_ones_are_still_read():
    reference = References.of(1, sensor="s", time=START + 1.5, y=2.0, topic="monitor", partition=3, offset=4, index=5)
    _, encoded = encode_events(Events.interleaved(readings(0, 1, is_stamped=[False, True]), reference, [1]))
    lengths_in_format_2 = {"reading/1": 12, "reference/1": 6}
    older = [
        msgspec.msgpack.encode(each[: lengths_in_format_2[each[0]]]) for each in map(msgspec.msgpack.decode, encoded)
    ]
    (found, references), _ = decode_routed(enumerate(bundle(encoded + older, 10_000)), "routed", skip_damaged=False)
    assert found.is_stamped.tolist() == [False, True, True, True]
    assert list(references.sources()) == [Source("monitor", 3, 4, 5), Source("", 0, 0)]
