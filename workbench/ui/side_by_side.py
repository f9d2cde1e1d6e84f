"""The base of the views that compare two graphs: the pass stepper and the diff."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import traitlets

from workbench.drawing.comparison import BOXES_FOR_CHANGE, Side, beside
from workbench.drawing.export import still_of, top_for_still
from workbench.drawing.picture import Picture
from workbench.ir import Graph, NodePath, Op, Terminal
from workbench.ir.paths import Address
from workbench.rewrite.lineage import counterpart_paths
from workbench.ui.node_view import Pick, PickingView

Focus = tuple[Sequence[int | Address], Sequence[int | Address]]
"""The nodes to bring into view, before and after."""


class SideBySide(PickingView):
    """`before` and `after` are the two graphs, each with its `marks`."""

    styles: ClassVar[tuple[str, ...]] = ("side_by_side.css",)

    caption = traitlets.Dict().tag(sync=True)
    panels = traitlets.List[dict[str, Any]]().tag(sync=True)
    highlights = traitlets.List[list[str]]().tag(sync=True)

    before: Side
    after: Side

    def __init__(self) -> None:
        self._pictures: tuple[Picture, ...] = ()
        self._opened: set[str] | None = None  # by the user, on both sides and for every step
        super().__init__()

    def still(self) -> bytes:
        before, after = scenes = [picture.scene() for picture in self._pictures]
        foci = (panel["scene"]["focus"] for panel in self.panels)
        tops = list(map(top_for_still, scenes, foci))
        panels = {"Before": before, f"After: {self.caption['title']}"[:60]: after}
        return still_of(beside(panels, tops))

    def on_pick(self, side: int, key: str, node: int | None) -> None:
        self._pick(Pick((self.before, self.after)[side].graph, key), node)
        keys = self._selected_boxes(side)
        keys[side] = [key] if key else []
        self.highlights = keys

    def on_toggle(self, key: str) -> None:
        self._opened = (self._pictures[0].opened | self._pictures[1].opened) ^ {key}
        for picture in self._pictures:
            picture.opened = self._opened
        self._draw()

    def _show_whole(self, focus: Focus = ((), ()), *, opening: bool = True) -> None:
        """Both graphs in full, framed around `focus`, or else as the user left them."""
        self._pictures = self.before.whole(), self.after.whole()
        if self._opened is None:
            self._opened = self._pictures[0].opened | self._pictures[1].opened
        opened = set(self._opened)
        for side, picture, ids in zip(
            (self.before, self.after), self._pictures, focus, strict=True
        ):
            picture.opened = opened
            picture.open_around(side.innermost(ids) if opening else (), BOXES_FOR_CHANGE)
        self._draw(focus)

    def _draw(self, focus: Focus = ((), ())) -> None:
        sides = zip(("Before", "After"), (self.before, self.after), self._pictures, strict=True)
        panels = []
        for index, (title, side, picture) in enumerate(sides):
            boxes = picture.boxes_of(side.innermost(focus[index]))
            scene = picture.scene().to_json() | {"focus": boxes}
            counts = Counter(side.marks.values())
            ops = side.graph.derived(_op_count)
            panels.append({"title": title, "ops": ops, "marks": counts, "scene": scene})
        with self.hold_sync():
            self.panels = panels
            self._follow_selection()

    def _follow_selection(self) -> None:
        self.highlights = self._selected_boxes(0)

    def _selected_boxes(self, side: int) -> list[list[str]]:
        if isinstance(self.selection, NodePath):
            places = self._selected_addresses(self.selection)
        else:
            places = [[(id,) for id in ids] for ids in self._selected_nodes(side)]
        return [
            picture.boxes_of(each for each in found if each[0] in picture.hierarchy.outline.items)
            for picture, found in zip(self._pictures, places, strict=True)
        ]

    def _selected_addresses(self, inner: NodePath) -> list[list[Address]]:
        """What stands in each graph for a selected node of a body."""
        graphs = self.before.graph, self.after.graph
        return [[path.address for path in counterpart_paths(each, None, inner)] for each in graphs]

    def _selected_nodes(self, side: int) -> tuple[list[int], list[int]]:
        """What stands for the selection in each graph, given the side that it was made on."""
        raise NotImplementedError


def _op_count(graph: Graph) -> int:
    """With those in loops and branches. It is asked at each step, so it goes by classes of op."""
    ops = [node.op for node in graph.nodes.values()]
    kinds: Counter[type[Op]] = Counter(map(type, ops))
    count = sum(n for kind, n in kinds.items() if not issubclass(kind, Terminal))
    if holders := {kind for kind in kinds if kind.bodies is not Op.bodies}:
        owners = (op for op in ops if type(op) in holders and not op.inlines_body)
        count += sum(body.derived(_op_count) for op in owners for body in op.bodies.values())
    return count
