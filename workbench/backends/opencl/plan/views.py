"""Ops that launch nothing: their outputs are their operand's memory, seen another way.

Each function takes the op, the output shapes and the operands. It gives None for an output that
no view can express; the planner then makes the operand dense and asks again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen.sizes import derived
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.ir import Op

Shapes = Sequence[tuple[int, ...]]
Views = Sequence[TensorView | None]


def _reshape(op: Op, shapes: Shapes, x: TensorView, *controls: TensorView) -> Views:
    return [x if x.block and x.shape == shapes[0] else x.reshaped(shapes[0])]


def _transpose(op: ops.Transpose, shapes: Shapes, x: TensorView) -> Views:
    return [x.transposed(op.perm)]


def _broadcast(op: ops.Broadcast, shapes: Shapes, x: TensorView, shape: TensorView) -> Views:
    return [x.broadcast_to(shapes[0])]


def _slice(
    op: ops.Slice, shapes: Shapes, x: TensorView, starts: TensorView, stops: TensorView
) -> Views:
    view: TensorView | None = x
    for axis, start, step in zip(op.axes, starts.integers(), op.all_steps, strict=True):
        extent = x.shape[axis]
        first, _, _ = slice(start, None, step).indices(extent)
        first = derived(int(first), start, extent if start < 0 or step < 0 else 0)
        view = view and view.sliced(axis % x.rank, first, shapes[0][axis], step)
    return [view]


def _split(op: ops.Split, shapes: Shapes, x: TensorView, sizes: TensorView) -> Views:
    counts = [shape[op.axis] for shape in shapes]
    return [x.sliced(op.axis % x.rank, sum(counts[:i]), count) for i, count in enumerate(counts)]


def _bit_cast(op: ops.BitCast, shapes: Shapes, x: TensorView) -> Views:
    return [replace(x, dtype=op.dtype)]


VIEWS: dict[type[Op], Callable[..., Views]] = {
    ops.Reshape: _reshape,
    ops.Squeeze: _reshape,
    ops.Unsqueeze: _reshape,
    ops.Identity: _reshape,
    ops.Transpose: _transpose,
    ops.Broadcast: _broadcast,
    ops.Slice: _slice,
    ops.Split: _split,
    ops.BitCast: _bit_cast,
}
