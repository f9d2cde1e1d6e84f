"""Nodes that change nothing, and tensors that hold nothing."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import Module, Terminal, Value, constant, dims
from workbench.ops.nn.pooling import Pool
from workbench.ops.reduction import Reduction
from workbench.passes.facts import is_pure, same_shape
from workbench.passes.guard import GuardedRules
from workbench.passes.reshapes import reshaped, view_of
from workbench.rewrite import AnyOf, rule


@rule(ops.Identity.of("x"))
def remove_identity(x: Value) -> Value:
    """An Identity is its operand."""
    return x


@rule(AnyOf(view_of("x"), ops.Broadcast.of("x", ...), ops.Tile.of("x", ...)))
def remove_same_shape(root: Value, x: Value) -> Value | None:
    """The shape asked for is the shape that it has."""
    return x if same_shape(root, x) else None


@rule(ops.Slice.of("x", ..., bind="op"))
def remove_whole_slice(root: Value, x: Value, op: ops.Slice) -> Value | None:
    """The slice takes every element, in order."""
    return x if same_shape(root, x) and min(op.all_steps, default=1) > 0 else None


@rule(ops.Transpose.of("x", bind="op"))
def remove_idle_transpose(x: Value, op: ops.Transpose) -> Value | None:
    """Every axis stays in its place."""
    return x if op.perm == tuple(range(len(op.perm))) else None


@rule(ops.Pad.of("x", "pads", ...))
def remove_empty_pad(x: Value, pads: Value) -> Value | None:
    """Nothing is added and nothing is cropped."""
    amounts = pads.type.integers
    return x if amounts is not None and not any(amounts) else None


@rule(ops.Convert.of("x"))
def remove_idle_convert(root: Value, x: Value) -> Value | None:
    """The operand has this element type already."""
    return x if x.dtype is root.dtype else None


@rule(AnyOf(ops.Concat.of("x"), ops.Split.of("x", "sizes")))
def remove_single_part(root: Value, x: Value) -> Value | None:
    """The one part is the whole."""
    return x if len(root.call.types) == 1 else None


@rule(Reduction.of("x", bind="op"))
def remove_idle_reduction(root: Value, x: Value, op: Reduction) -> Value | None:
    """Each result is made of one element."""
    is_plain = type(op) in (ops.Sum, ops.Mean, ops.Product, ops.Max, ops.Min)
    return reshaped(x, root.shape) if is_plain and all(x.shape[a] == 1 for a in op.axes) else None


@rule(AnyOf(ops.MaxPool.of("x", bind="op"), ops.AvgPool.of("x", bind="op")))
def remove_idle_pool(x: Value, op: Pool) -> Value | None:
    """Each window is one element."""
    is_idle = set(op.kernel) | set(op.strides) == {1} and not any(op.pads_before + op.pads_after)
    return x if is_idle else None


@rule(AnyOf(ops.MaxPool.of("x", bind="op"), ops.AvgPool.of("x", bind="op")))
def pool_as_reduction(x: Value, op: Pool) -> Value | None:
    """One window, larger than the image, is a reduction of the whole image."""
    window = op.window(x.shape)
    if any(a.positions != 1 or a.dilation != 1 or a.before != 0 or a.after != 0 for a in window):
        return None
    fits = all(dims.is_at_most(1, a.extent) and dims.is_at_most(a.extent, a.kernel) for a in window)
    if not fits or x.shape[2:] == op.kernel or not x.dtype.is_float:
        return None
    reduction = ops.Max if isinstance(op, ops.MaxPool) else ops.Mean
    return reduction(tuple(range(2, x.rank)), keep_dims=True)(x)


class RemoveNoOps(GuardedRules):
    def run(self, module: Module) -> None:
        strict = self.strict_types(module)
        # From the outputs back, so that one step takes all that only fed an empty tensor.
        for node in reversed(module.settled_order):
            for ref, type in zip(node.outputs, node.types, strict=True):
                is_empty = 0 in (type.dims or ()) and type.is_static and module.user_count(ref)
                if not is_empty or isinstance(node.op, Terminal) or not is_pure(node.op):
                    continue
                if strict.of(module.value(ref)).dims == type.dims:
                    with module.edit("fold_empty", "A tensor with no elements is known.") as edit:
                        nothing = constant(np.zeros(type.static_shape, type.dtype.numpy))
                        edit.replace(module.value(ref), nothing)
        super().run(module)


remove_no_ops = RemoveNoOps(
    "remove_no_ops",
    [
        remove_identity,
        remove_same_shape,
        remove_whole_slice,
        remove_idle_transpose,
        remove_empty_pad,
        remove_idle_convert,
        remove_single_part,
        remove_idle_reduction,
        remove_idle_pool,
        pool_as_reduction,
    ],
    "Removes nodes that change nothing, and work on empty tensors.",
)
