"""Norms and moments, and the layers that normalise by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    DType,
    MultiOutputOp,
    TensorType,
    Value,
    dims,
    require,
)
from workbench.ir.types import normalize_axes, same_dim, same_dtype
from workbench.ops.logic import convert, equal, not_equal, select, widened
from workbench.ops.nn.normalization import BatchNorm, Normalization
from workbench.ops.operands import along_channels, as_value, number, reshaped
from workbench.ops.reduction import Mean, Sum
from workbench.ops.shapes import as_axes
from workbench.ops.unary import sqrt

Axes = int | Sequence[int] | None


def _axes_of(x: Value, axis: Axes) -> tuple[int, ...]:
    return normalize_axes(range(x.rank) if axis is None else as_axes(axis), x.rank)


def _count(x: Value, axes: Sequence[int]) -> Any:
    """How many elements a reduction of x over `axes` combines, ready to divide x by."""
    count = number(dims.product(x.shape[axis] for axis in axes), x)
    return convert(count, x.dtype) if isinstance(count, Value) else count


def lp_norm(
    x: Value, axis: Axes = None, p: float = 2, bias: float = 0, keepdims: bool = False
) -> Value:
    """(sum(abs(x) ** p) + bias) ** (1 / p). For p = 0: how many are not zero, plus the bias."""
    require(p >= 0, f"a norm needs p >= 0; got {p}")
    require(x.dtype.is_float or p in (0, 1), f"the {p}-norm needs floats; got {x}")
    wide = widened(x)
    if p == 0:
        terms = convert(not_equal(x, 0), wide.dtype)
    else:
        terms = wide * wide if p == 2 else abs(wide) if p == 1 else abs(wide) ** p
    total = Sum(_axes_of(x, axis), keepdims)(terms)
    total = total + bias if bias else total
    return convert(total if p in (0, 1) else sqrt(total) if p == 2 else total ** (1 / p), x.dtype)


def l0_norm(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return lp_norm(x, axis, 0, 0, keepdims)


def l1_norm(x: Value, axis: Axes = None, bias: float = 0, keepdims: bool = False) -> Value:
    return lp_norm(x, axis, 1, bias, keepdims)


def l2_norm(x: Value, axis: Axes = None, bias: float = 0, keepdims: bool = False) -> Value:
    return lp_norm(x, axis, 2, bias, keepdims)


def variance(x: Value, axis: Axes = None, bessel: bool = False, keepdims: bool = False) -> Value:
    """The mean squared deviation. With `bessel`, the divisor is one less than the count."""
    axes, wide = _axes_of(x, axis), widened(x)
    deviation = wide - Mean(axes, keep_dims=True)(wide)
    squares = deviation * deviation
    if bessel:
        return convert(Sum(axes, keepdims)(squares) / (_count(wide, axes) - 1), x.dtype)
    return convert(Mean(axes, keepdims)(squares), x.dtype)


class MVN(Normalization):
    """x less its mean over `axes`; with `scales`, over its standard deviation plus epsilon."""

    axes: tuple[int, ...]
    scales: bool = True
    epsilon: float = 1e-9

    def decompose(self, x: Value) -> Value:
        require(x.dtype.is_float, "it works on floats")
        mean, wide = Mean(self.axes, keep_dims=True), widened(x)
        result = wide - mean(wide)
        if self.scales:
            result = result / (sqrt(mean(result * result)) + self.epsilon)
        return convert(result, x.dtype)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        # The root's own slope is infinite where all elements are equal; the whole op's is not.
        mean, x, dy = Mean(self.axes, keep_dims=True), widened(call.inputs[0]), widened(dy)
        if self.scales:
            centred = x - mean(x)
            spread = mean(centred * centred)
            is_flat = equal(spread, 0)
            deviation = sqrt(select(is_flat, 1, spread))
            divisor = select(is_flat, 0, deviation) + self.epsilon
            dy = (dy - centred * (mean(dy * centred) / (deviation * divisor))) / divisor
        return (dy - mean(dy),)


def mvn(
    x: Value, axis: Axes = None, normalize_variance: bool = True, epsilon: float = 1e-9
) -> Value:
    """Mean and variance normalisation. `axis` defaults to all but the batch axis."""
    axes = range(1, x.rank) if axis is None else as_axes(axis)
    return MVN(tuple(axes), normalize_variance, epsilon)(x)


def _image_axes(x: Value, axes: Sequence[int]) -> list[int]:
    """Those of the axes of (N, C, H, W) that x has, when it lacks the leading ones."""
    require(2 <= x.rank <= 4, f"the data needs a rank of 2 to 4; got {x}")
    return [axis - 4 + x.rank for axis in axes if axis - 4 + x.rank >= 0]


def grn(x: Value, bias: float = 1.0) -> Value:
    """x over its L2 norm across channels. A rank below 4 lacks the leading axes of NCHW."""
    return x / l2_norm(x, _image_axes(x, [1]), bias, keepdims=True)


def normalize(x: Value, scale: Any, across_spatial: bool = False, epsilon: float = 1e-6) -> Value:
    """x over its L2 norm, times one scale or one a channel.

    As in nGraph, the norm is over H and W if `across_spatial`, else over C, H and W.
    """
    axes = _image_axes(x, [2, 3] if across_spatial else [1, 2, 3])
    scale = as_value(scale, x)
    if scale.rank:
        channels = x.shape[-3] if x.rank > 2 else 1
        require(scale.type.size in (1, channels), f"{scale} is not one scale a channel of {x}")
        scale = reshaped(scale, (scale.type.size, 1, 1)[-x.rank :])
    return x / l2_norm(x, axes, epsilon, keepdims=True) * scale


def _outside_channels(x: Value, *vectors: Value) -> tuple[int, ...]:
    require(x.rank >= 2, "the data needs a batch and a channel axis")
    require(same_dtype(x.type, *(v.type for v in vectors)).is_float, "it works on floats")
    for vector in vectors:
        require(vector.rank == 1, "the scale, bias and statistics are vectors")
        same_dim(vector.shape[0], x.shape[1], "a vector's length and the number of channels")
    return (0, *range(2, x.rank))


class BatchNormTraining(Normalization, MultiOutputOp):
    """BatchNorm by the batch's own statistics. Gives the result, the mean and biased variance."""

    epsilon: float = 1e-5

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (inputs[0].dtype,) * 3

    def decompose(self, x: Value, scale: Value, bias: Value) -> list[Value]:
        average, wide = Mean(_outside_channels(x, scale, bias)), widened(x)
        mean = average(wide)
        deviation = wide - along_channels(mean, x.rank)
        spread = average(deviation * deviation)
        result = BatchNorm(self.epsilon)(x, scale, bias, mean, spread)
        return [result, convert(mean, x.dtype), convert(spread, x.dtype)]

    def gradient(self, call: Call, *adjoints: Value | None) -> Adjoints:
        (x, scale, _), (y, mean, variance) = call.inputs, call.outputs
        dy, d_mean, d_variance = adjoints
        delta = ops.full_like(y, 0) if dy is None else dy
        dx, *others = (
            BatchNormTrainingBackprop(self.epsilon).apply(x, scale, mean, variance, delta).outputs
        )
        count = _count(x, _outside_channels(x))
        if d_mean is not None:
            dx = dx + along_channels(d_mean / count, x.rank)
        if d_variance is not None:
            deviation = x - along_channels(mean, x.rank)
            dx = dx + deviation * along_channels(d_variance * 2 / count, x.rank)
        return dx, *others


class BatchNormTrainingBackprop(Normalization, MultiOutputOp):
    """The gradients of BatchNormTraining's result for x, the scale and the bias."""

    epsilon: float = 1e-5

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (inputs[0].dtype,) * 3

    def decompose(
        self, x: Value, scale: Value, mean: Value, variance: Value, delta: Value
    ) -> list[Value]:
        axes, dtype = _outside_channels(x, scale, mean, variance), x.dtype
        require(delta.type.is_compatible(x.type), "delta must have the type of the data")
        x, scale, mean, variance, delta = map(widened, (x, scale, mean, variance, delta))
        inverse, count = 1 / sqrt(variance + self.epsilon), _count(x, axes)
        deviation = x - along_channels(mean, x.rank)
        for_bias, for_scale = Sum(axes)(delta), Sum(axes)(delta * deviation) * inverse
        through_mean = along_channels(for_bias / count, x.rank)
        through_variance = deviation * along_channels(for_scale * inverse / count, x.rank)
        for_x = (delta - through_mean - through_variance) * along_channels(scale * inverse, x.rank)
        return [convert(gradient, dtype) for gradient in (for_x, for_scale, for_bias)]


def batch_norm_training(
    x: Value, scale: Any, bias: Any, epsilon: float = 1e-5
) -> tuple[Value, ...]:
    return BatchNormTraining(epsilon)(x, scale, bias)


def batch_norm_training_backprop(
    x: Value, scale: Any, mean: Any, variance: Any, delta: Any, epsilon: float = 1e-5
) -> tuple[Value, ...]:
    return BatchNormTrainingBackprop(epsilon)(x, scale, mean, variance, delta)
