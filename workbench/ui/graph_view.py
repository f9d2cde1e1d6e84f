"""The graph as a picture that can be searched, opened up and pointed at."""

from __future__ import annotations

from typing import Any

import traitlets

from workbench.common.collector import collector_paused
from workbench.drawing.describe import shape_text
from workbench.drawing.export import still_of
from workbench.drawing.heat import graph_accents
from workbench.drawing.picture import Picture, hierarchy_of
from workbench.drawing.svg import to_svg
from workbench.drawing.theme import family_of, palette
from workbench.ir import Graph, InputError, Node, suggest
from workbench.ui.node_view import NodeView, Pick
from workbench.ui.places import carry_over
from workbench.ui.search import SearchIndex

LISTED_HITS = 50
BOXES_FOR_SELECTION = 400  # groups open for a selection until about this many boxes show


class GraphView(NodeView):
    """Given a profile, it colours nodes by time. `query` is the text in the search field."""

    script = "graph_view.js"
    styles = ("graph_view.css",)
    versioned = frozenset({"pick", "toggle", "hit"})

    query = traitlets.Unicode().tag(sync=True)
    show_heat = traitlets.Bool(True, help="Colour by time, if there is a profile.").tag(sync=True)
    scene = traitlets.Dict().tag(sync=True)
    highlight = traitlets.Dict().tag(sync=True)
    hit_list = traitlets.Dict().tag(sync=True)
    hit_boxes = traitlets.List[str]().tag(sync=True)

    _picture: Picture
    _drawn: Graph  # the graph of `_picture`
    _picked_key = ""  # the user's own click, which needs no revealing
    _current_hit: int | None = None

    @property
    def groups(self) -> list[str]:
        """The key of every group, such as "/encoder/layer.0"."""
        levels = self._picture.hierarchy.levels()
        return [key for level in levels for key, group in level.groups.items() if group.parent]

    @property
    def opened(self) -> set[str]:
        """The keys of the open groups. Those around one that is set here open too."""
        return set(self._picture.opened)

    @opened.setter
    def opened(self, keys: set[str]) -> None:
        hierarchy, opened = self._picture.hierarchy, set(keys)
        for key in keys:
            if (found := hierarchy.locate(key)) is None:
                raise InputError(f"The graph has no group {key!r}. {suggest(key, self.groups)}")
            opened.update(hierarchy.covers_of(*found))
        self._picture.opened = opened
        self._draw()

    @property
    def hits(self) -> list[Node]:
        """The nodes that match `query`, at any depth."""
        return [hit.node for hit in self._hits]

    def still(self) -> bytes:
        return still_of(self._picture.scene())

    def on_pick(self, key: str, node: int | None) -> None:
        self._picked_key = key
        with self.hold_sync():
            self.highlight = {**self.highlight, "keys": [key] if key else []}
            self._pick(Pick(self.graph, key), node)

    def on_toggle(self, key: str) -> None:
        self._picture.opened ^= {key}
        self._draw()

    def on_open_all(self) -> None:
        self._picture.open_all()
        self._draw(restart=self.selected is None)

    def on_overview(self) -> None:
        self._picture.opened = self._picture.hierarchy.first_sight()
        self._draw(restart=True)

    def on_export(self) -> None:
        self.download("graph.svg", to_svg(self._picture.scene(), palette(self.dark)))

    def on_hit(self, index: int, query: str | None = None) -> None:
        """`query` is the one whose hits the user saw, which may be behind what was typed."""
        self.query = self.query if query is None else query
        self._current_hit = index
        with self.hold_sync():
            self._list_hits()
            self._go_to(self._hits[index])

    def on_next_hit(self, by: int, query: str) -> None:
        self.query = query  # the user may not have paused for it to be sent
        if self._hits:
            current = -max(by, 0) if self._current_hit is None else self._current_hit
            self.on_hit((current + by) % len(self._hits))

    @collector_paused()
    def _load(self, graph_changed: bool) -> None:
        renamed: dict[str, str] = {}
        if graph_changed:
            earlier = getattr(self, "_picture", None)
            self._picture = Picture(hierarchy_of(self.graph))
            if earlier is not None:
                trace = self.subject.trace
                self._picture.opened, renamed = carry_over(
                    self._drawn, self.graph, trace, earlier.opened
                )
            self._picked_key, self._drawn = "", self.graph
            self._index: SearchIndex | None = None
            self._search()
        self._paint_heat()
        if graph_changed and self.selection is not None:
            self._open_selection()
        self._draw(renamed=renamed)
        if graph_changed and self.selection is not None:
            self._follow_selection()

    @traitlets.observe("show_heat")
    def _on_show_heat(self, _: Any) -> None:
        self._paint_heat()
        self._draw()

    def _paint_heat(self) -> None:
        profile = self.subject.profile
        self._picture.accents = (
            graph_accents(profile, self.graph) if profile and self.show_heat else {}
        )

    @collector_paused()
    def _draw(self, restart: bool = False, renamed: dict[str, str] | None = None) -> None:
        is_profiled = self.subject.profile is not None
        extras = {"profiled": is_profiled, "restart": restart, "renamed": renamed or {}}
        with self.hold_sync():
            self.scene = self._picture.scene().to_json() | extras
            self.highlight = {**self.highlight, "keys": self._selected_boxes()}
            self._mark_hits()

    def _mark_hits(self) -> None:
        self.hit_boxes = self._picture.boxes_of(hit.address for hit in self._hits)

    def _selected_boxes(self) -> list[str]:
        if self._picked_key and any(box["key"] == self._picked_key for box in self.scene["boxes"]):
            return [self._picked_key]
        return self._picture.boxes_of(path.address for path in self.paths)

    def _open_selection(self) -> None:
        self._picture.open_around((path.address for path in self.paths), BOXES_FOR_SELECTION)

    def _follow_selection(self) -> None:
        self._picked_key = ""
        opened = self.opened
        self._open_selection()
        with self.hold_sync():
            if self.opened != opened:
                self._draw()
            reveals = self.highlight.get("reveals", 0) + 1
            self.highlight = {"keys": self._selected_boxes(), "reveals": reveals}

    @traitlets.observe("query")
    @collector_paused()
    def _search(self, _: Any = None) -> None:
        if self.query and self._index is None:
            self._index = SearchIndex(self.graph)
        self._hits = self._index.find(self.query) if self._index else []
        self._current_hit = None
        self._list_hits()
        self._mark_hits()

    def _list_hits(self) -> None:
        first = (self._current_hit or 0) // LISTED_HITS * LISTED_HITS
        rows = [
            {
                "op": node.op.label,
                "family": family_of(node.op),
                "name": node.name[-200:],
                "shape": shape_text(node.type) if node.types else "",
                "inside": owner.node.op.label if owner else "",
            }
            for node, _, owner, _ in self._hits[first : first + LISTED_HITS]
        ]
        listing = {"total": len(self._hits), "current": self._current_hit, "first": first}
        self.hit_list = listing | {"rows": rows, "query": self.query} if self.query.strip() else {}
