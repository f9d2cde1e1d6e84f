"""Matrix products by block reads and shuffles."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, varies
from workbench.backends.opencl.kernels.gpu.matrices import Matrices, is_adjacent_along
from workbench.backends.opencl.kernels.gpu.occupancy import typical
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import (
    LANES,
    SubGroupTile,
    has_whole_blocks,
    in_panels,
    intel_kernel,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site


@intel_kernel(ops.MatMul, priority=Priority.FAST)
def matmul_sub_group(op: ops.MatMul, site: Site) -> Launch | Declined:
    """A sub-group keeps up to 8 x 32 sums in registers. Constant weights are packed in panels."""
    return _launch(Matrices.of(op, site), site)


@intel_kernel(ops.MatMul, priority=Priority.BEST)
def fully_connected_sub_group(op: ops.MatMul, site: Site) -> Launch | Declined:
    """GEMV: one tile holds all rows, so the weights are read once. Sub-groups share its depth."""
    matrices = Matrices.of(op, site)
    return matrices.too_many_rows() or _launch(matrices, site)


def _launch(matrices: Matrices, site: Site) -> Launch | Declined:
    a, weights, sizes = matrices.a, matrices.b, matrices.sizes
    depth, columns = weights.shape[-2:]
    is_packed = weights.is_constant and matrices.shares_b and not varies(depth, columns)
    if not is_packed and is_adjacent_along(weights, [weights.rank - 2]):
        return Declined("B is transposed and not constant, so its lanes would read far apart")
    batches, rows = typical(matrices.batch_shape, 1), typical(matrices.row_shape)
    # Unpacked weights need an address in each lane, which leaves registers for one block only.
    tile = SubGroupTile.choose(site, rows, columns, batches, may_pair=is_packed)
    if is_packed:

        def pack(b: np.ndarray) -> np.ndarray:
            return in_panels(b.mT.reshape(1, columns, depth, 1), tile.columns, LANES)

        weights = site.pack(weights, ("sub-group panels", tile.columns), pack)
    return tile.launch(
        "intel_gpu/matmul_sub_group.cl",
        site,
        sizes["BATCHES"] * ceil_div(sizes["ROWS"], tile.rows) * ceil_div(columns, tile.columns),
        depth,
        ceil_div(depth, LANES),
        reads={"a": a, "weights": weights},
        sizes=sizes,
        defines={"BLOCK_READS": has_whole_blocks(a), "PACKED": is_packed},
        code=[*matrices.addresses, matrices.store],
    )
