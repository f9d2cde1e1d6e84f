"""nGraph's 8-bit layers, and the builders that turn ranges of real values into their scales.

A range is a (low, high) pair of numbers, arrays or values. Zero always stands for zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ir import DType, Value, require
from workbench.ops.arithmetic import maximum
from workbench.ops.logic import convert, equal, select
from workbench.ops.ngraph.contraction import contract
from workbench.ops.nn.activation import Clamp
from workbench.ops.nn.activation import relu as rectify
from workbench.ops.nn.pooling import avg_pool
from workbench.ops.nn.window import spread
from workbench.ops.operands import along_channels, as_value, dilated
from workbench.ops.quantization import dequantize, integer_convolution, integer_matmul, quantize
from workbench.ops.unary import floor

Range = tuple[Any, Any]


def _reals(data: Any) -> Value:
    return convert(as_value(data), DType.f32)


def fake_quantize(x: Value, input_range: Range, output_range: Range, levels: int) -> Value:
    """x clipped to one range, rounded (ties up) to `levels` even steps, and mapped on the other."""
    require(levels >= 2, f"fake_quantize needs two levels or more; got {levels}")
    low, high, bottom, top = (as_value(end, x) for end in (*input_range, *output_range))
    step = select(equal(low, high), 1, (high - low) / (levels - 1))
    level = floor((Clamp()(x, low, high) - low) / step + 0.5)
    return level * ((top - bottom) / (levels - 1)) + bottom


def _requantized(total: Value, scale: Any, extra: Value | None, relu: bool, dtype: Any) -> Value:
    result = convert(total, DType.f32) * scale
    result = result if extra is None else result + extra
    result = rectify(result) if relu else result
    target = DType.of(dtype or ("u8" if relu else "i8"))
    return convert(result, target) if target.is_float else quantize(result, 1, dtype=target)


def quantized_convolution(
    x: Value,
    filters: Any,
    scale: Any,
    bias: Any = None,
    addend: Value | None = None,
    addend_scale: Any = 1,
    relu: bool = False,
    dtype: Any = None,
    data_dilations: int | Sequence[int] = (),
    **window: Any,
) -> Value:
    """(convolution + bias) * scale + addend * addend_scale, rounded to even and saturated.

    The convolution is exact, in i32. `scale` is one number, or one a filter. `dtype` defaults to
    u8 with `relu`, else to i8. `window` holds the other options of `integer_convolution`.
    """

    def per_filter(data: Any) -> Value:
        vector = _reals(data)
        return along_channels(vector, x.rank) if vector.rank else vector

    steps = spread(data_dilations, x.rank - 2)
    require(len(steps) in (0, x.rank - 2), f"{x} cannot take the data dilations {steps}")
    for axis, step in enumerate(steps, start=2):
        require(step > 0, "a data dilation is not positive")
        x = dilated(x, axis, step)
    total = integer_convolution(x, filters, **window)
    if bias is not None:
        total = total + along_channels(convert(as_value(bias), DType.i32), x.rank)
    extra = None if addend is None else _reals(addend) * per_filter(addend_scale)
    return _requantized(total, per_filter(scale), extra, relu, dtype)


def quantized_dot(
    x: Value, weights: Any, scale: Any, bias: Any = None, relu: bool = False, dtype: Any = None
) -> Value:
    """(dot + bias) * scale, as for `quantized_convolution`. The weights are (depth, columns)."""
    total = contract(integer_matmul, x, as_value(weights), 1)
    if bias is not None:
        total = total + convert(as_value(bias), DType.i32)
    return _requantized(total, _reals(scale), None, relu, dtype)


def quantized_avg_pool(x: Value, kernel: int | Sequence[int], **window: Any) -> Value:
    """`avg_pool` of integers, rounded to even. `max_pool` takes integers as it is."""
    require(x.dtype.is_integer, f"quantized_avg_pool works on integers; got {x}")
    return quantize(avg_pool(_reals(x), kernel, **window), 1, dtype=x.dtype)


def range_scale(limits: Range, dtype: Any) -> Value:
    """The real size of one step: the range's largest magnitude over the greatest integer."""
    target = DType.of(dtype)
    require(target.is_integer, f"a scale is for an integer type, not {target}")
    magnitude = maximum(*(abs(_reals(end)) for end in limits))
    return select(equal(magnitude, 0), 1, magnitude / target.limits[1])


def scaled_quantize(
    x: Value,
    limits: Range,
    dtype: Any = "i8",
    axis: int | Sequence[int] = (),
    rounding: str = "half_even",
) -> Value:
    return quantize(x, range_scale(limits, dtype), None, dtype, axis, rounding)


def scaled_dequantize(
    x: Value, limits: Range, dtype: Any = "f32", axis: int | Sequence[int] = ()
) -> Value:
    return dequantize(x, range_scale(limits, x.dtype), None, dtype, axis)


def _layer_options(
    x: Value, weights: Value, ranges: Sequence[Range], bias: Any, relu: bool
) -> dict[str, Any]:
    """A layer's scale, and its real bias in steps of the products, from the three ranges."""
    require(len(ranges) == 3, "it takes the ranges of the data, the weights and the result")
    dtypes = (x.dtype, weights.dtype, "u8" if relu else "i8")
    for_data, for_weights, for_result = map(range_scale, ranges, dtypes)
    for_products = for_data * for_weights
    steps = None if bias is None else quantize(_reals(bias) / for_products, 1, dtype="i32")
    return {"scale": for_products / for_result, "bias": steps, "relu": relu}


def scaled_quantized_convolution(
    x: Value,
    filters: Any,
    ranges: Sequence[Range],
    bias: Any = None,
    addend: Value | None = None,
    addend_range: Range | None = None,
    relu: bool = False,
    **window: Any,
) -> Value:
    """`ranges` has those of the data, the filters and the result. The bias is of real numbers."""
    filters = as_value(filters)
    options = _layer_options(x, filters, ranges, bias, relu)
    if addend is not None:
        require(addend_range is not None, "an addend needs its `addend_range`")
        for_addend = range_scale(addend_range or (0, 0), addend.dtype)
        options["addend_scale"] = for_addend / range_scale(ranges[2], "u8" if relu else "i8")
    return quantized_convolution(x, filters, addend=addend, **options, **window)


def scaled_quantized_dot(
    x: Value, weights: Any, ranges: Sequence[Range], bias: Any = None, relu: bool = False
) -> Value:
    """`ranges` has those of the data, the weights and the result. The bias is of real numbers."""
    weights = as_value(weights)
    return quantized_dot(x, weights, **_layer_options(x, weights, ranges, bias, relu))
