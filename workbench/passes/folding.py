"""Constant folding that never blows a model up."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench import ops
from workbench.ir import (
    Call,
    Constant,
    DType,
    LazyTensor,
    Op,
    Tensor,
    Value,
    WorkbenchError,
    evaluate_op,
    postorder,
)
from workbench.ops.block_quantized import PackBits
from workbench.ops.elementwise import Elementwise
from workbench.ops.shapes import Reshaping
from workbench.passes.facts import is_pure
from workbench.rewrite import Declined, RulePass, rule

FREE_GROWTH = 16 * 2**10  # bytes that one fold may add to the model
_MOST_WIDENED = 2**20  # bytes of a result that has no more elements than its operands
_LAZY_FROM = 64 * 2**10  # bytes from which a result is kept as a recipe
_DEEPEST_RECIPE = 16  # recipes call each other, so a long chain is cut by computing it


@rule(Op.of(Constant.of(), ...))
def fold_constant(root: Value) -> Sequence[Value] | Declined | None:
    """All the operands are constants, so the result is one too."""
    op, operands = root.op, root.inputs
    if not all(x.is_constant for x in operands) or not is_pure(op) or op.bodies:
        return None
    if op.quantizes and root.dtype.is_float:
        return Declined("quantized weights stay quantized")
    if all(t.is_static for t in root.call.types) and (
        refusal := _too_large(root.call.outputs, root)
    ):
        return refusal
    try:
        results = [Constant(tensor)() for tensor in _apply(root.call, list(map(_tensor, operands)))]
    except (WorkbenchError, MemoryError) as error:  # which is for the run to report
        return Declined(f"computing it fails: {error}")
    return _too_large(results, root) or results


def folded(expression: Value) -> Value:
    """The constant that an expression over constants comes to."""
    tensors: dict[Call, list[Tensor]] = {}
    for call in postorder([expression.call], lambda call: [x.call for x in call.inputs]):
        operands = [tensors[x.call][x.index] for x in call.inputs]
        is_data = isinstance(call.op, Constant)
        tensors[call] = [_tensor(Value(call))] if is_data else _apply(call, operands)
    if expression.is_constant:
        return expression
    return Constant(tensors[expression.call][expression.index])()


def folded_if_constant(expression: Value, *operands: Value) -> Value:
    """`expression`, folded if the `operands` that it is made of are constants."""
    return folded(expression) if all(x.is_constant for x in operands) else expression


def would_be_copied(weights: Value) -> Declined | None:
    """A refusal if changing these weights for one user would leave two large copies."""
    if weights.user_count > 1 and _bytes(weights) > _MOST_WIDENED:
        return Declined(f"other nodes read the weights {weights}, which would be stored twice")
    return None


def _too_large(results: Sequence[Value], root: Value) -> Declined | None:
    operands = set(root.inputs)
    size = sum(map(_bytes, results))
    # Each user of a constant may spend its share, so that slicing one up is free.
    freed = sum(_bytes(x) / x.user_count for x in operands)
    if size <= freed + FREE_GROWTH:
        return None
    if size <= _MOST_WIDENED and any(x.type.size == root.type.size for x in operands):
        return None
    return Declined(f"the result would add {size - freed:,.0f} bytes to the model")


def _apply(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    op, types = call.op, call.types

    def compute() -> list[np.ndarray]:
        return evaluate_op(op, [x.array for x in operands], [t.dtype for t in types])

    depth = max((x.recipe_depth for x in operands), default=0)
    is_free = isinstance(op, Reshaping | ops.Transpose)  # NumPy shares the operand's memory
    cannot_fail = isinstance(op, Elementwise | ops.Concat | ops.Slice)
    first = types[0]
    is_packed = isinstance(op, ops.Concat | PackBits) and first.dtype is DType.u8
    # A view would keep a lazy operand in memory for good, and the disk cache would copy it.
    may_wait = is_free or is_packed or (cannot_fail and first.dtype.is_float)
    is_large = first.is_static and _bytes(call.outputs[0]) >= _LAZY_FROM
    if may_wait and is_large and depth < _DEEPEST_RECIPE:
        return [LazyTensor(first.plain(), lambda: compute()[0], operands)]
    return [Tensor(array) for array in compute()]


def _tensor(x: Value) -> Tensor:
    assert isinstance(x.op, Constant)
    return x.op.tensor


def _bytes(x: Value) -> int:
    return math.prod(x.type.static_shape) * x.dtype.itemsize


fold_constants = RulePass(
    "fold_constants", [fold_constant], "Computes what depends on constants alone."
)
