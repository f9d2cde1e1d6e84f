"""Windows that keep channels apart: depthwise convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from workbench import ops
from workbench.backends.opencl.candidates import Declined, Priority, Site
from workbench.backends.opencl.kernels.cpu.convolutions import with_bias
from workbench.backends.opencl.kernels.cpu.operands import (
    arranged_f32,
    filled,
    finish_code,
    pixel_rows,
    pixel_sizes,
)
from workbench.backends.opencl.kernels.cpu.tasks import (
    even_shares,
    task_kernel,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.launch import Launch
from workbench.backends.opencl.sizes import ceil_div, varies
from workbench.backends.opencl.tensors import TensorView
from workbench.ir import DType, Layout

_MOST_PIXELS = 8  # in a tile
LEAST_CHANNELS = 4
_TOO_FEW_CHANNELS = Declined(f"it needs a fixed number of channels, {LEAST_CHANNELS} or more")


@task_kernel(ops.Convolution, priority=Priority.BEST, check=check_images)
def conv_depthwise(op: ops.Convolution, site: Site) -> Launch | Declined:
    """One filter a channel, on a vector of channels and a few pixels at a time."""
    images, filters = site.inputs[:2]
    channels = images.shape[1]
    window = Window.of_convolution(op, images.shape, filters.shape, site.output.shape)
    if not op.groups == channels == filters.shape[0] or window.is_spaced:
        return Declined("the convolution does not have one filter a channel")
    if varies(*filters.shape) or channels < LEAST_CHANNELS:
        return _TOO_FEW_CHANNELS
    if filters.is_constant:
        weights = site.pack(filters, "taps first", filters_last, DType.f32)
    else:
        weights = arranged_f32(site, filters, Layout("taps first", (*range(1, filters.rank), 0)))
    return sliding_launch(
        with_bias(site), pixel_rows(site, images), window, "DEPTHWISE", {"weights": weights}, {}
    )


@task_kernel(ops.MaxPool, ops.AvgPool, check=check_images)
def pool_channels(op: ops.MaxPool | ops.AvgPool, site: Site) -> Launch | Declined:
    """Pooling on a vector of channels and a few pixels at a time."""
    (images,) = site.inputs
    if varies(images.shape[1]) or images.shape[1] < LEAST_CHANNELS:
        return _TOO_FEW_CHANNELS
    if images.strides[1] != 1:
        return Declined("the channels are not innermost")
    window = Window.of(op, op.window(images.shape), images.shape, site.output.shape)
    rows = pixel_rows(site, images)
    if isinstance(op, ops.MaxPool):
        return sliding_launch(site, rows, window, "MAXIMUM", {}, {})
    return sliding_launch(site, rows, window, "AVERAGE", {}, window.counted(op.count_padding))


def filters_last(filters: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(filters.reshape(len(filters), -1).T, np.float32)


def sliding_launch(
    site: Site,
    rows: TensorView,
    window: Window,
    kind: str,
    reads: Mapping[str, TensorView],
    sizes: Mapping[str, int],
) -> Launch:
    """Slide over the `pixel_rows` of the first operand. `kind` names a mode of sliding.cl."""
    images, line = site.inputs[0], window.outputs[-1]
    count, channels = images.shape[:2]
    width = vector_width(site.device, channels)
    even = _MOST_PIXELS if varies(line) else ceil_div(line, ceil_div(line, _MOST_PIXELS))
    pixels = site.option("pixels", even, among=(2, 4, _MOST_PIXELS))
    tiles = count * math.prod(window.outputs[:-1]) * ceil_div(line, pixels)
    return task_launch(
        "sliding",
        site.device,
        even_shares(site.device, tiles, site.output.size * math.prod(window.taps)),
        width,
        {
            kind: True,
            "INTEGERS": images.dtype.is_integer,
            "PIXELS": pixels,
            "FEW_TAPS": window.taps[-1] <= 7,
        },
        reads={
            "input": rows,
            "outside": filled(width, -np.inf if kind == "MAXIMUM" else 0),
            **reads,
        },
        sizes={**window.sizes, **pixel_sizes(rows), **sizes, "IMAGES": count, "CHANNELS": channels},
        code=finish_code(site, [1], width),
    )
