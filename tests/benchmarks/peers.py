"""What a user could wire up in place of stream-blr, each tuned as far as its documentation suggests.

Run as `python -m tests.benchmarks.peers NAME ARGUMENTS`. The Kafka ones run until they are terminated.
"""

import csv
import gc
import sys
import tempfile
import uuid
from collections import defaultdict
from itertools import islice

import msgspec

decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode

CHECKPOINT_SECONDS = 0.2


def calibrate(model, event, topic, partition, offset):
    """River's prediction in stream-blr's shape, then its update."""
    features = {"intercept": 1.0, **event["x"]}
    estimate = model.predict_dist_one(features)
    mean, std = estimate.mu, estimate.sigma
    model.learn_one(features, event["y"])
    return {
        "model": "river",
        **event,
        "mean": mean,
        "epistemic_variance": std * std - 1.0,
        "aleatoric_variance": 1.0,
        "std": std,
        "lower": mean - 1.96 * std,
        "upper": mean + 1.96 * std,
        "n": 0,
        "reference_age_seconds": 0.0,
        "flags": [],
        "source": {"topic": topic, "partition": partition, "offset": offset, "index": 0},
    }


def river_models():
    from river.linear_model import BayesianLinearRegression

    return defaultdict(BayesianLinearRegression)


def river_fleet():
    models = river_models()

    def predict(value, *source):
        event = decode(value)
        return encode(calibrate(models[event["sensor"]], event, *source))

    return predict


def calm_the_collector():
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


def river_file(path):
    predict, write = river_fleet(), sys.stdout.buffer.write
    calm_the_collector()
    with open(path, "rb") as lines:  # noqa: PTH123
        for offset, line in enumerate(lines):
            write(predict(line, path, 0, offset) + b"\n")


def river_csv(path):
    models, write = river_models(), sys.stdout.buffer.write
    calm_the_collector()
    with open(path, newline="") as lines:  # noqa: PTH123
        for offset, (sensor, moment, raw, rh, temp, y) in enumerate(islice(csv.reader(lines), 1, None)):
            x = {"raw": float(raw), "rh": float(rh), "temp": float(temp)}
            event = {"sensor": sensor, "time": moment, "x": x, "y": float(y)}
            write(encode(calibrate(models[sensor], event, path, 0, offset)) + b"\n")


def river_parquet(path):
    import numpy as np
    from pyarrow.parquet import ParquetFile

    def rows():
        for batch in ParquetFile(path).iter_batches(20_000, use_threads=False):
            sensors, moments, *numbers = (column.to_numpy(zero_copy_only=False) for column in batch.columns)
            # Several times quicker than pyarrow's own datetimes.
            texts = np.datetime_as_string(moments, "s", "UTC")
            yield from zip(*(column.tolist() for column in (sensors, texts, *numbers)), strict=True)

    models, write = river_models(), sys.stdout.buffer.write
    calm_the_collector()
    for offset, (sensor, moment, raw, rh, temp, y) in enumerate(rows()):
        event = {"sensor": sensor, "time": moment, "x": {"raw": raw, "rh": rh, "temp": temp}, "y": y}
        write(encode(calibrate(models[sensor], event, path, 0, offset)) + b"\n")


def river_confluent(address, source, target):
    from confluent_kafka import Consumer, Producer

    predict = river_fleet()
    consumer = Consumer({"bootstrap.servers": address, "group.id": target, "auto.offset.reset": "earliest"})
    producer = Producer({"bootstrap.servers": address, "linger.ms": 200})
    consumer.subscribe([source])
    calm_the_collector()
    while True:
        for m in consumer.consume(2000, 0.2):
            partition = m.partition()
            producer.produce(target, predict(m.value(), source, partition, m.offset()), m.key(), partition)
        producer.poll(0)


def river_quix(address, source, target):
    import pickle

    from quixstreams import Application, message_context
    from quixstreams.state.rocksdb import RocksDBOptions
    from river.linear_model import BayesianLinearRegression

    def process(event, state):
        model, context = state.get("model") or BayesianLinearRegression(), message_context()
        prediction = calibrate(model, event, context.topic, context.partition, context.offset)
        state.set("model", model)
        return prediction

    with tempfile.TemporaryDirectory() as folder:
        application = Application(
            address,
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=CHECKPOINT_SECONDS,
            state_dir=folder,
            rocksdb_options=RocksDBOptions(dumps=lambda value: pickle.dumps(value, 5), loads=pickle.loads),
            loglevel="ERROR",
        )
        application.dataframe(application.topic(source)).apply(process, stateful=True).to_topic(
            application.topic(target)
        )
        calm_the_collector()
        application.run()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
