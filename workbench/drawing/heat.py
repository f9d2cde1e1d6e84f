"""Puts a profile's times on a graph: the one that ran, or any that it was made from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from workbench.drawing.accents import Accent
from workbench.ir import Cost, Graph, Node, NodeTable, Terminal, WorkbenchError, dims
from workbench.ir.provenance import Origin
from workbench.runtime import Profile

NOMINAL_EXTENT = 64  # for dims that depend on the data; only proportions matter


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
        weights = [_weight(graph, part, profile.extents) for part in parts]
        for part, weight in zip(parts, weights, strict=True):
            seconds[part.id] += counter.time.median * weight / sum(weights)
    return {id: Accent(seconds=time) for id, time in seconds.items()}


def ancestry_until(origins: Iterable[Origin], stops: Container[Origin]) -> set[Origin]:
    """These origins and what they derive from, but nothing beyond one of `stops`.

    A gradient derives from its forward node, yet that node did none of the gradient's work.
    """
    found = set(origins)
    pending = list(found)
    while pending:
        if (origin := pending.pop()) not in stops:
            fresh = [parent for parent in origin.parents if parent not in found]
            found.update(fresh)
            pending += fresh
    return found


def _parts(node: Node, graph: Graph, by_origin: Mapping[Origin, list[Node]]) -> list[Node]:
    origins = ancestry_until([node.origin], by_origin)
    parts = {part.id: part for origin in origins for part in by_origin.get(origin, ())}
    if node.id in graph.nodes:
        parts[node.id] = graph.nodes[node.id]
    return [parts[id] for id in sorted(parts)]


def _weight(graph: Graph, node: Node, extents: Mapping[str, int]) -> float:
    symbols = {name for type in (*graph.input_types(node), *node.types) for name in type.symbols}
    cost = modelled_cost(graph, node, {name: extents.get(name, NOMINAL_EXTENT) for name in symbols})
    return 1.0 + (max(0, cost[0]) + max(0, cost[1]) if cost else 0)


def modelled_cost(
    graph: NodeTable, node: Node, extents: Mapping[str, int]
) -> tuple[int, int] | None:
    """FLOPs and bytes with symbolic dims set to `extents`, or None if they depend on more."""
    try:
        cost: Cost = node.op.cost(graph.input_types(node), node.types)
        flops, moved = (dims.substitute(amount, extents) for amount in cost)
    except (WorkbenchError, ZeroDivisionError):
        return None
    return (flops, moved) if isinstance(flops, int) and isinstance(moved, int) else None
