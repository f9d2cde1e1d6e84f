"""Linear quantization, and products of quantized tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.ir import DType, FusedOp, MultiOutputOp, TensorType, Value, constant, require
from workbench.ir.types import normalize_axes, same_dim
from workbench.ops import reduction, unary
from workbench.ops.arithmetic import maximum, minimum
from workbench.ops.elementwise import INTEGERS, require_kind
from workbench.ops.indexing import gather
from workbench.ops.logic import Convert, convert, equal, select, widened
from workbench.ops.nn.activation import clamp
from workbench.ops.nn.convolutions import Convolution
from workbench.ops.nn.window import WindowOp, padding_options, spread
from workbench.ops.shapes import Iota, as_axes, reshape, shape_tensor, unsqueeze

Rounding = Callable[[Value], Value]
_DIRECTED: dict[str, Rounding] = {
    "away": lambda x: select(x < 0, unary.floor(x), unary.ceiling(x)),
    "toward_zero": lambda x: select(x < 0, unary.ceiling(x), unary.floor(x)),
    "up": unary.ceiling,
    "down": unary.floor,
}


def _nearest(on_tie: Rounding) -> Rounding:
    return lambda x: select(equal(x - unary.floor(x), 0.5), on_tie(x), unary.round(x))


# In the order of nGraph's numbers for them. "half_" rounds to the nearest, and says how ties go.
ROUNDINGS: dict[str, Rounding] = {
    **{f"half_{name}": _nearest(rule) for name, rule in _DIRECTED.items()},
    "half_even": unary.round,
    **_DIRECTED,
}


def saturate(x: Value, dtype: DType) -> Value:
    """A float tensor as `dtype`, whose extreme finite values stand for all beyond them."""
    low, high = dtype.limits
    top = x.dtype.numpy.type(high)
    if int(top) <= high:
        return Convert(dtype)(clamp(x, float(low), float(high)))
    inside = Convert(dtype)(clamp(x, float(low), float(np.nextafter(top, 0))))
    return select(x >= float(top), constant(high, dtype), inside)


class Affine(FusedOp, abstract=True):
    """The scale and the optional zero point have x's shape restricted to `axes`.

    With a `block_size` they have x's rank, and one entry for each block along the one axis.
    """

    family = "quantization"
    quantizes = True
    widens = False
    dtype: DType
    axes: tuple[int, ...] = ()
    block_size: int = 0

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def _spread(self, parameter: Value, x: Value, dtype: DType) -> Value:
        """`parameter` as `dtype`, shaped to broadcast against x."""
        wide = convert(parameter, dtype)
        if not self.axes or (parameter.rank <= 1 and parameter.type.size == 1):
            return wide if parameter.rank == 0 else reshape(wide, ())
        axes = sorted(normalize_axes(self.axes, x.rank))
        if self.block_size:
            require(len(axes) == 1 and parameter.rank == x.rank, "blocks lie along one axis")
            places = Iota()(shape_tensor([x.shape[axes[0]]], x, shape=()))
            return gather(wide, places // self.block_size, axes[0])
        require(parameter.rank == len(axes), f"scale and zero point need {len(axes)} axes")
        for axis, extent in zip(axes, parameter.shape, strict=True):
            same_dim(x.shape[axis], extent, "the extents of the data and of its scale")
        others = [axis - axes[0] for axis in range(axes[0], x.rank) if axis not in axes]
        return unsqueeze(wide, others) if others else wide


def _arithmetic_type(*dtypes: DType) -> DType:
    return DType.f64 if DType.f64 in dtypes else DType.f32


class Quantize(Affine):
    """round(x / scale) + zero, saturated to `dtype`. `rounding` is one of `ROUNDINGS`.

    A float `dtype` is rounded to by conversion, and overflows unless `saturate`.
    """

    rounding: str = "half_even"
    saturate: bool = True

    def decompose(self, x: Value, scale: Value, zero: Value | None = None) -> Value:
        require(self.rounding in ROUNDINGS, f"no rounding is {self.rounding!r}")
        wide = _arithmetic_type(x.dtype, scale.dtype)
        result = convert(x, wide) / self._spread(scale, x, wide)
        if not self.dtype.is_float:
            result = ROUNDINGS[self.rounding](result)
        if zero is not None:
            result = result + self._spread(zero, x, wide)
        return saturate(result, self.dtype) if self.saturate else Convert(self.dtype)(result)


class Dequantize(Affine):
    """(x - zero) * scale, as `dtype`."""

    def decompose(self, x: Value, scale: Value, zero: Value | None = None) -> Value:
        wide = _arithmetic_type(self.dtype, scale.dtype)
        result = convert(x, wide)
        if zero is not None:
            result = result - self._spread(zero, x, wide)
        return convert(result * self._spread(scale, x, wide), self.dtype)


class DynamicQuantize(FusedOp, MultiOutputOp):
    """x as u8, over its own range stretched to include zero; then the scale and the zero point."""

    family = "quantization"
    quantizes = True

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return DType.u8, inputs[0].dtype, DType.u8

    def decompose(self, x: Value) -> tuple[Value, Value, Value]:
        wide = widened(x)
        low, high = minimum(reduction.min(wide), 0), maximum(reduction.max(wide), 0)
        scale = select(equal(low, high), 1, (high - low) / 255)
        zero = Quantize(DType.u8)(-low, scale)
        return Quantize(DType.u8)(wide, scale, zero), convert(scale, x.dtype), zero


def _centred(x: Value, zero: Value | None, trailing: int = 0) -> Value:
    """x less its zero point, in i32. A vector of them lies before `trailing` axes."""
    require_kind(x.dtype, INTEGERS)
    if zero is None:
        return convert(x, DType.i32)
    if zero.rank == 1 and trailing:
        zero = unsqueeze(zero, range(1, 1 + trailing))
    return convert(x, DType.i32) - convert(zero, DType.i32)


class IntegerMatMul(FusedOp):
    """(a - a_zero) @ (b - b_zero) in i32. A zero point is one number, or one a row or column."""

    family = "matrix"
    compute_bound = True

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (DType.i32,)

    def decompose(
        self, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
    ) -> Value:
        return _centred(a, a_zero, trailing=min(a.rank - 1, 1)) @ _centred(b, b_zero)


class IntegerConvolution(WindowOp, FusedOp):
    """The convolution of x - x_zero by filters - filter_zero, in i32, so padding is `x_zero`.

    `filter_zero` is one number, or one a filter.
    """

    family = "convolution"
    compute_bound = True
    groups: int = 1

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (DType.i32,)

    def decompose(
        self,
        x: Value,
        filters: Value,
        x_zero: Value | None = None,
        filter_zero: Value | None = None,
    ) -> Value:
        centred = _centred(filters, filter_zero, trailing=filters.rank - 1)
        return Convolution(**self.attributes)(_centred(x, x_zero), centred)


dynamic_quantize = DynamicQuantize()
integer_matmul = IntegerMatMul()


def _typed(data: Any, dtype: Any) -> Value:
    return data if isinstance(data, Value) else constant(data, dtype)


def quantize(
    x: Value,
    scale: Any,
    zero: Any = None,
    dtype: Any = "u8",
    axis: int | Sequence[int] = (),
    rounding: str = "half_even",
) -> Value:
    zeros = [] if zero is None else [_typed(zero, dtype)]
    return Quantize(dtype, as_axes(axis), rounding=rounding)(x, _typed(scale, x.dtype), *zeros)


def dequantize(
    x: Value, scale: Any, zero: Any = None, dtype: Any = "f32", axis: int | Sequence[int] = ()
) -> Value:
    zeros = [] if zero is None else [_typed(zero, x.dtype)]
    return Dequantize(dtype, as_axes(axis))(x, _typed(scale, dtype), *zeros)


def integer_convolution(
    x: Value,
    filters: Any,
    x_zero: Any = 0,
    filter_zero: Any = 0,
    strides: int | Sequence[int] = 1,
    padding: Any = 0,
    dilations: int | Sequence[int] = 1,
    groups: int = 1,
) -> Value:
    """The other arguments are as for `convolution`."""
    rank, filters = x.rank - 2, _typed(filters, None)
    window = padding_options(padding, rank)
    op = IntegerConvolution(spread(strides, rank), spread(dilations, rank), groups=groups, **window)
    return op(x, filters, _typed(x_zero, x.dtype), _typed(filter_zero, filters.dtype))
