"""Finding block-quantized products and gathers where a model has a blocked Dequantize."""

from __future__ import annotations

from workbench import ops
from workbench.ir import DType, Value
from workbench.ops.block_quantized import packed_operands
from workbench.passes.folding import folded
from workbench.rewrite import AnyOf, Label, RulePass, fixed, rule

_INTEGERS = (DType.i2, DType.u2, DType.i4, DType.u4, DType.i8, DType.u8)

_BLOCKED = Label(
    "weights", ops.Dequantize.of(fixed("integers"), ..., where=lambda op: op.block_size)
)


def _packed_rows(weights: Value, axis: int) -> tuple[int, int, list[Value]] | None:
    """The bits, the block size and the operands for a dequantized matrix with blocks on `axis`."""
    op, (integers, scales, *zeros) = weights.op, weights.inputs
    assert isinstance(op, ops.Dequantize)
    if integers.rank != 2 or integers.dtype not in _INTEGERS or not integers.type.size:
        return None
    if [each % 2 for each in op.axes] != [axis] or not all(x.is_constant for x in weights.inputs):
        return None
    blocks = list(integers.type.static_shape)
    blocks[axis] = -(-blocks[axis] // op.block_size)
    if any(list(x.shape) != blocks for x in (scales, *zeros)):
        return None
    if any(x.dtype is not integers.dtype for x in zeros):
        return None
    integers, scales, *zeros = (x if axis else x.T for x in weights.inputs)
    levels, *points = packed_operands(integers, next(iter(zeros), None), scales)
    return integers.dtype.bits, op.block_size, [folded(x) for x in (levels, scales, *points)]


@rule(AnyOf(*(op.of("x", _BLOCKED, ..., bind="op") for op in (ops.MatMul, ops.Gemm))))
def multiply_packed(
    root: Value, x: Value, weights: Value, op: ops.MatMul | ops.Gemm
) -> Value | None:
    """A product with weights that are dequantized by blocks reads them packed."""
    if op.transpose_a or (isinstance(op, ops.Gemm) and (op.alpha, op.beta) != (1, 1)):
        return None
    packed = _packed_rows(weights, axis=int(op.transpose_b))
    if packed is None or x.shape[-1] != weights.shape[op.transpose_b]:
        return None
    bits, block_size, operands = packed
    return sum(root.inputs[2:], ops.BlockQuantizedMatMul(bits, block_size)(x, *operands))


@rule(ops.Gather.of(_BLOCKED, "indices", bind="op"))
def gather_packed(weights: Value, indices: Value, op: ops.Gather) -> Value | None:
    """Rows of a table that is dequantized by blocks are read packed."""
    packed = _packed_rows(weights, axis=1) if op.axis % weights.rank == 0 else None
    if packed is None:
        return None
    bits, block_size, (levels, scales, *zeros) = packed
    gather = ops.BlockQuantizedGather(bits, block_size, weights.type.static_shape[1])
    if scales.dtype is not weights.dtype:
        scales = folded(ops.convert(scales, DType.f32))
    return ops.convert(gather(levels, indices, scales, *zeros), weights.dtype)


pack_blocked_weights = RulePass(
    "pack_blocked_weights",
    [multiply_packed, gather_packed],
    "Keeps weights packed that the model dequantizes by blocks.",
)
