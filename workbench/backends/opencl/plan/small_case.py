"""A node as a small problem of its own, which a kernel and the interpreter can both be given.

It is made from the node at hand, so it needs no list of cases and covers any op, a user's too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.backends.opencl.codegen.sizes import ceil_div, dynamic, value_of, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import (
    Call,
    Constant,
    DType,
    Graph,
    Layout,
    Parameter,
    Tensor,
    TensorType,
    Value,
    WorkbenchError,
    infer_types,
)

_MOST_OPERATIONS = 3e8
_MOST_BYTES = 16 << 20
_LEAST_HALVED_EXTENT = 32  # smaller ones are windows, heads and blocks, which attributes repeat


def bulk(site: Site) -> float:
    """The node's arithmetic or its memory, as a multiple of what a small case may have."""
    inputs, outputs = (list(map(_type_of, each)) for each in (site.inputs, site.outputs))
    flops = site.op.flops(inputs, outputs)
    storages = {tensor.storage for tensor in (*operands_of(site), *site.outputs)}
    return max(
        (flops if isinstance(flops, int) else 0) / _MOST_OPERATIONS,
        sum(value_of(storage.nbytes) for storage in storages) / _MOST_BYTES,
    )


def operands_of(site: Site) -> list[TensorView]:
    """All that the node reads, in the order of the parameters of `reference_graph`."""
    return [*site.inputs, *site.epilogue.tensors]


def reference_graph(site: Site) -> Graph:
    """The op and its epilogue, for the interpreter."""
    parameters = [Parameter(_type_of(tensor).plain())() for tensor in operands_of(site)]
    inputs, others = parameters[: len(site.inputs)], iter(parameters[len(site.inputs) :])
    types = tuple(map(_type_of, (site.result, *site.outputs[1:])))
    outputs = Call(site.op, tuple(inputs), types).outputs
    if not site.epilogue.steps:
        return Graph(parameters, outputs)
    values: list[Value] = []
    for operand in site.epilogue.operands:
        if isinstance(operand, np.ndarray):
            values.append(Constant(Tensor(operand))())
        else:
            values.append(outputs[0] if isinstance(operand, DType) else next(others))
    for step in site.epilogue.steps:
        values.append(step.op(*(values[position] for position in step.operands)))
    return Graph(parameters, values[-1:])


def shrunk(site: Site, still_serves: Callable[[Site], bool]) -> Site:
    """`site` itself if it is small. Else its extents are halved for as long as it `still_serves`.

    Element types, layouts, constants and which extents are dynamic all stay as they are.
    """
    while bulk(site) > 1:
        attempts = (_resized(site, extents) for extents in _halvings(site))
        smaller = (each for each in attempts if each and bulk(each) < bulk(site))
        if (found := next(filter(still_serves, smaller), None)) is None:
            break
        site = found
    return site


def _halvings(site: Site) -> Iterator[Mapping[int, int]]:
    """Equal extents shrink together. So may a multiple, such as a depth and its count of blocks."""
    found = {value_of(extent) for tensor in operands_of(site) for extent in tensor.shape}
    extents = sorted(found, reverse=True)
    yield {}  # The tensors may be small views of large buffers.
    for extent in (each for each in extents if each >= _LEAST_HALVED_EXTENT):
        yield {extent: ceil_div(extent, 2)}
        for other in (n for n in extents if 0 < n < extent and n % 2 == extent % n == 0):
            yield {extent: extent // 2, other: other // 2}


def _resized(site: Site, extents: Mapping[int, int]) -> Site | None:
    """None if the op does not take such operands."""

    def operand(tensor: TensorView) -> TensorView:
        return _operand(tensor, [extents.get(n, n) for n in map(value_of, tensor.shape)], extents)

    kept = site.op.shape_operands
    inputs = tuple(x if n in kept else operand(x) for n, x in enumerate(site.inputs))
    others = (operand(x) if isinstance(x, TensorView) else x for x in site.epilogue.operands)
    epilogue = replace(site.epilogue, operands=tuple(others))
    try:
        shapes = [type.static_shape for type in infer_types(site.op, [*map(_type_of, inputs)])]
        for tensor in epilogue.tensors:
            np.broadcast_to(np.broadcast_to(0, _type_of(tensor).static_shape), shapes[0])
    except (WorkbenchError, ValueError):
        return None
    outputs = tuple(map(_lying_as, site.outputs, shapes))
    return replace(site, inputs=inputs, outputs=outputs, epilogue=epilogue)


def _operand(tensor: TensorView, shape: Sequence[int], extents: Mapping[int, int]) -> TensorView:
    if (value := tensor.value) is None:
        return _lying_as(tensor, shape)
    corner = np.array(value[tuple(map(slice, shape))], order="C")
    if tensor.dtype in (DType.i32, DType.i64):  # They may be indices into what has shrunk.
        for half in extents.values():
            corner = np.where((half <= corner) & (corner < 2 * half), corner - half, corner)
    if tensor.is_constant:
        return TensorView.of_constant(Tensor(corner))
    return TensorView.of_array(corner, _lying_as(tensor, shape).shape)


def _lying_as(tensor: TensorView, shape: Sequence[int]) -> TensorView:
    """A new tensor with the order of axes, the blocks and the dynamic extents of `tensor`."""
    extents = (dynamic(n) if varies(was) else n for was, n in zip(tensor.shape, shape, strict=True))
    layout = Layout("as it was", tensor.axis_order, (tensor.block,) if tensor.block else ())
    is_row_major = tensor.is_contiguous or (0 in tensor.strides and not tensor.block)
    return TensorView.allocate(tensor.dtype, extents, None if is_row_major else layout)


def _type_of(tensor: TensorView) -> TensorType:
    """With the content of a short list of integers, which may be a shape."""
    is_list = tensor.rank <= 1 and tensor.dtype.is_integer
    if is_list and (value := tensor.value) is not None:
        return TensorType.of_array(value)
    return TensorType(tensor.dtype, tuple(map(value_of, tensor.shape)))
