"""Ops that move elements where a tensor of indices says. A negative index counts from the end."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    Cost,
    Dim,
    Op,
    RunError,
    Shape,
    TensorType,
    Types,
    UnknownRank,
    Value,
    constant,
    dims,
    require,
)
from workbench.ir.types import normalize_axis, same_dim, same_dtype
from workbench.ops.elementwise import INTEGERS, require_kind
from workbench.ops.reduction import product_of_others
from workbench.ops.shapes import Movement, positions_in


class Gather(Movement):
    """The slices of x along `axis` that the indices name, as in `numpy.take`."""

    family = "indexing"
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_kind(indices.dtype, INTEGERS)
        axis = normalize_axis(self.axis, x.rank)
        return x.with_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, checked_indices(indices, x.shape[self.axis]), self.axis)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x, indices = call.inputs
        axis, count = normalize_axis(self.axis, x.rank), indices.rank
        zeros = ops.full_like(x, 0).transpose((axis, *range(axis), *range(axis + 1, x.rank)))
        rows = dy.transpose(
            (*range(axis, axis + count), *range(axis), *range(axis + count, dy.rank))
        )
        added = scatter_nd(zeros, ops.unsqueeze(indices, count), rows, "add")
        return (added.transpose((*range(1, axis + 1), 0, *range(axis + 1, x.rank))),)

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        return Cost(0, inputs[1].nbytes + 2 * outputs[0].nbytes)  # the rest of x is not read


class GatherElements(Movement):
    """For each index, the element of x at its own position, but at that index along `axis`."""

    family = "indexing"
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        if x.dims is not None:
            _check_elements(x, indices, self.axis)
        return x.with_shape(indices.shape)

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[_element_places(x, indices, self.axis)]

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x, indices = call.inputs
        return (scatter_elements(ops.full_like(x, 0), indices, dy, self.axis, "add"),)

    cost = Gather.cost


class GatherND(Movement):
    """The slices of x that the tuples along the indices' last axis name.

    x and the indices have their first `batch_axes` axes in common.
    """

    family = "indexing"
    batch_axes: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return x.with_shape(_slices_shape(x, indices, self.batch_axes))

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[None][_slice_places(x, indices, self.batch_axes)]

    cost = Gather.cost


_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


class Scatter(Op, abstract=True):
    """A copy of x with updates at the indices. Of several for one place, the last stays.

    A `reduction`, "add", "mul", "max" or "min", combines them all with the old element instead.
    """

    family = "indexing"

    def _scattered(
        self, x: np.ndarray, places: tuple[np.ndarray, ...], updates: np.ndarray, reduction: str
    ) -> np.ndarray:
        result = x.copy()
        if reduction == "none":
            result[places] = updates
        else:
            _COMBINERS[reduction].at(result, places, updates)
        return result

    def _typed(
        self, x: TensorType, updates: TensorType, shape: Shape, reduction: str
    ) -> TensorType:
        require(reduction == "none" or reduction in _COMBINERS, f"no reduction is {reduction!r}")
        require(updates.rank == len(shape), f"the updates need the shape {list(shape)}")
        for given, needed in zip(updates.shape, shape, strict=True):
            same_dim(given, needed, "the extents of the updates and of their places")
        return TensorType(same_dtype(x, updates), x.shape)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[2].size

    def _gradient(self, call: Call, dy: Value, read: Op, reduction: str) -> Adjoints:
        """`read` is the gather that reads where this op writes."""
        (x, indices, updates), y = call.inputs, call.output

        def onto(fill: float, values: Value, reduction: str) -> Value:
            base = ops.broadcast_to(constant(fill, values.dtype), x.shape, x)
            return replace(self, reduction=reduction)(base, indices, values)  # type: ignore[call-arg]

        if reduction == "add":
            return dy, None, read(dy, indices)
        if reduction == "none":
            own = positions_in(updates)
            last = onto(-1, own, "max")
            stays = ops.equal(read(last, indices), own)
            return ops.select(last < 0, dy, 0), None, ops.select(stays, read(dy, indices), 0)
        if reduction == "mul":
            others = product_of_others(
                updates,
                lambda factors: read(onto(1, factors, "mul"), indices),
                lambda terms: read(onto(0, terms, "add"), indices),
            )
            return dy * onto(1, updates, "mul"), None, read(dy * x, indices) * others
        kept = ops.select(ops.equal(x, y), constant(1, x.dtype), 0)
        won = ops.select(ops.equal(updates, read(y, indices)), constant(1, x.dtype), 0)
        share = dy / (kept + onto(0, won, "add"))
        return share * kept, None, read(share, indices) * won


class ScatterElements(Scatter):
    """Writes each update where GatherElements would read."""

    axis: int = 0
    reduction: str = "none"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if indices.dims is None or updates.dims is None:
            return x.plain()
        _check_elements(x, indices, self.axis)
        return self._typed(x, updates, indices.shape, self.reduction)

    def evaluate(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return self._scattered(x, _element_places(x, indices, self.axis), updates, self.reduction)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return self._gradient(call, dy, GatherElements(self.axis), self.reduction)


class ScatterND(Scatter):
    """Writes each slice of the updates where GatherND would read."""

    reduction: str = "none"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        try:
            return self._typed(x, updates, _slices_shape(x, indices, 0), self.reduction)
        except UnknownRank:
            return x.plain()

    def evaluate(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return self._scattered(x[None], _slice_places(x, indices, 0), updates, self.reduction)[0]

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return self._gradient(call, dy, GatherND(), self.reduction)


def _check_elements(x: TensorType, indices: TensorType, axis: int) -> None:
    require_kind(indices.dtype, INTEGERS)
    require(x.rank == indices.rank, "the data and the indices differ in rank")
    for other in set(range(x.rank)) - {normalize_axis(axis, x.rank)}:
        fits = dims.is_at_most(indices.shape[other], x.shape[other]) is not False
        require(fits, f"the indices reach past the data on axis {other}")


def _element_places(x: np.ndarray, indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    places: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    places[axis] = checked_indices(indices, x.shape[axis])
    return tuple(places)


def _slices_shape(x: TensorType, indices: TensorType, batch_axes: int) -> Shape:
    require_kind(indices.dtype, INTEGERS)
    require(0 <= batch_axes < indices.rank, "the indices have too few axes")
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise UnknownRank("the length of an index tuple is unknown")
    require(batch_axes + depth <= x.rank, f"an index tuple of {depth} is too long")
    for ours, theirs in zip(x.shape[:batch_axes], indices.shape, strict=False):
        same_dim(ours, theirs, "the batch extents")
    return (*indices.shape[:-1], *x.shape[batch_axes + depth :])


def _slice_places(x: np.ndarray, indices: np.ndarray, batch_axes: int) -> tuple[np.ndarray, ...]:
    """An index into `x[None]`: the added axis gives tuples of no length their shape."""
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    columns = enumerate(np.moveaxis(indices, -1, 0), start=batch_axes)
    named = (checked_indices(np.asarray(column), x.shape[axis]) for axis, column in columns)
    return (np.zeros(indices.shape[:-1], np.int64), *batch, *named)


def checked_indices(indices: np.ndarray, extent: int) -> np.ndarray:
    outside = (indices < -extent) | (indices >= extent)
    if outside.any():
        raise RunError(f"index {indices[outside].flat[0]} is out of range for an axis of {extent}")
    return indices.astype(np.int64, copy=False)


def gather(x: Any, indices: Any, axis: int = 0) -> Value:
    return Gather(axis)(x, indices)


def gather_elements(x: Any, indices: Any, axis: int = 0) -> Value:
    return GatherElements(axis)(x, indices)


def gather_nd(x: Any, indices: Any, batch_axes: int = 0) -> Value:
    return GatherND(batch_axes)(x, indices)


def scatter_elements(
    x: Any, indices: Any, updates: Any, axis: int = 0, reduction: str = "none"
) -> Value:
    return ScatterElements(axis, reduction)(x, indices, updates)


def scatter_nd(x: Any, indices: Any, updates: Any, reduction: str = "none") -> Value:
    return ScatterND(reduction)(x, indices, updates)
