"""Reports an uncaught exception with the project's own lines."""

import linecache
import os
import sys
from typing import NoReturn

_MESSAGE_CHARS = 512
"""A long message must leave room for the place."""
_MAX_FRAMES = 32
_PROJECT = os.path.dirname(os.path.dirname(__file__)) + "/"
_SDK = (f"{_PROJECT}nixie/", f"{_PROJECT}nixie_glue.py")


def report_exception(error: BaseException) -> NoReturn:
    """nixie puts these lines into the dead letter and not into its log, since they may quote the record."""
    frames = []
    traceback = error.__traceback__
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(_SDK):
            frames.append((traceback.tb_frame, traceback.tb_lineno))
        traceback = traceback.tb_next

    own_place = ""
    stack = []
    for frame, line in frames[::-1][:_MAX_FRAMES]:
        file = frame.f_code.co_filename
        place = f"{file.split('/', 2)[-1]}:{line}"
        text = ""
        if file.startswith(_PROJECT):
            own_place = own_place or f" at {place}"
            text = linecache.getline(file, line, frame.f_globals).strip()
        stack.append(f"nixie-stack: at {place}{text and ': '}{text}")

    message = f"{type(error).__name__}: {error}".removesuffix(": ")[:_MESSAGE_CHARS]
    first = " ".join(f"nixie-exception: {message}{own_place}".splitlines())
    print(first, *stack, sep="\n", file=sys.stderr, flush=True)
    raise RuntimeError("uncaught exception") from None
