"""What the passes that trade accuracy for size or speed have in common."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir import Graph, InputError, Node, suggest
from workbench.rewrite import Pass


class LossyPass(Pass):
    """Makes one step for each node, so that each node's error is measured by itself."""

    changes_values = True
    enters_bodies = False

    def __init__(self, keep: str | Iterable[str] = ()) -> None:
        self.keep = frozenset([keep] if isinstance(keep, str) else keep)

    def candidates(self, graph: Graph) -> list[Node]:
        """All nodes but those that `keep` names, or that came from one that it names."""
        if not self.keep:
            return list(graph.order)
        names = {node: {node.name, *node.origins} for node in graph.order}
        known = set().union(*names.values())
        for name in sorted(self.keep - known):
            raise InputError(f"`keep` names {name!r}, which is no node. {suggest(name, known)}")
        return [node for node in graph.order if self.keep.isdisjoint(names[node])]
