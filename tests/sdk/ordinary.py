"""Python as people write it. Each function needs a module or a file that is not loaded at build time."""

import importlib.util
import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import dateutil.parser  # type: ignore[import-untyped]


def strptime():
    return datetime.strptime("31 Dec 2026 +0100", "%d %b %Y %z").isoformat()


def encoding():
    return "€".encode("cp1252").hex() + "bücher.example".encode("idna").decode()


def import_in_function():
    import statistics

    return statistics.median([1, 5, 9])


def import_by_name():
    return importlib.import_module("colorsys").rgb_to_hsv(1.0, 0.0, 0.0)


def time_zone():
    summer = datetime(2026, 7, 1, tzinfo=UTC)
    return summer.astimezone(ZoneInfo("Europe/Paris")).isoformat()


def package():
    return dateutil.parser.parse("2026-12-31 14:30 UTC").isoformat()


def module_that_nothing_imports():
    """`scripts/build-examples` puts it into the project."""
    return "embedded" if importlib.util.find_spec("local_settings") else "left out"


def random_number():
    return random.getrandbits(64)


def exception_in_library():
    return datetime.strptime("yesterday", "%Y-%m-%d").astimezone(UTC)
