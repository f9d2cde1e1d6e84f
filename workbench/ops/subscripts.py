"""NumPy's indexing, from slices and gathers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.ir import DType, Value, dims, require
from workbench.ir.types import same_dim
from workbench.ops.indexing import Gather
from workbench.ops.movement import END, Slice
from workbench.ops.operands import as_value, permuted, reshaped
from workbench.ops.selection import NonZero
from workbench.ops.shapes import Unsqueeze, as_shape

_WHOLE = slice(None)


def subscript(x: Value, index: Any) -> Value:
    """`x[index]`, with integers, slices, None, one `...`, and at most one array of indices or mask.

    An integer, or a bound of a slice, may be a scalar value.
    """
    given = [_as_item(item) for item in (index if isinstance(index, tuple) else [index])]
    arrays = [item for item in given if isinstance(item, Value) and item.rank]
    require(len(arrays) <= 1, f"{x} can be indexed by one array at a time; see `ops.gather_nd`.")
    items = _one_for_each_axis(x, given)
    if added := [axis for axis, item in enumerate(items) if item is None]:
        x = Unsqueeze(tuple(added))(x)
    x = _sliced(x, {a: s for a, s in enumerate(items) if isinstance(s, slice) and s != _WHOLE})
    picks = [(axis, item) for axis, item in enumerate(items) if isinstance(item, Value)]
    for axis, item in reversed(picks):
        x = _masked(x, item, axis) if item.dtype is DType.bool else Gather(axis)(x, item)
    places = [place for place, item in enumerate(given) if isinstance(item, Value)]
    if not arrays or places[-1] - places[0] < len(places):
        return x
    # As in NumPy: if anything stands between the array and an integer, the array's axes go first.
    start = next(axis - n for n, (axis, item) in enumerate(picks) if item is arrays[0])
    own = range(start, start + (1 if arrays[0].dtype is DType.bool else arrays[0].rank))
    return permuted(x, [*own, *(axis for axis in range(x.rank) if axis not in own)])


def _as_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    is_empty_list = isinstance(item, list | tuple | range) and not item
    value = as_value(np.zeros(0, np.int64) if is_empty_list else item)
    require(value.rank or value.dtype is not DType.bool, "a mask needs at least one axis")
    return value


def _one_for_each_axis(x: Value, given: list[Any]) -> list[Any]:
    """A mask stands on the first of its axes, and None on an axis that is to be added."""
    require(sum(item is ... for item in given) <= 1, "an index can have one `...` at most")
    items = []
    for item in given:
        is_mask = isinstance(item, Value) and item.dtype is DType.bool
        items += [item, *[_WHOLE] * (item.rank - 1 if is_mask else 0)]
    missing = x.rank - sum(item is not None and item is not ... for item in items)
    require(missing >= 0, f"too many indices for {x}")
    rest = next((place for place, item in enumerate(items) if item is ...), len(items))
    return [*items[:rest], *[_WHOLE] * missing, *items[rest + 1 :]]


def _sliced(x: Value, ranges: Mapping[int, slice]) -> Value:
    if not ranges:
        return x
    steps = tuple(1 if s.step is None else s.step for s in ranges.values())
    require(not any(isinstance(step, Value) for step in steps), "a slice's step must be fixed")
    pairs = list(zip(ranges.values(), steps, strict=True))
    starts = [(0 if step > 0 else -1) if s.start is None else s.start for s, step in pairs]
    stops = [(END if step > 0 else -END) if s.stop is None else s.stop for s, step in pairs]
    op = Slice(tuple(ranges), () if set(steps) == {1} else steps)
    return op(x, as_shape(starts, x), as_shape(stops, x))


def _masked(x: Value, mask: Value, axis: int) -> Value:
    end = axis + mask.rank
    for own, theirs in zip(x.shape[axis:end], mask.shape, strict=True):
        same_dim(own, theirs, f"the extents of {x} and of its mask")
    flat = reshaped(x, (*x.shape[:axis], dims.product(x.shape[axis:end]), *x.shape[end:]))
    chosen = reshaped(mask, (mask.type.size,))
    places = np.flatnonzero(mask.array) if mask.is_constant else Gather(0)(NonZero()(chosen), 0)
    return Gather(axis)(flat, places)
