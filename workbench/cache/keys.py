"""A key is a hash of everything that a result depends on.

An object counts by its class and its attributes. One that stands for something outside, such as a
file or a device, has an attribute `cache_key`, which counts in its place.
"""

from __future__ import annotations

import functools
import pickle
from types import CellType, FunctionType, MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
from blake3 import blake3

from workbench.cache.objects import (
    bytes_of,
    has_global_name,
    has_plain_state,
    origins_of,
    refusing_on_error,
    require_our_class,
    state_of,
)
from workbench.ir import Graph, Tensor
from workbench.ir.tensor import BitsTensor

_SETS = (set, frozenset)
_MEMOIZED = type(functools.cache(id))


def key_of(*parts: Any) -> bytes:
    """Equal in two processes if `parts` are alike. Raises `Uncacheable`."""
    digest = blake3()
    with refusing_on_error():
        _Hasher(SimpleNamespace(write=digest.update)).dump(parts)
    return digest.digest()


class _Hasher(pickle.Pickler):
    """Only for its speed at walking tuples and dicts: what it writes cannot be unpickled."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, 5)
        self.fast = True  # With a memo, it would matter which equal strings are one object.
        self._seen: dict[int, tuple[int, Any]] = {}

    def reducer_override(self, item: Any) -> Any:
        kind: Any = type(item)
        if item is tuple:
            return NotImplemented
        if issubclass(kind, type):
            require_our_class(item)
            return tuple, (item.__module__, item.__qualname__)
        if kind is np.ndarray:
            return tuple, (item.dtype.name, item.shape, blake3(bytes_of(item)).digest())
        if kind is MappingProxyType:
            return tuple, (dict(item),)
        if kind is _MEMOIZED:
            return tuple, (item.__wrapped__,)
        if kind is not FunctionType and not has_plain_state(kind):
            return NotImplemented
        # Which of these are one object is part of the structure. It is not so for values.
        if kind.__eq__ is object.__eq__ or issubclass(kind, Tensor):
            if seen := self._seen.get(id(item)):
                return tuple, (seen[0],)
            self._seen[id(item)] = len(self._seen), item
        if kind is FunctionType:
            return tuple, _function_parts(item)
        if kind is Tensor or kind is BitsTensor:
            return tuple, ("Tensor", item.cache_key or (item.type, item.bits))
        return tuple, (kind.__module__, kind.__qualname__, _parts(item))


def _parts(item: Any) -> Any:
    if hasattr(type(item), "cache_key") and (key := item.cache_key) is not None:
        return _ordered(key)
    if type(item) is Graph:
        nodes = list(item.nodes.values())
        return item.name, item.metadata, item.next_id, origins_of(nodes), nodes
    return _ordered(state_of(item))


def _function_parts(function: FunctionType) -> tuple[Any, ...]:
    if has_global_name(function):
        return function.__module__, function.__qualname__
    code, cells = function.__code__, function.__closure__ or ()
    place = function.__globals__["__name__"], code.co_firstlineno, code.co_linetable, code.co_code
    return place, function.__defaults__, function.__kwdefaults__, *map(_cell_parts, cells)


def _cell_parts(cell: CellType) -> Any:
    return _ordered(cell.cell_contents)


def _ordered(item: Any) -> Any:
    """A set's order differs between processes. One that lies deeper only makes keys differ."""
    if type(item) is dict:
        return {name: _ordered(x) if type(x) in _SETS else x for name, x in item.items()}
    return ("set", sorted(item, key=repr)) if type(item) in _SETS else item
