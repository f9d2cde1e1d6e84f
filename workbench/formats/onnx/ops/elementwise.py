"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Op, Value, constant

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
            b = aligned(b, a.rank - axis % a.rank)
        return op(a, b)

    return read


def aligned(x: Value, rank: int) -> Value:
    return ops.unsqueeze(x, range(x.rank, rank)) if 0 < x.rank < rank else x


def _variadic_reader(op: Op) -> Callable[..., Value]:
    return lambda *inputs: functools.reduce(op, inputs) if inputs[1:] else ops.identity(*inputs)


def _power(base: Value, exponent: Value) -> Value:
    """The result has the base's type, but the exponent is not rounded to that."""
    if base.dtype in (exponent.dtype, DType.unknown):
        return base**exponent
    if base.dtype.is_integer and exponent.dtype.is_float:
        return ops.convert(ops.convert(base, "f64") ** ops.convert(exponent, "f64"), base.dtype)
    if exponent.is_constant and (narrow := _exactly(exponent.array, base.dtype)) is not None:
        return base**narrow
    if base.dtype.is_integer:
        return ops.convert(ops.convert(base, "i64") ** ops.convert(exponent, "i64"), base.dtype)
    wide = DType.f64 if DType.f64 in (base.dtype, exponent.dtype) else DType.f32
    x, times = ops.convert(base, wide), ops.convert(exponent, wide)
    result = x**times
    if exponent.dtype.is_integer and exponent.dtype.bits > wide.finfo.nmant:
        # All floats this large are even, so an odd exponent has lost its sign.
        was_odd = (abs(times) >= 2.0 ** (wide.finfo.nmant + 1)) & ops.not_equal(exponent % 2, 0)
        result = ops.select(was_odd & (x < 0), -result, result)
    return ops.convert(result, base.dtype)


def _exactly(numbers: np.ndarray, dtype: DType) -> Value | None:
    """A constant of this type, if it can hold the numbers."""
    with np.errstate(all="ignore"):
        narrow = numbers.astype(dtype.numpy)
    # As Python's numbers, integers and floats compare exactly.
    return constant(narrow) if narrow.tolist() == numbers.tolist() else None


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


_NAMES = {type(op): name for name, op in (UNARY | BINARY).items() if "Bitwise" not in name}
_NAMES |= {ops.Erf: "Erf", ops.Power: "Pow", ops.Select: "Where"}


def write_plain(out: Lowering, op: Op, *inputs: Value) -> Written:
    return out.node(_NAMES[type(op)], *inputs)


# Those that need more care are registered again, below and with the activations.
writes(*_NAMES)(write_plain)


@writes(ops.And, ops.Or, ops.Xor, ops.Not)
def write_bitwise(out: Lowering, op: Op, *inputs: Value) -> Written:
    if not inputs[0].dtype.is_integer:
        return write_plain(out, op, *inputs)
    out.require_opset(18)
    return out.node("Bitwise" + op.label, *inputs)


@writes(ops.ShiftLeft, ops.ShiftRight)
def write_shift(out: Lowering, op: Op, a: Value, b: Value) -> Written:
    out.require_opset(28 if a.dtype.kind == "signed" else 11)
    return out.node("BitShift", a, b, direction="LEFT" if op == ops.shift_left else "RIGHT")


@writes(ops.Floor, ops.Ceiling)
def write_rounding(out: Lowering, op: Op, x: Value) -> Written:
    return ops.identity(x) if x.dtype.is_integer else write_plain(out, op, x)


@writes(ops.NotEqual)
def write_not_equal(out: Lowering, op: Op, a: Value, b: Value) -> Written:
    return ~ops.equal(a, b)


@writes(ops.Maximum, ops.Minimum)
def write_extreme(out: Lowering, op: ops.Maximum | ops.Minimum, a: Value, b: Value) -> Written:
    is_maximum = isinstance(op, ops.Maximum)
    if op.propagate_nan or not a.dtype.is_float:
        return out.node("Max" if is_maximum else "Min", a, b)
    return ops.select(a > b if is_maximum else a < b, a, b)


def _rounded_up(remainder: Value, divisor: Value) -> Value:
    """Where division toward zero, which left this remainder, went above the true quotient."""
    return ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))


@writes(ops.Divide)
def write_divide(out: Lowering, op: ops.Divide, a: Value, b: Value) -> Written:
    if not op.floor or a.dtype.kind != "signed":
        return out.node("Div", a, b)
    quotient = a / b
    return quotient - ops.convert(_rounded_up(a - quotient * b, b), a.dtype)


@writes(ops.Remainder)
def write_remainder(out: Lowering, op: ops.Remainder, a: Value, b: Value) -> Written:
    if op.floor and a.dtype.is_float and out.opset < 28:
        rest = ops.Remainder(floor=False)(a, b)
        return ops.select(_rounded_up(rest, b), rest + b, rest)
    return out.node("Mod", a, b, fmod=int(not op.floor))


# Kahan's forms of these two cancel the rounding of 1 + x and of exp(x).


@writes(ops.Log1p)
def write_log1p(out: Lowering, op: Op, x: Value) -> Written:
    def formula(x: Value) -> Value:
        near = x + 1
        is_itself = ops.equal(near, 1) | ops.equal(x, np.inf)
        return ops.select(is_itself, x, ops.log(near) * (x / (near - 1)))

    return write_plain(out, op, x) if out.opset >= 29 else formula(x)


@writes(ops.Expm1)
def write_expm1(out: Lowering, op: Op, x: Value) -> Written:
    def formula(x: Value) -> Value:
        near = ops.exp(x)
        small = ops.select(ops.equal(near, 1), x, (near - 1) * (x / ops.log(near)))
        return ops.select(abs(x) < 1, small, near - 1)

    return write_plain(out, op, x) if out.opset >= 29 else formula(x)
