"""Constants, shapes as values, and the ops that change a shape alone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import (
    Ints,
    Unreadable,
    fixed,
    integers,
    operand,
    present,
    reads,
    writes,
)
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import Constant, DType, Tensor, Value, constant, dims, require
from workbench.ops.arrangement import as_scalar
from workbench.ops.movement import END


@reads("Constant")
def read_constant(
    *,
    value: Any = None,
    sparse_value: Tensor | None = None,
    value_int: int | None = None,
    value_ints: Any = None,
    value_float: float | None = None,
    value_floats: Any = None,
) -> Value:
    if isinstance(value, bytes):
        raise Unreadable
    if tensors := present(value, sparse_value):
        return Constant(*tensors)()
    if whole_numbers := present(value_int, value_ints):
        return constant(whole_numbers[0], "i64")
    (numbers,) = present(value_float, value_floats)
    return constant(numbers, "f32")


@reads("ConstantOfShape")
def read_constant_of_shape(shape: Value, *, value: Tensor | None = None) -> Value:
    fill = np.float32(0) if value is None else value.array.reshape(())
    return ops.Broadcast()(constant(fill), shape)


@reads("Shape")
def read_shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    if start == 0 and end is None:
        return ops.shape_of(x)
    if x.type.dims is None:
        return ops.Slice((0,))(ops.shape_of(x), [start], [END if end is None else end])
    axes = range(x.rank)[start:end]
    values = tuple(dims.symbol(f"d{n}") for n in range(len(axes)))
    return ops.Dims(values, tuple((0, axis) for axis in axes))(x)


@reads("Size")
def read_size(x: Value) -> Value:
    return ops.Product((0,))(ops.shape_of(x))


@reads("Identity")
def read_identity(x: Any) -> Any:
    return ops.identity(x) if isinstance(x, Value) else [x]


@reads("Reshape")
def read_reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    shape = operand(shape)
    entries = shape.type.content
    has_no_zero = entries is not None and all(isinstance(n, int) and n != 0 for n in entries)
    return ops.Reshape(copy_zeros=not allowzero and not has_no_zero)(x, shape)


@reads("Flatten")
def read_flatten(x: Value, *, axis: int) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    rows, columns = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
    if isinstance(columns, int) and columns > 0:
        return ops.reshape(x, -1, columns)
    return ops.reshape(x, rows, columns)


@reads("Squeeze")
def read_squeeze(x: Value, axes: Ints | None = None) -> Value:
    listed = () if axes is None else integers(axes)
    return ops.squeeze(x, listed or [axis for axis, n in enumerate(fixed(x.shape)) if n == 1])


@reads("Unsqueeze")
def read_unsqueeze(x: Value, axes: Ints) -> Value:
    return ops.Unsqueeze(integers(axes))(x)


@reads("Expand")
def read_expand(x: Value, shape: Value) -> Value:
    return ops.Broadcast()(x, shape)


@reads("Range")
def read_range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if start.type.integers == (0,) and delta.type.integers == (1,):
        return ops.Iota(start.dtype)(limit)
    if start.dtype.is_float and all(x.is_constant for x in (start, limit, delta)):
        # Types do not carry floats, so Range could not tell its own length.
        first, last, step = (x.array.astype(x.dtype.widened.numpy) for x in (start, limit, delta))
        count = ops.Iota(start.dtype.widened)(math.ceil((last - first).item() / step.item()))
        return ops.convert(count * step.item() + first.item(), start.dtype)
    return ops.Range()(start, limit, delta)


def as_vector(x: Value) -> Value:
    """A shape operand in the one form that ONNX takes."""
    is_vector = x.type.dims is None or x.rank == 1
    return ops.convert(x if is_vector else ops.reshape(x, -1), DType.i64)


@writes(ops.ShapeOf)
def write_shape_of(out: Lowering, op: ops.ShapeOf, x: Value) -> Written:
    return out.node("Shape", x)


@writes(ops.Identity)
def write_identity(out: Lowering, op: ops.Identity, x: Value) -> Written:
    return out.node("Identity", x)


@writes(ops.Reshape)
def write_reshape(out: Lowering, op: ops.Reshape, x: Value, shape: Value) -> Written:
    before, after = out.extents(x), out.extents()
    if isinstance(shape.op, ops.Dims) and before is not None and after is not None:
        # 0 stands for the input's extent and -1 for the rest, and a constant needs no nodes.
        kept = dict(enumerate(before))
        short = [
            n if isinstance(n, int) else 0 if n == kept.get(i) else -1 for i, n in enumerate(after)
        ]
        if short.count(-1) <= 1 and 0 not in after:
            return out.node("Reshape", x, short)
    entries = shape.type.integers
    if op.copy_zeros or (entries is not None and 0 not in entries):
        return out.node("Reshape", x, as_vector(shape))
    out.require_opset(11 if isinstance(shape.op, ops.Dims) and 0 not in out.result.shape else 14)
    return out.node("Reshape", x, as_vector(shape), allowzero=1 if out.opset >= 14 else None)


@writes(ops.Squeeze, ops.Unsqueeze)
def write_squeeze(out: Lowering, op: ops.Squeeze | ops.Unsqueeze, x: Value) -> Written:
    return out.node(op.label, x, op.axes) if op.axes else ops.identity(x)


@writes(ops.Broadcast)
def write_broadcast(out: Lowering, op: ops.Broadcast, x: Value, shape: Value) -> Written:
    if x.is_constant and x.rank == 0 and (x.dtype.widened is x.dtype or x.dtype is DType.f16):
        return out.node("ConstantOfShape", as_vector(shape), value=x.array.reshape(1))
    return out.node("Expand", x, as_vector(shape))


@writes(ops.Iota)
def write_iota(out: Lowering, op: ops.Iota, length: Value) -> Written:
    dtype = op.dtype if op.dtype is length.dtype is DType.i32 else DType.i64
    limit = ops.convert(as_scalar(length), dtype)
    counted = out.node("Range", constant(0, dtype), limit, constant(1, dtype))
    return counted if op.dtype is dtype else out.node("Cast", counted, to=op.dtype)


@writes(ops.Range)
def write_range(out: Lowering, op: ops.Range, *bounds: Value) -> Written:
    return out.node("Range", *map(as_scalar, bounds))
