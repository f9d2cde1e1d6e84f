"""Kernels for CPU runtimes: a work-item is a task for one core, on vectors of the native width."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.kernels.cpu import (  # noqa: F401 (they register their candidates)
    attention,
    backprop,
    bf16,
    cached_attention,
    convolutions,
    dynamic_quantization,
    functions,
    images,
    integers,
    matmul,
    overlap_add,
    projection,
    recurrent,
    reorder,
    rows,
    sliding,
    winograd,
)
from workbench.backends.opencl.kernels.cpu.pairs import why_no_bf16
from workbench.backends.opencl.kernels.cpu.tasks import FAMILY_NAME, FLOATS
from workbench.backends.opencl.kernels.cpu.windows import check_images
from workbench.backends.opencl.lowered_ops import MixedConvolution
from workbench.backends.opencl.passes.attention_heads import read_heads_in_place
from workbench.backends.opencl.passes.layouts import AssignLayouts, LayoutPreference, channels_last
from workbench.backends.opencl.passes.projections import fuse_projections, narrow_exact_weights
from workbench.backends.opencl.passes.stored_weights import expand_stored_weights
from workbench.backends.opencl.plan.family import Family
from workbench.ir import Op, TensorType, Types
from workbench.ops.nn.convolution_backprop import (
    ConvolutionBackpropData,
    ConvolutionBackpropFilters,
)
from workbench.ops.nn.normalization import GroupNorm, InstanceNorm
from workbench.ops.nn.pooling import Pool
from workbench.ops.nn.pooling_backprop import AvgPoolBackprop, MaxPoolBackprop
from workbench.ops.nn.resampling import Resize
from workbench.ops.quantization import IntegerConvolution

# Which operands of each op are images that its kernel reads in place.
_IMAGE_OPERANDS: dict[type[Op], tuple[int, ...]] = {
    ops.Convolution: (0,),
    MixedConvolution: (0,),
    IntegerConvolution: (),
    ops.MaxPool: (0,),
    ops.AvgPool: (0,),
    Resize: (0,),
    GroupNorm: (0,),
    InstanceNorm: (0,),
    ConvolutionBackpropData: (1,),
    ConvolutionBackpropFilters: (0, 1),
    MaxPoolBackprop: (0, 1),
    AvgPoolBackprop: (0,),
}


def _layout_preference(op: Op, inputs: Types, output: TensorType) -> LayoutPreference | None:
    """Images are read and written channels-last. One of few channels is read in any layout."""
    if type(op) not in _IMAGE_OPERANDS or check_images(op, inputs):
        return None
    if inputs[0].dtype not in (*FLOATS, *integers.BYTES):
        return None
    has_few_channels = inputs[0].shape[1] in range(convolutions.FEW_CHANNELS + 1)
    if isinstance(op, Pool) and (has_few_channels or inputs[0].layout or not output.dtype.is_float):
        return None
    layout = channels_last(output.rank)
    operands = {
        position: layout
        for position in _IMAGE_OPERANDS[type(op)]
        if inputs[position].shape[1] not in range(convolutions.FEW_CHANNELS + 1)
    }
    return LayoutPreference(
        None if isinstance(op, ConvolutionBackpropFilters) else layout, operands
    )


FAMILY = Family(
    FAMILY_NAME,
    elides_concats=True,
    before_fusion=lambda _: [
        expand_stored_weights,
        read_heads_in_place,
        fuse_projections,
        narrow_exact_weights,
    ],
    after_fusion=lambda _: [AssignLayouts(_layout_preference, [FAMILY_NAME])],
    why_no_bf16=why_no_bf16,
)
