"""Elementwise ops: arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import Site, Unreadable, number, operand, reads
from workbench.formats.onnx.types import dtype_of
from workbench.ir import DType, Op, Value, constant, require

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Floor HardSwish IsNaN Log"
_SAME_NAME += " Log1p Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
# One op for another, with no attributes on either side.
UNARY: dict[str, Op] = {name: getattr(ops, name)() for name in _SAME_NAME.split()} | {
    "BitwiseNot": ops.invert,
    "Ceil": ops.ceiling,
    "Neg": ops.negative,
}
BINARY: dict[str, Op] = {
    "Add": ops.add,
    "Sub": ops.subtract,
    "Mul": ops.multiply,
    "Div": ops.divide,
    "Equal": ops.equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "And": ops.bitwise_and,
    "Or": ops.bitwise_or,
    "Xor": ops.bitwise_xor,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
}


def _unary_reader(op: Op) -> Callable[..., Value]:
    return lambda x: op(x)


def _binary_reader(op: Callable[..., Value]) -> Callable[..., Value]:
    def read(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:  # before opset 7, b could line up with any axis of a
            b = _aligned(b, a.rank - axis % a.rank)
        return op(a, b)

    return read


def _aligned(x: Value, rank: int) -> Value:
    return ops.unsqueeze(x, range(x.rank, rank)) if 0 < x.rank < rank else x


def _variadic_reader(op: Op) -> Callable[..., Value]:
    return lambda *inputs: functools.reduce(op, inputs) if inputs[1:] else ops.identity(*inputs)


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype.is_integer and exponent.dtype.is_float:
        return ops.convert(ops.convert(base, "f64") ** ops.convert(exponent, "f64"), base.dtype)
    if exponent.is_constant and exponent.dtype is not base.dtype is not DType.unknown:
        exponent = constant(exponent.array, base.dtype)
    return base ** (exponent if base.dtype is DType.unknown else ops.convert(exponent, base.dtype))


for _name, _op in UNARY.items():
    reads(_name)(_unary_reader(_op))
for _name, _op in BINARY.items():
    reads(_name)(_binary_reader(_op))
for _name, _op in {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}.items():
    reads(_name)(_variadic_reader(_op))
reads("Pow")(_binary_reader(_power))


@reads("Mean", whole=True)
def read_mean(*inputs: Value) -> Value:
    total = functools.reduce(ops.add, map(ops.widened, inputs))
    return ops.convert(total / len(inputs), inputs[0].dtype)


@reads("Erf")
def read_erf(x: Value) -> Value:
    return (
        ops.convert(ops.erf(ops.convert(x, "f32")), x.dtype) if x.dtype.is_integer else ops.erf(x)
    )


@reads("Mod")
def read_mod(a: Value, b: Value, *, fmod: int) -> Value:
    return ops.Remainder(floor=not fmod)(a, b)


@reads("BitShift")
def read_bit_shift(a: Value, b: Value, *, direction: str) -> Value:
    return {"LEFT": ops.shift_left, "RIGHT": ops.shift_right}[direction](a, b)


@reads("IsInf", whole=True)
def read_is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    wide = ops.widened(x)
    if detect_negative and detect_positive:
        return ops.equal(abs(wide), np.inf)
    return ops.equal(wide, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@reads("Where")
def read_where(condition: Value, a: Value, b: Value) -> Value:
    return ops.select(condition, a, b)


@reads("Clip")
def read_clip(x: Value, min: Any = None, max: Any = None) -> Value:
    if min is None and max is None:
        return ops.identity(x)
    lowest, highest = (-np.inf, np.inf) if x.dtype.is_float else x.dtype.limits
    with np.errstate(over="ignore"):
        low = operand(lowest if min is None else min, x.dtype)
        high = operand(highest if max is None else max, x.dtype)
    return ops.Clamp()(x, low, high)


@reads("LeakyRelu")
def read_leaky_relu(x: Value, *, alpha: float) -> Value:
    return ops.leaky_relu(x, alpha)


@reads("Elu")
def read_elu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, alpha)


@reads("HardSigmoid")
def read_hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.hard_sigmoid(x, alpha, beta)


@reads("Gelu")
def read_gelu(x: Value, *, approximate: str) -> Value:
    return ops.gelu(x, {"none": False, "tanh": True}[approximate])


@reads("Swish", whole=lambda attributes: attributes.get("alpha", 1) != 1)
def read_swish(x: Value, *, alpha: float) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@reads("PRelu")
def read_prelu(x: Value, slope: Value, *, node: Site) -> Value:
    return ops.prelu(x, _aligned(slope, x.rank - 1) if node.opset < 7 else slope)


@reads("Dropout")
def read_dropout(
    x: Value,
    ratio: Any = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    is_test: int = 1,
    node: Site,
) -> list[Value]:
    is_training = training_mode is not None and number(training_mode)
    rate = (0.5 if ratio is None else number(ratio)) if is_training else 0
    if rate:
        keep = ops.random_uniform(ops.shape_of(x), seed=seed) >= rate
        return [ops.select(keep, x * (1 / (1 - rate)), 0), keep]
    if node.outputs == 1:
        return [ops.identity(x)]
    mask = constant(1, DType.bool if node.opset >= 10 else x.dtype)
    return [ops.identity(x), ops.broadcast_to(mask, ops.shape_of(x))]


def _is_special_float(dtype: DType) -> bool:
    """Whether casting to it needs more than rounding."""
    return dtype.is_float and dtype.bits == 8


def saturated(x: Value, dtype: DType) -> Value:
    """`x` as a narrow float, whose largest finite values stand for all beyond them."""
    wide = ops.convert(x, DType.f64 if x.dtype is DType.f64 else DType.f32)
    return ops.Convert(dtype)(ops.clamp(wide, *dtype.limits))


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
    return saturated(x, dtype) if saturate and _is_special_float(dtype) else ops.Convert(dtype)(x)


@reads("Cast", whole=lambda attributes: _is_special_float(dtype_of(attributes.get("to", 0))))
def read_cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(x, dtype_of(to), saturate, round_mode)


@reads("CastLike")
def read_cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(x, like.dtype, saturate, round_mode)


@reads("BitCast")
def read_bit_cast(x: Value, *, to: int) -> Value:
    require(dtype_of(to) is not DType.unknown, f"type {to} is not of numbers")
    return ops.bit_cast(x, dtype_of(to))
