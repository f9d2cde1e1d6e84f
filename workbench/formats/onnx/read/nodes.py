"""Reading nodes: each becomes our ops, a composite, a deferred node or an opaque one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto

from workbench.formats.onnx.attributes import (
    check_attributes,
    default_attributes,
    read_attribute,
    write_attribute,
)
from workbench.formats.onnx.names import read_scope
from workbench.formats.onnx.ops.custom import user_op
from workbench.formats.onnx.ops.ragged import Ragged
from workbench.formats.onnx.ops.sequences import as_operand, tensors_in
from workbench.formats.onnx.read.ill_typed import intended_types
from workbench.formats.onnx.read.opsets import require_known_opsets
from workbench.formats.onnx.read.ordering import FunctionKey, free_names, in_order
from workbench.formats.onnx.read.records import (
    INITIALIZER,
    SPARSE_INITIALIZER,
    record_node,
    weight_record,
)
from workbench.formats.onnx.read.source import FileNode, GraphAttribute, Item
from workbench.formats.onnx.read.weights import Weights
from workbench.formats.onnx.registry import Unreadable, find_reader, present
from workbench.formats.onnx.types import declared_shape
from workbench.ir import (
    Call,
    Constant,
    GraphError,
    Origin,
    Tensor,
    TensorType,
    UnknownRank,
    Value,
    postorder,
)
from workbench.ir.limits import check_nesting
from workbench.ir.provenance import with_tensor_names
from workbench.ops.defaults import InputWithDefault
from workbench.ops.foreign import Composite, Deferred, Foreign, NotKnownYet, Opaque


class InvalidNode(GraphError):
    """A node whose operands or attributes do not fit its op."""


@dataclass
class Model:
    """What all the graphs and functions of one model share."""

    weights: Weights = field(default_factory=Weights)
    functions: Mapping[FunctionKey, FunctionProto] = field(default_factory=dict)
    defaults: Mapping[str, TypeProto] = field(default_factory=dict)  # inputs that have one
    custom_domains: dict[str, str] = field(default_factory=dict)  # of the user's own ops
    named: dict[Call, int] = field(default_factory=dict)  # numbered in the order of reading
    allows_ragged: bool = True  # else the nodes that make such sequences stay opaque
    is_strict: bool = True  # else an ill-typed node is opaque, and holds its fault

    def mark_named(self, call: Call) -> None:
        self.named.setdefault(call, len(self.named))


@dataclass
class Subgraph(GraphAttribute):
    """A graph attribute, with the namespace that it can see."""

    outer: Namespace

    @property
    def captures(self) -> dict[str, Item]:
        return {name: self.outer.lookup(name, self.proto.name) for name in free_names(self.proto)}

    def apply(
        self, arguments: Sequence[Item], captures: Mapping[str, Item], certain: bool = False
    ) -> list[Item]:
        """The outputs. Unless the graph is `certain` to run, ill-typed nodes fail only then."""
        inputs = self.proto.input
        if len(inputs) != len(arguments):
            raise GraphError(f"its body takes {len(inputs)} inputs, not {len(arguments)}")
        values = {**captures, **{x.name: y for x, y in zip(inputs, arguments, strict=True)}}
        for info, x in zip(inputs, arguments, strict=True):
            if isinstance(x, Value):
                self.outer.model.mark_named(x.call)
                self.outer.name_tensor(x, info.name)
        for x in tensors_in(captures.values()):
            self.outer.model.mark_named(x.call)
        inner = self.outer.nested(values, guarded=self.outer.guarded or not certain)
        return inner.read_graph(self.proto)


@dataclass
class Namespace:
    """The names of one graph or function body, and the nodes read into it."""

    model: Model
    opsets: Mapping[str, int]
    values: dict[str, Item] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)  # a function's attributes
    declared: Mapping[str, TypeProto] = field(default_factory=dict)
    prefix: str = ""  # the name of the node that calls this function
    depth: int = 0
    guarded: bool = False
    unused: list[Call] = field(default_factory=list)
    in_file: bool = True  # else these nodes are ONNX's own definition of an op
    in_function: bool = False

    def nested(self, values: dict[str, Item], **changes: Any) -> Namespace:
        check_nesting(self.depth + 1)
        return replace(self, values=values, depth=self.depth + 1, unused=[], **changes)

    def lookup(self, name: str, reader: str) -> Item:
        if name not in self.values:
            raise GraphError(f"{reader!r} reads {name!r}, which nothing produces.")
        return self.values[name]

    def read_graph(self, graph: GraphProto) -> list[Item]:
        weights = self.model.weights
        for proto in graph.initializer:
            tensor = weights.read(proto) or write_attribute("value", proto).SerializeToString()
            self._define(proto, tensor, INITIALIZER)
        for sparse in graph.sparse_initializer:
            self._define(sparse.values, weights.read_sparse(sparse), SPARSE_INITIALIZER)
        self.declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        return self.read_nodes(graph.node, [output.name for output in graph.output])

    def read_nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Item]:
        ordered, used = in_order(nodes, self.values)
        used.update(outputs)
        for node in ordered:
            names = list(node.output)
            results = self._read_node(node, names)
            self.values.update(zip(filter(None, names), results, strict=True))
            if used.isdisjoint(names):
                self.unused += [y.call for y in results if isinstance(y, Value)]
        for name in outputs:
            if name not in self.values:
                raise GraphError(f"Nothing produces the output {name!r}.")
        return [self.values[name] for name in outputs]

    def name_tensor(self, value: Value, name: str) -> None:
        """The names inside a function are not the model's: each call has values of its own."""
        if self.in_file and not self.in_function:
            origin = value.call.origin or Origin(value.name)
            value.call.origin = with_tensor_names(origin, value.index, [name])

    def _define(self, proto: TensorProto, tensor: Tensor | bytes, kind: str) -> None:
        name = proto.name
        if isinstance(tensor, Tensor):
            call = Call(Constant(tensor), (), (tensor.type,), name)
        else:
            source = FileNode("Constant", "", self.opsets[""], {"value": tensor}, [], (True,))
            call = self._opaque(source, [name])[0].call
            call.name = name
        self.model.mark_named(call)
        call.origin = Origin(name, source=weight_record(proto, kind))
        if self.depth == 0 and name in self.model.defaults and isinstance(tensor, Tensor):
            shape = _shape_of_default(self.model.defaults[name], tensor)
            call = InputWithDefault(name, shape).apply(call.output, name=f"{name}/input")
            call.origin = Origin(name)
            self.model.mark_named(call)
            self.unused.append(call)  # it is an input whether or not anything reads it
        self.name_tensor(call.output, name)
        self.values[name] = call.output

    def _read_node(self, node: NodeProto, outputs: list[str]) -> Sequence[Item]:
        name = self.prefix + (node.name or next(filter(None, outputs), node.op_type))
        domain = "" if node.domain == "ai.onnx" else node.domain
        inputs = [self.lookup(x, name) if x else None for x in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        while len(outputs) > 1 and not outputs[-1]:
            outputs.pop()
        attributes, wanted = dict(self._attributes(node)), tuple(map(bool, outputs))
        source = FileNode(
            node.op_type, domain, self.opsets.get(domain, 1), attributes, inputs, wanted
        )
        first_new = len(self.model.named)
        try:
            check_attributes(node, source.schema)
            try:
                results = self._convert(source, name, outputs, node.overload)
            except GraphError:
                if not self.guarded or _subgraphs(source):
                    raise
                results = self._deferred(source)
        except GraphError as error:
            if self.model.is_strict or not self.in_file:
                raise InvalidNode(f"{node.op_type} node {name!r} is invalid: {error}") from None
            results = self._ill_typed(source, name, outputs, str(error))
        scope = read_scope(node)
        self._name(results, name, (self.prefix + scope).strip("/") if self.prefix else scope)
        if self.in_file:
            record_node(node, source, results, name, self.model.named, first_new)
            for output, y in zip(filter(None, outputs), results, strict=True):
                if isinstance(y, Value):
                    self.name_tensor(y, output)
        return results

    def _attributes(self, node: NodeProto) -> Iterator[tuple[str, Any]]:
        for proto in node.attribute:
            if proto.ref_attr_name:
                if proto.ref_attr_name in self.arguments:
                    yield proto.name, self.arguments[proto.ref_attr_name]
            elif proto.type == AttributeProto.GRAPH:
                yield proto.name, Subgraph(proto.g, self)
            else:
                yield proto.name, read_attribute(proto, self.model.weights)

    def _convert(
        self, source: FileNode, name: str, outputs: list[str], overload: str
    ) -> list[Item]:
        """One item for each wanted output."""
        function = self.model.functions.get((source.domain, source.op_type, overload))
        reader = find_reader(source.domain, source.op_type, source.opset)
        if reader is None and (op := user_op(source, function, self.model.custom_domains)):
            return source.only_wanted(op.apply(*present(*source.inputs)).outputs)
        if reader is None and function is not None:
            return self._call(function, source, name + "/", self.in_file)
        is_plain = not _subgraphs(source) and all(
            isinstance(x, Value | None) for x in source.inputs
        )
        try:
            if is_plain and (reader is None or reader.whole(source.site)):
                return list(source.as_op(Composite).apply(*present(*source.inputs)).outputs)
            return self.expand(source, may_defer=is_plain, prefix=name + "/")
        except (Unreadable, NotKnownYet):
            return self._opaque(source, outputs)

    def expand(self, source: FileNode, may_defer: bool, prefix: str = "") -> list[Item]:
        """Apply the op's reader, or else the function body that ONNX gives it."""
        defaults = default_attributes(source.domain, source.op_type, source.opset)
        if defaults:
            source = replace(source, attributes=defaults | source.attributes)
        try:
            if source.lacks_types:
                raise NotKnownYet
            try:
                results = source.only_wanted(source.read())
                if not self.model.allows_ragged and any(isinstance(y, Ragged) for y in results):
                    raise Unreadable
                return results
            except Unreadable:
                return self._call(source.function_body(), source, prefix, in_file=False)
        except (NotKnownYet, UnknownRank) as error:
            if may_defer:
                return self._deferred(source)
            raise (NotKnownYet() if isinstance(error, UnknownRank) else error) from None

    def _call(
        self, function: FunctionProto, source: FileNode, prefix: str, in_file: bool
    ) -> list[Item]:
        defaults = {a.name: read_attribute(a, self.model.weights) for a in function.attribute_proto}
        padded = [*source.inputs, *[None] * len(function.input)]
        inner = self.nested(
            dict(zip(function.input, padded, strict=False)),
            opsets={**self.opsets, **read_opsets(function)},
            arguments=defaults | source.attributes,
            declared={},
            prefix=prefix,
            in_file=in_file,
            in_function=True,
        )
        return inner.read_nodes(function.node, source.only_wanted(list(function.output)))

    def _deferred(self, source: FileNode) -> list[Value]:
        types = source.output_types([None] * len(source.wanted))
        op = source.as_op(Deferred, types=types)
        inputs = tuple(map(as_operand, present(*source.inputs)))
        return list(Call(op, inputs, tuple(TensorType.of(*t) for t in types)).outputs)

    def _opaque(self, source: FileNode, outputs: Sequence[str]) -> list[Value]:
        captures = {name: x for body in _subgraphs(source) for name, x in body.captures.items()}
        types = source.output_types([self.declared.get(name) for name in outputs])
        op = source.as_op(Opaque, types=types, captures=tuple(captures))
        return list(op.apply(*map(as_operand, present(*source.inputs, *captures.values()))).outputs)

    def _ill_typed(
        self, source: FileNode, name: str, outputs: list[str], fault: str
    ) -> list[Value]:
        call = self._opaque(source, outputs)[0].call
        assert isinstance(call.op, Opaque)
        types = intended_types(source, lambda mended: self._convert(mended, name, outputs, ""))
        fault = fault.removeprefix(f"{source.op_type}: ")
        op = replace(call.op, types=types or call.op.types, fault=fault)
        return list(op.apply(*call.inputs).outputs)

    def _name(self, results: Sequence[Item], name: str, scope: str) -> None:
        """The call behind the first output takes the node's name; its helpers derive theirs."""
        named = self.model.named
        roots = [y.call for y in tensors_in(results) if y.call not in named]
        counts: Counter[str] = Counter()
        for call in postorder(roots, lambda c: [x.call for x in c.inputs if x.call not in named]):
            self.model.mark_named(call)
            call.name, call.scope = name, scope
            if call is not roots[0]:
                counts[label := call.op.label] += 1
                call.name += f"/{label}" + f"_{counts[label] - 1}" * (counts[label] > 1)


def expand(op: Foreign, inputs: Sequence[Value], may_defer: bool) -> list[Value]:
    """The decomposition of a composite or deferred node."""
    model = Model(named=dict.fromkeys((x.call for x in inputs), 0))
    namespace = Namespace(model, {op.domain: op.opset}, in_file=False)
    try:
        outputs = namespace.expand(FileNode.of(op, inputs), may_defer)
    except Unreadable:
        if may_defer:
            raise
        raise NotKnownYet from None  # running it then says that these operands are unsupported
    if not all(isinstance(y, Value) for y in outputs):
        raise NotKnownYet  # a sequence exists only while a model is read
    return outputs


def read_opsets(proto: Any) -> dict[str, int]:
    opsets = {"" if e.domain == "ai.onnx" else e.domain: e.version for e in proto.opset_import}
    require_known_opsets(opsets)
    return opsets


def _shape_of_default(declared: TypeProto, default: Tensor) -> tuple[int | None, ...] | None:
    """The declared shape, unless the default itself contradicts it."""
    shape = declared_shape(declared)
    free = None if shape is None else tuple(n if isinstance(n, int) else None for n in shape)
    fits = TensorType.of(default.type.dtype, free).is_compatible(default.type)
    return free if fits else default.type.static_shape


def _subgraphs(source: FileNode) -> list[Subgraph]:
    return [value for value in source.attributes.values() if isinstance(value, Subgraph)]
