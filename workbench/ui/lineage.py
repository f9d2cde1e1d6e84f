"""Follows one selected node through a trace: to its sources, its successors and its rewrites."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from workbench.drawing.heat import ancestry_until
from workbench.ir import Constant, Graph, Node, NodePath, Result, Step, Terminal
from workbench.ir.paths import all_paths
from workbench.ir.provenance import Origin, ancestry
from workbench.rewrite import Trace

Selection = int | NodePath | None

_histories: WeakKeyDictionary[Trace, _History] = WeakKeyDictionary()


class _History:
    """A trace's journal, indexed."""

    def __init__(self, trace: Trace) -> None:
        self.latest: dict[int, Node] = dict(trace.source.nodes)
        self.roots = {node.origin for node in trace.source.nodes.values()}
        self.removed_at: dict[int, int] = {}
        self.steps_making: dict[Origin, list[Step]] = defaultdict(list)
        self.steps_touching: dict[int, list[Step]] = defaultdict(list)
        self.children: dict[Origin, list[Origin]] = defaultdict(list)
        for position, step in enumerate(trace.steps):
            for id, before, after in step.changes:
                if after is None:
                    self.removed_at[id] = position
                else:
                    self.latest[id] = after
                    if before is None or before.origin is not after.origin:
                        self.steps_making[after.origin].append(step)
                # A user that was merely rewired is not what the rewrite was about.
                if (
                    not (before and after)
                    or before.op is not after.op
                    or before.types != after.types
                ):
                    self.steps_touching[id].append(step)
        for origin in ancestry_until(self.steps_making, self.roots) - self.roots:
            for parent in origin.parents:
                self.children[parent].append(origin)

    def relatives(self, origin: Origin) -> set[Origin]:
        """What this origin was made from and what was made from it, within the trace."""
        found, pending = {origin}, [origin]
        while pending:
            fresh = [child for child in self.children.get(pending.pop(), ()) if child not in found]
            found.update(fresh)
            pending += fresh
        return found | ancestry_until([origin], self.roots)


def _history(trace: Trace) -> _History:
    if trace not in _histories:
        _histories[trace] = _History(trace)
    return _histories[trace]


def counterparts(graph: Graph, trace: Trace | None, id: int | None) -> list[int]:
    """The nodes of `graph` that stand for node `id` of any graph in `trace`.

    They are the node itself, or those it was made from, or those it became.
    """
    if id is None or id in graph.nodes or trace is None:
        return [id] if id is not None and id in graph.nodes else []
    history = _history(trace)
    if (node := history.latest.get(id)) is None:
        return []
    return [other.id for other in _holders(graph, history.relatives(node.origin))]


def counterpart_paths(graph: Graph, trace: Trace | None, selection: Selection) -> list[NodePath]:
    """As `counterparts`, but the selection may lie in a body, and so may what stands for it."""
    if not isinstance(selection, NodePath):
        if ids := counterparts(graph, trace, selection):
            return [NodePath(graph.nodes[id], graph) for id in ids]
        node = _history(trace).latest.get(selection) if trace and selection is not None else None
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
    return _holders(trace.source, ancestry_until([node.origin], _history(trace).roots))


def _holders(graph: Graph, origins: set[Origin]) -> list[Node]:
    """The nodes with these origins. Constants and outputs count only when alone."""
    nodes = [node for node in graph.order if node.origin in origins]
    return [node for node in nodes if not isinstance(node.op, Constant | Result)] or nodes


def graph_holding(trace: Trace, id: int) -> Graph | None:
    """The source graph or the final one if the node is there, or else the last that had it."""
    for graph in (trace.source, trace.graph):
        if id in graph.nodes:
            return graph
    position = _history(trace).removed_at.get(id)
    return None if position is None else trace.graph_at(position)


def rewrites_of(trace: Trace, node: Node) -> list[Step]:
    """In order, the steps that led to a node and those that went on from it."""
    history = _history(trace)
    related = history.relatives(node.origin)
    steps = {step for origin in related for step in history.steps_making.get(origin, ())}
    steps.update(history.steps_touching.get(node.id, ()))
    return sorted(steps, key=lambda step: step.index)
