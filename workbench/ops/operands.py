"""What builders and decompositions do to operands: they add a node only where one is needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ir import Dim, Value, constant
from workbench.ops.movement import Pad, Transpose
from workbench.ops.shapes import Iota, Reshape, shape_tensor, unsqueeze


def as_value(data: Any, beside: Any = None) -> Value:
    """Arrays and numbers become constants, with the element type of a float value beside them."""
    if isinstance(data, Value):
        return data
    follows = isinstance(beside, Value) and (beside.dtype.is_float or not hasattr(data, "dtype"))
    return constant(data, beside.dtype if follows else None)


def optional(operand: Any) -> list[Any]:
    """A last operand that may be None, ready to unpack into a call."""
    return [] if operand is None else [operand]


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return unsqueeze(vector, range(1, rank - axis)) if axis < rank - 1 else vector


def along_channels(vector: Value, rank: int) -> Value:
    return along(vector, 1, rank)


def reshaped(x: Value, shape: Sequence[Dim], *like: Value) -> Value:
    """`like` holds values whose shapes define symbols of `shape` that x's does not."""
    return x if x.shape == tuple(shape) else Reshape()(x, shape_tensor(shape, x, *like))


def permuted(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == list(range(x.rank)) else Transpose(tuple(order))(x)


def padded_axes(
    x: Value, sides: Mapping[int, tuple[Dim, Dim]], *like: Value, fill: Any = None
) -> Value:
    """x with (before, after) more elements on some axes: zeros, or `fill`. Negatives crop."""
    amounts = [sides.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
    if all(amount == 0 for amount in amounts):
        return x
    filler = [] if fill is None else [constant(fill, x.dtype)]
    return Pad()(x, shape_tensor(amounts, x, *like), *filler)


def dilated(x: Value, axis: int, step: int) -> Value:
    """x with `step` - 1 zeros between its elements along `axis`."""
    extent, outer, inner = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if step == 1 or extent == 0:
        return x
    runs = padded_axes(reshaped(x, (*outer, extent, 1, *inner)), {axis + 1: (0, step - 1)})
    return padded_axes(reshaped(runs, (*outer, extent * step, *inner)), {axis: (0, 1 - step)})


# Index arithmetic reads the same on arrays and on values. With these two, it is done at once in
# NumPy where the extents are fixed, and in the graph where they are symbolic.


def number(dim: Dim, *like: Value) -> Any:
    """A dim, as an int or an i64 scalar."""
    return dim if isinstance(dim, int) else shape_tensor([dim], *like, shape=())


def counting(length: Dim, *like: Value) -> Any:
    """0, 1, ... up to but without `length`, as an array or an i64 vector."""
    if isinstance(length, int):
        return np.arange(length, dtype=np.int64)
    return Iota()(number(length, *like))
