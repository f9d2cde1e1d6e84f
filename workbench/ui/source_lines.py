"""A model by its lines of Python: the nodes, the time and the error of each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from workbench.drawing.heat import heat
from workbench.ir import Location, Node, Terminal
from workbench.ir.table import with_bodies
from workbench.numerics import Verdict
from workbench.ui.node_view import Subject

if TYPE_CHECKING:
    from workbench.comparison import Comparison


@dataclass(eq=False)
class SourceLine:
    """`seconds` is for the line's own nodes; `total_seconds` adds those of the lines it calls.

    `nodes` has both kinds, from the source graph. `error` is the largest of its own nodes' errors.
    """

    location: Location
    nodes: dict[Node, None] = field(default_factory=dict)
    seconds: float = 0.0
    total_seconds: float = 0.0
    error: float | None = None
    is_wrong: bool = False
    remark: str = ""

    def __repr__(self) -> str:
        return repr(self.location)


class SourceLines:
    """Errors come from the `comparison`, and from the checks of the subject's trace."""

    def __init__(self, subject: Subject, comparison: Comparison | None = None) -> None:
        self.by_place: dict[tuple[str, int], SourceLine] = {}
        self.of_node: dict[Node, list[SourceLine]] = {}
        source, rows = subject.source, comparison.tensors if comparison else ()
        times = heat(subject.profile, source) if subject.profile else {}
        self.seconds = {id: accent.seconds or 0.0 for id, accent in times.items()}
        # A file with no lines gets them from the module that it was compared with.
        lent = {node.origin: row.location for row in rows for node in row.nodes}
        for node in (node for node in source.order if not isinstance(node.op, Terminal)):
            own = node.locations or tuple(filter(None, [lent.get(node.origin)]))
            inner = (x for each in list(with_bodies([node]))[1:] for x in each.locations)
            self._add(node, own, inner)
        for row in rows:
            if row.location and row.verdict is not Verdict.NOT_CHECKED:
                self._judge([row.location], row.error, not row.ok, row.remark)
        for step in subject.trace.steps if subject.trace else ():
            if step.check and step.check.verdict != Verdict.NOT_CHECKED:
                places = (x for node in step.removed or step.changed for x in node.locations)
                remark = f"{step.rule} is wrong here" * (not step.check.ok)
                self._judge(places, step.check.error, not step.check.ok, remark)

    def _line(self, location: Location) -> SourceLine:
        return self.by_place.setdefault((location.file, location.line), SourceLine(location))

    def _add(self, node: Node, own: tuple[Location, ...], inner: Iterable[Location]) -> None:
        self.of_node[node] = list(map(self._line, own))
        for location in own:
            share = self.seconds.get(node.id, 0.0) / len(own)
            self._line(location).seconds += share
            for line in dict.fromkeys(map(self._line, location.stack)):
                line.total_seconds += share
                line.nodes[node] = None
        for location in inner:  # a body's nodes have no time of their own
            self._line(location).nodes[node] = None

    def _judge(self, places: Iterable[Location], error: float, is_wrong: bool, remark: str) -> None:
        for line in map(self._line, places):
            line.error = max(error, line.error or 0.0)
            if is_wrong and not line.is_wrong:
                line.is_wrong, line.remark = True, remark
