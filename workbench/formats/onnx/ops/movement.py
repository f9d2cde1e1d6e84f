"""Ops that move elements by a fixed rule."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.shapes import as_vector
from workbench.formats.onnx.registry import (
    Ints,
    NodeInfo,
    integers,
    is_given,
    operand,
    present,
    reads,
    writes,
)
from workbench.formats.onnx.types import dtype_of
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import Value, constant, dims
from workbench.ir.types import CONTENT_LIMIT, normalize_axes, normalize_axis
from workbench.ops.arrangement import as_scalar, positions
from workbench.ops.foreign import NotKnownYet

_CHANNELS_FIRST = {"DCR": False, "CRD": True}


@reads("Transpose")
def read_transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return ops.transpose(x) if perm is None else ops.Transpose(perm)(x)


@reads("Concat")
def read_concat(*parts: Value, axis: int = 1) -> Value:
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
    if min(strides, default=1) < 0:
        starts = _not_before_the_first(starts, x, listed)
    return ops.Slice(listed, () if set(strides) == {1} else strides)(x, starts, ends)


def _not_before_the_first(starts: Value, x: Value, axes: tuple[int, ...]) -> Value:
    """Going backwards from before the first element, ONNX starts at it; Python takes nothing."""
    if all(start is not None and dims.is_at_most(-1, start) for start in starts.type.entries):
        return starts
    firsts = ops.shape_tensor([-x.shape[axis] for axis in axes], x)
    moved = ops.maximum(ops.convert(starts, "i64"), firsts)
    return moved if moved.type.integers is None else operand(moved.type.integers)


@reads("Split")
def read_split(
    x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, node: NodeInfo
) -> tuple[Value, ...]:
    if split is None or split == ():
        extent = x.shape[normalize_axis(axis, x.rank)]
        part = dims.ceil_divide(extent, node.outputs) if num_outputs else extent // node.outputs
        last = extent - part * (node.outputs - 1) if num_outputs else part
        return ops.split(x, [part] * (node.outputs - 1) + [last], axis)
    if node.outputs > CONTENT_LIMIT:  # more sizes than the type of one operand can tell
        with contextlib.suppress(NotKnownYet):
            return ops.split(x, integers(split), axis)
    return ops.Split(axis, node.outputs)(x, operand(split))


@reads("Pad", since=2)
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
    has_fill = mode == "constant" and is_given(value) and value != 0
    return ops.Pad(mode)(x, amounts, *([operand(value, x.dtype)] if has_fill else []))


@reads("Tile", since=6)
def read_tile(x: Value, repeats: Value) -> Value:
    return ops.Tile()(x, repeats)


@reads("DepthToSpace")
def read_depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return ops.depth_to_space(x, blocksize, _CHANNELS_FIRST[mode])


@reads("SpaceToDepth")
def read_space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return ops.space_to_depth(x, blocksize, _CHANNELS_FIRST[mode])


@reads("ReverseSequence")
def read_reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    return ops.reverse_sequence(x, lengths, batch_axis, time_axis)


@reads("Trilu")
def read_trilu(x: Value, k: Value | None = None, *, upper: int) -> Value:
    return ops.Triangle(bool(upper))(x, *present(k))


@reads("EyeLike", whole=True)
def read_eye_like(x: Value, *, k: int, dtype: int = 0) -> Value:
    diagonal = ops.equal(positions(x, 0) + k, positions(x, 1))
    return ops.convert(diagonal, dtype_of(dtype) if dtype else x.dtype)


@writes(ops.Transpose)
def write_transpose(out: Lowering, op: ops.Transpose, x: Value) -> Written:
    return out.node("Transpose", x, perm=op.perm or None)


@writes(ops.Concat)
def write_concat(out: Lowering, op: ops.Concat, *parts: Value) -> Written:
    return out.node("Concat", *parts, axis=op.axis)


@writes(ops.Slice)
def write_slice(out: Lowering, op: ops.Slice, x: Value, starts: Value, stops: Value) -> Written:
    if not op.axes:
        return ops.identity(x)
    bounds: list[Any] = [as_vector(starts), as_vector(stops)]
    if min(op.all_steps) < 0 and starts.type.integers and stops.type.integers and x.type.dims:
        # Runtimes differ from Python, and from each other, on backward slices that are empty.
        spans = op.spans(x.type, starts.type, stops.type).values()
        bounds = [
            [0 if extent == 0 else end for end, (_, extent, _) in zip(ends, spans, strict=True)]
            for ends in (starts.type.integers, stops.type.integers)
        ]
    return out.node("Slice", x, *bounds, op.axes, op.steps or None)


@writes(ops.Split)
def write_split(out: Lowering, op: ops.Split, x: Value, sizes: Value) -> Written:
    return out.nodes(op.count, "Split", x, as_vector(sizes), axis=op.axis)


@writes(ops.Pad)
def write_pad(
    out: Lowering, op: ops.Pad, x: Value, pads: Value, fill: Value | None = None
) -> Written:
    if x.type.dims == ():
        return ops.identity(x)
    out.require_opset(19 if op.mode == "wrap" else 11)
    return out.node(
        "Pad", x, as_vector(pads), None if fill is None else as_scalar(fill), mode=op.mode
    )


@writes(ops.Tile)
def write_tile(out: Lowering, op: ops.Tile, x: Value, repeats: Value) -> Written:
    return ops.identity(x) if x.type.dims == () else out.node("Tile", x, as_vector(repeats))


@writes(ops.DepthToSpace, ops.SpaceToDepth)
def write_blocks(out: Lowering, op: ops.DepthToSpace | ops.SpaceToDepth, x: Value) -> Written:
    has_mode = isinstance(op, ops.DepthToSpace) or out.opset >= 28
    if (x.type.dims is not None and x.rank != 4) or (op.channels_first and not has_mode):
        return None
    return out.node(op.label, x, blocksize=op.block, mode="CRD" if op.channels_first else None)


@writes(ops.ReverseSequence)
def write_reverse_sequence(
    out: Lowering, op: ops.ReverseSequence, x: Value, lengths: Value
) -> Written:
    if {op.batch_axis, op.time_axis} != {0, 1}:
        return None
    return out.node("ReverseSequence", x, ops.convert(lengths, "i64"), **op.attributes)


@writes(ops.Triangle)
def write_triangle(out: Lowering, op: ops.Triangle, *inputs: Value) -> Written:
    return out.node("Trilu", *inputs, upper=int(op.upper)) if out.opset >= 14 else None
