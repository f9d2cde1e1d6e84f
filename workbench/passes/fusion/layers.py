"""Convolutions, products and norms with weights, seen alike: channel = weights * x + bias."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench import ops
from workbench.ir import Value, constant
from workbench.ops.operands import optional
from workbench.passes.facts import same_shape
from workbench.passes.folding import folded
from workbench.rewrite import AnyOf, Label, fixed

PRODUCTS = (ops.MatMul, ops.Gemm)
_CHANNEL_NORMS = (ops.BatchNorm, ops.GroupNorm, ops.InstanceNorm)


@dataclass(frozen=True)
class Layer:
    """`axis` is the output's channel axis. `bias` is a constant vector, if there is one.

    `scaled` multiplies the weights by one factor for each channel. `build` makes the layer again
    from weights and a bias.
    """

    x: Value
    weights: Value
    bias: Value | None
    axis: int
    scaled: Callable[[Value, Value], Value]
    build: Callable[[Value, Value | None], Value]

    def magnitudes(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """For each channel, the size of its largest weight and the mean size of its weights."""
        ones = ops.broadcast_to(constant(1, "i32"), self.weights.shape)
        owners = folded(self.scaled(ones, constant(np.arange(channels), "i32"))).array.ravel()
        sizes, peaks = np.abs(self.weights.array.astype(np.float64)).ravel(), np.zeros(channels)
        np.maximum.at(peaks, owners, sizes)
        return peaks, np.bincount(owners, sizes, channels) * channels / max(sizes.size, 1)


def layer_pattern(name: str) -> Label:
    """Matches what `as_layer` may take, if nothing else reads it."""
    product = ops.MatMul.of("x", fixed("weights"), single_use=True)
    kinds = (ops.Convolution, ops.ConvolutionTranspose, ops.Gemm, *_CHANNEL_NORMS)
    return Label(
        name,
        AnyOf(
            *(op.of("x", fixed("weights"), ..., single_use=True) for op in kinds),
            product,
            ops.Add.of(product, fixed("bias"), single_use=True),
        ),
    )


def per_channel(x: Value, like: Value, axis: int) -> Value | None:
    """`x` as a vector along `axis` of `like`, if that is the only axis on which it varies."""
    channels = like.shape[axis]
    if x.rank > like.rank or not isinstance(channels, int) or not x.type.is_static:
        return None
    shape = (1,) * (like.rank - x.rank) + x.shape
    if x.type.size == 1:
        return ops.broadcast_to(ops.reshape(x, 1), channels)
    if x.type.size != channels or shape[axis] != channels:
        return None
    return x if x.rank == 1 else ops.reshape(x, channels)


def as_layer(y: Value) -> Layer | None:
    """The layer whose output is `y`, if it is of floats and all its weights are constants."""
    if not y.dtype.is_float or y.dtype.bits < 16:
        return None
    if isinstance(y.op, ops.Add):
        return _product_with_bias(y)
    op, operands = y.op, y.inputs
    if len(operands) < 2 or not all(x.is_constant and x.dtype is y.dtype for x in operands[1:]):
        return None
    x, weights, *rest = operands
    bias = rest[0] if rest else None

    def build(weights: Value, bias: Value | None) -> Value:
        return op(x, weights, *optional(bias))

    if isinstance(op, ops.Convolution):
        return Layer(x, weights, bias, 1, _along(0), build)
    if isinstance(op, ops.ConvolutionTranspose):
        return Layer(x, weights, bias, 1, _by_group(op.groups), build)
    if isinstance(op, _CHANNEL_NORMS) and weights.shape == y.shape[1:2]:
        return Layer(x, weights, bias, 1, _along(0), lambda w, b: op(x, w, b, *rest[1:]))
    if isinstance(op, ops.MatMul) and weights.rank == 2:
        scaled = _along(0 if op.transpose_b else 1)
        return Layer(
            x,
            weights,
            None,
            y.rank - 1,
            scaled,
            lambda w, b: op(x, w) if b is None else op(x, w) + b,
        )
    if isinstance(op, ops.Gemm) and (bias is None or op.beta == 1):
        op = dataclasses.replace(op, beta=1.0)
        vector = None if bias is None else per_channel(bias, y, 1)
        if bias is None or vector is not None:
            return Layer(x, weights, vector, 1, _along(0 if op.transpose_b else 1), build)
    return None


def _product_with_bias(y: Value) -> Layer | None:
    product, term = sorted(y.inputs, key=lambda x: x.is_constant)
    if not isinstance(product.op, ops.MatMul) or not term.is_constant or not same_shape(y, product):
        return None
    layer = as_layer(product)
    bias = None if layer is None else per_channel(term, y, -1)
    return None if layer is None or bias is None else dataclasses.replace(layer, bias=bias)


def _by_group(groups: int) -> Callable[[Value, Value], Value]:
    """For filters of (input channels, output channels of one group, kernel...)."""

    def scaled(weights: Value, factors: Value) -> Value:
        channels, features, *kernel = weights.shape
        grouped = ops.reshape(weights, groups, channels // groups, features, *kernel)
        spread = ops.reshape(factors, groups, 1, features, *[1] * len(kernel))
        return ops.reshape(grouped * spread, weights.shape)

    return scaled


def _along(axis: int) -> Callable[[Value, Value], Value]:
    def scaled(weights: Value, factors: Value) -> Value:
        return weights * ops.reshape(factors, (*factors.shape, *[1] * (weights.rank - axis - 1)))

    return scaled
