"""The gradients of a convolution. Both decompose into the forms that tuned kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ir import Dim, FusedOp, TensorType, Types, Value, constant, dims, require
from workbench.ir.types import same_dtype
from workbench.ops.indexing import Gather
from workbench.ops.linear import MatMul, matrix_product
from workbench.ops.movement import concat
from workbench.ops.nn.convolutions import Convolution, convolution
from workbench.ops.nn.window import WindowAxis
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

_MOST_PATCH_ELEMENTS = 1 << 26


def require_delta(delta: TensorType, forward: TensorType) -> None:
    require(delta.is_compatible(forward), f"the forward op gives {forward}, but delta is {delta}")


def stand_in(delta: Value, shape: Value) -> Value:
    """A tensor with the forward data's type, for reading its extents. No memory holds it."""
    return Broadcast()(constant(0, delta.dtype), shape)


class _Phases(NamedTuple):
    """Along one axis of a strided gradient, neighbouring phases that have equally many taps.

    The outputs of a phase lie a stride apart. They are a convolution of the delta with no stride.
    """

    first: int
    taps: np.ndarray
    """Those of the filters that each phase uses, last first: (phases, taps)."""
    dilation: int
    before: int
    after: int

    @staticmethod
    def of(axis: Any) -> list[_Phases]:
        """In order. None is filled up with taps of zero, through which a NaN would spread."""
        common = math.gcd(axis.stride, axis.dilation)
        period, dilation = axis.stride // common, axis.dilation // common
        skipped, reach = _skipped(axis), (axis.span - 1) // axis.stride
        runs: list[_Phases] = []
        for tap in sorted(
            range(min(axis.kernel, period)), key=lambda tap: tap * axis.dilation % axis.stride
        ):
            shift, phase = divmod(tap * axis.dilation, axis.stride)
            taps = np.arange(tap, axis.kernel, period)[None, ::-1]
            before = shift + (taps.size - 1) * dilation - skipped[0]
            run = _Phases(phase, taps, dilation, before, reach - shift - skipped[1])
            if runs and runs[-1].end == phase and runs[-1][2:] == run[2:]:
                runs[-1] = runs[-1]._replace(taps=np.concatenate([runs[-1].taps, taps]))
            else:
                runs.append(run)
        return runs

    @property
    def end(self) -> int:
        return self.first + len(self.taps)


def _skipped(axis: Any) -> tuple[int, ...]:
    """How much of the forward padding is never computed, before and after."""
    most = axis.span - 1 if axis.stride == 1 else 0
    return tuple(min(max(side, 0), most) if most else 0 for side in (axis.before, axis.after))


class ConvolutionBackpropData(FusedOp):
    """The gradient of `forward` for its data, from the filters, delta and the data's shape."""

    family = "convolution"
    compute_bound = True
    shape_operands = (2,)
    forward: Convolution

    def infer(self, filters: TensorType, delta: TensorType, shape: TensorType) -> TensorType:
        data = TensorType(same_dtype(filters, delta), known_or_new(shape.entries))
        require_delta(delta, self.forward.infer(data, filters))
        require(not dims.symbols_of(filters.shape[2:]), "the filters need a fixed size")
        return data

    def decompose(self, filters: Value, delta: Value, shape: Value) -> Value:
        # Spreading delta out by the strides would mostly multiply zeros. Instead, dense
        # convolutions give each phase of the strides channels of its own, which then interleave.
        data = stand_in(delta, shape)
        window = self.forward.window(data.shape, filters.shape)
        whole = _interleaved(self._all_phases(filters, delta, window, ()), window)
        sides = {}
        for index, axis in enumerate(window, start=2):
            before = _skipped(axis)[0] - axis.before
            sides[index] = before, axis.extent - before - whole.shape[index]
        result = padded_axes(whole, sides, data)
        if any(step > 1 for step in self.forward.data_dilations):
            return result[(..., *(slice(None, None, n) for n in self.forward.data_dilations))]
        return result

    def _all_phases(
        self, filters: Value, delta: Value, window: Sequence[WindowAxis], chosen: Sequence[_Phases]
    ) -> Value:
        """(N, C, phases..., space...): those `chosen` along the first axes, all along the rest."""
        if len(chosen) == len(window):
            return self._convolved(filters, delta, chosen)
        axis, index = window[len(chosen)], 2 + len(chosen)
        runs = _Phases.of(axis)
        ends = [*(run.first for run in runs[1:]), axis.stride]
        parts = [
            padded_axes(
                self._all_phases(filters, delta, window, (*chosen, run)),
                {index: (0, end - run.end)},
            )
            for run, end in zip(runs, ends, strict=True)
        ]
        return concat(parts, index) if len(parts) > 1 else parts[0]

    def _convolved(self, filters: Value, delta: Value, runs: Sequence[_Phases]) -> Value:
        groups, (features, channels) = self.forward.groups, filters.shape[:2]
        counts, lengths = zip(*(run.taps.shape for run in runs), strict=True)
        for index, run in enumerate(runs, start=2):
            if filters.shape[index] != 1:
                filters = Gather(index)(filters, run.taps.ravel())
        # From (M, C / groups, kernel...) to (C * phases, M / groups, taps...).
        pairs = (extent for run in runs for extent in run.taps.shape)
        cut = reshaped(filters, (groups, features // groups, channels, *pairs))
        moved = permuted(cut, (0, 2, *range(3, cut.rank, 2), 1, *range(4, cut.rank, 2)))
        outputs = groups * channels * math.prod(counts)
        dense = Convolution(
            dilations=tuple(run.dilation for run in runs),
            pads_before=tuple(run.before for run in runs),
            pads_after=tuple(run.after for run in runs),
            groups=groups,
        )(delta, reshaped(moved, (outputs, features // groups, *lengths)))
        return reshaped(dense, (dense.shape[0], groups * channels, *counts, *dense.shape[2:]))

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.forward.flops([outputs[0], inputs[0]], [inputs[1]])


def _interleaved(phases: Value, window: Sequence[WindowAxis]) -> Value:
    """(N, C, strides..., space...) as (N, C, space * strides...)."""
    rank = len(window)
    space = zip(phases.shape[2 + rank :], window, strict=True)
    shape = (*phases.shape[:2], *(extent * axis.stride for extent, axis in space))
    if any(axis.stride > 1 for axis in window):
        phases = permuted(
            phases, (0, 1, *(at for i in range(rank) for at in (2 + rank + i, 2 + i)))
        )
    return reshaped(phases, shape)


class ConvolutionBackpropFilters(FusedOp):
    """The gradient of `forward` for its filters of size `kernel`, from the data and delta."""

    family = "convolution"
    compute_bound = True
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

    def evaluate(self, x: np.ndarray, delta: np.ndarray) -> np.ndarray:
        groups, features = self.forward.groups, delta.shape[1]
        shape = (features, x.shape[1] // groups, *self.kernel)
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        total = np.zeros((groups, features // groups, math.prod(shape[1:])), wide)
        for block, matrices in self.forward.columns(x, self.forward.window(x.shape, shape)):
            count, _, depth, positions = matrices.shape
            deltas = delta[block].reshape(count, groups, features // groups, positions)
            total += matrix_product(
                deltas.transpose(1, 2, 0, 3).reshape(groups, features // groups, count * positions),
                matrices.transpose(1, 0, 3, 2).reshape(groups, count * positions, depth),
            )
        return total.reshape(shape)

    def decompose(self, x: Value, delta: Value) -> Value:
        # One matrix product for each group, whose depth is every position of every item.
        groups, features = self.forward.groups, delta.shape[1]
        channels, taps = x.shape[1] // groups, math.prod(self.kernel)
        shape = (features, channels, *self.kernel)
        window = self.forward.window(x.shape, shape)
        depth = x.shape[0] * dims.product(axis.positions for axis in window)
        for index, step in enumerate(self.forward.data_dilations, start=2):
            x = dilated(x, index, step)
        if _are_too_many(taps, delta, x.shape[1]):
            return self._as_convolution(x, delta, window)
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

    def _as_convolution(self, x: Value, delta: Value, window: Sequence[Any]) -> Value:
        """The delta is the filters, and the items are the channels. No patch is copied."""
        groups, (count, channels, *space) = self.forward.groups, x.shape
        apart = reshaped(x, (count, groups, channels // groups, *space))
        turned = permuted(apart, (2, 1, 0, *range(3, apart.rank)))
        swapped = (1, 0, *range(2, x.rank))
        sides = {
            index: (a.before, (a.positions - 1) * a.stride + a.span - a.extent - a.before)
            for index, a in enumerate(window, start=2)
        }
        data = padded_axes(reshaped(turned, (channels // groups, groups * count, *space)), sides)
        op = Convolution(self.forward.dilations, self.forward.strides, groups=groups)
        return permuted(op(data, permuted(delta, swapped)), swapped)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.forward.flops([inputs[0], outputs[0]], [inputs[1]])


def _are_too_many(taps: int, delta: Value, channels: Dim) -> bool:
    """Whether a copy of all patches would be both large and far larger than the data."""
    count, _, *space = delta.shape
    elements = dims.product((count if isinstance(count, int) else 1, taps, channels, *space))
    return taps > 1 and isinstance(elements, int) and elements > _MOST_PATCH_ELEMENTS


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
