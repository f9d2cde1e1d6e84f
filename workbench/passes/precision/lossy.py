"""What the passes that trade accuracy for size or speed have in common."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir import Graph, InputError, Node
from workbench.ir.finding import all_parts, known_names, no_such_node
from workbench.rewrite import Pass


class LossyPass(Pass):
    """Makes one step for each node, so that each node's error is measured by itself."""

    changes_values = True
    enters_bodies = False

    def __init__(self, keep: str | Iterable[str] = ()) -> None:
        self.keep = frozenset([keep] if isinstance(keep, str) else keep)

    def kept(self, graph: Graph) -> set[int]:
        """The ids of the nodes that this pass leaves as they are."""
        return named_nodes(graph, self.keep)


def named_nodes(graph: Graph, keep: str | Iterable[str]) -> set[int]:
    """The ids of the nodes that `keep` names, that lie in a scope that it names, or that make or
    read a tensor that it names."""
    if not isinstance(keep, Iterable):
        raise InputError(
            f"`keep` is a list of nodes, tensors or scopes, by name; got {keep!r:.60}."
        )
    found: set[int] = set()
    for name in sorted([keep] if isinstance(keep, str) else keep, key=str):
        if not (parts := [*all_parts(graph.order, name), *_in_scope(graph, name)]):
            complaint = f"`keep` names {name!r}, which is no node, tensor or scope."
            raise no_such_node(name, graph.order, complaint)
        found.update(node.id for node in parts)
        for node in (node for node in parts if node.name != name):
            tensors = zip(node.outputs, node.tensor_names, strict=True)
            found.update(u.id for ref, names in tensors if name in names for u in graph.users(ref))
    return found


def _in_scope(graph: Graph, name: object) -> list[Node]:
    """Any run of whole parts will do: "layer.0/attention" is in "encoder/layer.0/attention/q"."""
    if not isinstance(name, str) or not name.strip("/"):
        return []

    def scopes(node: Node) -> Iterable[str]:
        # A fused node has one scope, but the names of its sources may still tell theirs.
        return (each if "/" in each else f"{node.scope}/{each}" for each in known_names(node))

    path = f"/{name.strip('/')}/"
    return [
        node
        for node in graph.order
        if any(path in f"/{scope}/" for scope in (node.scope, *scopes(node)))
    ]
