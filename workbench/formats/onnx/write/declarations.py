"""The types that a saved graph declares: the source's own, wherever they still hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from onnx import GraphProto, ValueInfoProto

from workbench.formats.onnx.types import CODES, declared_shape, type_proto
from workbench.ir import Dim, DType, TensorType, dims


class Declarations:
    """`has_new_shapes` says that the model's inputs were given other shapes than the file's."""

    def __init__(self, source: GraphProto, has_new_shapes: bool) -> None:
        self._inner = {info.name: info for info in source.value_info}
        self._edges = {info.name: info for info in (*source.output, *source.input)}
        self._has_new_shapes = has_new_shapes

    def edge(self, name: str, type: TensorType, needs_rank: bool) -> ValueInfoProto:
        """For an input or an output."""
        info = _copy(self._edges.get(name) or self._inner.get(name) or ValueInfoProto(name=name))
        lacks_rank = needs_rank and declared_shape(info.type) is None
        if self._has_new_shapes or lacks_rank or not _holds(info, type):
            _retype(info, type)
        return info

    def inner(self, name: str, type: TensorType | None, is_needed: bool) -> ValueInfoProto | None:
        """For another value, which is declared only if it was before, or if that `is_needed`."""
        stated = self._inner.get(name)
        if type is None or type.dtype is DType.unknown:
            return None if self._has_new_shapes else stated
        if stated is None and not is_needed:
            return None
        return self.edge(name, type, needs_rank=False)

    def correct(self, graph: GraphProto, types: Mapping[str, TensorType]) -> None:
        """Bring the declarations of the source's main graph in line with `types`."""
        for info in (*graph.input, *graph.output):
            if info.name in types:
                info.CopyFrom(self.edge(info.name, types[info.name], needs_rank=True))
        inner = (self.inner(info.name, types.get(info.name), False) for info in graph.value_info)
        kept = [_copy(info) for info in inner if info is not None]
        del graph.value_info[:]
        graph.value_info.extend(kept)


def shapes_differ(inputs: Iterable[ValueInfoProto], types: Mapping[str, TensorType]) -> bool:
    """Whether any of the file's inputs has another shape now."""
    return any(
        declared_shape(info.type) != _shape(types[info.name])
        for info in inputs
        if info.name in types
    )


def _holds(info: ValueInfoProto, type: TensorType) -> bool:
    if type.dtype is DType.unknown:
        return True
    shape = declared_shape(info.type)
    if info.type.tensor_type.elem_type != CODES[type.dtype]:
        return False
    if shape is None or type.dims is None:
        return True
    pairs = zip(shape, type.dims, strict=False)
    numbers = ((a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    return len(shape) == type.rank and all(a == b for a, b in numbers)


def _retype(info: ValueInfoProto, type: TensorType) -> None:
    """The denotations stay."""
    if type.dtype is DType.unknown:
        return
    tensor, ours = info.type.tensor_type, type_proto(type.dtype, _shape(type)).tensor_type
    tensor.elem_type = ours.elem_type
    if type.dims is None:
        return
    if len(tensor.shape.dim) != type.rank or not tensor.HasField("shape"):
        tensor.shape.CopyFrom(ours.shape)
    for dim, extent in zip(tensor.shape.dim, ours.shape.dim, strict=True):
        if extent.HasField("dim_value"):
            dim.dim_value = extent.dim_value
        elif extent.dim_param:
            dim.dim_param = extent.dim_param
        else:
            dim.ClearField("value")


def _shape(type: TensorType) -> tuple[Any, ...] | None:
    return None if type.dims is None else tuple(map(_extent, type.dims))


def _extent(dim: Dim) -> Any:
    """Symbols that we made up for unknown extents mean nothing outside the graph."""
    if isinstance(dim, int):
        return dim
    is_ours = any(name.startswith("?") for name in dim.symbols)
    return None if is_ours else dims.symbol_name(dim) or repr(dim)


def _copy(info: ValueInfoProto) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(info)
    return copy
