"""Lays out the children of one frame, cutting edges that are too long into pairs of stubs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from workbench.common.wording import plural
from workbench.drawing.boxes import stub_box
from workbench.drawing.figures import Box, Edge, Scene
from workbench.drawing.layout.arrange import arrange
from workbench.drawing.layout.model import Link, Vertex
from workbench.drawing.layout.ranks import assign_ranks
from workbench.drawing.scopes import Child, members_of
from workbench.drawing.wiring import End, Stretch

LONGEST_EDGE = 24  # rows
LONGEST_SHARED_EDGE = 3  # rows, for a value with many distant users
MOST_STUBS = 3  # above one box; more are merged


@dataclass
class Piece:
    """A finished child. An open group says where each net crosses its top and bottom."""

    scene: Scene
    label_width: float = 0.0
    entries: dict[Child, float] = field(default_factory=dict)
    exits: dict[Child, float] = field(default_factory=dict)
    axis: float | None = None  # where its main path leaves, if not at the centre

    @staticmethod
    def of(box: Box, label_width: float = 0.0) -> Piece:
        return Piece(Scene(box.width, box.height, [box]), label_width)

    def vertex(self, weight: float) -> Vertex:
        axis = 0.0 if self.axis is None else self.axis - self.scene.width / 2
        return Vertex(self.scene.width, self.scene.height, self.label_width, axis, weight)


@dataclass
class Names:
    """What the level needs to know of the closed boxes at the far ends of its edges."""

    key: Callable[[Child], str]
    title: Callable[[Child], str]
    carries_data: set[tuple[Child, Child]]


class Level:
    def __init__(
        self,
        key: str,
        pieces: dict[Child, Piece],
        stretches: dict[Stretch, list[Child]],
        unseen: list[Stretch],
        names: Names,
    ) -> None:
        self._key, self._pieces, self._names = key, pieces, names
        self._vertices = {
            child: piece.vertex(len(members_of(child))) for child, piece in pieces.items()
        }
        self._stubs: list[tuple[Vertex, Box]] = []
        self._entries: dict[Child, Vertex] = defaultdict(Vertex)
        self._exits: dict[Child, Vertex] = defaultdict(Vertex)
        self._links: list[tuple[Link, Edge]] = []
        self._rank([*stretches, *unseen])
        self._connect(stretches)

    def lay_out(self) -> Piece:
        placed = [*self._vertices.values(), *(vertex for vertex, _ in self._stubs)]
        ranks = [vertex.rank for vertex in placed]
        for port in self._entries.values():
            port.rank = min(ranks) - 1
        for port in self._exits.values():
            port.rank = max(ranks) + 1
        ports = [*self._entries.values(), *self._exits.values()]
        scene = Scene(*arrange(placed + ports, list(dict(self._links))))
        for child, vertex in self._vertices.items():
            scene.include(self._pieces[child].scene, vertex.x - vertex.left, vertex.y)
        for vertex, box in self._stubs:
            box.x, box.y = vertex.x - vertex.left, vertex.y
            scene.boxes.append(box)
        for link, edge in self._links:
            edge.points = link.points
            scene.edges.append(edge)
        entries = {net: port.x for net, port in self._entries.items()}
        exits = {net: port.x for net, port in self._exits.items()}
        leaving = [link for link, _ in self._links if link.target in self._exits.values()]
        last = max(leaving, key=lambda link: link.points[0][1], default=None)
        axis = last.target.x if last else next(iter(entries.values()), None)
        return Piece(scene, 0.0, entries, exits, axis)

    def _rank(self, stretches: list[Stretch]) -> None:
        index: dict[Child | End, int] = {child: i for i, child in enumerate(self._vertices)}
        edges = [(index[a], index[b]) for a, b, _ in stretches if a in index and b in index]
        ranks = assign_ranks(len(index), edges)
        for vertex, rank in zip(self._vertices.values(), ranks, strict=True):
            vertex.rank = rank
        self._last_rank = max(ranks, default=0)

    def _row(self, end: Child | End, otherwise: int) -> int:
        return otherwise if isinstance(end, End) else self._vertices[end].rank

    def _connect(self, stretches: dict[Stretch, list[Child]]) -> None:
        spans = {
            s: self._row(s.target, self._last_rank + 1) - self._row(s.source, -1)
            for s in stretches
            if End.STUB not in s
        }
        too_long = Counter(s.net for s, span in spans.items() if span > LONGEST_EDGE)
        sends: dict[tuple[Child | End, Child], list[Child]] = defaultdict(list)
        receives: dict[Child | End, dict[Child, list[Child]]] = defaultdict(dict)
        for stretch, leaves in stretches.items():
            source, target, net = stretch
            longest = LONGEST_SHARED_EDGE if too_long[net] > 2 else LONGEST_EDGE
            if 0 < spans.get(stretch, 0) <= longest:
                self._link(self._start(source, net), self._stop(target, net), net, leaves)
                continue
            if source is not End.STUB:
                sends[source, net] += leaves
            if target is not End.STUB:
                receives[target].setdefault(net, []).extend(leaves)
        for (source, net), leaves in sends.items():
            where = (
                self._names.title(leaves[0]) if len(leaves) == 1 else plural(len(leaves), "user")
            )
            stub = self._stub(f"to {where}", leaves, self._row(source, -1) + 1)
            self._link(self._start(source, net), (stub, 0.0), net, leaves)
        for target, nets in receives.items():
            self._receive(target, nets)

    def _receive(self, target: Child | End, nets: dict[Child, list[Child]]) -> None:
        row = self._row(target, self._last_rank + 1) - 1
        shared = None
        if len(nets) > MOST_STUBS:
            shared = self._stub(f"from {len(nets)} places", list(nets), row)
        for net, leaves in nets.items():
            stub = shared or self._stub(f"from {self._names.title(net)}", [net], row)
            stop = self._stop(target, net)
            if shared and stop[1] is None and net != next(iter(nets)):
                link, edge = self._links[-1]  # they all arrive along one line
                self._links.append((link, replace(edge, source=self._names.key(net))))
            else:
                self._link((stub, 0.0), stop, net, leaves)

    def _stub(self, label: str, far_ends: list[Child], rank: int) -> Vertex:
        jumps = list(dict.fromkeys(map(self._names.key, far_ends)))
        key = f"{self._key}:stub{len(self._stubs)}"
        box = stub_box(key, label, f"{label[:300]}: click to go there", jumps)
        self._stubs.append((Vertex(box.width, box.height, rank=rank), box))
        return self._stubs[-1][0]

    def _start(self, end: Child | End, net: Child) -> tuple[Vertex, float]:
        if isinstance(end, End):
            return self._entries[net], 0.0
        vertex = self._vertices[end]
        return vertex, self._pieces[end].exits.get(net, vertex.left) - vertex.left

    def _stop(self, end: Child | End, net: Child) -> tuple[Vertex, float | None]:
        if isinstance(end, End):
            return self._exits[net], 0.0
        vertex, entry = self._vertices[end], self._pieces[end].entries.get(net)
        return vertex, None if entry is None else entry - vertex.left

    def _link(
        self,
        start: tuple[Vertex, float],
        stop: tuple[Vertex, float | None],
        net: Child,
        leaves: list[Child],
    ) -> None:
        names = self._names
        dashed = all((net, leaf) not in names.carries_data for leaf in leaves)
        edge = Edge(names.key(net), list(map(names.key, leaves)), [], stop[1] is None, dashed)
        self._links.append((Link(start[0], stop[0], start[1], stop[1]), edge))
