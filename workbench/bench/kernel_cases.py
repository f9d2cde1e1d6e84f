"""Small problems of seeded random shapes for every kind of tuned kernel, and a check of them.

The shapes are tiny, odd or whole multiples of 16, since a kernel goes wrong at its tiles' edges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.ir import DType, Graph, Parameter, TensorType, Value, evaluate_graph, scope
from workbench.numerics import KERNEL, Agreement, agreement


class _Free(int):
    """An extent that a model would leave symbolic, such as a batch size."""


class Sampler:
    """Draws the shapes and values of cases, and keeps the parameters of their common graph."""

    def __init__(self, seed: int, dtype: DType = DType.f32, is_symbolic: bool = False) -> None:
        self.dtype, self._is_symbolic = dtype, is_symbolic
        self.parameters: list[Value] = []
        self.arrays: list[np.ndarray] = []
        self._generator = np.random.default_rng(seed)

    def pick(self, *options: Any) -> Any:
        return options[self._generator.integers(len(options))]

    def extent(self, most: int) -> int:
        anything = int(self._generator.integers(1, most + 1))
        whole = anything - anything % 16 or anything
        return self.pick(min(self.pick(1, 2, 3), most), anything, anything | 1, whole)

    def free(self, most: int, least: int = 1) -> int:
        return _Free(self.extent(most) + least - 1)

    def data(self, *shape: int) -> Value:
        """An input of the graph."""
        dims = [f"n{n}" if self._is_symbolic and isinstance(n, _Free) else int(n) for n in shape]
        name = f"x{len(self.parameters)}"
        self.parameters.append(Parameter(TensorType.of(self.dtype, dims))(name=name))
        self.arrays.append(self.weights(*shape))
        return self.parameters[-1]

    def weights(self, *shape: int, depth: int = 1) -> np.ndarray:
        """A constant, scaled so that a sum of `depth` products is near 1."""
        return (self._generator.standard_normal(shape) / math.sqrt(depth)).astype(self.dtype.numpy)

    def finished(self, y: Value, bias_shape: Sequence[int]) -> Value:
        """`y`, or `y` with a tail of elementwise ops for the kernel to fuse."""
        return self.pick(y, ops.maximum(y + self.weights(*bias_shape), -0.5))


def _convolved(
    draw: Sampler, groups: int, channels: int, features: int, taps: Sequence[int], **window: Any
) -> Value:
    """`channels` and `features` are those of one group."""
    rank, step = len(taps), window.get("dilations", 1)
    space = [draw.free((40, 18, 5)[rank - 1], least=(n - 1) * step + 1) for n in taps]
    x = draw.data(draw.free(2), groups * channels, *space)
    filters = draw.weights(groups * features, channels, *taps, depth=channels * math.prod(taps))
    bias = draw.pick(None, draw.weights(groups * features))
    y = ops.convolution(x, filters, bias, groups=groups, **window)
    return draw.finished(y, (groups * features, *[1] * rank))


def _window(draw: Sampler, rank: int) -> dict[str, Any]:
    uneven = [(draw.pick(0, 1, 2), draw.pick(0, 1, 2)) for _ in range(rank)]
    return {
        "taps": [draw.pick(2, 3, 3, 5 if rank < 3 else 1) for _ in range(rank)],
        "strides": draw.pick(1, 1, 2, 3),
        "dilations": draw.pick(1, 1, 2),
        "padding": draw.pick(0, "same", uneven),
    }


def convolution(draw: Sampler) -> Value:
    window = _window(draw, draw.pick(1, 2, 2, 2, 3))
    return _convolved(draw, 1, draw.pick(16, 4 + draw.extent(40)), draw.extent(70), **window)


def grouped_convolution(draw: Sampler) -> Value:
    channels, features = draw.pick(16, 2 + draw.extent(20)), draw.pick(16, 7 + draw.extent(20))
    return _convolved(draw, draw.pick(2, 3), channels, features, **_window(draw, 2))


def first_layer(draw: Sampler) -> Value:
    usual = {"taps": (7, 7), "strides": 2, "padding": 3}
    window = draw.pick(usual, {"taps": (4, 4), "strides": 4}, _window(draw, 2))
    return _convolved(draw, 1, draw.pick(2, 3, 3, 4), draw.extent(40), **window)


def pointwise_convolution(draw: Sampler) -> Value:
    channels, features = draw.pick(64, 4 + draw.extent(300)), 8 + draw.extent(70)
    return _convolved(draw, draw.pick(1, 1, 2), channels, features, [1] * draw.pick(1, 2, 2))


def depthwise_convolution(draw: Sampler) -> Value:
    channels, features = draw.pick((1, 1), (1, 1), (1, 2), (3, 2))
    window = _window(draw, draw.pick(1, 2, 2))
    return _convolved(draw, 4 + draw.extent(40), channels, features, **window)


def pooling(draw: Sampler) -> Value:
    """Behind a convolution, as in a network, so that it reads whatever layout that writes."""
    rank, taps = draw.pick(1, 2, 2), draw.pick(2, 3)
    x = draw.data(draw.free(2), 3, *(draw.free(20, least=taps) for _ in range(rank)))
    x = ops.convolution(x, draw.weights(draw.extent(40), 3, *[1] * rank, depth=3))
    window = taps, draw.pick(1, 2), draw.pick(0, 1), draw.pick(False, True)
    return draw.pick(ops.max_pool(x, *window), ops.avg_pool(x, *window, draw.pick(False, True)))


def matrix_product(draw: Sampler) -> Value:
    rows, depth, columns = draw.free(70, least=5), draw.extent(300), draw.extent(90)
    a = draw.data(*draw.pick((), (draw.free(3),)), rows, depth)
    return draw.finished(a @ draw.weights(depth, columns, depth=depth), (columns,))


def batched_product(draw: Sampler) -> Value:
    """Neither operand is constant, and either may be transposed or broadcast."""
    rows, depth, columns = draw.free(40, least=5), draw.free(70), draw.free(40)
    flips = draw.pick(False, False, True), draw.pick(False, False, True)
    batches = draw.pick(((3,), (3,)), ((2, 1), (3,)), ((), (2,)))
    a = draw.data(*batches[0], *((depth, rows) if flips[0] else (rows, depth)))
    b = draw.data(*batches[1], *((columns, depth) if flips[1] else (depth, columns)))
    return ops.MatMul(*flips)(a, b)


def fully_connected(draw: Sampler) -> Value:
    depth, columns = draw.extent(700), draw.extent(100)
    a = draw.data(*draw.pick((), (1,), (3,), (2, 2)), depth)
    is_constant = draw.pick(True, True, False)
    b = draw.weights(depth, columns, depth=depth) if is_constant else draw.data(depth, columns)
    return draw.finished(a @ b, (columns,))


def softmax(draw: Sampler) -> Value:
    x = draw.data(draw.free(5), draw.extent(20), draw.free(draw.pick(40, 3000)))
    return draw.pick(ops.softmax, ops.log_softmax)(x, draw.pick(-1, -1, 1, (1, 2)))


def normalization(draw: Sampler) -> Value:
    shape = draw.pick((draw.extent(900),), (draw.extent(5000),), (3, draw.extent(50)))
    x, scale, axis = draw.data(draw.free(9), *shape), draw.weights(*shape), -len(shape)
    bias = draw.pick(None, draw.weights(*shape))
    return draw.pick(ops.layer_norm(x, scale, bias, axis), ops.rms_norm(x, scale, axis))


def channel_normalization(draw: Sampler) -> Value:
    groups, members = draw.pick(1, 2, 5), draw.extent(8)
    x = draw.data(draw.free(2), groups * members, draw.free(12, least=2), 2 + draw.extent(12))
    factors = draw.weights(groups * members), draw.weights(groups * members)
    return draw.pick(ops.GroupNorm(groups), ops.InstanceNorm())(x, *factors)


def reduction(draw: Sampler) -> Value:
    fold = draw.pick(ops.sum, ops.mean, ops.max, ops.min, ops.product)
    longest = 4 if fold is ops.product else draw.pick(30, 4000)
    x = draw.data(draw.free(3), draw.extent(4 if fold is ops.product else 20), draw.extent(longest))
    # Away from zero, or a sum could cancel to where only its rounding is left.
    x = ops.abs(x) / 4 if fold in (ops.sum, ops.mean) else x
    return fold(x, draw.pick(2, 1, (0, 2), None), draw.pick(False, True))


def transposition(draw: Sampler) -> Value:
    x = draw.data(draw.free(2), 1 + draw.extent(50), draw.free(9), 1 + draw.extent(40))
    return x.transpose(draw.pick((0, 2, 3, 1), (0, 3, 1, 2), (3, 0, 2, 1)))


def attention(draw: Sampler) -> Value:
    batch, heads, queries, keys = draw.free(2), draw.pick(1, 3), draw.free(40), draw.free(150)
    depth, columns = draw.pick((32, 32), (64, 64), (draw.extent(40), draw.extent(40)))
    shapes = (queries, depth), (keys, depth), (keys, columns)
    q, k, v = (draw.data(batch, rows, heads, n).transpose(0, 2, 1, 3) for rows, n in shapes)
    mask = draw.pick(None, (batch, 1, 1, keys), (queries, keys))
    return ops.attention(q, k, v, mask and draw.data(*mask))


def search(draw: Sampler) -> Value:
    x = draw.data(draw.free(3), draw.extent(20), draw.free(draw.pick(40, 3000)))
    op = draw.pick(ops.ArgMax, ops.ArgMin)(draw.pick(2, 2, 1), last=draw.pick(False, True))
    return op(ops.floor(x * 2))  # so that there are ties


def ranking(draw: Sampler) -> Value:
    x = draw.data(draw.free(3), draw.free(3000, least=128))
    outputs = ops.top_k(x, draw.extent(127), axis=1, largest=draw.pick(False, True))
    return outputs[draw.pick(0, 1)]


def running_sum(draw: Sampler) -> Value:
    x = ops.abs(draw.data(draw.free(3), draw.extent(20), draw.free(draw.pick(40, 3000))))
    return ops.CumSum(draw.pick(2, 2, 1), draw.pick(False, True), draw.pick(False, True))(x)


def scatter(draw: Sampler) -> Value:
    rows, columns, count = draw.extent(50), draw.extent(20), 31 + draw.extent(70)
    x, updates = draw.data(rows, columns), draw.data(count, columns)
    places = np.array([draw.extent(2 * rows) % rows for _ in range(count * columns)])
    places = places.reshape(count, columns)
    return draw.pick(
        ops.scatter_elements(x, places, updates), ops.scatter_nd(x, places[:, :1], updates)
    )


def long_ranking(draw: Sampler) -> Value:
    x = ops.convert(draw.data(draw.free(2), draw.free(900, least=4097)) * 64, DType.i32)
    return ops.top_k(x, draw.extent(40), axis=1, largest=draw.pick(False, True))[1]


def long_running_sum(draw: Sampler) -> Value:
    x = ops.convert(draw.data(draw.free(2), draw.free(900, least=4097)) * 64, DType.i32)
    return ops.CumSum(1, draw.pick(False, True), draw.pick(False, True))(x)


def long_scatter(draw: Sampler) -> Value:
    rows, columns, count = draw.extent(12), draw.extent(3), 4096 + draw.extent(900)
    places = np.arange(count)[:, None] ** 2 % rows
    updates, reduction = ops.abs(draw.data(count, columns)), draw.pick("add", "add", "max")
    return ops.scatter_nd(draw.data(rows, columns), places, updates, reduction)


def gathering(draw: Sampler) -> Value:
    rows, columns = 1 + draw.extent(30), draw.extent(40)
    x, places = draw.data(rows, columns), np.arange(7 * columns).reshape(7, columns) ** 2 % rows
    picked = ops.gather(x, places[:, 0]), ops.gather_nd(x, places[:, -1:])
    return picked[0] * picked[1] + ops.gather_elements(x, places)


def joining(draw: Sampler) -> Value:
    x = draw.data(draw.free(5), 2 + draw.extent(20))
    return ops.tile(ops.concat([x, ops.pad(x, (0, 2), (0, 1))], 1), (2, 3))


def determinant(draw: Sampler) -> Value:
    diagonal = 8 * np.eye(4, dtype=draw.dtype.numpy)  # far from singular
    return ops.Determinant()(draw.data(draw.free(9), 4, 4) + diagonal)


Kind = Callable[[Sampler], Value]

KINDS: tuple[Kind, ...] = (
    convolution,
    grouped_convolution,
    first_layer,
    pointwise_convolution,
    depthwise_convolution,
    pooling,
    matrix_product,
    batched_product,
    fully_connected,
    softmax,
    normalization,
    channel_normalization,
    reduction,
    attention,
    transposition,
    search,
    ranking,
    running_sum,
    scatter,
    long_ranking,
    long_running_sum,
    long_scatter,
)


PORTABLE_KINDS: tuple[Kind, ...] = (gathering, joining, determinant)
"""Ops that every family leaves to the portable kernels."""


class Cases(NamedTuple):
    """One graph with an output for each case, so that all their kernels are built together."""

    graph: Graph
    inputs: list[np.ndarray]

    @staticmethod
    def draw(kinds: Iterable[Kind], sampler: Sampler) -> Cases:
        outputs = {}
        for number, kind in enumerate(kinds):
            with scope(name := f"{kind.__name__}_{number}"):
                outputs[name] = kind(sampler)
        return Cases(Graph(sampler.parameters, outputs), sampler.arrays)

    def kernels_of(self, case: str, kernels: Iterable[Kernel]) -> list[Kernel]:
        """Those of an executable's kernels that work on this case."""
        return [kernel for kernel in kernels if kernel.node.scope == case]

    def agreements(self, outputs: Sequence[np.ndarray]) -> dict[str, Agreement]:
        """The verdict on each of `outputs`, by the name of its case."""
        expected = evaluate_graph(self.graph, self.inputs)
        rows = zip(self.graph.results, outputs, expected, strict=True)
        return {node.name: agreement([got], [wanted], KERNEL) for node, got, wanted in rows}
