"""The panel that tells all that is known of the selected node."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import traitlets

from workbench import analysis
from workbench.drawing.heat import heat
from workbench.drawing.picture import hierarchy_of
from workbench.ir import Graph, Ref
from workbench.runtime.interpreter import require_runnable
from workbench.ui.inputs import inputs_for
from workbench.ui.inspection import Inspection
from workbench.ui.lineage import graph_holding
from workbench.ui.node_view import NodeView, Pick
from workbench.ui.values import Summary, summarise_run

QUICK_TO_OPTIMIZE = 1000  # nodes


class Inspector(NodeView):
    """`details` is what it shows. `inputs` are for computing values; generated if None."""

    script = "inspector.js"
    styles = ("inspector.css",)

    details = traitlets.Dict().tag(sync=True)
    inputs = traitlets.Any()
    request = traitlets.Any(help='("step", index) or ("kernel", id): a link that leads elsewhere.')
    is_joined = traitlets.Bool(help="Whether an explorer answers requests.").tag(sync=True)

    def __init__(self, item: Any, graph: Graph | None = None, **traits: Any) -> None:
        self._values: tuple[Graph, dict[Ref, Summary]] | None = None
        self._explained: Graph | None = None
        super().__init__(item, graph, **traits)

    def inspect(self, pick: Pick) -> None:
        """Show what another view's box stands for: a node, a group, or a node in a body."""
        if inner := re.fullmatch(r"n(\d+)((?::\d+:n\d+)+)", pick.key):
            graph, owner = pick.graph, pick.graph.nodes[int(inner[1])]
            node = owner
            for body, id in re.findall(r":(\d+):n(\d+)", inner[2]):
                graph = list(node.op.bodies.values())[int(body)]
                node = graph.nodes[int(id)]
            inspection = replace(self._inspection(pick.graph), graph=graph)
            self.details = inspection.of_inner_node(node, owner)
        elif pick.key.startswith("/") and (group := hierarchy_of(pick.graph).groups.get(pick.key)):
            self.details = self._inspection(pick.graph).of_group(group)
        else:
            self._describe(pick.graph)

    def compute_values(self) -> None:
        """Run the interpreter once. Every node then shows the range of its output."""
        graph = self._inspected
        require_runnable(graph)
        self._values = graph, summarise_run(graph, inputs_for(graph, self.inputs, self.extents))
        self._describe(graph)

    def on_compute_values(self) -> None:
        self.start("Running the interpreter", self.compute_values)

    def on_explain(self) -> None:
        graph = self._inspected

        def work() -> None:
            analysis.why_not(graph, graph.order[-1])  # it keeps the passes' result for next time
            self._explained = graph
            self._describe(self._inspected)

        self.start("Running the passes", work)

    def on_node(self, id: int) -> None:
        if self.selected == id:
            self._follow_selection()
        self.selected = id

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
        self._follow_selection()

    @traitlets.observe("extents", "inputs")
    def _forget_values(self, _: Any) -> None:
        self._values = None
        self._follow_selection()

    def _follow_selection(self) -> None:
        self._describe(self._inspected if self.selected in self._inspected.nodes else self.graph)

    def _describe(self, graph: Graph) -> None:
        id, trace = self.selected, self.subject.trace
        if id is not None and id not in graph.nodes and trace is not None:
            graph = graph_holding(trace, id) or graph
        self._inspected = graph
        inspection = self._inspection(graph)
        node = None if id is None else graph.nodes.get(id)
        details = inspection.of_node(node) if node else inspection.of_graph()
        if node and node.id not in self.graph.nodes:
            is_source = node.id in self.subject.source.nodes
            details["place"] = "From the source graph" if is_source else "Made by a pass"
        self.details = details

    def _inspection(self, graph: Graph) -> Inspection:
        profile = self.subject.profile
        if graph not in self._heats:
            self._heats = {graph: heat(profile, graph) if profile else {}}
        values = self._values[1] if self._values and self._values[0] is graph else None
        explains = bool(self.subject.trace) or len(graph.nodes) <= QUICK_TO_OPTIMIZE
        explains |= graph is self._explained
        extents = self.subject.extents | self.extents
        return Inspection(self.subject, graph, extents, self._heats[graph], values, explains)
