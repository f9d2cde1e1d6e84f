"""Planned nodes as ONNX messages, under names that are unique."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto, helper

from workbench.formats.onnx.attributes import write_attribute
from workbench.formats.onnx.custom import OUR_DOMAIN, plain_attributes
from workbench.formats.onnx.lowering import Body, Function, Planned, Target, Wire
from workbench.formats.onnx.names import SCOPE_KEY, Names, scope_in_name
from workbench.formats.onnx.types import type_proto
from workbench.ir import Dim, DType, TensorType, dims


class Library:
    """The local functions and the domains that a model turns out to use."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.opsets = {"": target.opset}
        self.functions: dict[bytes, FunctionProto] = {}
        self._known: dict[Function, str] = {}
        self._names = Names()

    def use(self, domain: str) -> None:
        self.opsets.setdefault(domain, self.target.opsets.get(domain, 1))

    def name_of(self, function: Function) -> str:
        """Functions that were planned for different types are one if their bodies are the same."""
        if function not in self._known:
            proto = self._written(function)
            proto = self.functions.setdefault(proto.SerializeToString(), proto)
            proto.name = proto.name or self._names.fresh(function.op.label)
            self._known[function] = proto.name
        return self._known[function]

    def _written(self, function: Function) -> FunctionProto:
        body, serializer = function.body, Serializer(self)
        attributes = plain_attributes(function.op)
        proto = FunctionProto(domain=OUR_DOMAIN, attribute=list(attributes or ()))
        if attributes is not None:
            proto.doc_string = type(function.op).__name__  # so that reading gives the op back
        proto.input.extend(serializer.name(Wire(x)) for x in body.inputs)
        for data in body.borrowed:
            node = proto.node.add(op_type="Constant", output=[serializer.name(Wire(data))])
            node.attribute.append(write_attribute("value", data.attributes["value"]))
        for planned in body.nodes:
            serializer.write_node(planned, proto.node.add())
        proto.output.extend(serializer.name(wire) for wire, _ in body.outputs)
        used = {domain: self.opsets[domain] for domain in sorted(serializer.domains)}
        proto.opset_import.extend(helper.make_opsetid(*item) for item in used.items())
        return proto


class Serializer:
    """Writes one graph with its subgraphs, or one function. `given` fixes some values' names."""

    def __init__(self, library: Library, given: Mapping[Wire, str] | None = None) -> None:
        self._library = library
        self._given = dict(given or {})
        self._values, self._nodes = Names(self._given.values()), Names()
        self.domains = {""}

    def name(self, wire: Wire) -> str:
        if wire not in self._given:
            node = wire.node
            wish = f"{node.name}_output_{wire.output}" if node.home else node.name or "constant"
            self._given[wire] = self._values.fresh(wish)
        return self._given[wire]

    def write_graph(self, body: Body, proto: GraphProto) -> None:
        proto.name = body.name or "graph"
        proto.input.extend(self._info(Wire(x), x.types[0]) for x in body.inputs)
        outputs = dict(body.outputs)
        for planned in body.nodes:
            self.write_node(planned, proto.node.add())
            for wire, type in zip(planned.wires, planned.types, strict=False):
                if wire not in outputs and type.dtype is not DType.unknown:
                    proto.value_info.append(self._info(wire, type))
        proto.output.extend(self._info(*output) for output in body.outputs)

    def write_node(self, node: Planned, proto: NodeProto) -> None:
        proto.op_type = self._library.name_of(node.function) if node.function else node.op_type
        proto.name = self._nodes.fresh(node.name)
        if node.domain:
            proto.domain = node.domain
            self.domains.add(node.domain)
            self._library.use(node.domain)
        proto.input.extend(self.name(wire) if wire else "" for wire in node.inputs)
        named = enumerate(node.outputs)
        proto.output.extend(self.name(Wire(node, i)) if wanted else "" for i, wanted in named)
        for name, value in node.attributes.items():
            if isinstance(value, Body):
                self.write_graph(value, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
            else:
                proto.attribute.append(write_attribute(name, value))
        if node.captures:
            _rename_inside(proto, {old: self.name(wire) for old, wire in node.captures.items()})
        if node.scope != scope_in_name(proto.name) and node.scope:
            proto.metadata_props.add(key=SCOPE_KEY, value=node.scope)

    def _info(self, wire: Wire, type: TensorType) -> ValueInfoProto:
        shape = None if type.dims is None else list(map(_extent, type.dims))
        if type.dtype is DType.unknown:
            return ValueInfoProto(name=self.name(wire))
        return ValueInfoProto(name=self.name(wire), type=type_proto(type.dtype, shape))


def _extent(dim: Dim) -> Any:
    """Symbols that we made up for unknown extents mean nothing outside the graph."""
    if isinstance(dim, int):
        return dim
    is_ours = any(name.startswith("?") for name in dim.symbols)
    return None if is_ours else dims.symbol_name(dim) or repr(dim)


def _rename_inside(outer: NodeProto, names: Mapping[str, str]) -> None:
    for attribute in outer.attribute:
        for node in attribute.g.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            _rename_inside(node, names)
