"""The graph that users hold. It never changes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

from workbench.common.errors import GraphError, InputError, UnsupportedError
from workbench.common.wording import plural
from workbench.ir.display import Displayable
from workbench.ir.limits import check_nesting, check_node_count
from workbench.ir.node import Node, Ref
from workbench.ir.provenance import Origin
from workbench.ir.storing import CallStore
from workbench.ir.table import NodeTable, index_uses
from workbench.ir.terminals import Parameter, Result
from workbench.ir.types import TensorType
from workbench.ir.value import Call, Value, checked_name

Derived = TypeVar("Derived")


class UnlistedParameter(GraphError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The graph uses {name!r} but does not list it as a parameter.")
        self.name = name


class Graph(NodeTable, Displayable):
    """A function from parameters to outputs.

    `outputs` is a list of values, or a dict that names them. `keep` lists calls that must run
    though no output needs them. `metadata` is JSON-like data that files carry through.
    """

    cache_key: Any = None
    """Set by the disk cache on a graph that it holds, to spare hashing all the nodes."""

    def __init__(
        self,
        parameters: Sequence[Value],
        outputs: Sequence[Value] | Mapping[str, Value],
        name: str = "graph",
        *,
        output_names: Sequence[str] | None = None,
        keep: Iterable[Call | Value] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(outputs, Mapping):
            output_names, outputs = list(outputs), list(outputs.values())
        inputs, values = _values(parameters, "parameters"), _values(outputs, "outputs")
        _check_parameters(inputs)
        store = CallStore(itertools.count().__next__)
        nodes = list(store.store(x.call for x in inputs))
        kept = [item.call if isinstance(item, Value) else item for item in keep]
        for node in store.store([*(y.call for y in values), *kept]):
            if isinstance(node.op, Parameter):
                raise UnlistedParameter(node.name)
            nodes.append(node)
        for value, label in zip(values, _output_names(values, output_names), strict=True):
            id, ref = len(nodes), store.ref(value)
            types = (nodes[ref.node].types[ref.output],)
            nodes.append(Node(id, Result(), (ref,), types, label, Origin(label, id)))
        self._adopt(
            {node.id: node for node in nodes}, checked_name(name), metadata or {}, len(nodes)
        )
        self.check_limits()

    @classmethod
    def from_nodes(
        cls,
        nodes: Mapping[int, Node],
        name: str = "graph",
        metadata: Mapping[str, Any] | None = None,
        next_id: int = 0,
    ) -> Graph:
        """Wrap finished records, keeping their ids. Nothing is checked: see `verify`."""
        graph = cls.__new__(cls)
        graph._adopt(dict(nodes), name, metadata or {}, max(next_id, max(nodes, default=-1) + 1))
        return graph

    def _adopt(
        self, nodes: dict[int, Node], name: str, metadata: Mapping[str, Any], next_id: int
    ) -> None:
        self.nodes = MappingProxyType(nodes)
        self.name = name
        self.metadata = MappingProxyType(dict(metadata))
        self._derived: dict[Callable[[Graph], Any], Any] = {}
        self.next_id = next_id  # ids are never reused, so they link a graph to those made from it

    def derived(self, function: Callable[[Graph], Derived]) -> Derived:
        """`function(self)`, computed once and kept with the graph, which never changes."""
        if function not in self._derived:
            self._derived[function] = function(self)
        return self._derived[function]

    def check_limits(self) -> None:
        """Raise a GraphError if, with its bodies, it has too many nodes or nests too deeply."""
        count, depth = self._bulk
        check_node_count(count)
        check_nesting(depth - 1)  # a backend wraps its kernels in one more body

    @property
    def node_count(self) -> int:
        """With the nodes of its bodies."""
        return self._bulk[0]

    @cached_property
    def _bulk(self) -> tuple[int, int]:
        """The count of nodes, with a body counted at each of its uses; and the depth of bodies."""
        inner = [body._bulk for node in self.nodes.values() for body in node.op.bodies.values()]
        count = len(self.nodes) + sum(count for count, _ in inner)
        return count, max((depth + 1 for _, depth in inner), default=0)

    @cached_property
    def _uses(self) -> dict[Ref, set[int]]:  # type: ignore[override]
        return index_uses(self.nodes.values())

    @cached_property
    def parameters(self) -> tuple[Node, ...]:
        return super().parameters

    @cached_property
    def results(self) -> tuple[Node, ...]:
        return super().results

    @cached_property
    def order(self) -> tuple[Node, ...]:
        return super().order

    @cached_property
    def schedule(self) -> tuple[tuple[Node, tuple[Ref, ...]], ...]:
        """The nodes to run, in order, each with the values that nothing after it reads."""
        needed = {Ref(node.id) for node in self.results}
        steps = []
        for node in reversed(self.order[len(self.parameters) :]):
            expired = tuple({*node.inputs, *node.outputs} - needed)
            needed.update(expired)
            steps.append((node, expired))
        return tuple(reversed(steps))

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self.value(Ref(node.id)) for node in self.parameters)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(self.value(node.inputs[0]) for node in self.results)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.parameters)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.results)

    @property
    def output_types(self) -> tuple[TensorType, ...]:
        return tuple(self.type_of(node.inputs[0]) for node in self.results)

    def __getitem__(self, key: int | str | Node) -> Value:
        """The tensor with this name, or the first output of the node with this name or id."""
        return self.value(self.ref(key))

    __iter__ = None  # or Python would count through `__getitem__`

    def __copy__(self) -> Graph:
        return self

    def __deepcopy__(self, memo: object) -> Graph:
        return self

    def __reduce__(self) -> Any:
        raise UnsupportedError("A graph cannot be pickled. Save it as .wbg, which loses nothing.")

    def __repr__(self) -> str:
        def listed(nodes: Sequence[Node]) -> str:
            shown = [f"{node.name}: {node.type}" for node in nodes[:4]]
            return ", ".join(shown + [f"{len(nodes) - 4} more"] * (len(nodes) > 4))

        signature = f"({listed(self.parameters)}) -> ({listed(self.results)})"
        return f"Graph {self.name!r} {signature}, {plural(self.op_counts().total(), 'op')}"


def require_graph(item: Any) -> Graph:
    """`item`, which a user gave where a graph belongs."""
    if not isinstance(item, Graph):
        kind, has_graph = type(item).__name__, isinstance(getattr(item, "graph", None), Graph)
        hint = " Pass its `.graph`." if has_graph else ""
        raise InputError(f"Expected a graph, such as `load` gives; got {kind}.{hint}")
    return item


def _values(items: Any, what: str) -> list[Value]:
    values = (
        list(items) if isinstance(items, Iterable) and not isinstance(items, Value) else [items]
    )
    for item in values:
        if not isinstance(item, Value):
            raise InputError(f"The {what} of a graph are values; got {item!r:.80}.")
    return values


def _check_parameters(parameters: Sequence[Value]) -> None:
    names: set[str] = set()
    for value in parameters:
        if not isinstance(value.op, Parameter):
            raise GraphError(f"{value} is listed as a parameter, but it is a {value.op.label}.")
        if value.name and value.name in names:
            raise GraphError(f"Two parameters are named {value.name!r}.")
        names.add(value.name)


def _output_names(outputs: Sequence[Value], given: Sequence[str] | None) -> list[str]:
    if not given:
        return ["output"] if len(outputs) == 1 else [f"output_{i}" for i in range(len(outputs))]
    if len(given) != len(outputs):
        raise InputError(f"`output_names` has {len(given)} names for {len(outputs)} outputs.")
    return list(map(checked_name, given))
