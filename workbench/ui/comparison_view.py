"""A comparison: its graphs coloured by error, a chart of error against depth, and a ranking."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import traitlets

from workbench.common.wording import plural, printable
from workbench.comparison import Comparison, TensorReport
from workbench.comparison.report import listed
from workbench.comparison.structure import op_type
from workbench.drawing.comparison import BOXES_FOR_CHANGE, beside
from workbench.drawing.errors import error_accents, error_pictures, shade
from workbench.drawing.export import still_of, top_for_still
from workbench.drawing.theme import heat_roles
from workbench.ir import InputError, Node
from workbench.ir.finding import NodeKey
from workbench.numerics import Verdict
from workbench.ui.node_view import Pick, PickingView
from workbench.ui.view import configure

_MOST_LISTED = 200
_LONGEST_NAME = 200


class ComparisonView(PickingView):
    """`layer` indexes `comparison.tensors`; `selected` follows it with the id of that row's node.

    `colour` is the error that the graphs show.
    """

    script = "comparison_view.js"
    styles = ("side_by_side.css", "verdicts.css", "comparison_view.css")

    layer = traitlets.Int(None, allow_none=True).tag(sync=True)
    colour = traitlets.Enum(("own", "accumulated"), "own").tag(sync=True)
    summary = traitlets.Dict().tag(sync=True)
    points = traitlets.List[dict[str, Any]]().tag(sync=True)
    caption = traitlets.Dict().tag(sync=True)
    panels = traitlets.List[dict[str, Any]]().tag(sync=True)
    highlight = traitlets.Dict().tag(sync=True)

    def __init__(self, comparison: Comparison, **traits: Any) -> None:
        if not isinstance(comparison, Comparison):
            raise InputError(f"Expected what `compare` gives; got {type(comparison).__name__}.")
        self.comparison = comparison
        self._graphs = list(filter(None, (comparison.graph, comparison.reference_graph)))
        self._pictures = error_pictures(comparison)
        self._layers = [self._layers_by_node(side) for side in range(len(self._graphs))]
        self._loose: tuple[int, Node] | None = None  # a chosen node that lies in no layer
        self._clicked: int | None = None  # the side where the user sees the choice already
        super().__init__()
        self.summary = _summary(comparison)
        self.points = [_point(row, comparison.metric) for row in comparison.tensors]
        worst = self.summary["worst"]
        is_telling = comparison.first_bad or comparison.metric == "loss"
        self.layer = worst[0] if worst and is_telling else None
        if self.layer is None:
            self._show()
        configure(self, traits)

    @property
    def current(self) -> TensorReport | None:
        """The chosen layer."""
        return None if self.layer is None else self.comparison.tensors[self.layer]

    def select(self, node: NodeKey) -> None:
        """Choose the layer of a node of the model."""
        self._go_to(self.comparison.graph.path(node))

    def still(self) -> bytes:
        scenes = [picture.scene() for picture in self._pictures]
        tops = list(map(top_for_still, scenes, self.highlight["keys"]))
        return still_of(beside(dict(zip(self._titles, scenes, strict=True)), tops))

    def on_choose(self, layer: int) -> None:
        if layer == self.layer:
            self._show()
        self.layer = layer

    def on_move(self, count: int) -> None:
        """Through the layers in the order of the ranking."""
        if worst := self.summary["worst"]:
            here = worst.index(self.layer) if self.layer in worst else -max(count, 0)
            self.layer = worst[(here + count) % len(worst)]

    def on_unpaired(self, side: int, index: int) -> None:
        report = self.comparison
        node = (report.unpaired, report.unpaired_in_reference)[side][index].node
        self._choose_node(side, node.id)

    def on_pick(self, side: int, key: str, node: int | None) -> None:
        graph, picture = self._graphs[side], self._pictures[side]
        path = Pick(graph, key).path
        node = path.outermost.node.id if path else node
        if node is None and (group := picture.hierarchy.groups.get(key)):  # go to its worst layer
            inside = [id for id in group.members if id in self._layers[side]]
            rows = self.comparison.tensors
            node = max(inside, key=lambda id: rows[self._layers[side][id]].badness, default=None)
        self._clicked = side
        try:
            self._choose_node(side, node)
        finally:
            self._clicked = None
        self.picked = Pick(graph, key)

    def on_toggle(self, side: int, key: str) -> None:
        self._pictures[side].opened ^= {key}
        with self.hold_sync():
            self._draw()
            self.highlight = self.highlight | {"keys": self._selected_boxes()}

    def _choose_node(self, side: int, id: int | None) -> None:
        layer = self._layers[side].get(id) if id is not None else None
        self._loose = (
            (side, self._graphs[side].nodes[id]) if layer is None and id is not None else None
        )
        if layer == self.layer:
            self._on_layer()
        self.layer = layer

    def _follow_selection(self) -> None:
        is_known = self.selected in self.comparison.graph.nodes
        self._choose_node(0, self.selected if is_known else None)

    @traitlets.validate("layer")
    def _check_layer(self, proposal: Any) -> int | None:
        index, count = proposal["value"], len(self.comparison.tensors)
        if index is not None and not 0 <= index < count:
            raise InputError(f"There is no layer {index}: there are {count}.")
        return index

    @traitlets.observe("layer")
    def _on_layer(self, _: Any = None) -> None:
        row = self.current
        self._loose = None if row else self._loose
        # One that was selected elsewhere stays so, or a linked view would lose the user's choice.
        if self._clicked is not None or not self._is_selected(self.layer):
            node = (
                row.node if row else self._loose[1] if self._loose and not self._loose[0] else None
            )
            self._is_picking = True
            try:
                self.selection = node and node.id
            finally:
                self._is_picking = False
        self._show()

    def _is_selected(self, layer: int | None) -> bool:
        return self.selected in self._layers[0] and self._layers[0][self.selected] == layer

    @traitlets.observe("colour")
    def _on_colour(self, _: Any) -> None:
        accents = error_accents(self.comparison, self.colour)
        for picture, found in zip(self._pictures, accents, strict=True):
            picture.accents = found
        self._draw()

    def _show(self) -> None:
        moved = [side for side in range(len(self._pictures)) if side != self._clicked]
        before = [set(picture.opened) for picture in self._pictures]
        for side in moved:
            self._pictures[side].open_around(self._selected_nodes(side), 4 * BOXES_FOR_CHANGE)
        with self.hold_sync():
            if not self.panels or before != [picture.opened for picture in self._pictures]:
                self._draw()
            self.caption = self._caption()
            count = self.highlight.get("count", 0) + 1
            self.highlight = {"keys": self._selected_boxes(), "reveal": moved, "count": count}

    def _draw(self) -> None:
        self.panels = [
            {"title": title, "ops": graph.op_counts().total(), "scene": picture.scene().to_json()}
            for title, graph, picture in zip(
                self._titles, self._graphs, self._pictures, strict=True
            )
        ]

    @property
    def _titles(self) -> list[str]:
        labels = [printable(label) for label in self.comparison.labels]
        if len(self._graphs) == 1:
            return ["Model" if labels[0] == "the model" else labels[0]]
        return [
            role if label == f"the {role.lower()}" else f"{role}: {label}"
            for role, label in zip(("Model", "Reference"), labels, strict=True)
        ]

    def _nodes_of(self, row: TensorReport, side: int) -> Sequence[Node]:
        """The main one first."""
        return [row.node, *row.nodes] if side == 0 else row.reference_nodes[::-1]

    def _selected_nodes(self, side: int) -> list[int]:
        if row := self.current:
            return [node.id for node in self._nodes_of(row, side)]
        return [self._loose[1].id] if self._loose and self._loose[0] == side else []

    def _selected_boxes(self) -> list[list[str]]:
        return [
            picture.boxes_of(
                id for id in self._selected_nodes(side) if id in picture.hierarchy.outline.items
            )
            for side, picture in enumerate(self._pictures)
        ]

    def _layers_by_node(self, side: int) -> dict[int, int]:
        """A node that several layers share leads to its own, or else to the worst."""
        rows = sorted(enumerate(self.comparison.tensors), key=lambda pair: pair[1].badness)
        shared = {node.id: index for index, row in rows for node in self._nodes_of(row, side)}
        own = {n.id: index for index, row in rows for n in self._nodes_of(row, side)[:1]}
        return {**shared, **own}

    def _caption(self) -> dict[str, Any]:
        report, row = self.comparison, self.current
        if row is None and self._loose:
            node = self._loose[1]
            sentence = "It lies in no layer that was compared."
            return {"title": op_type(node), "name": _name(node), "lines": [sentence]}
        if row is None:
            return {"title": printable(report.headline), "lines": report.output_lines}
        figures = f"Own error {row.error:.2g}"
        figures += "" if math.isnan(row.accumulated) else f", accumulated {row.accumulated:.2g}"
        figures += "" if math.isnan(row.low) else f". Range [{row.low:.4g}, {row.high:.4g}]"
        figures += f", {row.nans:,} NaN, {row.infinities:,} infinite" * bool(
            row.nans or row.infinities
        )
        figures += f". Kernel {row.kernel}" if row.kernel else ""
        if row.reference_nodes:
            figures += f". In the reference: {listed(row.reference_nodes)}"
        remark = row.remark[:1].upper() + row.remark[1:]
        lines = [printable(f"{line}.")[:600] for line in (remark, figures) if line]
        head = {"title": op_type(row.node), "name": _name(row.node)}
        return head | {"verdict": str(row.verdict), "lines": lines}

    def __repr__(self) -> str:
        return repr(self.comparison)


def _name(node: Node) -> str:
    return printable((node.module_path or node.name)[-_LONGEST_NAME:])


def _point(row: TensorReport, metric: str) -> dict[str, Any]:
    colour = shade(row.error, metric)
    facts = row.to_dict()
    return {key: facts[key] for key in ("op", "verdict", "error", "accumulated")} | {
        "name": _name(row.node),
        "colour": "terminal" if colour is None else heat_roles(colour)[0],
    }


def _summary(report: Comparison) -> dict[str, Any]:
    """`worst` has the wrong layers in order, and then the ranking."""
    places = {id(row): index for index, row in enumerate(report.tensors)}
    wrong = (row for row in report.tensors if row.verdict is Verdict.WRONG)
    worst = list(dict.fromkeys(places[id(row)] for row in (*wrong, *report.ranking)))
    unpaired = [
        {"side": side, "index": index, "op": op_type(tensor.node), "name": _name(tensor.node)}
        for side, tensors in enumerate((report.unpaired, report.unpaired_in_reference))
        for index, tensor in enumerate(tensors[:_MOST_LISTED])
    ]
    verdicts = report.verdicts
    outputs = [y.error for y in report.outputs if y.verdict is not Verdict.NOT_CHECKED]
    return {
        "ok": verdicts.ok,
        "right": verdicts.right,
        "wrong": verdicts.wrong,
        "not_checked": verdicts.not_checked,
        "reasons": [(printable(why), count) for why, count in verdicts.reasons.most_common(8)],
        "outputs": f"{plural(len(outputs), 'output')}: error {max(outputs):.2g}" if outputs else "",
        "outputs_verdict": "wrong"
        if any(y.verdict is Verdict.WRONG for y in report.outputs)
        else "",
        "metric": report.metric,
        "worst": worst[:_MOST_LISTED],
        "unpaired": unpaired,
        "unpaired_count": len(report.unpaired) + len(report.unpaired_in_reference),
    }
