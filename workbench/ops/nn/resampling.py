"""Resizing by interpolation, one axis after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from workbench.ir import Dim, DType, FusedOp, TensorType, Value, constant, require
from workbench.ir.types import normalize_axes
from workbench.ops import unary
from workbench.ops.arithmetic import maximum, minimum
from workbench.ops.arrangement import extent_of
from workbench.ops.indexing import Gather
from workbench.ops.logic import convert, select
from workbench.ops.nn.activation import Clamp
from workbench.ops.reduction import Sum
from workbench.ops.shapes import Iota, as_shape, known_or_new, shape_tensor, unsqueeze

COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: unary.ceiling(x - 0.5),
    "round_prefer_ceil": lambda x: unary.floor(x + 0.5),
    "floor": unary.floor,
    "ceil": unary.ceiling,
}
_REACH = {"nearest": 0, "linear": 1, "cubic": 2}  # how far from a point its samples lie


class Samples(NamedTuple):
    """Along one axis, each output lies at a point, and is a weighted sum of the data at places."""

    points: Value
    places: Value
    weights: Value | None
    """None where each output is a copy, and has just one place."""


class Resize(FusedOp):
    """Gives `axes` the extents that `sizes` lists, or else multiplies them by `scales`.

    `mode` is "nearest", "linear" or "cubic". `coordinates` and `rounding` name ONNX's rules for
    where an output element lies in the input. "tf_crop_and_resize" samples `region`, all starts
    and then all ends as fractions, and gives `fill` outside the data.
    """

    family = "resampling"
    widens = False
    shape_operands = (1,)
    axes: tuple[int, ...]
    scales: tuple[float, ...] = ()
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    region: tuple[float, ...] = ()
    fill: float = 0.0

    def infer(self, x: TensorType, sizes: TensorType | None = None) -> TensorType:
        require(self.mode in _REACH, f"no mode is {self.mode!r}")
        require(self.coordinates in COORDINATES, f"no coordinate rule is {self.coordinates!r}")
        require(self.rounding in _ROUNDINGS, f"no rounding is {self.rounding!r}")
        require(all(0 < scale < math.inf for scale in self.scales), "a scale is not positive")
        require(len(self.region) in (0, 2 * len(self.axes)), "the region needs two ends an axis")
        axes = normalize_axes(self.axes, x.rank)
        wanted = self.scales if sizes is None else sizes.entries
        require(len(wanted) == len(axes), "it needs a size or a scale for each axis")
        extents: list[Dim | None] = list(x.shape)
        for place, axis in enumerate(axes):
            extents[axis] = (
                sizes.entries[place] if sizes else _scaled(x.shape[axis], self.scales[place])
            )
        return x.with_shape(known_or_new(extents))

    def decompose(self, x: Value, sizes: Value | None = None) -> Value:
        result = x
        if self.mode != "nearest":
            result = convert(x, x.dtype.widened if x.dtype.is_float else DType.f32)
        for place, axis in enumerate(normalize_axes(self.axes, x.rank)):
            count = self._count(x, sizes, place, axis)
            if self.changes(place, count.type.content == (x.shape[axis],)):
                result = self._along(result, place, axis, count)
        if result.dtype.is_float and x.dtype.is_integer:
            result = Clamp()(unary.round(result), *map(float, x.dtype.limits))
        return convert(result, x.dtype)

    def changes(self, place: int, keeps_extent: bool) -> bool:
        """Whether anything is sampled along `axes[place]`."""
        is_scaled = bool(self.scales) and self.scales[place] != 1
        return bool(self.region) or is_scaled or not keeps_extent

    def _count(self, x: Value, sizes: Value | None, place: int, axis: int) -> Value:
        if sizes is not None:
            known = sizes.type.entries[place]
            return constant(known) if isinstance(known, int) else sizes[place]
        count = _scaled(x.shape[axis], self.scales[place])
        if count is None:
            return convert(extent_of(x, axis, DType.f32) * self.scales[place], DType.i64)
        return shape_tensor([count], x, shape=())

    def samples(self, x: Value, place: int, axis: int, count: Value) -> Samples:
        """What each of the `count` outputs along `axis`, which is `axes[place]`, is made of."""
        before, after = extent_of(x, axis, DType.f32), convert(count, DType.f32)
        scale = constant(self.scales[place], DType.f32) if self.scales else after / before
        points = self._points(Iota(DType.f32)(count), before, after, scale, place)
        if self.mode == "nearest":
            return Samples(points, _within(x, axis, _ROUNDINGS[self.rounding](points)), None)
        taps = unsqueeze(unary.floor(points), 1) + self._offsets(x, axis, count, place)
        distance = unary.abs(taps - unsqueeze(points, 1))
        weights = self._weights(distance * minimum(scale, 1) if self.antialias else distance)
        if self.exclude_outside:
            weights = select((taps >= 0) & (taps < before), weights, 0)
        if self.exclude_outside or self.antialias:
            weights = weights / Sum((1,), keep_dims=True)(weights)
        return Samples(points, _within(x, axis, taps), weights)

    def _along(self, x: Value, place: int, axis: int, count: Value) -> Value:
        points, places, weights = self.samples(x, place, axis, count)
        result, trailing = Gather(axis)(x, places), x.rank - axis - 1
        if weights is not None:
            result = Sum((axis + 1,))(result * _followed_by(convert(weights, x.dtype), trailing))
        if self.coordinates != "tf_crop_and_resize":
            return result
        last = extent_of(x, axis, DType.f32) - 1
        inside = _followed_by((points >= 0) & (points <= last), trailing)
        return select(inside, result, constant(self.fill, x.dtype))

    def _points(self, index: Value, before: Value, after: Value, scale: Value, place: int) -> Value:
        """Where each output element lies, in units of input elements."""
        match self.coordinates:
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / scale
            case "align_corners":
                return select(after > 1, index * (before - 1) / (after - 1), 0)
            case "tf_crop_and_resize":
                start, end = self.region[place :: len(self.axes)] or (0, 1)
                spread = index * (end - start) * (before - 1) / (after - 1) + start * (before - 1)
                return select(after > 1, spread, (start + end) / 2 * (before - 1))
        centred = (index + 0.5) / scale - 0.5
        if self.coordinates == "half_pixel_symmetric":
            return centred + before / 2 * (1 - after / (scale * before))
        return select(after > 1, centred, 0) if self.coordinates != "half_pixel" else centred

    def _offsets(self, x: Value, axis: int, count: Value, place: int) -> Value:
        """Of the samples, from the element at or before a point."""
        reach = _REACH[self.mode]
        if self.antialias and not self.scales:
            stretched = (extent_of(x, axis, DType.i64) * reach + count - 1) // maximum(count, 1)
            wide = maximum(stretched, reach)
            return Iota(DType.f32)(wide * 2) - convert(wide - 1, DType.f32)
        if self.antialias:
            reach = math.ceil(reach / min(self.scales[place], 1))
        return constant(np.arange(1 - reach, reach + 1), DType.f32)

    def _weights(self, distance: Value) -> Value:
        if self.mode == "linear":
            return maximum(1 - distance, 0)
        return cubic_weights(distance, self.cubic_coefficient)


def cubic_weights(distance: Value, a: float) -> Value:
    """Keys' cubic convolution kernel, whose slope at a distance of one is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return select(distance <= 1, near, select(distance < 2, far, 0))


def _scaled(extent: Dim, scale: float) -> Dim | None:
    """ONNX rounds the product to f32 first, which a formula can mirror only when that is exact."""
    if isinstance(extent, int):
        return int(np.float32(extent) * np.float32(scale))
    ratio = Fraction(scale)
    return extent * ratio.numerator // ratio.denominator if ratio.denominator <= 256 else None


def _within(x: Value, axis: int, places: Value) -> Value:
    """The edge elements stand for all that lies beyond them."""
    last = shape_tensor([x.shape[axis] - 1], x, shape=())
    return Clamp()(convert(places, DType.i64), 0, last)


def _followed_by(x: Value, count: int) -> Value:
    return unsqueeze(x, range(-count, 0)) if count else x


def resize(
    x: Value,
    sizes: Any = None,
    scales: float | Sequence[float] = (),
    mode: str = "nearest",
    **options: Any,
) -> Value:
    """Resize the last axes to `sizes` or by `scales`; one scale serves all axes past the second.

    `options` are the other attributes of `Resize`.
    """
    factors = tuple(scales) if isinstance(scales, Sequence) else (scales,) * (x.rank - 2)
    require((sizes is None) == bool(factors), "resize takes either `sizes` or `scales`")
    operands = [] if sizes is None else [as_shape(sizes, x)]
    count = len(operands[0].type.entries if operands else factors)
    options.setdefault("axes", range(x.rank - count, x.rank))
    return Resize(scales=factors, mode=mode, **options)(x, *operands)
