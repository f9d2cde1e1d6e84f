"""The sliding window of convolution and pooling, over data of (batch, channels, space...)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.ir import Dim, Op, dims, require
from workbench.ops.movement import padded

_MOST_COLUMN_ELEMENTS = 1 << 22


class WindowAxis(NamedTuple):
    """One spatial axis, with every default filled in. `extent` is the input's, before padding."""

    extent: Dim
    kernel: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    positions: Dim = 0

    @property
    def span(self) -> Dim:
        return (self.kernel - 1) * self.dilation + 1


class WindowOp(Op, abstract=True):
    """Each tuple has one entry for each spatial axis, or none for the default.

    `auto_pad`, "same_upper" or "same_lower", pads so that there are extent / stride positions,
    rounded up; an odd element goes after or before.
    """

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads_before: tuple[int, ...] = ()
    pads_after: tuple[int, ...] = ()
    auto_pad: str = ""

    def slide(
        self, extents: Sequence[Dim], kernel: Sequence[Dim], ceil_mode: bool = False
    ) -> list[WindowAxis]:
        rank = len(extents)
        require(len(kernel) == rank, f"the window has {len(kernel)} axes and the data {rank}")
        require(
            self.auto_pad in ("", "same_upper", "same_lower"), f"no padding is {self.auto_pad!r}"
        )
        require(all(n > 0 for n in (*self.strides, *self.dilations)), "a stride is not positive")
        columns = zip(
            extents,
            kernel,
            per_axis(self.strides, rank, 1, "strides"),
            per_axis(self.dilations, rank, 1, "dilations"),
            per_axis(self.pads_before, rank, 0, "pads_before"),
            per_axis(self.pads_after, rank, 0, "pads_after"),
            strict=True,
        )
        return [self._placed(WindowAxis(*column), ceil_mode) for column in columns]

    def _placed(self, axis: WindowAxis, ceil_mode: bool) -> WindowAxis:
        require(axis.kernel != 0, "the window is empty")
        if self.auto_pad:
            positions = dims.ceil_divide(axis.extent, axis.stride)
            needed = (
                axis.span - 1
                if axis.stride == 1
                else (positions - 1) * axis.stride + axis.span - axis.extent
            )
            total = dims.maximum(needed, 0)
            before = total // 2 if self.auto_pad == "same_upper" else total - total // 2
            return axis._replace(before=before, after=total - before, positions=positions)
        room = axis.extent + axis.before + axis.after - axis.span
        positions = room // axis.stride + 1
        if ceil_mode:  # a last window may overhang, but must start inside the data or before it
            starts = dims.ceil_divide(axis.extent + axis.before, axis.stride)
            positions = dims.minimum(dims.ceil_divide(room, axis.stride) + 1, starts)
        require(dims.is_at_most(0, positions) is not False, "the window is larger than the data")
        return axis._replace(positions=positions)


def per_axis(values: Sequence[int], rank: int, default: int, what: str) -> Sequence[int]:
    require(len(values) in (0, rank), f"`{what}` has {len(values)} entries for {rank} spatial axes")
    return values or (default,) * rank


def _reached(x: np.ndarray, window: Sequence[Any], fill: Any) -> np.ndarray:
    """`x`, padded or cropped to just what the windows cover."""
    reach = [max(a.positions - 1, 0) * a.stride + a.span - a.extent - a.before for a in window]
    sides = [(axis.before, after) for axis, after in zip(window, reach, strict=True)]
    return padded(x, [(0, 0)] * (x.ndim - len(window)) + sides, fill)


def patches(x: np.ndarray, window: Sequence[Any], fill: Any) -> np.ndarray:
    """What each window sees, as (N, C, kernel..., positions...).

    It is a view. A copy would be as many times larger than `x` as the kernel has elements.
    """
    data = _reached(x, window, fill)
    axes = list(zip(window, data.strides[2:], strict=True))
    shape = (*x.shape[:2], *(a.kernel for a in window), *(a.positions for a in window))
    steps = (*(a.dilation * step for a, step in axes), *(a.stride * step for a, step in axes))
    return as_strided(data, shape, (*data.strides[:2], *steps), writeable=False)


def columns(
    x: np.ndarray, window: Sequence[Any], groups: int
) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """The patches as matrices (N, groups, depth, positions), a block of outputs at a time.

    With each comes its block, as an index into an output (N, features, positions...).
    """
    seen, extents = patches(x, window, 0), (len(x), *(axis.positions for axis in window))
    taps = math.prod(axis.kernel for axis in window)
    room = _MOST_COLUMN_ELEMENTS // max(x.shape[1] * taps, 1)
    steps: list[int] = []
    for extent in reversed(extents):
        steps.insert(0, max(min(room, extent), 1))
        room //= steps[0]
    pairs = zip(extents, steps, strict=True)
    cuts = ([slice(at, at + step) for at in range(0, n, step)] for n, step in pairs)
    for images, *space in itertools.product(*cuts):
        part = spatial_slice(seen[images], space)
        shape = len(part), groups, x.shape[1] // groups * taps, math.prod(part.shape[-len(space) :])
        yield (images, slice(None), *space), np.ascontiguousarray(part).reshape(shape)


def taps(x: np.ndarray, window: Sequence[Any], fill: Any) -> Iterator[np.ndarray]:
    """For each element of the kernel, in row-major order: what it meets at every position."""
    data = _reached(x, window, fill)
    for offsets in itertools.product(*(range(0, a.span, a.dilation) for a in window)):
        pairs = zip(offsets, window, strict=True)
        yield spatial_slice(
            data, [slice(o, o + a.positions * a.stride, a.stride) for o, a in pairs]
        )


def spatial_slice(x: np.ndarray, ranges: Sequence[slice]) -> np.ndarray:
    return x[(slice(None),) * (x.ndim - len(ranges)) + tuple(ranges)]


def spread(value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """A builder's argument, given once or for each spatial axis."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * rank


def padding_options(padding: Any, rank: int) -> dict[str, Any]:
    """From a builder's `padding`: "same", an amount, one an axis, or (before, after) pairs."""
    if isinstance(padding, str):
        return {"auto_pad": {"same": "same_upper", "valid": ""}.get(padding, padding)}
    pairs = [spread(amount, 2) for amount in spread(padding, rank)]
    return {"pads_before": [pair[0] for pair in pairs], "pads_after": [pair[1] for pair in pairs]}
