"""The Python processor of the cases that all SDKs share. `cases.jsonl` says what each record asks of it."""

import sys

import ordinary
from nixie import Failure, Message, Settings, http, read_json, to_json


def process(message: Message, settings: Settings) -> None:
    order = read_json(message)
    result = order.get("echo")
    if "crash" in order:
        sys.stderr.write("a line with no end")
        raise ValueError(order["crash"])
    if "ordinary" in order:
        result = getattr(ordinary, order["ordinary"])()
    if "call" in order:
        options: http.Options = {
            "headers": order.get("headers", {}),
            "accept": order.get("accept", []),
        }
        if "body" in order:
            options["json"] = order["body"]
        response = http.request(order.get("method", "POST"), order["call"], **options)
        readers = {"json": response.json, "text": response.text}
        result = readers[order["read"]]() if "read" in order else response.status
    if result is None:
        details = {"a": "b"}
        raise Failure("order.empty", "it asks for nothing", "rejected", 1500, details)
    message.emit("out", None, to_json(result), [])
