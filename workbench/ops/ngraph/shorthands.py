"""Small nGraph ops that one or two of ours express."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ir import DType, Value, require
from workbench.ops import reduction
from workbench.ops.arithmetic import multiply, subtract
from workbench.ops.indexing import gather, scatter_nd
from workbench.ops.logic import convert, equal
from workbench.ops.operands import as_value
from workbench.ops.random import RandomUniform
from workbench.ops.shapes import as_shape, unsqueeze


def scale_shift(x: Value, scale: Any, shift: Any) -> Value:
    return multiply(x, scale) + shift


def squared_difference(a: Any, b: Any) -> Value:
    difference = subtract(a, b)
    return difference * difference


def all(x: Value, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
    """Whether every element over `axis`, or over all axes, is true. True of no elements."""
    require(x.dtype is DType.bool, f"`all` works on booleans; got {x}")
    return reduction.min(x, axis, keepdims)


def any(x: Value, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
    """Whether some element over `axis`, or over all axes, is true. False of no elements."""
    require(x.dtype is DType.bool, f"`any` works on booleans; got {x}")
    return reduction.max(x, axis, keepdims)


def embedding_lookup(indices: Value, weights: Any) -> Value:
    """The rows of a matrix that the indices name. MXNet gives these as floats."""
    weights = as_value(weights)
    require(weights.rank == 2, f"embedding_lookup needs a matrix of weights; got {weights}")
    return gather(weights, convert(indices, "i64") if indices.dtype.is_float else indices)


def scatter_add(x: Value, indices: Any, updates: Any) -> Value:
    """x with the updates added at indices into its first axis. Repeats accumulate."""
    return scatter_nd_add(x, unsqueeze(as_value(indices), -1), updates)


def scatter_nd_add(x: Value, indices: Any, updates: Any) -> Value:
    """x with the updates added where `gather_nd` would read. Repeats accumulate."""
    return scatter_nd(x, indices, as_value(updates, x), "add")


def generate_mask(
    training: Any, shape: Any, probability: float, dtype: Any = "f32", seed: int | None = None
) -> Value:
    """Dropout's mask: ones with `probability`, else zeros; all ones if `training` is zero.

    As in nGraph, a `seed` gives the same mask on every call.
    """
    require(0 <= probability <= 1, f"{probability} is not a probability")
    kept = RandomUniform(seed=seed, repeats=seed is not None)(as_shape(shape)) < probability
    return convert(kept | equal(convert(as_value(training), "f32"), 0), dtype)
