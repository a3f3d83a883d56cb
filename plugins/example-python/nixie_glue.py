"""Turns plain functions into the exports of the WIT. It runs only inside the component.

`nixie plugin update` replaces this file.
"""

import inspect
from collections.abc import Callable
from typing import Any

# componentize-py generates these two as it builds.
from componentize_py_types import Err  # type: ignore[import-not-found]
from wit_world.imports import batch  # type: ignore[import-not-found]
from wit_world.imports import nixie_plugin_types as types

from nixie import Failure, Message, Settings, Verdict, http, parse_json, wasi_http
from nixie.exceptions import report_exception

_MAX_WAIT_MS = 2**53

http.transport = wasi_http.send
_settings: Settings = {}


class Lifecycle:
    def configure(self, settings_json: str) -> None:
        _settings.update(parse_json(settings_json))


class _BatchMessage:
    """One record of a batch. It ends with its record, so that a message that is kept cannot act for a later one."""

    __slots__ = ("host", "known_value")

    def __init__(self, host: Message, known_value: bytes) -> None:
        self.host: Message | None = host
        self.known_value = known_value

    def value(self) -> bytes | None:
        return self.known_value or self._present().value()

    def value_json(self) -> bytes | None:
        return self.known_value or self._present().value_json()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._present(), name)

    def _present(self) -> Message:
        if self.host is None:
            batch.abandon()
        assert self.host is not None
        return self.host


def processing(process: Callable[[Message, Settings], object]) -> type:
    _require_plain_function(process)

    def attempt(message: Any) -> Any:
        try:
            try:
                result = process(message, _settings)
            except Failure as failure:
                return _to_wit(failure)
            # The record would count as processed, though it has failed or its work has not run.
            if result is not None and _is_no_success(result):
                kind = type(result).__name__
                raise TypeError(
                    f"`process` returned a {kind}; raise a Failure, or return None"
                )
        except BaseException as error:  # noqa: BLE001
            report_exception(error)

    class Processor:
        def process(self, message: Message) -> None:
            if failure := attempt(message):
                raise Err(failure)

        def process_batch(
            self, message: Message, values: bytes, offsets: list[int]
        ) -> None:
            while (index := batch.next()) >= 0:
                value = values[offsets[index] : offsets[index + 1]]
                present = _BatchMessage(message, value)
                if failure := attempt(present):
                    batch.fail(failure)
                present.host = None

    return Processor


def classifying(
    classify: Callable[[Message, Failure, Settings], Verdict | None],
) -> type:
    _require_plain_function(classify)

    class Classifier:
        def classify(self, message: Message, failure: Any) -> Any:
            try:
                verdict = classify(message, _from_wit(failure), _settings)
                if verdict is None:
                    return None
                return types.Verdict(
                    types.Class[verdict.class_.upper()],
                    _wait(verdict),
                    verdict.destination,
                    _details(verdict),
                )
            except BaseException as error:  # noqa: BLE001
                report_exception(error)

    return Classifier


def _require_plain_function(function: Callable[..., object]) -> None:
    is_async = inspect.iscoroutinefunction(function)
    yields = inspect.isgeneratorfunction(function)
    if is_async or yields or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"`{function.__name__}` would never run, since it is async or a generator; "
            "write a plain function, and nixie makes many calls at once"
        )


def _is_no_success(result: object) -> bool:
    is_deferred = inspect.isawaitable(result) or inspect.isgenerator(result)
    return (
        is_deferred or inspect.isasyncgen(result) or isinstance(result, BaseException)
    )


def _to_wit(failure: Failure) -> Any:
    return types.Failure(
        _text(failure.error_type),
        _text(failure.message),
        failure.hint and types.Class[failure.hint.upper()],
        _wait(failure),
        _details(failure),
    )


def _wait(annotated: Failure | Verdict) -> int | None:
    wait = annotated.retry_after_ms
    return None if wait is None else round(min(max(wait, 0), _MAX_WAIT_MS))


def _details(annotated: Failure | Verdict) -> list[tuple[str, str]]:
    return [(_text(name), _text(value)) for name, value in annotated.details.items()]


def _text(value: object) -> str:
    """The bindings would trap at another type, or at half a surrogate pair."""
    return str(value).encode(errors="replace").decode()


def _from_wit(failure: Any) -> Failure:
    return Failure(
        failure.error_type,
        failure.message,
        failure.hint and failure.hint.name.lower(),
        failure.retry_after_ms,
        dict(failure.details),
    )
