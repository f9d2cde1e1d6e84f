"""Slice, compute, concatenate: the same op on every piece of a tensor is one op on the whole."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from workbench import ops
from workbench.ir import Value
from workbench.passes.concats import whole_of
from workbench.passes.facts import same_shape
from workbench.passes.folding import folded_if_constant
from workbench.passes.reshapes import VIEWS, reshaped, view_of
from workbench.rewrite import AnyOf, Declined, RulePass, rule


def _evenly_cut(parts: Sequence[Value], axis: int) -> Value | None:
    """The tensor that these are all the pieces of, if they are of one shape."""
    return whole_of(parts, axis) if all(same_shape(part, parts[0]) for part in parts) else None


def _are_alike(values: Sequence[Value]) -> bool:
    def kind(x: Value) -> object:
        return x.op, [operand.type.plain() for operand in x.inputs], x.user_count

    return (
        len(values) > 1
        and values[0].user_count == 1
        and all(kind(x) == kind(values[0]) for x in values)
    )


@rule(ops.Concat.of(ops.Convolution.of(..., bind="op"), ..., bind="join"))
def recognize_group_convolution(
    root: Value, op: ops.Convolution, join: ops.Concat
) -> Value | Declined | None:
    """Convolutions of consecutive runs of channels, joined again, are one grouped convolution."""
    layers = root.inputs
    if join.axis % root.rank != 1 or not _are_alike(layers):
        return None
    data, *weights = zip(*(layer.inputs for layer in layers), strict=True)
    if (x := _evenly_cut(data, 1)) is None:
        return Declined("the convolutions do not read equal slices of one tensor's channels")
    joined = [
        folded_if_constant(ops.concat(parts), *parts)
        if (whole := _evenly_cut(parts, 0)) is None
        else whole
        for parts in weights
    ]
    return dataclasses.replace(op, groups=op.groups * len(layers))(x, *joined)


def _unviewed(x: Value) -> Value:
    return x.inputs[0] if isinstance(x.op, VIEWS) else x


_PRODUCT = ops.MatMul.of("a", "b", bind="op")


@rule(ops.Concat.of(AnyOf(_PRODUCT, view_of(_PRODUCT)), ..., bind="join"))
def recognize_batched_product(root: Value, op: ops.MatMul, join: ops.Concat) -> Value | None:
    """Products of the matching matrices of two stacks, joined again, are one batched product."""
    products = list(map(_unviewed, root.inputs))
    if join.axis % root.rank != 0 or not _are_alike(products) or products[0].rank != 2:
        return None
    stacks = []
    for matrices in zip(*(product.inputs for product in products), strict=True):
        slabs = list(map(_unviewed, matrices))
        fits = matrices[0].rank == 2 and slabs[0].shape == (1, *matrices[0].shape)
        if not fits or (stack := _evenly_cut(slabs, 0)) is None:
            return None
        stacks.append(stack)
    return reshaped(op(*stacks), root.shape)


fuse_batches = RulePass(
    "fuse_batches",
    [recognize_group_convolution, recognize_batched_product],
    "Finds grouped convolutions and batched products that were cut into slices.",
)
