"""Normalisations, recognised from their parts. Scale and bias join in steps of their own."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.ir import Shape, Value, constant
from workbench.passes.facts import axes_of, is_normal_f32, same_shape, scalar, uniform
from workbench.passes.folding import folded, folded_if_constant
from workbench.passes.reshapes import view_of
from workbench.rewrite import AnyOf, Declined, Label, Maybe, RulePass, fixed, rule


def _over_root_mean_square(numerator: Any, name: str) -> AnyOf:
    """The value `name`, which fits `numerator`, over the root of its mean square plus epsilon."""
    squares = ops.Multiply.of(name, name, single_use=True)
    variance = ops.Mean.of(squares, bind="spread", single_use=True)
    padded = Maybe(ops.Add.of(variance, fixed("epsilon"), single_use=True))

    def power(exponent: float) -> Any:
        return ops.Power.of(padded, fixed("p", lambda p: scalar(p) == exponent), single_use=True)

    deviation = AnyOf(ops.Sqrt.of(padded, single_use=True), power(0.5))
    inverse = AnyOf(ops.Reciprocal.of(deviation, single_use=True), power(-0.5))
    return AnyOf(ops.Divide.of(numerator, deviation), ops.Multiply.of(numerator, inverse))


def _normalized(
    op: type[ops.LayerNorm | ops.RMSNorm],
    root: Value,
    x: Value,
    epsilon: Value | None,
    *means: ops.Mean,
) -> Value | Declined:
    count = len(means[0].axes)
    trailing = tuple(range(x.rank - count, x.rank))
    if not count or any(axes_of(mean.axes, x.rank) != trailing for mean in means):
        return Declined("the means are not all over the same trailing axes")
    if not all(mean.keep_dims for mean in means) and count < x.rank:
        return Declined("a mean drops its axes, so it is broadcast along others")
    amount = 0.0 if epsilon is None else scalar(epsilon)
    if amount is None or not same_shape(root, x):
        return Declined("epsilon is not one number")
    if amount and not is_normal_f32(amount):
        return Declined("epsilon is beyond the range of f32, in which kernels and files hold it")
    extents = x.shape[-count:]
    if _are_fixed(extents):
        return op(-count, amount)(x, _filled(1, x, extents))
    channels = x.shape[1:2]
    if op is ops.LayerNorm and count == x.rank - 2 and _are_fixed(channels):
        return ops.InstanceNorm(amount)(x, _filled(1, x, channels), _filled(0, x, channels))
    return Declined(f"the normalised extents {list(extents)} are not fixed")


def _are_fixed(extents: Shape) -> bool:
    return all(isinstance(extent, int) and extent > 0 for extent in extents)


def _filled(number: int, like: Value, shape: Shape) -> Value:
    return folded(ops.broadcast_to(constant(number, like.dtype), shape))


_CENTRED = Label("centred", ops.Subtract.of("x", ops.Mean.of("x", bind="mean")))


@rule(_over_root_mean_square(_CENTRED, "centred"))
def recognize_layer_norm(
    root: Value, x: Value, epsilon: Value | None, mean: ops.Mean, spread: ops.Mean
) -> Value | Declined:
    """x less its mean, over its standard deviation, is LayerNorm or InstanceNorm."""
    return _normalized(ops.LayerNorm, root, x, epsilon, mean, spread)


@rule(_over_root_mean_square("x", "x"))
def recognize_rms_norm(
    root: Value, x: Value, epsilon: Value | None, spread: ops.Mean
) -> Value | Declined:
    """x over its root mean square is RMSNorm."""
    return _normalized(ops.RMSNorm, root, x, epsilon, spread)


_BY_GROUP = ops.InstanceNorm.of(
    Label("grouped", view_of("x")), fixed("scale"), fixed("bias"), bind="op", single_use=True
)


@rule(view_of(_BY_GROUP))
def recognize_group_norm(
    root: Value, x: Value, grouped: Value, scale: Value, bias: Value, op: ops.InstanceNorm
) -> Value | None:
    """An InstanceNorm of channels that are reshaped into groups, and back, is GroupNorm."""
    if x.rank < 3 or not same_shape(root, x) or grouped.shape[0] != x.shape[0]:
        return None
    channels, groups = x.shape[1], grouped.shape[1]
    if not (isinstance(channels, int) and isinstance(groups, int) and groups) or channels % groups:
        return None
    if any(vector.shape != (groups,) for vector in (scale, bias)):
        return None
    vectors = (constant(vector.array.repeat(channels // groups)) for vector in (scale, bias))
    return (op if channels == groups else ops.GroupNorm(groups, op.epsilon))(x, *vectors)


def _as_weights(vector: Value, norm: Value) -> Value | None:
    """`vector` in the shape of the norm's scale, if that is how it broadcasts."""
    scale = norm.inputs[1]
    if scale.dtype is not vector.dtype or vector.rank > norm.rank:
        return None
    if vector.shape == scale.shape:
        return vector
    if scalar(vector) is not None and scale.type.is_static:
        return folded(ops.broadcast_to(ops.reshape(vector, ()), scale.shape))
    if vector.shape != (1,) * (vector.rank - scale.rank) + scale.shape:
        return None
    return folded_if_constant(ops.squeeze(vector, range(vector.rank - scale.rank)), vector)


_NORM = Label(
    "norm", AnyOf(*(op.of("x", "scale", single_use=True) for op in (ops.LayerNorm, ops.RMSNorm)))
)


@rule(ops.Multiply.of(_NORM, "factor"))
def absorb_norm_scale(norm: Value, x: Value, scale: Value, factor: Value) -> Value | None:
    """The normalisation takes the factor as its scale."""
    weights = _as_weights(factor, norm) if uniform(scale) == 1 and factor != norm else None
    return None if weights is None else norm.op(x, weights)


@rule(ops.Add.of(Label("norm", ops.LayerNorm.of("x", "scale", single_use=True)), "term"))
def absorb_norm_bias(norm: Value, x: Value, scale: Value, term: Value) -> Value | None:
    """The normalisation takes the term as its bias."""
    bias = _as_weights(term, norm) if term != norm else None
    return None if bias is None else norm.op(x, scale, bias)


recognize_normalizations = RulePass(
    "recognize_normalizations",
    [
        recognize_layer_norm,
        recognize_rms_norm,
        recognize_group_norm,
        absorb_norm_scale,
        absorb_norm_bias,
    ],
    "Finds LayerNorm, RMSNorm, InstanceNorm and GroupNorm in their parts.",
)
