"""Follows a node through a trace: to its sources, its successors and its rewrites."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir import Constant, Graph, Node, NodePath, Result, Step, Terminal
from workbench.ir.paths import all_paths
from workbench.ir.provenance import ancestry
from workbench.rewrite.trace import Trace

Selection = int | NodePath | None


def counterparts(graph: Graph, trace: Trace | None, id: int | None) -> list[int]:
    """The nodes of `graph` that stand for node `id` of any graph in `trace`.

    They are the node itself, or those it was made from, or those it became.
    """
    if id is None or id in graph.nodes or trace is None:
        return [id] if id is not None and id in graph.nodes else []
    history = trace.history
    if (node := history.latest.get(id)) is None:
        return []
    related = history.relatives(node.origin)
    return [each.id for each in _telling([n for n in graph.order if n.origin in related])]


def counterpart_paths(graph: Graph, trace: Trace | None, selection: Selection) -> list[NodePath]:
    """As `counterparts`, but the selection may lie in a body, and so may what stands for it."""
    if not isinstance(selection, NodePath):
        if ids := counterparts(graph, trace, selection):
            return [NodePath(graph.nodes[id], graph) for id in ids]
        node = trace.history.latest.get(selection) if trace and selection is not None else None
        # It may have come out of a branch that is always taken, or have gone into a body.
        return _related(node, (path for path in all_paths(graph) if path.owner)) if node else []
    if selection.outermost.graph is graph:
        return [selection]
    found = _related(selection.node, all_paths(graph))
    if any(path.owner for path in found):
        return [path for path in found if path.address == selection.address] or found
    owners = counterpart_paths(graph, trace, selection_of(selection.owner or selection))
    return _namesakes(selection, owners) or found or owners


def _namesakes(inner: NodePath, owners: list[NodePath]) -> list[NodePath]:
    """For a node that nobody named, to which a backend gives the origin of the body's owner."""
    below = (path for owner in owners for path in owner.descend() if path.owner == owner)
    alike = [p for p in below if (p.body, p.node.op.label) == (inner.body, inner.node.op.label)]
    return [path for path in alike if path.node.name == inner.node.name] or alike


def selection_of(path: NodePath) -> Selection:
    return path if path.owner else path.node.id


def _related(node: Node, candidates: Iterable[NodePath]) -> list[NodePath]:
    """Those that are `node` in another graph, or else that it was made from or became.

    A body's rewrites are not in the journal one by one, so only origins tell.
    """
    paths = [
        p for p in candidates if isinstance(p.node.op, Terminal) == isinstance(node.op, Terminal)
    ]
    if same := [path for path in paths if path.node.origin is node.origin]:
        return same
    earlier = set(ancestry([node.origin]))
    return [
        path
        for path in paths
        if path.node.origin in earlier or node.origin in ancestry([path.node.origin])
    ]


def source_nodes(trace: Trace, node: Node) -> list[Node]:
    """The nodes of the trace's source that a node was made from."""
    return _telling(trace.history.sources.of(node))


def _telling(nodes: list[Node]) -> list[Node]:
    """Constants and outputs count only when alone."""
    return [node for node in nodes if not isinstance(node.op, Constant | Result)] or nodes


def graph_holding(trace: Trace, id: int) -> Graph | None:
    """The source graph or the final one if the node is there, or else the last that had it."""
    for graph in (trace.source, trace.graph):
        if id in graph.nodes:
            return graph
    position = trace.history.removed_at.get(id)
    return None if position is None else trace.graph_at(position)


def rewrites_of(trace: Trace, node: Node) -> list[Step]:
    """In order, the steps that led to a node and those that went on from it."""
    history = trace.history
    related = history.relatives(node.origin)
    steps = {step for origin in related for step in history.steps_making.get(origin, ())}
    steps.update(history.steps_touching.get(node.id, ()))
    return sorted(steps, key=lambda step: step.index)


def successor(trace: Trace, id: int) -> Node | None:
    """The node of the final graph that took over the value of node `id`."""
    for step in trace.steps:
        if any(node.id == id for node in step.removed):
            moved = {old.node: new.node for old, new in step.replaced}
            id = moved.get(id, next(iter(moved.values()), id))
    return trace.graph.nodes.get(id)
