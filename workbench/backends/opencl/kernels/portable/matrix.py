"""Matrix products of any element type, and determinants."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen import element_types, grid
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.elementwise import copy_launch
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_equal, ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import Layout

_TILE_ROWS = 8


@kernel(ops.MatMul, epilogue=True, any_layout=True)
def matmul(op: ops.MatMul, site: Site) -> Launch:
    """Each work-item keeps one vector of several rows in registers."""
    a, b = site.inputs
    # An operand that is a vector leaves the output without that axis.
    batch_rank = site.output.rank - (a.rank > 1) - (b.rank > 1)
    batch_axes, batch = range(batch_rank), site.output.shape[:batch_rank]
    row_axes = [batch_rank] if a.rank > 1 else []
    column_axes = [site.output.rank - 1] if b.rank > 1 else []
    a = as_matrices(a, op.transpose_a, is_row=True)
    b = as_matrices(b, op.transpose_b, is_row=False)
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    width = grid.vector_width(columns, site.device, b.dtype)
    if width > 1 and b.is_constant:
        *outer, inner, last = range(b.rank)
        b = site.arranged(b, Layout("column panels", (*outer, last, inner), ((last, width),)))
    elif width > 1 and (b.block or not always_equal(b.strides[-1], 1)):
        b = site.dense(b)
    a, b = a.broadcast_to((*batch, rows, depth)), b.broadcast_to((*batch, depth, columns))
    tile_rows = 1 if always_equal(rows, 1) else _TILE_ROWS
    result = {"batch": batch_axes, "row": row_axes, "column": column_axes}
    matrices = {"batch": batch_axes, "row": [batch_rank], "column": [batch_rank + 1]}
    tiles = math.prod(batch) * ceil_div(rows, tile_rows) * ceil_div(columns, width)
    return Launch(
        "portable/matmul.cl",
        reads={"a": a, "b": b},
        sizes={"ROWS": rows, "DEPTH": depth, "COLUMNS": columns, "TILES": tiles},
        defines={
            "TILE_ROWS": tile_rows,
            "SUM": element_types.computing_type(site.result.dtype),
            **summing(depth if a.dtype.is_float else 0),
        },
        code=[
            offset_macro("A_AT", a, matrices),
            offset_macro("B_AT", b, matrices),
            site.store("STORE_VECTOR", result, "column", width, aligned=True),
            site.store("STORE_ONE", result),
        ],
        width=width,
        **grid.items(tiles, site.device, heavy=True),
    )


def as_matrices(operand: TensorView, is_transposed: bool, is_row: bool) -> TensorView:
    """An operand of a product with its matrices upright; a vector becomes a row or a column."""
    if operand.rank == 1:
        operand, is_transposed = operand.broadcast_to((1, *operand.shape)), not is_row
    *batch, rows, columns = range(operand.rank)
    return operand.transposed((*batch, columns, rows)) if is_transposed else operand


@kernel(ops.Determinant)
def determinant(op: ops.Determinant, site: Site) -> list[Launch]:
    """One work-item eliminates each matrix."""
    [x], y = site.inputs, site.output
    work = site.scratch(x.dtype.widened, x.shape)
    eliminate = Launch(
        "portable/determinant.cl",
        writes={"work": work, "y": y},
        sizes={"COUNT": y.size, "SIDE": x.shape[-1]},
        **grid.items(y.size, site.device, heavy=True),
    )
    return [*([copy_launch(x, work, site.device)] if x.size else []), eliminate]
