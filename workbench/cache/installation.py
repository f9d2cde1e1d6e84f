"""The code that computes every result: our own files, and the libraries that we compute with."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from types import FunctionType
from typing import Any, NamedTuple

from blake3 import blake3

from workbench.cache.objects import Uncacheable
from workbench.common import IMPORTED_AT_NS

_PACKAGES = ("workbench", "kernels_cl")
_LIBRARIES = ("numpy", "scipy", "ml_dtypes", "onnx")
# For each kind of wrapper, the attribute that holds its function.
_WRAPPERS: dict[type, str] = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
    functools.partial: "func",
    type(functools.cache(id)): "__wrapped__",
}
_reasons_to_stop: list[str] = []


class _Marks(NamedTuple):
    path: str
    size: int
    modified_at: int
    changed_at: int


def stop_caching(reason: str) -> None:
    """From now on this process may compute other results than the next, for no cause in a key."""
    _reasons_to_stop.append(reason)


def installation_key() -> bytes:
    """Raises `Uncacheable` if this process may compute other results than its files would."""
    if _reasons_to_stop:
        raise Uncacheable(_reasons_to_stop[0])
    if patch := _name_of_a_patch():
        raise Uncacheable(f"{patch} has been patched into the workbench")
    _recent_marks()
    return _files_key()


def require_unchanged() -> None:
    """Before storing: a file that was edited meanwhile may have been read in either state."""
    _source_marks()
    installation_key()


@functools.cache
def _files_key() -> bytes:
    # Installing a library writes its files anew. Asking for its version would import it.
    specs = filter(None, map(find_spec, _LIBRARIES))
    libraries = [_marks(spec.origin) for spec in specs if spec.origin]
    return blake3(repr((sys.version, libraries, _recent_marks())).encode()).digest()


def _recent_marks() -> list[_Marks]:
    """A running process may reload an edited module. Looking for each key would take too long."""
    return _marks_in(int(time.monotonic()))


@functools.lru_cache(1)
def _marks_in(second: int) -> list[_Marks]:
    return _source_marks()


def _source_marks() -> list[_Marks]:
    paths = (path for package in _PACKAGES for path in _source_files(_folder_of(package)))
    found = sorted(map(_marks, paths))
    for each in found:
        if each.changed_at > IMPORTED_AT_NS:
            stop_caching(reason := f"{each.path} has changed since the workbench was imported")
            raise Uncacheable(reason)
    return found


def _marks(path: str) -> _Marks:
    status = os.stat(path)
    # `touch` and `cp -p` can set mtime back, but not ctime. Windows has no ctime.
    changed_at = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return _Marks(path, status.st_size, status.st_mtime_ns, changed_at)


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


def _name_of_a_patch() -> str | None:
    """Of a user's function or a mock that stands in one of our modules or classes, if there is one.

    Each key asks this of some 30,000 names, so the loops are left to C.
    """
    modules = [each for name, each in list(sys.modules.items()) if name.startswith("workbench.")]
    items = _values_in(modules)
    classes = dict.fromkeys(compress(items, map(isinstance, items, repeat(type))))
    items += _values_in(each for each in classes if each.__module__.startswith("workbench."))
    kinds = list(map(type, items))
    if any(kind.__module__ == "unittest.mock" for kind in set(kinds)):
        return "a mock"
    wrappers = compress(items, map(_WRAPPERS.__contains__, kinds))
    items += [getattr(each, _WRAPPERS[type(each)]) for each in wrappers]
    functions = list(compress(items, map(is_, map(type, items), repeat(FunctionType))))
    homes = map(id, map(attrgetter("__globals__"), functions))
    one_of_each_home = dict(zip(homes, functions, strict=True)).values()
    users = (f for f in one_of_each_home if _is_users_module(f.__globals__.get("__name__")))
    return next((f.__qualname__ for f in users), None)


def _values_in(owners: Iterable[object]) -> list[Any]:
    return list(chain.from_iterable([vars(owner).values() for owner in owners]))


@functools.cache
def _is_users_module(name: str | None) -> bool:
    if name == "__main__":
        return True
    if name is None or name.partition(".")[0] in ("workbench", *sys.stdlib_module_names):
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return bool(path and "-packages" not in path)
