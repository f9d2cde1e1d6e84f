"""Elementwise ops. nGraph's differ from ours on NaN and in how integers divide."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.ngraph.mapping import (
    READERS,
    WRITERS,
    fixed,
    known_array,
    native,
    reads,
    refuse_unless,
    result_type,
    writes,
)
from workbench.formats.ngraph.movement import stretched
from workbench.formats.ngraph.records import Record
from workbench.ir import DType, Op, StoredCall, Value, constant, require
from workbench.ops.elementwise import FLOATS
from workbench.ops.operands import reshaped

_UNARY: dict[str, Any] = {
    op.label: op
    for op in (
        *(ops.abs, ops.negative, ops.sign, ops.floor, ops.ceiling, ops.sqrt, ops.exp, ops.log),
        *(ops.sin, ops.cos, ops.tan, ops.asin, ops.acos, ops.atan, ops.sinh, ops.cosh, ops.tanh),
        *(ops.erf, ops.sigmoid, ops.invert),
    )
}
_BINARY: dict[str, Op] = {
    **{op.label: op for op in (ops.add, ops.subtract, ops.multiply, ops.power)},
    **{op.label: op for op in (ops.equal, ops.not_equal, ops.greater, ops.less)},
    "GreaterEq": ops.greater_equal,
    "LessEq": ops.less_equal,
    "And": ops.bitwise_and,
    "Or": ops.bitwise_or,
}
_NUMPY_BROADCAST = {"type": 1, "axis": 0}


def _read_unary(op: Any, node: Record, x: Value) -> Value:
    if op.kinds == FLOATS and x.dtype.is_integer:  # as C computes it
        return ops.convert(op(ops.convert(x, "f64")), x.dtype)
    return op(x)


def _read_binary(op: Op, node: Record, a: Value, b: Value) -> Value:
    rules = (node.within(node.keys[key]) for key in ("autob", "auto_broadcast") if key in node)
    if not any(rule.choice("type", (False, True)) for rule in rules):
        _require_same_shape(a, b)
    return op(a, b)


def _require_same_shape(first: Value, *others: Value) -> None:
    for other in others:
        same = first.type.with_dtype(other.dtype).is_compatible(other.type)
        require(same, f"it does not broadcast, but its inputs are {first.type} and {other.type}")


def _write_unary(name: str, op: Op, x: Value) -> Value:
    refuse_unless(name != "Not" or x.dtype is DType.bool, "nGraph has no bitwise ops")
    return native(name, [x], x.type)


def _write_binary(name: str, op: Op, a: Value, b: Value, **keys: Any) -> Value:
    refuse_unless(name not in ("And", "Or") or a.dtype is DType.bool, "nGraph has no bitwise ops")
    if a.type.dims != b.type.dims or a.type.dims is None:
        keys |= {"autob": _NUMPY_BROADCAST, "auto_broadcast": _NUMPY_BROADCAST}
    return native(name, [a, b], result_type(op, a, b), **keys)


for _name, _op in _UNARY.items():
    READERS[_name], WRITERS[type(_op)] = partial(_read_unary, _op), partial(_write_unary, _name)
for _name, _op in _BINARY.items():
    READERS[_name], WRITERS[type(_op)] = partial(_read_binary, _op), partial(_write_binary, _name)
READERS["Minimum"] = partial(_read_binary, ops.Minimum(propagate_nan=False))
READERS["Xor"] = partial(_read_binary, ops.bitwise_xor)


@reads("Divide")
def _read_divide(node: Record, a: Value, b: Value) -> Value:
    floors = node.flag("pythondiv", True) and a.dtype.is_integer
    return _read_binary(ops.Divide(floor=floors), node, a, b)


@writes(ops.Divide)
def _write_divide(op: ops.Divide, a: Value, b: Value) -> Value:
    floored = _write_binary("Divide", op, a, b, pythondiv=True)
    if op.floor or a.dtype.kind != "signed":
        return floored
    # Version 0.22 floors whatever `pythondiv` says.
    return floored + ops.convert((floored < 0) & ops.not_equal(floored * b, a), a.dtype)


@writes(ops.Remainder)
def _write_remainder(op: ops.Remainder, a: Value, b: Value) -> Value:
    refuse_unless(a.dtype.is_integer, "nGraph cannot take the remainder of floats exactly")
    return a - ops.Divide(op.floor)(a, b) * b


@reads("Relu")
def _read_relu(node: Record, x: Value) -> Value:
    return ops.Relu(propagate_nan=not x.dtype.is_float)(x)


@writes(ops.Relu)
def _write_relu(op: ops.Relu, x: Value) -> Value:
    if op.propagate_nan and x.dtype.is_float:
        return ops.Maximum(propagate_nan=False)(0, x)
    return native("Relu", [x], x.type)


@reads("Maximum")
def _read_maximum(node: Record, a: Value, b: Value) -> Value:
    maximum = _read_binary(ops.Maximum(propagate_nan=False), node, a, b)
    is_relu = a.is_constant and a.rank == 0 and a.dtype.is_float and a.array == 0
    return ops.relu(b) if is_relu else maximum


@writes(ops.Maximum, ops.Minimum)
def _write_extreme(op: Any, a: Value, b: Value) -> Value:
    """nGraph's gives its second operand if either is NaN."""
    if not op.propagate_nan or _is_never_nan(a):
        return _write_binary(op.label, op, a, b)
    if _is_never_nan(b):
        return _write_binary(op.label, op, b, a)
    return ops.select(ops.not_equal(a, a), a, _write_binary(op.label, op, a, b))


def _is_never_nan(x: Value) -> bool:
    return not x.dtype.is_float or (x.is_constant and not np.isnan(x.array).any())


@writes(ops.Less)
def _write_less(op: ops.Less, a: Value, b: Value) -> Value:
    """nGraph's only random op is a mask, which is what comparing uniform numbers makes."""
    random, probability = a.op, _scalar_of(b)
    is_shared = isinstance(a.call, StoredCall) and a.user_count > 1
    if not isinstance(random, ops.RandomUniform) or is_shared or probability is None:
        return _write_binary("Less", op, a, b)
    keys = {"seed": (random.seed or 0) % 2**32, "use_seed": random.repeats}
    mask = native(
        "GenerateMask",
        [constant(1, a.dtype)],
        a.type,
        output_shape=fixed(a.shape),
        type=a.dtype,
        probability=min(max(probability, 0), 1),
        **keys,
    )
    return mask > 0


@reads("Select")
def _read_select(node: Record, condition: Value, a: Value, b: Value) -> Value:
    _require_same_shape(condition, a, b)
    return ops.select(condition, a, b)


@writes(ops.Select)
def _write_select(op: ops.Select, *operands: Value) -> Value:
    output = result_type(op, *operands)
    return native("Select", [stretched(x, output.shape) for x in operands], output)


@reads("Convert")
def _read_convert(node: Record, x: Value) -> Value:
    return ops.Convert(node.dtype("target_type"))(x)


@writes(ops.Convert)
def _write_convert(op: ops.Convert, x: Value) -> Value:
    return native("Convert", [x], result_type(op, x), target_type=op.dtype)


@reads("Clamp")
def _read_clamp(node: Record, x: Value) -> Value:
    low, high = node.number("min"), node.number("max")
    require(low <= high, f"its minimum {low} is above its maximum {high}, or one is NaN")
    if x.dtype.is_integer:
        low, high = (int(min(max(n, x.dtype.limits[0]), x.dtype.limits[1])) for n in (low, high))
    with np.errstate(over="ignore"):
        return ops.Clamp()(x, constant(low, x.dtype), constant(high, x.dtype))


@writes(ops.Clamp)
def _write_clamp(op: ops.Clamp, x: Value, low: Value, high: Value) -> Value:
    bounds: list[Any] = [known_array(low), known_array(high)]
    # The readers keep the bounds as f32.
    if x.dtype is DType.f32 and all(bound is not None and bound.ndim == 0 for bound in bounds):
        least, most = map(float, bounds)
        if -math.inf < least < most < math.inf:
            return native("Clamp", [x], x.type, min=least, max=most)
    return ops.minimum(ops.maximum(x, low), high)


@reads("HardSigmoid")
def _read_hard_sigmoid(node: Record, x: Value) -> Value:
    return ops.hard_sigmoid(x, node.number("alpha"), node.number("beta"))


def _scalar_of(x: Value) -> float | None:
    return float(x.array.item()) if x.is_constant and x.rank == 0 else None


@reads("Elu")
def _read_elu(node: Record, x: Value, alpha: Value | None = None) -> Value:
    if alpha is None or "alpha" in node:
        return ops.elu(x, node.number("alpha"))
    if (number := _scalar_of(alpha)) is not None:
        return ops.elu(x, number)
    return ops.prelu(ops.elu(x), alpha)


@writes(ops.Elu)
def _write_elu(op: ops.Elu, x: Value) -> Value:
    return native("Elu", [x, constant(op.alpha, x.dtype)], x.type, alpha=op.alpha)


@reads("LeakyRelu")
def _read_leaky_relu(node: Record, x: Value, alpha: Value) -> Value:
    if (number := _scalar_of(alpha)) is not None and number <= 1:
        return ops.leaky_relu(x, number)
    return ops.Maximum(propagate_nan=False)(x * alpha, x)


@reads("PRelu")
def _read_prelu(node: Record, x: Value, slope: Value) -> Value:
    if slope.rank == 1 and slope.shape[0] in x.shape:
        later_axes = x.rank - 1 - x.shape.index(slope.shape[0])
        slope = reshaped(slope, (*slope.shape, *[1] * later_axes))
    return ops.prelu(x, slope)


READERS.update(
    Gelu=lambda node, x: ops.gelu(x),
    ReluBackprop=lambda node, x, delta: ops.relu_backprop(x, delta),
    ScaleShift=lambda node, x, scale, shift: ops.scale_shift(x, scale, shift),
    SigmoidBackprop=lambda node, x, delta: ops.sigmoid_backprop(x, delta),
    SquaredDifference=lambda node, a, b: ops.squared_difference(a, b),
)


def _gelu(op: ops.Gelu, x: Value) -> Value:
    if op.approximate:
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x / math.sqrt(2)))


def _round(op: ops.Round, x: Value) -> Value:
    below = ops.floor(x)
    fraction, is_odd = x - below, ops.not_equal(ops.floor(below / 2) * 2, below)
    return below + ops.convert((fraction > 0.5) | (ops.equal(fraction, 0.5) & is_odd), x.dtype)


def _xor(op: ops.Xor, a: Value, b: Value) -> Value:
    refuse_unless(a.dtype is DType.bool, "nGraph has no bitwise ops")
    return ops.not_equal(a, b)


# What nGraph lacks, or has in only one of the two versions.
_FORMULAS: dict[type[Op], Callable[..., Value]] = {
    ops.Acosh: lambda op, x: ops.log(x + ops.sqrt(x - 1) * ops.sqrt(x + 1)),
    ops.Asinh: lambda op, x: ops.sign(x) * ops.log(abs(x) + ops.sqrt(x * x + 1)),
    ops.Atanh: lambda op, x: 0.5 * ops.log((1 + x) / (1 - x)),
    ops.Expm1: lambda op, x: ops.exp(x) - 1,
    ops.Gelu: _gelu,
    ops.HardSigmoid: lambda op, x: ops.clamp(op.alpha * x + op.beta, 0, 1),
    ops.HardSwish: lambda op, x: x * ops.hard_sigmoid(x, 1 / 6),
    ops.IsNaN: lambda op, x: ops.not_equal(x, x),
    ops.Log1p: lambda op, x: ops.log(x + 1),
    ops.LeakyRelu: lambda op, x: ops.prelu(x, op.alpha),
    ops.PRelu: lambda op, x, slope: ops.select(x < 0, x * slope, x),
    ops.Reciprocal: lambda op, x: 1 / x,
    ops.Round: _round,
    ops.Silu: lambda op, x: x * ops.sigmoid(x),
    ops.Softplus: lambda op, x: ops.relu(x) + ops.log1p(ops.exp(-abs(x))),
    ops.Xor: _xor,
}


@writes(*_FORMULAS)
def _write_formula(op: Op, *operands: Value) -> Value:
    """Narrow floats are computed wide and rounded once, as the op itself does."""
    wide = _FORMULAS[type(op)](op, *map(ops.widened, operands))
    return ops.convert(wide, result_type(op, *operands).dtype)
