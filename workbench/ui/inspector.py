"""The panel that tells all that is known of the selected node."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any, cast
from weakref import WeakSet

import traitlets

from workbench import analysis
from workbench.drawing.heat import heat
from workbench.drawing.picture import hierarchy_of
from workbench.drawing.scopes import Group
from workbench.drawing.sheets import Line, sheet_png
from workbench.ir import Graph, NodePath
from workbench.rewrite.lineage import counterpart_paths, graph_holding
from workbench.ui.inspecting.computing import Computed, compute
from workbench.ui.inspecting.inspection import Inspection
from workbench.ui.inspecting.observed_run import ObservedRun
from workbench.ui.inspecting.report import Report
from workbench.ui.node_view import NodeView, Pick

_STILL_WIDTH = 460.0


class Inspector(NodeView):
    """`details` is what it shows. `inputs` are for computing values; made up if None."""

    script = "inspector.js"
    styles = ("inspector.css",)
    versioned = frozenset({"node", "step"})

    details = traitlets.Dict().tag(sync=True)
    inputs = traitlets.Any()
    request = traitlets.Any(help='("step", index) or ("kernel", id): a link that leads elsewhere.')
    is_joined = traitlets.Bool(help="Whether an explorer answers requests.").tag(sync=True)

    def __init__(self, item: Any, graph: Graph | None = None, **traits: Any) -> None:
        # A new table for each choice of inputs, so that a late run lands in one that nobody reads.
        self._computed: dict[Graph, Computed] = {}
        self._explained: WeakSet[Graph] = WeakSet()
        self._group_key = ""
        self._has_new_stage = False  # since the selection was made
        self._described: Graph | None = None
        super().__init__(item, graph, **traits)

    @property
    def values(self) -> ObservedRun | None:
        """What `compute_values` found in the graph on show, with the present inputs and sizes."""
        computed = self._computed.get(self._inspected)
        return computed.run if computed else None

    def inspect(self, pick: Pick) -> None:
        """Show what another view's box stands for: a node or a group, at any depth."""
        self._inspected, self._group_key = pick.graph, "" if pick.path else pick.key
        self._describe(pick.path)

    def compute_values(self) -> None:
        """Run the interpreter once. Every node that it reaches then shows what it gave."""
        with self.lock:
            graph, table = self._inspected, self._computed
            inputs, extents = self.inputs, dict(self.extents)
        computed = compute(graph, inputs, extents)
        with self.lock:
            table[graph] = computed
            if table is not self._computed:
                self.error = "The inputs or sizes changed meanwhile. Compute the values again."
            self._describe()

    def still(self) -> bytes:
        return sheet_png(_lines(self.details), _STILL_WIDTH)

    def on_compute_values(self) -> None:
        self.start("Running the interpreter", self.compute_values)

    def on_explain(self) -> None:
        graph = self._inspected

        def work() -> None:
            analysis.why_not(graph, graph.order[-1])  # it keeps the passes' result for next time
            with self.lock:
                self._explained.add(graph)
                self._describe()

        self.start("Running the passes", work)

    def on_node(self, id: int | list[int], stage: str = "") -> None:
        """A link. To a node in a body it is an address, in the graph that `stage` names."""
        if isinstance(id, int):
            if self.selection == id:
                self._follow_selection()
            self.selection = id
        else:
            graphs = {"source": self.subject.source, "final": self.subject.final}
            self._go_to(NodePath.at(graphs.get(stage, self._inspected), tuple(id)))

    def on_step(self, index: int) -> None:
        self._request("step", index)

    def on_open_kernel(self) -> None:
        self._request("kernel", self.selected)

    def _request(self, *request: Any) -> None:
        self.request = None
        self.request = request

    def _load(self, graph_changed: bool) -> None:
        self._inspected = self.graph
        self._heats: dict[Graph, Any] = {}
        self._has_new_stage |= graph_changed
        self._describe()

    @traitlets.observe("extents", "inputs")
    def _forget_values(self, _: Any) -> None:
        with self.lock:
            self._computed = {}
            self._describe()

    def _follow_selection(self) -> None:
        self._group_key, self._has_new_stage = "", False
        if isinstance(self.selection, NodePath):
            is_at_hand = self.selection.outermost.graph is self._inspected
        else:
            is_at_hand = self.selection in self._inspected.nodes
        self._inspected = self._inspected if is_at_hand else self.graph
        self._describe()

    def _describe(self, path: NodePath | None = None) -> None:
        details = self._report(path)
        with self.hold_sync():
            if self._inspected is not self._described:  # the links' addresses are of that graph
                self.version += 1
            self._described, self.details = self._inspected, details

    def _report(self, path: NodePath | None) -> Report:
        found = self._group_key and hierarchy_of(self._inspected).locate(self._group_key)
        if found and isinstance(group := found[1], Group):
            return self._inspection().of_group(found[0], group)
        if path := path or self._selected_path():
            self._inspected = cast(Graph, path.outermost.graph)
            return self._inspection().of_node(path) | self._place(path)
        return self._inspection().of_graph()

    def _selected_path(self) -> NodePath | None:
        """In the graph at hand if it is there, or else in one that has it."""
        selection, graph, trace = self.selection, self._inspected, self.subject.trace
        if isinstance(selection, NodePath):
            same = counterpart_paths(graph, trace, selection)
            is_itself = len(same) == 1 and same[0].node.origin is selection.node.origin
            return same[0] if is_itself or (self._has_new_stage and len(same) == 1) else selection
        if selection is not None and selection not in graph.nodes and trace is not None:
            graph = graph_holding(trace, selection) or graph
        return NodePath(graph.nodes[selection], graph) if selection in graph.nodes else None

    def _place(self, path: NodePath) -> dict[str, str]:
        def is_in(graph: Graph) -> bool:
            return self._inspected is graph if path.owner else path.node.id in graph.nodes

        if is_in(self.graph):
            return {}
        return {
            "place": "From the source graph" if is_in(self.subject.source) else "Made by a pass"
        }

    def _inspection(self) -> Inspection:
        graph, profile = self._inspected, self.subject.profile
        if graph not in self._heats:
            self._heats = {graph: heat(profile, graph) if profile else {}}
        explains = self.subject.trace is not None or graph in self._explained
        extents, computed = self.subject.extents | self.extents, self._computed.get(graph)
        return Inspection(self.subject, graph, extents, self._heats[graph], computed, explains)


def _lines(details: Report) -> Iterator[Line]:
    yield Line(details["title"], swatch=details.get("family", ""), bold=True, background="panel")
    if details["name"]:
        yield Line(details["name"], background="panel")
    for section in details["sections"]:
        if section["rows"]:  # else it has only a button
            yield Line(section["title"].upper().replace("NAN", "NaN"), colour="muted", bold=True)
        if section.get("histogram"):
            low, high = section["limits"]
            yield from (Line(bars=section["histogram"]), Line(low, cells=[high], colour="muted"))
        for row in section["rows"][: section["first"]]:
            colour, notes = "error" if row.get("alarm") else "ink", row.get("detail", "")
            if row["label"] or row["value"]:
                swatch = row.get("family", "")
                yield Line(row["label"], row["note"], [row["value"]], swatch=swatch, colour=colour)
            else:
                notes = row["note"]
            yield from (Line(text, colour="muted") for text in textwrap.wrap(notes, 72))
