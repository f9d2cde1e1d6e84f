"""Depthwise convolution and pooling, from patches of the input in local memory."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, round_up
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    even_tile,
    gpu_kernel,
    largest_group,
    local_room,
    typical,
)
from workbench.backends.opencl.kernels.gpu.windows import (
    Window3D,
    check_planes,
    filters_code,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site

_GROUP = 128
_PATCH_FLOATS = 4096  # leaves room for several work-groups on a compute unit


@gpu_kernel(ops.Convolution, priority=Priority.FAST, check=check_planes)
def depthwise_tiled(op: ops.Convolution, site: Site) -> Launch | Declined:
    """A work-group copies a patch of each of its feature maps into local memory, and slides."""
    window = Window3D.of(op, site)
    return window.not_depthwise() or _tiled(window, site)


@gpu_kernel((ops.MaxPool, ops.AvgPool), priority=Priority.GOOD, check=check_planes)
def pool_tiled(op: ops.MaxPool | ops.AvgPool, site: Site) -> Launch | Declined:
    """A work-group copies a patch of each of its feature maps into local memory, and slides."""
    return _tiled(Window3D.of(op, site), site)


def _tiled(window: Window3D, site: Site) -> Launch | Declined:
    device, y, x = site.device, window.y, window.x
    group = min(_GROUP, largest_group(device))
    room = min(_PATCH_FLOATS, local_room(device))
    item_y = site.option("rows", 2 if typical([y.outputs]) > 8 else 1, (1, 2, 4))
    tile_x = even_tile(x.outputs, min(group, 32) if typical([y.outputs]) > 1 else group)
    tile_y = round_up(even_tile(y.outputs, group // tile_x * item_y), item_y)
    while y.reach(tile_y) * x.reach(tile_x) > room and (tile_y > item_y or tile_x > 1):
        if tile_y > item_y:
            tile_y = round_up(tile_y // 2, item_y)
        else:
            tile_x //= 2
    items, patch = tile_y // item_y * tile_x, y.reach(tile_y) * x.reach(tile_x)
    planes = max(1, min(group // items, room // patch))
    if refusal := beyond_limits(device, planes * items, planes * patch):
        return refusal
    sizes, filters = window.sizes, window.filters
    tiles = ceil_div(y.outputs, tile_y) * ceil_div(x.outputs, tile_x)
    groups = ceil_div(sizes["IMAGES"] * sizes["FEATURES"], planes) * tiles
    tiling = {"TILE_Y": tile_y, "TILE_X": tile_x, "ITEM_Y": item_y, "PLANES": planes}
    return Launch(
        "gpu/window_tiled.cl",
        work=(groups * planes * items,),
        group=(planes * items,),
        reads={"data": window.data, **({"filters": filters} if filters else {}), **window.bias},
        sizes=sizes,
        defines={**window.defines, **window.folding, **tiling},
        code=[*window.code, *([filters_code(filters)] if filters else [])],
    )
