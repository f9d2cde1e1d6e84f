"""Composes a scene from the inside out: each open group is laid out, then placed as one box."""

from __future__ import annotations

from collections.abc import Set

from workbench.common.wording import duration, plural
from workbench.drawing.accents import Accent, Accents, seconds_of, with_faults
from workbench.drawing.boxes import HEADER, BoxMaker, frame_box, hang_label, resize_frame
from workbench.drawing.figures import Box, Scene
from workbench.drawing.groups import Hierarchy
from workbench.drawing.level import Level, Names, Piece
from workbench.drawing.outline import Item
from workbench.drawing.scopes import Child, Group, members_of
from workbench.drawing.wiring import wire

FRAME_PADDING = 14.0
MARGIN = 16.0


def compose(
    hierarchy: Hierarchy, opened: Set[str], accents: Accents | None = None, *, muted: bool = False
) -> Scene:
    """The picture with the groups and bodies named in `opened` open."""
    inner = _Composer(hierarchy, opened, accents or {}, muted).contents(hierarchy.root, 0).scene
    scene = Scene(inner.width + 2 * MARGIN, inner.height + 2 * MARGIN)
    scene.include(inner, MARGIN, MARGIN)
    return scene


class _Composer:
    def __init__(self, hierarchy: Hierarchy, opened: Set[str], accents: Accents, muted: bool):
        self.hierarchy, self.opened, self.items = hierarchy, opened, hierarchy.outline.items
        accents = with_faults(accents, hierarchy.outline)
        self.wiring = wire(hierarchy, opened)
        self.names = Names(hierarchy.key, self._title, self.wiring.carries_data)
        times = [seconds_of(accents, members_of(leaf)) for leaf in self.wiring.leaves if accents]
        self.maker = BoxMaker(hierarchy, accents, muted, max(times, default=0.0), sum(times))

    def contents(self, group: Group, depth: int) -> Piece:
        pieces = {child: self._piece(child, depth) for child in group.children}
        stretches, unseen = self.wiring.stretches[group], self.wiring.unseen[group]
        return Level(group.key, pieces, stretches, unseen, self.names).lay_out()

    def _piece(self, child: Child, depth: int) -> Piece:
        is_open = self.hierarchy.key(child) in self.opened
        if not isinstance(child, Group):
            item = self.items[child]
            if is_open and item.bodies:
                return self._labelled(child, self._bodies(item, depth))
            return self._labelled(child, Piece.of(self.maker.node(item)))
        if not is_open:
            return self._labelled(child, Piece.of(self.maker.group(child)))
        seconds = seconds_of(self.maker.accents, child.members) if self.maker.hottest else 0.0
        frame = frame_box(child.key, child.label, duration(seconds) if seconds else "", depth)
        return _framed(frame, self.contents(child, depth + 1))

    def _bodies(self, item: Item, depth: int) -> Piece:
        """A loop, branch or fused node as a frame around its bodies, side by side."""
        bodies = self.hierarchy.bodies(item.id)
        inner_depth = depth + min(len(bodies), 2)
        row = Scene()
        accents = self.maker.accents.get(item.id, Accent()).bodies
        for position, (label, body) in enumerate(bodies):
            composer = _Composer(body, self.opened, accents.get(position, {}), self.maker.muted)
            piece = composer.contents(body.root, inner_depth)
            if len(bodies) > 1:
                piece = _framed(frame_box(body.root.key, label, "", depth + 1, False), piece)
            x = row.width + FRAME_PADDING * bool(row.width)
            row.include(piece.scene, x, 0)
            row.width, row.height = x + piece.scene.width, max(row.height, piece.scene.height)
        frame = frame_box(self.hierarchy.key(item.id), item.op, self.maker.own_name(item), depth)
        piece = _framed(frame, Piece(row))
        for box in piece.scene.boxes:
            box.node = item.id  # ids inside a body mean nothing outside it
        return piece

    def _labelled(self, child: Child, piece: Piece) -> Piece:
        values = self.wiring.values.get(child, {})
        if not values and not isinstance(child, Group) and self.items[child].kind != "output":
            values = {(child, 0): None}
        shapes = list(dict.fromkeys(self.items[id].shape(index) for id, index in values))
        label = ", ".join(shapes)
        if len(values) > 1 and (len(shapes) != 2 or not all(shapes) or len(label) > 30):
            label = plural(len(values), "value")
            label += f" of {shapes[0]}" if len(shapes) == 1 and shapes[0] else ""
        if label:
            piece.label_width = hang_label(piece.scene.boxes[0], label)
        return piece

    def _title(self, child: Child) -> str:
        if isinstance(child, Group):
            return child.label
        item = self.items[child]
        return item.op if item.kind == "op" else item.name or item.op


def _framed(frame: Box, inner: Piece) -> Piece:
    """Put the frame around `inner`, with the edges that enter it clear of its heading."""
    first_entry = min(inner.entries.values(), default=frame.width)
    left = max(FRAME_PADDING, frame.width - first_entry + 2)
    top = 15.0 if inner.entries else HEADER + 4
    height = top + inner.scene.height + (0 if inner.exits else FRAME_PADDING)
    resize_frame(frame, max(frame.width, left + inner.scene.width + FRAME_PADDING), height)
    scene = Scene(frame.width, frame.height, [frame])
    starts = [edge for edge in inner.scene.edges if inner.entries and edge.points[0][1] == 0]
    scene.include(inner.scene, left, top)
    for edge in starts:
        edge.points.insert(0, (edge.points[0][0], 0.0))
    entries = {net: x + left for net, x in inner.entries.items()}
    exits = {net: x + left for net, x in inner.exits.items()}
    return Piece(scene, 0.0, entries, exits, None if inner.axis is None else inner.axis + left)
