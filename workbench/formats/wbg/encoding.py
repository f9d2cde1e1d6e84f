"""From graphs and traces to the header's tables. What is shared in memory is stored once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.formats.wbg.container import aligned
from workbench.formats.wbg.packing import is_stored_packed, packed
from workbench.formats.wbg.undefined import Undefined
from workbench.ir import (
    Dim,
    DType,
    FormatError,
    Graph,
    Layout,
    Node,
    Op,
    Origin,
    Step,
    SymbolicDim,
    Tensor,
    TensorType,
    postorder,
)
from workbench.ir.dims import Atom
from workbench.ir.provenance import SourceNode
from workbench.rewrite import Trace

# A pass's code, and the arrays behind a check, are not history.
_PASS_FIELDS = (
    "name",
    "description",
    "start",
    "stop",
    "seconds",
    "skipped",
    "drift",
    "changes_values",
    "backend",
)
_CHECK_FIELDS = ("ok", "error", "summary", "skipped", "details")
_PLAIN_SOURCE = SourceNode("")


class Encoder:
    """A row refers only to rows before it, so a reader needs one sweep and meets no cycle."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.origins: list[Any] = []
        self.sources: list[Any] = []
        self.tensors: list[Tensor] = []
        self._node_rows: dict[Node, int] = {}
        self._origin_rows: dict[Origin, int] = {}
        self._source_rows: dict[SourceNode, int] = {}
        self._offsets: dict[int, int] = {}
        self._data_size = 0

    def trace(self, trace: Trace) -> dict[str, Any]:
        return {
            "source": self.graph(trace.source),
            "steps": [self._step(step) for step in trace.steps],
            "passes": [self.value(_fields(record, _PASS_FIELDS)) for record in trace.passes],
        }

    def graph(self, graph: Graph) -> dict[str, Any]:
        return {
            "name": graph.name,
            "metadata": self.value(graph.metadata),
            "next_id": graph.next_id,
            "nodes": [self._node(graph.nodes[id]) for id in sorted(graph.nodes)],
        }

    def value(self, item: Any) -> Any:
        """JSON's own scalars and lists stand for themselves; the rest is {tag: payload}."""
        match item:
            case None | bool() | int() | str():
                return item
            case float():
                return item if math.isfinite(item) else {"float": repr(float(item))}
            case tuple():
                return [self.value(part) for part in item]
            case list():
                return {"list": [self.value(part) for part in item]}
            case Mapping():
                return {"map": [[self.value(k), self.value(v)] for k, v in item.items()]}
            case bytes():
                return {"bytes": item.hex()}
            case DType():
                return {"dtype": item.name}
            case SymbolicDim():
                return {"dim": [[c, *map(self._atom, monomial)] for monomial, c in item.terms]}
            case Layout():
                return {"layout": self.value((item.name, item.order, item.blocks))}
            case TensorType():
                return {
                    "type": [item.dtype.name, *self.value((item.dims, item.content, item.layout))]
                }
            case Tensor():
                tag = "packed_tensor" if is_stored_packed(item.type) else "tensor"
                return {tag: [item.type.dtype.name, item.type.dims, self._offset(item)]}
            case Graph():
                return {"graph": self.graph(item)}
            case Undefined():
                return self._op("user_op", item.name, dict(item.fields))
            case Op():
                tag = "op" if item.is_built_in() else "user_op"
                return self._op(tag, type(item).__name__, item.attributes)
        raise FormatError(f"it cannot hold {item!r:.60}, which is a {type(item).__name__}")

    def _op(self, tag: str, name: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {tag: [name, {key: self.value(value) for key, value in attributes.items()}]}

    def _atom(self, atom: Atom) -> Any:
        arguments: tuple[Dim, ...] = atom.arguments
        return [atom.name, *self.value(arguments)] if arguments else atom.name

    def _offset(self, tensor: Tensor) -> int:
        if id(tensor) not in self._offsets:
            self._offsets[id(tensor)] = self._data_size
            stored = packed(tensor) if is_stored_packed(tensor.type) else tensor
            self._data_size += aligned(stored.nbytes)
            self.tensors.append(stored)
        return self._offsets[id(tensor)]

    def _node(self, node: Node) -> int:
        if node not in self._node_rows:
            try:
                op = self.value(node.op)  # first, as it adds the rows of any body
            except FormatError as error:
                raise FormatError(f"{error}, in {node}") from None
            self._node_rows[node] = len(self.nodes)
            row = {"id": node.id, "op": op, "inputs": node.inputs, "types": self.value(node.types)}
            row |= {"name": node.name, "scope": node.scope, "after": node.after}
            self.nodes.append(row | {"origin": self._origin(node.origin)})
        return self._node_rows[node]

    def _origin(self, origin: Origin) -> int:
        rows = self._origin_rows
        for each in postorder([origin], lambda o: [p for p in o.parents if p not in rows]):
            if each not in rows:
                rows[each] = len(self.origins)
                parents = [rows[parent] for parent in each.parents]
                source = each.source and self._source(each.source)
                row: list[Any] = [
                    each.name,
                    each.node,
                    parents,
                    each.is_constant,
                    source,
                    each.tensors,
                ]
                if each.location:
                    frames = reversed(each.location.stack)
                    row.append([[x.file, x.line, x.function, x.code] for x in frames])
                self.origins.append(row)
        return rows[origin]

    def _source(self, source: SourceNode) -> int:
        """Fields at their defaults are left out."""
        if source not in self._source_rows:
            row = {}
            for name in (field.name for field in dataclasses.fields(source)):
                item = getattr(source, name)
                if name == "op_type" or item != getattr(_PLAIN_SOURCE, name):
                    row[name] = self._source(item) if name == "caller" else self.value(item)
            self._source_rows[source] = len(self.sources)
            self.sources.append(row)
        return self._source_rows[source]

    def _step(self, step: Step) -> dict[str, Any]:
        # What a node was before a step follows from the steps before it.
        changes = [[id, after and self._node(after)] for id, _, after in step.changes]
        return {
            "rule": step.rule,
            "description": step.description,
            "pass": step.pass_name,
            "location": step.location,
            "changes": changes,
            "replaced": step.replaced,
            "check": step.check and self.value(_fields(step.check, _CHECK_FIELDS)),
        }


def _fields(record: Any, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
