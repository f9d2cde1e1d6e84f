"""The gradients of convolution and pooling. One of them is also transposed convolution."""

from __future__ import annotations

import math
from dataclasses import replace

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.convolutions import convolve, in_groups
from workbench.backends.opencl.kernels.cpu.operands import (
    as_f32,
    finish_code,
    pixel_rows,
    pixel_sizes,
)
from workbench.backends.opencl.kernels.cpu.sliding import check_groups, slide_filters
from workbench.backends.opencl.kernels.cpu.tasks import (
    balanced_blocks,
    even_shares,
    task_kernel,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.kernels.cpu.tiles import MOST_TILES, choose_tile
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.kernels.windows import window_axes
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType, Types
from workbench.ops.nn.convolution_backprop import (
    ConvolutionBackpropData,
    ConvolutionBackpropFilters,
)
from workbench.ops.nn.pooling_backprop import AvgPoolBackprop, MaxPoolBackprop

_TAPS_AT_A_TIME = 256
_LONGEST_LINE = 1024  # a task keeps a line of the delta in private memory


@task_kernel(ConvolutionBackpropData, check=check_images)
def conv_transposed(op: ConvolutionBackpropData, site: Site) -> list[Launch]:
    """Direct convolution with the filters turned round, one phase of the strides at a time."""
    return convolve(site, site.inputs[1], *_turned_round(op, site))


@task_kernel(ConvolutionBackpropData, priority=Priority.BEST, check=check_images)
def conv_transposed_depthwise(op: ConvolutionBackpropData, site: Site) -> Launch | Declined:
    """The depthwise kernel with the filters turned round."""
    filters, groups = site.inputs[0], op.forward.groups
    if declined := check_groups(site, groups, filters.shape[0] // groups):
        return declined
    return slide_filters(site, site.inputs[1], *_turned_round(op, site))


def _turned_round(op: ConvolutionBackpropData, site: Site) -> tuple[TensorView, Window]:
    """The grouped filters and the window that convolve the delta into the data."""
    filters, delta = site.inputs[:2]
    forward = Window.of_convolution(op.forward, site.output.shape, filters.shape, delta.shape)
    grouped = in_groups(site, filters, op.forward.groups)
    taps, steps = grouped.shape[3:], grouped.strides[3:]
    mirrored = replace(
        grouped,
        strides=(*grouped.strides[:3], *(-step for step in steps)),
        offset=grouped.offset + sum((n - 1) * step for n, step in zip(taps, steps, strict=True)),
    )
    return mirrored.transposed((0, 2, 1, *range(3, grouped.rank))), forward.transposed()


def _check_filter_gradient(op: ConvolutionBackpropFilters, inputs: Types) -> str | None:
    forward, delta = op.forward, inputs[1].dims
    if delta is None or len(delta) != 4 or forward.groups > 1 or forward.data_dilations:
        return "it takes two spatial axes, with no groups or data dilation"
    if math.prod(op.kernel) == 1:
        return "the gradient of 1x1 filters is a matrix product"
    if not isinstance(delta[3], int) or delta[3] > _LONGEST_LINE:
        return f"it needs a fixed width, up to {_LONGEST_LINE}"
    return None


@task_kernel(ConvolutionBackpropFilters, check=_check_filter_gradient)
def conv_filter_gradient(op: ConvolutionBackpropFilters, site: Site) -> Launch:
    """Register tiles of channels times panels of the delta, along its lines. No patch is copied."""
    images, delta = (as_f32(site, tensor) for tensor in site.inputs)
    window = Window.of_convolution(op.forward, images.shape, site.output.shape, delta.shape)
    features, channels = site.output.shape[:2]
    tile = choose_tile(site, channels, features)
    tiles = ceil_div(channels, tile.rows) * math.prod(op.kernel)
    blocks = balanced_blocks(site.device, tiles, MOST_TILES, tile.panels(features))
    return task_launch(
        "filter_gradient",
        site.device,
        blocks * tile.panels(features),
        tile.width,
        {
            **tile.defines,
            **summing(delta.size // features),
            "PRIVATE_PANEL": True,
            "MOST_TILES": MOST_TILES,
            "LINES": max(1, _TAPS_AT_A_TIME // delta.shape[3]),
        },
        reads={"input": images, "delta": delta},
        sizes={
            **window.sizes,
            "IMAGES": images.shape[0],
            "CHANNELS": channels,
            "FEATURES": features,
            "BLOCKS": blocks,
            "INPUT_CHANNEL_STRIDE": images.strides[1],
            "INPUT_PIXEL_STRIDE": images.strides[3],
            "DELTA_FEATURE_STRIDE": delta.strides[1],
            "DELTA_PIXEL_STRIDE": delta.strides[3],
        },
        code=[
            *finish_code(site, [0], tile.width),
            offset_macro("INPUT_OFFSET", images, {"image": (0,), "y": (2,), "x": (3,)}),
            offset_macro("LINE_OFFSET", delta, {"line": (0, 2)}),
        ],
    )


@task_kernel(MaxPoolBackprop, AvgPoolBackprop, check=check_images)
def pool_gradient(op: MaxPoolBackprop | AvgPoolBackprop, site: Site) -> list[Launch]:
    """Each pixel gathers from the windows over it, a vector of channels at a time."""
    delta, shape = site.inputs[1 if isinstance(op, MaxPoolBackprop) else 0], site.output.shape
    window = Window.of(window_axes(op.forward, shape), shape, delta.shape)
    deltas, width = pixel_rows(site, delta), vector_width(site.device, shape[1])
    sizes = {**window.sizes, "IMAGES": shape[0], "CHANNELS": shape[1]}
    tasks = even_shares(site.device, deltas.shape[0], delta.size * math.prod(window.taps))
    launches, reads = [], {"delta": deltas}
    if isinstance(op, MaxPoolBackprop):
        pixels = pixel_rows(site, site.inputs[0])
        reads["winners"] = site.scratch(DType.f32, deltas.shape)
        finding = task_launch(
            "pool_winners",
            site.device,
            tasks,
            width,
            {},
            reads={"input": pixels},
            writes={"winners": reads["winners"]},
            sizes=sizes | pixel_sizes(pixels),
        )
        launches.append(finding)
    else:
        sizes |= window.counted(op.forward.count_padding)
    gathering = task_launch(
        "pool_gradient",
        site.device,
        tasks,
        width,
        {"MAXIMUM": isinstance(op, MaxPoolBackprop), **summing(math.prod(window.taps))},
        reads=reads,
        sizes=sizes | pixel_sizes(deltas),
        code=finish_code(site, [1], width),
    )
    return [*launches, gathering]
