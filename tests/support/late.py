"""A fleet with a late reference, and a deployment that is compared with `replay` of it."""

import random
import time

from tests.support.product import as_bytes, json_lines, write_events

START, HOUR = 1_772_002_800, 3600


def truth(hour):
    return 20 + 10 * random.Random(hour).random()


def readings(sensors, hours, per_hour, first_hour=0):
    draw = random.Random(first_hour)
    return [
        {
            "sensor": f"s{sensor}",
            "time": START + hour * HOUR + step * HOUR // per_hour,
            "x": round((1 + sensor % 5 / 10) * truth(hour) + draw.gauss(0, 1), 3),
        }
        for hour in range(first_hour, first_hour + hours)
        for step in range(per_hour)
        for sensor in range(sensors)
    ]


def references(hours, site="park", first_hour=0):
    hours = range(first_hour, first_hour + hours)
    return [{"site": site, "time": START + hour * HOUR, "y": round(truth(hour), 3)} for hour in hours]


def with_reference(deployment, sites, partitions=1):
    """Returns the reference topic. `sites` has the numbers of each site's sensors."""
    topic = f"{deployment.group}-reference"
    if partitions:
        deployment.create_topic(topic, partitions)
    placed = {site: [f"s{number}" for number in numbers] for site, numbers in sites.items()}
    deployment.configure(reference={"topic": topic, "stamp": "start", "sites": placed})
    return topic


def round_robin(deployment, events, partitions):
    """Without keys, and with rising record timestamps.

    The replicas stand still while the batches are stored, since one that lands after a newer one is merely late.
    """
    first = max(int(time.time() * 1000) - len(events), deployment.next_timestamp)
    deployment.next_timestamp = first + len(events)
    with deployment.producer(batch_size=900_000, linger_ms=60_000) as producer:
        for number, event in enumerate(events):
            producer.send(deployment.input, as_bytes(event), partition=number % partitions, timestamp_ms=first + number)
        for daemon in deployment.daemons:
            daemon.freeze()
        producer.flush(60)
        for daemon in deployment.daemons:
            daemon.thaw()


def replay(deployment, events, values):
    files = (
        write_events(deployment.folder / name, rows) for name, rows in (("in.jsonl", events), ("ref.jsonl", values))
    )
    state = deployment.folder / f"{deployment.group}.db"
    done = deployment.command("replay", next(files), "--reference", next(files), "--state", state)
    return json_lines(done.stdout), deployment.calibrations("--state", state)
