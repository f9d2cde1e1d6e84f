"""Products and gathers that read packed weights where they lie."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import always_equal, ceil_div
from workbench.backends.opencl.kernels.block_quantized import packed_weights
from workbench.backends.opencl.kernels.portable.indexing import BAD_INDEX
from workbench.backends.opencl.plan.candidates import Site, kernel

_TILE_ROWS = 4


@kernel(ops.BlockQuantizedMatMul, epilogue=True)
def block_quantized_matmul(op: ops.BlockQuantizedMatMul, site: Site) -> Launch:
    """Each work-item dequantizes one row of the weights, for several rows of the input."""
    x, levels, scales, *zeros = site.inputs
    rows, depth, columns = math.prod(x.shape[:-1]), x.shape[-1], levels.shape[0]
    reads, defines = packed_weights(op, levels, scales, next(iter(zeros), None), depth)
    tile_rows = 1 if always_equal(rows, 1) else _TILE_ROWS
    tiles = ceil_div(rows, tile_rows) * columns
    return Launch(
        "portable/block_quantized_matmul.cl",
        reads={"x": x, **reads},
        sizes={"ROWS": rows, "DEPTH": depth, "COLUMNS": columns, "TILES": tiles},
        defines={"TILE_ROWS": tile_rows, **defines},
        code=[_store_by_row(site)],
        **grid.items(tiles, site.device),
    )


@kernel(ops.BlockQuantizedGather, epilogue=True)
def block_quantized_gather(op: ops.BlockQuantizedGather, site: Site) -> Launch:
    """Each work-item dequantizes one block of a row that is asked for."""
    levels, indices, scales, *zeros = site.inputs
    reads, defines = packed_weights(op, levels, scales, next(iter(zeros), None), op.length)
    return Launch(
        "portable/block_quantized_gather.cl",
        reads={"indices": indices, **reads},
        sizes={"PICKS": indices.size, "EXTENT": levels.shape[0], "LENGTH": op.length},
        defines={"ZERO_FILL": op.zero_fill, **defines},
        code=[_store_by_row(site)],
        fault=None if op.zero_fill else BAD_INDEX,
        **grid.items(indices.size * defines["BLOCKS"], site.device),
    )


def _store_by_row(site: Site) -> Code:
    last = site.output.rank - 1
    return site.store("STORE_RESULT", {"row": range(last), "column": [last]})
