"""Windows that keep channels apart: convolution in small groups, and pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.convolutions import in_groups, with_bias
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
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.kernels.windows import window_axes
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

_MOST_PIXELS = 8  # in a tile
LEAST_CHANNELS = 4
_TOO_FEW_CHANNELS = Declined(f"it needs a fixed number of channels, {LEAST_CHANNELS} or more")


@task_kernel(ops.Convolution, priority=Priority.BEST, check=check_images)
def conv_depthwise(op: ops.Convolution, site: Site) -> Launch | Declined:
    """Groups of one channel or a few, on a vector of features and a few pixels at a time."""
    images, filters = site.inputs[:2]
    if declined := check_groups(site, op.groups, filters.shape[1]):
        return declined
    window = Window.of_convolution(op, images.shape, filters.shape, site.output.shape)
    return slide_filters(with_bias(site), images, in_groups(site, filters, op.groups), window)


def check_groups(site: Site, groups: int, channels: int) -> Declined | None:
    """Whether `slide_filters` suits so many groups, of so many `channels` each."""
    all_features = site.output.shape[1]
    if varies(all_features, channels) or all_features < LEAST_CHANNELS:
        return _TOO_FEW_CHANNELS
    features, width = all_features // groups, vector_width(site.device, all_features)
    if channels > features or width % (2 * features):
        return Declined("a vector does not hold several whole groups, with all their channels")
    return None


def slide_filters(site: Site, images: TensorView, grouped: TensorView, window: Window) -> Launch:
    """Convolve floats with filters as `in_groups` gives them."""
    features_last = grouped.transposed((*range(2, grouped.rank), 0, 1))
    if grouped.is_constant:
        weights = site.pack(features_last, "as floats", _as_floats, DType.f32)
    else:
        weights = arranged_f32(site, features_last, None)
    launch = sliding_launch(
        site, pixel_rows(site, images), window, "DEPTHWISE", {"weights": weights}, {}
    )
    group = {"GROUP_FEATURES": grouped.shape[1], "GROUP_CHANNELS": grouped.shape[2]}
    terms = math.prod(grouped.shape[2:])
    return replace(launch, defines={**launch.defines, **group, **summing(terms)})


def _as_floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


@task_kernel(ops.MaxPool, ops.AvgPool, check=check_images)
def pool_channels(op: ops.MaxPool | ops.AvgPool, site: Site) -> Launch | Declined:
    """Pooling on a vector of channels and a few pixels at a time."""
    return _pool(op, site)


@task_kernel(ops.MaxPool, dtypes=(DType.u8, DType.i8), check=check_images)
def pool_bytes(op: ops.MaxPool, site: Site) -> Launch | Declined:
    """The same maximum, of quantized images."""
    launch = _pool(op, site)
    if isinstance(launch, Declined):
        return launch
    return padded_with(
        launch, int(site.inputs[0].dtype.limits[0]), Code("#define DATA_ZERO(row) 0\n")
    )


def padded_with(launch: Launch, byte: int | None, zero_macro: Code) -> Launch:
    """A `sliding_launch` over bytes, which reads `byte` outside the images if that is known."""
    line = np.full(launch.width or 1, byte or 0, launch.reads["input"].dtype.numpy)
    return replace(
        launch,
        defines={**launch.defines, "KNOWN_PADDING": byte is not None},
        reads={**launch.reads, "outside": TensorView.of_array(line)},
        code=[*launch.code, zero_macro],
    )


def _pool(op: ops.MaxPool | ops.AvgPool, site: Site) -> Launch | Declined:
    (images,) = site.inputs
    if varies(images.shape[1]) or images.shape[1] < LEAST_CHANNELS:
        return _TOO_FEW_CHANNELS
    if images.strides[1] != 1:
        return Declined("the channels are not innermost")
    window = Window.of(window_axes(op, images.shape), images.shape, site.output.shape)
    rows = pixel_rows(site, images)
    if isinstance(op, ops.MaxPool):
        return sliding_launch(site, rows, window, "MAXIMUM", {}, {})
    return sliding_launch(site, rows, window, "AVERAGE", {}, window.counted(op.count_padding))


def sliding_launch(
    site: Site,
    rows: TensorView,
    window: Window,
    kind: str,
    reads: Mapping[str, TensorView],
    sizes: Mapping[str, int],
) -> Launch:
    """Slide over the `pixel_rows` of some images. `kind` names a mode of sliding.cl."""
    (count, channels), line = site.output.shape[:2], window.outputs[-1]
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
            "MAXIMUM": False,
            kind: True,
            **summing(0 if kind == "MAXIMUM" else math.prod(window.taps)),
            "INTEGERS": rows.dtype.is_integer,
            "GROUP_FEATURES": 1,
            "GROUP_CHANNELS": 1,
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
