"""Two graphs side by side, with what was removed, added and changed marked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.analysis import Diff
from workbench.common.wording import printable
from workbench.drawing.accents import Accent
from workbench.drawing.describe import outline_of_nodes
from workbench.drawing.figures import Box, Rect, Scene, Text
from workbench.drawing.groups import Hierarchy
from workbench.drawing.picture import Picture, hierarchy_of
from workbench.drawing.text import text_width
from workbench.ir import Constant, Graph, Node, postorder
from workbench.ir.paths import Address, control_bodies

MOST_NEIGHBOURS = 6  # unchanged users shown for each changed node
PANEL_HEADING = 30.0
# Groups open for a change until about this many boxes show: a few screens, quick to lay out.
BOXES_FOR_CHANGE = 60


@dataclass(frozen=True)
class Side:
    """`marks` maps node ids to "added", "removed" or "changed".

    `bodies` has the bodies that hold marks themselves, by their owner's id and their position.
    """

    graph: Graph
    marks: Mapping[int, str]
    bodies: Mapping[int, Mapping[int, Side]] = field(default_factory=dict)

    @property
    def accents(self) -> dict[int, Accent]:
        accents = {id: Accent(mark) for id, mark in self.marks.items()}
        for id, bodies in self.bodies.items():
            inner = {position: side.accents for position, side in bodies.items()}
            accents[id] = Accent(self.marks[id], bodies=inner)
        return accents

    def innermost(self, nodes: Iterable[int | Address]) -> Iterator[int | Address]:
        """These nodes, but in place of one that changed within its bodies, what changed there."""
        for node in nodes:
            if isinstance(node, tuple) or not self.bodies.get(node):
                yield node
                continue
            for position, side in self.bodies[node].items():
                for inner in side.innermost(side.marks):
                    yield (node, position, *(inner if isinstance(inner, tuple) else (inner,)))

    def whole(self) -> Picture:
        return Picture(hierarchy_of(self.graph), self.accents, muted=True)

    def around(self, ids: set[int]) -> Picture:
        """Only these nodes, and the constants that they read."""
        nodes = self.graph.nodes
        shown = {id for id in ids if id in nodes}
        shown -= {id for id in shown - set(self.marks) if isinstance(nodes[id].op, Constant)}
        sources = {ref.node for id in shown for ref in nodes[id].inputs}
        shown |= {id for id in sources if isinstance(nodes[id].op, Constant)}
        order = postorder(sorted(shown), lambda id: _among(nodes[id], shown))
        outline = outline_of_nodes(nodes[id] for id in order)
        picture = Picture(Hierarchy(outline, flat=True), self.accents, muted=True)
        picture.open_around(self.innermost(shown & self.bodies.keys()), BOXES_FOR_CHANGE)
        return picture

    def neighbourhood(self, ids: set[int]) -> set[int]:
        """These nodes with their producers and a few of their users."""
        nodes = [self.graph.nodes[id] for id in ids if id in self.graph.nodes]
        producers = (ref.node for node in nodes for ref in node.edges)
        users = (user.id for n in nodes for user in self.graph.dependents(n)[:MOST_NEIGHBOURS])
        return {*(node.id for node in nodes), *producers, *users}


# By the ids of a node before and after, then by the position of a body.
_BodySides = dict[tuple[int, int], dict[int, tuple[Side, Side]]]


def _among(node: Node, ids: set[int]) -> list[int]:
    return [ref.node for ref in node.edges if ref.node in ids]


def sides_of_rewrite(before: Graph, after: Graph) -> tuple[Side, Side]:
    """For two graphs of one trace, where a node keeps its id.

    A node that only reads its input from a new place is not marked: the new place is.
    """
    old = {id: "removed" for id in before.nodes if id not in after.nodes}
    new = {id: "added" for id in after.nodes if id not in before.nodes}
    inner: _BodySides = {}
    for id, was in before.nodes.items():
        now = after.nodes.get(id, was)
        if now is not was and _differs(was, now, old, new):
            old[id] = new[id] = "changed"
            pairs = enumerate(zip(control_bodies(was), control_bodies(now), strict=False))
            inner[id, id] = {i: sides_of_rewrite(a, b) for i, (a, b) in pairs if a is not b}
    if not old and not new:  # then a new name or origin was the whole change
        old = new = {
            id: "changed" for id, was in before.nodes.items() if after.nodes[id] is not was
        }
    return _sides(Side(before, old), Side(after, new), inner)


def _sides(before: Side, after: Side, inner: _BodySides) -> tuple[Side, Side]:
    def with_bodies(side: Side, which: int) -> Side:
        bodies = {
            ids[which]: {position: sides[which] for position, sides in pairs.items()}
            for ids, pairs in inner.items()
            if any(sides[which].marks for sides in pairs.values())
        }
        return replace(side, bodies=bodies)

    return with_bodies(before, 0), with_bodies(after, 1)


def _differs(was: Node, now: Node, old: Mapping[int, str], new: Mapping[int, str]) -> bool:
    if (was.op, was.types, was.after) != (now.op, now.types, now.after):
        return True
    return len(was.inputs) != len(now.inputs) or any(
        a != b and old.get(a.node) != "removed" and new.get(b.node) != "added"
        for a, b in zip(was.inputs, now.inputs, strict=True)
    )


def sides_of_diff(diff: Diff) -> tuple[Side, Side]:
    old = {node.id: "removed" for node in diff.removed}
    new = {node.id: "added" for node in diff.added}
    inner: _BodySides = {}
    for was, now in diff.changed:
        old[was.id] = new[now.id] = "changed"
        inner[was.id, now.id] = {i: sides_of_diff(body) for i, body in diff.bodies(was).items()}
    return _sides(Side(diff.before, old), Side(diff.after, new), inner)


def groups_with_changes(before: Side, after: Side) -> set[str]:
    """Of the groups that would be open at first sight, those that hold a difference."""
    opened: set[str] = set()
    marked: set[str] = set()
    for side in (before, after):
        hierarchy = hierarchy_of(side.graph)
        opened |= hierarchy.first_sight()
        marked.update(key for id in side.marks for key in hierarchy.keys_around(id))
    return opened & marked if before.marks or after.marks else opened


def close_up(before: Side, after: Side) -> tuple[Picture, Picture]:
    """The marked nodes of one trace with their neighbours, the same neighbours on both sides."""
    ids = before.neighbourhood(set(before.marks)) | after.neighbourhood(set(after.marks))
    return before.around(ids), after.around(ids)


def beside(panels: Mapping[str, Scene], tops: Sequence[float] = ()) -> Scene:
    """Scenes in a row, each under its title, and if `tops` are given, from that height on."""
    row = Scene()
    for (title, scene), top in zip(panels.items(), tops or [0.0] * len(panels), strict=True):
        title = printable(title)
        text = Text(16, 23, text_width(title, 13, True), title, 13, True, "muted")
        width = max(scene.width, text.width + 32) + 24
        heading = Box(title, "node", title, width, PANEL_HEADING, "paper", x=row.width)
        heading.rects, heading.texts = [Rect(0, 0, width, PANEL_HEADING, 0, "paper")], [text]
        row.include(scene, row.width, PANEL_HEADING - top)
        row.boxes.append(heading)  # last, to cover what lies above `top`
        row.width += width
        row.height = max(row.height, scene.height - top + PANEL_HEADING)
    return row
