"""Convolutions and pooling on images whose channels lie in blocks of 16."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_divides, always_equal, ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.gpu import integers
from workbench.backends.opencl.kernels.gpu.occupancy import (
    FLOATS,
    FLOATS_AND_BF16,
    even_tile,
    typical,
)
from workbench.backends.opencl.kernels.gpu.windows import (
    VARIABLE_FILTERS,
    Window3D,
    check_planes,
    check_volumes,
)
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import (
    LANES,
    SubGroupTile,
    group_size,
    in_panels,
    intel_kernel,
)
from workbench.backends.opencl.passes.layouts import LayoutPreference
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType, Layout, Op, TensorType, Types

_MOST_FIRST_LAYER_CHANNELS = 4
# What the registers hold beside a tile of sums: blocks of 16 floats of input, and unrolled taps.
_LONGEST_PLANAR_LINE = 8
_MOST_LINE_TAPS = 7
_MOST_PLANAR_TAPS = 16


def layout_preference(
    device: DeviceInfo, op: Op, inputs: Types, output: TensorType
) -> LayoutPreference | None:
    """Convolutions write blocks of 16 features, and all but a first layer read them."""
    dtypes = FLOATS_AND_BF16 if device.matrix_lanes else FLOATS
    if not isinstance(op, ops.Convolution) or inputs[0].dtype not in dtypes:
        return integers.layout_preference(op, inputs, output)
    if check_volumes(op, inputs):
        return None
    blocked = Layout("blocked16", tuple(range(output.rank)), ((1, LANES),))
    return LayoutPreference(blocked, {} if _has_few_channels(inputs[0].shape[1]) else {0: blocked})


@intel_kernel(ops.Convolution, priority=Priority.BEST, check=check_planes)
def depthwise_blocked(op: ops.Convolution, site: Site) -> Launch | Declined:
    """Each lane slides the filter of one feature along a line of pixels that it keeps."""
    window, filters = Window3D.of(op, site), site.inputs[1]
    if refusal := window.not_depthwise():
        return refusal
    if not filters.is_constant:
        return VARIABLE_FILTERS
    return _slide(window, site, {"weights": _packed(site, 1, LANES, depth_block=1)})


@intel_kernel((ops.MaxPool, ops.AvgPool), priority=Priority.FAST, check=check_planes)
def pool_blocked(op: ops.MaxPool | ops.AvgPool, site: Site) -> Launch | Declined:
    """Each lane slides the window of one feature along a line of pixels that it keeps."""
    if site.inputs[0].block != (1, LANES):
        return Declined(f"the channels are not in blocks of {LANES}")
    return _slide(Window3D.of(op, site), site, {})


@intel_kernel(ops.Convolution, priority=Priority.FAST, check=check_volumes)
def conv_first_layer(op: ops.Convolution, site: Site) -> Launch | Declined:
    """Reads a few planar channels with a pixel in each lane, and writes blocks of features."""
    window = Window3D.of(op, site)
    if not _has_few_channels(window.data.shape[1]):
        return Declined(f"the data has more than {_MOST_FIRST_LAYER_CHANNELS} channels")
    tile = _tile(window, site)
    if (
        window.x.taps > _MOST_PLANAR_TAPS
        or window.x.reach(tile.rows) > _LONGEST_PLANAR_LINE * LANES
    ):
        return Declined("the window is too wide for the registers")
    return _convolve("intel_gpu/conv_first_layer.cl", window, site, tile, 1, {})


@intel_kernel(ops.Convolution, priority=Priority.FAST, check=check_volumes)
def conv_1x1(op: ops.Convolution, site: Site) -> Launch | Declined:
    """Takes all pixels of an image as one line, and fetches 4 of them with each block read."""
    window = Window3D.of(op, site)
    if not window.is_pointwise:
        return Declined("the window is not one pixel, with no stride and no padding")
    return _convolve_blocks(window.flattened(), site)


@intel_kernel(ops.Convolution, priority=Priority.FAST, check=check_volumes)
def conv_blocked(op: ops.Convolution, site: Site) -> Launch | Declined:
    """A sub-group keeps up to 8 pixels of 32 features, and shuffles 16 channels past them."""
    return _convolve_blocks(Window3D.of(op, site), site)


def _has_few_channels(channels: object) -> bool:
    return type(channels) is int and channels <= _MOST_FIRST_LAYER_CHANNELS


def _tile(window: Window3D, site: Site, may_pair: bool = True) -> SubGroupTile:
    sizes = window.sizes
    lines = typical([sizes["IMAGES"]], 1) * typical([window.z.outputs, window.y.outputs], 32)
    repeats = lines * sizes["GROUPS"]
    return SubGroupTile.choose(site, window.x.outputs, sizes["GROUP_FEATURES"], repeats, may_pair)


def _convolve_blocks(window: Window3D, site: Site, may_pair: bool = True) -> Launch | Declined:
    sizes, tile = window.sizes, _tile(window, site, may_pair)
    starts_on_blocks = sizes["GROUPS"] == 1 or always_divides(LANES, sizes["GROUP_CHANNELS"])
    defines = _line_defines(window, tile.rows, starts_on_blocks)
    launch = _convolve("intel_gpu/conv_blocked.cl", window, site, tile, LANES, defines)
    if may_pair and isinstance(launch, Launch) and launch.defines["LONG_SUM"]:
        # The totals of a long sum take the registers of the second block.
        return _convolve_blocks(window, site, may_pair=False)
    return launch


def _convolve(
    file: str,
    window: Window3D,
    site: Site,
    tile: SubGroupTile,
    depth_block: int,
    defines: dict[str, int],
) -> Launch | Declined:
    if not site.inputs[1].is_constant:
        return VARIABLE_FILTERS
    sizes, z, y, x = window.sizes, window.z, window.y, window.x
    weights = _packed(site, sizes["GROUPS"], tile.columns, depth_block)
    panels = sizes["IMAGES"] * sizes["GROUPS"] * ceil_div(sizes["GROUP_FEATURES"], tile.columns)
    return tile.launch(
        file,
        site,
        panels * z.outputs * y.outputs * ceil_div(x.outputs, tile.rows),
        window.terms,
        ceil_div(sizes["GROUP_CHANNELS"], depth_block) * z.taps * y.taps,
        reads={"data": window.data, "weights": weights, **window.bias},
        sizes=sizes,
        defines=window.defines | defines,
        code=window.code,
    )


def _slide(window: Window3D, site: Site, weights: dict[str, TensorView]) -> Launch:
    sizes, group = window.sizes, group_size(site.device)
    pixels = site.option("rows", even_tile(window.x.outputs, 8), (1, 2, 4, 7, 8))
    is_one_to_one = sizes["GROUP_FEATURES"] == 1 and always_equal(sizes["GROUP_CHANNELS"], 1)
    lines = sizes["IMAGES"] * ceil_div(sizes["FEATURES"], LANES) * window.y.outputs
    return Launch(
        "intel_gpu/window_blocked.cl",
        work=(lines * ceil_div(window.x.outputs, pixels) * LANES,),
        group=(group,),
        reads={"data": window.data, **weights, **window.bias},
        sizes=sizes,
        defines={
            **window.defines,
            **window.folding,
            **_line_defines(window, pixels, is_one_to_one),
            "GROUP": group,
            "HALVES": window.data.dtype is DType.f16,
            "TILE_ROWS": pixels,
        },
        code=window.code,
    )


def _line_defines(window: Window3D, pixels: int, starts_on_blocks: bool) -> dict[str, int]:
    """The defines that `intel_gpu/line.cl` reads."""
    x, runs = window.x, window.data.strided_axes(window.x.spans)
    is_kept = x.reach(pixels) <= min(LANES, pixels * x.taps) and x.taps <= _MOST_LINE_TAPS
    return {
        "LINE_TAPS": x.taps if is_kept else 1,
        "BLOCK_READS": starts_on_blocks and window.data.block == (1, LANES),
        "ADJACENT_PIXELS": len(runs) == 1 and always_equal(runs[0].stride, LANES),
    }


def _packed(site: Site, groups: int, width: int, depth_block: int) -> TensorView:
    def pack(filters: np.ndarray) -> np.ndarray:
        grouped = filters.reshape(groups, len(filters) // groups, filters.shape[1], -1)
        return in_panels(grouped, width, depth_block)

    return site.pack(site.inputs[1], ("sub-group filters", groups, width, depth_block), pack)
