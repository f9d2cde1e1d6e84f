"""3x3 convolution with fewer multiplications. kernels_cl/cpu/winograd.cl explains how."""

from __future__ import annotations

import math

import numpy as np

from workbench import ops
from workbench.backends.opencl.candidates import Declined, Site
from workbench.backends.opencl.kernels.cpu.convolutions import with_bias
from workbench.backends.opencl.kernels.cpu.operands import (
    filled,
    finish_code,
    pixel_rows,
    pixel_sizes,
)
from workbench.backends.opencl.kernels.cpu.tasks import balanced_blocks, task_kernel, task_launch
from workbench.backends.opencl.kernels.cpu.tiles import CACHED_BYTES, WORD_BYTES, choose_tile
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.launch import Launch
from workbench.backends.opencl.sizes import ceil_div, round_up, varies
from workbench.ir import DType

# The positive points at which each size of tile evaluates its polynomials. The textbook's 1 and 2
# for tiles of 4 give three times the rounding error of these.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}

# The costs that decide the size of tile, in multiply-adds.
_COST_OF_TRANSFORM = 24  # of one element of a patch, for one channel or feature
_COST_OF_FETCH = 11  # of one weight, from memory
_LARGEST_COST_SHARE = 0.85  # of direct convolution's, which rounds less and has smaller weights


@task_kernel(ops.Convolution, check=check_images)
def conv_winograd(op: ops.Convolution, site: Site) -> Launch | Declined:
    """Winograd's minimal filtering: a 3x3 convolution with 2.25 or 4 times fewer products."""
    images, filters = site.inputs[:2]
    window = Window.of_convolution(op, images.shape, filters.shape, site.output.shape)
    is_plain = window.strides == window.dilations == (1, 1) and not window.is_spaced
    if not (filters.is_constant and window.taps == (3, 3) and is_plain and op.groups == 1):
        return Declined("it takes constant 3x3 filters with no stride, dilation or groups")
    features, channels = filters.shape[:2]
    costs = _cost_shares(window, images.shape[0], channels, features)
    size = site.option("tile", min(costs, key=costs.__getitem__), among=costs)
    if costs[size] > _LARGEST_COST_SHARE and "tile" not in site.options:
        return Declined("the images have too few pixels or channels to repay the transforms")

    elements, patches = (size + 2) ** 2, images.shape[0] * _patches(window.outputs, size)
    is_cached = elements * channels * features * WORD_BYTES <= 2 * CACHED_BYTES
    # With few patches the weights come from memory as fast as they can, which narrow panels suit.
    has_few = not varies(*window.outputs) and _patches(window.outputs, size) <= 16
    tile = choose_tile(site, patches, features, most_vectors=2 if has_few else 4)
    most_patches = site.option("patches", 12 if is_cached else 32, among=(12, 24, 32, 50))
    panels = tile.panels(features)
    blocks = balanced_blocks(site.device, ceil_div(patches, 2), most_patches // 2, panels)
    if not varies(blocks):
        most_patches = 2 * ceil_div(ceil_div(patches, 2), blocks)
    workers = min(site.device.compute_units, blocks * panels)
    pitch = round_up(channels, tile.width)
    pixels = pixel_rows(site, images)
    weights = site.pack(
        filters,
        ("winograd panels", size, tile.panel_width),
        lambda array: _transformed_filters(array, size, tile.panel_width),
        DType.f32,
    )
    return task_launch(
        "winograd",
        site.device,
        workers,
        tile.width,
        {
            **tile.defines,
            "TILE": size,
            "NEAR": _POINTS[size][0],
            "FAR": _POINTS[size][-1],
            "MOST_PATCHES": most_patches,
        },
        reads={
            "input": pixels,
            "weights": weights,
            "zeros": filled(channels),
        },
        writes={
            "scratch": site.scratch(
                DType.f32, (workers, elements, most_patches * pitch + tile.width)
            )
        },
        sizes={
            **window.sizes,
            **pixel_sizes(pixels),
            "IMAGES": images.shape[0],
            "CHANNELS": channels,
            "FEATURES": features,
            "BLOCKS": blocks,
        },
        code=finish_code(with_bias(site), [1], tile.width),
    )


def _patches(extents: tuple[int, ...], size: int) -> int:
    return math.prod(ceil_div(extent, size) for extent in extents)


def _cost_shares(window: Window, images: int, channels: int, features: int) -> dict[int, float]:
    """For each size of tile, its modelled cost over that of direct convolution."""
    # The choice must not change from call to call, so what varies is taken as typical.
    extents = tuple(32 if varies(extent) else extent for extent in window.outputs)
    images = 1 if varies(images) else images
    direct = 9 * channels * features * max(images * math.prod(extents), _COST_OF_FETCH)

    def cost(size: int) -> int:
        patches = images * _patches(extents, size)
        products = channels * features * max(patches, _COST_OF_FETCH)
        return (size + 2) ** 2 * (products + patches * (channels + features) * _COST_OF_TRANSFORM)

    return {size: cost(size) / direct for size in _POINTS}


def _transformed_filters(filters: np.ndarray, size: int, panel_width: int) -> np.ndarray:
    """[feature, channel, 3, 3] as [panel, element, channel, panel_width]."""
    points = [0.0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    along_one_axis = np.array([*rows, [0, 0, 1]])
    transform = np.kron(along_one_axis, along_one_axis).astype(np.float32)
    features, channels = filters.shape[:2]
    taps = np.zeros((9, channels, panel_width), np.float32)
    shape = (ceil_div(features, panel_width), len(transform), channels * panel_width)
    packed = np.empty(shape, np.float32)
    for index, panel in enumerate(packed):
        part = filters[index * panel_width : (index + 1) * panel_width].reshape(-1, channels, 9).T
        taps[..., : part.shape[-1]] = part
        np.einsum("et,tw->ew", transform, taps.reshape(9, -1), out=panel)
    return packed
