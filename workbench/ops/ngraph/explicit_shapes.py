"""nGraph's ways to broadcast, pad and permute: by listed axes, or by operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import Value, constant, dims, require
from workbench.ir.types import may_equal, normalize_axes, normalize_axis
from workbench.ops.indexing import Gather
from workbench.ops.logic import convert, equal, select
from workbench.ops.movement import Pad, concat, transpose
from workbench.ops.operands import as_value, permuted, reshaped
from workbench.ops.shapes import Broadcast, Iota, Reshape, as_shape, shape_tensor, unsqueeze


def broadcast(x: Any, shape: Any, axes: Any) -> Value:
    """x repeated along `axes`, the new axes of `shape`. Either may be a value of known length."""
    x = as_value(x)
    shape, axes = as_shape(shape, x), as_shape(axes)
    extents, listed = shape.type.entries, axes.type.integers
    rank = len(extents)
    require(
        rank == x.rank + len(axes.type.entries), f"{x} and the new axes do not make {rank} axes"
    )
    if listed is None:
        is_new = equal(convert(axes, "i64")[:, None], np.arange(rank)).max(0)
        return Broadcast()(Reshape()(x, select(is_new, 1, shape)), shape)
    new = sorted(normalize_axes(listed, rank))
    kept = [extent for axis, extent in enumerate(extents) if axis not in new]
    fits = all(n is None or may_equal(n, own) for n, own in zip(kept, x.shape, strict=True))
    require(fits, f"{x} is not the shape {list(extents)} without the axes {new}")
    return Broadcast()(x if new == list(range(len(new))) else unsqueeze(x, new), shape)


def broadcast_like(x: Any, like: Value, axes: Sequence[int] = ()) -> Value:
    """x repeated to the shape of `like`. The new `axes` default to the trailing ones."""
    x = as_value(x, like)
    return broadcast(x, shape_tensor(like.shape, like), axes or range(x.rank, like.rank))


def scalar_like(like: Value, value: float) -> Value:
    """A constant scalar with the element type of `like`."""
    return constant(value, like.dtype)


def dyn_pad(x: Value, before: Any, after: Any, fill: Any = 0) -> Value:
    """`pad`, with amounts that may be values."""
    return Pad()(x, concat([as_shape(before, x), as_shape(after, x)]), as_value(fill, x))


def numpy_transpose(x: Value, order: Any = None) -> Value:
    """`numpy.transpose`. The order may be a value, even one that is known only at run time."""
    if not isinstance(order, Value):
        return transpose(x, order)
    if order.type.integers is not None:
        return transpose(x, order.type.integers)
    require(order.shape == (x.rank,), f"{order} cannot order the axes of {x}")
    strides = [dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    extents, steps = (Gather()(shape_tensor(each, x), order) for each in (x.shape, strides))
    places = constant(0, "i64")
    for axis in range(x.rank):
        places = places[..., None] + Iota()(extents[axis]) * steps[axis]
    return Gather()(reshaped(x, (x.type.size,)), places)


def shuffle_channels(x: Value, groups: int, axis: int = 1) -> Value:
    """Cuts `axis` into (groups, rest) and swaps the two."""
    axis = normalize_axis(axis, x.rank)
    extent = x.shape[axis]
    divides = groups > 0 and (not isinstance(extent, int) or extent % groups == 0)
    require(divides, f"axis {axis} of {x} does not make {groups} groups")
    cut = reshaped(x, (*x.shape[:axis], groups, extent // groups, *x.shape[axis + 1 :]))
    order = (*range(axis), axis + 1, axis, *range(axis + 2, cut.rank))
    return reshaped(permuted(cut, order), x.shape)
