"""Pooling, and its inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.convolutions import read_window, with_explicit_pads, write_window
from workbench.formats.onnx.registry import NodeInfo, fixed, integers, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import Value, constant, dims
from workbench.ops.arrangement import extent_of, positions
from workbench.ops.nn.window import WindowAxis, per_axis, taps
from workbench.ops.operands import padded_axes


def _pool_options(kernel_shape: tuple[int, ...], ceil_mode: int = 0, **window: Any) -> Any:
    return {"kernel": kernel_shape, "ceil_mode": bool(ceil_mode), **read_window(**window)}


def _lowest(x: Value) -> Any:
    return -np.inf if x.dtype.is_float else x.dtype.limits[0]


def _places(window: Sequence[WindowAxis], order: Any = "C") -> np.ndarray:
    """For each element of the kernel and each position: the flat index that it meets, or -1."""
    extents = fixed([axis.extent for axis in window])
    numbered = np.arange(math.prod(extents)).reshape(extents, order=order)
    return np.stack([tap.ravel() for tap in taps(numbered, window, -1)])


def _filled(
    x: Value, window: Sequence[WindowAxis], fill: Any = None, is_padded: bool = False
) -> Value:
    """`x` padded so that unpadded windows fit it exactly. If `is_padded`, only its end changes."""
    sides = {}
    for index, axis in enumerate(window, start=2):
        last_start = -1 if axis.positions == 0 else (axis.positions - 1) * axis.stride
        reach = last_start + axis.span
        before = 0 if is_padded else axis.before
        sides[index] = before, reach - before - x.shape[index]
    return padded_axes(x, sides, fill=fill)


def _unpadded(op: Any) -> Any:
    return replace(op, pads_before=(), pads_after=(), auto_pad="", ceil_mode=False)


def _with_one_window(op: Any, x: Value) -> Any:
    """ONNX's inference and runtimes round toward zero, so a window that overhangs the whole input
    by less than a stride still counts. More padding makes room for it.
    """
    window = op.window(x.shape) if x.type.is_static and not op.ceil_mode else ()
    overhangs = [(a.span - a.before - a.extent - a.after, a) for a in window]
    after = tuple(a.after + n * (0 < n < a.stride) for n, a in overhangs)
    if after == tuple(a.after for a in window):
        return op
    return replace(op, pads_before=tuple(a.before for a in window), pads_after=after)


@reads("MaxPool", whole=lambda node: node.outputs > 1)
def read_max_pool(
    x: Value, *, storage_order: int = 0, node: NodeInfo, **options: Any
) -> list[Value]:
    op = _with_one_window(ops.MaxPool(**_pool_options(**options)), x)
    pooled = op(x)
    if node.outputs == 1:
        return [pooled]
    window, volume = op.window(x.shape), dims.product(x.shape[2:])
    places, named = _places(window), _places(window, "F" if storage_order else "C")
    seen = ops.gather(ops.reshape(x, *x.shape[:2], volume), places, 2)
    is_best = ops.equal(seen, ops.max(ops.select(places < 0, _lowest(x), seen), 2, keepdims=True))
    winners = ops.argmax(ops.convert(is_best & constant(places >= 0), "i32"), 2)
    found = ops.gather(named.ravel(), winners * named.shape[1] + positions(winners, 2))
    planes = positions(found, 0) * extent_of(x, 1) + positions(found, 1)
    return [
        pooled,
        ops.reshape(found + planes * ops.shape_tensor([volume], x, shape=()), pooled.shape),
    ]


@reads("AveragePool")
def read_average_pool(x: Value, *, count_include_pad: int = 0, **options: Any) -> Value:
    op = ops.AvgPool(count_padding=bool(count_include_pad), **_pool_options(**options))
    if op.dilations and op.ceil_mode and op.count_padding:
        # By ONNX's own test of this form, the overhang of a dilated window counts as padding.
        return _unpadded(op)(_filled(x, op.window(x.shape)))
    return _with_one_window(op, x)(x)


@reads("LpPool", whole=True)
def read_lp_pool(x: Value, *, p: float, **options: Any) -> Value:
    op = ops.AvgPool(**_pool_options(**options))
    means = _unpadded(op)(_filled(abs(ops.widened(x)) ** p, op.window(x.shape)))
    return ops.convert((means * math.prod(op.kernel)) ** (1 / p), x.dtype)


@reads("GlobalLpPool", whole=True)
def read_global_lp_pool(x: Value, *, p: float) -> Value:
    total = ops.sum(abs(ops.widened(x)) ** p, range(2, x.rank), keepdims=True)
    return ops.convert(total ** (1 / p), x.dtype)


@reads("MaxUnpool", whole=True)
def read_max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: tuple[int, ...],
    strides: tuple[int, ...] = (),
    pads: tuple[int, ...] = (),
) -> Value:
    rank = x.rank - 2
    steps, cut = per_axis(strides, rank, 1, "strides"), per_axis(pads, 2 * rank, 0, "pads")
    space = [
        (x.shape[2 + i] - 1) * steps[i] + kernel_shape[i] - cut[i] - cut[rank + i]
        for i in range(rank)
    ]
    shape = (*x.shape[:2], *space) if output_shape is None else integers(output_shape)
    zeros = ops.broadcast_to(constant(0, x.dtype), [dims.product(shape)], x)
    flat = ops.scatter_elements(zeros, ops.reshape(indices, -1), ops.reshape(x, -1))
    return ops.reshape(flat, ops.shape_tensor(shape, x))


@reads("Col2Im", whole=True)
def read_col2im(columns: Value, image_shape: Value, block_shape: Value, **window: Any) -> Value:
    image, block = integers(image_shape), integers(block_shape)
    places = _places(ops.MaxPool(**_pool_options(block, **window)).window((1, 1, *image)))
    planes = (columns.shape[0], columns.shape[1] // math.prod(block))
    updates = ops.reshape(columns, *planes, places.size)
    # What falls on the padding has the index -1, and so goes to one spare element at the end.
    zeros = ops.broadcast_to(constant(0, columns.dtype), (*planes, math.prod(image) + 1), columns)
    spread = ops.broadcast_to(constant(places.ravel()), updates.shape, updates)
    summed = ops.scatter_elements(zeros, spread, updates, 2, "add")
    return ops.reshape(summed[..., :-1], *planes, *image)


def _needs_own_padding(op: ops.MaxPool | ops.AvgPool) -> bool:
    """ONNX's pads are never negative, and runtimes want them shorter than the kernel."""
    sides = (
        *zip(op.pads_before, op.kernel, strict=False),
        *zip(op.pads_after, op.kernel, strict=False),
    )
    return any(not 0 <= pad < kernel for pad, kernel in sides)


def _write_pool(out: Lowering, op_type: str, op: Any, x: Value, **options: Any) -> Written:
    if x.type.dims is not None:
        op = with_explicit_pads(op, op.window(x.shape))
    ceil_mode = 1 if op.ceil_mode and not op.auto_pad else None
    return out.node(
        op_type, x, kernel_shape=op.kernel, ceil_mode=ceil_mode, **options, **write_window(op)
    )


def _drops_a_window(op: ops.MaxPool | ops.AvgPool, x: Value, opset: int) -> bool:
    """Before opset 22, ONNX's shape inference counts a last window that lies in the padding."""
    if not op.ceil_mode or op.auto_pad or opset >= 22 or x.type.dims is None:
        return False
    fixed = (axis for axis in op.window(x.shape) if isinstance(axis.extent, int))
    counts = ((a.positions, a.extent + a.before + a.after - a.span, a.stride) for a in fixed)
    return any(count != dims.ceil_divide(room, stride) + 1 for count, room, stride in counts)


def _no_windows(out: Lowering, x: Value) -> Value | None:
    """The empty result of a pool that fits nowhere, where ONNX's might find one position."""
    if 0 not in (out.result.dims or ())[2:]:
        return None
    return ops.broadcast_to(constant(0, x.dtype), out.result.shape, x)


@writes(ops.MaxPool)
def write_max_pool(out: Lowering, op: ops.MaxPool, x: Value) -> Written:
    if (empty := _no_windows(out, x)) is not None:
        return empty
    if _needs_own_padding(op) or _drops_a_window(op, x, out.opset):
        return _unpadded(op)(_filled(x, op.window(x.shape), _lowest(x)))
    return _write_pool(out, "MaxPool", op, x)


@writes(ops.AvgPool)
def write_avg_pool(out: Lowering, op: ops.AvgPool, x: Value) -> Written:
    if (empty := _no_windows(out, x)) is not None:
        return empty
    out.require_opset(19 if max(op.dilations, default=1) > 1 else 11)
    is_ambiguous = max(op.dilations, default=1) > 1 and op.ceil_mode and op.count_padding
    if not is_ambiguous and not _needs_own_padding(op) and not _drops_a_window(op, x, out.opset):
        return _write_pool(out, "AveragePool", op, x, count_include_pad=int(op.count_padding))
    window, wide = op.window(x.shape), ops.convert(x, x.dtype if x.dtype.is_float else "f64")
    ones = ops.broadcast_to(constant(1, wide.dtype), (1, 1, *x.shape[2:]), x)
    sides = {index: (axis.before, axis.after) for index, axis in enumerate(window, start=2)}
    counted = _filled(padded_axes(ones, sides, fill=int(op.count_padding)), window, is_padded=True)
    return ops.convert(_unpadded(op)(_filled(wide, window)) / _unpadded(op)(counted), x.dtype)
