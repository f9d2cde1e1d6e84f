"""Resize, and the Upsample that came before it."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.shapes import as_vector
from workbench.formats.onnx.registry import fixed, integers, is_given, known, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Value, constant
from workbench.ir.types import normalize_axes

_OLD_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear"}


def _floats(item: Any) -> tuple[float, ...]:
    return tuple(known(item).astype(float).ravel().tolist())


@reads("Upsample", "Resize", since=7)
def read_upsample(x: Value, scales: Any, *, mode: str) -> Value:
    factors = _floats(scales)
    # Shrinking came with opset 10, whose runtimes round up for it.
    rounding = "ceil" if min(factors) < 1 else "floor"
    if mode == "nearest" and min(factors) < 1 < max(factors):
        shrunk = read_upsample(x, np.minimum(factors, 1), mode=mode)
        return read_upsample(shrunk, np.maximum(factors, 1), mode=mode)
    axes = tuple(range(len(factors)))
    return ops.Resize(axes, factors, _OLD_MODES[mode], "asymmetric", rounding)(x)


@reads("Resize", since=11)
def read_resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Any = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    factors = () if is_given(sizes) else _floats(scales)
    axes = axes or tuple(range(len(factors or sizes.type.entries)))
    if not factors and keep_aspect_ratio_policy != "stretch":
        extents = np.array(fixed([x.shape[axis] for axis in axes]))
        choose = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy]
        scale = float(choose(np.array(integers(sizes)) / extents))
        factors, sizes = (scale,) * len(axes), constant((scale * extents + 0.5).astype(np.int64))
    crops = coordinate_transformation_mode == "tf_crop_and_resize" and is_given(roi)
    op = ops.Resize(
        axes,
        factors,
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        _floats(roi) if crops else (),
        extrapolation_value,
    )
    return op(x, sizes) if is_given(sizes) else op(x)


@writes(ops.Resize)
def write_resize(out: Lowering, op: ops.Resize, x: Value, sizes: Value | None = None) -> Written:
    since = 19 if op.coordinates == "half_pixel_symmetric" else 18 if op.antialias else 11
    is_gone = op.coordinates == "tf_half_pixel_for_nn" and out.opset >= 13
    if out.opset < since or is_gone or (op.scales and sizes is not None):
        return None
    # Without a rank the axes are named, which opset 18 allows; before that they are all there are.
    if x.type.dims is None and op.axes != tuple(range(len(op.axes))):
        out.require_opset(18)
    rank = len(op.axes) if x.type.dims is None else x.rank
    axes = list(range(rank) if x.type.dims is None else normalize_axes(op.axes, rank))
    region, scales = np.repeat([[0.0], [1.0]], rank, axis=1), np.ones(rank)
    if op.region:
        region[:, axes] = np.reshape(op.region, (2, -1))
    scales[axes] = op.scales or 1
    if sizes is not None and axes != list(range(rank)):
        if sizes.type.integers is None:
            sizes = ops.scatter_elements(ops.shape_of(x), axes, as_vector(sizes))
        else:
            sizes = ops.shape_tensor(out.result.shape, x)
    return out.node(
        "Resize",
        x,
        constant(region.ravel(), DType.f32) if op.coordinates == "tf_crop_and_resize" else None,
        constant(scales, DType.f32) if op.scales else None,
        None if sizes is None else as_vector(sizes),
        axes=op.axes if x.type.dims is None and out.opset >= 18 else None,
        mode=op.mode,
        coordinate_transformation_mode=op.coordinates,
        nearest_mode=op.rounding,
        cubic_coeff_a=float(op.cubic_coefficient),
        exclude_outside=int(op.exclude_outside),
        extrapolation_value=float(op.fill),
        antialias=1 if op.antialias else None,
    )
