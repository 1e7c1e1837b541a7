"""The round trip that ../doc.go describes, in kafka-python."""

import sys
from contextlib import closing
from itertools import islice

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

address = sys.argv[1]


def subscribe(group, topic, **extra):
    return closing(KafkaConsumer(topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest", **extra))


def read(step, consumer, count):
    records = list(islice(consumer, count))
    for record in records:
        print(step, record.key.decode(), record.value.decode(), flush=True)
    return records


def send(producer, topic, keys, value):
    for sent in [producer.send(topic, key=key, value=value) for key in keys]:
        sent.get()


for step, keys in (1, range(30)), (2, range(30, 40)):
    with closing(KafkaProducer(bootstrap_servers=address)) as producer:
        send(producer, "input", [b"%d" % key for key in keys], b"new")
    with subscribe("readers", "input") as consumer:
        read(step, consumer, len(keys))

with subscribe("copiers", "input", enable_auto_commit=False) as consumer, \
        closing(KafkaProducer(bootstrap_servers=address, transactional_id="copier")) as producer:
    producer.init_transactions()
    records = read(3, consumer, 40)
    ends = {TopicPartition(record.topic, record.partition): OffsetAndMetadata(record.offset + 1) for record in records}
    starts = dict.fromkeys(ends, OffsetAndMetadata(0))
    for value, offsets, finish in (
        (b"first", ends, producer.commit_transaction),
        (b"aborted", starts, producer.abort_transaction),
        (b"last", None, producer.commit_transaction),
    ):
        producer.begin_transaction()
        send(producer, "output", [record.key for record in records], value)
        if offsets:
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
        finish()

with subscribe("auditors", "output", isolation_level="read_committed") as consumer:
    read(4, consumer, 80)
