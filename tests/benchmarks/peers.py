"""What a user could wire up in place of stream-blr, each tuned as far as its documentation suggests.

Run as `python -m tests.benchmarks.peers NAME ARGUMENTS`. The Kafka ones run until they are terminated.
"""

import gc
import sys
import tempfile
import time
import uuid
from collections import defaultdict

import msgspec

decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode

CHECKPOINT_SECONDS = 0.2
CONSUMER = {
    "max_partition_fetch_bytes": 2**22,
    "auto_offset_reset": "earliest",
    "max_poll_records": 2000,
    "metrics_enabled": False,
}
PRODUCER = {"batch_size": 10**6, "max_request_size": 2**23, "linger_ms": 200, "metrics_enabled": False}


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


def river_fleet():
    from river.linear_model import BayesianLinearRegression

    models = defaultdict(BayesianLinearRegression)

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


def river_kafka_python(address, source, target):
    from kafka import KafkaConsumer, KafkaProducer

    predict = river_fleet()
    consumer = KafkaConsumer(source, bootstrap_servers=address, group_id=target, **CONSUMER)
    producer = KafkaProducer(bootstrap_servers=address, **PRODUCER)
    calm_the_collector()
    while True:
        for records in consumer.poll(1000).values():
            for r in records:
                producer.send(target, predict(r.value, r.topic, r.partition, r.offset), r.key, partition=r.partition)


def copy_kafka_python(address, source, target):
    from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

    exactly_once = {"enable_auto_commit": False, "isolation_level": "read_committed"}
    consumer = KafkaConsumer(source, bootstrap_servers=address, group_id=target, **exactly_once, **CONSUMER)
    producer = KafkaProducer(bootstrap_servers=address, transactional_id=target, retry_backoff_ms=10, **PRODUCER)
    producer.init_transactions()
    calm_the_collector()
    offsets, due = {}, 0.0
    while True:
        for partition, records in consumer.poll(200 if offsets else 1000).items():
            if not offsets:
                producer.begin_transaction()
                due = time.monotonic() + CHECKPOINT_SECONDS
            for record in records:
                producer.send(target, record.value, record.key, partition=record.partition)
            offsets[partition] = OffsetAndMetadata(records[-1].offset + 1, "", -1)
        if offsets and time.monotonic() >= due:
            producer.flush()
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()
            offsets = {}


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
