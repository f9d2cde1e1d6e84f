"""Planned nodes as ONNX messages, under the source's names wherever those are free."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from workbench.formats.onnx.attributes import write_attribute
from workbench.formats.onnx.names import SCOPE_KEY, Names, read_scope
from workbench.formats.onnx.types import CODES
from workbench.formats.onnx.write.declarations import Declarations
from workbench.formats.onnx.write.planned import DATA, Body, Planned, Wire
from workbench.formats.onnx.write.source_file import SourceFile, subgraphs
from workbench.formats.onnx.write.storage import Weight
from workbench.ir import DType, Tensor, TensorType, postorder
from workbench.ir.locations import LOCATIONS_KEY
from workbench.ir.provenance import SourceNode
from workbench.ir.value import checked_name

# The attributes of a Constant other than `value`, with the type and the rank that each holds.
_LISTED = {
    "value_int": (DType.i64, 0),
    "value_ints": (DType.i64, 1),
    "value_float": (DType.f32, 0),
    "value_floats": (DType.f32, 1),
}


class Serializer:
    """Writes a model's graph with its subgraphs. `weights` gathers the data that they need."""

    def __init__(self, file: SourceFile, given: Mapping[Wire, str], has_new_shapes: bool) -> None:
        self.weights: list[Weight] = []
        self._file, self._has_new_shapes = file, has_new_shapes
        self._names = dict(given)
        self._made_up = Names([*given.values(), *file.positions, *file.inner_names])

    def write_model(self, body: Body, proto: GraphProto) -> None:
        self._write_graph(body, proto, self._file.model.graph, set())

    def _write_graph(
        self, body: Body, proto: GraphProto, source: GraphProto, visible: set[str]
    ) -> None:
        """`source` is the graph that this one was read from; `visible`, the names around it."""
        is_main = body.home.outer is None
        data = [node for node in body.borrowed if node.stored_in is body.home]
        visible = self._name_values(body, data, source, visible)
        declarations = Declarations(source, self._has_new_shapes)
        proto.name = (body.name if is_main else source.name or body.name) or "graph"
        if source.doc_string:
            proto.doc_string = source.doc_string
        proto.metadata_props.extend(source.metadata_props)
        annotations = source.quantization_annotation
        proto.quantization_annotation.extend(a for a in annotations if a.tensor_name in visible)
        for node in _in_order_of(source, [*body.inputs, *(x for x in data if x.is_input)], self):
            proto.input.append(declarations.edge(self.name(Wire(node)), node.types[0], is_main))
        edges, node_names = {*dict(body.outputs), *map(Wire, body.inputs)}, Names()
        nodes = self._sorted([*data, *body.nodes])
        # The names that the source has come first, so that it is ours that give way.
        for node in sorted(nodes, key=lambda node: not node.is_untouched):
            if node.name and (node.op_type != DATA or _is_node(node)):
                node.name = node_names.fresh(node.name)
        for node in nodes:
            if node.op_type == DATA:
                self._write_data(node, proto)
            else:
                self._write_node(node, proto.node.add(), visible)
            for wire in (wire for wire in node.wires if wire not in edges and not node.is_input):
                type = node.types.get(wire.output)
                if info := declarations.inner(self.name(wire), type, node.is_opaque):
                    proto.value_info.append(info)
        for wire, type in body.outputs:
            proto.output.append(declarations.edge(self.name(wire), type, is_main))

    def name(self, wire: Wire) -> str:
        return self._names[wire]

    def _name_values(
        self, body: Body, data: list[Planned], source: GraphProto, visible: set[str]
    ) -> set[str]:
        """Name all that a graph defines, and give the names that its subgraphs can see."""
        wires = [wire for node in (*body.inputs, *data, *body.nodes) for wire in node.wires]
        taken = visible | {self._names[wire] for wire in wires if wire in self._names}
        wishes = [(wire, y.name) for (wire, _), y in zip(body.outputs, source.output, strict=False)]
        is_same_edge = body.home.outer is not None and len(source.output) == len(body.outputs)
        wishes = wishes if is_same_edge else []
        # Where a rewrite built on a value, the later node is the one that its readers see.
        wishes += [(wire, wire.node.tensor_names.get(wire.output, "")) for wire in reversed(wires)]
        for wire, name in wishes:
            if name and name not in taken and wire not in self._names:
                self._names[wire] = name
                self._made_up.reserve(name)
                taken.add(name)
        for wire in (wire for wire in wires if wire not in self._names):
            self._names[wire] = self._made_up.fresh(self._wish(wire))
            taken.add(self._names[wire])
        return taken

    def _wish(self, wire: Wire) -> str:
        """Beside a source's names ours are short, so that the file does not grow by them."""
        node, has_source = wire.node, bool(self._file.positions)
        if node.home is None:
            return node.name or ("c" if has_source else "constant")
        return "v" if has_source or not node.name else f"{node.name}_output_{wire.output}"

    def _sorted(self, nodes: list[Planned]) -> list[Planned]:
        """In the source's order, as far as that can run."""
        places, members = self._file.positions, set(nodes)
        ranks = {node: places.get(self.name(node.wires[0])) for node in nodes if node.wires}
        known = sorted((n for n in ranks if ranks[n] is not None), key=lambda n: ranks[n] or 0)
        return list(postorder([*known, *nodes], lambda n: filter(members.__contains__, n.needs)))

    def _write_node(self, node: Planned, proto: NodeProto, visible: set[str]) -> None:
        source = node.source or SourceNode("")
        self._write_header(node, node.op_type, proto)
        if node.domain:
            proto.domain = node.domain
        if node.is_untouched and source.overload:
            proto.overload = source.overload
        proto.input.extend(self.name(wire) if wire else "" for wire in node.inputs)
        for name, value in () if proto.attribute else node.attributes.items():
            if isinstance(value, Body):
                stated = source.attributes.get(name) if source.op_type == node.op_type else None
                header = GraphProto.FromString(stated if isinstance(stated, bytes) else b"")
                inner = proto.attribute.add(name=name, type=AttributeProto.GRAPH).g
                self._write_graph(value, inner, header, visible)
            else:
                proto.attribute.append(write_attribute(name, value))
        if node.captures:
            _rename_inside(proto, {old: self.name(wire) for old, wire in node.captures.items()})
        if node.scope and node.scope != read_scope(proto):
            _set_property(proto, SCOPE_KEY, node.scope)
        if node.locations:
            _set_property(proto, LOCATIONS_KEY, checked_name(node.locations))

    def _write_header(self, node: Planned, op_type: str, proto: NodeProto) -> None:
        if node.source and node.source.op_type == op_type:
            proto.MergeFromString(node.source.remainder)
        if not node.is_untouched:
            del proto.attribute[:], proto.device_configurations[:]
        proto.op_type = op_type
        if node.name:
            proto.name = node.name
        named = enumerate(node.outputs)
        proto.output.extend(self.name(Wire(node, i)) if wanted else "" for i, wanted in named)
        _describe(proto, node.source)

    def _write_data(self, node: Planned, graph: GraphProto) -> None:
        """In the form that the source had it: a Constant node or an initializer, sparse or not."""
        tensor, source = node.attributes["value"], node.source
        is_sparse = source is not None and source.is_sparse
        if source is None or not _is_node(node):
            if is_sparse:
                header = self._write_sparse(tensor, graph.sparse_initializer.add())
            else:
                header = self._write_tensor(tensor, graph.initializer.add())
            header.name = self.name(Wire(node))
            _describe(header, source)
            return
        self._write_header(node, "Constant", proto := graph.node.add())
        (form,) = source.attributes or ("value",)
        if is_sparse:
            attribute = proto.attribute.add(name=form, type=AttributeProto.SPARSE_TENSOR)
            self._write_sparse(tensor, attribute.sparse_tensor)
        elif _LISTED.get(form) == (tensor.type.dtype, tensor.type.rank) and tensor.type.size:
            proto.attribute.append(write_attribute(form, tensor.array.tolist()))
        else:
            self._write_tensor(
                tensor, proto.attribute.add(name="value", type=AttributeProto.TENSOR).t
            )

    def _write_tensor(self, tensor: Tensor, header: TensorProto) -> TensorProto:
        type: TensorType = tensor.type
        header.data_type = CODES[type.dtype]
        header.dims.extend(type.static_shape)
        self.weights.append((header, tensor))
        return header

    def _write_sparse(self, tensor: Tensor, proto: SparseTensorProto) -> TensorProto:
        flat = np.ascontiguousarray(tensor.array).reshape(-1)
        places = np.flatnonzero(flat.view(f"u{flat.itemsize}"))  # -0.0 is a value to keep
        proto.dims.extend(tensor.type.static_shape)
        self._write_tensor(Tensor(places.astype(np.int64)), proto.indices)
        return self._write_tensor(Tensor(flat[places]), proto.values)


def _is_node(data: Planned) -> bool:
    return data.source is not None and data.source.op_type == "Constant"


def _in_order_of(source: GraphProto, inputs: list[Planned], names: Serializer) -> list[Planned]:
    """Inputs with defaults go back to their places among the others, whose order is kept."""
    places = {info.name: place for place, info in enumerate(source.input)}
    ordered = [node for node in inputs if not node.is_input]
    defaults = [(places.get(names.name(Wire(x)), len(inputs)), x) for x in inputs if x.is_input]
    for place, node in sorted(defaults, key=lambda pair: pair[0]):
        ordered.insert(place, node)
    return ordered


def _describe(proto: Any, source: SourceNode | None) -> None:
    if source is None:
        return
    if source.doc_string:
        proto.doc_string = source.doc_string
    for key, value in source.properties.items():
        proto.metadata_props.add(key=key, value=value)


def _set_property(proto: NodeProto, key: str, value: str) -> None:
    stale = [index for index, entry in enumerate(proto.metadata_props) if entry.key == key]
    for index in reversed(stale):
        del proto.metadata_props[index]
    proto.metadata_props.add(key=key, value=value)


def _rename_inside(outer: NodeProto, names: Mapping[str, str]) -> None:
    for graph in subgraphs([outer]):
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
