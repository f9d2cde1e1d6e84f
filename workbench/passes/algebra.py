"""Algebraic identities that hold for NaN and infinity too. So x * 0 and x - x stay, on floats."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import DType, Op, Value, dims
from workbench.passes.facts import same_shape, scalar, uniform
from workbench.passes.folding import folded
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule

_NEUTRAL: dict[type[Op], int] = {
    ops.Add: 0,
    ops.Subtract: 0,
    ops.Multiply: 1,
    ops.Divide: 1,
    ops.Power: 1,
    ops.Or: 0,
    ops.Xor: 0,
    ops.And: 1,
}
_WIDENS = Declined("the constant broadcasts the other operand to a larger shape")


@rule(AnyOf(*(op.of("x", fixed("c")) for op in _NEUTRAL)))
def remove_neutral_operand(root: Value, x: Value, c: Value) -> Value | Declined | None:
    """Adding zero, or multiplying by one, changes nothing."""
    if isinstance(root.op, ops.And) and x.dtype is not DType.bool:
        return None
    if type(root.op) not in _NEUTRAL or uniform(c) != _NEUTRAL[type(root.op)]:
        return None
    return x if same_shape(root, x) else _WIDENS


@rule(AnyOf(ops.Multiply.of("x", fixed("c")), ops.Subtract.of("x", "x"), ops.Xor.of("x", "x")))
def fold_integer_zero(root: Value, x: Value, c: Value | None) -> Value | Declined | None:
    """On integers, x * 0 and x - x are zero."""
    if (c is not None and uniform(c) != 0) or not root.type.is_static:
        return None
    if x.dtype.is_float:
        return Declined("on floats the result is NaN where the operand is NaN or infinite")
    return ops.full_like(root, 0)


@rule(AnyOf(*(op.of(op.of("x")) for op in (ops.Negative, ops.Not))))
def cancel_double_negation(x: Value) -> Value:
    """Negating twice gives the operand back."""
    return x


_IDEMPOTENT = (ops.Relu, ops.Abs, ops.Floor, ops.Ceiling, ops.Round, ops.Sign)


@rule(AnyOf(*(op.of(Label("once", op.of("x", bind="op")), bind="op") for op in _IDEMPOTENT)))
def remove_repetition(once: Value) -> Value:
    """Applying this op a second time changes nothing."""
    return once


@rule(AnyOf(*(op.of("a", ops.Negative.of("b")) for op in (ops.Add, ops.Subtract))))
def absorb_negation(root: Value, a: Value, b: Value) -> Value:
    """a + -b is a - b, and a - -b is a + b."""
    return a - b if isinstance(root.op, ops.Add) else a + b


@rule(ops.Power.of("x", fixed("exponent")))
def square_by_multiplying(root: Value, x: Value, exponent: Value) -> Value | None:
    """x to the power 2 is x * x."""
    return x * x if uniform(exponent) == 2 and same_shape(root, x) else None


@rule(ops.Divide.of(fixed("one"), "x"))
def recognize_reciprocal(root: Value, one: Value, x: Value) -> Value | None:
    """1 / x is the reciprocal."""
    return (
        ops.reciprocal(x)
        if x.dtype.is_float and uniform(one) == 1 and same_shape(root, x)
        else None
    )


@rule(ops.Divide.of(Label("total", ops.Sum.of("x", bind="op", single_use=True)), fixed("count")))
def recognize_mean(root: Value, total: Value, x: Value, op: ops.Sum, count: Value) -> Value | None:
    """A sum over the number of its terms is their mean."""
    terms = dims.product(x.shape[axis] for axis in op.axes)
    is_mean = x.dtype.is_float and uniform(count) == terms and same_shape(root, total)
    return ops.Mean(op.axes, op.keep_dims)(x) if is_mean else None


@rule(ops.Convert.of(Label("between", ops.Convert.of("x"))))
def merge_converts(root: Value, between: Value, x: Value) -> Value | Declined:
    """The first conversion loses nothing, so one conversion does the work of both."""
    if not _holds_all_of(between.dtype, x.dtype) or root.dtype.bits < 8:
        return Declined(f"converting {x.dtype} to {between.dtype} may change the value")
    return x if root.dtype is x.dtype else root.op(x)


def _holds_all_of(wide: DType, narrow: DType) -> bool:
    """Whether converting to `wide` changes neither a value of `narrow`, nor how it converts on."""
    if narrow is DType.bool:
        return wide.bits >= 16 or wide.is_integer
    if narrow is DType.bf16:
        return wide.is_float and wide.bits >= 32
    are_alike = narrow.is_float == wide.is_float and wide.bits >= narrow.bits >= 8
    are_numpy_types = narrow.numpy.kind in "iuf" and wide.numpy.kind in "iuf"
    return are_alike and are_numpy_types and np.can_cast(narrow.numpy, wide.numpy)


@rule(ops.Select.of("condition", "a", "b"))
def decide_select(root: Value, condition: Value, a: Value, b: Value) -> Value | None:
    """The choice is the same everywhere."""
    choice = True if a == b else uniform(condition)
    chosen = a if choice else b
    return chosen if choice is not None and same_shape(root, chosen) else None


@rule(ops.Select.of(ops.Not.of("condition", single_use=True), "a", "b"))
def swap_select(condition: Value, a: Value, b: Value) -> Value:
    """Choosing by a negated condition is choosing the other way round."""
    return ops.select(condition, b, a)


@rule(AnyOf(ops.Maximum.of("x", fixed("zero"), bind="op"), ops.Maximum.of(fixed("zero"), "x")))
def recognize_relu(root: Value, x: Value, zero: Value, op: ops.Maximum | None) -> Value | None:
    """The greater of x and zero is Relu."""
    if uniform(zero) != 0 or not x.dtype.is_float or not same_shape(root, x):
        return None
    # A Maximum that does not propagate NaN gives its second operand, which may be the NaN.
    return ops.Relu(propagate_nan=op is None or op.propagate_nan)(x)


def keeps_nan(op: ops.Relu | ops.Maximum | ops.Minimum) -> bool:
    return op.propagate_nan


_AT_LEAST = AnyOf(
    ops.Maximum.of("x", fixed("low"), where=keeps_nan, single_use=True),
    ops.Relu.of("x", where=keeps_nan, single_use=True),
)


@rule(ops.Minimum.of(_AT_LEAST, fixed("high"), where=keeps_nan))
def recognize_clamp(root: Value, x: Value, low: Value | None, high: Value) -> Value | None:
    """A maximum and then a minimum with fixed bounds is Clamp."""
    bounds = (0 if low is None else scalar(low), scalar(high))
    if None in bounds or not x.dtype.is_float or not bounds[0] <= bounds[1]:
        return None
    return ops.Clamp()(x, *bounds) if same_shape(root, x) else None


@rule(ops.Clamp.of(ops.Relu.of("x", where=keeps_nan, single_use=True), fixed("low"), "high"))
def merge_relu_into_clamp(x: Value, low: Value, high: Value) -> Value:
    """A Relu before a Clamp only raises the lower bound to zero."""
    return ops.Clamp()(x, folded(ops.maximum(low, 0)), high)


simplify_algebra = RulePass(
    "simplify_algebra",
    [
        remove_neutral_operand,
        fold_integer_zero,
        cancel_double_negation,
        remove_repetition,
        absorb_negation,
        square_by_multiplying,
        recognize_reciprocal,
        recognize_mean,
        merge_converts,
        decide_select,
        swap_select,
        recognize_relu,
        recognize_clamp,
        merge_relu_into_clamp,
    ],
    "Applies identities that hold for every value, NaN and infinity included.",
)
