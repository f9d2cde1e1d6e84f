"""Cases, as in `kernel_cases`, for the kernels on matrix and dot-product units."""

from __future__ import annotations

import math

import numpy as np

from workbench import ops
from workbench.bench import kernel_cases
from workbench.bench.kernel_cases import Kind, Sampler
from workbench.ir import DType, Value, constant
from workbench.ops.block_quantized import INT8_ACCURACY, pack_bits


def _levels(draw: Sampler, dtype: DType, *shape: int, bits: int = 8) -> np.ndarray:
    """Integers from all over the range of `bits` bits."""
    spread = np.int64(np.float32(draw.weights(*shape)) * 1000) % 2**bits
    return spread.astype(np.uint8).view(dtype.numpy)


def _bytes(draw: Sampler, *shape: int) -> tuple[Value, Value]:
    """8-bit data and its zero point. The scale is a power of two, so all devices round alike."""
    dtype = draw.pick(DType.u8, DType.u8, DType.i8)
    middle = 128 if dtype is DType.u8 else 0
    x = ops.quantize(ops.convert(draw.data(*shape), DType.f32), 1 / 64, middle, dtype)
    return x, constant(draw.pick(0, 3, middle + 100), dtype)


def _byte_weights(draw: Sampler, columns: int, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights and their zero points: none to speak of, one, or one for each of `columns`."""
    dtype = draw.pick(DType.i8, DType.i8, DType.u8)
    middle = np.array(128 if dtype is DType.u8 else 0, dtype.numpy)
    zeros = draw.pick(middle, middle, _levels(draw, dtype, 1)[0], _levels(draw, dtype, columns))
    return _levels(draw, dtype, *shape), np.asarray(zeros)


def integer_product(draw: Sampler) -> Value:
    depth, columns = draw.pick(64, draw.extent(300)), draw.extent(90)
    x, zero = _bytes(draw, *draw.pick((), (draw.free(3),)), draw.free(40), depth)
    weights, zeros = _byte_weights(draw, columns, depth, columns)
    return ops.integer_matmul(x, constant(weights), zero, constant(zeros))


def integer_convolution(draw: Sampler) -> Value:
    groups, channels = draw.pick((1, 3), (1, 64), (1, 8 + draw.extent(70)), (2, 32), (3, 10))
    features, taps = groups * (7 + draw.extent(40)), [draw.pick(1, 3, 3)] * draw.pick(1, 2, 2)
    space = [draw.free(12, least=5) for _ in taps]
    x, zero = _bytes(draw, draw.free(2), groups * channels, *space)
    filters, zeros = _byte_weights(draw, features, features, channels, *taps)
    window = draw.pick(1, 1, 2), draw.pick(0, 1, "same"), draw.pick(1, 1, 2)
    return ops.integer_convolution(x, filters, zero, zeros, *window, groups)


def _block_product(draw: Sampler, rows: int, accuracy_level: int) -> Value:
    bits, block = draw.pick(4, 4, 8, 2), draw.pick(32, 32, 64, 128)
    depth, columns = draw.pick(block * 3, draw.extent(300)), draw.extent(70)
    blocks = math.ceil(depth / block)
    levels = pack_bits(_levels(draw, DType.u8, columns, blocks, block, bits=bits), bits)
    scales = draw.weights(columns, blocks, depth=depth * 4**bits // 12)
    points = _levels(draw, DType.u8, columns, blocks, bits=bits)
    zeros = draw.pick(None, pack_bits(points, bits), points.astype(scales.dtype))
    x = draw.data(rows, depth)
    if accuracy_level == INT8_ACCURACY:
        # Whole numbers, with 127 in every 8: rounding them loses nothing, so errors stand out.
        is_peak = np.arange(depth) % 8 == 0
        x = ops.select(is_peak, 127, ops.clamp(ops.floor(x * 32), -127, 127)) / 64
    y = ops.block_quantized_matmul(x, levels, scales, zeros, bits, block, accuracy_level)
    return draw.finished(y, (columns,))


def block_product(draw: Sampler) -> Value:
    return _block_product(draw, draw.free(40, least=5), 0)


def block_product_of_few_rows(draw: Sampler) -> Value:
    return _block_product(draw, draw.free(3), 0)


def rounded_block_product(draw: Sampler) -> Value:
    return _block_product(draw, draw.free(40, least=5), INT8_ACCURACY)


def rounded_block_product_of_one_row(draw: Sampler) -> Value:
    return _block_product(draw, 1, INT8_ACCURACY)


def _in_bf16(kind: Kind, draw: Sampler) -> Value:
    usual, draw.dtype = draw.dtype, DType.bf16
    case = kind(draw)
    draw.dtype = usual
    return case


def bf16_product(draw: Sampler) -> Value:
    return _in_bf16(kernel_cases.matrix_product, draw)


def bf16_convolution(draw: Sampler) -> Value:
    return _in_bf16(kernel_cases.convolution, draw)


def bf16_attention(draw: Sampler) -> Value:
    return _in_bf16(kernel_cases.attention, draw)


KINDS: tuple[Kind, ...] = (
    integer_product,
    integer_convolution,
    block_product,
    block_product_of_few_rows,
    rounded_block_product,
    rounded_block_product_of_one_row,
    bf16_product,
    bf16_convolution,
    bf16_attention,
)
