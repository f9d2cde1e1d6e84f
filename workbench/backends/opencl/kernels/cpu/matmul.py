"""Matrix products: GEMM, which with one row serves as GEMV."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import always_equal, ceil_div, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.operands import as_f32, finish_code
from workbench.backends.opencl.kernels.cpu.tasks import (
    balanced_blocks,
    task_kernel,
    task_launch,
)
from workbench.backends.opencl.kernels.cpu.tiles import (
    CACHED_BYTES,
    MOST_TILES,
    WORD_BYTES,
    Tile,
    choose_tile,
    packed_panels,
    takes_all_panels,
    tiles_a_task,
)
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType

_PRIVATE_DEPTH = 256  # steps of a panel that a task packs for itself at a time


@task_kernel(ops.MatMul)
def matmul_panels(op: ops.MatMul, site: Site) -> Launch:
    """A GEMM microkernel over panels of columns. Constant weights are packed beforehand."""
    a, b = site.inputs
    left, right = as_matrices(
        as_f32(site, a), b if b.is_constant else as_f32(site, b), op.transpose_a, op.transpose_b
    )
    tile = choose_tile(site, left.shape[-2], right.shape[-1])
    if not right.is_constant:
        return product_launch(site, left, right, tile, is_packed=False)
    packed = site.pack(
        right,
        ("panels", tile.panel_width),
        lambda weights: packed_panels(weights, tile.panel_width),
        DType.f32,
        packed_shape(right.shape, tile),
    )
    return product_launch(site, left, packed, tile, is_packed=True)


def as_matrices(
    a: TensorView, b: TensorView, transpose_a: bool = False, transpose_b: bool = False
) -> tuple[TensorView, TensorView]:
    """[..., rows, depth] and [..., depth, columns]. A batch that shares `b` becomes more rows."""
    if a.rank == 1:
        a = a.broadcast_to((1, *a.shape))
    if b.rank == 1:
        b, transpose_b = b.broadcast_to((1, *b.shape)), True
    a, b = _swapped(a) if transpose_a else a, _swapped(b) if transpose_b else b
    rows = a.strided_axes(range(a.rank - 1))
    if len(rows) == 1 and all(always_equal(extent, 1) for extent in b.shape[:-2]):
        a = replace(a, shape=(rows[0].size, a.shape[-1]), strides=(rows[0].stride, a.strides[-1]))
        b = replace(b, shape=b.shape[-2:], strides=b.strides[-2:])
    return a, b


def packed_shape(shape: Sequence[int], tile: Tile) -> tuple[int, ...]:
    """Of packed matrices [..., depth, columns]: each stays a matrix, with a row a panel."""
    return (*shape[:-2], tile.panels(shape[-1]), shape[-2] * tile.panel_width)


def product_launch(
    site: Site, left: TensorView, right: TensorView, tile: Tile, is_packed: bool
) -> Launch:
    """`left` times `right`, in words of f32 or of paired integers, into the site's output."""
    has_columns = site.inputs[1].rank > 1
    columns = site.output.shape[-1] if has_columns else 1
    rows, depth = left.shape[-2:]
    batch = _batch_shape(site, left, right)
    is_cached = is_packed and not batch and takes_all_panels(site, rows, depth, columns)
    if is_packed:
        most_tiles = tiles_a_task(site, depth * columns)
        whole = CACHED_BYTES // (tile.panel_width * WORD_BYTES)
        depth_block = site.option("depth", whole // 2, among=(whole // 16, whole // 4, whole))
    else:
        most_tiles = MOST_TILES
        depth_block = site.option("depth", _PRIVATE_DEPTH, among=(64, 128, 512))
    is_whole = not varies(depth) and depth <= depth_block
    is_cached = is_cached and is_whole
    tasks_a_block = math.prod(batch) * (1 if is_cached else tile.panels(columns))
    blocks = balanced_blocks(site.device, ceil_div(rows, tile.rows), most_tiles, tasks_a_block)
    sizes = {"M": rows, "K": depth, "N": columns, "BLOCKS": blocks}
    sizes |= {"LEFT_ROW_STRIDE": left.strides[-2], "LEFT_DEPTH_STRIDE": left.strides[-1]}
    if not is_packed:
        sizes |= {"RIGHT_DEPTH_STRIDE": right.strides[-2], "RIGHT_COLUMN_STRIDE": right.strides[-1]}
    return task_launch(
        "matmul",
        site.device,
        blocks * tasks_a_block,
        tile.width,
        {
            **tile.defines,
            **tile.edge_defines(rows),
            **summing(depth if left.dtype.is_float else 0),
            "INTEGERS": left.dtype.is_integer,
            "PRIVATE_PANEL": not is_packed,
            "MOST_TILES": most_tiles,
            "DEPTH_BLOCK": depth_block,
            "ONE_DEPTH_BLOCK": is_whole,
            "CACHED_WEIGHTS": is_cached,
        },
        reads={"left": left, "right": right},
        sizes=sizes,
        code=[
            *finish_code(site, [site.output.rank - 1] * has_columns, tile.width),
            batch_offset("LEFT_OFFSET", left, batch),
            batch_offset("RIGHT_OFFSET", right, batch),
        ],
    )


def batch_offset(name: str, matrices: TensorView, batch: Sequence[int]) -> Code:
    """Define `name(index)` as where a matrix starts, once `matrices` is broadcast over `batch`."""
    spread = matrices.broadcast_to((*batch, *matrices.shape[-2:]))
    return offset_macro(name, spread, {"index": range(len(batch))})


def _batch_shape(site: Site, left: TensorView, right: TensorView) -> tuple[int, ...]:
    return site.output.shape[: max(left.rank, right.rank) - 2]


def _swapped(matrices: TensorView) -> TensorView:
    rank = matrices.rank
    return matrices.transposed((*range(rank - 2), rank - 1, rank - 2))
