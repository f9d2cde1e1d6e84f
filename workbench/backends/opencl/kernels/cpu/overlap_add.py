"""Transposed convolution into one signal or a few, as in an inverse STFT or an audio decoder."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from workbench.backends.opencl.codegen.elementwise import elementwise_launch, zero_launch
from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.kernels.cpu.convolutions import convolve
from workbench.backends.opencl.kernels.cpu.tasks import task_kernel
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.passes.layouts import channels_last
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType
from workbench.ops.nn.convolution_backprop import ConvolutionBackpropData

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
    steps = ceil_div(cut + length, stride)
    sums = site.scratch(DType.f32, (count, stride * signals, steps), channels_last(3))
    # The first samples of a stride may have one tap more. Filling the others up with a tap of zero
    # would spread a NaN, so they get a convolution of their own.
    whole, rest = divmod(filters.shape[2], stride)
    launches = []
    for first, end, taps in (0, rest, whole + 1), (rest, stride, whole):
        if first == end:
            continue
        shape = (1, (end - first) * signals, filters.shape[0], taps)
        part = replace(sums, shape=(count, shape[1], steps), offset=first * signals)
        if taps == 0:
            launches.append(zero_launch(part, site.device))
            continue
        packer = partial(_by_sample, stride=stride, samples=range(first, end), taps=taps)
        grouped = site.pack(filters, ("by stride", stride, first), packer, DType.f32, shape)
        window = replace(forward, inputs=frames.shape[2:], outputs=(steps,), taps=(taps,))
        after = steps - frames.shape[2]
        window = replace(window, strides=(1,), pads=(taps - 1,), pads_after=(after,))
        inner = replace(site, outputs=(part,), epilogue=Epilogue((DType.f32,)))
        launches += convolve(inner, frames, grouped, window)
    samples = replace(
        sums, shape=site.output.shape, strides=(sums.strides[0], 1, signals), offset=cut * signals
    )
    finishing = elementwise_launch(site.epilogue.reading(samples), site.output, site.device)
    return [*launches, finishing]


def _by_sample(filters: np.ndarray, stride: int, samples: range, taps: int) -> np.ndarray:
    """[channel, signal, tap] as [sample of the stride, signal, channel, tap], taps reversed."""
    places = np.add.outer(samples, stride * np.arange(taps)[::-1])
    return np.ascontiguousarray(filters[:, :, places].transpose(2, 1, 0, 3), np.float32)
