"""Reductions, products and the layers that normalise."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from workbench import ops
from workbench.formats.ngraph.mapping import (
    READERS,
    fixed,
    native,
    native_call,
    reads,
    result_type,
    writes,
)
from workbench.formats.ngraph.movement import listed_axes, stretched
from workbench.formats.ngraph.records import Record
from workbench.ir import DType, Value, constant, dims, require
from workbench.ir.types import normalize_axes, normalize_axis
from workbench.ops.operands import padded_axes, permuted, reshaped


def _stated_axes(node: Record, key: str, operand: Value | None) -> tuple[int, ...]:
    """Version 0.26 gives the axes as a second input too."""
    return node.integers(key) if key in node or operand is None else listed_axes(operand)


def _read_reduction(build: Any, node: Record, x: Value, axes: Value | None = None) -> Value:
    return build(x, _stated_axes(node, "reduction_axes", axes))


for _name in ("Sum", "Product", "Max", "Min", "All", "Any"):
    READERS[_name] = partial(_read_reduction, getattr(ops, _name.lower()))


@writes(ops.Sum, ops.Product, ops.Max, ops.Min)
def _write_reduction(op: Any, x: Value) -> Value:
    axes = sorted(normalize_axes(op.axes, x.rank))
    if op.keep_dims:
        return ops.unsqueeze(type(op)(axes)(x), axes) if axes else x
    name = {"Max": "Any", "Min": "All"}[op.label] if x.dtype is DType.bool else op.label
    return native(name, [x], result_type(op, x), reduction_axes=axes)


@writes(ops.Mean)
def _write_mean(op: ops.Mean, x: Value) -> Value:
    count = dims.product(fixed(x.shape[axis] for axis in op.axes))
    wide = ops.convert(x, x.dtype.widened if x.dtype.is_float else "f64")
    return ops.convert(ops.Sum(op.axes, op.keep_dims)(wide) / count, x.dtype)


@writes(ops.CumSum, ops.CumProduct)
def _write_cumulative(op: Any, x: Value) -> Value:
    """Each round combines every element with one twice as far back."""
    axis, is_sum = normalize_axis(op.axis, x.rank), isinstance(op, ops.CumSum)
    (extent,) = fixed([x.shape[axis]])

    def shifted(y: Value, distance: int) -> Value:
        sides = (-distance, distance) if op.reverse else (distance, -distance)
        return padded_axes(y, {axis: sides}, fill=0 if is_sum else 1)

    for power in range((extent - 1).bit_length()):
        x = x + shifted(x, 2**power) if is_sum else x * shifted(x, 2**power)
    return shifted(x, 1) if op.exclusive else x


def index_dtype(node: Record) -> DType:
    dtype = node.dtype("index_element_type")
    require(dtype in (DType.i32, DType.i64), f"indices are int32_t or int64_t, not {dtype}")
    return dtype


@reads("ArgMax", "ArgMin")
def _read_arg_reduction(node: Record, x: Value) -> Value:
    build = ops.argmax if node.text("op") == "ArgMax" else ops.argmin
    return build(x, node.integer("axis"), dtype=index_dtype(node))


@writes(ops.ArgMax, ops.ArgMin)
def _write_arg_reduction(op: Any, x: Value) -> Value:
    axis, output = normalize_axis(op.axis, x.rank), result_type(op, x)
    if not op.last and not op.keep_dims and op.dtype in (DType.i32, DType.i64):
        return native(op.label, [x], output, axis=axis, index_element_type=op.dtype)
    found = type(op)(axis)(ops.reverse(x, axis) if op.last else x)
    found = fixed([x.shape[axis]])[0] - 1 - found if op.last else found
    return ops.convert(reshaped(found, output.shape, x), op.dtype)


@reads("Softmax")
def _read_softmax(node: Record, x: Value, axes: Value | None = None) -> Value:
    return ops.softmax(x, _stated_axes(node, "softmax_axes", axes) or range(x.rank))


@writes(ops.Softmax)
def _write_softmax(op: ops.Softmax, x: Value) -> Value | None:
    axes = sorted(normalize_axes(op.axes, x.rank))
    return native("Softmax", [x], x.type, softmax_axes=axes) if axes else None


@reads("Dot")
def _read_dot(node: Record, a: Value, b: Value) -> Value:
    stated = "reduction_axes_count" in node
    return ops.dot(a, b, node.integer("reduction_axes_count") if stated else None)


@writes(ops.MatMul)
def _write_matmul(op: ops.MatMul, a: Value, b: Value) -> Value:
    output = result_type(op, a, b)
    batch, rows, depth, columns = op.problem(a.type, b.type)
    a, b = (
        permuted(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if swapped else x
        for x, swapped in ((a, op.transpose_a), (b, op.transpose_b))
    )
    if b.rank <= 2:
        return native("Dot", [a, b], output, reduction_axes_count=1)
    count = dims.product(batch)
    stacks = [
        reshaped(stretched(x, (*batch, *matrix)), (count, *matrix))
        for x, matrix in ((a, (rows, depth)), (b, (depth, columns)))
    ]
    return reshaped(native("BatchMatMul", stacks, result_type(ops.matmul, *stacks)), output.shape)


@reads("Gemm")
def _read_gemm(node: Record, a: Value, b: Value, c: Value) -> Value:
    alpha, beta = node.number("alpha"), node.number("beta")
    require(a.dtype.is_float or max(abs(alpha), abs(beta)) < 2**63, "a factor is out of range")
    return ops.gemm(a, b, c, alpha, beta, node.flag("transA"), node.flag("transB"))


@writes(ops.Gemm)
def _write_gemm(op: ops.Gemm, *operands: Value) -> Value | None:
    output = result_type(op, *operands)
    if len(operands) < 3 or op.beta == 0 or not (output.is_static and output.dtype.is_float):
        return None
    keys = {"alpha": op.alpha, "beta": op.beta, "transA": op.transpose_a, "transB": op.transpose_b}
    return native("Gemm", operands, output, **keys)


@reads("MVN")
def _read_mvn(node: Record, x: Value) -> Value:
    axes: Sequence[int]
    if "reduction_axes" in node:
        axes = node.integers("reduction_axes")
    else:
        axes = range(1 if node.flag("across_channels") else 2, x.rank)
    return ops.mvn(x, axes, node.flag("normalize_variance"), node.number("eps"))


@reads("Normalize")
def _read_normalize(node: Record, x: Value, scale: Value) -> Value:
    return ops.normalize(x, scale, node.flag("across_spatial"), node.number("eps"))


@reads("NormalizeL2")
def _read_normalize_l2(node: Record, x: Value, axes: Value) -> Value:
    squares = ops.sum(x * x, listed_axes(axes), keepdims=True)
    guard = node.choice("eps_mode", (ops.add, ops.maximum))
    return x / ops.sqrt(guard(squares, node.number("eps")))


@reads("LRN")
def _read_lrn(node: Record, x: Value, axes: Value | None = None) -> Value:
    require(axes is None or listed_axes(axes) == (1,), "it can only sum across channels")
    size = node.integer("nsize")
    return ops.lrn(x, size, node.number("alpha"), node.number("beta"), node.number("bias"))


@writes(ops.LRN)
def _write_lrn(op: ops.LRN, x: Value) -> Value | None:
    keys = {"nsize": op.size, "alpha": op.alpha, "beta": op.beta, "bias": op.bias}
    if x.rank < 3 or op.size % 2 == 0:  # the two versions place an even window differently
        return None
    return native("LRN", [x, constant([1], "i64")], x.type, **keys)


# Files list a batch normalisation's scale and bias before its data.


@reads("BatchNormInference")
def _read_batch_norm(
    node: Record, scale: Value, bias: Value, x: Value, mean: Value, variance: Value
) -> Value:
    return ops.batch_norm(x, scale, bias, mean, variance, node.number("eps"))


@reads("BatchNormTraining")
def _read_batch_norm_training(node: Record, scale: Value, bias: Value, x: Value) -> Sequence[Value]:
    return ops.batch_norm_training(x, scale, bias, node.number("eps"))


@writes(ops.BatchNorm, ops.BatchNormTraining)
def _write_batch_norm(
    op: Any, x: Value, scale: Value, bias: Value, *statistics: Value
) -> Sequence[Value] | None:
    if any(vector.dtype is not x.dtype for vector in (scale, bias, *statistics)):
        return None
    name = "BatchNormInference" if statistics else "BatchNormTraining"
    types = op.apply(x, scale, bias, *statistics).types
    return native_call(name, [scale, bias, x, *statistics], types, eps=op.epsilon).outputs


@reads("BatchNormTrainingBackprop")
def _read_batch_norm_backprop(
    node: Record, scale: Value, bias: Value, x: Value, mean: Value, variance: Value, delta: Value
) -> Sequence[Value]:
    return ops.batch_norm_training_backprop(x, scale, mean, variance, delta, node.number("eps"))


@writes(ops.BatchNormTrainingBackprop)
def _write_batch_norm_backprop(
    op: ops.BatchNormTrainingBackprop, x: Value, scale: Value, *others: Value
) -> Sequence[Value]:
    types = op.apply(x, scale, *others).types
    # The bias has no effect on the gradients, so the scale stands in for it.
    return native_call(op.label, [scale, scale, x, *others], types, eps=op.epsilon).outputs


READERS.update(
    BatchMatMul=lambda node, a, b: ops.batch_matmul(a, b),
    GRN=lambda node, x: ops.grn(x, node.number("bias")),
)
