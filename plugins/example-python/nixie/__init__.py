"""nixie's SDK. `nixie plugin update` replaces this folder, so keep your own code out of it."""

from . import http
from .failure import Class, Failure, Verdict
from .json import parse_json, to_json
from .message import Header, Message, Origin, Settings, read_json
from .testing import FakeMessage, Sent, fake_service

__all__ = [
    "Class",
    "Failure",
    "FakeMessage",
    "Header",
    "Message",
    "Origin",
    "Sent",
    "Settings",
    "Verdict",
    "fake_service",
    "http",
    "parse_json",
    "read_json",
    "to_json",
]
