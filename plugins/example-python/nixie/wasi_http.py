"""Sends the requests of `http` over `wasi:http`. It runs only inside the component."""

import re
from contextlib import suppress
from typing import Any

# componentize-py generates these as it builds.
from componentize_py_types import Err  # type: ignore[import-not-found]
from wit_world.imports import (  # type: ignore[import-not-found]
    outgoing_handler,
    streams,
)
from wit_world.imports import wasi_http_types as wasi

from . import http
from .failure import Failure

_READ_BYTES = 64 * 1024
_ERROR_BODY_BYTES = 256 * 1024
"""Only the start of an error's body is of use, but reading an ordinary one whole keeps its connection."""
_URL_PARTS = re.compile(r"(https?)://([^/?]*)/?(.*)", re.IGNORECASE | re.DOTALL)
_BAD_URL = "the URL must look like http://host:port/path"


def send(request: http.Request) -> http.Response:
    head = _head(request)
    body = head.body()
    try:
        pending = outgoing_handler.handle(head, None)
    except Err as error:
        raise _failure(error.value) from None
    with pending:
        _write(body, request.body)
        with pending.subscribe() as ready:
            ready.block()
        answer = pending.get().value
        if isinstance(answer, Err):
            raise _failure(answer.value)
        with answer.value as incoming:
            return _read(incoming)


def _head(request: http.Request) -> Any:
    url = _URL_PARTS.fullmatch(request.url)
    if not url:
        raise Failure("http.invalid", _BAD_URL, "defect")
    headers = dict(request.headers)
    if request.body or request.method not in ("GET", "HEAD"):
        headers["content-length"] = str(len(request.body))

    problem = ""
    try:
        fields = wasi.Fields()
        for name, value in headers.items():
            problem = f"the header `{name}` cannot be sent"
            fields.append(name, value.encode(errors="surrogateescape"))
        head = wasi.OutgoingRequest(fields)
        problem = f"`{request.method}` is not an HTTP method"
        head.set_method(wasi.Method_Other(request.method))
        problem = _BAD_URL
        is_secure = url[1].lower() == "https"
        head.set_scheme(wasi.Scheme_Https() if is_secure else wasi.Scheme_Http())
        head.set_authority(url[2])
        head.set_path_with_query(f"/{url[3]}")
    except Err:
        raise Failure("http.invalid", problem, "defect") from None
    return head


def _write(body: Any, content: bytes) -> None:
    # A server may answer without reading the body: then the answer counts, not the failed write.
    with body.write() as stream, suppress(Err):
        sent = 0
        while sent < len(content):
            if room := stream.check_write():
                stream.write(content[sent : sent + room])
                sent += room
            else:
                with stream.subscribe() as ready:
                    ready.block()
    with suppress(Err):
        wasi.OutgoingBody.finish(body, None)


def _read(incoming: Any) -> http.Response:
    status = incoming.status()
    with incoming.headers() as fields:
        entries = reversed(fields.entries())
    headers = {name: value.decode(errors="replace") for name, value in entries}
    content = bytearray()
    with incoming.consume() as body, body.stream() as stream:
        try:
            while status < 300 or len(content) < _ERROR_BODY_BYTES:
                content += stream.blocking_read(_READ_BYTES)
        except Err as error:
            # An error's status says what has happened, whatever becomes of its body.
            if status < 300 and not isinstance(error.value, streams.StreamError_Closed):
                code = wasi.http_error_code(error.value.value)
                return http.Response(status, _failure(code or error.value), headers)
    return http.Response(status, bytes(content), headers)


def _failure(code: Any) -> Failure:
    name = type(code).__name__.partition("_")[2]
    if name == "HttpRequestDenied":
        return http.denied_failure()
    if name.endswith("Timeout"):
        return http.timeout_failure()
    cause = getattr(code, "value", None)
    return http.connect_failure(cause if isinstance(cause, str) else name)
