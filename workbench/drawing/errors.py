"""A comparison as two graphs that are coloured by each layer's error."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from workbench.drawing.accents import Accent
from workbench.drawing.picture import Picture, hierarchy_of
from workbench.ir import Node
from workbench.numerics import Verdict

if TYPE_CHECKING:
    from workbench.comparison import Comparison, TensorReport

# The powers of ten that the colours span. They are fixed, so that rounding never looks alarming.
_SPANS = {"distance": (-6, 0), "loss": (-3.5, -0.5)}


def error_of(row: TensorReport, figure: str) -> float:
    """`figure` is "own" or "accumulated"."""
    return row.error if figure == "own" else row.accumulated


def shade(error: float, metric: str) -> float | None:
    if not error > 0:
        return None
    low, high = _SPANS[metric]
    return min(1.0, max(0.0, (math.log10(error) - low) / (high - low)))


def error_accents(report: Comparison, figure: str = "own") -> list[dict[int, Accent]]:
    """For the model, and then for the reference's graph if there is one."""

    def accents(layers: Iterable[tuple[TensorReport, Node | None, Iterable[Node]]]) -> dict:
        found: dict[int, Accent] = {}
        # The worst comes last, and so decides for a node that several layers share.
        for row, main, nodes in sorted(layers, key=lambda x: (not x[0].ok, error_of(x[0], figure))):
            error = error_of(row, figure)
            colour = shade(error, report.metric)
            found |= {node.id: Accent(shade=colour) for node in nodes}
            if main is not None:
                mark = "error" if row.verdict is Verdict.WRONG else ""
                note = f"{figure} error {error:.2g}" if error > 0 else ""
                note = "not checked" if row.verdict is Verdict.NOT_CHECKED else note
                found[main.id] = Accent(mark, note, shade=colour)
        return found

    rows = report.tensors
    sides = [accents((row, row.node, row.nodes) for row in rows)]
    if report.reference_graph is not None:
        paired = [row for row in rows if row.reference_nodes]
        sides.append(accents((row, row.reference_nodes[-1], row.reference_nodes) for row in paired))
    return sides


def error_pictures(report: Comparison, figure: str = "own") -> list[Picture]:
    """In the order of `error_accents`."""
    graphs = filter(None, (report.graph, report.reference_graph))
    return [
        Picture(hierarchy_of(graph), accents, muted=True)
        for graph, accents in zip(graphs, error_accents(report, figure), strict=True)
    ]
