"""From plain functions to the WIT. It runs only inside the component. No need to edit it."""

import json
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

# componentize-py generates these two as it builds.
from componentize_py_types import Err  # type: ignore[import-not-found]
from wit_world.imports import batch, types  # type: ignore[import-not-found]

from nixie import Failure, Message, Settings, Verdict

_settings: Settings = {}


class Lifecycle:
    def configure(self, settings_json: str) -> None:
        _settings.update(json.loads(settings_json))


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


def processing(process: Callable[[Message, Settings], None]) -> type:
    class Processor:
        def process(self, message: Message) -> None:
            try:
                process(message, _settings)
            except Failure as failure:
                raise Err(_to_wit(failure)) from None
            except Exception as error:  # noqa: BLE001
                _panic(error)

        def process_batch(
            self, message: Message, values: bytes, offsets: list[int]
        ) -> None:
            while (index := batch.next()) >= 0:
                value = values[offsets[index] : offsets[index + 1]]
                present: Any = _BatchMessage(message, value)
                try:
                    process(present, _settings)
                except Failure as failure:
                    batch.fail(_to_wit(failure))
                except Exception as error:  # noqa: BLE001
                    _panic(error)
                present.host = None

    return Processor


def classifying(
    classify: Callable[[Message, Failure, Settings], Verdict | None],
) -> type:
    class Classifier:
        def classify(self, message: Message, failure: Any) -> Any:
            try:
                verdict = classify(message, _from_wit(failure), _settings)
            except Exception as error:  # noqa: BLE001
                _panic(error)
            return verdict and types.Verdict(
                types.Class[verdict.class_.upper()],
                verdict.retry_after_ms,
                verdict.destination,
                list(verdict.details.items()),
            )

    return Classifier


def _to_wit(failure: Failure) -> Any:
    return types.Failure(
        failure.error_type,
        failure.message,
        failure.hint and types.Class[failure.hint.upper()],
        failure.retry_after_ms,
        list(failure.details.items()),
    )


def _from_wit(failure: Any) -> Failure:
    return Failure(
        failure.error_type,
        failure.message,
        failure.hint and failure.hint.name.lower(),
        failure.retry_after_ms,
        dict(failure.details),
    )


def _panic(error: Exception) -> NoReturn:
    """nixie puts such a line into the letter and not into its log, since it may quote the record."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    line = f"panicked at {frame.filename}:{frame.lineno}: {error!r}"
    print(line.replace("\n", " "), file=sys.stderr, flush=True)
    raise RuntimeError("uncaught exception") from None
