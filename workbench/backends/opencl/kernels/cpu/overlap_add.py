"""Transposed convolution into one signal or a few, as in an inverse STFT or an audio decoder."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from workbench.backends.opencl.candidates import Declined, Priority, Site
from workbench.backends.opencl.epilogue import Epilogue
from workbench.backends.opencl.kernels.cpu.convolutions import convolve
from workbench.backends.opencl.kernels.cpu.tasks import task_kernel
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.kernels.portable.elementwise import elementwise_launch
from workbench.backends.opencl.launch import Launch
from workbench.backends.opencl.layouts import channels_last
from workbench.backends.opencl.sizes import ceil_div
from workbench.ir import DType
from workbench.ops.convolution_backprop import ConvolutionBackpropData

_MOST_SIGNALS = 4  # more fill a fair part of a vector by themselves


@task_kernel(
    ConvolutionBackpropData, priority=Priority.BEST, dtypes=[DType.f32], check=check_images
)
def conv_overlap_add(op: ConvolutionBackpropData, site: Site) -> list[Launch] | Declined:
    """A plain convolution whose features are all samples of one stride, so the lanes are full."""
    filters, frames = site.inputs[:2]
    forward = Window.of_convolution(op.forward, site.output.shape, filters.shape, frames.shape)
    is_plain = forward.dilations == forward.spacing == (1,) and op.forward.groups == 1
    if not (is_plain and filters.is_constant and forward.strides[0] > 1 and forward.pads[0] >= 0):
        return Declined("it takes constant 1D filters with a stride, and no dilation or groups")
    (count, signals, length), (stride,), (cut,) = site.output.shape, forward.strides, forward.pads
    if signals > _MOST_SIGNALS:
        return Declined(f"there are more than {_MOST_SIGNALS} features")
    channels, taps = filters.shape[0], ceil_div(filters.shape[2], stride)

    def by_stride(array: np.ndarray) -> np.ndarray:
        whole = np.pad(array, [(0, 0), (0, 0), (0, taps * stride - array.shape[2])])
        mirrored = whole.reshape(channels, signals, taps, stride)[:, :, ::-1]
        return np.ascontiguousarray(mirrored.transpose(3, 1, 0, 2), np.float32)

    shape = (1, stride * signals, channels, taps)
    grouped = site.pack(filters, ("by stride", stride), by_stride, DType.f32, shape)
    steps = ceil_div(cut + length, stride)
    window = replace(forward, inputs=frames.shape[2:], outputs=(steps,), taps=(taps,), strides=(1,))
    window = replace(window, pads=(taps - 1,), pads_after=(steps - frames.shape[2],))
    sums = site.scratch(DType.f32, (count, stride * signals, steps), channels_last(3))
    inner = replace(site, outputs=(sums,), epilogue=Epilogue((DType.f32,)))
    samples = replace(
        sums, shape=site.output.shape, strides=(sums.strides[0], 1, signals), offset=cut * signals
    )
    finishing = elementwise_launch(site.epilogue.reading(samples), site.output, site.device)
    return [*convolve(inner, frames, grouped, window), finishing]
