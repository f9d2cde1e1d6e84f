"""Indices over a journal and its origins, which `lineage` answers from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from workbench.ir import Graph, Node, Origin, Step


class Ancestors:
    """Finds, among some nodes, those that a node of a later graph was made from.

    It goes by the origins themselves, as a graph made from another numbers its nodes afresh.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_origin: dict[Origin, list[tuple[int, Node]]] = defaultdict(list)
        for position, node in enumerate(nodes):
            self._by_origin[node.origin].append((position, node))

    def of(self, node: Node) -> list[Node]:
        """In the order in which they were given."""
        origins = _ancestry_until([node.origin], self._by_origin)
        found = dict(entry for origin in origins for entry in self._by_origin.get(origin, ()))
        return [found[position] for position in sorted(found)]


class History:
    """A trace's journal, indexed."""

    def __init__(self, source: Graph, steps: Sequence[Step]) -> None:
        self.latest: dict[int, Node] = dict(source.nodes)
        self.sources = Ancestors(source.order)
        self.roots = {node.origin for node in source.nodes.values()}
        self.removed_at: dict[int, int] = {}
        self.steps_making: dict[Origin, list[Step]] = defaultdict(list)
        self.steps_touching: dict[int, list[Step]] = defaultdict(list)
        self.children: dict[Origin, list[Origin]] = defaultdict(list)
        for position, step in enumerate(steps):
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
        for origin in _ancestry_until(self.steps_making, self.roots) - self.roots:
            for parent in origin.parents:
                self.children[parent].append(origin)

    def relatives(self, origin: Origin) -> set[Origin]:
        """What this origin was made from and what was made from it, within the trace."""
        found, pending = {origin}, [origin]
        while pending:
            fresh = [child for child in self.children.get(pending.pop(), ()) if child not in found]
            found.update(fresh)
            pending += fresh
        return found | _ancestry_until([origin], self.roots)


def _ancestry_until(origins: Iterable[Origin], stops: Container[Origin]) -> set[Origin]:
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
