"""A plant's tags, and the wide table that they make."""

import random
import time

from tests.support.product import as_bytes

START, HOLD = 1_772_000_000, 60
WIDE = {"x": ["raw", "rh"], "hold": HOLD}
LONG = WIDE | {"long": {"name": "tag", "value": "value", "within": "0.5s"}}
_LAGS = {"raw": 0, "rh": 0.125, "y": 0.5}


def wide_rows(count, sensors, seed=0):
    """A row a second. `rh` often stays as it was, and one row in five has no y."""
    draw, humidity, rows = random.Random(seed), {}, []
    for number in range(count):
        sensor, raw = draw.randrange(sensors), draw.uniform(0, 50)
        if sensor not in humidity or draw.random() < 0.5:
            humidity[sensor] = draw.uniform(20, 90)
        row = {"sensor": f"s{sensor}", "time": START + number, "raw": raw, "rh": humidity[sensor]}
        if draw.random() < 0.8:
            row["y"] = 2 + (0.5 + sensor % 7 / 10) * raw - 0.05 * row["rh"] + draw.gauss(0, 0.5)
        rows.append(row)
    return rows


def as_tags(rows):
    """Each tag has its own stamp. `rh` is sent when it changes, or would no longer be held."""
    tags, sent = [], {}
    for row in rows:
        sensor, now = row["sensor"], row["time"]
        value, since = sent.get(sensor, (None, 0))
        is_held = value == row["rh"] and now - since < HOLD
        if not is_held:
            sent[sensor] = row["rh"], now
        names = [name for name in _LAGS if name in row and not (name == "rh" and is_held)]
        tags += [{"sensor": sensor, "time": now + _LAGS[name], "tag": name, "value": row[name]} for name in names]
    return tags


def produce(deployment, tags, key=lambda tag: tag["tag"].encode(), keeps_order=False):
    """With `keeps_order`, record timestamps rise, and the replicas stand still while the batches are stored."""
    first = max(int(time.time() * 1000) - len(tags), deployment.next_timestamp)
    deployment.next_timestamp = first + len(tags)
    with deployment.producer(**{"batch_size": 900_000, "linger_ms": 60_000} if keeps_order else {}) as producer:
        for number, tag in enumerate(tags):
            producer.send(
                deployment.input, as_bytes(tag), key(tag), timestamp_ms=first + number if keeps_order else None
            )
        frozen = deployment.daemons if keeps_order else []
        for daemon in frozen:
            daemon.freeze()
        producer.flush(60)
        for daemon in frozen:
            daemon.thaw()
