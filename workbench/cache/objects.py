"""Taking the workbench's objects apart, for keys and snapshots alike.

Both work on any object of ours, closures included, so that a new op, pass or field needs no code
here. Both refuse a user's classes and functions, since nothing tells when those have changed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from workbench.ir import Node, Origin, postorder

# Their versions are part of every key.
_LIBRARIES = frozenset({"workbench", "numpy", "ml_dtypes", *sys.stdlib_module_names})


class Uncacheable(Exception):
    """The message says why, in words that `wb.cache.info()` shows."""


@contextlib.contextmanager
def refusing_on_error() -> Iterator[None]:
    """Pickling may raise anything for a lock, a handle or a very deep object."""
    try:
        yield
    except Exception as error:
        raise Uncacheable(str(error).rstrip(".") or type(error).__name__) from error


def require_ours(module: str | None, name: str) -> None:
    if (module or "").partition(".")[0] not in _LIBRARIES:
        raise Uncacheable(f"{name} is not the workbench's own")


def require_our_class(kind: type) -> None:
    require_ours(kind.__module__, kind.__qualname__)
    if "<locals>" in kind.__qualname__:  # its methods may read the variables of that one call
        raise Uncacheable(f"{kind.__qualname__} is defined inside a function")


@functools.cache
def has_plain_state(kind: type) -> bool:
    """Whether an instance is no more than its attributes, unlike a tuple or an enum."""
    require_our_class(kind)
    return kind.__module__.startswith("workbench.") and kind.__new__ is object.__new__


def state_of(item: Any) -> dict[str, Any]:
    """The attributes, less the values of cached properties: some hold only in this process."""
    kind: Any = type(item)
    if kind.__getstate__ is not object.__getstate__ and not dataclasses.is_dataclass(kind):
        return dict(item.__getstate__())
    slots, memos = _layout(kind)
    state = {name: getattr(item, name) for name in slots}
    if kind.__dictoffset__:
        state |= vars(item)
    for name in memos:
        state.pop(name, None)
    return state


@functools.cache
def _layout(kind: type) -> tuple[list[str], list[str]]:
    """The names of the slots, and of the cached properties."""
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    memos = [x for x in dir(kind) if isinstance(getattr(kind, x, None), functools.cached_property)]
    return [name for name in slots if not name.startswith("__")], memos


def has_global_name(function: FunctionType) -> bool:
    """Whether importing finds it. If not, it is a lambda, a closure, or behind a decorator."""
    module = function.__globals__.get("__name__", "")
    require_ours(module, function.__qualname__)
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is not function and getattr(sys.modules.get(module), "__dict__", None) is not (
        function.__globals__
    ):
        raise Uncacheable(f"{function.__qualname__} was compiled in this process")
    return found is function


def origins_of(nodes: Iterable[Node]) -> list[Origin]:
    """Parents first. Pickling them in this order does not recurse along a chain of rewrites."""
    return list(postorder((node.origin for node in nodes), lambda origin: origin.parents))


def bytes_of(array: np.ndarray) -> memoryview:
    if array.dtype.hasobject:
        raise Uncacheable("an array holds Python objects")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
