"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import (
    Ints,
    NodeInfo,
    integers,
    is_given,
    number,
    reads,
    writes,
)
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Value, constant
from workbench.ir.types import normalize_axes, normalize_axis
from workbench.ops.arrangement import positions
from workbench.ops.operands import reshaped

REDUCTIONS: dict[str, type[ops.Reduction]] = {
    "ReduceSum": ops.Sum,
    "ReduceMean": ops.Mean,
    "ReduceProd": ops.Product,
    "ReduceMax": ops.Max,
    "ReduceMin": ops.Min,
}


def _reader(reduce: Callable[[Value, tuple[int, ...], bool], Value]) -> Callable[..., Value]:
    def read(
        x: Value, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Value:
        listed = integers(axes) if is_given(axes) else ()
        if not listed and not noop_with_empty_axes:
            listed = tuple(range(x.rank))
        return reduce(x, listed, bool(keepdims))

    return read


def _plain(kind: type[ops.Reduction]) -> Callable[..., Value]:
    return _reader(lambda x, axes, keep: kind(axes, keep)(x))


def _log_sum_exp(x: Value, total: ops.Sum) -> Value:
    peak = ops.Max(total.axes, keep_dims=True)(x)
    shift = ops.select(abs(peak) < np.inf, peak, 0)
    return ops.log(total(ops.exp(x - shift))) + total(shift)


def _summing(formula: Callable[[Value, ops.Sum], Value], is_exact: bool) -> Callable[..., Value]:
    """Unlike ONNX's function bodies, these keep f64 and do not overflow in f16."""

    def reduce(x: Value, axes: tuple[int, ...], keep: bool) -> Value:
        wide = ops.widened(x) if is_exact or x.dtype.is_float else ops.convert(x, DType.f64)
        return ops.convert(formula(wide, ops.Sum(axes, keep)), x.dtype)

    return _reader(reduce)


for _name, _kind in REDUCTIONS.items():
    reads(_name)(_plain(_kind))
reads("ReduceL1", whole=True)(_summing(lambda x, total: total(abs(x)), True))
reads("ReduceSumSquare", whole=True)(_summing(lambda x, total: total(x * x), True))
reads("ReduceL2", whole=True)(_summing(lambda x, total: ops.sqrt(total(x * x)), False))
reads("ReduceLogSum", whole=True)(_summing(lambda x, total: ops.log(total(x)), False))
reads("ReduceLogSumExp", whole=True)(_summing(_log_sum_exp, False))


@reads("GlobalAveragePool")
def read_global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank), keepdims=True)


@reads("GlobalMaxPool")
def read_global_max_pool(x: Value) -> Value:
    return ops.max(x, range(2, x.rank), keepdims=True)


@reads("ArgMax")
def read_arg_max(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    return ops.ArgMax(axis, bool(keepdims), bool(select_last_index))(x)


@reads("ArgMin")
def read_arg_min(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    return ops.ArgMin(axis, bool(keepdims), bool(select_last_index))(x)


@reads("Hardmax", whole=True)
def read_hardmax(x: Value, *, axis: int, node: NodeInfo) -> Value:
    rows = x if node.opset >= 13 else ops.flatten(x, axis)
    axis = normalize_axis(axis if node.opset >= 13 else 1, rows.rank)
    if rows.shape[axis] == 0:
        return ops.identity(x)
    searched = rows
    if not isinstance(rows.shape[axis], int):  # it may be 0, which leaves ArgMax nothing to find
        after = [int(n == axis) for n in range(rows.rank)]
        searched = ops.pad(rows, [0] * rows.rank, after, -np.inf)
    marked = ops.equal(positions(rows, axis), ops.argmax(searched, axis, keepdims=True))
    return reshaped(ops.convert(marked, x.dtype), x.shape, x)


@reads("CumSum")
def read_cumsum(x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return ops.cumsum(x, number(axis), bool(exclusive), bool(reverse))


@reads("CumProd")
def read_cumprod(x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return ops.cumprod(x, number(axis), bool(exclusive), bool(reverse))


_NAMES = {kind: name for name, kind in REDUCTIONS.items()}


@writes(*_NAMES)
def write_reduction(out: Lowering, op: ops.Reduction, x: Value) -> Written:
    if not op.axes:
        return ops.identity(x)
    axes = op.axes if x.type.dims is None else normalize_axes(op.axes, x.rank)
    is_image = x.dtype.is_float and x.dtype is not DType.f64 and len(x.type.dims or ()) >= 4
    if is_image and isinstance(op, ops.Mean) and op.keep_dims and axes == (*range(2, x.rank),):
        return out.node("GlobalAveragePool", x)
    if out.opset >= 18 or isinstance(op, ops.Sum):
        return out.node(_NAMES[type(op)], x, axes, keepdims=int(op.keep_dims))
    return out.node(_NAMES[type(op)], x, axes=axes, keepdims=int(op.keep_dims))


@writes(ops.ArgMax, ops.ArgMin)
def write_arg_reduction(out: Lowering, op: ops.ArgMax | ops.ArgMin, x: Value) -> Written:
    found = out.node(
        op.label, x, axis=op.axis, keepdims=int(op.keep_dims), select_last_index=int(op.last)
    )
    return found if op.dtype is DType.i64 else out.node("Cast", found, to=op.dtype)


@writes(ops.CumSum, ops.CumProduct)
def write_cumulative(out: Lowering, op: ops.Cumulative, x: Value) -> Written:
    name, since = ("CumSum", 11) if isinstance(op, ops.CumSum) else ("CumProd", 26)
    out.require_opset(since)
    options = {"exclusive": int(op.exclusive), "reverse": int(op.reverse)}
    return out.node(name, x, constant(op.axis), **options)
