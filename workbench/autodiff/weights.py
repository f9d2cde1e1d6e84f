"""Naming what a gradient is taken with respect to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from workbench.ir import (
    Constant,
    Graph,
    InputError,
    Node,
    Parameter,
    Ref,
    StoredCall,
    Value,
    suggest,
)


def named_leaves(graph: Graph) -> dict[str, Node]:
    """The inputs and constants by name. A constant whose name repeats is "scope/name#n"."""
    leaves = [node for node in graph.order if isinstance(node.op, Parameter | Constant)]
    counts = Counter(node.name for node in leaves)
    seen: Counter[str] = Counter()
    named = {}
    for node in sorted(leaves, key=lambda node: node.id):
        name = node.name
        if counts[name] > 1 and isinstance(node.op, Constant):
            name = f"{node.scope}/{name}".lstrip("/")
            seen[name] += 1
            name += f"#{seen[name]}"
        named[name] = node
    return named


def find_sources(graph: Graph, keys: Any) -> dict[str, Ref]:
    """Float values by name, from names, or from the values that the graph was built with."""
    leaves = named_leaves(graph)
    names = {node.id: name for name, node in leaves.items()}
    found: dict[str, Ref] = {}
    is_one = isinstance(keys, str | Value) or not isinstance(keys, Iterable)
    for key in [keys] if is_one else keys:
        ref = _find(graph, leaves, key)
        node = graph.nodes[ref.node]
        name = names.get(node.id, node.name)
        if not graph.type_of(ref).dtype.is_float:
            raise InputError(f"{name!r} is {graph.type_of(ref)}, and only floats have gradients.")
        if name in found:
            raise InputError(f"The gradient for {name!r} is asked for twice.")
        found[name] = ref
    if not found:
        raise InputError("No input or weight is named to take the gradient for.")
    return found


def _find(graph: Graph, leaves: dict[str, Node], key: Any) -> Ref:
    if isinstance(key, Value):
        own = graph.nodes.get(key.node.id) if isinstance(key.call, StoredCall) else None
        if own and own.origin is key.call.origin:
            return key.ref
        for node in leaves.values():
            if node.op is key.op or (isinstance(key.op, Parameter) and node.name == key.name):
                return Ref(node.id)
        raise InputError(f"{key} is no input or constant of this graph.")
    if isinstance(key, str) and key in leaves:
        return Ref(leaves[key].id)
    if isinstance(key, str) and (alike := [n for n, node in leaves.items() if node.name == key]):
        raise InputError(f"{len(alike)} constants are named {key!r}. {suggest('', alike)}")
    return graph.ref(key)
