"""A graph as someone is looking at it: which groups are open, and what is marked."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from workbench.drawing.accents import Accents
from workbench.drawing.describe import outline_of
from workbench.drawing.figures import Scene
from workbench.drawing.groups import Hierarchy
from workbench.drawing.scene import compose
from workbench.ir import Graph

MOST_BOXES = 3000  # at once; more would be slow to lay out and to send

_hierarchies: WeakKeyDictionary[Graph, Hierarchy] = WeakKeyDictionary()


def hierarchy_of(graph: Graph) -> Hierarchy:
    """Found once for each graph, and shared by all its views."""
    if graph not in _hierarchies:
        _hierarchies[graph] = Hierarchy(outline_of(graph))
    return _hierarchies[graph]


class Picture:
    """With `muted`, only the nodes that `accents` marks are in colour."""

    def __init__(
        self, hierarchy: Hierarchy, accents: Accents | None = None, *, muted: bool = False
    ) -> None:
        self.hierarchy, self.accents, self.muted = hierarchy, accents or {}, muted
        self.opened = hierarchy.first_sight()

    def scene(self) -> Scene:
        return compose(self.hierarchy, self.opened, self.accents, muted=self.muted)

    def open_around(self, ids: Iterable[int], most_boxes: int = MOST_BOXES) -> None:
        """Open the groups that hide these nodes, in order, while there is room."""
        groups = self.hierarchy.groups
        boxes = sum(len(groups[key].children) for key in self.opened if key in groups)
        for position, id in enumerate(ids):
            closed = [key for key in self.hierarchy.keys_around(id) if key not in self.opened]
            boxes += sum(len(groups[key].children) for key in closed)
            if position and closed and boxes > most_boxes:
                break
            self.opened.update(closed)

    def open_all(self) -> None:
        """Open every group, from the top, until there are too many boxes."""
        self.open_around(self.hierarchy.order)

    def boxes_of(self, ids: Iterable[int]) -> list[str]:
        """The boxes that show these nodes: their own, or the closed groups that hide them."""
        hierarchy = self.hierarchy
        keys = []
        for host in (host for id in ids for host in hierarchy.hosts(id)):
            closed = [key for key in hierarchy.keys_around(host) if key not in self.opened]
            keys.append(closed[-1] if closed else hierarchy.key(host))
        return list(dict.fromkeys(keys))
