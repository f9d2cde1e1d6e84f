"""DequantizePacked, for the GGUF formats whose blocks hold 32 elements under one scale."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench import ops
from workbench.formats.onnx.registry import Unreadable, reads
from workbench.formats.onnx.types import dtype_of
from workbench.ir import DType, Value, constant

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(blocks: Value, place: int) -> Value:
    bits = blocks[:, place : place + 1] + blocks[:, place + 1 : place + 2] * 256
    return ops.bit_cast(bits.astype(DType.u16), DType.f16).astype(DType.f32)


def _nibbles(blocks: Value) -> Value:
    """Of the last 16 bytes: all the low halves, then all the high ones."""
    return ops.concat([blocks[:, -16:] % 16, blocks[:, -16:] // 16], 1)


def _five_bits(blocks: Value) -> Value:
    element = np.arange(32)
    top = ops.shift_right(blocks[:, -20:-16][:, element // 8], element % 8) % 2
    return _nibbles(blocks) + top * 16


def _signed_bytes(blocks: Value) -> Value:
    return blocks[:, -32:].astype(DType.i8)


def _scaled(blocks: Value, levels: Value) -> Value:
    return _half(blocks, 0) * levels.astype(DType.f32)


def _mxfp4(blocks: Value) -> Value:
    scale = constant(2.0 ** (np.arange(256) - 128), DType.f32)[blocks[:, :1]]
    return scale * constant(_TWICE_E2M1, DType.f32)[_nibbles(blocks)]


# The bytes in a block, and how a matrix of blocks, as i32, is decoded.
_FORMATS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (18, lambda b: _scaled(b, _nibbles(b) - 8)),
    "gguf:q4_1": (20, lambda b: _scaled(b, _nibbles(b)) + _half(b, 2)),
    "gguf:q5_0": (22, lambda b: _scaled(b, _five_bits(b) - 16)),
    "gguf:q5_1": (24, lambda b: _scaled(b, _five_bits(b)) + _half(b, 2)),
    "gguf:q8_0": (34, lambda b: _scaled(b, _signed_bytes(b))),
    "gguf:q8_1": (36, lambda b: _scaled(b, _signed_bytes(b))),
    "gguf:iq4_nl": (18, lambda b: _scaled(b, constant(_NON_LINEAR)[_nibbles(b)])),
    "gguf:mxfp4": (17, _mxfp4),
}


@reads("DequantizePacked", whole=True)
def read_dequantize_packed(
    x: Value, *, format: str, shape: tuple[int, ...], output_dtype: int
) -> Value:
    if format not in _FORMATS:
        raise Unreadable
    size, decode = _FORMATS[format]
    decoded = decode(x.reshape(-1, size).astype(DType.i32))
    return decoded.reshape(shape).astype(dtype_of(output_dtype))
