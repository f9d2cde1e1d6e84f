"""The code that computes every result: our own files, and the libraries that we compute with."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from types import FunctionType

from blake3 import blake3

from workbench.cache.objects import Uncacheable
from workbench.common import IMPORTED_AT_NS

_PACKAGES = ("workbench", "kernels_cl")
_LIBRARIES = ("numpy", "scipy", "ml_dtypes", "onnx")
_reasons_to_stop: list[str] = []


def stop_caching(reason: str) -> None:
    """From now on this process may compute other results than the next, for no cause in a key."""
    _reasons_to_stop.append(reason)


def installation_key() -> bytes:
    """Raises `Uncacheable` if the code that runs may not be the code on disk."""
    if _reasons_to_stop:
        raise Uncacheable(_reasons_to_stop[0])
    if name := next(_patched_names(), None):
        raise Uncacheable(f"{name} has been replaced in this process")
    marks = []
    for path in (path for package in _PACKAGES for path in _source_files(_folder_of(package))):
        status = os.stat(path)
        if max(status.st_ctime_ns, status.st_mtime_ns if os.name == "nt" else 0) > IMPORTED_AT_NS:
            raise Uncacheable(f"{path} has changed since the workbench was imported")
        marks.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return blake3(repr((sys.version, _library_marks(), sorted(marks))).encode()).digest()


@functools.cache
def _library_marks() -> list[tuple[str, int, int]]:
    """Installing a library writes its files anew. Asking for its version would import it."""
    specs = filter(None, map(find_spec, _LIBRARIES))
    found = [(spec.origin, os.stat(spec.origin)) for spec in specs if spec.origin]
    return [(path, status.st_size, status.st_ctime_ns) for path, status in found]


@functools.cache
def _folder_of(package: str) -> str:
    spec = find_spec(package)
    return next(iter(spec.submodule_search_locations or ())) if spec else ""


def _source_files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".cl")):
                yield entry.path
            elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
                yield from _source_files(entry.path)


def _patched_names() -> Iterator[str]:
    """The functions and methods of our modules that a user's code has taken the place of."""
    for name, module in list(sys.modules.items()):
        if not name.startswith("workbench."):
            continue
        for label, item in list(vars(module).items()):
            if type(item) is FunctionType:
                if _is_users(item):
                    yield f"{name}.{label}"
            elif isinstance(item, type) and item.__module__ == name:
                for member, method in vars(item).items():
                    if type(method) is FunctionType and _is_users(method):
                        yield f"{name}.{label}.{member}"


def _is_users(function: FunctionType) -> bool:
    return _is_users_module(function.__globals__.get("__name__"))


@functools.cache
def _is_users_module(name: str | None) -> bool:
    if name is None or name.partition(".")[0] in ("workbench", *sys.stdlib_module_names):
        return name == "__main__"
    path = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(path and "-packages" not in path)
