"""Matrix products."""

from __future__ import annotations

from workbench import ops
from workbench.formats.onnx.registry import NodeInfo, Unreadable, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import Value
from workbench.ops.operands import permuted


@reads("MatMul")
def read_matmul(a: Value, b: Value) -> Value:
    return a @ b


@reads("Gemm")
def read_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
    node: NodeInfo,
) -> Value:
    if node.opset >= 29 and a.rank != 2:
        raise Unreadable
    return ops.gemm(a, b, c, alpha, beta, bool(transA), bool(transB))


@reads("Einsum")
def read_einsum(*inputs: Value, equation: str) -> Value:
    return ops.einsum(equation, *inputs)


@reads("Det")
def read_det(x: Value) -> Value:
    return ops.determinant(x)


def swapped(x: Value, is_transposed: bool = True) -> Value:
    """x with its last two axes exchanged. With a Transpose that made it, that is one node."""
    if not is_transposed:
        return x
    order = list(range(x.rank))
    if isinstance(x.op, ops.Transpose) and x.op.perm:
        order, x = list(x.op.perm), x.inputs[0]
    return permuted(x, [*order[:-2], order[-1], order[-2]])


@writes(ops.MatMul)
def write_matmul(out: Lowering, op: ops.MatMul, a: Value, b: Value) -> Written:
    if (op.transpose_a or op.transpose_b) and a.rank == b.rank == 2 and a.dtype.is_float:
        return out.node("Gemm", a, b, transA=int(op.transpose_a), transB=int(op.transpose_b))
    return out.node("MatMul", swapped(a, op.transpose_a), swapped(b, op.transpose_b))


@writes(ops.Gemm)
def write_gemm(out: Lowering, op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> Written:
    # ONNX's c may broadcast to the product, but not the product to c.
    grows = (
        c is not None
        and out.result.dims != ops.Gemm(op.transpose_a, op.transpose_b)(a, b).type.dims
    )
    if a.dtype.is_integer or (grows and out.result.is_static):
        return None
    flags = {"transA": int(op.transpose_a), "transB": int(op.transpose_b)}
    return out.node("Gemm", a, b, c, alpha=float(op.alpha), beta=float(op.beta), **flags)


@writes(ops.Einsum)
def write_einsum(out: Lowering, op: ops.Einsum, *inputs: Value) -> Written:
    return out.node("Einsum", *inputs, equation=op.equation)


@writes(ops.Determinant)
def write_determinant(out: Lowering, op: ops.Determinant, x: Value) -> Written:
    return out.node("Det", x)
