"""Products of 8-bit integers.

The tiles of the float kernels multiply 32-bit words that each hold several steps of the depth. As
*pairs*, both operands lose their zero points and are widened to 16 bits, which suits any signs,
zero points and processor. *Quads* of bytes are twice as fast, where the processor has
VNNI and the weights are symmetric. Both are exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_expression
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import always_equal
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.convolutions import direct_launch
from workbench.backends.opencl.kernels.cpu.matmul import product_launch
from workbench.backends.opencl.kernels.cpu.operands import as_words, pixel_rows
from workbench.backends.opencl.kernels.cpu.sliding import (
    LEAST_CHANNELS,
    padded_with,
    sliding_launch,
)
from workbench.backends.opencl.kernels.cpu.staging import sign_shift, stage
from workbench.backends.opencl.kernels.cpu.tasks import (
    task_kernel,
)
from workbench.backends.opencl.kernels.cpu.tiles import (
    WIDEST_PANEL,
    Tile,
    choose_tile,
    in_words,
    packed_panels,
)
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.passes.layouts import channels_last
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType
from workbench.ops.quantization import IntegerConvolution, IntegerMatMul

BYTES = (DType.u8, DType.i8)
_PAIRS, _QUADS = 2, 4  # steps of the depth in one 32-bit word


@task_kernel(IntegerMatMul, priority=Priority.GOOD, dtypes=BYTES)
def matmul_integers(op: IntegerMatMul, site: Site) -> list[Launch] | Declined:
    """The GEMM microkernel on 16-bit pairs, summed in 32 bits."""
    return _multiply(site, _PAIRS)


@task_kernel(IntegerMatMul, dtypes=BYTES)
def matmul_bytes(op: IntegerMatMul, site: Site) -> list[Launch] | Declined:
    """The GEMM microkernel on VNNI's 8-bit dot products, summed in 32 bits."""
    return _multiply(site, _QUADS)


@task_kernel(IntegerConvolution, priority=Priority.GOOD, dtypes=BYTES, check=check_images)
def conv_integers(op: IntegerConvolution, site: Site) -> list[Launch] | Declined:
    """Direct convolution on 16-bit pairs of channels, summed in 32 bits."""
    return _convolve(op, site, _PAIRS)


@task_kernel(IntegerConvolution, dtypes=BYTES, check=check_images)
def conv_bytes(op: IntegerConvolution, site: Site) -> list[Launch] | Declined:
    """Direct convolution by VNNI's 8-bit dot products, summed in 32 bits."""
    return _convolve(op, site, _QUADS)


def _multiply(site: Site, per_word: int) -> list[Launch] | Declined:
    a, b = site.inputs[:2]
    if declined := _unsuitable_operands(site):
        return declined
    if b.rank != 2 or any(zero.rank > 1 for zero in site.inputs[2:]):
        return Declined("it takes one matrix of weights, and zero points of one axis at most")
    rows, (depth, columns) = math.prod(a.shape[:-1]), b.shape
    tile = choose_tile(site, rows, columns)
    if per_word == _QUADS and (declined := _unsuitable_for_quads(site, tile)):
        return declined
    matrix = a.reshaped((rows, depth)) or site.dense(a).reshaped((rows, depth))
    assert matrix
    zero_point, launches = _data_zero(site, a.shape[:-1] or (1,)), []
    left = _as_quads(matrix) if per_word == _QUADS else None
    if left is None:
        staging, left = stage(site, matrix, zero_point=zero_point, per_word=per_word)
        launches.append(staging)

    def centred(weights: np.ndarray, zero: np.ndarray | int = 0) -> np.ndarray:
        return weights.astype(np.int16) - zero

    packed = site.pack(
        _weights(site),
        ("word panels", per_word, tile.panel_width),
        lambda *arrays: packed_panels(in_words(centred(*arrays), per_word), tile.panel_width),
        DType.i32,
        (tile.panels(columns), left.shape[1] * tile.panel_width),
    )
    product = product_launch(site, left, packed, tile, is_packed=True)
    if per_word == _QUADS:
        product = _on_quads(product, site, zero_point, lambda *arrays: centred(*arrays).T)
    return [*launches, product]


def _convolve(op: IntegerConvolution, site: Site, per_word: int) -> list[Launch] | Declined:
    images, filters = site.inputs[:2]
    if declined := _unsuitable_operands(site):
        return declined
    groups, features, channels = op.groups, filters.shape[0] // op.groups, filters.shape[1]
    window = _window(op, site)
    tile = choose_tile(site, images.shape[0] * math.prod(window.outputs), features)
    if per_word == _QUADS and (declined := _unsuitable_for_quads(site, tile)):
        return declined
    zero_point, launches = _data_zero(site, images.shape[:1]), []
    zero, padding = _fixed(zero_point), None
    is_ready = images.lies_as(channels_last(images.rank)) and groups == 1
    is_ready = is_ready and not (window.is_padded and zero is None)
    pixels = _as_quads(pixel_rows(site, images)) if is_ready and per_word == _QUADS else None
    if pixels is None:
        staging, pixels = stage(
            site, images, window.reach, window.pads, groups, zero_point, per_word
        )
        window = window.padded()
        launches.append(staging)
    elif window.is_padded:
        line = np.full(channels * window.taps[-1], zero, np.uint8)
        padding = TensorView.of_array(line.view(np.int32))

    def pack(*arrays: np.ndarray) -> np.ndarray:
        grouped = _centred_filters(*arrays).reshape(groups, features, channels, -1)
        words = in_words(grouped.transpose(0, 3, 2, 1), per_word)
        return packed_panels(words, tile.panel_width, depth_axes=2)

    key = ("filter words", per_word, groups, tile.panel_width)
    packed = site.pack(_weights(site), key, pack, DType.i32)
    convolution = direct_launch(site, pixels, packed, groups, window, tile, padding)
    if per_word == _QUADS:
        convolution = _on_quads(convolution, site, zero_point, _centred_filters)
    return [*launches, convolution]


def _unsuitable_for_quads(site: Site, tile: Tile) -> Declined | None:
    weights, *zero = _weights(site)
    middle = 128 if weights.dtype is DType.u8 else 0
    if np.any((zero[0].value if zero else 0) != middle):
        return Declined("less their zero point, the weights may not fit a signed byte")
    if any(zero.dtype is not site.inputs[0].dtype for zero in site.inputs[2:3]):
        return Declined("the data and its zero point differ in type")
    reason = site.device.why_no_instruction("vnni", tile.width)
    return Declined(reason) if reason else None


def _on_quads(
    launch: Launch, site: Site, zero_point: TensorView | None, by_column: Callable[..., np.ndarray]
) -> Launch:
    """`launch` on data that still has its zero point, which finish_tile.cl then takes out.

    `by_column` gives the centred weights with a row for each column of the result.
    """

    def column_sums(*arrays: np.ndarray) -> np.ndarray:
        return np.pad(by_column(*arrays).sum(1, dtype=np.int32), (0, WIDEST_PANEL))

    code = _zero_macro(zero_point, sign_shift(site.inputs[0].dtype))
    code.reads["column_sums"] = site.pack(_weights(site), "column sums", column_sums, DType.i32)
    code.include("cpu/vnni.cl")
    return replace(launch, defines={**launch.defines, "QUADS": True}, code=[*launch.code, code])


def _zero_macro(zero_point: TensorView | None, shift: int = 0) -> Code:
    """Define DATA_ZERO(row) as the first operand's zero point, plus `shift`."""
    code, fixed = Code(), _fixed(zero_point)
    zero = str(shift + (fixed or 0))
    if zero_point is not None and fixed is None:
        code.reads["zero_point"] = zero_point
        rows = {"(row)": range(zero_point.rank)}
        zero += f" + zero_point[{offset_expression(code, 'zero_point', zero_point, rows)}]"
    code.text = f"#define DATA_ZERO(row) ({zero})\n"
    return code


def _fixed(zero_point: TensorView | None) -> int | None:
    """The zero point, if it is one number that no call changes."""
    if zero_point is None:
        return 0
    if not (zero_point.is_constant and all(always_equal(step, 0) for step in zero_point.strides)):
        return None
    return int(np.asarray(replace(zero_point, shape=(), strides=()).value))


def _as_quads(matrix: TensorView) -> TensorView | None:
    """Unsigned bytes as words where they lie, if their rows are whole words."""
    return as_words(matrix, DType.i32) if matrix.dtype is DType.u8 else None


@task_kernel(IntegerConvolution, priority=Priority.BEST, dtypes=BYTES, check=check_images)
def conv_integers_depthwise(op: IntegerConvolution, site: Site) -> Launch | Declined:
    """The depthwise kernel of floats, in which sums of a few hundred such products are exact."""
    images, filters = site.inputs[:2]
    if declined := _unsuitable_operands(site):
        return declined
    if not op.groups == images.shape[1] == filters.shape[0] or op.groups < LEAST_CHANNELS:
        return Declined(f"it needs one filter a channel, for {LEAST_CHANNELS} or more")
    if math.prod(filters.shape[2:]) * 255**2 > 2**24:
        return Declined("the sums may be too large for a float to hold exactly")
    weights = site.pack(
        _weights(site),
        "centred, filters last",
        lambda *arrays: np.ascontiguousarray(_centred_filters(*arrays).T, np.float32),
        DType.f32,
    )
    rows, reads = pixel_rows(site, images), {"weights": weights}
    launch = sliding_launch(site, rows, _window(op, site), "DEPTHWISE", reads, {})
    zero_point = _data_zero(site, (1,))
    return padded_with(launch, _fixed(zero_point), _zero_macro(zero_point))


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
