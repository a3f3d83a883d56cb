"""A fake message and a fake HTTP service, for `python3 -m unittest`."""

from collections.abc import Callable
from dataclasses import dataclass

from . import http
from .message import Header, Origin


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


def fake_service(answer: Callable[[http.Request], http.Response]) -> list[http.Request]:
    """Answers HTTP requests from now on; until then they are denied.

    To fake an outage, raise `http.connect_failure(…)` or `http.timeout_failure()`.
    The returned list gets each request.
    """
    requests: list[http.Request] = []

    def send(request: http.Request) -> http.Response:
        requests.append(request)
        return answer(request)

    http.transport = send
    return requests
