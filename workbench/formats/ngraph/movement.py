"""Ops that change shapes and move elements. nGraph states their shapes as attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.ngraph.mapping import (
    NEEDS_FIXED_SHAPES,
    READERS,
    fixed,
    native,
    reads,
    refuse_unless,
    result_type,
    writes,
)
from workbench.formats.ngraph.records import Record
from workbench.ir import Dim, Op, Value, constant, dims, require
from workbench.ir.types import normalize_axes, normalize_axis
from workbench.ops.movement import END
from workbench.ops.operands import reshaped

_PAD_MODES = ("constant", "edge", "reflect")
_SLICE_MASKS = {
    "lower_bounds_mask": "lower_mask",
    "upper_bounds_mask": "upper_mask",
    "new_axis": "new_axes",
    "shrink_axis": "shrink_axes",
    "ellipsis_mask": "ellipsis",
}


def _comes_at_run_time(operand: Value) -> bool:
    """Whether a shape operand depends on data, which takes one of nGraph's Dyn* ops."""
    return None in operand.type.entries


@reads("Reshape")
def _read_reshape(node: Record, x: Value) -> Value:
    order, shape = node.integers("input_order"), node.integers("output_shape")
    if order == tuple(range(x.rank)):
        return ops.reshape(x, shape)
    return reshaped(ops.Transpose(order)(x), shape)


def _native_reshape(x: Value, order: Sequence[int], shape: Sequence[Dim]) -> Value:
    output = x.type.with_shape(shape)
    return native("Reshape", [x], output, input_order=list(order), output_shape=fixed(shape))


@writes(ops.Reshape, ops.Squeeze, ops.Unsqueeze)
def _write_view(op: Op, x: Value, *shape: Value) -> Value:
    output = result_type(op, x, *shape)
    if op == ops.Reshape() and not output.is_static and _comes_at_run_time(*shape):
        return native("DynReshape", [x, *shape], output, zero_flag=False)
    return _native_reshape(x, range(x.rank), output.shape)


@writes(ops.Transpose)
def _write_transpose(op: ops.Transpose, x: Value) -> Value:
    return _native_reshape(x, op.perm, result_type(op, x).shape)


@writes(ops.Identity)
def _write_identity(op: ops.Identity, x: Value) -> Value:
    return x


@writes(ops.ShapeOf)
def _write_shape_of(op: ops.ShapeOf, x: Value) -> Value:
    return native("ShapeOf", [x], result_type(op, x))


@writes(ops.Dims, ops.Iota)
def _write_extents(op: Op, *operands: Value) -> None:
    refuse_unless(all(x.type.integers is not None for x in operands), NEEDS_FIXED_SHAPES)


def listed_axes(axes: Value) -> tuple[int, ...]:
    require(axes.type.integers is not None, "its axes must be a constant of integers")
    return axes.type.integers or ()


@reads("Broadcast")
def _read_broadcast(node: Record, x: Value) -> Value:
    return ops.broadcast(x, node.integers("shape"), node.integers("axes"))


def stretched(x: Value, shape: Sequence[Dim]) -> Value:
    """x broadcast as NumPy does it. nGraph only adds axes, so those of extent 1 go first."""
    if x.shape == tuple(shape):
        return x
    target, own = fixed(shape), [None] * (len(shape) - x.rank) + fixed(x.shape)
    new = [axis for axis, extent in enumerate(own) if extent != target[axis]]
    kept = reshaped(x, [extent for axis, extent in enumerate(target) if axis not in new])
    return native("Broadcast", [kept], x.type.with_shape(shape), shape=target, axes=new)


@writes(ops.Broadcast)
def _write_broadcast(op: ops.Broadcast, x: Value, shape: Value) -> Value:
    output = result_type(op, x, shape)
    if x.rank == 0 and _comes_at_run_time(shape):
        return native("DynBroadcast", [x, shape, constant(np.arange(output.rank))], output)
    return stretched(x, output.shape)


@writes(ops.Tile)
def _write_tile(op: ops.Tile, x: Value, repeats: Value) -> Value:
    output = result_type(op, x, repeats)
    if _comes_at_run_time(repeats):
        return native("Tile", [x, repeats], output)
    # nGraph's interpreter cannot run its own Tile.
    pairs = [n for pair in zip(fixed(repeats.type.entries), x.shape, strict=True) for n in pair]
    return reshaped(ops.broadcast(x, pairs, range(0, len(pairs), 2)), output.shape)


def _region(node: Record, x: Value) -> tuple[tuple[int, ...], ...]:
    lower, upper = node.integers("lower_bounds"), node.integers("upper_bounds")
    strides = node.integers("strides", ()) or (1,) * len(lower)
    require(len(lower) == len(upper) == len(strides) == x.rank, "it needs bounds for every axis")
    for low, high, extent in zip(lower, upper, x.shape, strict=True):
        inside = low <= high and dims.is_at_most(high, extent) is not False
        require(inside, f"the bounds {low}:{high} do not lie in an axis of {extent}")
    return lower, upper, strides


@reads("Slice")
def _read_slice(node: Record, x: Value) -> Value:
    lower, upper, strides = _region(node, x)
    axes = [i for i, n in enumerate(x.shape) if (lower[i], upper[i], strides[i]) != (0, n, 1)]
    starts, stops, steps = ([each[axis] for axis in axes] for each in (lower, upper, strides))
    return ops.Slice(tuple(axes), () if set(steps) <= {1} else tuple(steps))(x, starts, stops)


def _ascending_region(
    op: ops.Slice, x: Value, starts: Value, stops: Value
) -> tuple[dict[str, list[int]], list[int]]:
    """A slice as nGraph's keys, whose strides are positive, and the axes that it runs down."""
    spans = op.spans(x.type, starts.type, stops.type)
    keys: dict[str, list[int]] = {"lower_bounds": [], "upper_bounds": [], "strides": []}
    for axis, extent in enumerate(x.shape):
        first, count, step = fixed(spans.get(axis, (0, extent, 1)))
        last = first + (count - 1) * step
        low, high = (min(first, last), max(first, last) + 1) if count else (0, 0)
        keys["lower_bounds"].append(low)
        keys["upper_bounds"].append(high)
        keys["strides"].append(abs(step) if count > 1 else 1)
    return keys, sorted(axis for axis, span in spans.items() if span[2] < 0)


def _native_reverse(x: Value, axes: list[int]) -> Value:
    return native("Reverse", [x], x.type, reversed_axes=axes) if axes else x


@writes(ops.Slice)
def _write_slice(op: ops.Slice, x: Value, starts: Value, stops: Value) -> Value:
    output = result_type(op, x, starts, stops)
    if _comes_at_run_time(starts) or _comes_at_run_time(stops):
        return _dyn_slice(op, x, starts, stops)
    keys, descending = _ascending_region(op, x, starts, stops)
    part = x if output.shape == x.shape else native("Slice", [x], output, **keys)
    return _native_reverse(part, descending)


def _dyn_slice(op: ops.Slice, x: Value, starts: Value, stops: Value) -> Value:
    """With bounds for every axis, since version 0.22 reads no masks."""
    axes = normalize_axes(op.axes, x.rank)
    places = [axes.index(axis) if axis in axes else len(axes) for axis in range(x.rank)]
    lower, upper = (
        ops.gather(ops.concat([ops.convert(bounds, "i64"), [rest]]), places)
        for bounds, rest in ((starts, 0), (stops, END))
    )
    strides = constant([(*op.all_steps, 1)[place] for place in places], "i64")
    masks: dict[str, Any] = {key: [] for key in _SLICE_MASKS}
    return native(
        "DynSlice", [x, lower, upper, strides], result_type(op, x, starts, stops), **masks
    )


@reads("DynSlice")
def _read_dyn_slice(node: Record, x: Value, lower: Value, upper: Value, strides: Value) -> Value:
    masks = {option: node.integers(key, ()) for key, option in _SLICE_MASKS.items()}
    return ops.dyn_slice(x, lower, upper, strides, **masks)


@reads("ReplaceSlice")
def _read_replace_slice(node: Record, x: Value, patch: Value) -> Value:
    return ops.replace_slice(x, patch, *_region(node, x))


@writes(ops.ReplaceSlice)
def _write_replace_slice(
    op: ops.ReplaceSlice, x: Value, patch: Value, starts: Value, stops: Value
) -> Value:
    keys, descending = _ascending_region(op.region, x, starts, stops)
    return native("ReplaceSlice", [x, _native_reverse(patch, descending)], x.type, **keys)


@reads("Concat")
def _read_concat(node: Record, *parts: Value) -> Value:
    return ops.concat(parts, node.integer("axis"))


@writes(ops.Concat)
def _write_concat(op: ops.Concat, *parts: Value) -> Value:
    output = result_type(op, *parts)
    return native("Concat", parts, output, axis=normalize_axis(op.axis, output.rank))


@reads("Split")
def _read_split(node: Record, x: Value) -> Sequence[Value]:
    sizes = node.integers("splits")
    require(sizes, "it lists no parts")
    return ops.split(x, sizes, node.integer("axis", least=-x.rank))


@reads("Pad")
def _read_pad(node: Record, x: Value, fill: Value) -> Value:
    require(not any(node.integers("padding_interior", ())), "interior padding must be zero")
    before, after = (node.integers(key, signed=True) for key in ("padding_below", "padding_above"))
    require(len(before) == len(after) and fill.rank == 0, "it needs amounts in pairs and a scalar")
    return ops.pad(x, before, after, fill, node.choice("pad_mode", _PAD_MODES, 0))


@writes(ops.Pad)
def _write_pad(op: ops.Pad, x: Value, pads: Value, fill: Value | None = None) -> Value:
    output = result_type(op, x, pads)
    fill = constant(0, x.dtype) if fill is None else reshaped(fill, ())
    if op.mode == "constant" and _comes_at_run_time(pads):
        return native("DynPad", [x, pads[: x.rank], pads[x.rank :], fill], output)
    amounts = fixed(pads.type.entries)
    before, after = amounts[: x.rank], amounts[x.rank :]
    if op.mode == "constant" or (op.mode == "edge" and min(amounts, default=0) >= 0):
        keys = {"padding_below": before, "padding_above": after}
        return native("Pad", [x, fill], output, pad_mode=_PAD_MODES.index(op.mode), **keys)
    for axis, sides in enumerate(zip(before, after, strict=True)):
        if any(sides):
            (extent,) = fixed([x.shape[axis]])
            x = ops.gather(x, op.evaluate(np.arange(extent), np.array(sides)), axis)
    return x


READERS.update(
    BroadcastLike=lambda node, x, like: ops.broadcast_like(x, like, node.integers("initial_axes")),
    DepthToSpace=lambda node, x: ops.depth_to_space(x, node.integer("block_size")),
    DynBroadcast=lambda node, x, shape, axes: ops.broadcast(x, shape, axes),
    DynPad=lambda node, x, before, after, fill: ops.dyn_pad(x, before, after, fill),
    DynReshape=lambda node, x, shape: ops.Reshape(node.flag("zero_flag", False))(x, shape),
    Reverse=lambda node, x: ops.reverse(x, node.integers("reversed_axes")),
    ShapeOf=lambda node, x: ops.shape_of(x),
    ShuffleChannels=lambda node, x: ops.shuffle_channels(
        x, node.integer("groups"), node.integer("axis", least=-x.rank)
    ),
    SpaceToDepth=lambda node, x: ops.space_to_depth(x, node.integer("block_size")),
    Squeeze=lambda node, x, axes: ops.squeeze(x, listed_axes(axes) or None),
    Tile=lambda node, x, repeats: ops.tile(x, repeats),
    Transpose=lambda node, x, order: ops.numpy_transpose(x, order),
    Unsqueeze=lambda node, x, axes: ops.unsqueeze(x, listed_axes(axes)),
)
