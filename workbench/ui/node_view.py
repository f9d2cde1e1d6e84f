"""The base of the views that show one graph: the graph view, the tree and the inspector."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import traitlets

from workbench.ir import Graph, InputError, Node, NodePath
from workbench.ir.finding import NodeKey, find_path
from workbench.rewrite import Trace
from workbench.rewrite.lineage import Selection, counterpart_paths, selection_of
from workbench.runtime import Executable, Profile
from workbench.runtime.inputs import usual_extents
from workbench.ui.view import View, configure


class Subject(NamedTuple):
    """All that is known of a model, as far as it has been taken."""

    source: Graph
    trace: Trace | None = None
    executable: Executable | None = None
    profile: Profile | None = None

    @staticmethod
    def of(item: Any) -> Subject:
        if isinstance(item, Subject):
            return item
        if isinstance(item, Profile):
            return Subject.of(item.executable)._replace(profile=item)
        if isinstance(item, Executable):
            return Subject.of(item.trace)._replace(executable=item)
        if isinstance(item, Trace):
            return Subject(item.source, item)
        if isinstance(item, Graph):
            return Subject(item)
        raise InputError(
            f"Expected a graph, a trace, an executable or a profile; got {type(item).__name__}."
        )

    @property
    def extents(self) -> dict[str, int]:
        """The symbolic dims of the profiled run, or else the usual ones."""
        return usual_extents(self.source) | (self.profile.extents if self.profile else {})

    @property
    def final(self) -> Graph:
        return self.trace.graph if self.trace else self.source


class Pick(NamedTuple):
    """The box that the user pointed at. It may be a group, or a node inside a body."""

    graph: Graph
    key: str

    @property
    def path(self) -> NodePath | None:
        """None unless the box is a node's."""
        if not re.fullmatch(r"n\d+(:\d+:n\d+)*", self.key):
            return None
        return NodePath.at(self.graph, tuple(map(int, re.findall(r"\d+", self.key))))


class Selecting(traitlets.HasTraits):
    """`selection` is a node's id, or the `NodePath` of a node in a body.

    `selected` follows it with an id, which for a node in a body is that of the outermost loop or
    branch around it. Link two widgets by one of these traits, never by both.
    """

    selected = traitlets.Int(None, allow_none=True, help="The selected node's id.")
    selection = traitlets.Any(None)

    def select_path(self, path: NodePath) -> None:
        self.selection = selection_of(path)

    @traitlets.observe("selected")
    def _on_selected(self, _: Any) -> None:
        if _outer_id(self.selection) != self.selected:
            self.selection = self.selected

    @traitlets.observe("selection")
    def _on_selection(self, _: Any) -> None:
        self.selected = _outer_id(self.selection)
        self._after_selecting()

    def _after_selecting(self) -> None:
        """Called once both traits are in step."""


def _outer_id(selection: Selection) -> int | None:
    return selection.outermost.node.id if isinstance(selection, NodePath) else selection


class PickingView(View, Selecting):
    """Tells a selection made here, which is in sight already, from one made elsewhere."""

    picked = traitlets.Any(None, help="The last Pick made in this view.")

    _is_picking = False

    def _pick(self, pick: Pick, node: int | None) -> None:
        """`node` is what to select if the box is not a node's own."""
        self._is_picking = True
        try:
            self.selection = selection_of(path) if (path := pick.path) else node
        finally:
            self._is_picking = False
        self.picked = None  # so that the same pick twice is heard twice
        self.picked = pick

    def _go_to(self, path: NodePath) -> None:
        """Select a node, and bring it into view even if it was selected already."""
        if self.selection == selection_of(path):
            self._follow_selection()
        self.select_path(path)

    def _after_selecting(self) -> None:
        if not self._is_picking:
            self._follow_selection()

    def _follow_selection(self) -> None:
        raise NotImplementedError


class NodeView(PickingView):
    """Shows `graph`, which is the last graph of `item` unless another of its trace is given."""

    extents = traitlets.Dict(help="The values of symbolic dims, for counting FLOPs.")

    def __init__(self, item: Any, graph: Graph | None = None, **traits: Any) -> None:
        self.subject = Subject.of(item)
        self.graph = graph or self.subject.final
        super().__init__()
        self._load(graph_changed=True)
        configure(self, traits)

    def show(self, item: Any, graph: Graph | None = None) -> None:
        """Turn to something else, such as the same model once it has been profiled."""
        subject, shown = Subject.of(item), self.graph
        self.subject, self.graph = subject, graph or subject.final
        with self.hold_sync():
            self.version += self.graph is not shown
            self._load(graph_changed=self.graph is not shown)

    def select(self, node: NodeKey) -> None:
        """Select what `graph.node` finds; of several with that op or attribute, the first."""
        self._go_to(find_path([self.graph], node, first=True))

    @property
    def paths(self) -> list[NodePath]:
        """The nodes of this view's graph, at any depth, that stand for the selection."""
        return counterpart_paths(self.graph, self.subject.trace, self.selection)

    @property
    def nodes(self) -> list[Node]:
        return [path.node for path in self.paths]

    def _load(self, graph_changed: bool) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {self.graph!r}"
