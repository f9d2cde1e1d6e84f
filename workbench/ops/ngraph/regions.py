"""Writing a strided region of a tensor, and reading one whose bounds come at run time."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from workbench.ir import FusedOp, TensorType, Value, require
from workbench.ir.types import normalize_axes, same_dtype
from workbench.ops.indexing import Gather
from workbench.ops.logic import convert
from workbench.ops.movement import END, Concat, Slice
from workbench.ops.nn.activation import Clamp
from workbench.ops.operands import as_value, counting, number
from workbench.ops.reduction import Max, Min
from workbench.ops.shapes import Iota, as_shape, shape_tensor, unsqueeze


class ReplaceSlice(FusedOp):
    """x, with `patch` in place of what `Slice(axes, steps)` would take from it."""

    family = "movement"
    moves_data = True
    widens = False
    shape_operands = (2, 3)
    axes: tuple[int, ...]
    steps: tuple[int, ...] = ()

    @property
    def region(self) -> Slice:
        return Slice(self.axes, self.steps)

    def infer(
        self, x: TensorType, patch: TensorType, starts: TensorType, stops: TensorType
    ) -> TensorType:
        same_dtype(x, patch)
        region = self.region.infer(x, starts, stops)
        require(region.is_compatible(patch), f"the region is {region}, but the patch is {patch}")
        return x.plain()

    def evaluate(
        self, x: np.ndarray, patch: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> np.ndarray:
        result = x.copy()
        region = self.region.evaluate(result, starts, stops)  # a view
        require(region.shape == patch.shape, f"the region has the shape {list(region.shape)}")
        region[...] = patch
        return result

    def decompose(self, x: Value, patch: Value, starts: Value, stops: Value) -> Value:
        if 0 in patch.shape:
            return x
        spans = self.region.spans(x.type, starts.type, stops.type)
        levels, outer = [], x
        for i, axis in enumerate(normalize_axes(self.axes, x.rank)):
            first, extent, step = spans[axis]
            if step == 1 and extent == x.shape[axis]:
                continue
            cut, bounds = Slice((axis,), (step,)), (_part(starts, i), _part(stops, i))
            if first is None:
                places = Slice((0,), (step,))(Iota()(number(x.shape[axis], x)), *bounds)
                first = (Min if step > 0 else Max)((0,))(places)  # type: ignore[assignment]
            levels.append((outer, axis, first, step))
            outer = cut(outer, *bounds)
        for whole, axis, first, step in reversed(levels):
            patch = _inserted(whole, patch, axis, first, step, starts)
        return patch


def _part(vector: Value, i: int) -> Any:
    entry = vector.type.entries[i]
    return [entry] if isinstance(entry, int) else vector[i : i + 1]


def _inserted(x: Value, patch: Value, axis: int, first: Any, step: int, like: Value) -> Value:
    """x with `patch` at first, first + step, ... along one axis."""
    extent, count = x.shape[axis], patch.shape[axis]
    if step == 1 and not isinstance(first, Value):
        before, after = (
            Slice((axis,))(x, *(shape_tensor([bound], x, patch, like) for bound in bounds))
            for bounds in ((0, first), (first + count, END))
        )
        parts = [part for part in (before, patch, after) if part.shape[axis] != 0]
        return Concat(axis)(*parts)
    own = counting(extent, x)
    offsets = own - (first if isinstance(first, Value) else number(first, x, like))
    ranks = offsets // step
    inside = (ranks >= 0) & (ranks < number(count, patch)) & (abs(offsets % step) < 1)
    sources = own + inside.astype(np.int64) * (ranks + number(extent, x) - own)
    return Gather(axis)(Concat(axis)(x, patch), sources)


def replace_slice(x: Value, patch: Any, lower: Any, upper: Any, strides: Any = ()) -> Value:
    """x with `patch` at `x[lower:upper:stride]`. Each list has an entry for every axis."""
    op = ReplaceSlice(tuple(range(x.rank)), () if set(strides) <= {1} else tuple(strides))
    patch = patch if isinstance(patch, Value) else np.asarray(patch, x.dtype.numpy)
    return op(x, patch, as_shape(lower, x), as_shape(upper, x))


def dyn_slice(
    x: Value,
    lower: Any,
    upper: Any,
    strides: Any = None,
    *,
    lower_mask: Collection[int] = (),
    upper_mask: Collection[int] = (),
    new_axes: Collection[int] = (),
    shrink_axes: Collection[int] = (),
    ellipsis: Collection[int] = (),
) -> Value:
    """TensorFlow's strided slice. The bounds and strides are lists, or vectors of known length.

    Each mask lists places in those vectors: where the bound is left open, where the entry stands
    for a new axis, where `lower` is an index that drops its axis, and where it stands for `...`.
    """
    lows, highs = _elements(as_shape(lower, x)), _elements(as_shape(upper, x))
    steps = [1] * len(lows) if strides is None else _elements(as_shape(strides, x))
    require(len(lows) == len(highs) == len(steps), "the bounds and strides differ in length")
    require(len(ellipsis) <= 1, "a slice can have one ellipsis at most")
    reading = [i for i in range(len(lows)) if i not in new_axes and i not in ellipsis]
    skipped, axis = x.rank - len(reading), 0
    require(skipped >= 0, f"{len(reading)} bounds are too many for {x}")
    for i, (low, high, step) in enumerate(zip(lows, highs, steps, strict=True)):
        if i in ellipsis:
            axis += skipped
        elif i in new_axes:
            x, axis = unsqueeze(x, axis), axis + 1
        elif i in shrink_axes:
            x = Gather(axis)(x, low)
        else:
            start, stop = None if i in lower_mask else low, None if i in upper_mask else high
            x, axis = _sliced(x, axis, start, stop, step), axis + 1
    return x


def _elements(vector: Value) -> list[Any]:
    require(vector.rank == 1, f"bounds and strides are vectors; got {vector}")
    entries = enumerate(vector.type.entries)
    return [n if isinstance(n, int) else convert(vector[i], "i64") for i, n in entries]


def _sliced(x: Value, axis: int, start: Any, stop: Any, step: Any) -> Value:
    if isinstance(step, int):
        if (start, stop, step) == (None, None, 1):
            return x
        ends = zip((start, stop), (0, END) if step > 0 else (-1, -END), strict=True)
        bounds = (edge if bound is None else bound for bound, edge in ends)
        return Slice((axis,), (step,))(x, *([b] if isinstance(b, int) else b[None] for b in bounds))
    # A Slice's steps are fixed, so here the places are computed, clamped as Python does.
    extent, backward = number(x.shape[axis], x), convert(step < 0, "i64")

    def place(bound: Any, if_open: Any) -> Value:
        if bound is None:
            return if_open - backward
        from_start = as_value(bound) + convert(as_value(bound) < 0, "i64") * extent
        return Clamp()(from_start, -backward, extent - backward)

    first, last = place(start, backward * extent), place(stop, (1 - backward) * extent)
    return Gather(axis)(x, first + Iota()(-((first - last) // step)) * step)
