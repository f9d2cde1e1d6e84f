"""Pickling a result, less the *anchors*: the objects that whoever asks for it already has."""

from __future__ import annotations

import importlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import CellType, FunctionType, MappingProxyType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.cache.objects import (
    Uncacheable,
    bytes_of,
    has_global_name,
    has_plain_state,
    origins_of,
    refusing_on_error,
    require_our_class,
    state_of,
)
from workbench.ir import Constant, Graph, Tensor
from workbench.ir.tensor import BitsTensor


def snapshot(result: Any, anchors: Sequence[Any]) -> bytes:
    """Raises `Uncacheable`."""
    file = io.BytesIO()
    with refusing_on_error():
        _Pickler(file, anchors).dump(result)
    return file.getvalue()


def restored(content: bytes, anchors: Sequence[Any]) -> Any:
    """This runs code, so `content` must come from a `SealedFile`. Raises `Uncacheable`."""
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.persistent_load = anchors.__getitem__  # type: ignore[method-assign]
    with refusing_on_error():
        return unpickler.load()


def anchors_in(graph: Graph) -> Iterator[Any]:
    """The parts of a graph that a result may share, in an order that follows from its key."""
    yield graph
    yield from (each for each in graph.metadata.values() if isinstance(each, dict | list))
    for origin in origins_of(graph.nodes.values()):
        yield from filter(None, (origin, origin.source, origin.location))
    for node in graph.nodes.values():
        yield from (node, node.op)
        if isinstance(node.op, Constant):
            yield node.op.tensor
        for body in node.op.bodies.values():
            yield from anchors_in(body)


class _Unpickler(pickle.Unpickler):
    """Only a subclass takes a `persistent_load` of its own in every version of Python."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, anchors: Sequence[Any]) -> None:
        super().__init__(file, 5)
        self._positions = {id(each): position for position, each in enumerate(anchors)}
        arrays = (each for each in anchors if type(each) is np.ndarray)
        self._arrays = {id(_owner(array)): array for array in arrays}

    def persistent_id(self, item: Any) -> int | None:
        return self._positions.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        kind: Any = type(item)
        if issubclass(kind, type):
            require_our_class(item)
            return NotImplemented
        if kind is np.ndarray:
            return self._array(item)
        if reduce := _REDUCERS.get(kind):
            return reduce(item)
        if kind is Tensor and item.array.dtype.type.__module__ == "ml_dtypes":
            return BitsTensor, (item.type, item.bits), {"cache_key": item.cache_key}
        if kind is object:
            raise Uncacheable("it holds a token that has no meaning in another process")
        if not has_plain_state(kind):
            return NotImplemented
        if name := _singletons(kind).get(id(item)):
            return _global, (kind.__module__, name)
        state = state_of(item)
        if _is_record(kind):
            return kind, tuple(state.values())
        if hasattr(kind, "__slots__") and not kind.__dictoffset__:
            return object.__new__, (kind,), state, None, None, _set_slots
        return object.__new__, (kind,), state

    def _array(self, array: np.ndarray) -> Any:
        """A view of an anchor stays one, so that weights are neither stored nor held twice."""
        whole = self._arrays.get(id(_owner(array)))
        if whole is not None and array.size:
            (low, high), (start, stop) = byte_bounds(array), byte_bounds(whole)
            if start <= low and high <= stop:
                offset = array.ctypes.data - start
                return np.ndarray, (array.shape, array.dtype, whole, offset, array.strides)
        return np.ndarray, (array.shape, array.dtype, bytes(bytes_of(array)))


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@cache
def _singletons(kind: type) -> dict[int, str]:
    """The instances that the class's module names. Code tells them by identity."""
    found = vars(sys.modules[kind.__module__]).items()
    return {id(item): name for name, item in found if type(item) is kind}


@cache
def _is_record(kind: Any) -> bool:
    """Whether a dataclass's constructor just sets the slots, which it does faster than we could."""
    is_plain = not kind.__dictoffset__ and not hasattr(kind, "__post_init__")
    return is_plain and kind.__slots__ == getattr(kind, "__match_args__", None)


def _reduce_function(function: FunctionType) -> Any:
    if has_global_name(function):
        return NotImplemented
    code = marshal.dumps(function.__code__)
    parts = function.__globals__["__name__"], code, function.__closure__
    defaults = {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}
    return _function, parts, (None, defaults)


def _reduce_graph(graph: Graph) -> Any:
    origins = origins_of(graph.nodes.values())
    return _graph, (origins, dict(graph.nodes), graph.name, dict(graph.metadata), graph.next_id)


def _function(module: str, code: bytes, cells: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(marshal.loads(code), vars(importlib.import_module(module)), closure=cells)


def _cell() -> CellType:
    return CellType()


def _graph(origins: object, *parts: Any) -> Graph:
    return Graph.from_nodes(*parts)


def _mapping_proxy(mapping: dict[Any, Any]) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


def _global(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _set_slots(item: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(item, name, value)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    FunctionType: _reduce_function,
    CellType: lambda cell: (_cell, (), (None, {"cell_contents": cell.cell_contents})),
    Graph: _reduce_graph,
    MappingProxyType: lambda proxy: (_mapping_proxy, (dict(proxy),)),
}
