"""Linear layers of language models become `Projection`s, and take in the ops around them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import ops
from workbench.backends.opencl.lowered_ops import GATES, NORMS, Projection
from workbench.ir import Constant, DType, Module, Parameter, Value
from workbench.passes.facts import same_shape
from workbench.passes.folding import folded
from workbench.rewrite import AnyOf, Declined, Label, Maybe, RulePass, fixed, rule

_FLOATS = (DType.f32, DType.f16, DType.bf16)
_BLOCK_UNIT, _LARGEST_BLOCK = 16, 1024
_LEAST_NARROWED = 4096  # elements; fewer would only add a variant of the kernel
_SAMPLE = 64


def _rebuilt(y: Value, operands: dict[str, Value], **changes: Any) -> Value:
    """The projection `y`, with these operands and attributes changed or added."""
    assert isinstance(y.op, Projection)
    given = y.op.named(y.inputs) | operands
    return replace(y.op, extras=tuple(given)[2:], **changes)(*given.values())


def _has_fixed_depth(x: Value) -> bool:
    return x.dtype in _FLOATS and isinstance(x.shape[-1], int) and x.shape[-1] > 0


@rule(ops.BlockQuantizedMatMul.of("x", fixed("levels"), ..., bind="op"))
def project_packed(root: Value, x: Value, op: ops.BlockQuantizedMatMul) -> Value | Declined | None:
    """A product with constant packed weights is a projection."""
    stored = root.inputs[1:]
    if not _has_fixed_depth(x) or not all(each.is_constant and each.type.size for each in stored):
        return None
    if op.block_size % _BLOCK_UNIT or op.block_size > _LARGEST_BLOCK:
        return Declined(f"the kernel takes no blocks of {op.block_size}")
    if any(each.dtype not in (*_FLOATS, DType.u8) for each in stored):
        return Declined("the kernel takes scales and zero points of 16 and 32 bits")
    extras = ("scales", "zeros")[: len(stored) - 1]
    return Projection(x.dtype, extras, **op.attributes)(x, *stored)


@rule(ops.MatMul.of("x", fixed("weights"), bind="op"))
def project_floats(x: Value, weights: Value, op: ops.MatMul) -> Value | None:
    """In a decoder, a product with a constant matrix is a projection."""
    if op.transpose_a or weights.rank != 2 or not weights.type.size or not _has_fixed_depth(x):
        return None
    return Projection(x.dtype, transposed=op.transpose_b)(x, weights)


_NORM = Label("norm", AnyOf(*(op.of("x", ..., single_use=True) for op in NORMS.values())))


@rule(Projection.of(Maybe(ops.Convert.of(_NORM, single_use=True)), ..., bind="op"))
def fuse_norm(root: Value, op: Projection, norm: Value, x: Value) -> Value | None:
    """The kernel normalizes each row as it reads it."""
    assert isinstance(norm.op, ops.RMSNorm | ops.LayerNorm)
    factors = norm.inputs[1:]
    if op.norm or x.dtype not in _FLOATS or norm.op.axis % x.rank != x.rank - 1:
        return None
    if not all(each.is_constant and each.shape == x.shape[-1:] for each in factors):
        return None
    [kind] = (name for name, kind in NORMS.items() if isinstance(norm.op, kind))
    operands = {"x": x, **dict(zip(("gain", "shift"), factors, strict=False))}
    return _rebuilt(root, operands, norm=kind, epsilon=norm.op.epsilon)


_PRODUCT = Label("y", Projection.of(..., single_use=True))
_ACTIVATED = AnyOf(*(op.of("half", single_use=True) for op in {type(g): 0 for g in GATES.values()}))


@rule(
    ops.Multiply.of(
        Label("activated", _ACTIVATED),
        Label("other", ops.Split.of(AnyOf(_PRODUCT, ops.Add.of(_PRODUCT, fixed("bias"))), ...)),
    )
)
def fuse_gate(
    activated: Value, half: Value, other: Value, y: Value, bias: Value | None
) -> Value | None:
    """The kernel multiplies the activated half of its columns by the other half."""
    whole, halves = other.inputs[0], other.call.outputs
    assert isinstance(y.op, Projection)
    if y.op.gate or len(halves) != 2 or {half, other} != set(halves) or not same_shape(*halves):
        return None
    if half.shape[:-1] != y.shape[:-1] or any(x.user_count > 1 for x in (whole, half, other)):
        return None
    if bias is not None and bias.shape != y.shape[-1:]:
        return None
    [gate] = (name for name, op in GATES.items() if op == activated.op)
    operands = {} if bias is None else {"bias": bias}
    return _rebuilt(y, operands, gate=gate, gate_is_last=half.index == 1)


@rule(Projection.of(..., bind="op"))
def narrow_weights(root: Value, op: Projection) -> Value | None:
    """Weights or scales that 16 bits hold exactly are stored so, which halves their traffic.

    That is the case wherever a model that was released in bf16 or f16 has been exported as f32.
    """
    name = "scales" if op.bits else "weights"
    wide = op.named(root.inputs)[name]
    if wide.dtype is not DType.f32 or math.prod(wide.type.static_shape) < _LEAST_NARROWED:
        return None
    assert isinstance(wide.op, Constant)
    dtype = _exact_narrow_type(wide.array)
    wide.op.tensor.release()  # or all weights would be in memory at once, twice over
    return None if dtype is None else _rebuilt(root, {name: folded(ops.convert(wide, dtype))})


def _exact_narrow_type(array: np.ndarray) -> DType | None:
    bits = array.view(np.uint32)
    for part in (bits[(0,) * (bits.ndim - 1)][:_SAMPLE], bits):
        used = np.bitwise_or.reduce(part, axis=None)
        if used % 2**13:  # the low bits of the fraction, which f16 lacks too
            return None
    if used % 2**16 == 0:
        return DType.bf16
    with np.errstate(all="ignore"):
        return DType.f16 if np.array_equal(array.astype(np.float16), array) else None


class FuseProjections(RulePass):
    """Products of floats are taken only in a decoder, where the rows are mostly few."""

    def __init__(self) -> None:
        rules = [project_packed, project_floats, fuse_norm, fuse_gate]
        super().__init__("fuse_projections", rules, "Joins linear layers with norms and gates.")

    def run(self, module: Module) -> None:
        unwanted = [] if _has_kv_cache(module) else [project_floats.name]
        RulePass.run(self.without(unwanted), module)


def _has_kv_cache(module: Module) -> bool:
    """Whether an output is an input with more appended to it."""
    for result in module.results:
        node = module.nodes[result.inputs[0].node]
        pasts = (module.nodes[node.inputs[place].node] for place in node.op.extends.values())
        if any(isinstance(past.op, Parameter) for past in pasts):
            return True
    return False


fuse_projections = FuseProjections()
narrow_exact_weights = RulePass(
    "narrow_exact_weights", [narrow_weights], "Stores weights in 16 bits where that loses nothing."
)
