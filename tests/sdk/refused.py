"""Each marked line would fail on the first record, so `nixie plugin build` must name it."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from urllib import request

with suppress(ImportError):
    import ujson  # noqa: F401

RULES = Path(__file__).parent / "rules.json"


def process(message, settings):
    import componentize_py  # refused: has native code
    import not_installed  # refused: add it to requirements.txt

    request.urlopen(settings["url"])  # refused: no sockets
    threading.Thread(target=not_installed.work).start()  # refused: no threads
    RULES.read_text()  # refused: no files
    with open("rules.json") as file:  # refused: no files
        print(file.read(), componentize_py, os.environ["KEY"])  # refused: environment


def own_source():
    with open(__file__) as file:
        return file.read()


SOURCE = own_source()
LOCK = threading.Lock()
DEBUG = os.getenv("DEBUG")  # nixie: allow
