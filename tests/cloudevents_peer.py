"""Writes and reads events with the CloudEvents project's own SDK.

`write BINDING MODE EVENT` prints a message, and `read BINDING MESSAGE` prints an event. Each is JSON.
"""

import json
import sys
from datetime import datetime

from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent


def write(binding, mode, text):
    attributes = json.loads(text)
    data = attributes.pop("data")
    attributes["time"] = datetime.fromisoformat(attributes["time"])
    convert = getattr({"http": http, "kafka": kafka}[binding], f"to_{mode}_event")
    message = convert(CloudEvent(attributes, data))
    if binding == "http":
        return {"headers": message.headers, "body": message.body.decode()}
    headers = {name: value.decode() for name, value in message.headers.items()}
    return {"headers": headers, "body": message.value.decode()}


def read(binding, text):
    message = json.loads(text)
    body = message["body"].encode()
    if binding == "http":
        event = http.from_http_event(http.HTTPMessage(message["headers"], body))
    else:
        headers = {name: value.encode() for name, value in message["headers"].items()}
        event = kafka.from_kafka_event(kafka.KafkaMessage(headers, None, body))
    time = event.get_time().isoformat()
    return {**event.get_attributes(), "time": time, "data": event.get_data()}


if __name__ == "__main__":
    print(json.dumps({"write": write, "read": read}[sys.argv[1]](*sys.argv[2:])))
