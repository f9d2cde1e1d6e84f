"""Conversions between element types."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import NodeInfo, Unreadable, reads, writes
from workbench.formats.onnx.types import dtype_of
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Value, require


def _is_float8(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits == 8


def _is_packed_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits < 8


def _is_more_than_a_c_cast(node: NodeInfo) -> bool:
    dtype = dtype_of(node.attributes.get("to", 0))
    return _is_float8(dtype) or _is_packed_integer(dtype)


def _as_power_of_two(x: Value, saturate: int, round_mode: str) -> Value:
    """f8e8m0 is the exponent field of an f32."""
    bits = ops.bit_cast(abs(ops.convert(x, "f32")), "i32")
    carry = {"up": 2**23 - 1, "down": 0, "nearest": 2**22}[round_mode]
    exponent = ops.shift_right(ops.minimum(bits, 255 << 23) + carry, 23)
    if saturate:
        exponent = ops.select(bits > 255 << 23, 255, ops.minimum(exponent, 254))
    return ops.bit_cast(ops.convert(exponent, "u8"), DType.f8e8m0)


def _cast(x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    if dtype is DType.unknown:
        raise Unreadable
    if dtype is DType.f8e8m0 and x.dtype is not dtype:
        return _as_power_of_two(x, saturate, round_mode)
    if x.dtype.is_float and _is_packed_integer(dtype):
        # Unlike wider integers, these round to the nearest, with ties to even. ONNX leaves values
        # out of range undefined, and its tests record zero for them.
        (low, high), x = dtype.limits, ops.widened(x)
        x = ops.convert(ops.select((x > low - 1) & (x < high + 1), ops.round(x), 0), DType.i32)
    if saturate and _is_float8(dtype):
        x = ops.clamp(ops.convert(x, x.dtype if x.dtype is DType.f64 else "f32"), *dtype.limits)
    return ops.Convert(dtype)(x)


@reads("Cast", whole=_is_more_than_a_c_cast)
def read_cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(x, dtype_of(to), saturate, round_mode)


@reads("CastLike")
def read_cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(x, like.dtype, saturate, round_mode)


@reads("BitCast")
def read_bit_cast(x: Value, *, to: int) -> Value:
    require(dtype_of(to) is not DType.unknown, f"type {to} is not of numbers")
    return ops.bit_cast(x, dtype_of(to))


@writes(ops.Convert)
def write_convert(out: Lowering, op: ops.Convert, x: Value) -> Written:
    options: dict[str, Any] = {"saturate": 0} if _is_float8(op.dtype) else {}
    if op.dtype is DType.f8e8m0:
        options["round_mode"] = "nearest"
    if x.dtype.is_float and _is_packed_integer(op.dtype):  # so that it truncates and wraps
        x = ops.convert(x, DType.i32)
    return out.node("Cast", x, to=op.dtype, **options)


@writes(ops.BitCast)
def write_bit_cast(out: Lowering, op: ops.BitCast, x: Value) -> Written:
    out.require_opset(26)
    return out.node("BitCast", x, to=op.dtype)
