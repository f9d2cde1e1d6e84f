"""Copies between layouts whose innermost axes differ."""

from __future__ import annotations

import math

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu.matrices import is_adjacent_along
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    even_tile,
    gpu_kernel,
    largest_group,
)
from workbench.backends.opencl.lowered_ops import Reorder
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site

_SIDE = 32


@gpu_kernel(Reorder, priority=Priority.GOOD, epilogue=False)
def reorder_tiled(op: Reorder, site: Site) -> Launch | Declined:
    """A work-group turns a tile round in local memory, so that reads and writes both coalesce."""
    [data], output = site.inputs, site.output
    read, written = _innermost(data), _innermost(output)
    if read is None or written is None or read == written:
        return Declined("a plain copy already reads and writes neighbouring elements")
    columns = _widened(data, read, without=[written])
    rows = _widened(output, written, without=columns)
    batch = [axis for axis in range(data.rank) if axis not in (*rows, *columns)]
    coordinates = {"batch": batch, "row": rows, "column": columns}
    batches, height, width = (math.prod(data.shape[a] for a in of) for of in coordinates.values())
    tile_rows, tile_columns = even_tile(height, _SIDE), even_tile(width, _SIDE)
    group = largest_group(site.device) // 2 or 1
    tiles = batches * ceil_div(height, tile_rows) * ceil_div(width, tile_columns)
    return beyond_limits(site.device, group, tile_rows * (tile_columns + 1)) or Launch(
        "gpu/reorder_tiled.cl",
        work=(tiles * group,),
        group=(group,),
        reads={"data": data},
        sizes={"ROWS": height, "COLUMNS": width},
        defines={"GROUP": group, "TILE_ROWS": tile_rows, "TILE_COLUMNS": tile_columns},
        code=[offset_macro("DATA_AT", data, coordinates), site.store("STORE_RESULT", coordinates)],
    )


def _innermost(tensor: TensorView) -> int | None:
    return next((a for a in range(tensor.rank) if is_adjacent_along(tensor, [a])), None)


def _widened(tensor: TensorView, axis: int, without: list[int]) -> list[int]:
    """`axis` with the axes before it that continue it in memory, as an image's rows do."""
    axes = [axis]
    while axes[0] > 0 and axes[0] - 1 not in without:
        wider = [axes[0] - 1, *axes]
        if len(tensor.strided_axes(wider)) > 1:
            break
        axes = wider
    return axes
