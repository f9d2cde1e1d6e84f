"""A graph as someone is looking at it: which groups are open, and what is marked."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.drawing.accents import Accents
from workbench.drawing.describe import outline_of
from workbench.drawing.figures import Scene
from workbench.drawing.groups import Hierarchy
from workbench.drawing.scene import compose
from workbench.ir import Graph
from workbench.ir.paths import Address

MOST_BOXES = 3000  # at once; more would be slow to lay out and to send
BOXES_FOR_FAULTS = 200


def hierarchy_of(graph: Graph) -> Hierarchy:
    """Found once for each graph, and shared by all its views."""
    return graph.derived(_hierarchy)


def _hierarchy(graph: Graph) -> Hierarchy:
    return Hierarchy(outline_of(graph))


class Picture:
    """With `muted`, only the nodes that `accents` marks are in colour."""

    def __init__(
        self, hierarchy: Hierarchy, accents: Accents | None = None, *, muted: bool = False
    ) -> None:
        self.hierarchy, self.accents, self.muted = hierarchy, accents or {}, muted
        self.opened = hierarchy.first_sight()
        items = hierarchy.outline.items.values()
        self.open_around((item.id for item in items if item.fault), BOXES_FOR_FAULTS)

    def scene(self) -> Scene:
        return compose(self.hierarchy, self.opened, self.accents, muted=self.muted)

    def open_around(self, nodes: Iterable[int | Address], most_boxes: int = MOST_BOXES) -> None:
        """Open the groups and bodies that hide these nodes, in order, while there is room."""
        groups = self.hierarchy.groups
        boxes = sum(len(groups[key].children) for key in self.opened if key in groups)
        for position, address in enumerate(map(_address, nodes)):
            covers = self.hierarchy.covers(address)
            closed = [key for key in covers if key not in self.opened]
            boxes += sum(covers[key] for key in closed)
            if position and closed and boxes > most_boxes:
                break
            self.opened.update(closed)

    def open_all(self) -> None:
        """Open every group, branch and loop, from the top, until there are too many boxes."""
        levels = self.hierarchy.levels()
        self.open_around((*level.prefix, id) for level in levels for id in level.order)

    def boxes_of(self, nodes: Iterable[int | Address]) -> list[str]:
        """The boxes that show these nodes: their own, or the closed ones that hide them."""
        keys = []
        for address in map(_address, nodes):
            level = self.hierarchy.level(address[:-1])
            for host in level.hosts(address[-1]):
                covers = self.hierarchy.covers((*level.prefix, host))
                keys.append(next((k for k in covers if k not in self.opened), level.key(host)))
        return list(dict.fromkeys(keys))


def _address(node: int | Address) -> Address:
    return node if isinstance(node, tuple) else (node,)
