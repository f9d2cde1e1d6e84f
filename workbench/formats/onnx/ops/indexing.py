"""Gathering, scattering, and selecting by value."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.shapes import as_vector
from workbench.formats.onnx.registry import is_given, number, operand, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Op, Value, constant
from workbench.ops.arrangement import extent_of, positions
from workbench.ops.operands import along


@reads("Gather")
def read_gather(x: Value, indices: Value, *, axis: int) -> Value:
    return ops.gather(x, indices, axis)


@reads("GatherElements")
def read_gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    return ops.gather_elements(x, indices, axis)


@reads("GatherND")
def read_gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.gather_nd(x, indices, batch_dims)


def _scattered_mean(add: Op, x: Value, indices: Value, updates: Value) -> Value:
    wide = x.dtype.widened if x.dtype.is_float else DType.i64
    data, added = ops.convert(x, wide), ops.convert(updates, wide)
    counts = add(ops.full_like(data, 1), indices, ops.full_like(added, 1))
    return ops.convert(
        ops.Divide(floor=x.dtype.is_integer)(add(data, indices, added), counts), x.dtype
    )


def _is_mean(node: Any) -> bool:
    return node.attributes.get("reduction") == "mean"


@reads("Scatter", "ScatterElements", whole=_is_mean)
def read_scatter_elements(*inputs: Value, axis: int, reduction: str = "none") -> Value:
    if reduction == "mean":
        return _scattered_mean(ops.ScatterElements(axis, "add"), *inputs)
    return ops.ScatterElements(axis, reduction)(*inputs)


@reads("ScatterND", whole=_is_mean)
def read_scatter_nd(*inputs: Value, reduction: str = "none") -> Value:
    if reduction == "mean":
        return _scattered_mean(ops.ScatterND("add"), *inputs)
    return ops.ScatterND(reduction)(*inputs)


@reads("TensorScatter", whole=True)
def read_tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    places = positions(update, axis)
    if starts is not None:
        places = places + along(starts, 0, update.rank)
    if mode == "circular":
        places = places % extent_of(cache, axis)
    return ops.scatter_elements(cache, ops.broadcast_to(places, update.shape, update), update, axis)


@reads("OneHot")
def read_one_hot(indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    count = constant(int(number(depth))) if depth.is_constant and depth.dtype.is_float else depth
    return ops.OneHot(axis)(indices, count, values)


@reads("Compress", whole=True)
def read_compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    kept = ops.non_zero(condition)[0]
    return ops.reshape(x, -1)[kept] if axis is None else ops.gather(x, kept, axis)


@reads("NonZero")
def read_non_zero(x: Value) -> Value:
    return ops.non_zero(x)


@reads("TopK")
def read_top_k(x: Value, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    return ops.top_k(x, operand(k), axis, bool(largest))


@reads("Unique")
def read_unique(x: Value, *, sorted: int, axis: int | None = None) -> Any:
    return ops.unique(x, axis, bool(sorted))


@reads("NonMaxSuppression")
def read_non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    max_overlap: Value | None = None,
    min_score: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    pairs = (limit, 0), (max_overlap, 0.0), (min_score, -np.inf)
    limits = (x if is_given(x) else constant(default) for x, default in pairs)
    return ops.NonMaxSuppression(bool(center_point_box))(boxes, scores, *limits)


def _as_indices(x: Value) -> Value:
    return x if x.dtype in (DType.i32, DType.unknown) else ops.convert(x, DType.i64)


@writes(ops.Gather, ops.GatherElements)
def write_gather(out: Lowering, op: ops.Gather, x: Value, indices: Value) -> Written:
    return out.node(op.label, x, _as_indices(indices), axis=op.axis)


@writes(ops.GatherND)
def write_gather_nd(out: Lowering, op: ops.GatherND, x: Value, indices: Value) -> Written:
    return out.node("GatherND", x, ops.convert(indices, DType.i64), batch_dims=op.batch_axes)


@writes(ops.ScatterElements, ops.ScatterND)
def write_scatter(
    out: Lowering, op: ops.ScatterElements | ops.ScatterND, x: Value, indices: Value, updates: Value
) -> Written:
    out.require_opset({"none": 11, "add": 16, "mul": 16}.get(op.reduction, 18))
    places = (
        ops.convert(indices, DType.i64) if isinstance(op, ops.ScatterND) else _as_indices(indices)
    )
    return out.node(op.label, x, places, updates, **op.stated_attributes)


@writes(ops.OneHot)
def write_one_hot(
    out: Lowering, op: ops.OneHot, indices: Value, depth: Value, values: Value
) -> Written:
    # Runtimes have few of the combinations of types that ONNX allows, and no scalar index.
    is_rare = values.dtype not in (DType.f32, DType.i64) or indices.type.dims == ()
    if is_rare and indices.type.dims is not None:
        return None
    indices, depth = ops.convert(indices, DType.i64), ops.convert(depth, DType.i64)
    return out.node("OneHot", indices, depth, values, axis=op.axis)


@writes(ops.NonZero)
def write_non_zero(out: Lowering, op: ops.NonZero, x: Value) -> Written:
    return out.node("NonZero", x)


@writes(ops.TopK)
def write_top_k(out: Lowering, op: ops.TopK, x: Value, k: Value) -> Written:
    count = k.type.integers or as_vector(k)
    return out.nodes(2, "TopK", x, count, axis=op.axis, largest=int(op.largest))


@writes(ops.Unique)
def write_unique(out: Lowering, op: ops.Unique, x: Value) -> Written:
    return out.nodes(4, "Unique", x, axis=op.axis, sorted=int(op.sorted))


@writes(ops.NonMaxSuppression)
def write_non_max_suppression(
    out: Lowering, op: ops.NonMaxSuppression, boxes: Value, scores: Value, *limits: Value
) -> Written:
    dtypes = (DType.f32, DType.f32, DType.i64, DType.f32, DType.f32)
    inputs = map(ops.convert, (boxes, scores, *limits), dtypes)
    return out.node("NonMaxSuppression", *inputs, center_point_box=int(op.centered))
