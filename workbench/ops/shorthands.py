"""Small nGraph ops that one or two of ours express."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ir import DType, Value, require
from workbench.ops import reduction
from workbench.ops.arithmetic import multiply, subtract
from workbench.ops.indexing import gather
from workbench.ops.logic import convert
from workbench.ops.operands import as_value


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
