"""What a processor raises, and what a classifier answers."""

from dataclasses import dataclass, field
from typing import Literal, get_args

Class = Literal["transient", "systemic", "rejected", "corrupt", "defect", "harmless"]
_CLASSES = get_args(Class)


@dataclass
class Failure(Exception):
    """Raise it to fail an attempt. Any other exception is a trap."""

    error_type: str
    message: str
    hint: Class | None = None
    retry_after_ms: int | None = None
    details: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.hint is not None:
            _require_class(self.hint)

    def __str__(self) -> str:
        return f"{self.error_type}: {self.message}"


@dataclass
class Verdict:
    class_: Class
    retry_after_ms: int | None = None
    destination: str | None = None
    """`dead-letter`, `quarantine`, `skip`, `hold` or the name of an output."""
    details: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_class(self.class_)


def _require_class(name: str) -> None:
    if name not in _CLASSES:
        raise ValueError(f"{name!r} is no class; use one of {', '.join(_CLASSES)}")
