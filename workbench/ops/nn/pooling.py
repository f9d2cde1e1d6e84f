"""Pooling in any number of spatial dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Adjoints, Call, Dim, TensorType, Types, Value, require
from workbench.ops.movement import padded
from workbench.ops.nn.window import WindowAxis, WindowOp, padding_options, spread, taps
from workbench.ops.reduction import extremes


class Pool(WindowOp, abstract=True):
    """With `ceil_mode`, a last window may overhang the padded data."""

    family = "pooling"
    kernel: tuple[int, ...] = ()
    ceil_mode: bool = False

    def window(self, x: Sequence[Dim]) -> list[WindowAxis]:
        return self.slide(x[2:], self.kernel, self.ceil_mode)

    def reachable_window(self, x: Sequence[int]) -> list[Any]:
        """Less the taps that meet only overhang: a global pool may state a huge kernel."""
        window: list[Any] = self.window(x)
        most = (max(1, -(-(a.extent + a.before + a.after) // a.dilation)) for a in window)
        return [a._replace(kernel=min(a.kernel, n)) for a, n in zip(window, most, strict=True)]

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank >= 3, "the data needs a batch, a channel and a spatial axis")
        require(
            not self.ceil_mode or min(self.pads_after, default=0) >= 0,
            "with `ceil_mode`, a last window would overhang into what `pads_after` crops",
        )
        return x.with_shape((*x.shape[:2], *(axis.positions for axis in self.window(x.shape))))

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return outputs[0].size * math.prod(self.kernel)


class MaxPool(Pool):
    """The greatest element of each window. Padding never wins."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return reduce(np.maximum, taps(x, self.reachable_window(x.shape), extremes(x)[0]))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (ops.MaxPoolBackprop(self)(call.inputs[0], dy),)


class AvgPool(Pool):
    """The mean of each window. Padding counts in the divisor if `count_padding`; overhang never."""

    count_padding: bool = False

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        window = self.reachable_window(x.shape)
        return _window_sums(x, window) / self.divisors(window)

    def divisors(self, window: Sequence[Any]) -> np.ndarray:
        """How many elements count in the window at each position."""
        data = np.ones([axis.extent for axis in window])
        counted = padded(data, [(a.before, a.after) for a in window], self.count_padding)
        whole = [a._replace(extent=n, before=0) for a, n in zip(window, counted.shape, strict=True)]
        return _window_sums(counted, whole)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (ops.AvgPoolBackprop(self)(dy, ops.shape_tensor(x.shape, x)),)


def _window_sums(x: np.ndarray, window: Sequence[Any]) -> np.ndarray:
    """In f64, so that a large window loses no small terms, and along one axis at a time."""
    for index, axis in enumerate(window, start=x.ndim - len(window)):
        lines = np.moveaxis(x, index, -1)
        sums = np.zeros_like(lines, np.float64, shape=(*lines.shape[:-1], axis.positions))
        for tap in taps(lines, [axis], 0):
            sums += tap
        x = np.moveaxis(sums, -1, index)
    return x


def _options(x: Value, kernel: Any, strides: Any, padding: Any) -> dict[str, Any]:
    rank = x.rank - 2
    return {
        "kernel": spread(kernel, rank),
        "strides": spread(kernel if strides is None else strides, rank),
        **padding_options(padding, rank),
    }


def max_pool(
    x: Value,
    kernel: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
) -> Value:
    """`strides` defaults to the kernel's size. `padding` is as for `convolution`."""
    return MaxPool(ceil_mode=ceil_mode, **_options(x, kernel, strides, padding))(x)


def avg_pool(
    x: Value,
    kernel: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Value:
    """`strides` defaults to the kernel's size. `padding` is as for `convolution`."""
    options = _options(x, kernel, strides, padding)
    return AvgPool(ceil_mode=ceil_mode, count_padding=count_padding, **options)(x)
