"""nixie's plugin interface as types, and a fake message for tests. No need to edit it."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Class = Literal["transient", "systemic", "rejected", "corrupt", "defect", "harmless"]
Settings = dict[str, Any]
"""The route's `settings`, or those of the release."""

_DECODER = json.JSONDecoder()


@dataclass
class Header:
    name: str
    value: bytes | None


@dataclass
class Origin:
    topic: str
    partition: int
    offset: int
    timestamp_ms: int | None


class Message(Protocol):
    """One attempt at one Kafka record. It is valid only during the call."""

    def key(self) -> bytes | None: ...

    def value(self) -> bytes | None:
        """None for a tombstone."""

    def value_json(self) -> bytes | None:
        """Decoded to JSON if it names a schema, and otherwise as it is. `read_json` parses it."""

    def key_json(self) -> bytes | None: ...

    def header(self, name: str) -> bytes | None:
        """The last of that name."""

    def headers(self) -> list[Header]: ...

    def origin(self) -> Origin: ...

    def attempt(self) -> int: ...

    def redrives(self) -> int: ...

    def emit(
        self, output: str, key: bytes | None, value: bytes | None, headers: list[Header]
    ) -> None:
        """Sent to one of the route's `outputs`, if this attempt succeeds."""

    def forward(self, output: str) -> None:
        """Like `emit`, for the original record."""


@dataclass
class Failure(Exception):
    """Raise it to fail an attempt. Any other exception is a trap."""

    error_type: str
    message: str
    hint: Class | None = None
    retry_after_ms: int | None = None
    details: dict[str, str] = field(default_factory=dict)


@dataclass
class Verdict:
    class_: Class
    retry_after_ms: int | None = None
    destination: str | None = None
    """`dead-letter`, `quarantine`, `skip`, `hold` or the name of an output."""
    details: dict[str, str] = field(default_factory=dict)


def read_json(message: Message, part: Literal["value", "key"] = "value") -> Any:
    """The value or the key as JSON, or a `corrupt` failure of type `DESERIALIZE`.

    Avro and Protobuf are decoded first.
    """
    try:
        text = message.key_json() if part == "key" else message.value_json()
    except Exception as error:
        # The bindings raise nixie's failure inside an exception that exists only in the component.
        if cause := getattr(error, "value", None):
            raise Failure(cause.error_type, cause.message, "corrupt") from None
        raise
    try:
        # This is `json.loads`, which would spend a third of its time on the spaces around the value.
        source = (text or b"").strip(b" \t\r\n").decode()
        value, end = _DECODER.raw_decode(source)
        if end < len(source):
            raise json.JSONDecodeError("Extra data", source, end)
        return value
    except (ValueError, RecursionError) as error:
        raise Failure("DESERIALIZE", str(error), "corrupt") from error


@dataclass
class Sent:
    output: str
    key: bytes | None
    value: bytes | None
    headers: list[Header]


class FakeMessage:
    """A first attempt at `test:0:0`."""

    def __init__(
        self,
        value: bytes | None,
        key: bytes | None = None,
        headers: dict[str, bytes] | None = None,
    ) -> None:
        self._key, self._value, self._headers = key, value, headers or {}
        self.sent: list[Sent] = []

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def value_json(self) -> bytes | None:
        return self._value

    def key_json(self) -> bytes | None:
        return self._key

    def header(self, name: str) -> bytes | None:
        return self._headers.get(name)

    def headers(self) -> list[Header]:
        return [Header(name, value) for name, value in self._headers.items()]

    def origin(self) -> Origin:
        return Origin("test", 0, 0, None)

    def attempt(self) -> int:
        return 1

    def redrives(self) -> int:
        return 0

    def emit(
        self, output: str, key: bytes | None, value: bytes | None, headers: list[Header]
    ) -> None:
        self.sent.append(Sent(output, key, value, headers))

    def forward(self, output: str) -> None:
        self.emit(output, self.key(), self.value(), self.headers())
