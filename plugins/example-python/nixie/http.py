"""HTTP calls whose failures carry the right hint, so that an outage is never blamed on records."""

import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypedDict, Unpack

from .failure import Class, Failure
from .json import parse_json, to_json

_MESSAGE_BYTES = 512
"""This much of an error's body becomes the failure's message."""
_SYSTEMIC = {401, 403, 405, 406, 407, 411, 415, 417, 421, 426, 428}
"""These are about the credentials, the method or the protocol, which all records share."""
_SECONDS = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")


class Options(TypedDict, total=False):
    headers: Mapping[str, str | bytes | int]
    body: bytes | str | None
    json: object
    """Sets the body and its `Content-Type`."""
    accept: Collection[int]
    """These statuses give a response, as a 2xx does. Any other is a failure of type `http.STATUS`."""


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]
    """The names are in lower case."""
    body: bytes


class Response:
    def __init__(
        self,
        status: int,
        body: bytes | str | Failure = b"",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """A body that broke off is a `Failure`. It is raised only if the body is read, since a 2xx is a success."""
        self.status = status
        self._body = body.encode() if isinstance(body, str) else body
        self._headers = _in_lower_case(headers or {})

    def header(self, name: str) -> str | None:
        return self._headers.get(name.lower())

    @property
    def body(self) -> bytes:
        if isinstance(self._body, Failure):
            raise self._body
        return self._body

    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """An unreadable answer is the service's fault, so it is a `transient` failure."""
        try:
            return parse_json(self.body)
        except (ValueError, RecursionError) as error:
            raise Failure("http.body", str(error), "transient") from error


def connect_failure(cause: str) -> Failure:
    return Failure("http.connect", cause, "transient")


def timeout_failure() -> Failure:
    return Failure("http.timeout", "the service did not answer in time", "transient")


def denied_failure() -> Failure:
    cause = "the origin is not in this plugin's `allow_http`"
    return Failure("http.denied", cause, "systemic")


def _deny(_: Request) -> Response:
    raise Failure("http.denied", "a test must call `fake_service` first", "systemic")


transport: Callable[[Request], Response] = _deny
"""The component sends through nixie, and a test through its `fake_service`."""


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    """Waits for the response. It raises a `Failure` if there is none, or if its status is not 2xx or accepted."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = "headers, body, json and accept"
        raise TypeError(f"there is no option {min(unknown)!r}; there are {known}")
    headers = _in_lower_case(options.get("headers", {}))
    body = options.get("body") or b""
    if "json" in options:
        headers.setdefault("content-type", "application/json")
        body = to_json(options["json"])

    if not isinstance(body, str | bytes):
        raise TypeError(f"a body is bytes or str, not {type(body).__name__}; use json=")
    content = body.encode() if isinstance(body, str) else body
    response = transport(Request(method, url, headers, content))
    if 200 <= response.status < 300 or response.status in options.get("accept", ()):
        return response
    message = response.body[:_MESSAGE_BYTES].decode(errors="replace").strip()
    error_type = f"http.{response.status}"
    raise Failure(error_type, message, _hint(response), _retry_after_ms(response))


def _in_lower_case(headers: Mapping[str, str | bytes | int]) -> dict[str, str]:
    return {name.lower(): _header_text(name, value) for name, value in headers.items()}


def _header_text(name: str, value: str | bytes | int) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, str | int):
        return str(value)
    raise TypeError(f"the header {name!r} is {type(value).__name__}, and not text")


def _hint(response: Response) -> Class:
    status = response.status
    # Redirects are not followed: the service has moved, for every record.
    if status in _SYSTEMIC or 300 <= status < 400:
        return "systemic"
    # The service itself says that a later attempt may succeed.
    if status in (409, 413, 423) and response.header("retry-after") is not None:
        return "transient"
    is_rejected = 400 <= status < 500 and status not in (408, 425, 429)
    return "rejected" if is_rejected else "transient"


def _retry_after_ms(response: Response) -> int | None:
    text = (response.header("retry-after") or "").strip()
    if _SECONDS.fullmatch(text):
        return round(float(text) * 1000)
    try:
        date = parsedate_tz(text)
        wait = mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return None
    return round(wait * 1000) if wait > 0 else None
