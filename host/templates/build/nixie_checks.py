"""Finds at build time what would otherwise fail on the first record."""

import ast
import builtins
import importlib.util
import io
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any, NoReturn

_NO_SOCKETS = "a plugin has no sockets; call services with the SDK's `http`"
_NO_THREADS = "a plugin has no threads or processes; nixie makes many calls at once"
_NO_FILES = "a plugin has no files when it runs; read it at the top of the module"
_NO_ENVIRONMENT = "a plugin has no environment; pass the value in its settings"
_NEED_SOCKETS = [
    *("aiohttp", "ftplib", "httpx", "requests", "smtplib", "ssl", "urllib3"),
    *("http.client.HTTPConnection", "http.client.HTTPSConnection"),
    *("socket.create_connection", "socket.socket", "urllib.request.urlopen"),
]
_NEED_THREADS = [
    *("asyncio.run", "concurrent.futures", "multiprocessing", "os.system"),
    *("subprocess", "threading.Thread", "threading.Timer"),
]
_REFUSED = {
    **dict.fromkeys(_NEED_SOCKETS, _NO_SOCKETS),
    **dict.fromkeys(_NEED_THREADS, _NO_THREADS),
    **dict.fromkeys(["os.environ", "os.getenv"], _NO_ENVIRONMENT),
}
_FILE_METHODS = {"read_text", "read_bytes", "write_text", "write_bytes"}
_ALLOW = "# nixie: allow"

_lines_that_opened_files: set[tuple[str, int]] = set()


@contextmanager
def watching_import() -> Iterator[None]:
    """Notes the lines that read files now, while there are some, and explains an import that fails."""
    real_open = builtins.open

    def noting_open(*arguments: Any, **options: Any) -> Any:
        frame: FrameType | None = sys._getframe()
        while frame:
            _lines_that_opened_files.add((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return real_open(*arguments, **options)

    builtins.open = io.open = noting_open
    try:
        yield
    except Exception as error:  # noqa: BLE001
        _refuse([_describe(error)])
    finally:
        builtins.open = io.open = real_open


def check_project(app: ModuleType) -> None:
    """Imports what the project's functions would import later, and refuses what the sandbox lacks."""
    checked: set[str] = set()
    problems: list[str] = []
    while modules := [it for it in _own_modules(app) if it.__file__ not in checked]:
        for module in modules:
            checked.add(module.__file__ or "")
            problems += _problems(module)
    if problems:
        _refuse(problems)


def _refuse(problems: list[str]) -> NoReturn:
    """`nixie plugin build` shows these lines in place of componentize-py's own report."""
    for problem in dict.fromkeys(problems):
        print("nixie-build:", *problem.splitlines(), file=sys.stderr)
    raise SystemExit(1)


def _own_modules(app: ModuleType) -> Iterator[ModuleType]:
    project = os.path.dirname(app.__file__ or "") + "/"
    for name, module in list(sys.modules.items()):
        is_sdk = name.partition(".")[0] in ("nixie", "nixie_glue")
        if not is_sdk and (vars(module).get("__file__") or "").startswith(project):
            yield module


def _problems(module: ModuleType) -> Iterator[str]:
    file = module.__file__ or ""
    with open(file, "rb") as source:
        text = importlib.util.decode_source(source.read())
    lines = text.split("\n")
    nodes = list(_nodes_that_run(ast.parse(text), False, False))
    names = dict(pair for node, *_ in nodes for pair in _imported(node, module))
    for node, is_in_function, is_optional in nodes:
        line = getattr(node, "lineno", 0)
        if not line or _ALLOW in lines[line - 1]:
            continue
        place = f"{_short(file)}:{line}"
        has_opened = (file, line) in _lines_that_opened_files
        if used := _full_name(node, names):
            if used in _REFUSED:
                yield f"{place}: `{used}` cannot work: {_REFUSED[used]}"
        elif is_in_function and _uses_file(node) and not has_opened:
            yield f"{place}: this line cannot work: {_NO_FILES}"
        for _, name in _imported(node, module):
            # An import at the top has run already, or lies in a branch that is not taken.
            problem = _import_problem(node, module) if is_in_function else None
            if not is_optional and (reason := _refusal(name) or problem):
                yield f"{place}: `{name}` cannot work: {reason}"


def _nodes_that_run(
    node: ast.AST, is_in_function: bool, is_optional: bool
) -> Iterator[tuple[ast.AST, bool, bool]]:
    """Leaves out code for type checkers and for scripts. An import is optional if its failure is caught."""
    yield node, is_in_function, is_optional
    passed_over: list[ast.stmt] = []
    guards: list[ast.AST] = []
    if isinstance(node, ast.If):
        test = ast.unparse(node.test)
        if test.endswith("TYPE_CHECKING") or test == "__name__ == '__main__'":
            passed_over = node.body
    elif isinstance(node, ast.Try):
        guards = [handler.type for handler in node.handlers if handler.type]
    elif isinstance(node, ast.With):
        guards = [item.context_expr for item in node.items]
    caught = " ".join(map(ast.unparse, guards))
    is_optional |= "ImportError" in caught or "ModuleNotFoundError" in caught
    is_in_function |= isinstance(node, ast.FunctionDef | ast.Lambda)
    for child in ast.iter_child_nodes(node):
        if child not in passed_over:
            yield from _nodes_that_run(child, is_in_function, is_optional)


def _imported(node: ast.AST, module: ModuleType) -> Iterator[tuple[str, str]]:
    """Pairs each name that an import binds with the full name of what it imports."""
    if isinstance(node, ast.Import):
        yield from ((it.asname or it.name, it.name) for it in node.names)
    elif isinstance(node, ast.ImportFrom):
        relative = "." * node.level + (node.module or "")
        base = importlib.util.resolve_name(relative, module.__package__)
        yield from ((it.asname or it.name, f"{base}.{it.name}") for it in node.names)


def _full_name(node: ast.AST, names: dict[str, str]) -> str | None:
    if isinstance(node, ast.Name):
        is_package = any(name.startswith(f"{node.id}.") for name in names)
        return names.get(node.id, node.id if is_package else None)
    if isinstance(node, ast.Attribute) and (base := _full_name(node.value, names)):
        return f"{base}.{node.attr}"
    return None


def _uses_file(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if isinstance(node.func, ast.Attribute):
        # A package's data is embedded, and `importlib.resources` reads it.
        is_resource = re.search(r"\bfiles\(|\bresources\b", ast.unparse(node.func))
        return node.func.attr in _FILE_METHODS and not is_resource
    return isinstance(node.func, ast.Name) and node.func.id == "open"


def _refusal(name: str) -> str | None:
    parts = name.split(".")
    if parts[0] == "zoneinfo" and not importlib.util.find_spec("tzdata"):
        return "it has no time zones; add tzdata to requirements.txt, and install that"
    starts = (".".join(parts[: count + 1]) for count in range(len(parts)))
    return next((_REFUSED[start] for start in starts if start in _REFUSED), None)


def _import_problem(node: ast.AST, module: ModuleType) -> str | None:
    """Runs the import. One inside a function then costs its instances nothing."""
    names = {"__name__": module.__name__, "__package__": module.__package__}
    try:
        exec(ast.unparse(node), names)  # noqa: S102
    except Exception as error:  # noqa: BLE001
        return _cause(error)
    return None


def _describe(error: Exception) -> str:
    """Names the project's last line before the exception, since the fix is there."""
    frames = traceback.extract_tb(error.__traceback__)
    entry = [frame for frame in frames if frame.filename.endswith("/app.py")]
    project = os.path.dirname(entry[0].filename) + "/" if entry else None
    own = [it for it in frames if project and it.filename.startswith(project)]
    own = [it for it in own if not _short(it.filename).startswith("nixie")]
    if not own or isinstance(error, SyntaxError):
        return _cause(error)
    line = own[-1].line or ""
    words = line.replace(",", " ").split()
    is_import = len(words) > 1 and words[0] in ("import", "from")
    reason = (is_import and _refusal(words[1])) or _cause(error)
    return f"{_short(own[-1].filename)}:{own[-1].lineno}: `{line}` fails: {reason}"


def _cause(error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}"
    if not isinstance(error, ImportError):
        return cause
    frames = traceback.extract_tb(error.__traceback__)
    packages = [error.name or "", *(_short(frame.filename) for frame in frames)]
    for package in (it.replace("/", ".").partition(".")[0] for it in packages):
        if package.isidentifier() and _has_native_code(package):
            return f"`{package}` has native code; use a package that is pure Python"
    if not isinstance(error, ModuleNotFoundError):
        return cause
    if (error.name or "").partition(".")[0] in sys.stdlib_module_names:
        return f"Python for WebAssembly has no `{error.name}`"
    install = "run `.venv/bin/pip install -r requirements.txt`"
    return f"there is no `{error.name}`; add it to requirements.txt, and {install}"


def _has_native_code(package: str) -> bool:
    for root in filter(os.path.isdir, sys.path):
        files = [it for it in os.listdir(root) if it.startswith(f"{package}.")]
        files += [it for _, _, found in os.walk(f"{root}/{package}") for it in found]
        if any(file.endswith(".so") for file in files):
            return True
    return False


def _short(file: str) -> str:
    """componentize-py mounts each folder of modules at a number."""
    return file.split("/", 2)[-1]
