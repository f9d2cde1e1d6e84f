"""Matrix products and convolutions, as tiles in local memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import (
    always_equal,
    ceil_div,
    computed,
    round_up,
    varies,
)
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.gpu import workgroup_reduce
from workbench.backends.opencl.kernels.gpu.matrices import Matrices, is_adjacent_along
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    gpu_kernel,
    items_to_fill,
    largest_group,
    typical,
)
from workbench.backends.opencl.kernels.gpu.windows import Window3D, check_volumes, filters_code
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

_SLAB = 16
_LEAST_SPLIT_DEPTH = 64  # below this, storing and adding the parts costs more than it gains
_MOST_SPLITS = 32
_PRODUCTS_A_LOAD = 24  # roughly what staging one element costs, in multiply-adds


class _Tile(NamedTuple):
    """An item keeps 4 results along a side of the tile, or 8 along a side of 128."""

    rows: int
    columns: int

    @property
    def item(self) -> tuple[int, int]:
        return max(4, self.rows // 16), max(4, self.columns // 16)

    @property
    def group(self) -> int:
        return self.rows * self.columns // math.prod(self.item)

    def refusal(self, device: DeviceInfo) -> Declined | None:
        return beyond_limits(device, self.group, _SLAB * (self.rows + self.columns + 8))

    def needed_for(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


_SHAPES = "128x128 128x64 64x128 64x64 64x32 32x64 64x16 16x64 32x32"
_TILES = {name: _Tile(*map(int, name.split("x"))) for name in _SHAPES.split()}


@dataclass(frozen=True)
class TiledProduct:
    """What `gpu/product_tiled.cl` multiplies."""

    sizes: dict[str, int]
    typical_shape: tuple[int, int, int]
    """The numbers of batches, rows and columns that the tile is chosen for."""
    operands: dict[str, TensorView]
    defines: dict[str, int]
    loading: list[Code]
    """Defines `ELEMENT_OF_A` and `ELEMENT_OF_B`."""
    storing: list[Code]
    """Defines `STORE_RESULT`, which may read `terms`."""
    terms: dict[str, TensorView] = field(default_factory=dict)
    sum_type: DType = DType.f32


@gpu_kernel(ops.MatMul, priority=Priority.GOOD)
def matmul_tiled(op: ops.MatMul, site: Site) -> list[Launch] | Declined:
    """GEMM: a work-group multiplies tiles in local memory, with up to 8 x 8 sums in each item."""
    matrices = Matrices.of(op, site)
    a, b = matrices.a, matrices.b
    product = TiledProduct(
        matrices.sizes,
        (typical(matrices.batch_shape, 1), typical(matrices.row_shape), typical(b.shape[-1:])),
        {"a": a, "b": b},
        {
            "A_ALONG_DEPTH": is_adjacent_along(a, [a.rank - 1]),
            "B_ALONG_DEPTH": is_adjacent_along(b, [b.rank - 2]),
        },
        [*matrices.addresses, Code('#include "gpu/matmul_operands.cl"\n')],
        [matrices.store],
    )
    return tiled_launches(product, site)


@gpu_kernel(ops.Convolution, priority=Priority.GOOD, check=check_volumes)
def conv_tiled(op: ops.Convolution, site: Site) -> list[Launch] | Declined:
    """The tiled product of the filters and the windows, which are gathered as they are needed."""
    window, filters, output = Window3D.of(op, site), site.inputs[1], site.output
    window = window.flattened() if window.is_pointwise else window
    images, _, *space = output.shape
    sizes = window.sizes | {
        "BATCHES": op.groups,
        "ROWS": window.sizes["GROUP_FEATURES"],
        "DEPTH": math.prod(filters.shape[1:]),
        "COLUMNS": images * math.prod(space),
    }
    store = site.store("STORE_FEATURE", {"feature": [1], "pixel": [0, *range(2, output.rank)]})
    product = TiledProduct(
        sizes,
        (op.groups, typical([sizes["ROWS"]]), typical([images], 1) * typical(space, 1024)),
        {"data": window.data, "filters": filters},
        window.defines | {"A_ALONG_DEPTH": True, "B_ALONG_DEPTH": False},
        [window.data_code, filters_code(filters), Code('#include "gpu/conv_operands.cl"\n')],
        [*window.bias_code, store, Code('#include "gpu/conv_result.cl"\n')],
        window.bias,
    )
    return tiled_launches(product, site)


@gpu_kernel(ops.MatMul, priority=Priority.FAST)
def fully_connected(op: ops.MatMul, site: Site) -> Launch | Declined:
    """GEMV: a team of work-items shares the depth of one column, and reads the weights once."""
    matrices = Matrices.of(op, site)
    if refusal := matrices.too_many_rows():
        return refusal
    b, sizes = matrices.b, matrices.sizes
    if b.is_constant and matrices.shares_b and not is_adjacent_along(b, [b.rank - 2]):
        shape = b.shape[-1], b.shape[-2]
        by_column = site.pack(b, "by column", _by_column, shape=shape)
        matrices = replace(matrices, b=by_column.transposed((1, 0)))
    team = workgroup_reduce.plan(
        site, matrices.b, [matrices.b.rank - 2], workgroup_reduce.LOCAL_MEMORY
    )
    return team.launch(
        "gpu/fully_connected.cl",
        sizes["BATCHES"] * sizes["COLUMNS"],
        reads={"a": matrices.a, "b": matrices.b},
        sizes=sizes,
        defines={"FEW_ROWS": sizes["ROWS"], **summing(sizes["DEPTH"])},
        code=[*matrices.addresses, matrices.store],
    )


def _by_column(weights: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(weights.mT)


def tiled_launches(product: TiledProduct, site: Site) -> list[Launch] | Declined:
    device, sizes = site.device, product.sizes
    tile = _TILES[site.option("tile", _best_tile(product, device), _TILES)]
    if refusal := tile.refusal(device):
        return refusal
    tiles = sizes["BATCHES"] * tile.needed_for(sizes["ROWS"], sizes["COLUMNS"])
    splits = site.option("splits", 0, (1, 2, 4, 8, 16)) or _splits(product, tile, device)
    sizes = sizes | {"SPLITS": splits}
    item_rows, item_columns = tile.item
    tiling = {"TILE_ROWS": tile.rows, "TILE_COLUMNS": tile.columns, "SLAB": _SLAB}
    tiling |= summing(sizes["DEPTH"] // splits if product.sum_type.is_float else 0)
    multiply = Launch(
        "gpu/product_tiled.cl",
        work=(tiles * splits * tile.group,),
        group=(tile.group,),
        reads=product.operands | product.terms,
        sizes=sizes,
        defines=product.defines | tiling | {"ITEM_ROWS": item_rows, "ITEM_COLUMNS": item_columns},
        code=[*product.loading, *product.storing],
        width=1,
    )
    if always_equal(splits, 1):
        return [multiply]
    # A call that needs no split launches an idle sum, so that every call has the same kernels.
    results = computed(_summed, splits, sizes["BATCHES"] * sizes["ROWS"] * sizes["COLUMNS"])
    partial = site.scratch(product.sum_type, (splits, results))
    add = Launch(
        "gpu/sum_splits.cl",
        work=(results,),
        group=(largest_group(device),),
        reads={"partial": partial, **product.terms},
        sizes=sizes,
        code=product.storing,
        width=1,
    )
    return [replace(multiply, writes={"partial": partial}), add]


def _summed(splits: int, results: int) -> int:
    return results if splits > 1 else 1


def _best_tile(product: TiledProduct, device: DeviceInfo) -> str:
    """The tile with the least work, padding and loads included, that leaves no unit idle."""
    batches, rows, columns = product.typical_shape
    splits = max(1, _most_splits(typical([product.sizes["DEPTH"]])))

    def cost(name: str) -> tuple[bool, bool, float]:
        tile = _TILES[name]
        tiles = batches * tile.needed_for(rows, columns)
        # 8 x 8 sums need more registers than a lane of an Intel GPU has.
        is_too_large = max(tile) > 64 and (
            device.is_intel or tiles * tile.group < items_to_fill(device)
        )
        area = round_up(rows, tile.rows) * round_up(columns, tile.columns)
        work = area * (1 + _PRODUCTS_A_LOAD / tile.rows + _PRODUCTS_A_LOAD / tile.columns)
        busy = min(1, tiles * splits / device.compute_units)
        return tile.refusal(device) is not None, is_too_large, work / busy

    return min(_TILES, key=cost)


def _most_splits(depth: int) -> int:
    return computed(min, _MOST_SPLITS, depth // _LEAST_SPLIT_DEPTH)


def _splits(product: TiledProduct, tile: _Tile, device: DeviceInfo) -> int:
    """Into how many parts to cut the depth, so that a small product still fills the device."""
    batches, rows, depth, columns = (
        product.sizes[n] for n in ("BATCHES", "ROWS", "DEPTH", "COLUMNS")
    )
    most = _most_splits(depth)
    if not varies(depth) and most <= 1:
        return 1
    items = batches * tile.needed_for(rows, columns) * tile.group
    return computed(max, 1, computed(min, most, items_to_fill(device) // items))
