"""Constants, shapes, and the ops that move elements by a fixed rule."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import (
    Ints,
    Site,
    Unreadable,
    fixed_shape,
    integers,
    operand,
    present,
    reads,
)
from workbench.ir import Constant, Tensor, Value, constant, dims, require
from workbench.ir.types import normalize_axes, normalize_axis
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
    return constant(() if isinstance(numbers, bytes) else numbers, "f32")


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
def read_reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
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
    return ops.squeeze(x, listed or [axis for axis, n in enumerate(fixed_shape(x)) if n == 1])


@reads("Unsqueeze")
def read_unsqueeze(x: Value, axes: Ints) -> Value:
    return ops.Unsqueeze(integers(axes))(x)


@reads("Expand")
def read_expand(x: Value, shape: Value) -> Value:
    return ops.Broadcast()(x, shape)


@reads("Transpose")
def read_transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return ops.transpose(x) if perm is None else ops.Transpose(perm)(x)


@reads("Concat")
def read_concat(*parts: Value, axis: int) -> Value:
    # Exporters join a placeholder of no elements to anything, and runtimes let them.
    solid = [x for x in parts if x.type.dims != (0,)]
    return ops.concat(solid if any(x.type.dims and x.rank > 1 for x in solid) else parts, axis)


@reads("Slice")
def read_slice(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    starts, ends = operand(starts), operand(ends)
    listed = tuple(range(len(starts.type.entries))) if axes is None else integers(axes)
    strides = () if steps is None else integers(steps)
    return ops.Slice(listed, () if set(strides) == {1} else strides)(x, starts, ends)


@reads("Split")
def read_split(
    x: Value, split: Ints | None = None, *, axis: int, num_outputs: int = 0, node: Site
) -> tuple[Value, ...]:
    if split is None or split == ():
        extent = x.shape[normalize_axis(axis, x.rank)]
        part = dims.ceil_divide(extent, node.outputs) if num_outputs else extent // node.outputs
        last = extent - part * (node.outputs - 1) if num_outputs else part
        split = ops.shape_tensor([part] * (node.outputs - 1) + [last], x)
    return ops.Split(axis, node.outputs)(x, operand(split))


@reads("Pad")
def read_pad(
    x: Value, pads: Ints, value: Any = None, axes: Value | None = None, *, mode: str
) -> Value:
    amounts = operand(pads)
    if axes is not None:
        listed = normalize_axes(integers(axes), x.rank)
        places = np.full((2, x.rank), 2 * len(listed))  # the zero that follows the amounts
        places[:, listed] = np.arange(2 * len(listed)).reshape(2, -1)
        amounts = ops.gather(ops.concat([amounts, [0]]), places.ravel())
        if amounts.type.integers is not None:
            amounts = constant(amounts.type.integers, "i64")
    has_fill = mode == "constant" and value is not None and value != 0
    if isinstance(value, Value) and value.type.dims == (0,):
        has_fill = False
    return ops.Pad(mode)(x, amounts, *([operand(value, x.dtype)] if has_fill else []))


@reads("Tile")
def read_tile(x: Value, repeats: Value) -> Value:
    return ops.Tile()(x, repeats)


@reads("Gather")
def read_gather(x: Value, indices: Value, *, axis: int) -> Value:
    return ops.Gather(axis)(x, indices)
