"""The record that a plugin is called for."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .failure import Failure
from .json import parse_json

Settings = dict[str, Any]
"""The route's `settings`, or those of the release."""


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
        return parse_json(text or b"")
    except (ValueError, RecursionError) as error:
        raise Failure("DESERIALIZE", str(error), "corrupt") from error
