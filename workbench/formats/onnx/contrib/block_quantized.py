"""ONNX Runtime's ops on packed weights: MatMulNBits and GatherBlockQuantized.

Their usual forms are read as `BlockQuantizedMatMul` and `BlockQuantizedGather`, and those ops are
written as them. A node of any other form stays whole.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.contrib.layers import plus, reads_contrib
from workbench.formats.onnx.registry import NodeInfo, Unreadable, fixed, present, writes
from workbench.formats.onnx.write.planned import Planned, Wire
from workbench.ir import DType, StoredCall, Value, constant, dims
from workbench.ir.types import normalize_axis, same_dim
from workbench.ops.block_quantized import packed_operands, unpacked
from workbench.ops.operands import padded_axes, reshaped
from workbench.passes.folding import folded_if_constant

if TYPE_CHECKING:
    from workbench.formats.onnx.write.lowering import Lowering, Written

_DOMAIN = "com.microsoft"
# What ONNX Runtime's kernels take.
_BLOCK_SIZES, _FLOATS = (16, 32, 64, 128, 256), (DType.f32, DType.f16)


def _is_static(x: Value | None) -> bool:
    return x is None or (x.type.is_static and x.dtype is not DType.unknown and x.type.size != 0)


def _is_unusual_product(node: NodeInfo) -> bool:
    a, packed, scales, zeros, block_of_row = (*node.inputs, *[None] * 5)[:5]
    if a is None or a.type.dims is None or a.shape[-1:] != (node.attributes.get("K"),):
        return True
    return block_of_row is not None or not all(map(_is_static, (packed, scales, zeros)))


@reads_contrib("MatMulNBits", whole=_is_unusual_product)
def read_matmul_n_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    block_of_row: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    if weight_prepacked or bits not in (2, 4, 8):
        raise Unreadable
    if 0 in packed.shape:  # an optional projection that is left out
        return plus(ops.broadcast_to(constant(0, a.dtype), (*a.shape[:-1], N), a), bias)
    same_dim(a.shape[-1], K, "the last extent of A, and K")
    if block_of_row is None:
        if packed.rank < 2 or packed.shape[0] != N:
            packed = ops.reshape(packed, N, -1)
        fixed(packed.shape)
        op = ops.BlockQuantizedMatMul(bits, block_size, accuracy_level)
        return plus(op(reshaped(a, (*a.shape[:-1], K)), packed, scales, *present(zeros)), bias)
    blocks = dims.ceil_divide(K, block_size)
    levels = ops.reshape(unpacked(packed, bits), N, -1)[:, :K].astype(a.dtype)
    if zeros is not None and zeros.dtype is DType.u8:
        zeros = unpacked(ops.reshape(zeros, N, -1), bits)[:, :blocks]

    def by_element(x: Value) -> Value:
        return ops.gather(ops.reshape(x, N, blocks), block_of_row[:K], 1)

    levels = levels - (2 ** (bits - 1) if zeros is None else by_element(zeros).astype(a.dtype))
    return plus(ops.MatMul(transpose_b=True)(a, levels * by_element(scales)), bias)


def _gathers_rows(node: NodeInfo) -> bool:
    """Whether it takes rows of a matrix of integers, whose blocks lie along the rows."""
    table, _, scales, zeros = (*node.inputs, *[None] * 4)[:4]
    if table is None or scales is None or not all(map(_is_static, (table, scales, zeros))):
        return False
    stated = {"gather_axis": 0, "quantize_axis": 1, "block_size": 128, "bits": 4}
    stated |= node.attributes
    return (
        table.rank == scales.rank == 2
        and table.dtype in (DType.u8, DType.u4, DType.i4)
        and scales.shape[0] == table.shape[0]
        and (stated["gather_axis"] % 2, stated["quantize_axis"] % 2) == (0, 1)
        and stated["block_size"] > 0
        and stated["bits"] in (2, 4, 8)
    )


def _is_unusual_gather(node: NodeInfo) -> bool:
    return not _gathers_rows(node) or node.inputs[0].dtype is not DType.u8


@reads_contrib("GatherBlockQuantized", whole=_is_unusual_gather)
def read_gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    node: NodeInfo,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """An index out of range gives zeros."""
    if not _gathers_rows(node):
        return _any_slices(
            table, indices, scales, zeros, gather_axis, quantize_axis, block_size, bits
        )
    [length] = fixed(table.shape[1:])
    if table.dtype is DType.u8:
        op = ops.BlockQuantizedGather(bits, block_size, length * 8 // bits, zero_fill=True)
        return op(table, indices, scales, *present(zeros))
    op = ops.BlockQuantizedGather(4, block_size, length, zero_fill=True)
    levels, *points = packed_operands(table, zeros, scales)
    return op(levels, indices, scales, *points)


def _any_slices(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None,
    gather_axis: int,
    quantize_axis: int,
    block_size: int,
    bits: int,
) -> Value:
    """Only the gathered slices are dequantized."""
    axis, blocked = (normalize_axis(n, table.rank) for n in (gather_axis, quantize_axis))
    is_packed = table.dtype is DType.u8 and bits < 8
    if is_packed and blocked != table.rank - 1:
        raise Unreadable
    extents = fixed(table.shape)
    length = extents[blocked] * (8 // bits if is_packed else 1)
    is_inside = (indices >= -extents[axis]) & (indices < extents[axis])
    indices = ops.select(is_inside, indices % extents[axis], 0)

    def slices_of(x: Value, at: Value) -> Value:
        """The scales of a table of floats may have an extent of 1, to serve every slice."""
        slices = ops.gather(x, at * 0 if x.shape[axis] == 1 else at, axis)
        return (unpacked(slices, bits) if is_packed and x.dtype is DType.u8 else slices).astype(
            wide
        )

    def by_element(x: Value) -> Value:
        if blocked == axis:
            return slices_of(x, indices // (block_size or length))
        blocks = np.arange(length) // (block_size or length)
        moved = blocked if blocked < axis else blocked + indices.rank - 1
        return ops.gather(slices_of(x, indices), blocks, moved)

    wide = scales.dtype.widened
    middle = 2 ** (bits - 1) * (table.dtype is DType.u8) if zeros is None else by_element(zeros)
    real = (slices_of(table, indices) - middle) * by_element(scales)
    is_inside = ops.unsqueeze(is_inside, range(indices.rank, real.rank - axis))
    return ops.convert(ops.select(is_inside, real, 0), scales.dtype)


def _contrib_node(out: Lowering, op_type: str, inputs: list[Value], **attributes: Any) -> Wire:
    out.target.opsets.setdefault(_DOMAIN, 1)
    return out.plan(Planned(op_type, out.wires(inputs), attributes, (True,), _DOMAIN))[0]


def _shaped(x: Value, *shape: int) -> Value:
    """ONNX Runtime prepacks only what is a constant of the file."""
    return folded_if_constant(reshaped(x, shape), x)


@writes(ops.BlockQuantizedMatMul)
def write_block_quantized_matmul(
    out: Lowering,
    op: ops.BlockQuantizedMatMul,
    x: Value,
    levels: Value,
    scales: Value,
    zeros: Value | None = None,
) -> Written:
    if op.block_size not in _BLOCK_SIZES or x.dtype not in _FLOATS or not levels.type.size:
        return None
    [length], [rows, *_] = fixed(x.shape[-1:]), fixed(levels.shape)
    blocks, block_bytes = -(-length // op.block_size), op.block_size * op.bits // 8
    if missing := blocks * block_bytes - int(np.prod(fixed(levels.shape[1:]))):
        flat = ops.reshape(levels, rows, -1)
        levels = folded_if_constant(padded_axes(flat, {1: (0, missing)}), levels)

    def by_row(y: Value) -> Value:
        y = y if y.dtype is DType.u8 else folded_if_constant(ops.convert(y, x.dtype), y)
        count = int(np.prod(fixed(y.shape)))
        return y if y.rank == 1 else _shaped(y, rows, count // rows)

    levels = _shaped(levels, rows, blocks, block_bytes)
    inputs = [x, levels, *map(by_row, present(scales, zeros))]
    level = {"accuracy_level": op.accuracy_level} if op.accuracy_level else {}
    return _contrib_node(
        out,
        "MatMulNBits",
        inputs,
        K=length,
        N=rows,
        bits=op.bits,
        block_size=op.block_size,
        **level,
    )


@writes(ops.BlockQuantizedGather)
def write_block_quantized_gather(
    out: Lowering,
    op: ops.BlockQuantizedGather,
    levels: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
) -> Written:
    rows, *others = fixed(levels.shape)
    row_bytes = int(np.prod(others))
    has_float_zeros = zeros is not None and zeros.dtype is not DType.u8
    if op.block_size not in _BLOCK_SIZES or scales.dtype not in _FLOATS or has_float_zeros:
        return None
    if not rows * row_bytes:
        return None
    if (room := row_bytes * 8 // op.bits) > op.length:
        whole = dataclasses.replace(op, length=room)(levels, indices, scales, *present(zeros))
        return whole[..., : op.length]
    if indices.dtype not in (DType.i32, DType.i64):
        indices = ops.convert(indices, DType.i64)
    # A table that a product shares, in three axes, is reshaped in the file and not stored twice.
    is_shared = isinstance(levels.call, StoredCall) and levels.user_count > 1
    table = reshaped(levels, (rows, row_bytes)) if is_shared else _shaped(levels, rows, row_bytes)
    inputs = [table, indices]
    inputs += [
        _shaped(y, rows, int(np.prod(fixed(y.shape))) // rows) for y in present(scales, zeros)
    ]
    return _contrib_node(
        out, "GatherBlockQuantized", inputs, bits=op.bits, block_size=op.block_size
    )
