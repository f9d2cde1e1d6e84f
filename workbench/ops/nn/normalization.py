"""Softmax, attention and the normalisation layers. Narrow floats are summed in f32."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from workbench.ir import Adjoints, Call, FusedOp, Value, dims, require
from workbench.ir.limits import MAX_LRN_SIZE
from workbench.ir.types import normalize_axis, same_dtype
from workbench.ops.elementwise import FLOATS, require_kind
from workbench.ops.linear import MatMul
from workbench.ops.logic import convert, equal, is_nan, select, widened
from workbench.ops.movement import pad
from workbench.ops.operands import along_channels, optional
from workbench.ops.reduction import Max, Mean, Sum
from workbench.ops.shapes import Reshape, as_axes, reshape, shape_tensor
from workbench.ops.unary import exp, log1p, sqrt


class Normalization(FusedOp, abstract=True):
    family = "normalization"
    uniform_operands = True


def _wide_floats(*operands: Value) -> list[Value]:
    for x in operands:
        require_kind(x.dtype, FLOATS)
    return [convert(x, operands[0].dtype.widened) for x in operands]


class Softmax(Normalization):
    """Exponentials normalised to sum to one over all of `axes` together."""

    axes: tuple[int, ...] = (-1,)

    def decompose(self, x: Value) -> Value:
        (wide,) = _wide_floats(x)
        shifted = exp(wide - Max(self.axes, keep_dims=True)(wide))
        return convert(shifted / Sum(self.axes, keep_dims=True)(shifted), x.dtype)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        # A row that is all masked is NaN. If nothing uses it, it adds nothing.
        y = select(is_nan(call.output) & equal(dy, 0), 0, call.output)
        return (y * (dy - Sum(self.axes, keep_dims=True)(dy * y)),)


class LogSoftmax(Normalization):
    """The logarithm of Softmax, without its underflow."""

    axes: tuple[int, ...] = (-1,)

    def decompose(self, x: Value) -> Value:
        (wide,) = _wide_floats(x)
        shifted = wide - Max(self.axes, keep_dims=True)(wide)
        # The greatest element adds 1 to the sum, which would round a small rest away.
        total, greatest = Sum(self.axes, keep_dims=True), convert(shifted >= 0, wide.dtype)
        rest = total(exp(shifted) - greatest) + (total(greatest) - 1)
        return convert(shifted - log1p(rest), x.dtype)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (dy - exp(call.output) * Sum(self.axes, keep_dims=True)(dy),)


def _trailing_mean(x: Value, first_axis: int) -> Value:
    return Mean(tuple(range(normalize_axis(first_axis, x.rank), x.rank)), keep_dims=True)(x)


def _standardized(x: Value, first_axis: int, epsilon: float) -> Value:
    centred = x - _trailing_mean(x, first_axis)
    return centred / sqrt(_trailing_mean(centred * centred, first_axis) + epsilon)


class LayerNorm(Normalization):
    """Zero mean and unit variance over the axes from `axis` on, times scale, plus any bias."""

    axis: int = -1
    epsilon: float = 1e-5

    def decompose(self, x: Value, scale: Value, bias: Value | None = None) -> Value:
        wide, scale = _wide_floats(x, scale)
        result = _standardized(wide, self.axis, self.epsilon) * scale
        return convert(result if bias is None else result + convert(bias, wide.dtype), x.dtype)


class RMSNorm(Normalization):
    """x over its root mean square on the axes from `axis` on, times scale."""

    axis: int = -1
    epsilon: float = 1e-5

    def decompose(self, x: Value, scale: Value) -> Value:
        wide, scale = _wide_floats(x, scale)
        result = wide / sqrt(_trailing_mean(wide * wide, self.axis) + self.epsilon) * scale
        return convert(result, x.dtype)


class BatchNorm(Normalization):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for a channel."""

    epsilon: float = 1e-5

    def decompose(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
        require(x.rank >= 2, "the data needs a batch and a channel axis")
        require(all(v.rank == 1 for v in (scale, bias, mean, variance)), "statistics are vectors")
        wide, scale, bias, mean, variance = _wide_floats(x, scale, bias, mean, variance)
        factor = scale / sqrt(variance + self.epsilon)
        result = (wide - along_channels(mean, x.rank)) * along_channels(factor, x.rank)
        return convert(result + along_channels(bias, x.rank), x.dtype)


class GroupNorm(Normalization):
    """Zero mean and unit variance over each group of channels; a scale and a bias a channel."""

    groups: int
    epsilon: float = 1e-5

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        require(x.rank >= 2 and self.groups > 0, "it needs a batch, a channel axis and a group")
        channels = x.shape[1]
        divides = not isinstance(channels, int) or channels % self.groups == 0
        require(divides, f"{channels} channels do not make {self.groups} groups")
        wide, scale, bias = _wide_floats(x, scale, bias)
        width = channels // self.groups * dims.product(x.shape[2:])
        grouped = _standardized(reshape(wide, x.shape[0], self.groups, width), 2, self.epsilon)
        result = Reshape()(grouped, shape_tensor(x.shape, x)) * along_channels(scale, x.rank)
        return convert(result + along_channels(bias, x.rank), x.dtype)


class InstanceNorm(Normalization):
    """Zero mean and unit variance over the space of each channel, which has a scale and a bias."""

    epsilon: float = 1e-5

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        wide, scale, bias = _wide_floats(x, scale, bias)
        result = _standardized(wide, 2, self.epsilon) * along_channels(scale, x.rank)
        return convert(result + along_channels(bias, x.rank), x.dtype)


class LRN(Normalization):
    """x / (bias + alpha * the mean square over `size` neighbouring channels) ** beta."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def decompose(self, x: Value) -> Value:
        require(x.rank >= 2 and self.size > 0, "it needs a channel axis and a positive size")
        require(self.size <= MAX_LRN_SIZE, f"its size is over the limit of {MAX_LRN_SIZE:,}")
        (wide,) = _wide_floats(x)
        space = [0] * (x.rank - 2)
        squares = pad(wide * wide, [0, (self.size - 1) // 2, *space], [0, self.size // 2, *space])
        shifted = (squares[:, n : n + 1 - self.size or None] for n in range(self.size))
        total = functools.reduce(operator.add, shifted)
        result = wide / (total * (self.alpha / self.size) + self.bias) ** self.beta
        return convert(result, x.dtype)


class Attention(FusedOp):
    """softmax(scale * q @ k.T + mask) @ v.

    q is (..., queries, depth), k (..., keys, depth) and v (..., keys, width). The leading axes
    and the optional, additive mask broadcast. With `zero_nan_weights`, weights that are NaN, as in
    a row that is all masked, count as zero.

    With `mask_overwrites`, an element of the mask that is `SWAMPING` or less takes the place of its
    score. Adding it gives the same for ordinary scores, but lets a NaN in a masked key through.
    """

    family = "attention"
    compute_bound = True
    uniform_operands = True
    scale: float = 1.0
    zero_nan_weights: bool = False
    mask_overwrites: bool = False
    SWAMPING: ClassVar[float] = -1e30

    def decompose(self, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
        same_dtype(q.type, k.type, v.type)
        require(min(q.rank, k.rank, v.rank) >= 2, "q, k and v need two axes or more")
        return convert(self._weights(q, k, mask) @ widened(v), q.dtype)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        # Fewer kernels than the decomposition's gradient: masked rows of the weights are zero here.
        q, k, v, *mask = call.inputs
        weights, dy, across = self._weights(q, k, *mask), widened(dy), MatMul(transpose_a=True)
        for_weights = MatMul(transpose_b=True)(dy, widened(v))
        for_scores = weights * (for_weights - Sum((-1,), keep_dims=True)(for_weights * weights))
        for_product = for_scores
        if mask and self.mask_overwrites:
            for_product = select(widened(mask[0]) <= self.SWAMPING, 0, for_scores)
        for_q, for_k = for_product @ widened(k), across(for_product, widened(q))
        return for_q * self.scale, for_k * self.scale, across(weights, dy), for_scores

    def _weights(self, q: Value, k: Value, mask: Value | None = None) -> Value:
        scores = MatMul(transpose_b=True)(*_wide_floats(q, k))
        if self.scale != 1:
            scores = scores * self.scale
        if mask is not None:
            mask = _wide_floats(q, mask)[1]
            scores = scores + mask
            if self.mask_overwrites:
                scores = select(mask <= self.SWAMPING, mask, scores)
        weights = Softmax()(scores)
        return select(is_nan(weights), 0, weights) if self.zero_nan_weights else weights


def softmax(x: Value, axis: int | Sequence[int] = -1) -> Value:
    return Softmax(as_axes(axis))(x)


def log_softmax(x: Value, axis: int | Sequence[int] = -1) -> Value:
    return LogSoftmax(as_axes(axis))(x)


def layer_norm(
    x: Value, scale: Any, bias: Any = None, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    return LayerNorm(axis, epsilon)(x, scale, *optional(bias))


def rms_norm(x: Value, scale: Any, axis: int = -1, epsilon: float = 1e-5) -> Value:
    return RMSNorm(axis, epsilon)(x, scale)


def batch_norm(
    x: Value, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5
) -> Value:
    return BatchNorm(epsilon)(x, scale, bias, mean, variance)


def group_norm(x: Value, scale: Any, bias: Any, groups: int, epsilon: float = 1e-5) -> Value:
    return GroupNorm(groups, epsilon)(x, scale, bias)


def instance_norm(x: Value, scale: Any, bias: Any, epsilon: float = 1e-5) -> Value:
    return InstanceNorm(epsilon)(x, scale, bias)


def lrn(x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return LRN(size, alpha, beta, bias)(x)


def attention(q: Value, k: Value, v: Value, mask: Any = None, scale: float | None = None) -> Value:
    """`scale` defaults to one over the root of the depth."""
    if scale is None:
        depth = q.shape[-1]
        require(isinstance(depth, int), "attention needs a `scale` when the depth is symbolic")
        scale = 1 / math.sqrt(depth)  # type: ignore[arg-type]
    return Attention(scale)(q, k, v, *optional(mask))
