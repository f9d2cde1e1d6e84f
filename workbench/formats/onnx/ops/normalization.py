"""Softmax and the normalisation layers."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import NodeInfo, reads, writes
from workbench.formats.onnx.types import dtype_of
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Op, Value, constant, dims
from workbench.ir.types import normalize_axis
from workbench.ops.operands import along_channels, reshaped


def _axes_from(x: Value, axis: int) -> Any:
    return axis if axis == -1 else range(normalize_axis(axis, x.rank), x.rank)


def _softmax_axes(x: Value, axis: int, opset: int) -> Any:
    """Before opset 13, all axes from `axis` on were normalised together."""
    return axis if opset >= 13 else _axes_from(x, axis)


@reads("Softmax")
def read_softmax(x: Value, *, axis: int, node: NodeInfo) -> Value:
    return ops.softmax(x, _softmax_axes(x, axis, node.opset))


@reads("LogSoftmax")
def read_log_softmax(x: Value, *, axis: int, node: NodeInfo) -> Value:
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
    node: NodeInfo,
) -> list[Value]:
    result = ops.layer_norm(x, scale, bias, axis, epsilon)
    if node.outputs == 1:
        return [result]
    measured = layer_statistics(x, axis, epsilon, is_centred=True)
    return [result, *(ops.convert(each, dtype_of(stash_type)) for each in measured)]


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def read_rms_normalization(
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> list[Value]:
    result = ops.convert(ops.rms_norm(x, scale, axis, epsilon), scale.dtype)
    if node.outputs == 1:
        return [result]
    return [result, layer_statistics(x, axis, epsilon, is_centred=False)[1]]


def layer_statistics(x: Value, axis: int, epsilon: float, is_centred: bool) -> list[Value]:
    """The mean and the inverse standard deviation, which only training asks for."""
    wide, axes = ops.convert(x, DType.f32), _axes_from(x, axis)
    mean = ops.mean(wide, axes, keepdims=True)
    offsets = wide - mean if is_centred else wide
    return [mean, 1 / ops.sqrt(ops.mean(offsets * offsets, axes, keepdims=True) + epsilon)]


@reads("MeanVarianceNormalization", whole=lambda node: node.opset >= 9)
def read_mean_variance_normalization(
    x: Value,
    *,
    axes: tuple[int, ...],
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Value:
    """Before opset 29, ONNX's function body takes only f32, and its variance can cancel."""
    if across_channels or not axes:
        axes = tuple(range(x.rank))
    wide = ops.widened(x)
    centred = wide - ops.mean(wide, axes, keepdims=True)
    deviation = ops.sqrt(ops.mean(centred * centred, axes, keepdims=True)) + epsilon
    return ops.convert(centred / deviation if normalize_variance else centred, x.dtype)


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
    node: NodeInfo,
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
    node: NodeInfo,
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


# Each layer's name in ONNX, and the first opset that has it in our meaning.
_LAYERS: dict[type[Op], tuple[str, int]] = {
    ops.BatchNorm: ("BatchNormalization", 9),
    ops.GroupNorm: ("GroupNormalization", 21),
    ops.InstanceNorm: ("InstanceNormalization", 6),
    ops.LayerNorm: ("LayerNormalization", 17),
    ops.LRN: ("LRN", 1),
    ops.RMSNorm: ("RMSNormalization", 23),
}
_FLOATS = ("epsilon", "alpha", "beta", "bias")


@writes(ops.BatchNorm, ops.InstanceNorm)
def write_layer(out: Lowering, op: Op, *inputs: Value) -> Written:
    op_type, since = _LAYERS[type(op)]
    if out.opset < since or len({x.dtype for x in inputs}) > 1:
        return None
    options = {name: float(x) if name in _FLOATS else x for name, x in op.attributes.items()}
    options["num_groups"] = options.pop("groups", None)
    return out.node(op_type, *inputs, **options)


@writes(ops.LayerNorm, ops.RMSNorm)
def write_layer_norm(
    out: Lowering, op: ops.LayerNorm | ops.RMSNorm, x: Value, scale: Value, *bias: Value
) -> Written:
    """Before the opset has them, as torch exports them, since that is what engines fuse."""
    if (node := write_layer(out, op, x, scale, *bias)) is not None:
        return node
    wide, axes = ops.widened(x), _axes_from(x, op.axis)
    if isinstance(op, ops.LayerNorm):
        wide = wide - ops.mean(wide, axes, keepdims=True)
    result = wide / ops.sqrt(ops.mean(wide**2, axes, keepdims=True) + op.epsilon)
    dtype = x.dtype if all(v.dtype is x.dtype for v in (scale, *bias)) else wide.dtype
    result = ops.convert(result, dtype) * ops.convert(scale, dtype)
    return ops.convert(result + ops.convert(bias[0], dtype) if bias else result, x.dtype)


@writes(ops.GroupNorm)
def write_group_norm(out: Lowering, op: ops.GroupNorm, *inputs: Value) -> Written:
    def formula(x: Value, scale: Value, bias: Value) -> Value:
        """As torch exports it, since runtimes have a kernel for InstanceNormalization."""
        width = x.shape[1] // op.groups * dims.product(x.shape[2:])
        ones, zeros = (constant([n] * op.groups, x.dtype) for n in (1, 0))
        rows = ops.instance_norm(
            reshaped(x, (x.shape[0], op.groups, width)), ones, zeros, op.epsilon
        )
        scaled = reshaped(rows, x.shape, x) * along_channels(scale, x.rank)
        return scaled + along_channels(bias, x.rank)

    if out.opset < 21 and {x.dtype for x in inputs} in ({DType.f32}, {DType.f16}):
        return formula(*inputs)
    return write_layer(out, op, *inputs)


@writes(ops.LRN)
def write_lrn(out: Lowering, op: ops.LRN, x: Value) -> Written:
    is_usual = op.size % 2 and (x.type.dims is None or x.rank == 4)  # all that runtimes take
    return write_layer(out, op, x) if is_usual else None
