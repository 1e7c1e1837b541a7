"""The round trip that ../doc.go describes, in confluent-kafka, which wraps librdkafka."""

import sys
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

address, protocol = sys.argv[1:]


def subscribe(group, topic, extra=None):
    consumer = Consumer({
        "bootstrap.servers": address, "group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest",
        **(extra or {}),
    })
    consumer.subscribe([topic])
    return closing(consumer)


def read(step, consumer, count):
    records = []
    for _ in range(count):
        record = consumer.poll()
        if record.error():
            raise KafkaException(record.error())
        print(step, record.key().decode(), record.value().decode(), flush=True)
        records.append(record)
    return records


def raise_if_failed(error, _record):
    if error:
        raise KafkaException(error)


def send(producer, topic, keys, value):
    for key in keys:
        producer.produce(topic, key=key, value=value, on_delivery=raise_if_failed)
    producer.flush()


for step, keys in (1, range(30)), (2, range(30, 40)):
    send(Producer({"bootstrap.servers": address}), "input", map(str, keys), "new")
    with subscribe("readers", "input") as consumer:
        read(step, consumer, len(keys))

with subscribe("copiers", "input", {"enable.auto.commit": False}) as consumer:
    producer = Producer({"bootstrap.servers": address, "transactional.id": "copier"})
    producer.init_transactions()
    records = read(3, consumer, 40)
    ends = consumer.position(consumer.assignment())
    starts = [TopicPartition(end.topic, end.partition, 0) for end in ends]
    for value, offsets, finish in (
        ("first", ends, producer.commit_transaction),
        ("aborted", starts, producer.abort_transaction),
        ("last", None, producer.commit_transaction),
    ):
        producer.begin_transaction()
        send(producer, "output", [record.key() for record in records], value)
        if offsets:
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        finish()

with subscribe("auditors", "output") as consumer:  # Its default is read_committed.
    read(4, consumer, 80)
