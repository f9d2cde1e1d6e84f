"""Transposes sink towards the outputs, until they cancel or a matrix product absorbs them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from workbench import ops
from workbench.ir import Value
from workbench.ops.operands import permuted
from workbench.ops.reduction import Reduction
from workbench.passes.broadcasts import elementwise_with
from workbench.passes.facts import same_shape
from workbench.passes.folding import folded, would_be_copied
from workbench.passes.fusion.layers import PRODUCTS
from workbench.passes.reshapes import (
    keeps_order,
    merge_transposes,
    merge_transposes_across,
    reshaped,
    transpose_as_reshape,
)
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule

_MOVED = Label("moved", ops.Transpose.of("x", bind="move", single_use=True))


def _inverse(perm: Sequence[int]) -> list[int]:
    return np.argsort(perm).tolist()


def _untransposed(operands: Sequence[Value], move: ops.Transpose) -> list[Value] | Declined:
    """The operands as they would be before `move`, where that takes no new work."""
    rank, found = len(move.perm), []
    for x in operands:
        if x.op == move:
            found.append(x.inputs[0])
        elif x.rank > rank:
            return Declined(f"{x} has more axes than the transpose")
        elif x.type.size == 1:
            found.append(x)
        elif x.is_constant and not would_be_copied(x):
            full = ops.reshape(x, (1,) * (rank - x.rank) + x.shape)
            found.append(folded(permuted(full, _inverse(move.perm))))
        elif (view := _untransposed_view(x, move)) is not None:
            found.append(view)
        else:
            return Declined(f"{x} is not transposed in the same way")
    return found


def _untransposed_view(x: Value, move: ops.Transpose) -> Value | None:
    """A bias, or a gate for each channel, needs only another shape."""
    padding = range(len(move.perm) - x.rank)
    back = ops.Transpose(tuple(_inverse(move.perm)))(ops.unsqueeze(x, padding) if padding else x)
    return reshaped(x, back.shape) if keeps_order(back) else None


@rule(AnyOf(elementwise_with(_MOVED), ops.Clamp.of(_MOVED, ...), ops.PRelu.of(_MOVED, ...)))
def sink_through_elementwise(root: Value, moved: Value, move: ops.Transpose) -> Value | Declined:
    """An elementwise op works in any order of axes, so the transpose can follow it."""
    if not same_shape(root, moved):
        return Declined("the result is larger, so there would be more to transpose")
    operands = _untransposed(root.inputs, move)
    return operands if isinstance(operands, Declined) else move(root.op(*operands))


@rule(ops.Concat.of(_MOVED, ..., bind="op"))
def sink_through_concat(root: Value, op: ops.Concat, move: ops.Transpose) -> Value | None:
    """All parts are transposed alike, so their concatenation is transposed once."""
    if any(part.op != move for part in root.inputs):
        return None
    return move(ops.concat([part.inputs[0] for part in root.inputs], move.perm[op.axis]))


@rule(ops.Pad.of(_MOVED, fixed("pads"), ...))
def sink_through_pad(root: Value, x: Value, pads: Value, move: ops.Transpose) -> Value:
    """The same axes are padded before the transpose."""
    amounts = pads.array.reshape(2, -1)[:, _inverse(move.perm)].ravel()
    return move(root.op(x, amounts, *root.inputs[2:]))


@rule(Reduction.of(Label("moved", ops.Transpose.of("x", bind="move")), bind="op"))
def sink_through_reduction(
    moved: Value, x: Value, op: Reduction, move: ops.Transpose
) -> Value | None:
    """The same axes are reduced before the transpose, which then has less to move."""
    axes = tuple(sorted(move.perm[axis] for axis in op.axes))
    kept = [axis for axis in move.perm if op.keep_dims or axis not in axes]
    reduced = dataclasses.replace(op, axes=axes)(x)
    result = permuted(reduced, [sorted(kept).index(axis) for axis in kept])
    # A transpose that others read stays, so a second one is only worth it if it is free.
    return result if moved.user_count == 1 or result == reduced or keeps_order(result) else None


def swaps_last_two(op: ops.Transpose) -> bool:
    rank = len(op.perm)
    return op.perm == (*range(rank - 2), rank - 1, rank - 2)


def _swapped(name: str) -> object:
    return ops.Transpose.of(name, where=swaps_last_two)


@rule(AnyOf(*(op.of(_swapped("a"), ..., bind="op") for op in PRODUCTS)))
def absorb_left_transpose(root: Value, a: Value, op: ops.MatMul | ops.Gemm) -> Value:
    """A matrix product can read its left operand transposed."""
    return dataclasses.replace(op, transpose_a=not op.transpose_a)(a, *root.inputs[1:])


@rule(AnyOf(*(op.of("a", _swapped("b"), ..., bind="op") for op in PRODUCTS)))
def absorb_right_transpose(root: Value, a: Value, b: Value, op: ops.MatMul | ops.Gemm) -> Value:
    """A matrix product can read its right operand transposed."""
    return dataclasses.replace(op, transpose_b=not op.transpose_b)(a, b, *root.inputs[2:])


@rule(ops.Transpose.of(ops.MatMul.of("a", "b", bind="op", single_use=True), where=swaps_last_two))
def transpose_product(a: Value, b: Value, op: ops.MatMul) -> Value | None:
    """The transpose of a product is the product of the transposes, the other way round."""
    if min(a.rank, b.rank) < 2 or not (op.transpose_a or op.transpose_b) or b.is_constant:
        return None
    return ops.MatMul(not op.transpose_b, not op.transpose_a)(b, a)


sink_transposes = RulePass(
    "sink_transposes",
    [
        merge_transposes,
        merge_transposes_across,
        transpose_as_reshape,
        sink_through_elementwise,
        sink_through_concat,
        sink_through_pad,
        sink_through_reduction,
        absorb_left_transpose,
        absorb_right_transpose,
        transpose_product,
    ],
    "Moves transposes down the graph until they cancel or are absorbed.",
)
