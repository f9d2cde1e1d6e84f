"""Inputs, constants, collectives, loops, and early versions' ops that call other functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench import ops
from workbench.formats.ngraph.elements import dtype_name, read_values
from workbench.formats.ngraph.mapping import (
    READERS,
    fixed,
    native,
    native_call,
    reads,
    refuse_unless,
    writes,
)
from workbench.formats.ngraph.records import Record
from workbench.ir import Graph, Op, Tensor, Value, constant, inline, require
from workbench.ops.operands import reshaped

_MOST_UNROLLED = 2000
_FOLDS: dict[type[Op], Any] = {
    ops.Add: ops.sum,
    ops.Multiply: ops.product,
    ops.Maximum: ops.max,
    ops.Minimum: ops.min,
    ops.And: ops.all,
    ops.Or: ops.any,
}


@reads("Parameter")
def _read_parameter(node: Record) -> Value:
    return ops.Parameter(node.tensor_type())()


@reads("Constant")
def _read_constant(node: Record) -> Value:
    declared, raw = node.tensor_type(), node.members.get(node.text("name"))
    values = node.items("value") if raw is None or node.items("value", []) else raw
    return ops.Constant(Tensor(read_values(values, declared.dtype, declared.static_shape)))()


@reads("ScalarConstantLike")
def _read_scalar_like(node: Record, like: Value) -> Value:
    value = node.number("value")
    low, high = like.dtype.limits
    require(like.dtype.is_float or low <= value <= high, f"{value} does not fit in {like.dtype}")
    return ops.scalar_like(like, value)


@reads("GenerateMask")
def _read_generate_mask(node: Record, training: Value, *repeated_keys: Value) -> Value:
    seed = node.integer("seed") if node.flag("use_seed", False) else None
    shape, probability = node.integers("output_shape"), node.number("probability")
    return ops.generate_mask(training, shape, probability, node.dtype("type"), seed)


@writes(ops.Loop)
def _write_loop(op: ops.Loop, limit: Value, going: Value, *operands: Value) -> list[Value]:
    """nGraph has no control flow, so a loop of known length is unrolled."""
    reason = "nGraph has no loops, and only running tells how often this one repeats"
    refuse_unless(limit.type.integers is not None, reason)
    (count,) = limit.type.integers or ()
    state, others = list(operands[: op.carried]), operands[op.carried :]
    rows: list[list[Value]] = []
    while len(rows) < count and going.type.integers != (0,):
        refuse_unless(going.type.integers is not None, reason)
        refuse_unless(len(rows) < _MOST_UNROLLED, f"it repeats over {_MOST_UNROLLED} times")
        going, *outputs = inline(op.body, [constant(len(rows)), constant(True), *state, *others])
        state = outputs[: op.carried]
        rows.append([ops.unsqueeze(y, 0) for y in outputs[op.carried :]])
    refuse_unless(rows or len(op.body.results) == op.carried + 1, "it stacks no rows")
    return [*state, *map(ops.concat, zip(*rows, strict=True))]


@writes(ops.AllReduce, ops.StopGradient)
def _write_by_name(op: Op, x: Value) -> Value:
    return native(op.label, [x], x.type)


@writes(ops.BroadcastDistributed)
def _write_broadcast_distributed(op: ops.BroadcastDistributed, x: Value) -> Value:
    require(op.root == 0, "nGraph's files cannot state a root other than rank 0")
    return native(op.label, [x], x.type)


@reads("Passthrough")
def _read_passthrough(node: Record, *operands: Value) -> Sequence[Value]:
    outputs = [node.within(output).tensor_type() for output in node.items("output_shapes")]
    code = node.text("function"), node.text("language")
    return ops.passthrough(operands, *code, outputs, node.text("logical_type"))


@writes(ops.Passthrough)
def _write_passthrough(op: ops.Passthrough, *operands: Value) -> Sequence[Value]:
    shapes = [{"element_type": dtype_name(y.dtype), "shape": fixed(y.shape)} for y in op.outputs]
    keys = {"logical_type": op.logical_type, "language": op.language, "function": op.function}
    return native_call(op.label, operands, op.outputs, output_shapes=shapes, **keys).outputs


def _sole_op(function: Graph) -> Op:
    """The op of a function that only applies it to its two parameters."""
    output = function.outputs[0]
    is_plain = len(function.inputs) == 2 and set(output.inputs) == set(function.inputs)
    require(is_plain, f"the function {function.name!r} must be one op on its two parameters")
    return output.op


@reads("Reduce")
def _read_reduce(node: Record, x: Value, initial: Value) -> Value:
    combine = _sole_op(node.function("function"))
    require(type(combine) in _FOLDS, f"a fold by {combine.label} is not supported")
    return combine(initial, _FOLDS[type(combine)](x, node.integers("reduction_axes")))


def _window_over_all_axes(node: Record, x: Value) -> tuple[Value, Any, Any]:
    """These windows slide along every axis, so a batch and a channel axis go in front."""
    kernel, strides = node.integers("window_shape"), node.integers("window_movement_strides")
    return ops.unsqueeze(x, (0, 1)), kernel, strides


@reads("ReduceWindow")
def _read_reduce_window(node: Record, x: Value, initial: Value) -> Value:
    combine = _sole_op(node.function("function"))
    require(isinstance(combine, ops.Maximum | ops.Add), f"a fold by {combine.label} is unsupported")
    data, kernel, strides = _window_over_all_axes(node, x)
    if isinstance(combine, ops.Maximum):
        pooled = ops.max_pool(data, kernel, strides)
    else:
        ones = ops.broadcast_to(ops.scalar_like(x, 1), (1, 1, *kernel))
        pooled = ops.convolution(data, ones, strides=strides)
    return combine(initial, ops.squeeze(pooled, (0, 1)))


@reads("SelectAndScatter")
def _read_select_and_scatter(node: Record, x: Value, source: Value, initial: Value) -> Value:
    choose, scatter = node.function("selection_function"), node.function("scatter_function")
    is_max_pool = _sole_op(choose) == ops.greater and choose.outputs[0].inputs == choose.inputs
    require(is_max_pool and _sole_op(scatter) == ops.add, "only Greater with Add is supported")
    data, kernel, strides = _window_over_all_axes(node, x)
    spread = ops.max_pool_backprop(data, ops.unsqueeze(source, (0, 1)), kernel, strides=strides)
    return initial + reshaped(spread, x.shape)


READERS.update(
    AllReduce=lambda node, x: ops.all_reduce(x),
    BroadcastDistributed=lambda node, x: ops.broadcast_distributed(x, node.integer("root_id", 0)),
    FunctionCall=lambda node, *operands: inline(node.function("function"), operands),
    StopGradient=lambda node, x: ops.stop_gradient(x),
)
