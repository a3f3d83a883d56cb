"""JSON that keeps every number. `json.loads` would round a decimal to 17 digits."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

_FLOAT_DIGITS = 15
"""A float keeps this many digits of any decimal."""


def _number(text: str) -> float | Decimal:
    nearest = float(text)
    if len(text) <= _FLOAT_DIGITS and "e" not in text and "E" not in text:
        return nearest
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise ValueError("a number's exponent is too large") from None
    return nearest if Decimal(repr(nearest)) == exact else exact


def _refuse(name: object) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


_DECODER = json.JSONDecoder(parse_float=_number, parse_constant=_refuse)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def parse_json(source: bytes | str) -> Any:
    """Like `json.loads`, but a decimal that a float would round is a `Decimal`."""
    text = source if isinstance(source, str) else source.decode()
    # `json.loads` would spend a third of its time on the spaces around the value.
    text = text.removeprefix("\ufeff").strip(" \t\r\n")
    value, end = _DECODER.raw_decode(text)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def to_json(value: object) -> bytes:
    """Like `json.dumps`, as UTF-8. It also writes a `Decimal`, and refuses NaN and infinity."""
    try:
        text = _ENCODER.encode(value)
    except TypeError:
        text = _written(value)
    # Half a surrogate pair becomes the escape that it came as.
    return text.encode(errors="backslashreplace")


def _written(value: object) -> str:
    """The standard encoder has no way to write a `Decimal` as a number."""
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else _refuse(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, dict):
        fields = (_name(name) + _written(field) for name, field in value.items())
        return f"{{{','.join(fields)}}}"
    return _ENCODER.encode(value)


def _name(name: object) -> str:
    """Returns the name as the standard encoder writes it, with its colon."""
    return _ENCODER.encode({name: 0})[1:-2]
