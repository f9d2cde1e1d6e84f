"""Quantization and the 8-bit layers.

nGraph's readers cannot take the layers back, so they are written as their parts. They are read
wherever a file holds the keys that they need.
"""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.formats.ngraph.mapping import native, reads, result_type, writes
from workbench.formats.ngraph.records import Record
from workbench.formats.ngraph.windows import convolution_options, pool_options
from workbench.ir import DType, Value, constant, require
from workbench.ir.types import normalize_axes
from workbench.ops.ngraph.contraction import contract
from workbench.ops.operands import reshaped
from workbench.ops.quantization import ROUNDINGS


@reads("Quantize")
def _read_quantize(node: Record, x: Value, scale: Value, zero: Value) -> Value:
    dtype, rounding = node.dtype("type"), node.choice("round_mode", tuple(ROUNDINGS))
    require(dtype.is_integer and x.dtype.is_float, "it turns floats into integers")
    return ops.quantize(x, scale, zero, dtype, node.integers("axes"), rounding)


@reads("Dequantize")
def _read_dequantize(node: Record, x: Value, scale: Value, zero: Value) -> Value:
    return ops.dequantize(x, scale, zero, node.dtype("type"), node.integers("axes"))


@writes(ops.Quantize, ops.Dequantize)
def _write_affine(op: Any, x: Value, scale: Value, zero: Value | None = None) -> Value | None:
    quantizes = isinstance(op, ops.Quantize)
    real, integer = (x.dtype, op.dtype) if quantizes else (op.dtype, x.dtype)
    if (
        op.block_size
        or not getattr(op, "saturate", True)
        or integer not in (DType.i8, DType.u8, *[DType.i32] * (not quantizes))
        or real not in (DType.f32, DType.f64)
        or scale.dtype is not real
        or (zero is not None and (zero.dtype, zero.type.size) != (integer, scale.type.size))
    ):
        return None
    axes = [] if scale.type.size == 1 else sorted(normalize_axes(op.axes, x.rank))
    shape = scale.shape if axes else ()
    zero = ops.broadcast(constant(0, integer), shape, range(len(shape))) if zero is None else zero
    keys = {"round_mode": list(ROUNDINGS).index(op.rounding)} if quantizes else {}
    operands = [x, reshaped(scale, shape), reshaped(zero, shape)]
    return native(op.label, operands, result_type(op, x, scale), type=op.dtype, axes=axes, **keys)


@reads("FakeQuantize")
def _read_fake_quantize(
    node: Record, x: Value, low: Value, high: Value, bottom: Value, top: Value
) -> Value:
    return ops.fake_quantize(x, (low, high), (bottom, top), node.integer("levels"))


@reads("QuantizedAvgPool")
def _read_avg_pool(node: Record, x: Value) -> Value:
    return ops.quantized_avg_pool(x, **pool_options(node, x))


def _rescaled(node: Record, total: Value, parameters: tuple[Value, ...]) -> Value:
    """Version 0.26 gives a scale and a zero point for each of data, weights and result."""
    for_data, _, for_weights, _, for_result, zero = parameters
    real = ops.convert(total, for_data.dtype) * (for_data * for_weights / for_result)
    return ops.quantize(real, 1, zero, node.dtype("output_type"), rounding="half_away")


def _centred(x: Value, weights: Value, parameters: tuple[Value, ...]) -> list[Value]:
    require(len(parameters) == 6, "it takes 3 or 8 inputs")
    require(all(each.rank == 0 for each in parameters), "scales and zero points are scalars")
    pairs = ((x, parameters[1]), (weights, parameters[3]))
    return [ops.convert(data, "i32") - ops.convert(zero, "i32") for data, zero in pairs]


def _layer_options(node: Record, wide: str) -> dict[str, Any]:
    relu = node.flag("with_relu", False) or node.text("op").endswith("Relu")
    return {"relu": relu, "dtype": None if node.flag("requantize", True) else wide}


@reads("QuantizedConvolution", "QuantizedConvolutionRelu")
def _read_convolution(node: Record, x: Value, filters: Value, *parameters: Value) -> Value:
    window = convolution_options(node, x)
    if len(parameters) == 1:
        options = _layer_options(node, "i32")
        return ops.quantized_convolution(x, filters, parameters[0], **options, **window)
    data, weights = _centred(x, filters, parameters)
    return _rescaled(node, ops.convolution(data, weights, **window), parameters)


@reads("QuantizedConvolutionBias")
def _read_convolution_bias(
    node: Record, x: Value, filters: Value, bias: Value, scale: Value
) -> Value:
    options = _layer_options(node, "f32") | convolution_options(node, x)
    return ops.quantized_convolution(x, filters, scale, bias, **options)


@reads("QuantizedConvolutionBiasAdd", "QuantizedConvolutionBiasSignedAdd")
def _read_convolution_add(
    node: Record, x: Value, filters: Value, bias: Value, addend: Value, scale: Value, other: Value
) -> Value:
    options = _layer_options(node, "f32") | convolution_options(node, x)
    return ops.quantized_convolution(x, filters, scale, bias, addend, other, **options)


@reads("QuantizedDot")
def _read_dot(node: Record, x: Value, weights: Value, *parameters: Value) -> Value:
    if len(parameters) == 1:
        return ops.quantized_dot(x, weights, parameters[0], **_layer_options(node, "i32"))
    data, centred = _centred(x, weights, parameters)
    total = contract(ops.matmul, data, centred, node.integer("reduction_axes_count"))
    return _rescaled(node, total, parameters)


@reads("QuantizedDotBias")
def _read_dot_bias(node: Record, x: Value, weights: Value, bias: Value, scale: Value) -> Value:
    """Its weights have a row for each output."""
    return ops.quantized_dot(x, weights.T, scale, bias, **_layer_options(node, "f32"))
