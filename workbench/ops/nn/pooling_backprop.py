"""The gradients of pooling.

A pool is one pool along each axis in turn, so its gradient is too. Each element gathers from the
windows that cover it: nothing is scattered, so no device needs atomics and sums have one order.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.ir import Dim, FusedOp, TensorType, Types, Value, dims
from workbench.ops.indexing import Gather
from workbench.ops.logic import convert, equal, select, widened
from workbench.ops.nn.convolution_backprop import require_delta, stand_in
from workbench.ops.nn.pooling import AvgPool, MaxPool, avg_pool, max_pool
from workbench.ops.nn.window import WindowAxis, taps
from workbench.ops.operands import as_value, counting, number, padded_axes
from workbench.ops.reduction import ArgMax, Max, Sum, extremes
from workbench.ops.shapes import as_shape, known_or_new


class MaxPoolBackprop(FusedOp):
    """The gradient of `forward`: each delta goes to the first greatest element of its window."""

    family = "pooling"
    uniform_operands = True
    forward: MaxPool

    def infer(self, x: TensorType, delta: TensorType) -> TensorType:
        require_delta(delta, self.forward.infer(x))
        return x.plain()

    def evaluate(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        window, volume = self.forward.reachable_window(x.shape), math.prod(x.shape[2:])
        places = taps(np.arange(volume).reshape(x.shape[2:]), window, -1)
        best, winners = np.zeros(delta.shape, x.dtype), np.full(delta.shape, -1)
        for seen, place in zip(taps(x, window, 0), places, strict=True):
            is_better = ~(seen <= best) & (best == best)  # NaN beats every number
            wins = (place >= 0) & (is_better | (winners < 0))
            np.copyto(best, seen, where=wins)
            np.copyto(winners, place, where=wins)
        planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(window))
        result = np.zeros(x.size, np.float64 if x.dtype.kind == "f" else x.dtype)
        np.add.at(result, (planes * volume + winners)[winners >= 0], delta[winners >= 0])
        return result.reshape(x.shape)

    def decompose(self, x: Value, delta: Value) -> Value:
        window = dict(enumerate(self.forward.window(x.shape), start=2))
        lowest = extremes(np.empty(0, x.dtype.widened.numpy))[0]
        # The last axis pools first, so that among equals the first in row-major order wins.
        winners, pooled = {}, widened(x)
        for index, axis in reversed(window.items()):
            end = (axis.positions - 1) * axis.stride + axis.span - axis.extent - axis.before
            data = padded_axes(pooled, {index: (axis.before, dims.maximum(end, 0))}, x, fill=lowest)
            seen = Gather(index)(data, _taps(axis, x))
            winners[index] = _winning_places(ArgMax(index + 1)(seen), index, axis, x)
            pooled = Max((index + 1,))(seen)
        result = widened(delta)
        for index, axis in window.items():
            own = _along(counting(axis.extent, x), index, x.rank + 1)
            won = equal(_from_covering(winners[index], index, axis, x), own)
            result = Sum((index + 1,))(select(won, _from_covering(result, index, axis, x), 0))
        return convert(result, x.dtype)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.forward.flops(outputs, inputs[1:])


class AvgPoolBackprop(FusedOp):
    """The gradient of `forward`, from delta and the data's shape."""

    family = "pooling"
    shape_operands = (1,)
    forward: AvgPool

    def infer(self, delta: TensorType, shape: TensorType) -> TensorType:
        data = delta.with_shape(known_or_new(shape.entries))
        require_delta(delta, self.forward.infer(data))
        return data

    def evaluate(self, delta: np.ndarray, shape: np.ndarray) -> np.ndarray:
        data = tuple(shape.tolist())
        window = self.forward.reachable_window(data)
        # Integers are shared out in whole numbers, rounded toward zero.
        shares = delta / self.forward.divisors(window)
        shares = shares if delta.dtype.kind == "f" else np.trunc(shares)
        for index, axis in enumerate(window, start=2):
            lines = np.moveaxis(shares, index, -1)
            sums = np.zeros((*lines.shape[:-1], axis.extent))
            for places in taps(np.arange(axis.extent), [axis], -1):
                sums[..., places[places >= 0]] += lines[..., places >= 0]
            shares = np.moveaxis(sums, -1, index)
        return shares

    def decompose(self, delta: Value, shape: Value) -> Value:
        data = stand_in(delta, shape)
        window = dict(enumerate(self.forward.window(data.shape), start=2))
        result = widened(delta)
        counts: Any = 1
        for index, axis in window.items():
            counts = counts * _along(self._counts(axis, data), index, data.rank)
        result = result / convert(as_value(counts), result.dtype)
        for index, axis in window.items():
            result = Sum((index + 1,))(_from_covering(result, index, axis, data))
        return convert(result, delta.dtype)

    def _counts(self, axis: WindowAxis, data: Value) -> Any:
        """How many elements each window divides by."""
        first, end = axis.before, axis.before + axis.extent
        if self.forward.count_padding:
            first, end = 0, end + axis.after
        places = _taps(axis, data)
        is_counted = (places >= number(first, data)) & (places < number(end, data))
        return is_counted.astype(np.int64).sum(1)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.forward.flops(outputs, inputs)


def _along(vector: Any, index: int, rank: int) -> Any:
    return vector[(..., *[None] * (rank - 1 - index))]


def _taps(axis: WindowAxis, like: Value) -> Any:
    """(positions, kernel): the places in the padded data that each window reads."""
    starts = counting(axis.positions, like)[:, None] * axis.stride
    return starts + counting(axis.kernel) * axis.dilation


def _winning_places(tap: Value, index: int, axis: WindowAxis, like: Value) -> Value:
    starts = counting(axis.positions, like) * axis.stride - number(axis.before, like)
    places = tap * axis.dilation + _along(starts, index, tap.rank)
    # Padding comes first only by a tie, and then the window's first real element wins instead.
    return select(places < 0, places % axis.dilation, places)


def _from_covering(pooled: Value, index: int, axis: WindowAxis, like: Value) -> Value:
    """Axis `index` becomes (extent, windows): what the windows over each element hold, or 0."""
    places = counting(axis.extent, like)[:, None] + number(axis.before, like)
    count, most = number(axis.positions, like), dims.ceil_divide(axis.span, axis.stride)
    # A global pool has one window, which would otherwise be looked for `most` times.
    windows = places * 0 if axis.positions == 1 else places // axis.stride - counting(most)
    offsets = places - windows * axis.stride
    inside = (offsets >= 0) & (offsets < axis.span) & (offsets % axis.dilation < 1)
    covers = (inside & (windows >= 0) & (windows < count)).astype(np.int64)
    return Gather(index)(padded_axes(pooled, {index: (1, 0)}), covers * (windows + 1))


def max_pool_backprop(x: Value, delta: Any, kernel: Any, **window: Any) -> Value:
    """`kernel` and `window` are the options of `max_pool`."""
    forward: Any = max_pool(x, kernel, **window).op
    return MaxPoolBackprop(forward)(x, delta)


def avg_pool_backprop(delta: Value, shape: Any, kernel: Any, **window: Any) -> Value:
    """The gradient for data of `shape`. `kernel` and `window` are the options of `avg_pool`."""
    shape = as_shape(shape, delta)
    forward: Any = avg_pool(stand_in(delta, shape), kernel, **window).op
    return AvgPoolBackprop(forward)(delta, shape)
