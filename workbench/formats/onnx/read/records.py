"""The record of each node of a file: what it said, and which of our ops it became."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, TensorProto

from workbench.formats.onnx.ops.sequences import tensors_in
from workbench.formats.onnx.read.skeleton import all_nodes, fingerprint
from workbench.formats.onnx.read.source import FileNode, GraphAttribute, Item
from workbench.formats.onnx.registry import known
from workbench.ir import (
    Call,
    Constant,
    Op,
    Origin,
    Tensor,
    TensorType,
    Value,
    WorkbenchError,
    postorder,
)
from workbench.ir.provenance import SourceNode

INITIALIZER, SPARSE_INITIALIZER = "Initializer", "SparseInitializer"
_MOST_COMPUTED = 1024  # elements of an input that is computed only to be recorded
_NOTES = ("name", "doc_string", "metadata_props", "quantization_annotation")
_DECLARED = ("input", "output", "value_info")

# A step of an expansion and one of its outputs; or, as (~n, 0), the node's input number n.
Link = tuple[int, int]


class Expansion(NamedTuple):
    """What a reader made of a node. `.wbg` gives it back as plain tuples.

    `results` has an entry for each output that has a name. `operands` has one for each input:
    None if it is left out, the number of an earlier input that is the same value, its data if the
    reader took that into an attribute, and else the type that the reader saw.
    """

    steps: tuple[tuple[Op | str, tuple[Link, ...]], ...]
    results: tuple[Link, ...]
    operands: tuple[TensorType | Tensor | int | None, ...]


def weight_record(proto: TensorProto, kind: str) -> SourceNode:
    name, properties = proto.name, properties_of(proto)
    return SourceNode(
        kind, name, outputs=(name,), doc_string=proto.doc_string, properties=properties
    )


def constant_record(node: NodeProto) -> SourceNode:
    return SourceNode(
        "Constant",
        node.name,
        attributes=dict.fromkeys(attribute.name for attribute in node.attribute),
        doc_string=node.doc_string,
        properties=properties_of(node),
        remainder=_remainder(node, with_attributes=False),
    )


def properties_of(message: Any) -> dict[str, str]:
    return {_shared(entry.key): _shared(entry.value) for entry in message.metadata_props}


@lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    """One copy of a text that repeats, as a stack trace does in each layer of a model."""
    return text


def record_node(
    node: NodeProto,
    source: FileNode,
    results: Sequence[Item],
    name: str,
    order: Mapping[Call, int],
    first_new: int,
) -> None:
    """Give an origin to each call that reading `node` made: those from `first_new` in `order`."""

    def new(values: Sequence[Value]) -> list[Call]:
        return [x.call for x in values if order[x.call] >= first_new]

    members = new(tensors_in(results))
    if len(order) > first_new + 1 or len(members) > 1:  # most nodes are read as one call
        members = list(postorder(members, lambda call: new(call.inputs)))
    is_data = (source.domain, source.op_type) == ("", "Constant")
    has_graphs = any(isinstance(x, GraphAttribute) for x in source.attributes.values())
    record = SourceNode(
        source.op_type,
        node.name,
        source.domain,
        source.opset,
        tuple(node.input),
        tuple(node.output),
        {
            key: None if is_data else _without_nodes(value)
            for key, value in source.attributes.items()
        },
        node.doc_string,
        properties_of(node),
        node.overload,
        _remainder(node, with_attributes=bool(source.attributes) and not (is_data or has_graphs)),
        expansion=None if is_data or has_graphs else _expansion(source.inputs, members, results),
    )
    inlined: dict[SourceNode, SourceNode] = {}
    for call in members:
        if call.origin is None or call.origin.source is None:
            call.origin = Origin(name, source=record)
        elif not has_graphs:  # the nodes of a branch that is always taken stand for themselves
            call.origin = replace(call.origin, source=_called(call.origin.source, record, inlined))


def _remainder(node: NodeProto, with_attributes: bool) -> bytes:
    """It has all the attributes or none: all, if their values alone would not give them back."""
    rest = NodeProto()
    if node.device_configurations:
        rest.device_configurations.extend(node.device_configurations)
    for name in ("name", "domain", "doc_string", "overload"):
        if node.HasField(name) and getattr(node, name) in ("", "ai.onnx"):
            setattr(rest, name, getattr(node, name))
    attributes = node.attribute if with_attributes else ()
    is_needed = any(a.doc_string or a.HasField("t") for a in attributes)
    if is_needed and not any(a.ref_attr_name or a.t.data_location for a in attributes):
        rest.attribute.extend(attributes)
    return rest.SerializeToString()


def _without_nodes(attribute: Any) -> Any:
    """Of a subgraph, the message that has its name, its notes and its declared types."""
    if not isinstance(attribute, GraphAttribute):
        return attribute
    fields = {name: getattr(attribute.proto, name) for name in (*_NOTES, *_DECLARED)}
    return GraphProto(**fields).SerializeToString()


def _called(
    inner: SourceNode, caller: SourceNode, known: dict[SourceNode, SourceNode]
) -> SourceNode:
    """`inner`, with `caller` at the far end of its chain of callers."""
    if inner not in known:
        outer = _called(inner.caller, caller, known) if inner.caller else caller
        known[inner] = replace(inner, caller=outer)
    return known[inner]


def _expansion(
    inputs: Sequence[Item], members: Sequence[Call], results: Sequence[Item]
) -> tuple[Any, ...] | None:
    """None where the ops cannot be told from the node's own inputs and outputs alone."""
    if not members or not all(isinstance(x, Value | None) for x in (*inputs, *results)):
        return None
    slots: dict[Value, int] = {}
    for slot, x in enumerate(inputs):
        slots.setdefault(x, slot)
    places = {call: place for place, call in enumerate(members)}
    read = {x for call in members for x in call.inputs}.union(results)
    if any(x.call not in places and x not in slots for x in read):
        return None

    def link(x: Value) -> Link:
        return (places[x.call], x.index) if x.call in places else (~slots[x], 0)

    operands: list[Any] = []
    for slot, x in enumerate(inputs):
        if x is None or slots[x] != slot:
            operands.append(None if x is None else slots[x])
        elif x in read:
            operands.append(x.type)
        elif (data := _data(x)) is not None:
            operands.append(data)
        else:
            return None
    steps = tuple((recorded_op(call.op), tuple(map(link, call.inputs))) for call in members)
    return tuple(Expansion(steps, tuple(map(link, results)), tuple(operands)))


def recorded_op(op: Op) -> Op | str:
    """Graphs do not compare by value, so an op that has bodies is recorded as a digest."""
    if not op.bodies:
        return op
    own = [value for name, value in op.attributes.items() if name not in op.bodies]
    return repr((op.label, own, [fingerprint(all_nodes(body), {}) for body in op.bodies.values()]))


def _data(x: Value) -> Tensor | None:
    if isinstance(x.op, Constant):
        return x.op.tensor
    if (
        isinstance(size := x.type.size if x.type.is_static else None, int)
        and size <= _MOST_COMPUTED
    ):
        with contextlib.suppress(WorkbenchError):
            return Tensor(known(x))
    return None
