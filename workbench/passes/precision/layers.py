"""The layers whose weights can be quantized, each seen as rows of data times one matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from workbench import ops
from workbench.ir import DType, Graph, InputError, Ref, Value
from workbench.passes.facts import only_user, same_shape

_SMALLEST_TABLE = 4096  # elements. A smaller table saves nothing, and may hold exact numbers.
_LEAST_MASK = 1e20  # Such a term is no bias: counted in steps of the data, it could overflow f32.


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """A convolution, a product or an embedding, in f32, with constant weights.

    `x` is its data, or an embedding's indices. `axis` is the axis of `weights` that has the output
    channels, or an embedding's entries.
    """

    y: Value
    x: Value
    weights: Value
    axis: int

    @property
    def id(self) -> int:
        return self.y.node.id

    @property
    def is_convolution(self) -> bool:
        return isinstance(self.y.op, ops.Convolution)

    @property
    def is_embedding(self) -> bool:
        return isinstance(self.y.op, ops.Gather)

    @property
    def groups(self) -> int:
        return self.y.op.attributes.get("groups", 1)

    @property
    def channels(self) -> int:
        return self.weights.type.static_shape[self.axis]

    @property
    def depth(self) -> int:
        """How many weights each output channel has."""
        return math.prod(self.weights.type.static_shape) // self.channels

    @property
    def taps(self) -> int:
        """How many of those read one input channel."""
        return math.prod(self.weights.type.static_shape[2:])

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels > 1 and self.depth == self.taps

    @property
    def is_transposed(self) -> bool:
        """Whether it is a product that sums over the last axis but one of its data."""
        return self.y.op.attributes.get("transpose_a", False)

    def matrix(self) -> np.ndarray:
        """The weights as [depth, channels]."""
        data = self.weights.array
        if not np.isfinite([data.min(), data.max()]).all():
            raise InputError(
                f"The weights {self.weights} hold NaN or infinity, so cannot be quantized."
            )
        return data if self.axis else data.reshape(self.channels, -1).T

    def by_weight(self, factors: np.ndarray) -> np.ndarray:
        """A number for each input channel, spread to broadcast against `matrix`."""
        by_group = np.repeat(factors.reshape(self.groups, -1), self.taps, 1).T
        return by_group if self.groups == 1 else by_group.repeat(self.channels // self.groups, 1)

    @property
    def adder(self) -> Value | None:
        """The Add that gives a MatMul its bias."""
        user = only_user(self.y) if isinstance(self.y.op, ops.MatMul) else None
        if user is None or not isinstance(user.op, ops.Add) or not same_shape(user, self.y):
            return None
        return user if any(map(self._is_bias, user.inputs)) else None

    @property
    def bias(self) -> Value | None:
        """The constant that is added to each output channel as it is, if there is one."""
        op = self.y.op
        if isinstance(op, ops.Gemm) and (op.alpha != 1 or op.beta != 1):
            return None
        terms = self.y.inputs[2:] if (adder := self.adder) is None else adder.inputs
        return next(filter(self._is_bias, terms), None)

    def _is_bias(self, x: Value) -> bool:
        fits = x.is_constant and x.shape in ((self.channels,), (1, self.channels))
        return fits and bool((np.abs(x.array) < _LEAST_MASK).all())


def as_weighted_layer(y: Value) -> WeightedLayer | None:
    op = y.op
    if not isinstance(op, ops.Convolution | ops.MatMul | ops.Gemm | ops.Gather):
        return None
    x, weights = y.inputs[1::-1] if isinstance(op, ops.Gather) else y.inputs[:2]
    axis = int(isinstance(op, ops.MatMul | ops.Gemm) and not op.transpose_b)
    if weights.op == ops.Transpose((1, 0)):  # as of weights that are tied to others
        weights, axis = weights.inputs[0], 1 - axis
    if y.dtype is not DType.f32 or not weights.is_constant or weights.type.size == 0:
        return None
    if isinstance(x.op, ops.Dequantize) or not (
        isinstance(op, ops.Convolution) or weights.rank == 2
    ):
        return None
    if isinstance(op, ops.Gather):
        is_large = math.prod(weights.type.static_shape) >= _SMALLEST_TABLE
        if op.axis % 2 or not is_large or x.type.dims is None:
            return None
        if not np.isfinite([weights.array.min(), weights.array.max()]).all():  # a table of masks
            return None
    return WeightedLayer(y, x, weights, axis)


def weighted_layers(graph: Graph) -> list[WeightedLayer]:
    """In the order in which they run."""
    values = (graph.value(Ref(node.id)) for node in graph.order if node.types)
    return [layer for y in values if (layer := as_weighted_layer(y))]


def sharing_weights(layers: list[WeightedLayer]) -> list[list[WeightedLayer]]:
    """The layers by their weights, which are to be rounded and stored once."""
    found: dict[tuple[Ref, int], list[WeightedLayer]] = {}
    for layer in layers:
        found.setdefault((layer.weights.ref, layer.axis), []).append(layer)
    return list(found.values())
