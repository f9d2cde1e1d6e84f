"""Convolution with fewer multiplications. kernels_cl/cpu/winograd.cl explains how."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, computed, round_up, varies
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.cpu.convolutions import with_bias
from workbench.backends.opencl.kernels.cpu.operands import (
    filled,
    finish_code,
    pixel_rows,
    pixel_sizes,
)
from workbench.backends.opencl.kernels.cpu.pairs import on_pairs, pair_panels
from workbench.backends.opencl.kernels.cpu.staging import along_axes
from workbench.backends.opencl.kernels.cpu.tasks import (
    balanced_blocks,
    task_kernel,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.kernels.cpu.tiles import CACHED_BYTES, WORD_BYTES, Tile, choose_tile
from workbench.backends.opencl.kernels.cpu.windows import Extents, Window, check_images
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.lowered_ops import MixedConvolution
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import DType

# The positive points at which each size of tile evaluates its polynomials. The textbook's 1 and 2
# for tiles of 4 give three times the rounding error of these.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}

# The costs that decide the size of tile, in multiply-adds.
_COST_OF_TRANSFORM = {1: 7, 2: 24}  # of an element, for a channel or feature, along so many axes
_COST_OF_FETCH = 11  # of a word of weights, from memory
_COST_OF_LONG_FETCH = 32  # for large filters where AVX-512 has sped up all but the memory
_BF16_TILE = 2  # Tiles of 4 would amplify the rounding of bf16 too much, so they multiply in f32.
_LARGEST_COST_SHARE = 0.85  # of direct convolution's, which rounds less and has smaller weights
_TYPICAL_EXTENTS = {1: 128, 2: 32}  # by the number of axes, for those that vary


class _Patching(NamedTuple):
    """Along each axis: the outputs of a patch, and the runs of three taps that make a filter."""

    tiles: Extents
    chunks: Extents

    @staticmethod
    def of(taps: Extents, size: int) -> _Patching:
        tiles = tuple(size if count > 1 else 1 for count in taps)
        return _Patching(tiles, tuple(ceil_div(count, 3) for count in taps))

    @property
    def elements(self) -> int:
        return math.prod(tile + 2 for tile in self.tiles if tile > 1)

    def depth(self, channels: int, width: int) -> int:
        """Of the products, in which each chunk's channels start at a whole vector."""
        return (math.prod(self.chunks) - 1) * round_up(channels, width) + channels

    def patches(self, extents: Extents, dilations: Extents) -> int:
        axes = zip(extents, self.tiles, dilations, strict=True)
        return math.prod(ceil_div(extent, tile * step) * step for extent, tile, step in axes)


@task_kernel(ops.Convolution, MixedConvolution, check=check_images)
def conv_winograd(op: ops.Convolution, site: Site) -> Launch | Declined:
    """Winograd's minimal filtering: up to 4 times fewer products, and half along one axis."""
    images, filters = site.inputs[:2]
    window = Window.of_convolution(op, images.shape, filters.shape, site.output.shape)
    is_plain = set(window.strides) == {1} and not window.is_spaced and op.groups == 1
    if not (filters.is_constant and is_plain and len(window.taps) <= 2 and max(window.taps) >= 3):
        return Declined("it takes constant 1D or 2D filters of 3 taps or more, no stride or groups")
    features, channels = filters.shape[:2]
    is_mixed = isinstance(op, MixedConvolution)
    costs = _cost_shares(site.device, window, images.shape[0], channels, features, is_mixed)
    size = site.option("tile", min(costs, key=costs.__getitem__), among=costs)
    if costs[size] > _LARGEST_COST_SHARE and "tile" not in site.options:
        return Declined("the images have too few pixels or channels to repay the transforms")

    patching, has_pairs = _Patching.of(window.taps, size), is_mixed and size == _BF16_TILE
    elements, chunks = patching.elements, math.prod(patching.chunks)
    patches_an_image = patching.patches(window.outputs, window.dilations)
    patches = images.shape[0] * patches_an_image
    is_cached = elements * chunks * channels * features * WORD_BYTES <= 2 * CACHED_BYTES
    # With few patches the weights come from memory as fast as they can, which narrow panels suit.
    has_few = not varies(patches_an_image) and patches_an_image <= 16
    tile = choose_tile(site, patches, features, most_vectors=2 if has_few else 4)
    most_patches = site.option("patches", 12 if is_cached else 32, among=(12, 24, 32, 50))
    panels = tile.panels(features)
    tiles, most_tiles = ceil_div(patches, tile.rows), ceil_div(most_patches, tile.rows)
    blocks = balanced_blocks(site.device, tiles, most_tiles, panels)
    most_patches = tile.rows * (most_tiles if varies(blocks) else ceil_div(tiles, blocks))
    workers = computed(min, site.device.compute_units, blocks * panels)
    pitch = chunks * round_up(channels, tile.width)
    pixels = pixel_rows(site, images.as_bits() if is_mixed else images)
    pixels = replace(pixels, dtype=DType.bf16) if is_mixed else pixels

    def pack(array: np.ndarray) -> np.ndarray:
        panels = _transformed_filters(array, patching, tile)
        if not has_pairs:
            return panels
        matrices = panels.reshape(*panels.shape[:2], -1, tile.panel_width)
        return pair_panels(matrices.astype(array.dtype), tile.panel_width)

    key = ("winograd panels", size, tile.width, tile.vectors, has_pairs)
    reads = {"weights": site.pack(filters, key, pack, DType.f32)}
    if has_pairs:
        spare = [(0, 0)] * (filters.rank - 1) + [(0, -features % tile.panel_width)]
        reads["filters"] = site.pack(
            filters.transposed((*range(2, filters.rank), 1, 0)),
            ("features last", tile.panel_width),
            lambda array: np.ascontiguousarray(np.pad(array, spare)),
        )
    launch = task_launch(
        "winograd",
        site.device,
        workers,
        tile.width,
        {
            **tile.defines,
            **tile.edge_defines(patches),
            **summing(chunks * channels),
            "BF16": has_pairs,
            "TILE": size,
            **along_axes("TILE", patching.tiles, 1),
            **along_axes("CHUNKS", patching.chunks, 1),
            "NEAR": _POINTS[size][0],
            "FAR": _POINTS[size][-1],
            "MOST_PATCHES": most_patches,
        },
        reads={"input": pixels, "zeros": filled(channels), **reads},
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
    return on_pairs(launch, site.device) if has_pairs else launch


def _cost_shares(
    device: DeviceInfo, window: Window, images: int, channels: int, features: int, is_mixed: bool
) -> dict[int, float]:
    """For each size of tile, its modelled cost over that of direct convolution."""
    # The choice must not change from call to call, so what varies is taken as typical.
    typical = _TYPICAL_EXTENTS[len(window.taps)]
    extents = tuple(typical if varies(extent) else extent for extent in window.outputs)
    images = 1 if varies(images) else images
    weights = math.prod(window.taps) * channels * features
    is_starved = vector_width(device) == 16 and weights * WORD_BYTES > CACHED_BYTES
    fetch = _COST_OF_LONG_FETCH if is_starved else _COST_OF_FETCH
    pixels = max(images * math.prod(extents), fetch)
    direct = weights * pixels / (2 if is_mixed else 1)

    def cost(size: int) -> float:
        patching = _Patching.of(window.taps, size)
        patches = images * patching.patches(extents, window.dilations)
        depth = patching.depth(channels, vector_width(device, features))
        products = (
            depth * features * max(patches, fetch) / (2 if is_mixed and size == _BF16_TILE else 1)
        )
        transform = _COST_OF_TRANSFORM[sum(tile > 1 for tile in patching.tiles)]
        return patching.elements * (products + patches * (depth + features) * transform)

    return {size: cost(size) / direct for size in _POINTS}


def _filter_transform(size: int, taps: int, chunks: int) -> np.ndarray:
    """Along one axis, [element, chunk, tap]: what each tap adds to each transformed weight."""
    if size == 1:
        return np.ones((1, 1, 1))
    points = [0.0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    of_each_chunk = np.kron(np.eye(chunks), [*rows, [0, 0, 1]])[:, :taps]
    return of_each_chunk.reshape(chunks, size + 2, taps).swapaxes(0, 1)


def _transformed_filters(filters: np.ndarray, patching: _Patching, tile: Tile) -> np.ndarray:
    """[feature, channel, tap...] as [panel, element, depth, panel_width]."""
    features, channels, *taps = filters.shape
    axes = map(_filter_transform, patching.tiles, taps, patching.chunks)
    transform = functools.reduce(np.kron, axes).astype(np.float32)
    pitch, width = round_up(channels, tile.width), tile.panel_width
    depth = patching.depth(channels, tile.width)
    by_tap = np.zeros((math.prod(taps), channels, width), np.float32)
    packed = np.zeros((tile.panels(features), len(transform), depth * width), np.float32)
    for index, panel in enumerate(packed):
        part = filters[index * width : (index + 1) * width].reshape(-1, channels, len(by_tap)).T
        by_tap[..., : part.shape[-1]] = part
        for chunk, matrix in enumerate(transform.swapaxes(0, 1)):
            target = panel[:, chunk * pitch * width :][:, : channels * width]
            np.einsum("et,tw->ew", matrix, by_tap.reshape(len(by_tap), -1), out=target)
    return packed
