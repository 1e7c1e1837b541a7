"""See doc.go."""
import os
import sys
import time

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition


def sign_in(path):
    with open(path) as lines:
        settings = dict(line.strip().split("=", 1) for line in lines)
    if token := settings.pop("token", None):
        settings["oauth_cb"] = lambda _: (token, time.time() + 3600)
    errors, written = [], []
    producer = Producer(settings, error_cb=errors.append)
    producer.produce("signed", path, on_delivery=lambda error, message: written.append((error, message.offset())))
    while not written:
        producer.poll(0.02)
        if any(error.code() == KafkaError._AUTHENTICATION for error in errors):
            producer.purge()
            return "refused"
    error, offset = written[0]
    if error:
        return error.name()
    consumer = Consumer({**settings, "group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition("signed", 0, offset)])
    value = consumer.poll(60).value()
    consumer.close()
    return "ok" if value == path.encode() else "misread"


for path in sys.argv[1:]:
    print(os.path.basename(path), sign_in(path))
