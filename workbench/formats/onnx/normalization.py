"""Softmax and the normalisation layers."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.formats.onnx.lowering import Lowering, Written
from workbench.formats.onnx.registry import Site, Unreadable, reads, writes
from workbench.ir import Value
from workbench.ir.types import normalize_axis


def _softmax_axes(x: Value, axis: int, opset: int) -> Any:
    """Before opset 13, all axes from `axis` on were normalised together."""
    return axis if opset >= 13 or axis == -1 else range(normalize_axis(axis, x.rank), x.rank)


@reads("Softmax")
def read_softmax(x: Value, *, axis: int, node: Site) -> Value:
    return ops.softmax(x, _softmax_axes(x, axis, node.opset))


@reads("LogSoftmax")
def read_log_softmax(x: Value, *, axis: int, node: Site) -> Value:
    return ops.log_softmax(x, _softmax_axes(x, axis, node.opset))


@reads("LayerNormalization", whole=lambda node: node.outputs > 1)
def read_layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    node: Site,
) -> Value:
    if node.outputs > 1:
        raise Unreadable
    return ops.layer_norm(x, scale, bias, axis, epsilon)


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def read_rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return ops.convert(ops.rms_norm(x, scale, axis, epsilon), scale.dtype)


@reads("BatchNormalization", whole=lambda node: node.outputs > 1)
def read_batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    node: Site,
) -> list[Value]:
    if training_mode or node.outputs > 1:
        result, *measured = ops.BatchNormTraining(epsilon)(x, scale, bias)
        pairs = zip((mean, variance), measured, strict=True)
        running = [
            old * momentum + ops.convert(new, old.dtype) * (1 - momentum) for old, new in pairs
        ]
        return [result, *running, *measured]
    if len(x.type.dims or ()) == 1 or len(scale.type.dims or ()) > 1:  # statistics for each element
        return [(x - mean) / ops.sqrt(variance + epsilon) * scale + bias]
    return [ops.batch_norm(x, scale, bias, mean, variance, epsilon)]


@reads("InstanceNormalization")
def read_instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return ops.instance_norm(x, scale, bias, epsilon)


@reads("GroupNormalization")
def read_group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = 1,
    node: Site,
) -> Value:
    if node.opset < 21:  # a scale and a bias for each group
        shape = ops.shape_tensor([num_groups, x.shape[1] // num_groups], x)
        scale, bias = (ops.broadcast_to(v[:, None], shape).reshape(-1) for v in (scale, bias))
    return ops.group_norm(x, scale, bias, num_groups, epsilon)


@reads("LRN")
def read_lrn(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return ops.lrn(x, size, alpha, beta, bias)


@reads("LpNormalization", whole=True)
def read_lp_normalization(x: Value, *, axis: int, p: int) -> Value:
    wide = ops.widened(x)
    total = ops.sum({1: abs(wide), 2: wide * wide}[p], axis, keepdims=True)
    norm = ops.sqrt(total) if p == 2 else total
    return ops.convert(ops.select(ops.equal(norm, 0), 0, wide / norm), x.dtype)


@writes(ops.Softmax, ops.LogSoftmax)
def write_softmax(out: Lowering, op: ops.Softmax | ops.LogSoftmax, x: Value) -> Written:
    return out.node(op.label, x, axis=op.axes[0]) if len(op.axes) == 1 else None


def _write_layer(
    out: Lowering, op_type: str, since: int, *inputs: Value, **options: Any
) -> Written:
    if out.opset < since or len({x.dtype for x in inputs}) > 1:
        return None
    floats = {
        name: float(options[name]) for name in {"epsilon", "alpha", "beta", "bias"} & {*options}
    }
    return out.node(op_type, *inputs, **(options | floats))


@writes(ops.LayerNorm)
def write_layer_norm(out: Lowering, op: ops.LayerNorm, *inputs: Value) -> Written:
    return _write_layer(out, "LayerNormalization", 17, *inputs, **op.attributes)


@writes(ops.RMSNorm)
def write_rms_norm(out: Lowering, op: ops.RMSNorm, *inputs: Value) -> Written:
    return _write_layer(out, "RMSNormalization", 23, *inputs, **op.attributes)


@writes(ops.BatchNorm)
def write_batch_norm(out: Lowering, op: ops.BatchNorm, *inputs: Value) -> Written:
    return _write_layer(out, "BatchNormalization", 9, *inputs, **op.attributes)


@writes(ops.InstanceNorm)
def write_instance_norm(out: Lowering, op: ops.InstanceNorm, *inputs: Value) -> Written:
    return _write_layer(out, "InstanceNormalization", 6, *inputs, **op.attributes)


@writes(ops.GroupNorm)
def write_group_norm(out: Lowering, op: ops.GroupNorm, *inputs: Value) -> Written:
    return _write_layer(
        out, "GroupNormalization", 21, *inputs, num_groups=op.groups, epsilon=op.epsilon
    )


@writes(ops.LRN)
def write_lrn(out: Lowering, op: ops.LRN, x: Value) -> Written:
    is_usual = op.size % 2 and (x.type.dims is None or x.rank == 4)  # all that runtimes take
    return _write_layer(out, "LRN", 1, x, **op.attributes) if is_usual else None
