"""Writing the nodes that were kept as they came: composite, deferred and opaque ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, GraphProto, TypeProto, helper, version_converter

from workbench import ops
from workbench.formats.onnx.attributes import default_attributes, read_attribute
from workbench.formats.onnx.read.source import ONNX_ERRORS, FileNode
from workbench.formats.onnx.read.weights import Weights
from workbench.formats.onnx.registry import find_schema, known, writes
from workbench.formats.onnx.types import schema_name, type_proto
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.formats.onnx.write.planned import Planned, Wire
from workbench.ir import Constant, Tensor, UnsupportedError, Value
from workbench.ops.defaults import InputWithDefault
from workbench.ops.foreign import Foreign


@writes(InputWithDefault)
def write_input_with_default(out: Lowering, op: InputWithDefault, default: Value) -> Written:
    if out.scope.outer is not None:
        raise UnsupportedError(f"The input {op.name!r} cannot be saved: it is inside a body.")
    tensor = default.op.tensor if isinstance(default.op, Constant) else Tensor(known(default))
    wire = out.target.data.of_default(op.name, default.call, tensor, out.scope)
    wire.node.types[0] = out.result
    return wire


@writes(ops.Composite)
def write_composite(out: Lowering, op: ops.Composite, *inputs: Value) -> Written:
    if not _means_the_same(op, out.opset, inputs):
        return op.decompose(*inputs)
    node = _unchanged(out, op, inputs)
    # The checker expands function bodies without filling in defaults.
    node.attributes = default_attributes(op.domain, op.op_type, op.opset) | node.attributes
    return node.wires


@writes(ops.Deferred)
def write_deferred(out: Lowering, op: ops.Deferred, *inputs: Value) -> Written:
    if _means_the_same(op, out.opset, inputs):
        return _unchanged(out, op, inputs).wires
    return op.resolved(inputs) or _converted(out, op, inputs)


@writes(ops.Opaque)
def write_opaque(out: Lowering, op: ops.Opaque, *inputs: Value) -> Written:
    count = sum(op.given)
    if not _means_the_same(op, out.opset, inputs[:count]):
        return _converted(out, op, inputs)
    node = _unchanged(out, op, inputs[:count])
    if op.domain and (version := out.target.opsets.get("", out.opset)) != out.opset:
        captured = dict(zip(op.captures, inputs[count:], strict=True))
        node.attributes = {
            name: _with_converted_graph(out, op, value, version, captured)
            for name, value in node.attributes.items()
        }
    node.captures = dict(zip(op.captures, map(out.wire, inputs[count:]), strict=False))
    node.is_opaque = True
    return node.wires


def _unchanged(out: Lowering, op: Foreign, inputs: Sequence[Value]) -> Planned:
    if op.domain:
        out.target.opsets[op.domain] = op.opset
    slots = FileNode.of(op, inputs).inputs
    if (op.domain, op.op_type) == ("", "STFT") and len(slots[0].type.dims or ()) == 2:
        slots[0] = ops.unsqueeze(slots[0], 2)  # torch leaves out the axis of a real signal's parts
    node = Planned(op.op_type, out.wires(slots), dict(op.settings), op.wanted, op.domain)
    out.plan(node)
    return node


def _means_the_same(op: Foreign, opset: int, inputs: Sequence[Value]) -> bool:
    """Most new versions of an op only add types. One with other attributes may differ in more."""
    old, new = (find_schema(op.domain, op.op_type, version) for version in (op.opset, opset))
    if op.domain or old is None or op.opset == opset:
        return True
    if new is None or new.deprecated or old.attributes.keys() != new.attributes.keys():
        return False
    if any(a.type == a.type.GRAPH for a in old.attributes.values()):
        return False  # the nodes inside need converting too
    before, after = (default_attributes("", op.op_type, version) for version in (op.opset, opset))
    slots = zip(FileNode.of(op, inputs).inputs, new.inputs, strict=False)
    typed = [(x.dtype, formal) for x, formal in slots if x is not None and x.dtype.bits]
    return (
        before == after
        and [x.name for x in old.inputs] == [x.name for x in new.inputs]
        and all(schema_name(dtype) in formal.types for dtype, formal in typed)
    )


def _with_converted_graph(
    out: Lowering, op: Foreign, attribute: Any, version: int, captured: Mapping[str, Value]
) -> Any:
    """The subgraph of another domain's node is made of standard ops, which were of `version`."""
    if (
        not isinstance(attribute, bytes)
        or not (proto := AttributeProto.FromString(attribute)).g.node
    ):
        return attribute
    count = len(proto.g.input)
    for name, x in captured.items():
        proto.g.input.add(name=name, type=type_proto(x.dtype, x.type.dims))
    proto.g.CopyFrom(_in_saved_opset(out, op, proto.g, version))
    del proto.g.input[count:]
    return proto.SerializeToString()


def _in_saved_opset(out: Lowering, op: Foreign, graph: GraphProto, version: int) -> GraphProto:
    opsets = [helper.make_opsetid(*item) for item in (out.target.opsets | {"": version}).items()]
    try:
        model = helper.make_model(graph, opset_imports=opsets)
        return version_converter.convert_version(model, out.opset).graph
    except (*ONNX_ERRORS, version_converter.ConvertError):
        raise UnsupportedError(
            f"A {op.label} node of opset {version} cannot be converted to opset {out.opset}."
        ) from None


def _converted(out: Lowering, op: Foreign, inputs: Sequence[Value]) -> list[Wire]:
    """Through ONNX's version converter, as a model of one node."""
    source = FileNode.of(op, inputs)
    node = source.as_proto()
    given = {name: x for name, x in zip(node.input, source.inputs, strict=True) if name}
    types = dict(zip(node.input, source.input_types, strict=True))
    captured = dict(zip(getattr(op, "captures", ()), inputs[sum(op.given) :], strict=True))
    given |= captured
    types |= {name: type_proto(x.dtype, x.type.dims) for name, x in captured.items()}
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_value_info(name, types[name]) for name in given],
        [helper.make_value_info(name, TypeProto()) for name in node.output if name],
    )
    graph = _in_saved_opset(out, op, graph, op.opset)
    weights = Weights()
    values: dict[str, Any] = {"": None, **given}
    values |= {t.name: Constant(data)() for t in graph.initializer if (data := weights.read(t))}
    for node in graph.node:
        attributes = {a.name: read_attribute(a, weights) for a in node.attribute}
        wires = out.wires([values[name] for name in node.input])
        planned = Planned(node.op_type, wires, attributes, list(map(bool, node.output)))
        planned.is_opaque = isinstance(op, ops.Opaque)
        planned.captures = {name: out.wire(x) for name, x in captured.items()}
        values.update(zip(filter(None, node.output), out.plan(planned), strict=True))
    return [values[output.name] for output in graph.output]
