"""Ops that move elements where a tensor of indices says. A negative index counts from the end."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir import Cost, RunError, TensorType, Types, Value
from workbench.ir.types import normalize_axis
from workbench.ops.elementwise import INTEGERS, require_kind
from workbench.ops.shapes import Movement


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

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        return Cost(0, inputs[1].nbytes + 2 * outputs[0].nbytes)  # the rest of x is not read


def checked_indices(indices: np.ndarray, extent: int) -> np.ndarray:
    outside = (indices < -extent) | (indices >= extent)
    if outside.any():
        raise RunError(f"index {indices[outside].flat[0]} is out of range for an axis of {extent}")
    return indices.astype(np.int64, copy=False)


def gather(x: Any, indices: Any, axis: int = 0) -> Value:
    return Gather(axis)(x, indices)
