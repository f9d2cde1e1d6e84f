"""Giving types to the outputs of an ill-typed node, so that the rest of its model can be read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.formats.onnx.read.source import FileNode, Item
from workbench.ir import Parameter, TensorType, Value, WorkbenchError

_MOST_OPERANDS = 8  # that are tried as the one at fault


def intended_types(source: FileNode, read: Callable[[FileNode], Sequence[Item]]) -> Any:
    """What the node would give if one operand were mended, as `Opaque.types`; or None.

    The nodes after it then keep their usual form, and a diff shows the fault and little else.
    """
    for mended in _mended(source):
        try:
            outputs = read(mended)
        except WorkbenchError:
            continue
        if all(isinstance(y, Value) for y in outputs):
            return tuple((y.dtype, y.type.dims) for y in outputs)
    return None


def _mended(source: FileNode) -> Iterator[FileNode]:
    """The smallest changes first. The first operand is usually the data, and is trusted most."""
    tensors = [(place, x) for place, x in enumerate(source.inputs) if isinstance(x, Value)]
    suspects = tensors[:_MOST_OPERANDS][::-1]

    def with_type(place: int, type: TensorType) -> FileNode:
        inputs = [*source.inputs[:place], Parameter(type)(), *source.inputs[place + 1 :]]
        return replace(source, inputs=inputs)

    for dtype in dict.fromkeys(x.dtype for _, x in tensors):
        for place, x in suspects:
            if x.dtype is not dtype:
                yield with_type(place, TensorType(dtype, x.type.dims))
        # Several may be wrong in one way, as the weights and the bias of a layer left in f32 are.
        inputs = list(source.inputs)
        for place, x in tensors:
            if x.dtype is not dtype and x.dtype.kind == dtype.kind:
                inputs[place] = Parameter(TensorType(dtype, x.type.dims))()
        yield replace(source, inputs=inputs)
    for place, x in suspects:
        extents = x.type.dims or ()
        for axis in range(len(extents)):
            yield with_type(
                place, TensorType.of(x.dtype, (*extents[:axis], None, *extents[axis + 1 :]))
            )
    for place, x in suspects:
        if x.type.dims is not None:
            yield with_type(place, TensorType.of(x.dtype, [None] * x.rank))
