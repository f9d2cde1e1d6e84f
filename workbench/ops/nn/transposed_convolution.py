"""The transposed convolution of decoders: the gradient of a convolution, used as a layer."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from workbench.ir import Dim, FusedOp, Types, Value, dims, require
from workbench.ops.nn.convolution_backprop import ConvolutionBackpropData
from workbench.ops.nn.convolutions import Convolution
from workbench.ops.nn.window import padding_options, per_axis, spread
from workbench.ops.operands import along_channels, optional
from workbench.ops.shapes import shape_tensor


class ConvolutionTranspose(FusedOp):
    """Each element of the data (N, C, space...) adds a scaled filter (C, M / groups, kernel...)
    to the output, `strides` apart; then the optional bias (M) is added.

    The pads are cut from the result, so negative ones extend it, as `output_padding` does.
    """

    family = "convolution"
    compute_bound = True
    uniform_operands = True
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads_before: tuple[int, ...] = ()
    pads_after: tuple[int, ...] = ()
    output_padding: tuple[int, ...] = ()
    groups: int = 1

    def decompose(self, x: Value, filters: Value, bias: Value | None = None) -> Value:
        require(x.rank == filters.rank >= 3, "data and filters need the same rank, of 3 or more")
        rank = x.rank - 2
        strides = per_axis(self.strides, rank, 1, "strides")
        dilations = per_axis(self.dilations, rank, 1, "dilations")
        before = per_axis(self.pads_before, rank, 0, "pads_before")
        cut = per_axis(self.pads_after, rank, 0, "pads_after")
        added = per_axis(self.output_padding, rank, 0, "output_padding")
        after = tuple(map(operator.sub, cut, added))
        space = [
            (x.shape[2 + i] - 1) * strides[i]
            + (filters.shape[2 + i] - 1) * dilations[i]
            + (1 - before[i] - after[i])
            for i in range(rank)
        ]
        shape = shape_tensor((x.shape[0], filters.shape[1] * self.groups, *space), x, filters)
        forward = Convolution(
            self.strides, self.dilations, self.pads_before, after, "", self.groups
        )
        result = ConvolutionBackpropData(forward)(filters, x, shape)
        return result if bias is None else result + along_channels(bias, x.rank)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 2 * inputs[0].size * dims.product(inputs[1].shape[1:])


def convolution_transpose(
    x: Value,
    filters: Any,
    bias: Any = None,
    strides: int | Sequence[int] = 1,
    padding: Any = 0,
    output_padding: int | Sequence[int] = 0,
    dilations: int | Sequence[int] = 1,
    groups: int = 1,
) -> Value:
    """`padding` is an amount, one for each spatial axis, or (before, after) pairs."""
    require(not isinstance(padding, str), "a transposed convolution takes its padding as numbers")
    rank = x.rank - 2
    op = ConvolutionTranspose(
        strides=spread(strides, rank),
        dilations=spread(dilations, rank),
        output_padding=spread(output_padding, rank),
        groups=groups,
        **padding_options(padding, rank),
    )
    return op(x, filters, *optional(bias))
