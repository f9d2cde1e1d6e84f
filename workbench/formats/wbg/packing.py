"""Large tensors of 2 and 4 bits take a byte an element in memory, but are packed in the file."""

from __future__ import annotations

import math

import numpy as np

from workbench.ir import DType, FormatError, LazyTensor, Tensor, TensorType
from workbench.ops.block_quantized import pack_bits, unpack_bits

_LEAST_PACKED = 1024  # elements


def is_stored_packed(type: TensorType) -> bool:
    return type.dtype.bits in (2, 4) and math.prod(type.static_shape) >= _LEAST_PACKED


def packed_type(type: TensorType) -> TensorType:
    if type.dtype.bits not in (2, 4):
        raise FormatError(f"it holds a packed tensor of {type}")
    return TensorType(DType.u8, (-(-math.prod(type.static_shape) * type.dtype.bits // 8),))


def packed(tensor: Tensor) -> Tensor:
    bits = tensor.type.dtype.bits

    def compute() -> np.ndarray:
        return pack_bits(tensor.array.reshape(-1).view(np.uint8) & (2**bits - 1), bits)

    return LazyTensor(packed_type(tensor.type), compute, [tensor])


def unpacked(stored: Tensor, type: TensorType) -> Tensor:
    def compute() -> np.ndarray:
        fields = unpack_bits(stored.array, type.dtype.bits)[: math.prod(type.static_shape)]
        return fields.view(type.dtype.numpy).reshape(type.static_shape)

    return LazyTensor(type, compute, [stored])
