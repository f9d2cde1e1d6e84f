"""How many nodes, weights and FLOPs a part of a graph has, with its loops and branches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench import ops
from workbench.drawing.accents import Accents, seconds_of
from workbench.drawing.describe import element_count, weights_of
from workbench.drawing.groups import Hierarchy
from workbench.drawing.scopes import Child, members_of
from workbench.ir import Constant, Graph, Node, Terminal, dims
from workbench.ir.paths import control_bodies, graph_at
from workbench.profiling.costs import modelled_cost

_NO_LIMIT = 2**31 - 1  # a trip count from here on means "until the condition fails"


@dataclass(frozen=True)
class Totals:
    """FLOPs are modelled. They are a lower bound unless `exact`: some shapes need the data.

    If `estimated`, they depend on the data in another way: of two branches the costlier one is
    counted, and a loop runs to its trip count, or once if that is unknown.
    """

    nodes: int
    parameters: int
    flops: int
    exact: bool
    seconds: float
    estimated: bool = False


class Totaller:
    def __init__(self, graph: Graph, extents: Mapping[str, int], heat: Accents) -> None:
        self._graph, self._extents, self._heat = graph, extents, heat
        self._known: dict[tuple[Hierarchy, Child], Totals] = {}
        self._flops: dict[Node, int | None] = {}

    def totals(self, level: Hierarchy, child: Child) -> Totals:
        if (level, child) not in self._known:
            self._known[level, child] = self._count(level, child)
        return self._known[level, child]

    def _count(self, level: Hierarchy, child: Child) -> Totals:
        graph, outline, ids = graph_at(self._graph, level.prefix), level.outline, members_of(child)
        folded = {source for id in ids for source in outline.producers[id]} & level.folded
        working = [outline.items[id] for id in ids if outline.items[id].kind == "op"]
        owners = [item.id for item in working if item.bodies]
        # Folded too are inputs with a default, and among many inputs, those that look like weights.
        inputs = {id for id in folded if not isinstance(graph.nodes[id].op, Constant)}
        weights = weights_of(graph.nodes[id] for id in (*folded, *owners))
        flops = [self._node_flops(graph, graph.nodes[item.id]) for item in working]
        return Totals(
            sum(1 + len(item.inner) for item in working),
            sum(map(element_count, weights))
            + sum(outline.items[id].weights for id in inputs if not level.prefix),
            sum(filter(None, flops)),
            None not in flops,
            0.0 if level.prefix else seconds_of(self._heat, ids),
            any(control_bodies(graph.nodes[id]) for id in owners),
        )

    def _node_flops(self, graph: Graph, node: Node) -> int | None:
        if node not in self._flops:
            if bodies := control_bodies(node):
                self._flops[node] = max(map(self._body_flops, bodies)) * self._trips(graph, node)
            else:
                cost = modelled_cost(graph, node, self._extents)
                self._flops[node] = cost[0] if cost else None
        return self._flops[node]

    def _body_flops(self, body: Graph) -> int:
        working = (node for node in body.order if not isinstance(node.op, Terminal))
        return sum(self._node_flops(body, node) or 0 for node in working)

    def _trips(self, graph: Graph, node: Node) -> int:
        types, count = graph.input_types(node), None
        if isinstance(node.op, ops.Loop):
            (count,) = types[0].content or (None,)
        elif isinstance(node.op, ops.Scan):
            count = (types[node.op.carried].dims or (None,))[0]
        count = None if count is None else dims.substitute(count, self._extents)
        return max(count, 0) if isinstance(count, int) and count < _NO_LIMIT else 1
