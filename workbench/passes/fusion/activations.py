"""Activation functions, recognised in whatever order an exporter spelt them out."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench import ops
from workbench.ir import Value
from workbench.passes.facts import as_scaling, axes_of, is_close, same_shape, scalar
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule

_MOST_TERMS = 6  # nodes of a product or a polynomial that are looked through
Polynomial = dict[int, float]  # coefficients by power


def _factors(x: Value, is_root: bool = True, room: int = _MOST_TERMS) -> tuple[float, list[Value]]:
    """A product as a number and its other factors. It stops at values that others read too."""
    if room and (is_root or x.user_count == 1):
        if scaling := as_scaling(x):
            number, rest = _factors(scaling[1], False, room - 1)
            return scaling[0] * number, rest
        if isinstance(x.op, ops.Multiply):
            (m, left), (n, right) = (_factors(each, False, room - 1) for each in x.inputs)
            return m * n, left + right
    return 1.0, [x]


def _gated(root: Value) -> Iterator[tuple[Value, float, float, Value]]:
    """Each reading of `root` as x * (offset + slope * gate)."""
    if not root.dtype.is_float:
        return
    number, factors = _factors(root)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        offset, slope = 0.0, number
        if isinstance(gate.op, ops.Add) and gate.user_count == 1:
            term, other = sorted(gate.inputs, key=lambda each: scalar(each) is None)
            if scalar(term) is not None:
                factor, gate = as_scaling(other) or (1.0, other)
                offset, slope = number * scalar(term), number * factor
        if same_shape(root, x):
            yield x, offset, slope, gate


def _polynomial(value: Value, x: Value, room: int = _MOST_TERMS) -> Polynomial | None:
    """`value` as a polynomial in `x`."""
    if value == x:
        return {1: 1.0}
    if (number := scalar(value)) is not None:
        return {0: number}
    if not room or not isinstance(value.op, ops.Add | ops.Multiply | ops.Divide | ops.Power):
        return None
    left, right = (_polynomial(operand, x, room - 1) for operand in value.inputs)
    if left is None or right is None:
        return None
    if isinstance(value.op, ops.Add):
        return {n: left.get(n, 0) + right.get(n, 0) for n in sorted({*left, *right})}
    if isinstance(value.op, ops.Power):
        return {3: 1.0} if left == {1: 1.0} and right == {0: 3} else None
    if isinstance(value.op, ops.Divide):
        return {n: c / right[0] for n, c in left.items()} if {*right} == {0} and right[0] else None
    product: Polynomial = {}
    for m, c in left.items():
        for n, d in right.items():
            product[m + n] = product.get(m + n, 0) + c * d
    return product


def _is_polynomial(value: Value, x: Value, wanted: Polynomial) -> bool:
    found = _polynomial(value, x) or {}
    return found.keys() == wanted.keys() and all(is_close(found[n], wanted[n], x) for n in wanted)


_PRODUCT = AnyOf(ops.Multiply.of("a", "b"), ops.Divide.of("a", fixed("b")))
_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENTS = {
    ops.Erf: {1: math.sqrt(0.5)},
    ops.Tanh: {1: _TANH_SLOPE, 3: 0.044715 * _TANH_SLOPE},
}


@rule(_PRODUCT)
def recognize_gelu(root: Value) -> Value | Declined | None:
    """x / 2 * (1 + erf(x / sqrt(2))) is Gelu, and so is its tanh form."""
    for x, offset, slope, gate in _gated(root):
        wanted = _GELU_ARGUMENTS.get(type(gate.op))  # type: ignore[arg-type]
        if wanted and offset == slope == 0.5:
            if not _is_polynomial(gate.inputs[0], x, wanted):
                return Declined(f"the argument of {gate.node} is not the one that Gelu has")
            return ops.gelu(x, approximate=isinstance(gate.op, ops.Tanh))
    return None


@rule(_PRODUCT)
def recognize_hard_swish(root: Value) -> Value | None:
    """x times x / 6 + 1 / 2, limited to [0, 1], is HardSwish."""
    for x, offset, slope, gate in _gated(root):
        op, operands = gate.op, gate.inputs
        if offset != 0 or not operands:
            continue
        is_sigmoid = isinstance(op, ops.HardSigmoid) and operands[0] == x and slope == 1
        if is_sigmoid and is_close(op.alpha, 1 / 6, x) and op.beta == 0.5:  # type: ignore[attr-defined]
            return ops.hard_swish(x)
        is_relu6 = isinstance(op, ops.Clamp) and [*map(scalar, operands[1:])] == [0, 6]
        if is_relu6 and is_close(slope, 1 / 6, x) and _is_polynomial(operands[0], x, {0: 3, 1: 1}):
            return ops.hard_swish(x)
    return None


@rule(ops.Multiply.of("x", ops.Sigmoid.of("x", single_use=True)))
def recognize_silu(x: Value) -> Value:
    """x * sigmoid(x) is Silu."""
    return ops.silu(x)


_DENOMINATOR = ops.Add.of(ops.Exp.of(ops.Negative.of("x"), single_use=True), fixed("one"))


@rule(AnyOf(ops.Reciprocal.of(_DENOMINATOR), ops.Divide.of("top", _DENOMINATOR)))
def recognize_sigmoid(root: Value, x: Value, one: Value, top: Value | None) -> Value | None:
    """1 / (1 + exp(-x)) is Sigmoid, and x / (1 + exp(-x)) is Silu."""
    if scalar(one) != 1 or not same_shape(root, x):
        return None
    return ops.sigmoid(x) if top is None or scalar(top) == 1 else ops.silu(x) if top == x else None


_SHIFTED = Label("shifted", ops.Subtract.of("x", ops.Max.of("x", bind="peak")))
_EXPONENTIALS = Label("exponentials", ops.Exp.of(AnyOf(_SHIFTED, "unshifted")))
_TOTAL = ops.Sum.of(_EXPONENTIALS, bind="total", single_use=True)


def _softmax_axes(x: Value, peak: ops.Max, total: ops.Sum) -> tuple[int, ...] | None:
    axes = axes_of(total.axes, x.rank)
    # Leading axes that a reduction drops come back by broadcasting.
    lines_up = (peak.keep_dims and total.keep_dims) or axes == tuple(range(len(axes)))
    return axes if axes and lines_up and axes == axes_of(peak.axes, x.rank) else None


@rule(ops.Divide.of("exponentials", _TOTAL))
def recognize_softmax(x: Value | None, peak: ops.Max, total: ops.Sum) -> Value | Declined | None:
    """Exponentials over their sum are Softmax."""
    if x is None:
        return Declined("no maximum is subtracted, so this overflows where Softmax does not")
    axes = _softmax_axes(x, peak, total)
    return ops.Softmax(axes)(x) if axes else None


@rule(ops.Subtract.of(_SHIFTED, ops.Log.of(_TOTAL, single_use=True)))
def recognize_log_softmax(
    x: Value, peak: ops.Max, total: ops.Sum, unshifted: Value | None
) -> Value | None:
    """Shifted values less the logarithm of their exponentials' sum are LogSoftmax."""
    axes = _softmax_axes(x, peak, total) if unshifted is None else None
    return ops.LogSoftmax(axes)(x) if axes else None


recognize_activations = RulePass(
    "recognize_activations",
    [
        recognize_silu,
        recognize_gelu,
        recognize_hard_swish,
        recognize_sigmoid,
        recognize_softmax,
        recognize_log_softmax,
    ],
    "Finds Gelu, Silu, HardSwish, Sigmoid and Softmax in their parts.",
)
