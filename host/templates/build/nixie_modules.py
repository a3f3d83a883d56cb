"""Puts modules into the component, so that they can still be imported when it runs and has no files."""

import importlib.metadata
import io
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.resources.abc import Traversable, TraversableResources
from importlib.util import spec_from_file_location
from types import ModuleType

_STANDARD_LIBRARY = os.path.dirname(re.__path__[0])
_LEFT_OUT = {
    *("__pycache__", "_pyrepl", "ensurepip", "idlelib", "pydoc_data", "site-packages"),
    *("tkinter", "turtledemo", "venv"),
}
_COMPILED = (".pyc", ".so")
_PRELOADED = ["_strptime", "encodings.ascii", "encodings.latin_1", "encodings.utf_16"]
"""Ordinary code needs these, and each instance would otherwise compile them at their first use."""
_MAX_BYTES = 128 << 20


class _Archive(MetaPathFinder):
    """Files have the paths here that they had at build time, without the first slash."""

    def __init__(self, paths: set[str]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(paths):
                with open(path, "rb") as file:
                    archive.writestr(path[1:], file.read())
        self.files = zipfile.ZipFile(content)
        self.paths = paths
        self.folders = {folder for path in paths for folder in _folders_above(path)}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        places = [f"{it}/{name.rpartition('.')[2]}" for it in path or sys.path]
        for place in places:
            for file in (f"{place}/__init__.py", f"{place}.py"):
                if file in self.paths:
                    loader = _Loader(self, file)
                    return spec_from_file_location(name, file, loader=loader)
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [p for p in places if p in self.folders]
        return namespace if namespace.submodule_search_locations else None


class _Loader(SourceLoader):
    def __init__(self, archive: _Archive, file: str) -> None:
        self._archive = archive
        self._file = file

    def get_filename(self, name: str | None = None) -> str:
        return self._file

    def get_data(self, path: str) -> bytes:
        if path not in self._archive.paths:
            raise FileNotFoundError(path)
        return self._archive.files.read(path[1:])

    def get_resource_reader(self, _name: str) -> TraversableResources:
        folder = f"{os.path.dirname(self._file)[1:]}/"
        return _Resources(zipfile.Path(self._archive.files, folder))


class _Resources(TraversableResources):
    def __init__(self, folder: Traversable) -> None:
        self._folder = folder

    def files(self) -> Traversable:
        return self._folder


def embed(app: ModuleType) -> None:
    """Embeds the standard library, what the plugin has imported, and the packages of its `requirements.txt`."""
    for name in _PRELOADED:
        import_module(name)
    project = os.path.dirname(app.__file__ or "")
    paths = {*_sources(_STANDARD_LIBRARY), *_imported(project), *_required(project)}
    if sum(map(os.path.getsize, paths)) > _MAX_BYTES:
        raise ValueError(
            f"the packages have over {_MAX_BYTES >> 20} MiB; "
            "leave in requirements.txt only those that the plugin imports"
        )
    archive = _Archive(paths)
    # The finder before it would only search files that are gone by then.
    sys.meta_path.insert(len(sys.meta_path) - 1, archive)
    for module in list(sys.modules.values()):
        spec = vars(module).get("__spec__")
        if spec and isinstance(spec.loader, SourceFileLoader) and spec.origin in paths:
            module.__loader__ = spec.loader = _Loader(archive, spec.origin)


def _folders_above(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path


def _files(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        folders[:] = [it for it in folders if it not in _LEFT_OUT]
        yield from (f"{folder}/{it}" for it in files if not it.endswith(_COMPILED))


def _sources(root: str) -> Iterator[str]:
    return (file for file in _files(root) if file.endswith(".py"))


def _imported(project: str) -> Iterator[str]:
    """Lists each imported package whole. The project's other files stay out, since they may have secrets."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") or ""
        if "." in name or file.startswith(f"{_STANDARD_LIBRARY}/"):
            continue
        if os.path.isfile(file):
            yield file
        for folder in vars(module).get("__path__", []):
            is_own = folder.startswith(f"{project}/")
            yield from _sources(folder) if is_own else _files(folder)


def _required(project: str) -> Iterator[str]:
    """Lists the files of the required packages, and of those that they require."""
    # `zoneinfo` imports it at its first use.
    pending = ["tzdata"]
    with suppress(FileNotFoundError), open(f"{project}/requirements.txt", "rb") as file:
        pending += file.read().decode("utf-8-sig", errors="replace").splitlines()
    seen = {"componentize-py"}
    while pending:
        name = re.match(r"\s*([A-Za-z0-9][\w.-]*)", pending.pop())
        if not name or name[1].lower() in seen:
            continue
        seen.add(name[1].lower())
        # A package for another platform, or for an extra that nobody asked for, is not installed.
        with suppress(importlib.metadata.PackageNotFoundError):
            package = importlib.metadata.distribution(name[1])
            pending += package.requires or []
            for path in package.files or []:
                if ".." not in path.parts and path.suffix not in _COMPILED:
                    yield str(path.locate())
