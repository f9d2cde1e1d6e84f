"""Direct convolution of every kind, on channels-last images."""

from __future__ import annotations

import math
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_divides, always_equal, ceil_div, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.operands import (
    as_f32,
    filled,
    finish_code,
    followed_by,
    pixel_rows,
    pixel_sizes,
)
from workbench.backends.opencl.kernels.cpu.staging import stage
from workbench.backends.opencl.kernels.cpu.tasks import (
    balanced_blocks,
    even_shares,
    task_kernel,
    task_launch,
)
from workbench.backends.opencl.kernels.cpu.tiles import (
    CACHED_BYTES,
    WORD_BYTES,
    Tile,
    choose_tile,
    packed_panels,
    takes_all_panels,
    tiles_a_task,
)
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Priority, Site
from workbench.ir import DType

FEW_CHANNELS = 8  # up to this many, the run of one tap is too short to pay for its addressing
_MOST_PARTS = 17  # their sums are added plainly, so they must be few


def with_bias(site: Site) -> Site:
    """`site` with the convolution's bias, if it has one, as the first step of the epilogue."""
    if len(site.inputs) < 3:
        return site
    return followed_by(site, (ops.Add(), site.inputs[2].along_channels(site.output.rank)))


@task_kernel(ops.Convolution, priority=Priority.GOOD, check=check_images)
def conv_direct(op: ops.Convolution, site: Site) -> list[Launch]:
    """An implicit GEMM of pixels by panels of features; also for 1x1 filters and groups."""
    images, filters = site.inputs[:2]
    window = Window.of_convolution(op, images.shape, filters.shape, site.output.shape)
    return convolve(with_bias(site), images, in_groups(site, filters, op.groups), window)


def in_groups(site: Site, filters: TensorView, groups: int) -> TensorView:
    """[feature, channel, tap...] as [group, feature, channel, tap...]."""
    filters = filters if filters.is_constant else as_f32(site, filters)
    features = filters.shape[0] // groups
    return replace(
        filters,
        shape=(groups, features, *filters.shape[1:]),
        strides=(features * filters.strides[0], *filters.strides),
    )


def taps_first(grouped: TensorView) -> TensorView:
    """[group, feature, channel, tap...] as [group, tap..., channel, feature]."""
    return grouped.transposed((0, *range(3, grouped.rank), 2, 1))


def convolve(site: Site, images: TensorView, grouped: TensorView, window: Window) -> list[Launch]:
    """The launches that convolve floats with filters as `in_groups` gives them."""
    groups, features, channels = grouped.shape[:3]
    tile = choose_tile(site, images.shape[0] * math.prod(window.outputs), features)
    launches: list[Launch] = []
    if grouped.is_constant:
        weights = site.pack(
            taps_first(grouped),
            ("filter panels", tile.panel_width),
            lambda array: packed_panels(array, tile.panel_width, depth_axes=array.ndim - 2),
            DType.f32,
        )
    else:
        packing, weights = _packing_launch(site, grouped, tile)
        launches.append(packing)
    if groups == 1 and not varies(channels) and channels <= FEW_CHANNELS and not window.is_spaced:
        staging, pixels = stage(site, images, window.reach, window.pads)
        launches.append(staging)
        window = window.padded()
    else:
        pixels = pixel_rows(site, images)
    return [*launches, direct_launch(site, pixels, weights, groups, window, tile)]


def direct_launch(
    site: Site,
    pixels: TensorView,
    weights: TensorView,
    groups: int,
    window: Window,
    tile: Tile,
    padding: TensorView | None = None,
) -> Launch:
    """Convolve the matrix `pixels`, which has a row of words for each pixel.

    `padding` is a line of taps of what lies outside the images, if that is not zeros.
    """
    count, features = site.output.shape[0], site.output.shape[1] // groups
    words, rows = pixels.shape[1] // groups, count * math.prod(window.outputs)
    depth, phases = math.prod(window.taps) * words, math.prod(window.spacing)
    is_padded = window.is_padded or window.is_spaced
    is_pointwise = not is_padded and all(always_equal(n, 1) for n in window.taps + window.strides)
    has_adjacent_taps = (
        groups == 1 and pixels.is_contiguous and window.dilations[-1] == 1 and phases == 1
    )
    run = words
    if has_adjacent_taps and not is_padded:
        run, window = words * window.taps[-1], replace(window, taps=(*window.taps[:-1], 1))
    if not is_pointwise:
        tile = tile.within_lines(window.outputs[-1])
    panels = groups * tile.panels(features)
    is_cached = takes_all_panels(site, rows, depth, groups * features)
    most_tiles = tiles_a_task(site, depth * groups * features)
    parts = 1 if is_cached else _parts(window, run, tile)
    tasks_a_block = phases * (1 if is_cached else panels)
    blocks = balanced_blocks(
        site.device, ceil_div(rows, phases * tile.rows), most_tiles, tasks_a_block
    )
    zeros = filled(run * window.taps[-1] if is_padded else 1) if padding is None else padding
    return task_launch(
        "conv",
        site.device,
        blocks * tasks_a_block,
        tile.width,
        {
            **tile.defines,
            **(tile.edge_defines(rows) if phases == 1 else {}),
            **summing(depth // (phases * parts) if pixels.dtype.is_float else 0),
            "INTEGERS": pixels.dtype.is_integer,
            "POINTWISE": is_pointwise,
            "PADDED": is_padded,
            "ADJACENT_TAPS": has_adjacent_taps,
            "WHOLE_LINES": phases == 1 and always_divides(tile.rows, window.outputs[-1]),
            "CACHED_WEIGHTS": is_cached,
            "PARTS": parts,
            "MOST_TILES": most_tiles,
        },
        reads={"input": pixels, "weights": weights, "zeros": zeros},
        sizes={
            **window.sizes,
            **pixel_sizes(pixels),
            "IMAGES": count,
            "GROUPS": groups,
            "CHANNELS": words,
            "FEATURES": features,
            "RUN": run,
            "BLOCKS": blocks,
            "TASK_PANELS": panels if is_cached else 1,
        },
        code=finish_code(site, [1], tile.width),
    )


def _parts(window: Window, run: int, tile: Tile) -> int:
    """Into how many parts a panel is cut, so that one stays cached while the next is fetched."""
    if varies(run, *window.taps) or window.is_spaced:
        return 1
    lines, taps = math.prod(window.taps[:-1]), math.prod(window.taps)
    wanted = ceil_div(taps * run * tile.panel_width * WORD_BYTES, CACHED_BYTES // 2)
    if lines == 1 and (taps > 1 or window.is_padded):
        return 1
    whole = run if lines == 1 else lines
    return next((n for n in range(wanted, _MOST_PARTS) if whole % n == 0), None) or (
        lines if lines < _MOST_PARTS else 1
    )


def _packing_launch(site: Site, grouped: TensorView, tile: Tile) -> tuple[Launch, TensorView]:
    groups, features, channels, *taps = grouped.shape
    coordinates = {"group": (0,), "feature": (1,), "tap": range(3, grouped.rank)}
    pieces = groups * tile.panels(features) * math.prod(taps)
    packed = site.scratch(DType.f32, (pieces, channels, tile.panel_width))
    launch = task_launch(
        "pack_filters",
        site.device,
        even_shares(site.device, pieces, packed.size),
        tile.width,
        tile.defines,
        reads={"filters": grouped},
        writes={"packed": packed},
        sizes={
            "GROUPS": groups,
            "FEATURES": features,
            "CHANNELS": channels,
            "TAPS": math.prod(taps),
            "FEATURE_STRIDE": grouped.strides[1],
            "CHANNEL_STRIDE": grouped.strides[2],
        },
        code=[offset_macro("FILTER_OFFSET", grouped, coordinates)],
    )
    return launch, packed
