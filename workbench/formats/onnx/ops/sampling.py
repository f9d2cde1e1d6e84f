"""Ops that read a tensor at computed points: GridSample, RoiAlign, MaxRoiPool and DeformConv."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.convolutions import read_window
from workbench.formats.onnx.registry import fixed, reads
from workbench.ir import DType, Value, constant, dims
from workbench.ops.arrangement import extent_of, positions
from workbench.ops.nn.resampling import cubic_weights
from workbench.ops.operands import along, along_channels, reshaped

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # their names before opset 20


def _taps(point: Value, mode: str) -> list[tuple[Value, Value]]:
    """The indices on one axis that a point draws on, with their weights."""
    if mode == "nearest":
        return [(ops.convert(ops.round(point), DType.i64), constant(1, point.dtype))]
    below = ops.floor(point)
    first, rest = ops.convert(below, DType.i64), point - below
    if mode == "linear":
        return [(first, 1 - rest), (first + 1, rest)]
    return [(first + n, cubic_weights(abs(rest - n), -0.75)) for n in {"cubic": range(-1, 3)}[mode]]


def _inside(index: Value, extent: Value, padding: str, align_corners: int) -> Value:
    if padding != "reflection":
        return ops.Clamp()(index, 0, extent - 1)
    period = ops.maximum(2 * (extent - align_corners), 1)
    place = index % period
    return ops.minimum(place, period - place - (1 - align_corners))


def _weighted(
    x: Value,
    images: Value,
    points: Sequence[Value],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: int = 0,
) -> Iterator[Value]:
    """The terms whose sum is x, (N, C, space...), at the points of those images; channels last."""
    moved = ops.transpose(x, 0, *range(2, x.rank), 1)
    rows = ops.reshape(moved, dims.product(moved.shape[:-1]), x.shape[1])
    for corner in itertools.product(*(_taps(point, mode) for point in points)):
        row, weights = images, [weight for _, weight in corner]
        for axis, (index, _) in enumerate(corner, start=2):
            inside = _inside(index, extent_of(x, axis), padding, align_corners)
            row = row * extent_of(x, axis) + inside
            if padding == "zeros":
                weights.append(ops.convert(ops.equal(inside, index), x.dtype))
        yield ops.gather(rows, row) * ops.unsqueeze(functools.reduce(ops.multiply, weights), -1)


def _total(terms: Iterator[Value]) -> Value:
    return functools.reduce(ops.add, terms)


def _channels_second(x: Value) -> Value:
    return ops.transpose(x, 0, -1, *range(1, x.rank - 1))


@reads("GridSample", whole=True)
def read_grid_sample(
    x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    wide = ops.convert(x, x.dtype.widened if x.dtype.is_float else DType.f32)
    points = []
    for axis in range(2, x.rank):  # the grid lists the last axis first
        fraction = ops.convert(grid[..., x.rank - 1 - axis], wide.dtype) + 1
        extent = extent_of(x, axis, wide.dtype)
        points.append(fraction / 2 * (extent - 1) if align_corners else (fraction * extent - 1) / 2)
    images, mode = positions(points[0], 0), _MODES.get(mode, mode)
    sampled = _total(_weighted(wide, images, points, mode, padding_mode, align_corners))
    return ops.convert(_channels_second(sampled), x.dtype)


@reads("RoiAlign", whole=True)
def read_roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    """The points have the axes (region, row, sample in the row, column, sample in the column)."""
    wide, is_centred = ops.widened(x), coordinate_transformation_mode == "half_pixel"
    corners = ops.unsqueeze(ops.widened(rois), (1, 2, 3, 4)) * spatial_scale - 0.5 * is_centred
    points, counts, used, near = [], [], [], []
    for axis, bins in ((2, output_height), (3, output_width)):
        start, end = corners[..., 3 - axis], corners[..., 5 - axis]
        size = (end - start if is_centred else ops.maximum(end - start, 1)) / bins
        count = constant(sampling_ratio, wide.dtype) if sampling_ratio > 0 else ops.ceiling(size)
        most = max(sampling_ratio, 0) or ops.convert(ops.maximum(ops.max(count), 1), DType.i64)
        sample = along(ops.Iota(wide.dtype)(most), 2 * axis - 2, 5)
        place = along(constant(np.arange(bins), wide.dtype), 2 * axis - 3, 5)
        counts.append(ops.maximum(count, 1))
        point = start + place * size + (sample + 0.5) * size / counts[-1]
        extent = extent_of(x, axis, wide.dtype)
        points.append(ops.Clamp()(point, 0, extent - 1))
        used.append(sample < count)
        near.append((point >= -1) & (point <= extent))
    images = along(ops.convert(batch_indices, DType.i64), 0, 5)
    terms = _weighted(wide, images, points, padding="border")
    value = functools.reduce({"avg": ops.add, "max": ops.maximum}[mode], terms)
    value = ops.select(ops.unsqueeze(near[0] & near[1], -1), value, 0)
    is_used = ops.unsqueeze(used[0] & used[1], -1)
    if mode == "avg":
        shares = ops.select(is_used, value / ops.unsqueeze(counts[0] * counts[1], -1), 0)
        pooled = ops.sum(shares, (2, 4))
    else:
        pooled = ops.max(ops.select(is_used, value, -np.inf), (2, 4))
        pooled = ops.select(ops.equal(pooled, -np.inf), 0, pooled)
    return ops.convert(_channels_second(pooled), x.dtype)


@reads("MaxRoiPool", whole=True)
def read_max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: tuple[int, ...], spatial_scale: float
) -> Value:
    """One region at a time, as the masks of all of them together would be huge."""

    def pool(roi: Value, x: Value) -> Value:
        scaled = ops.widened(roi) * spatial_scale
        whole = ops.floor(abs(scaled))  # a half rounds away from zero, as with C's `round`
        corners = ops.sign(scaled) * ops.select(abs(scaled) - whole < 0.5, whole, whole + 1)
        pooled = x[ops.convert(roi[0], DType.i64)]
        for axis, bins in ((3, pooled_shape[1]), (2, pooled_shape[0])):
            start, end = corners[4 - axis], corners[6 - axis]
            edges = constant(np.arange(bins + 1)[:, None], start.dtype)
            edges = edges * (ops.maximum(end - start + 1, 1) / bins)
            places = ops.Iota(start.dtype)(extent_of(x, axis)) - start
            covered = (places >= ops.floor(edges[:-1])) & (places < ops.ceiling(edges[1:]))
            pooled = ops.max(ops.select(covered, pooled[:, :, None], -np.inf), -1)
            pooled = ops.transpose(pooled, 0, 2, 1)
        return ops.select(ops.equal(pooled, -np.inf), 0, pooled)

    return ops.scan(pool, [], [rois], [x])[0]


@reads("DeformConv", whole=True)
def read_deform_conv(
    x: Value,
    filters: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: tuple[int, ...] = (),
    **window: Any,
) -> Value:
    """The points have the axes (image and offset group, element of the kernel, space...)."""
    kernel, space = fixed(filters.shape[2:]), offsets.shape[2:]
    (batch, channels), taps, rank = x.shape[:2], math.prod(kernel), len(kernel)
    images = batch * offset_group
    wide = ops.reshape(ops.widened(x), images, channels // offset_group, *x.shape[2:])
    moves = ops.Reshape()(
        ops.widened(offsets), ops.shape_tensor((images, taps, rank, *space), offsets, x)
    )
    points = []
    for i, axis in enumerate(ops.Convolution(**read_window(**window)).slide(x.shape[2:], kernel)):
        move = moves[:, :, i]
        reach = np.indices(kernel)[i].ravel() * axis.dilation - fixed([axis.before])[0]
        start = positions(move, 2 + i, move.dtype) * axis.stride
        points.append(move + start + along(constant(reach, move.dtype), 1, move.rank))
    sampled = _total(_weighted(wide, positions(points[0], 0), points))
    if mask is not None:
        sampled = sampled * reshaped(ops.widened(mask), (images, taps, *space, 1), moves)
    columns = reshaped(_channels_second(sampled), (batch, channels * taps, *space), x)
    pointwise = ops.reshape(filters, filters.shape[0], filters.shape[1] * taps, *[1] * rank)
    result = ops.convert(ops.convolution(columns, ops.widened(pointwise), groups=group), x.dtype)
    return result if bias is None else result + along_channels(bias, x.rank)
