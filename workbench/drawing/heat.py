"""Puts a profile's times on a graph: the one that ran, or any that it was made from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from workbench.drawing.accents import Accent
from workbench.ir import Graph, Node, Terminal
from workbench.ops.defaults import InputWithDefault
from workbench.profiling.costs import modelled_cost
from workbench.rewrite.history import Ancestors
from workbench.runtime import Profile

NOMINAL_EXTENT = 64  # for dims that depend on the data; only proportions matter


def heat(profile: Profile, graph: Graph) -> dict[int, Accent]:
    """A kernel's time is shared among the nodes it came from, by their modelled cost."""
    ran = profile.executable.trace.graph
    ancestors = Ancestors(node for node in graph.order if not isinstance(node.op, Terminal))
    seconds: dict[int, float] = defaultdict(float)
    for counter in profile.counters:
        node = None if counter.node is None else ran.nodes.get(counter.node)
        if node is None or isinstance(node.op, Terminal):  # copying inputs in is no node's work
            continue
        parts = [node] if graph is ran else _parts(node, graph, ancestors)
        weights = [_weight(graph, part, profile.extents) for part in parts]
        for part, weight in zip(parts, weights, strict=True):
            seconds[part.id] += counter.time.median * weight / sum(weights)
    return {id: Accent(seconds=time) for id, time in seconds.items()}


def graph_accents(profile: Profile, graph: Graph) -> dict[int, Accent]:
    """The heat and, for another engine, a note on each node that it fused or does not run."""
    accents, executable = heat(profile, graph), profile.executable
    if not executable.backend.is_peer:
        return accents
    working = [n for n in graph.order if not isinstance(n.op, Terminal | InputWithDefault)]
    ancestors = Ancestors(working)
    notes = {node.id: "no kernel" for node in working if node.id not in accents}
    # In the graph of its kernels, a fused node's box says as much already.
    for kernel in () if graph is executable.trace.graph else executable.kernels:
        if kernel.node and not kernel.is_helper and len(kernel.origins) > 1:
            parts = _parts(kernel.node, graph, ancestors)
            notes |= {part.id: f"fused into {kernel.op}" for part in parts}
    return accents | {id: replace(accents.get(id, Accent()), note=n) for id, n in notes.items()}


def _parts(node: Node, graph: Graph, ancestors: Ancestors) -> list[Node]:
    itself = [graph.nodes[node.id]] if node.id in graph.nodes else []
    return list(dict.fromkeys([*ancestors.of(node), *itself]))


def _weight(graph: Graph, node: Node, extents: Mapping[str, int]) -> float:
    symbols = {name for type in (*graph.input_types(node), *node.types) for name in type.symbols}
    cost = modelled_cost(graph, node, {name: extents.get(name, NOMINAL_EXTENT) for name in symbols})
    return 1.0 + (max(0, cost[0]) + max(0, cost[1]) if cost else 0)
