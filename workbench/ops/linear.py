"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    Dim,
    FusedOp,
    Op,
    Shape,
    TensorType,
    Types,
    Value,
    require,
)
from workbench.ir.types import broadcast_shapes, same_dim, same_dtype
from workbench.ops.elementwise import FLOATS, NUMBERS, require_kind
from workbench.ops.logic import convert, widened
from workbench.ops.operands import optional


class MatMul(Op):
    """`numpy.matmul`. A transpose flag swaps the last two axes of that operand first."""

    family = "matrix"
    compute_bound = True
    uniform_operands = True
    transpose_a: bool = False
    transpose_b: bool = False

    def problem(self, a: TensorType, b: TensorType) -> tuple[Shape, Dim, Dim, Dim]:
        """The batch shape, and rows, depth and columns. A vector counts as one row or column."""
        require(
            a.rank > self.transpose_a and b.rank > self.transpose_b, "an operand has too few axes"
        )
        left = a.shape[-2:] if a.rank > 1 else (1, *a.shape)
        right = b.shape[-2:] if b.rank > 1 else (*b.shape, 1)
        rows, depth = left[::-1] if self.transpose_a else left
        other, columns = right[::-1] if self.transpose_b else right
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return batch, rows, same_dim(depth, other, "the inner extents"), columns

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = require_kind(same_dtype(a, b), NUMBERS)
        batch, rows, _, columns = self.problem(a, b)
        return TensorType(dtype, (*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return matrix_product(a.mT if self.transpose_a else a, b.mT if self.transpose_b else b)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        a, b = call.inputs
        if b.rank == 1:
            b, dy = b[:, None], dy[..., None]
        if a.rank == 1:
            a, dy = a[None], dy[..., None, :]
        flip_a, flip_b = self.transpose_a, self.transpose_b
        for_a = MatMul(flip_b, True)(b, dy) if flip_a else MatMul(False, not flip_b)(dy, b)
        if b.rank == 2 < a.rank and not flip_a:  # one long product, not a batch of them and a sum
            a, dy = ops.flatten(a, -1), ops.flatten(dy, -1)
        for_b = MatMul(True, flip_a)(dy, a) if flip_b else MatMul(not flip_a, False)(a, dy)
        return for_a, for_b[..., 0] if call.inputs[1].rank == 1 else for_b

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 2 * outputs[0].size * self.problem(inputs[0], inputs[1])[2]


def matrix_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`. NumPy is slow on integers, so those that f64 holds exactly go through it."""
    if a.dtype.kind in "iu" and a.size and b.size:
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
        if np.abs(wide_a).max() * np.abs(wide_b).max() * a.shape[-1] < 2**53:
            return (wide_a @ wide_b).astype(np.int64).astype(a.dtype)
    return a @ b


class Determinant(Op):
    """The determinant of each square matrix."""

    family = "matrix"
    compute_bound = True

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank >= 2, "it needs two axes or more")
        same_dim(x.shape[-2], x.shape[-1], "the sides of the matrix")
        return TensorType(require_kind(x.dtype, FLOATS), x.shape[:-2])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.det(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        """Cofactor (i, j) is the determinant with row i made unit vector j, singular or not."""
        (x,) = call.inputs
        counting = ops.Iota()(ops.shape_tensor(x.shape[-1:], x, shape=()))
        unit = ops.equal(counting[:, None], counting)
        replaced = ops.select(
            unit[:, None, :, None], convert(unit[:, None], x.dtype), x[..., None, None, :, :]
        )
        return (self(replaced) * dy[..., None, None],)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 2 * inputs[0].size * inputs[0].shape[-1] // 3


class Gemm(FusedOp):
    """alpha * a @ b + beta * c on matrices, either of which may be transposed; c is optional."""

    family = "matrix"
    compute_bound = True
    uniform_operands = True
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    beta: float = 1.0

    def decompose(self, a: Value, b: Value, c: Value | None = None) -> Value:
        require(a.rank == b.rank == 2, "a and b must be matrices")
        result = MatMul(self.transpose_a, self.transpose_b)(a, b)
        if self.alpha != 1:
            result = _scaled(result, self.alpha)
        if c is not None and self.beta != 0:
            require(c.rank <= 2, "c has more than two axes")
            result = result + (c if self.beta == 1 else _scaled(c, self.beta))
        return result


def _scaled(x: Value, factor: float) -> Value:
    is_exact = x.dtype.is_float or factor == int(factor)
    return convert((widened(x) if is_exact else convert(x, "f64")) * factor, x.dtype)


matmul = MatMul()
determinant = Determinant()


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    return Gemm(transpose_a, transpose_b, alpha, beta)(a, b, *optional(c))
