"""From the header's tables to graphs and traces. A file names ops; it never holds code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from workbench.formats.wbg.container import Container
from workbench.formats.wbg.packing import packed_type, unpacked
from workbench.formats.wbg.undefined import Undefined
from workbench.ir import (
    Change,
    Dim,
    DType,
    FormatError,
    Graph,
    Layout,
    Node,
    Op,
    Origin,
    Ref,
    Step,
    SymbolicDim,
    Tensor,
    TensorType,
    dims,
    verify,
)
from workbench.ir.limits import check_node_count
from workbench.ir.locations import linked
from workbench.ir.provenance import SourceNode
from workbench.rewrite import Check, PassRecord, Trace


class Decoder:
    """`import_ops` loads the packages that define ops but are not imported by default."""

    def __init__(self, container: Container, import_ops: Callable[[], None]) -> None:
        self._container, self._import_ops = container, import_ops
        self._tensors: dict[Any, Tensor] = {}
        self._sources: list[SourceNode] = []
        self._origins: list[Origin] = []
        self._nodes: list[Node] = []
        header = container.header
        check_node_count(len(header["trace"]["source"]["nodes"]))
        for row in header.get("sources", ()):
            self._sources.append(self._source(row))
        for row in header["origins"]:
            self._origins.append(self._origin(*row))
        for row in header["nodes"]:
            self._nodes.append(self._node(row))

    def trace(self, row: Any) -> Trace:
        source = self.graph(row["source"])
        verify(source)
        nodes = dict(source.nodes)
        steps = [self._step(index, step, nodes) for index, step in enumerate(row["steps"])]
        passes = [PassRecord(**self.value(record)) for record in row["passes"]]
        if not steps:
            return Trace(source, passes=passes)
        next_id = max([source.next_id, *(id + 1 for step in steps for id, _, _ in step.changes)])
        graph = Graph.from_nodes(nodes, source.name, source.metadata, next_id)
        verify(graph)
        return Trace(source, graph, steps, passes)

    def graph(self, row: Any) -> Graph:
        nodes = {node.id: node for node in (self._nodes[index] for index in row["nodes"])}
        name, next_id = _typed(row["name"], str), _typed(row["next_id"], int)
        graph = Graph.from_nodes(nodes, name, self.value(row["metadata"]), next_id)
        graph.check_limits()
        return graph

    def value(self, item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(self.value, item))
        if not isinstance(item, dict):
            return item
        ((tag, payload),) = item.items()
        match tag:
            case "float":
                return float(payload)
            case "list":
                return list(self.value(payload))
            case "map":
                return dict(self.value(payload))
            case "bytes":
                return bytes.fromhex(payload)
            case "dtype":
                return DType[payload]
            case "dim":
                terms = (
                    _typed(c, int) * dims.product(map(self._atom, atoms)) for c, *atoms in payload
                )
                return sum(terms, start=0)
            case "layout":
                return Layout(*self.value(payload))
            case "type":
                return self._type(*self.value(payload))
            case "tensor" | "packed_tensor":
                return self._tensor(tag == "packed_tensor", *self.value(payload))
            case "graph":
                return self.graph(payload)
            case "op" | "user_op":
                name, attributes = payload
                return self._op(name, attributes, built_in=tag == "op")
        raise FormatError(f"it holds a value of the unknown kind {tag!r}")

    def _atom(self, atom: Any) -> Dim:
        if isinstance(atom, str):
            return dims.symbol(atom)
        function, *arguments = self.value(atom)
        return dims.FUNCTIONS[function](*(_typed(dim, int | SymbolicDim) for dim in arguments))

    def _type(self, dtype: str, shape: Any, content: Any, layout: Any) -> TensorType:
        declared = TensorType.of(DType[dtype], shape).with_layout(_typed(layout, Layout | None))
        if content is None:
            return declared
        if len(content) != declared.size:
            raise FormatError(f"it gives {declared} a content of {len(content)} elements")
        return declared.with_content(_typed(item, int | SymbolicDim | None) for item in content)

    def _tensor(self, is_packed: bool, dtype: str, shape: tuple[int, ...], offset: int) -> Tensor:
        key = (dtype, shape, offset)
        if key not in self._tensors:
            type = TensorType.of(DType[dtype], [_typed(extent, int) for extent in shape])
            stored = packed_type(type) if is_packed else type
            tensor = self._container.tensor(stored, _typed(offset, int))
            self._tensors[key] = unpacked(tensor, type) if is_packed else tensor
        return self._tensors[key]

    def _op(self, name: str, attributes: dict[str, Any], built_in: bool) -> Op:
        fields = {key: self.value(value) for key, value in attributes.items()}
        if not built_in:
            known = Op.user_registry.get(name)
            fits = known is not None and fields.keys() == set(known.attribute_names)
            return known(**fields) if known and fits else Undefined(name, tuple(fields.items()), ())
        if name not in Op.registry:
            self._import_ops()
        if name not in Op.registry:
            raise FormatError(f"it holds the op {name!r}, which this release does not have")
        return Op.registry[name](**fields)

    def _source(self, row: dict[str, Any]) -> SourceNode:
        fields = {name: self.value(value) for name, value in row.items()}
        if "caller" in fields:
            fields["caller"] = self._sources[fields["caller"]]
        source = SourceNode(**fields)
        texts = (source.op_type, source.name, source.domain, source.doc_string, source.overload)
        for text in (*texts, *source.inputs, *source.outputs):
            _typed(text, str)
        for mapping in (source.attributes, source.properties):
            _typed(mapping, dict)
        _typed(source.remainder, bytes)
        return source

    def _origin(
        self,
        name: str,
        node: int | None,
        parents: list[int],
        is_constant: bool,
        source: int | None = None,
        tensors: Sequence[list[str]] = (),
        stack: Sequence[list[Any]] = (),
    ) -> Origin:
        """Version 1 has no `source`, `tensors` or `stack`."""
        return Origin(
            _typed(name, str),
            _typed(node, int | None),
            tuple(self._origins[row] for row in parents),
            bool(is_constant),
            None if source is None else self._sources[source],
            tuple(tuple(_typed(each, str) for each in names) for names in tensors),
            linked(
                (_typed(file, str), _typed(line, int), _typed(function, str), _typed(code, str))
                for file, line, function, code in stack
            ),
        )

    def _node(self, row: Any) -> Node:
        op: Op = _typed(self.value(row["op"]), Op)
        types = tuple(_typed(item, TensorType) for item in self.value(row["types"]))
        if not types:
            raise FormatError("a node has no outputs")
        return Node(
            _typed(row["id"], int),
            Undefined(op.name, op.fields, types) if isinstance(op, Undefined) else op,
            tuple(map(_ref, row["inputs"])),
            types,
            _typed(row["name"], str),
            self._origins[row["origin"]],
            tuple(_typed(id, int) for id in row["after"]),
            _typed(row["scope"], str),
        )

    def _step(self, index: int, row: Any, nodes: dict[int, Node]) -> Step:
        """Also makes the step, on `nodes`."""
        changes = []
        for id, after_row in row["changes"]:
            after = None if after_row is None else self._nodes[after_row]
            changes.append(Change(_typed(id, int), nodes.pop(id, None), after))
            if after:
                nodes[id] = after
        words = (_typed(row[key], str) for key in ("rule", "description", "pass", "location"))
        rule, description, pass_name, location = words
        replaced = tuple((_ref(old), _ref(new)) for old, new in row["replaced"])
        check = row["check"] and Check(**self.value(row["check"]))
        return Step(rule, description, pass_name, location, index, tuple(changes), replaced, check)


def _ref(pair: Any) -> Ref:
    node, output = pair
    return Ref(_typed(node, int), _typed(output, int))


def _typed(item: Any, kind: Any) -> Any:
    if not isinstance(item, kind):
        raise FormatError(f"it is damaged: {item!r:.40} stands where another kind of value belongs")
    return item
