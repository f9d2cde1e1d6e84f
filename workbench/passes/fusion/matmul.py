"""Matrix products: Gemm, and products that share an operand."""

from __future__ import annotations

import dataclasses

import numpy as np

from workbench import ops
from workbench.ir import DType, Op, Value, constant
from workbench.passes.facts import as_scaling, is_normal_f32, only_user, same_shape
from workbench.passes.folding import folded, would_be_copied
from workbench.passes.fusion.layers import PRODUCTS, Layer, as_layer
from workbench.passes.reshapes import reshaped, view_of
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule

_MOST_SIBLINGS = 64  # users of one value that are searched, which keeps the pass linear

_FLAT_PRODUCT = AnyOf(*(op.of(view_of("x"), ..., bind="op", single_use=True) for op in PRODUCTS))
_GEMM = Label("y", ops.Gemm.of(..., single_use=True))


@rule(view_of(Label("y", _FLAT_PRODUCT)))
def multiply_unflattened(
    root: Value, y: Value, x: Value, op: ops.Gemm | ops.MatMul
) -> Value | None:
    """A product takes leading axes as they are, so they need not be flattened and restored."""
    flat, weights, *bias = y.inputs
    if flat.rank != 2 or weights.rank != 2 or op.transpose_a or root.shape[-1:] != y.shape[-1:]:
        return None
    if isinstance(op, ops.Gemm) and (op.alpha != 1 or op.beta != 1):
        return None
    if root.rank < 3 or y.shape[1] == 0 or any(b.shape[:-1] not in ((), (1,)) for b in bias):
        return None
    rows = reshaped(x, (*root.shape[:-1], flat.shape[1]))
    if rows is None:
        return None
    product = ops.MatMul(transpose_b=op.transpose_b)(rows, weights)
    return product + bias[0] if bias else product


@rule(ops.Add.of(Label("y", ops.MatMul.of("a", "b", bind="op", single_use=True)), "c"))
def recognize_gemm(
    root: Value, y: Value, a: Value, b: Value, c: Value, op: ops.MatMul
) -> Value | None:
    """A product of two matrices plus a term is Gemm."""
    if not (a.rank == b.rank == 2 and y.dtype.is_float and same_shape(root, y)) or c == y:
        return None
    return ops.Gemm(op.transpose_a, op.transpose_b)(a, b, c)


@rule(AnyOf(ops.Multiply.of(_GEMM, fixed("c")), ops.Divide.of(_GEMM, fixed("c"))))
def scale_gemm(root: Value, y: Value) -> Value | None:
    """Gemm scales by itself."""
    scaling, op = as_scaling(root), y.op
    if scaling is None or y.dtype is not DType.f32 or not same_shape(root, y):
        return None
    assert isinstance(op, ops.Gemm)
    alpha, beta = op.alpha * scaling[0], op.beta * scaling[0]
    # With a beta of zero, Gemm would not read its term.
    if not (is_normal_f32(alpha) and (is_normal_f32(beta) or op.beta == 0)):
        return None
    return dataclasses.replace(op, alpha=alpha, beta=beta)(*y.inputs)


def _whole_layer(product: Value) -> tuple[Value, Layer] | None:
    """The layer that a product begins, and its output: after the bias, if one follows."""
    follower = only_user(product) if isinstance(product.op, ops.MatMul) else None
    ends = [follower] if follower is not None and isinstance(follower.op, ops.Add) else []
    for y in (*ends, product):
        if (layer := as_layer(y)) and not would_be_copied(layer.weights):
            return y, layer
    return None


@rule(AnyOf(*(op.of("x", fixed("weights"), ..., bind="op") for op in PRODUCTS)))
def merge_sibling_products(
    root: Value, x: Value, op: ops.MatMul | ops.Gemm
) -> dict[Value, Value] | Declined | None:
    """Products of one value with constant weights, such as Q, K and V, are one wider product."""
    if not 1 < x.user_count <= _MOST_SIBLINGS:
        return None
    siblings = [Value(user) for user in x.users if user.op == op and user.inputs[0] == x]
    layers = dict(filter(None, map(_whole_layer, siblings)))
    if len(layers) < 2:
        return Declined("no other product of this value has constant weights of its own")
    widths = [y.shape[-1] for y in layers]
    weights = folded(
        ops.concat([each.weights for each in layers.values()], 0 if op.transpose_b else 1)
    )
    biases = [
        constant(np.zeros(width), root.dtype) if layer.bias is None else layer.bias
        for layer, width in zip(layers.values(), widths, strict=True)
    ]
    has_bias = any(layer.bias is not None for layer in layers.values())
    merged = next(iter(layers.values())).build(
        weights, folded(ops.concat(biases)) if has_bias else None
    )
    return dict(zip(layers, ops.split(merged, widths, merged.rank - 1), strict=True))


@rule(ops.IntegerMatMul.of("x", fixed("weights"), ..., bind="op"))
def merge_integer_products(root: Value, x: Value, op: Op) -> dict[Value, Value] | None:
    """Integer products of one value with constant weights are one wider product."""
    if not 1 < x.user_count <= _MOST_SIBLINGS:
        return None

    def kind(y: Value) -> object:
        return y.op, y.inputs[::2], [each.dtype for each in y.inputs]

    siblings = [y for y in map(Value, x.users) if kind(y) == kind(root) and _has_own_matrix(y)]
    if len(siblings) < 2:
        return None
    widths = [y.shape[-1] for y in siblings]
    operands = [x, folded(ops.concat([y.inputs[1] for y in siblings], 1)), *root.inputs[2:]]
    if zeros := [ops.broadcast_to(z, y.shape[-1:]) for y in siblings for z in y.inputs[3:]]:
        operands[3] = folded(ops.concat(zeros))
    merged = op(*operands)
    return dict(zip(siblings, ops.split(merged, widths, merged.rank - 1), strict=True))


def _has_own_matrix(product: Value) -> bool:
    """Whether an integer product has one matrix of constant weights that may be changed."""
    weights, *zero = product.inputs[1::2]
    is_fixed = all(x.is_constant for x in (weights, *zero)) and all(x.rank < 2 for x in zero)
    return is_fixed and weights.rank == 2 and not would_be_copied(weights)


@rule(ops.BlockQuantizedMatMul.of("x", fixed("levels"), ..., bind="op"))
def merge_packed_products(
    root: Value, x: Value, op: ops.BlockQuantizedMatMul
) -> dict[Value, Value] | None:
    """Products of one value with packed weights, such as Q, K and V, are one wider product."""
    if not 1 < x.user_count <= _MOST_SIBLINGS:
        return None

    def kind(y: Value) -> object:
        return y.op, y.inputs[0], y.inputs[1].shape[1:], [each.dtype for each in y.inputs]

    products = (Value(user) for user in x.users if user.op == op)
    siblings = [y for y in products if kind(y) == kind(root) and _has_own_rows(y)]
    if len(siblings) < 2:
        return None
    rows = [[ops.reshape(each, y.shape[-1], -1) for each in y.inputs[1:]] for y in siblings]
    merged = op(x, *(folded(ops.concat(parts)) for parts in zip(*rows, strict=True)))
    widths = [y.shape[-1] for y in siblings]
    return dict(zip(siblings, ops.split(merged, widths, merged.rank - 1), strict=True))


def _has_own_rows(product: Value) -> bool:
    stored = product.inputs[1:]
    return all(x.is_constant and x.type.size for x in stored) and not would_be_copied(stored[0])


unflatten_products = RulePass(
    "unflatten_products", [multiply_unflattened], "Removes the reshapes around matrix products."
)
merge_products = RulePass(
    "merge_products",
    [merge_sibling_products, merge_integer_products, merge_packed_products],
    "Makes one wide product of those that read the same value.",
)
fuse_gemm = RulePass(
    "fuse_gemm", [recognize_gemm, scale_gemm], "Finds Gemm in a product, a term and a scale."
)
