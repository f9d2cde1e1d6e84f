"""Built-in networks with seeded random weights, which need no download."""

from __future__ import annotations

import math

import numpy as np

from workbench import ops
from workbench.ir import Graph, Value, constant, parameter, scope

__all__ = ["image_classifier"]


def image_classifier(batch: int | str = 1, size: int = 64, seed: int = 0) -> Graph:
    """Residual convolutions, then a transformer block, for images of (batch, 3, size, size).

    It is spelt out as an exporter would, so that the passes have something to find.
    """
    layers = _Layers(seed)
    image = parameter("image", "f32", (batch, 3, size, size))
    with scope("stem"):
        x = ops.max_pool(ops.relu(layers.convolution(image, 32, stride=2)), 2)
    for index in range(2):
        with scope(f"residual.{index}"):
            x = ops.relu(x + layers.convolution(ops.relu(layers.convolution(x, 32)), 32))
    with scope("patches"):
        x = layers.convolution(x, 64, stride=2)
        x = x.reshape(*x.shape[:2], -1).transpose(0, 2, 1)
    with scope("encoder"):
        with scope("attention"):
            x = x + layers.attention(layers.layer_norm(x), heads=4)
        with scope("mlp"):
            x = x + layers.dense(_gelu(layers.dense(layers.layer_norm(x), 256)), 64)
    with scope("head"):
        probabilities = ops.softmax(layers.dense(x.mean(1), 10))
    return Graph([image], {"probabilities": probabilities}, "image_classifier")


def _gelu(x: Value) -> Value:
    return x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5


class _Layers:
    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def convolution(self, x: Value, features: int, stride: int = 1) -> Value:
        channels = _width(x, axis=1)
        filters = self._normal("filters", (features, channels, 3, 3), (9 * channels) ** -0.5)
        x = ops.convolution(x, filters, strides=stride, padding=1)
        bias, mean = (self._normal(name, (features,), 0.1) for name in ("bias", "mean"))
        return ops.batch_norm(
            x, self._near_one("scale", features), bias, mean, self._near_one("variance", features)
        )

    def dense(self, x: Value, width: int) -> Value:
        weights = self._normal("weights", (_width(x), width), _width(x) ** -0.5)
        return x @ weights + self._normal("bias", (width,), 0.1)

    def layer_norm(self, x: Value) -> Value:
        centred = x - x.mean(-1, keepdims=True)
        normed = centred / ops.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        return normed * self._near_one("scale", _width(x)) + self._normal("bias", (_width(x),), 0.1)

    def attention(self, x: Value, heads: int) -> Value:
        depth = _width(x) // heads
        q, k, v = (
            self.dense(x, _width(x)).reshape(*x.shape[:2], heads, depth).transpose(0, 2, 1, 3)
            for _ in range(3)
        )
        weights = ops.softmax(q @ k.transpose(0, 1, 3, 2) / math.sqrt(depth))
        return self.dense((weights @ v).transpose(0, 2, 1, 3).reshape(x.shape), _width(x))

    def _normal(self, name: str, shape: tuple[int, ...], deviation: float) -> Value:
        return constant(self._generator.normal(0, deviation, shape), "f32", name)

    def _near_one(self, name: str, count: int) -> Value:
        return constant(self._generator.uniform(0.8, 1.2, count), "f32", name)


def _width(x: Value, axis: int = -1) -> int:
    width = x.shape[axis]
    assert isinstance(width, int), "only the batch can be symbolic"
    return width
