"""Convolution, as cross-correlation, in any number of spatial dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Adjoints, Call, Dim, TensorType, Types, Value, dims, require
from workbench.ir.types import same_dim, same_dtype
from workbench.ops.linear import matrix_product
from workbench.ops.nn.window import (
    WindowAxis,
    WindowOp,
    columns,
    padding_options,
    per_axis,
    spatial_slice,
    spread,
)
from workbench.ops.operands import optional


class Convolution(WindowOp):
    """Data (N, C, space...) by filters (M, C / groups, kernel...), plus an optional bias (M).

    A data dilation d puts d - 1 zeros between the data's elements. Negative padding crops.
    """

    family = "convolution"
    compute_bound = True
    uniform_operands = True
    groups: int = 1
    data_dilations: tuple[int, ...] = ()

    def window(self, x: Sequence[Dim], filters: Sequence[Dim]) -> list[WindowAxis]:
        """From the operands' shapes. Each axis' `extent` includes the data dilation."""
        steps = per_axis(self.data_dilations, len(x) - 2, 1, "data_dilations")
        require(all(step > 0 for step in steps), "a data dilation is not positive")
        pairs = zip(x[2:], steps, strict=True)
        return self.slide([0 if n == 0 else (n - 1) * step + 1 for n, step in pairs], filters[2:])

    def infer(
        self, x: TensorType, filters: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        dtype = same_dtype(x, filters, bias or x)
        require(x.rank == filters.rank >= 3, "data and filters need the same rank, of 3 or more")
        features = filters.shape[0]
        divides = self.groups > 0 and (not isinstance(features, int) or features % self.groups == 0)
        require(divides, f"{features} filters do not make {self.groups} groups")
        same_dim(x.shape[1], filters.shape[1] * self.groups, "the channels of data and filters")
        if bias is not None:
            require(bias.rank == 1, "the bias must be a vector")
            same_dim(bias.shape[0], features, "the numbers of biases and filters")
        positions = (axis.positions for axis in self.window(x.shape, filters.shape))
        return TensorType(dtype, (x.shape[0], features, *positions))

    def evaluate(
        self, x: np.ndarray, filters: np.ndarray, bias: np.ndarray | None = None
    ) -> np.ndarray:
        window: list[Any] = self.window(x.shape, filters.shape)
        depth = math.prod(filters.shape[1:])
        grouped = filters.reshape(self.groups, len(filters) // self.groups, depth)
        result = np.empty((len(x), len(filters), *(axis.positions for axis in window)), x.dtype)
        for block, matrices in self.columns(x, window):
            result[block] = matrix_product(grouped, matrices).reshape(result[block].shape)
        return result if bias is None else result + bias.reshape(-1, *[1] * len(window))

    def columns(
        self, x: np.ndarray, window: Sequence[Any]
    ) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        """As `window.columns`, after the data dilation."""
        return columns(self.dilated(x, window), window, self.groups)

    def dilated(self, x: np.ndarray, window: Sequence[Any]) -> np.ndarray:
        if all(step == 1 for step in self.data_dilations):
            return x
        spaced = np.zeros((*x.shape[:2], *(axis.extent for axis in window)), x.dtype)
        spatial_slice(spaced, [slice(None, None, step) for step in self.data_dilations])[...] = x
        return spaced

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x, filters, *_ = call.inputs
        kernel = filters.type.with_shape(filters.shape[2:]).static_shape
        return (
            ops.ConvolutionBackpropData(self)(filters, dy, ops.shape_tensor(x.shape, x)),
            ops.ConvolutionBackpropFilters(self, kernel)(x, dy),
            ops.convolution_backprop_bias(dy),
        )

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 2 * outputs[0].size * dims.product(inputs[1].shape[1:])


def convolution(
    x: Value,
    filters: Any,
    bias: Any = None,
    strides: int | Sequence[int] = 1,
    padding: Any = 0,
    dilations: int | Sequence[int] = 1,
    groups: int = 1,
    data_dilations: int | Sequence[int] = (),
) -> Value:
    """`padding` is "same", an amount, one for each spatial axis, or (before, after) pairs."""
    rank = x.rank - 2
    op = Convolution(
        strides=spread(strides, rank),
        dilations=spread(dilations, rank),
        groups=groups,
        data_dilations=spread(data_dilations, rank),
        **padding_options(padding, rank),
    )
    return op(x, filters, *optional(bias))
