"""Activation functions that have attributes or more than one input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.elementwise import aligned
from workbench.formats.onnx.registry import NodeInfo, number, operand, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Op, Value, constant
from workbench.ops.arrangement import as_scalar


@reads("Clip")
def read_clip(x: Value, min: Any = None, max: Any = None) -> Value:
    if min is None and max is None:
        return ops.identity(x)
    lowest, highest = (-np.inf, np.inf) if x.dtype.is_float else x.dtype.limits
    with np.errstate(over="ignore"):
        low = operand(lowest if min is None else min, x.dtype)
        high = operand(highest if max is None else max, x.dtype)
    return ops.Clamp()(
        x, *(as_scalar(end) if end.type.dims == (1,) else end for end in (low, high))
    )


@reads("LeakyRelu")
def read_leaky_relu(x: Value, *, alpha: float) -> Value:
    return ops.leaky_relu(x, float(alpha))


@reads("Elu")
def read_elu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, float(alpha))


@reads("Celu", whole=True)
def read_celu(x: Value, *, alpha: float) -> Value:
    return ops.select(x > 0, x, ops.expm1(x / alpha) * alpha)


@reads("ThresholdedRelu", whole=lambda node: node.opset >= 10)
def read_thresholded_relu(x: Value, *, alpha: float) -> Value:
    return ops.select(x > alpha, x, 0)


@reads("Shrink", whole=True)
def read_shrink(x: Value, *, bias: float, lambd: float) -> Value:
    """ONNX's function body would round the two numbers to the type of integer data."""
    wide = ops.convert(x, x.dtype.widened if x.dtype.is_float else DType.f64)
    shrunk = ops.select(wide < -lambd, wide + bias, ops.select(wide > lambd, wide - bias, 0))
    return ops.convert(shrunk, x.dtype)


@reads("HardSigmoid")
def read_hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.hard_sigmoid(x, float(alpha), float(beta))


@reads("Gelu")
def read_gelu(x: Value, *, approximate: str) -> Value:
    return ops.gelu(x, {"none": False, "tanh": True}[approximate])


@reads("Swish", whole=lambda node: node.attributes.get("alpha", 1) != 1)
def read_swish(x: Value, *, alpha: float) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@reads("PRelu")
def read_prelu(x: Value, slope: Value, *, node: NodeInfo) -> Value:
    return ops.prelu(x, aligned(slope, x.rank - 1) if node.opset < 7 else slope)


@reads("Dropout")
def read_dropout(
    x: Value,
    ratio: Any = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    is_test: int = 1,
    node: NodeInfo,
) -> list[Value]:
    is_training = training_mode is not None and number(training_mode)
    rate = (0.5 if ratio is None else number(ratio)) if is_training else 0
    if rate:
        keep = ops.random_uniform(ops.shape_of(x), seed=seed) >= rate
        return [ops.select(keep, x * (1 / (1 - rate)), 0), keep]
    if node.outputs == 1:
        return [ops.identity(x)]
    mask = constant(1, DType.bool if node.opset >= 10 else x.dtype)
    return [ops.identity(x), ops.broadcast_to(mask, ops.shape_of(x))]


@writes(ops.Clamp)
def write_clamp(out: Lowering, op: ops.Clamp, x: Value, low: Value, high: Value) -> Written:
    if low.type.dims == high.type.dims == ():
        return out.node("Clip", x, low, high)
    return ops.minimum(ops.maximum(x, low), high)


@writes(ops.Relu)
def write_relu(out: Lowering, op: ops.Relu, x: Value) -> Written:
    if x.dtype.kind == "unsigned":
        return ops.identity(x)
    if op.propagate_nan and x.dtype.is_float:
        return out.node("Relu", x)
    return ops.select(x > 0, x, 0) if x.dtype.is_float else ops.maximum(x, 0)


# ONNX Runtime has these only for f32, though it has their parts for f64 too.
_FORMULAS: dict[type[Op], Callable[[Any, Value], Value]] = {
    ops.LeakyRelu: lambda op, x: ops.select(x < 0, x * op.alpha, x),
    ops.Elu: lambda op, x: ops.select(x < 0, ops.expm1(x) * op.alpha, x),
    ops.HardSigmoid: lambda op, x: ops.clamp(x * op.alpha + op.beta, 0, 1),
    ops.Softplus: lambda op, x: ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x))),
}


@writes(*_FORMULAS)
def write_with_coefficients(out: Lowering, op: Op, x: Value) -> Written:
    if x.dtype is DType.f64:
        return _FORMULAS[type(op)](op, x)
    return out.node(op.label, x, **{name: float(value) for name, value in op.attributes.items()})


@writes(ops.PRelu)
def write_prelu(out: Lowering, op: ops.PRelu, x: Value, slope: Value) -> Written:
    if out.extents() == out.extents(x) and x.dtype is not DType.f64:
        return out.node("PRelu", x, slope)
    return ops.select(x < 0, x * slope, x)


# Where the opset lacks one of these three, it is spelt as the engines' optimisers look for it.


@writes(ops.Gelu)
def write_gelu(out: Lowering, op: ops.Gelu, x: Value) -> Written:
    if out.has("Gelu", x.dtype):
        return out.node("Gelu", x, approximate="tanh" if op.approximate else None)
    if op.approximate:
        return x * 0.5 * (ops.tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5


@writes(ops.Silu)
def write_silu(out: Lowering, op: ops.Silu, x: Value) -> Written:
    return out.node("Swish", x) if out.has("Swish", x.dtype) else x * ops.sigmoid(x)


@writes(ops.HardSwish)
def write_hard_swish(out: Lowering, op: ops.HardSwish, x: Value) -> Written:
    if out.has("HardSwish", x.dtype):
        return out.node("HardSwish", x)
    # ONNX Runtime is faster with HardSigmoid and OpenVINO with Clip, so the source's choice stays.
    if out.has("HardSigmoid", x.dtype) and all(n.op_type != "Clip" for n in out.source_nodes):
        return x * ops.hard_sigmoid(x, 1 / 6, 0.5)
    return x * ops.clamp(x + 3, 0, 6) / 6
