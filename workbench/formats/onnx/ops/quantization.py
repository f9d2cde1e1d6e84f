"""Quantization and the integer ops."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.formats.onnx.ops.convolutions import read_window, write_window
from workbench.formats.onnx.registry import find_schema, present, reads, writes
from workbench.formats.onnx.types import dtype_of, schema_name
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Value, constant
from workbench.ops.operands import along_channels
from workbench.ops.quantization import saturate


def _axes(scale: Value, axis: int, block_size: int) -> tuple[int, ...]:
    return () if scale.type.dims in ((), (1,)) and not block_size else (axis,)


@reads("QuantizeLinear")
def read_quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    saturate: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else DType.u8 if zero is None else zero.dtype
    if precision:
        x, scale = (ops.convert(value, dtype_of(precision)) for value in (x, scale))
    overflows = not saturate and dtype.is_float and dtype.bits == 8
    op = ops.Quantize(dtype, _axes(scale, axis, block_size), block_size, saturate=not overflows)
    return op(x, scale, *present(zero))


@reads("DequantizeLinear")
def read_dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return ops.Dequantize(dtype, _axes(scale, axis, block_size), block_size)(
        x, scale, *present(zero)
    )


@reads("DynamicQuantizeLinear")
def read_dynamic_quantize(x: Value) -> Any:
    return ops.dynamic_quantize(x)


def _zero_points(data: Value, first: Value | None, second: Value | None) -> list[Value]:
    return present(
        constant(0, data.dtype) if first is None and second is not None else first, second
    )


@reads("MatMulInteger")
def read_matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return ops.integer_matmul(a, b, *_zero_points(a, a_zero, b_zero))


@reads("ConvInteger")
def read_conv_integer(
    x: Value,
    filters: Value,
    x_zero: Value | None = None,
    filter_zero: Value | None = None,
    *,
    group: int,
    kernel_shape: tuple[int, ...] = (),
    **window: Any,
) -> Value:
    op = ops.IntegerConvolution(groups=group, **read_window(**window))
    return op(x, filters, *_zero_points(x, x_zero, filter_zero))


def _rescaled(total: Value, first: Value, second: Value, scale: Value, zero: Value) -> Value:
    """Sums in units of `first` times `second`, quantized again."""
    first, second, scale = (ops.convert(x, DType.f32) for x in (first, second, scale))
    real = ops.convert(total, DType.f32) * (first * second / scale)
    if not zero.dtype.is_float:
        real = ops.round(real)
    return saturate(real + ops.convert(zero, DType.f32), zero.dtype)


@reads("QLinearMatMul", whole=True)
def read_qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    def by_row(x: Value) -> Value:
        return x[:, None] if x.rank == 1 and a.rank > 1 else x

    if a.dtype.is_integer and b.dtype.is_integer:
        total = ops.integer_matmul(a, b, a_zero, b_zero)
    else:
        a, a_zero, b, b_zero = (ops.convert(x, DType.f32) for x in (a, a_zero, b, b_zero))
        total = (a - by_row(a_zero)) @ (b - b_zero)
    return _rescaled(total, by_row(a_scale), b_scale, by_row(scale), by_row(zero))


@reads("QLinearConv", whole=True)
def read_qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    filters: Value,
    filter_scale: Value,
    filter_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **options: Any,
) -> Value:
    total = read_conv_integer(x, filters, x_zero, filter_zero, **options)
    if bias is not None:
        total = total + along_channels(bias, x.rank)
    if filter_scale.rank:
        filter_scale = along_channels(filter_scale, x.rank)
    return _rescaled(total, x_scale, filter_scale, scale, zero)


def _granularity(out: Lowering, op: ops.Quantize | ops.Dequantize) -> dict[str, Any] | None:
    """The attributes that say how the scale is laid out, if this opset has them."""
    if len(op.axes) > 1 or (op.block_size and out.opset < 21):
        return None
    out.require_opset(13 if op.axes else 11)
    return {"axis": op.axes[0] if op.axes else None, "block_size": op.block_size or None}


@writes(ops.Quantize)
def write_quantize(
    out: Lowering, op: ops.Quantize, x: Value, scale: Value, zero: Value | None = None
) -> Written:
    options, schema = _granularity(out, op), find_schema("", "QuantizeLinear", out.opset)
    has_type = schema is not None and schema_name(op.dtype) in schema.outputs[0].types
    types_agree = (
        x.dtype is scale.dtype or out.opset >= 23 or (x.dtype is DType.i32 and out.opset < 19)
    )
    if options is None or op.rounding != "half_even" or not has_type or not types_agree:
        return None
    if zero is None and op.dtype is not DType.u8:
        if out.opset >= 21:
            options["output_dtype"] = op.dtype
        else:
            zero = (
                ops.broadcast_to(constant(0, op.dtype), scale.shape, scale)
                if op.axes
                else constant(0, op.dtype)
            )
    if (zero is not None and zero.dtype is not op.dtype) or not (op.saturate or op.dtype.is_float):
        return None
    return out.node(
        "QuantizeLinear", x, scale, zero, saturate=None if op.saturate else 0, **options
    )


@writes(ops.Dequantize)
def write_dequantize(
    out: Lowering, op: ops.Dequantize, x: Value, scale: Value, zero: Value | None = None
) -> Written:
    options = _granularity(out, op)
    if zero is not None and x.dtype is DType.i32 and (not zero.is_constant or zero.array.any()):
        return None
    if options is None or (zero is not None and zero.dtype is not x.dtype):
        return None
    if op.dtype is not scale.dtype:
        if out.opset < 23 or op.dtype is DType.f64:
            return None
        options["output_dtype"] = op.dtype
    return out.node("DequantizeLinear", x, scale, zero, **options)


@writes(ops.DynamicQuantize)
def write_dynamic_quantize(out: Lowering, op: ops.DynamicQuantize, x: Value) -> Written:
    return out.nodes(3, "DynamicQuantizeLinear", x)


def _zero_points_fit(inputs: tuple[Value, ...]) -> bool:
    return all(x.dtype is zero.dtype for x, zero in zip(inputs, inputs[2:], strict=False))


@writes(ops.IntegerMatMul)
def write_integer_matmul(out: Lowering, op: ops.IntegerMatMul, *inputs: Value) -> Written:
    return out.node("MatMulInteger", *inputs) if _zero_points_fit(inputs) else None


@writes(ops.IntegerConvolution)
def write_integer_convolution(out: Lowering, op: ops.IntegerConvolution, *inputs: Value) -> Written:
    if not _zero_points_fit(inputs) or min((*op.pads_before, *op.pads_after), default=0) < 0:
        return None
    return out.node("ConvInteger", *inputs, group=op.groups, **write_window(op))
