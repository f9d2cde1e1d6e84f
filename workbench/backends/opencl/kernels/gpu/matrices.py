"""A MatMul as the kernels of both GPU families see it: batches of rows, depth and columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench import ops
from workbench.backends.opencl.codegen.addressing import Coordinates, offset_macro
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.sizes import always_equal, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.portable.matrix import as_matrices
from workbench.backends.opencl.plan.candidates import Declined, Site

FEW_ROWS = 4


@dataclass(frozen=True)
class Matrices:
    """`a` is (batch..., rows, depth) and `b` (batch..., depth, columns).

    If all batches share `b`, they count as more rows: one tall product makes better tiles.
    """

    a: TensorView
    b: TensorView
    shares_b: bool
    coordinates: Coordinates
    """The axes of the output that "batch", "row" and "column" run over."""
    store: Code
    """Defines `STORE_RESULT(value, batch, row, column)`."""

    @staticmethod
    def of(op: ops.MatMul, site: Site) -> Matrices:
        left, right = site.inputs[:2]
        # An operand that is a vector leaves the output without that axis.
        batch_rank = site.output.rank - (left.rank > 1) - (right.rank > 1)
        a = as_matrices(left, op.transpose_a, is_row=True)
        b = as_matrices(right, op.transpose_b, is_row=False)
        shares_b = all(always_equal(extent, 1) for extent in b.shape[:-2])
        first_row_axis = 0 if shares_b else batch_rank
        first_column_axis = batch_rank + (left.rank > 1)
        coordinates = {
            "batch": range(first_row_axis),
            "row": range(first_row_axis, first_column_axis),
            "column": range(first_column_axis, site.output.rank),
        }
        batch = site.output.shape[:batch_rank]
        a = a.broadcast_to((*batch, *a.shape[-2:]))
        b = b if shares_b else b.broadcast_to((*batch, *b.shape[-2:]))
        return Matrices(a, b, shares_b, coordinates, site.store("STORE_RESULT", coordinates))

    @property
    def batch_shape(self) -> Sequence[int]:
        return self.a.shape[: self._batch_rank]

    @property
    def row_shape(self) -> Sequence[int]:
        return self.a.shape[self._batch_rank : -1]

    @property
    def sizes(self) -> dict[str, int]:
        return {
            "BATCHES": math.prod(self.batch_shape),
            "ROWS": math.prod(self.row_shape),
            "DEPTH": self.a.shape[-1],
            "COLUMNS": self.b.shape[-1],
        }

    @property
    def addresses(self) -> list[Code]:
        """`A_AT(batch, row, k)` and `B_AT(batch, k, column)`."""
        batch, a, b = range(self._batch_rank), self.a, self.b
        rows = range(self._batch_rank, a.rank - 1)
        return [
            offset_macro("A_AT", a, {"batch": batch, "row": rows, "k": [a.rank - 1]}),
            offset_macro("B_AT", b, {"batch": batch, "k": [b.rank - 2], "column": [b.rank - 1]}),
        ]

    def too_many_rows(self) -> Declined | None:
        """Why a GEMV kernel, which holds all rows at once, cannot take the product."""
        rows = self.sizes["ROWS"]
        if varies(rows):
            return Declined("the number of rows changes from call to call")
        return (
            Declined(f"it takes at most {FEW_ROWS} rows, not {rows}") if rows > FEW_ROWS else None
        )

    @property
    def _batch_rank(self) -> int:
        return 0 if self.shares_b else self.a.rank - 2


def is_adjacent_along(tensor: TensorView, axes: Iterable[int]) -> bool:
    """Whether successive elements along `axes` mostly lie side by side."""
    runs = tensor.strided_axes(axes)
    return bool(runs) and (runs[-1].block > 1 or always_equal(runs[-1].stride, 1))


def starts_on_words(tensor: TensorView, axis: int) -> bool:
    """Whether each line along `axis` starts at a multiple of 4 bytes.

    A dynamic stride is guarded: it is as a rule a multiple of the line's own fixed length.
    """
    steps = (stride for at, stride in enumerate(tensor.strides) if at != axis)
    in_word = 4 // tensor.dtype.itemsize
    return in_word <= 1 or all(step % in_word == 0 for step in (tensor.offset, *steps))
