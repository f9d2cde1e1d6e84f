"""Products of 8-bit integers.

Both operands lose their zero points and become 16-bit pairs, which the float kernels' tiles then
multiply two at a time. That is exact for any mix of signs and zero points, on any processor.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench import ops
from workbench.backends.opencl.candidates import Declined, Priority, Site, kernel
from workbench.backends.opencl.kernels.cpu.convolutions import direct_launch, window_kernel
from workbench.backends.opencl.kernels.cpu.products import product_launch
from workbench.backends.opencl.kernels.cpu.sliding import (
    LEAST_CHANNELS,
    filters_last,
    sliding_launch,
)
from workbench.backends.opencl.kernels.cpu.staging import stage
from workbench.backends.opencl.kernels.cpu.tasks import (
    FAMILY_NAME,
    even_shares,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.kernels.cpu.tiles import choose_tile, packed_panels
from workbench.backends.opencl.kernels.cpu.windows import Window
from workbench.backends.opencl.launch import Launch
from workbench.backends.opencl.sizes import ceil_div
from workbench.backends.opencl.tensors import TensorView
from workbench.ir import DType
from workbench.ops.quantization import DynamicQuantize, IntegerConvolution, IntegerMatMul

BYTES = (DType.u8, DType.i8)


@kernel(
    IntegerMatMul,
    family=FAMILY_NAME,
    priority=Priority.FAST,
    dtypes=BYTES,
    epilogue=True,
    any_layout=True,
)
def matmul_integers(op: IntegerMatMul, site: Site) -> list[Launch] | Declined:
    """Register tiles of 16-bit pairs, summed in 32 bits."""
    a, b = site.inputs[:2]
    if declined := _unsuitable_operands(site):
        return declined
    if b.rank != 2 or any(zero.rank > 1 for zero in site.inputs[2:]):
        return Declined("it takes one matrix of weights, and zero points of one axis at most")
    rows, (depth, columns) = math.prod(a.shape[:-1]), b.shape
    matrix = a.reshaped((rows, depth)) or site.dense(a).reshaped((rows, depth))
    assert matrix
    staging, left = stage(
        site, matrix, zero_point=_data_zero(site, a.shape[:-1] or (1,)), paired=True
    )
    tile = choose_tile(site, rows, columns)

    def pack(weights: np.ndarray, zero: np.ndarray | int = 0) -> np.ndarray:
        return packed_panels(_paired(weights.astype(np.int16) - zero), tile.panel_width)

    shape = (tile.panels(columns), left.shape[1] * tile.panel_width)
    packed = site.pack(_weights(site), ("pairs", tile.panel_width), pack, DType.i32, shape)
    return [staging, product_launch(site, left, packed, tile, is_packed=True)]


@window_kernel(IntegerConvolution, priority=Priority.FAST, dtypes=BYTES)
def conv_integers(op: IntegerConvolution, site: Site) -> list[Launch] | Declined:
    """Direct convolution on 16-bit pairs of channels, summed in 32 bits."""
    images, filters = site.inputs[:2]
    if declined := _unsuitable_operands(site):
        return declined
    groups, features, channels = op.groups, filters.shape[0] // op.groups, filters.shape[1]
    window = _window(op, site)
    zero_point = _data_zero(site, images.shape[:1])
    staging, staged = stage(
        site, images, window.reach, window.pads, groups, zero_point, paired=True
    )
    tile = choose_tile(site, images.shape[0] * math.prod(window.outputs), features)

    def pack(weights: np.ndarray, zero: np.ndarray | int = 0) -> np.ndarray:
        taps_first = (
            _centred_filters(weights, zero)
            .reshape(groups, features, channels, -1)
            .transpose(0, 3, 2, 1)
        )
        return packed_panels(_paired(taps_first), tile.panel_width, depth_axes=2)

    packed = site.pack(_weights(site), ("filter pairs", groups, tile.panel_width), pack, DType.i32)
    return [staging, direct_launch(site, staged, packed, groups, window.padded(), tile)]


@window_kernel(IntegerConvolution, priority=Priority.BEST, dtypes=BYTES)
def conv_integers_depthwise(op: IntegerConvolution, site: Site) -> list[Launch] | Declined:
    """The depthwise kernel of floats, in which sums of a few hundred such products are exact."""
    images, filters = site.inputs[:2]
    if declined := _unsuitable_operands(site):
        return declined
    if not op.groups == images.shape[1] == filters.shape[0] or op.groups < LEAST_CHANNELS:
        return Declined(f"it needs one filter a channel, for {LEAST_CHANNELS} or more")
    if math.prod(filters.shape[2:]) * 255**2 > 2**24:
        return Declined("the sums may be too large for a float to hold exactly")
    staging, rows = stage(site, images, images.shape[2:], (), 1, _data_zero(site, images.shape[:1]))
    weights = site.pack(
        _weights(site),
        "centred, filters last",
        lambda *arrays: filters_last(_centred_filters(*arrays)),
        DType.f32,
    )
    reads = {"weights": weights}
    return [staging, sliding_launch(site, rows, _window(op, site), "DEPTHWISE", reads, {})]


@kernel(DynamicQuantize, family=FAMILY_NAME, priority=Priority.FAST, dtypes=[DType.f32])
def dynamic_quantize_vectors(op: DynamicQuantize, site: Site) -> list[Launch]:
    """Finds the range of each core's share, then combines the ranges and quantizes the shares."""
    (x,), (quantized, scale, zero) = site.inputs, site.outputs
    width = vector_width(site.device)
    shares = even_shares(site.device, ceil_div(x.size, width), x.size)
    ranges = site.scratch(DType.f32, (shares, 2))
    sizes = {"SIZE": x.size}
    results = {"quantized": quantized, "scale": scale, "zero": zero}
    return [
        task_launch(
            "find_ranges",
            site.device,
            shares,
            width,
            {},
            reads={"input": x},
            writes={"ranges": ranges},
            sizes=sizes,
        ),
        task_launch(
            "quantize_by_ranges",
            site.device,
            shares,
            width,
            {},
            reads={"input": x, "ranges": ranges},
            writes=results,
            sizes=sizes,
        ),
    ]


def _window(op: IntegerConvolution, site: Site) -> Window:
    images, filters = site.inputs[:2]
    plain = ops.Convolution(**op.attributes)
    return Window.of_convolution(plain, images.shape, filters.shape, site.output.shape)


def _centred_filters(filters: np.ndarray, zero: np.ndarray | int = 0) -> np.ndarray:
    """With a row for each filter."""
    return filters.reshape(len(filters), -1).astype(np.int16) - np.reshape(zero, (-1, 1))


def _weights(site: Site) -> list[TensorView]:
    """The second operand, and its zero point if it has one."""
    return list(site.inputs[1::2])


def _unsuitable_operands(site: Site) -> Declined | None:
    if not all(tensor.is_constant for tensor in _weights(site)):
        return Declined("the weights or their zero point are not constant")
    if any(tensor.dtype not in BYTES for tensor in site.inputs):
        return Declined("an operand is not of 8-bit integers")
    if isinstance(site.op, IntegerConvolution) and any(x.size > 1 for x in site.inputs[2:3]):
        return Declined("the data has more than one zero point")
    return None


def _data_zero(site: Site, shape: tuple[int, ...]) -> TensorView | None:
    """The first operand's zero point, if it has one, spread over its rows or images."""
    if len(site.inputs) < 3:
        return None
    zero = site.inputs[2]
    return (replace(zero, shape=(), strides=()) if zero.size == 1 else zero).broadcast_to(shape)


def _paired(weights: np.ndarray) -> np.ndarray:
    """[..., depth, columns] as i32 words, each of which holds two steps of the depth."""
    *batch, depth, columns = weights.shape
    pairs = np.zeros((*batch, ceil_div(depth, 2), columns, 2), np.int16)
    pairs[..., 0] = weights[..., 0::2, :]
    pairs[..., : depth // 2, :, 1] = weights[..., 1::2, :]
    return pairs.view(np.int32)[..., 0]
