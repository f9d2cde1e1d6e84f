"""What the passes that trade accuracy for size or speed have in common."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir import Graph, Node
from workbench.ir.finding import all_parts, no_such_node
from workbench.rewrite import Pass


class LossyPass(Pass):
    """Makes one step for each node, so that each node's error is measured by itself."""

    changes_values = True
    enters_bodies = False

    def __init__(self, keep: str | Iterable[str] = ()) -> None:
        self.keep = frozenset([keep] if isinstance(keep, str) else keep)

    def candidates(self, graph: Graph) -> list[Node]:
        """All nodes but those that `keep` names, or that came from one that it names."""
        kept: set[Node] = set()
        for name in sorted(self.keep):
            if not (parts := all_parts(graph.order, name)):
                raise no_such_node(name, graph.order, f"`keep` names {name!r}, which is no node.")
            kept.update(parts)
        return [node for node in graph.order if node not in kept]
