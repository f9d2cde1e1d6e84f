"""Puts a profile's times on a graph: the one that ran, or any that it was made from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from workbench.drawing.accents import Accent
from workbench.ir import Cost, Graph, Node, Terminal, WorkbenchError, dims
from workbench.ir.provenance import Origin, ancestry
from workbench.runtime import Profile

NOMINAL_EXTENT = 64  # for symbolic dims, where only proportions matter


def heat(profile: Profile, graph: Graph) -> dict[int, Accent]:
    """A kernel's time is shared among the nodes it came from, by their modelled cost."""
    ran = profile.executable.trace.graph
    working = [node for node in graph.order if not isinstance(node.op, Terminal)]
    by_origin: dict[Origin, list[Node]] = defaultdict(list)
    for part in working:
        by_origin[part.origin].append(part)
    seconds: dict[int, float] = defaultdict(float)
    for counter in profile.counters:
        node = None if counter.node is None else ran.nodes.get(counter.node)
        if node is None or isinstance(node.op, Terminal):  # copying inputs in is no node's work
            continue
        parts = [node] if graph is ran else _parts(node, graph, by_origin)
        weights = [_weight(graph, part) for part in parts]
        for part, weight in zip(parts, weights, strict=True):
            seconds[part.id] += counter.time.median * weight / sum(weights)
    return {id: Accent(seconds=time) for id, time in seconds.items()}


def _parts(node: Node, graph: Graph, by_origin: Mapping[Origin, list[Node]]) -> list[Node]:
    parts = {part.id: part for o in ancestry([node.origin]) for part in by_origin.get(o, ())}
    if node.id in graph.nodes:
        parts[node.id] = graph.nodes[node.id]
    return list(parts.values())


def _weight(graph: Graph, node: Node) -> float:
    symbols = {name for type in (*graph.input_types(node), *node.types) for name in type.symbols}
    cost = modelled_cost(graph, node, dict.fromkeys(symbols, NOMINAL_EXTENT))
    return 1.0 + (max(0, cost[0]) + max(0, cost[1]) if cost else 0)


def modelled_cost(graph: Graph, node: Node, extents: Mapping[str, int]) -> tuple[int, int] | None:
    """FLOPs and bytes with symbolic dims set to `extents`, or None if they depend on more."""
    try:
        cost: Cost = node.op.cost(graph.input_types(node), node.types)
        flops, moved = (dims.substitute(amount, extents) for amount in cost)
    except (WorkbenchError, ZeroDivisionError):
        return None
    return (flops, moved) if isinstance(flops, int) and isinstance(moved, int) else None
