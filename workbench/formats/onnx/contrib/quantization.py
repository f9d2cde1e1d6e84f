"""The ops that ONNX Runtime's quantizers write, in its own domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.contrib.layers import plus, reads_contrib
from workbench.formats.onnx.ops.normalization import read_softmax
from workbench.formats.onnx.ops.pooling import read_average_pool
from workbench.formats.onnx.ops.quantization import (
    read_dequantize,
    read_matmul_integer,
    read_quantize,
)
from workbench.formats.onnx.ops.recurrent import recurrent_reader
from workbench.formats.onnx.ops.reductions import read_global_average_pool
from workbench.formats.onnx.registry import NodeInfo, present
from workbench.ir import DType, Value
from workbench.ops.operands import padded_axes

reads_contrib("QuantizeLinear", whole=False)(read_quantize)
reads_contrib("DequantizeLinear", whole=False)(read_dequantize)


def _quantized(real: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return ops.Quantize(like.dtype)(real, scale, *present(zero))


def _reads_unary(op_type: str, function: Callable[..., Value]) -> None:
    """An op that applies `function` to the real numbers, and quantizes them again."""

    @reads_contrib(op_type)
    def read(
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
        *,
        channels_last: int = 0,
        **options: Any,
    ) -> Value:
        real = read_dequantize(x, x_scale, x_zero)
        if channels_last:
            real = function(ops.transpose(real, 0, -1, *range(1, x.rank - 1)), **options)
            return _quantized(ops.transpose(real, 0, *range(2, x.rank), 1), scale, zero, x)
        return _quantized(function(real, **options), scale, zero, x)


def _reads_binary(op_type: str, function: Callable[[Value, Value], Value]) -> None:
    @reads_contrib(op_type)
    def read(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        real = function(read_dequantize(a, a_scale, a_zero), read_dequantize(b, b_scale, b_zero))
        return _quantized(real, scale, zero, a)


def _average_pool(x: Value, **options: Any) -> Value:
    """Unlike AveragePool, this counts the overhang of a last window as padding."""
    pooled, strides = read_average_pool(x, **options), options.get("strides", ())
    is_same = options.get("auto_pad", "").startswith("SAME")  # which leaves no overhang
    if is_same or not (strides and options.get("ceil_mode") and options.get("count_include_pad")):
        return pooled
    pads = np.add(options.get("pads") or 0, [*[0] * len(strides), *np.subtract(strides, 1)])
    wider: dict[str, Any] = {"pads": tuple(pads.tolist()), "ceil_mode": 0, "auto_pad": "NOTSET"}
    padded = read_average_pool(x, **options | wider)
    surplus = {axis: (0, pooled.shape[axis] - padded.shape[axis]) for axis in range(2, x.rank)}
    return padded_axes(padded, surplus, x)


_reads_unary("QLinearSigmoid", ops.sigmoid)
_reads_unary("QLinearLeakyRelu", lambda x, alpha=0.01: ops.leaky_relu(x, float(alpha)))
_reads_unary("QLinearAveragePool", _average_pool)
_reads_unary("QLinearGlobalAveragePool", read_global_average_pool)
_reads_unary(
    "QLinearSoftmax",
    lambda x, opset, axis=-1: read_softmax(x, axis=axis, node=NodeInfo(opset, 1, {})),
)
_reads_binary("QLinearAdd", ops.add)
_reads_binary("QLinearMul", ops.multiply)


@reads_contrib("QLinearConcat")
def read_qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    parts = [read_dequantize(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return _quantized(ops.concat(parts, axis), scale, zero, zero)


@reads_contrib("QLinearWhere")
def read_qlinear_where(condition: Value, *operands: Value) -> Value:
    chosen, otherwise, (scale, zero) = operands[:3], operands[3:6], operands[6:]
    real = ops.select(condition, read_dequantize(*chosen), read_dequantize(*otherwise))
    return _quantized(real, scale, zero, zero)


@reads_contrib("QGemm")
def read_quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    total = plus(read_matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero), c)
    real = ops.convert(total, DType.f32) * (a_scale * b_scale * alpha)
    return real if scale is None else _quantized(real, scale, zero, a if zero is None else zero)


@reads_contrib("MatMulIntegerToFloat")
def read_matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = ops.convert(read_matmul_integer(a, b, a_zero, b_zero), DType.f32)
    unit = ops.convert(a_scale, DType.f32) * ops.convert(b_scale, DType.f32)  # may underflow f16
    return plus(ops.convert(total * unit, a_scale.dtype), bias)


@reads_contrib("DynamicQuantizeMatMul")
def read_dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    quantized, a_scale, a_zero = ops.dynamic_quantize(a)
    return read_matmul_integer_to_float(quantized, b, a_scale, b_scale, a_zero, b_zero, bias)


@reads_contrib("DynamicQuantizeLSTM")
def read_quantized_lstm(
    x: Value, w: Value, r: Value, *others: Any, direction: str = "forward", **options: Any
) -> list[Value]:
    """Only the weights are rounded: the input and the states stay floats."""

    def real(weights: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (ops.reshape(each, weights.shape[0], -1, 1) for each in (scale, zero))
        return (ops.transpose(weights, 0, 2, 1).astype(x.dtype) - zero.astype(x.dtype)) * scale

    *optional, w_scale, w_zero, r_scale, r_zero = others
    weights = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return recurrent_reader(ops.LSTM)(x, *weights, *optional, direction=direction, **options)
