"""Products over any number of axes, built on MatMul."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.ir import Value, dims, require
from workbench.ir.types import same_dim
from workbench.ops.linear import matmul
from workbench.ops.operands import as_value, reshaped


def dot(a: Any, b: Any, axes: int | None = None) -> Value:
    """`numpy.tensordot`: contracts the last `axes` axes of a with the first of b.

    `axes` defaults to 1, or to 0 if either operand is a scalar.
    """
    a, b = as_value(a, b), as_value(b, a)
    count = min(a.rank, b.rank, 1) if axes is None else axes
    if count == 0:
        return (reshaped(a, (*a.shape, *[1] * b.rank)) if a.rank else a) * b
    return contract(matmul, a, b, count)


def contract(multiply: Callable[[Value, Value], Value], a: Value, b: Value, count: int) -> Value:
    """`dot` over `count` axes, by any product of matrices."""
    require(0 <= count <= min(a.rank, b.rank), f"dot cannot contract {count} axes of {a} and {b}")
    if count == 1 and b.rank <= 2:
        return multiply(a, b)
    rows, columns = a.shape[: a.rank - count], b.shape[count:]
    pairs = zip(a.shape[a.rank - count :], b.shape[:count], strict=True)
    depth = dims.product(same_dim(m, n, f"the contracted extents of {a} and {b}") for m, n in pairs)
    matrices = reshaped(a, (*rows, depth), b), reshaped(b, (depth, dims.product(columns)), a)
    return reshaped(multiply(*matrices), (*rows, *columns), b)


def batch_matmul(a: Any, b: Any) -> Value:
    """(batch, rows, depth) by (batch, depth, columns). Unlike `matmul`, it never broadcasts."""
    a, b = as_value(a, b), as_value(b, a)
    require(a.rank == b.rank == 3, f"batch_matmul needs operands of rank 3; got {a} and {b}")
    same_dim(a.shape[0], b.shape[0], f"the batch sizes of {a} and {b}")
    return matmul(a, b)
