"""Weights of a few bits, packed into bytes, with a scale for each block of a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Cost, Dim, DType, FusedOp, TensorType, Types, Value, dims, require
from workbench.ops.elementwise import FLOATS, INTEGERS, require_kind
from workbench.ops.indexing import checked_indices
from workbench.ops.operands import as_value, counting, optional, padded_axes, reshaped

INT8_ACCURACY = 4  # the `accuracy_level` that allows 8-bit activations
_MOST_EXPANDED = 2**20  # weights that the interpreter holds as floats at a time


def pack_bits(levels: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned levels as bytes, low bits first. Zeros fill the last byte of each row."""
    count = 8 // bits
    packed = np.zeros((*levels.shape[:-1], -(-levels.shape[-1] // count)), np.uint8)
    for place in range(count):
        part = levels[..., place::count].astype(np.uint8)
        packed[..., : part.shape[-1]] |= part << (place * bits)
    return packed


def unpack_bits(packed: np.ndarray, bits: int) -> np.ndarray:
    """The levels in each row of bytes, one to a byte."""
    count = 8 // bits
    levels = np.empty((*packed.shape[:-1], packed.shape[-1] * count), np.uint8)
    for place in range(count):
        levels[..., place::count] = packed >> (place * bits) & (2**bits - 1)
    return levels


def unpacked(packed: Value, bits: int) -> Value:
    """`unpack_bits` in a graph. It divides, as OpenVINO 2026 gets shifts and masks wrong here."""
    if bits == 8:
        return packed
    shifted = ops.floor(ops.convert(packed, DType.f32)[..., None] * 0.5 ** np.arange(0, 8, bits))
    numbers = ops.convert(shifted - ops.floor(shifted * 0.5**bits) * 2**bits, DType.u8)
    return reshaped(numbers, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


class PackBits(FusedOp):
    """Integers of 2, 4 or 8 bits as the `levels` of a block-quantized op: unsigned, and packed.

    Signed ones are moved up by half their range.
    """

    family = "quantization"
    widens = False

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.is_integer and x.dtype.bits <= 8, f"{x.dtype} does not fit into a byte")
        return TensorType(
            DType.u8, (*x.shape[:-1], dims.ceil_divide(x.shape[-1] * x.dtype.bits, 8))
        )

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        dtype = DType.of(x.dtype)
        # Flipping the sign bit adds half the range. A narrow type's other bits may hold anything.
        levels = (x.view(np.uint8) ^ np.uint8(-dtype.limits[0])) & (2**dtype.bits - 1)
        return pack_bits(levels, dtype.bits)

    def decompose(self, x: Value) -> Value:
        bits, count = x.dtype.bits, 8 // x.dtype.bits
        levels = ops.convert(x, DType.i32) - x.dtype.limits[0]
        levels = padded_axes(levels, {x.rank - 1: (0, -x.shape[-1] % count)})
        by_byte = reshaped(levels, (*x.shape[:-1], levels.shape[-1] // count, count))
        return ops.convert(
            ops.sum(by_byte * (1 << np.arange(0, 8, bits, dtype=np.int32)), -1), DType.u8
        )


def packed_operands(integers: Value, zeros: Value | None, scales: Value) -> list[Value]:
    """The levels, and the zero points if any are needed, for ONNX's own quantized integers."""
    if zeros is None and integers.dtype.kind == "unsigned":  # where ONNX takes 0
        zeros = as_value(np.zeros(scales.type.static_shape, integers.dtype.numpy))
    return [PackBits()(each) for each in (integers, *optional(zeros))]


class BlockQuantized(FusedOp, abstract=True):
    """Reads a matrix W of N rows: W[n, k] = (level[n, k] - zero[n, block]) * scale[n, block].

    Element k of a row is in block k // `block_size`, and the last block may be short. The operands
    are laid out as in ONNX Runtime's MatMulNBits:

    - `levels` is u8, [N, bytes] or [N, blocks, bytes]. Each row holds unsigned numbers of `bits`
      bits, low bits first.
    - `scales` holds a float for each block of each row, in any shape.
    - `zeros` is like `scales`, or u8 and packed like `levels`. Without it, all are 2 ** (bits - 1).
    """

    bits: int = 4
    block_size: int = 32

    def dequantized(
        self, levels: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None, length: int
    ) -> np.ndarray:
        """W, with rows of `length`, in the type of the scales."""
        levels, scales, *points = _by_row(levels, scales, *optional(zeros))
        blocks = np.arange(length) // self.block_size
        weights = unpack_bits(levels, self.bits)[:, :length].astype(scales.dtype)
        if zeros is None:
            weights -= 2 ** (self.bits - 1)
        else:
            is_packed = zeros.dtype == np.uint8
            weights -= (unpack_bits(points[0], self.bits) if is_packed else points[0])[:, blocks]
        weights *= scales[:, blocks]
        return weights

    def _check(
        self, length: Dim, levels: TensorType, scales: TensorType, zeros: TensorType | None
    ) -> None:
        require(self.bits in (2, 4, 8), f"the weights have 2, 4 or 8 bits, not {self.bits}")
        require(self.block_size > 0, f"a block cannot have {self.block_size} elements")
        require(
            levels.dtype is DType.u8 and levels.rank > 1 and levels.is_static,
            f"the packed weights must be rows of u8 with a fixed shape, not {levels}",
        )
        require_kind(scales.dtype, FLOATS)
        rows = levels.static_shape[0]
        if not isinstance(length, int) or not rows:
            return
        blocks = dims.ceil_divide(length, self.block_size)
        room = levels.size // rows * 8 // self.bits
        require(
            isinstance(room, int) and length <= room <= self._padded(length),
            f"a row of the packed weights holds {room} numbers, not {length}",
        )
        require(scales.size == rows * blocks, f"{rows} rows of {blocks} blocks do not fit {scales}")
        if zeros is not None:
            is_packed = zeros.dtype is DType.u8
            count = rows * (dims.ceil_divide(blocks * self.bits, 8) if is_packed else blocks)
            require(is_packed or zeros.dtype.is_float, "zero points are packed in u8, or floats")
            require(zeros.size == count, f"the zero points need {count} elements, not {zeros}")

    def _padded(self, length: int) -> int:
        """The numbers in a row of whole blocks and whole bytes."""
        whole = -(-length // self.block_size) * self.block_size
        return whole + -whole % (8 // self.bits)

    def _rows(self, length: Dim, levels: Value, scales: Value, zeros: Value | None) -> Value:
        """`dequantized` in a graph, for operands with one row on their last axis."""
        wide = scales.dtype.widened
        blocks = counting(length, levels) // self.block_size

        def by_element(x: Value) -> Value:
            return ops.gather(ops.convert(x, wide), blocks, x.rank - 1)

        centred = ops.convert(unpacked(levels, self.bits)[..., :length], wide)
        if zeros is None:
            return (centred - 2 ** (self.bits - 1)) * by_element(scales)
        points = unpacked(zeros, self.bits) if zeros.dtype is DType.u8 else zeros
        return (centred - by_element(points)) * by_element(scales)


def _by_row(levels: Any, *others: Any) -> list[Any]:
    """Each array or value as a matrix with a row for each of W's."""
    rows = levels.shape[0]
    sizes = [x.type.size if isinstance(x, Value) else x.size for x in (levels, *others)]
    shapes = [(rows, size // max(rows, 1)) for size in sizes]
    return [
        reshaped(x, shape) if isinstance(x, Value) else x.reshape(shape)
        for x, shape in zip((levels, *others), shapes, strict=True)
    ]


def _with_zeros(operands: list[Any]) -> tuple[Any, Any, Any]:
    """The levels, the scales, and the zero points or None."""
    levels, scales, zeros = (*operands, None)[:3]
    return levels, scales, zeros


class BlockQuantizedMatMul(BlockQuantized):
    """x @ W.T, in x's type. See `BlockQuantized` for W.

    An `accuracy_level` of 4 lets a kernel round each block of x to int8. The interpreter is exact.
    """

    family = "matrix"
    compute_bound = True
    accuracy_level: int = 0

    @property
    def may_round_to_int8(self) -> bool:
        return self.accuracy_level == INT8_ACCURACY

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """x as coarse as a kernel may make it: in 127ths of the peak of each block."""
        starts = np.arange(0, x.shape[-1], self.block_size)
        if not (self.may_round_to_int8 and x.size):
            return x
        units = np.maximum.reduceat(np.abs(x), starts, -1) / 127
        units = np.where(units > 0, units, 1).repeat(self.block_size, -1)[..., : x.shape[-1]]
        return np.rint(x / units) * units

    def infer(
        self, x: TensorType, levels: TensorType, scales: TensorType, zeros: TensorType | None = None
    ) -> TensorType:
        require_kind(x.dtype, FLOATS)
        require(x.rank > 0, "a product needs at least one axis")
        self._check(x.shape[-1], levels, scales, zeros)
        return x.with_shape((*x.shape[:-1], levels.shape[0]))

    def evaluate(
        self, x: np.ndarray, levels: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None = None
    ) -> np.ndarray:
        self.infer(*map(TensorType.of_array, (x, levels, scales, *optional(zeros))))
        length, operands = x.shape[-1], _by_row(levels, scales.astype(x.dtype), *optional(zeros))
        result = np.empty((*x.shape[:-1], len(levels)), x.dtype)
        step = max(_MOST_EXPANDED // max(length, 1), 1)
        for start in range(0, len(levels), step):
            part = _with_zeros([each[start : start + step] for each in operands])
            result[..., start : start + step] = x @ self.dequantized(*part, length).T
        return result

    def decompose(
        self, x: Value, levels: Value, scales: Value, zeros: Value | None = None
    ) -> Value:
        wide = ops.widened(x)
        operands = _by_row(levels, ops.convert(scales, wide.dtype), *optional(zeros))
        length = x.shape[-1]
        require(isinstance(length, int), "the product's inner extent must be fixed")
        weights = self._rows(length, *_with_zeros(operands))
        return ops.convert(ops.MatMul(transpose_b=True)(wide, weights), x.dtype)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 2 * inputs[0].shape[-1] * outputs[0].size


class BlockQuantizedGather(BlockQuantized):
    """The rows of W that the indices name, in the scales' type. See `BlockQuantized` for W.

    A row has `length` elements. An index out of range is an error, or gives zeros with `zero_fill`.
    """

    family = "indexing"
    length: int = 0
    zero_fill: bool = False

    def output_dtypes(self, *inputs: TensorType) -> tuple[DType]:
        return (inputs[2].dtype,)

    def infer(
        self,
        levels: TensorType,
        indices: TensorType,
        scales: TensorType,
        zeros: TensorType | None = None,
    ) -> TensorType:
        require_kind(indices.dtype, INTEGERS)
        self._check(self.length, levels, scales, zeros)
        return TensorType(scales.dtype, (*indices.shape, self.length))

    def evaluate(
        self,
        levels: np.ndarray,
        indices: np.ndarray,
        scales: np.ndarray,
        zeros: np.ndarray | None = None,
    ) -> np.ndarray:
        count, wanted = len(levels), indices.reshape(-1)
        is_inside = (wanted >= -count) & (wanted < count) if self.zero_fill else slice(None)
        places = checked_indices(wanted[is_inside], count)
        picked = [each[places] for each in _by_row(levels, scales, *optional(zeros))]
        result = np.zeros((len(wanted), self.length), scales.dtype)
        if len(places):
            result[is_inside] = self.dequantized(*_with_zeros(picked), self.length)
        return result.reshape(*indices.shape, self.length)

    def decompose(
        self, levels: Value, indices: Value, scales: Value, zeros: Value | None = None
    ) -> Value:
        count = levels.shape[0]
        is_inside = (indices >= -count) & (indices < count)
        places = ops.select(is_inside, indices, 0) if self.zero_fill else indices
        picked = [ops.gather(each, places) for each in _by_row(levels, scales, *optional(zeros))]
        rows = self._rows(self.length, *_with_zeros(picked))
        if self.zero_fill:
            rows = ops.select(is_inside[..., None], rows, 0)
        return ops.convert(rows, scales.dtype)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return 2 * outputs[0].size

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        levels, indices, *others = inputs
        row_bytes = sum(t.nbytes for t in (levels, *others)) // max(levels.static_shape[0], 1)
        moved = indices.nbytes + indices.size * row_bytes + outputs[0].nbytes
        return Cost(self.flops(inputs, outputs), moved)


def block_quantized_matmul(
    x: Value,
    levels: Any,
    scales: Any,
    zeros: Any = None,
    bits: int = 4,
    block_size: int = 32,
    accuracy_level: int = 0,
) -> Value:
    """x @ W.T for packed weights. `help(ops.BlockQuantized)` has their layout."""
    op = BlockQuantizedMatMul(bits, block_size, accuracy_level)
    return op(x, as_value(levels), as_value(scales, x), *map(as_value, optional(zeros)))


def block_quantized_gather(
    levels: Any,
    indices: Any,
    scales: Any,
    zeros: Any = None,
    bits: int = 4,
    block_size: int = 32,
    length: int | None = None,
) -> Value:
    """Rows of packed weights. `length` is needed only if they do not fill their bytes."""
    table = as_value(levels)
    if length is None:
        length = int(np.prod(table.type.static_shape[1:])) * 8 // bits
    op = BlockQuantizedGather(bits, block_size, length)
    return op(table, as_value(indices), as_value(scales), *map(as_value, optional(zeros)))
