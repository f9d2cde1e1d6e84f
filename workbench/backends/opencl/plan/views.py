"""Ops that launch nothing: their outputs are their operand's memory, seen another way.

Each function takes the op, the output shapes and the operands. It gives None for an output that
no view can express; the planner then makes the operand dense and asks again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen.sizes import computed, varies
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
        # A fixed start from the front is inside the axis, or else the output would be empty.
        is_plain = step > 0 and not varies(start) and start >= 0
        first = start if is_plain else computed(_first_index, start, step, x.shape[axis])
        view = view and view.sliced(axis % x.rank, first, shapes[0][axis], step)
    return [view]


def _first_index(start: int, step: int, extent: int) -> int:
    return slice(start, None, step).indices(extent)[0]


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
