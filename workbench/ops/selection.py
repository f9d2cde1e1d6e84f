"""Ops that pick elements by their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    DType,
    MultiOutputOp,
    Op,
    TensorType,
    Types,
    Value,
    constant,
    dims,
    require,
)
from workbench.ir.types import normalize_axis, same_dim
from workbench.ops.shapes import known_or_new


class TopK(MultiOutputOp):
    """The k greatest or least elements along `axis`, in order, and their indices.

    Among equals the lower index comes first. NaN is greater than every number.
    """

    family = "indexing"
    shape_operands = (1,)
    axis: int = -1
    largest: bool = True

    def infer(self, x: TensorType, k: TensorType) -> Types:
        require(len(k.entries) == 1, "k must be one number")
        axis, (count,) = normalize_axis(self.axis, x.rank), known_or_new(k.entries)
        require(dims.is_at_most(count, x.shape[axis]) is not False, "k is more than the extent")
        values = x.with_shape((*x.shape[:axis], count, *x.shape[axis + 1 :]))
        return values, values.with_dtype(DType.i64)

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return inputs[0].dtype, DType.i64

    def evaluate(self, x: np.ndarray, k: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, extent = k.item(), x.shape[self.axis]
        require(0 <= count <= extent, f"k is {count}, but the axis has {extent} elements")
        if self.largest:
            mirrored = np.argsort(np.flip(x, self.axis), self.axis, stable=True)
            order = extent - 1 - np.flip(mirrored, self.axis)
        else:
            order = np.argsort(x, self.axis, stable=True)
        indices = order.take(np.arange(count), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices

    def gradient(self, call: Call, dy: Value, _: None) -> Adjoints:
        zeros = ops.full_like(call.inputs[0], 0)
        return (ops.scatter_elements(zeros, call.outputs[1], dy, self.axis),)


class NonZero(Op):
    """The coordinates of the elements that are not zero: one row an axis, in row-major order."""

    family = "indexing"
    data_dependent = True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(
            DType.i64, (dims.unknown_dim() if x.dims is None else x.rank, dims.unknown_dim())
        )

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.argwhere(x).T


class Unique(MultiOutputOp):
    """The distinct elements, or slices along `axis`: sorted, or else as they first appear.

    Also gives where each first appears, which of them each input is, and how often each appears.
    """

    family = "indexing"
    data_dependent = True
    axis: int | None = None
    sorted: bool = True

    def infer(self, x: TensorType) -> Types:
        shape = [x.size] if self.axis is None else list(x.shape)
        axis = normalize_axis(self.axis or 0, len(shape))
        inverse = TensorType(DType.i64, (shape[axis],))
        shape[axis] = count = dims.unknown_dim()
        return (
            x.with_shape(shape),
            inverse.with_shape([count]),
            inverse,
            inverse.with_shape([count]),
        )

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return inputs[0].dtype, DType.i64, DType.i64, DType.i64

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        values, first, inverse, counts = np.unique(x, True, True, True, self.axis)
        order = np.arange(len(first)) if self.sorted else np.argsort(first)
        places = np.argsort(order)[inverse.ravel()]
        return values.take(order, self.axis or 0), first[order], places, counts[order]

    def gradient(self, call: Call, dy: Value, *_: None) -> Adjoints:
        """Of equal elements, the first gets it all."""
        (x,) = call.inputs
        picked = ops.gather(
            x.reshape(-1) if self.axis is None else x, call.outputs[1], self.axis or 0
        )
        spread = picked.op.gradient(picked.call, dy)[0]
        return (None if spread is None else ops.reshape(spread, ops.shape_of(x)),)


class NonMaxSuppression(Op):
    """For each batch and class, the best boxes that overlap no better one: (batch, class, box).

    The operands are boxes (batch, box, 4), scores (batch, class, box), the most to keep for a
    class, the overlap (intersection over union) above which a box goes, and the score that a box
    must exceed. A box is two opposite corners or, if `centered`, its centre and its size.
    """

    family = "indexing"
    data_dependent = True
    centered: bool = False

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        limit: TensorType,
        max_overlap: TensorType,
        min_score: TensorType,
    ) -> TensorType:
        if boxes.dims is not None and scores.dims is not None:
            require(boxes.rank == scores.rank == 3, "boxes and scores need three axes")
            same_dim(boxes.shape[2], 4, "the numbers in a box")
            same_dim(boxes.shape[1], scores.shape[2], "the numbers of boxes and scores")
        return TensorType(DType.i64, (dims.unknown_dim(), 3))

    def evaluate(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        limit: np.ndarray,
        max_overlap: np.ndarray,
        min_score: np.ndarray,
    ) -> np.ndarray:
        a, b = boxes[..., :2], boxes[..., 2:]
        low, high = (a - b / 2, a + b / 2) if self.centered else (np.fmin(a, b), np.fmax(a, b))
        areas = (high - low).prod(-1)
        kept = []
        for batch, label in np.ndindex(scores.shape[:2]):
            left = np.argsort(-scores[batch, label], stable=True)
            left = left[scores[batch, label, left] > min_score.item()]
            for _ in range(min(limit.item(), len(left))):
                if not len(left):
                    break
                best, left = left[0], left[1:]
                kept.append((batch, label, best))
                sides = np.minimum(high[batch, left], high[batch, best])
                sides -= np.maximum(low[batch, left], low[batch, best])
                shared = np.maximum(sides, 0).prod(-1)
                overlap = shared / (areas[batch, left] + areas[batch, best] - shared)
                left = left[~(overlap > max_overlap.reshape(()))]
        return np.array(kept, np.int64).reshape(-1, 3)


non_zero = NonZero()


def top_k(x: Value, k: Any, axis: int = -1, largest: bool = True) -> tuple[Value, ...]:
    return TopK(axis, largest)(x, k)


def unique(x: Value, axis: int | None = None, sorted: bool = True) -> tuple[Value, ...]:
    return Unique(axis, sorted)(x)


def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: int,
    max_overlap: float = 0.5,
    min_score: float = -np.inf,
    centered: bool = False,
) -> Value:
    thresholds = (constant(x, scores.dtype) for x in (max_overlap, min_score))
    return NonMaxSuppression(centered)(boxes, scores, limit, *thresholds)
