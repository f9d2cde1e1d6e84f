"""The gradients of a convolution. Both decompose into the forms that tuned kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.ir import Dim, FusedOp, TensorType, Types, Value, constant, dims, require
from workbench.ir.types import same_dtype
from workbench.ops.convolutions import Convolution, convolution
from workbench.ops.indexing import Gather
from workbench.ops.linear import MatMul
from workbench.ops.movement import reverse
from workbench.ops.operands import (
    as_value,
    counting,
    dilated,
    number,
    padded_axes,
    permuted,
    reshaped,
)
from workbench.ops.reduction import Sum
from workbench.ops.shapes import Broadcast, as_shape, known_or_new
from workbench.ops.window import WindowAxis


def require_delta(delta: TensorType, forward: TensorType) -> None:
    require(delta.is_compatible(forward), f"the forward op gives {forward}, but delta is {delta}")


def stand_in(delta: Value, shape: Value) -> Value:
    """A tensor with the forward data's type, for reading its extents. No memory holds it."""
    return Broadcast()(constant(0, delta.dtype), shape)


class _Phases(NamedTuple):
    """One axis of a strided gradient, seen as `count` interleaved gradients of stride one."""

    count: int  # type: ignore[assignment]
    taps: int
    dilation: int
    skipped: tuple[int, int]  # how much of the forward padding is never computed

    @staticmethod
    def of(axis: Any) -> _Phases:
        if axis.stride > 1:
            return _Phases(min(axis.span, axis.stride), -(-axis.span // axis.stride), 1, (0, 0))
        before, after = (min(max(side, 0), axis.span - 1) for side in (axis.before, axis.after))
        return _Phases(1, axis.kernel, axis.dilation, (before, after))

    def padding(self, side: int) -> int:
        return (self.taps - 1) * self.dilation - self.skipped[side]


class ConvolutionBackpropData(FusedOp):
    """The gradient of `forward` for its data, from the filters, delta and the data's shape."""

    family = "convolution"
    shape_operands = (2,)
    forward: Convolution

    def infer(self, filters: TensorType, delta: TensorType, shape: TensorType) -> TensorType:
        data = TensorType(same_dtype(filters, delta), known_or_new(shape.entries))
        require_delta(delta, self.forward.infer(data, filters))
        require(not dims.symbols_of(filters.shape[2:]), "the filters need a fixed size")
        return data

    def decompose(self, filters: Value, delta: Value, shape: Value) -> Value:
        # Spreading delta out by the strides would mostly multiply zeros. Instead, one dense
        # convolution gives each phase of the strides channels of its own, which then interleave.
        data = stand_in(delta, shape)
        window = self.forward.window(data.shape, filters.shape)
        phases = [_Phases.of(axis) for axis in window]
        dense = Convolution(
            dilations=tuple(phase.dilation for phase in phases),
            pads_before=tuple(phase.padding(0) for phase in phases),
            pads_after=tuple(phase.padding(1) for phase in phases),
            groups=self.forward.groups,
        )(delta, self._phase_filters(filters, window, phases))
        whole = _interleaved(dense, filters.shape[1] * self.forward.groups, window, phases)
        sides = {}
        for index, (axis, phase) in enumerate(zip(window, phases, strict=True), start=2):
            before = phase.skipped[0] - axis.before
            sides[index] = before, axis.extent - before - whole.shape[index]
        result = padded_axes(whole, sides, data)
        if any(step > 1 for step in self.forward.data_dilations):
            return result[(..., *(slice(None, None, n) for n in self.forward.data_dilations))]
        return result

    def _phase_filters(
        self, filters: Value, window: Sequence[WindowAxis], phases: Sequence[_Phases]
    ) -> Value:
        """(M, C / groups, kernel...) as (C * phases, M / groups, taps...), taps reversed."""
        for index, (axis, phase) in enumerate(zip(window, phases, strict=True), start=2):
            filters = dilated(filters, index, axis.dilation // phase.dilation)
            missing = phase.taps * phase.count - filters.shape[index]
            filters = padded_axes(filters, {index: (0, missing)})
        groups, (features, channels) = self.forward.groups, filters.shape[:2]
        pairs = [extent for phase in phases for extent in (phase.taps, phase.count)]
        cut = reshaped(filters, (groups, features // groups, channels, *pairs))
        moved = permuted(cut, (0, 2, *range(4, cut.rank, 2), 1, *range(3, cut.rank, 2)))
        outputs = groups * channels * math.prod(pairs[1::2])
        joined = reshaped(moved, (outputs, features // groups, *pairs[::2]))
        long = [index for index, taps in enumerate(pairs[::2], start=2) if taps > 1]
        return reverse(joined, long) if long else joined

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.forward.flops([outputs[0], inputs[0]], [inputs[1]])


def _interleaved(
    dense: Value, channels: Dim, window: Sequence[WindowAxis], phases: Sequence[_Phases]
) -> Value:
    """(N, C * phases, space...) as (N, C, space * strides...)."""
    if all(axis.stride == 1 for axis in window):
        return dense
    rank, batch, space = len(window), dense.shape[0], dense.shape[2:]
    cut = reshaped(dense, (batch, channels, *(phase.count for phase in phases), *space))
    woven = permuted(cut, (0, 1, *(axis for i in range(rank) for axis in (2 + rank + i, 2 + i))))
    unreached = {3 + 2 * i: (0, window[i].stride - phases[i].count) for i in range(rank)}
    extents = (extent * axis.stride for extent, axis in zip(space, window, strict=True))
    return reshaped(padded_axes(woven, unreached), (batch, channels, *extents))


class ConvolutionBackpropFilters(FusedOp):
    """The gradient of `forward` for its filters of size `kernel`, from the data and delta."""

    family = "convolution"
    uniform_operands = True
    forward: Convolution
    kernel: tuple[int, ...]

    def infer(self, x: TensorType, delta: TensorType) -> TensorType:
        require(x.rank == delta.rank >= 3, "data and delta need the same rank, of 3 or more")
        require(self.forward.groups > 0, "the number of groups is not positive")
        shape = (delta.shape[1], x.shape[1] // self.forward.groups, *self.kernel)
        filters = TensorType(same_dtype(x, delta), shape)
        require_delta(delta, self.forward.infer(x, filters))
        return filters

    def decompose(self, x: Value, delta: Value) -> Value:
        # One matrix product for each group, whose depth is every position of every item.
        groups, features = self.forward.groups, delta.shape[1]
        channels, taps = x.shape[1] // groups, math.prod(self.kernel)
        shape = (features, channels, *self.kernel)
        window = self.forward.window(x.shape, shape)
        depth = x.shape[0] * dims.product(axis.positions for axis in window)
        for index, step in enumerate(self.forward.data_dilations, start=2):
            x = dilated(x, index, step)
        patches, deltas = _patches(x, window), _channels_last(delta)
        if groups == 1:
            patches = reshaped(patches, (depth, taps * channels), x)
            deltas = reshaped(deltas, (depth, features), x)
        else:
            patches = permuted(reshaped(patches, (depth, taps, groups, channels), x), (2, 0, 1, 3))
            patches = reshaped(patches, (groups, depth, taps * channels))
            deltas = permuted(reshaped(deltas, (depth, groups, features // groups), x), (1, 0, 2))
        product = MatMul(transpose_a=True)(deltas, patches)
        return reshaped(permuted(reshaped(product, (features, taps, channels)), (0, 2, 1)), shape)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.forward.flops([inputs[0], outputs[0]], [inputs[1]])


def _channels_last(x: Value) -> Value:
    return permuted(x, (0, *range(2, x.rank), 1))


def _patches(x: Value, window: Sequence[WindowAxis]) -> Value:
    """What each window sees, as (N, positions..., kernel..., C): runs of channels are copied."""
    sides = {index: (axis.before, axis.after) for index, axis in enumerate(window, start=1)}
    data = padded_axes(_channels_last(x), sides)
    if all(axis.kernel == axis.stride == 1 for axis in window):
        return data
    rank, space = len(window), data.shape[1:-1]
    places: Any = 0
    for i, axis in enumerate(window):
        starts = counting(axis.positions, x)[(..., *[None] * (2 * rank - 1 - i))] * axis.stride
        offsets = counting(axis.kernel)[(..., *[None] * (rank - 1 - i))] * axis.dilation
        places = places * number(space[i], data) + starts + offsets
    return Gather(1)(reshaped(data, (x.shape[0], dims.product(space), x.shape[1])), places)


def convolution_backprop_data(filters: Any, delta: Value, shape: Any, **window: Any) -> Value:
    """The gradient for data of `shape`. `window` holds the options of `convolution`."""
    filters, shape = as_value(filters, delta), as_shape(shape, delta)
    forward: Any = convolution(stand_in(delta, shape), filters, **window).op
    return ConvolutionBackpropData(forward)(filters, delta, shape)


def convolution_backprop_filters(
    x: Value, delta: Value, shape: Sequence[int], **window: Any
) -> Value:
    """The gradient for filters of `shape`. `window` holds the options of `convolution`."""
    forward: Any = convolution(x, stand_in(delta, as_shape(shape)), **window).op
    return ConvolutionBackpropFilters(forward, tuple(shape[2:]))(x, delta)


def convolution_backprop_bias(delta: Value) -> Value:
    """The gradient for a convolution's bias."""
    return Sum((0, *range(2, delta.rank)))(delta)
