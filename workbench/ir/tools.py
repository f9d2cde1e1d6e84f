"""Tools that take a graph apart or make a changed copy of it. The graph itself never changes.

A node may be given as for `graph.node`. Where a value is meant, a tensor's name stands for that
tensor, and a node stands for its first output.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.common.errors import GraphError
from workbench.common.wording import plural
from workbench.ir.copying import replay
from workbench.ir.cutting import cut_values
from workbench.ir.finding import NodeKey
from workbench.ir.graph import Graph
from workbench.ir.module import Module
from workbench.ir.node import Node, Ref
from workbench.ir.table import postorder
from workbench.ir.terminals import Parameter, Result
from workbench.ir.value import Call, StoredCall, Value, constant
from workbench.ir.verify import verify


def clone(graph: Graph, substitutions: Mapping[Any, Any] | None = None) -> Graph:
    """A copy in which some values are others, with every type inferred again.

    A substitute is an array, or a value built on new parameters. Those take the place of the
    parameter that they replace, or else come last. What only a replaced value needed is left out.
    """
    given = {graph.ref(key): new for key, new in (substitutions or {}).items()}
    swaps = {
        ref: new if isinstance(new, Value) else constant(new, graph.type_of(ref).dtype)
        for ref, new in given.items()
    }
    if any(_is_stored_in(graph, call) for call in _calls_behind(swaps.values())):
        raise GraphError("A substitute is built on the graph's own values; use `replace_node`.")
    values = replay(graph, swaps)
    inputs = [*(values[Ref(node.id)] for node in graph.parameters), *swaps.values()]
    return Graph(
        [call.output for call in _calls_behind(inputs) if isinstance(call.op, Parameter)],
        [values[Ref(node.id)] for node in graph.results],
        graph.name,
        output_names=graph.output_names,
        keep=[values[Ref(node.id)] for node in graph.order if _must_run(node)],
        metadata=graph.metadata,
    )


def replace_node(graph: Graph, old: NodeKey, new: Value | Sequence[Value]) -> Graph:
    """Move every user of `old` to `new`, one value for each output. Other nodes keep their ids.

    `new` is built on values of `graph`, which may include `old` itself.
    """
    node, values = graph.own_node(old), [new] if isinstance(new, Value) else list(new)
    if isinstance(node.op, Result):
        raise GraphError(f"{node} is an output of the graph; replace the node that it reads.")
    if not graph.is_used(node):
        raise GraphError(f"{node} has no users, so replacing it would change nothing.")
    if len(values) != len(node.types):
        raise GraphError(f"{node} has {plural(len(node.types), 'output')}, not {len(values)}.")
    module = Module(graph)
    with module.edit("replace_node") as edit:
        for ref, value in zip(node.outputs, _rebased(values, graph, module), strict=True):
            edit.replace(module.value(ref), value)
    if len(module.parameters) != len(graph.parameters):
        raise GraphError("The replacement uses a parameter that the graph lacks; use `clone`.")
    verify(module, types=False)
    module.refine_types()
    return module.snapshot()


def topological_order(
    graph: Graph, nodes: Iterable[NodeKey] | None = None, control_dependencies: bool = True
) -> list[Node]:
    """All nodes, or some, each after those that it needs, directly or through others."""

    def needs(node: Node) -> list[Node]:
        return [graph.nodes[r.node] for r in (node.edges if control_dependencies else node.inputs)]

    chosen = dict.fromkeys(graph.order if nodes is None else map(graph.own_node, nodes))
    roots = sorted(chosen, key=lambda node: node.id)
    return [node for node in postorder(roots, needs) if node in chosen]


def add_control_dependency(graph: Graph, node: NodeKey, after: NodeKey) -> Graph:
    """Make `node` wait for `after`, though it reads nothing from it."""
    waiting, first = graph.own_node(node), graph.own_node(after)
    if isinstance(waiting.op, Parameter):
        raise GraphError(f"{waiting} is an input of the graph, so it cannot wait.")
    return _waiting_for(graph, waiting, dict.fromkeys((*waiting.after, first.id)))


def remove_control_dependency(graph: Graph, node: NodeKey, after: NodeKey) -> Graph:
    """Undo `add_control_dependency`. If nothing else needs `after`, it goes too."""
    waiting, first = graph.own_node(node), graph.own_node(after)
    if first.id not in waiting.after:
        raise GraphError(f"{waiting} does not wait for {first}.")
    return _waiting_for(graph, waiting, (id for id in waiting.after if id != first.id))


def subgraph_outputs(
    graph: Graph,
    nodes: Iterable[NodeKey],
    exclude: Iterable[NodeKey] = (),
    ignore_unused: bool = False,
) -> list[Value]:
    """The values of `nodes`, less those of `exclude`, that some other node reads.

    With `ignore_unused`, a reader that no output of the graph needs does not count.
    """
    members, excluded = topological_order(graph, nodes), set(map(graph.own_node, exclude))
    readers = _needed(graph, graph.results) if ignore_unused else graph.order
    outside = set(readers) - set(members)
    refs = (ref for node in members if node not in excluded for ref in node.outputs)
    return [graph.value(ref) for ref in refs if not outside.isdisjoint(graph.users(ref))]


def cut_subgraph(graph: Graph, outputs: Sequence[NodeKey], inputs: Sequence[NodeKey] = ()) -> Graph:
    """The part that computes `outputs`, cut off above at `inputs`, which become its parameters.

    Any of the graph's own parameters that it still needs follow them.
    """
    cuts, ends = ([graph.ref(key) for key in keys] for keys in (inputs, outputs))
    cuts = list(dict.fromkeys(cuts))
    names = _names(graph, cuts)
    fresh = [Parameter(graph.type_of(r).plain())(name=n) for r, n in zip(cuts, names, strict=True)]
    stand_ins = dict(zip(cuts, fresh, strict=True))
    own = [Ref(node.id) for node in graph.parameters if Ref(node.id) not in stand_ins]
    values = cut_values(graph.nodes, [*ends, *own], stand_ins.get, control_dependencies=True)
    results = values[: len(ends)]
    needed = set(_calls_behind(results))
    parameters = fresh + [x for x in values[len(ends) :] if x.call in needed]
    return Graph(parameters, results, graph.name, output_names=_names(graph, ends))


def _names(graph: Graph, refs: Sequence[Ref]) -> list[str]:
    """The nodes' names, made distinct from each other and from the graph's other inputs."""
    taken = {node.name for node in graph.parameters if Ref(node.id) not in refs}
    names = []
    for ref in refs:
        name = graph.nodes[ref.node].name
        names.append(f"{name}:{ref.node}.{ref.output}" if name in taken else name)
        taken.add(name)
    return names


def _must_run(node: Node) -> bool:
    return node.op.keep_alive and not isinstance(node.op, Parameter | Result)


def _needed(graph: Graph, roots: Iterable[Node]) -> Iterable[Node]:
    return postorder(roots, lambda node: [graph.nodes[ref.node] for ref in node.edges])


def _is_stored_in(graph: Graph, call: Call) -> bool:
    return isinstance(call, StoredCall) and call.table is graph


def _calls_behind(values: Iterable[Value], until: Graph | None = None) -> Iterable[Call]:
    def needs(call: Call) -> list[Call]:
        if until is not None and _is_stored_in(until, call):
            return []
        return [*(x.call for x in call.inputs), *call.after]

    return postorder((value.call for value in values), needs)


def _rebased(values: Sequence[Value], graph: Graph, module: Module) -> list[Value]:
    """Values that were built on a graph, built on the same nodes of a module instead."""
    moved: dict[Call, Call] = {}
    for call in _calls_behind(values, until=graph):
        if isinstance(call, StoredCall) and call.table is graph:
            moved[call] = module.call(call.node.id)
        else:
            inputs = tuple(Value(moved[x.call], x.index) for x in call.inputs)
            after = tuple(moved[earlier] for earlier in call.after)
            moved[call] = Call(call.op, inputs, call.types, call.name, call.scope, after)
    return [Value(moved[value.call], value.index) for value in values]


def _waiting_for(graph: Graph, node: Node, ids: Iterable[int]) -> Graph:
    module = Module(graph)
    with module.edit("set_control_dependencies") as edit:
        edit.update(node.id, after=tuple(ids))
    verify(module, types=False)
    return module.snapshot()
