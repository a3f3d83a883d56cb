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
    """Stands for each record of a batch in turn."""

    def __init__(self, message: Message) -> None:
        self._message = message
        self.batch_value = b""

    def value(self) -> bytes | None:
        return self.batch_value or self._message.value()

    def value_json(self) -> bytes | None:
        return self.batch_value or self._message.value_json()

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._message, name)
        setattr(self, name, method)
        return method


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
            present: Any = _BatchMessage(message)
            while (index := batch.next()) >= 0:
                present.batch_value = values[offsets[index] : offsets[index + 1]]
                try:
                    process(present, _settings)
                except Failure as failure:
                    batch.fail(_to_wit(failure))
                except Exception as error:  # noqa: BLE001
                    _panic(error)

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
