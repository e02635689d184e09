"""The simulated fleet in real time, with the troubles that a dashboard should show."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from stream_blr.daemon.loop import Stop
from stream_blr.demo.simulation import SENSORS, Sample, SimulatedFleet
from stream_blr.errors import Unavailable
from stream_blr.settings.kafka import KafkaSettings
from stream_blr.transport.kafka.cluster import Cluster, Topic
from stream_blr.transport.kafka.partitioning import partitions_for
from stream_blr.transport.kafka.publish import Outgoing, Publisher

log = logging.getLogger(__name__)

FREEZING, SPIKY, JUMPY, ABANDONED = SENSORS[-4:]
TICKS_PER_DAY = 3000  # slow enough that a scrape every few seconds draws a curve

_TICK_SECONDS = 0.1
_PARTITIONS = 4
_RETRY_SECONDS = 2
# The rest count ticks since the feed began.
_COLOCATION = 40  # Every sensor starts beside a reference, so that estimates appear within seconds.
_SPIKE_EVERY, _SPIKE = 70, 40.0
_JUMP_EVERY, _JUMP = 1800, 12.0
_FREEZE_EVERY, _FREEZE, _FROZEN_VALUE = 3000, 900, 41.0
_VISIT_EVERY, _VISIT = 6000, 300
_BAD_EVENT_EVERY = 50
_BAD_EVENTS = (b'{"sensor": "sim-1", "x": {"raw": 14.', b'{"sensor": "sim-1", "x": {"raw": "ERR"}}', b'{"y": 3}')


def keyed(topic: Topic, sensor: str, value: bytes) -> Outgoing:
    return topic.name, partitions_for([sensor.encode()], topic.partition_count)[0], sensor.encode(), value


def _troubled(sample: Sample, age: int) -> Sample:
    pm25 = sample.pm25
    if age < _COLOCATION:
        return sample.checked(sample.sensor in SENSORS)
    if sample.sensor == SPIKY and age % _SPIKE_EVERY == 0:
        return replace(sample, pm25=pm25._replace(y=round(pm25.truth + _SPIKE, 2)))
    if sample.sensor == JUMPY and age // _JUMP_EVERY % 2:
        return replace(sample, pm25=pm25._replace(x=pm25.x | {"raw": round(pm25.x["raw"] + _JUMP, 2)}))
    if sample.sensor == FREEZING and age % _FREEZE_EVERY >= _FREEZE_EVERY - _FREEZE:
        return replace(sample, pm25=pm25._replace(x=pm25.x | {"raw": _FROZEN_VALUE})).checked(False)
    if sample.sensor == ABANDONED and (age < _VISIT_EVERY or age % _VISIT_EVERY >= _VISIT):
        return sample.checked(False)
    return sample


def live_events(fleet: SimulatedFleet, now: float, age: int) -> Iterator[tuple[str, bytes]]:
    """Keys and values. Drift follows the wall clock, so that a restarted feed carries on where it was."""
    for sample in fleet.read(round(now / _TICK_SECONDS), round(now, 3)):
        yield sample.sensor, _troubled(sample, age).encode()
    if age % _BAD_EVENT_EVERY == 0:
        yield SENSORS[0], _BAD_EVENTS[age // _BAD_EVENT_EVERY % len(_BAD_EVENTS)]


def feed(settings: KafkaSettings, seconds: float, stop: Stop) -> int:
    """Returns the number of events sent. Time spent waiting for the broker does not count."""
    fleet, age, sent, warned = SimulatedFleet(TICKS_PER_DAY), 0, 0, ""

    def has_more() -> bool:
        return age * _TICK_SECONDS < seconds and not stop.requested

    while has_more():
        try:
            with closing(Cluster(settings)) as cluster:
                topic = cluster.ensure(settings.input_topic, _PARTITIONS)
                publisher = Publisher(cluster, topic.name)
            with closing(publisher):
                log.info("feeding the simulated sensors to %s", topic.name)
                while has_more():
                    due = time.monotonic() + _TICK_SECONDS
                    records = [keyed(topic, *event) for event in live_events(fleet, time.time(), age)]
                    publisher.publish(records)
                    age, sent, warned = age + 1, sent + len(records), ""
                    stop.wait(due - time.monotonic())
        except Unavailable as problem:
            if str(problem) != warned:
                log.warning("%s; waiting to try again", warned := str(problem))
            stop.wait(_RETRY_SECONDS)
    return sent
