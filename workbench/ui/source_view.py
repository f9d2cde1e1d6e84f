"""A model's Python code, with the time and the error beside each line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import traitlets

from workbench.common.wording import duration, printable
from workbench.drawing.sheets import Line, sheet_png
from workbench.drawing.theme import heat_roles
from workbench.ir import Graph, InputError, Node
from workbench.ir.finding import NodeKey
from workbench.ir.locations import file_name
from workbench.rewrite.lineage import counterparts
from workbench.ui.node_view import NodeView
from workbench.ui.source_files import verified_lines
from workbench.ui.source_lines import SourceLine, SourceLines

if TYPE_CHECKING:
    from workbench.runtime import Counter

_STILL_WIDTH = 860.0
_MOST_KERNELS = 8
_LONGEST_CODE = 400


class SourceView(NodeView):
    """`file` is the one on show. `comparison` gives the errors, as a checked trace does too."""

    script = "source_view.js"
    styles = ("source_view.css",)
    versioned = frozenset({"pick", "kernel", "open"})

    comparison = traitlets.Any()
    file = traitlets.Unicode()
    listing = traitlets.Dict().tag(sync=True)
    marks = traitlets.Dict().tag(sync=True)
    request = traitlets.Any(help='("kernel", id): a link that leads to another tab.')

    def __init__(self, item: Any, graph: Graph | None = None, **traits: Any) -> None:
        self._chosen: SourceLine | None = None
        super().__init__(item, graph, **traits)

    @property
    def lines(self) -> list[SourceLine]:
        """Those of every file, the slowest first."""
        return sorted(self._lines.by_place.values(), key=lambda line: -line.seconds)

    @property
    def selected_lines(self) -> list[SourceLine]:
        """The line that was picked, or else those of the selected node."""
        source = self.subject.source
        nodes = [source.nodes[id] for id in counterparts(source, self.subject.trace, self.selected)]
        if self._chosen and any(node in self._chosen.nodes for node in nodes):
            return [self._chosen]
        exact = nodes if self.selection == self.selected else self.nodes  # which may be in a body
        places = ((x.file, x.line) for node in exact for x in node.locations)
        own = [self._lines.by_place[x] for x in places if x in self._lines.by_place]
        lent = (line for node in nodes for line in self._lines.of_node.get(node, ()))
        return list(dict.fromkeys(own or lent))

    def select(self, node: NodeKey) -> None:
        """A line such as "model.py:42" selects its slowest node."""
        found = (x for x in self.lines if isinstance(node, str) and x.location.fits(node))
        if line := next(found, None):
            self._choose(line)
        else:
            super().select(node)

    def still(self) -> bytes | None:
        return sheet_png(self._still_lines(), _STILL_WIDTH) if self.lines else None

    def on_open(self, index: int) -> None:
        self.file = self._files[index]

    def on_pick(self, line: int) -> None:
        self._choose(self._lines.by_place[self.file, line])

    def on_slowest(self) -> None:
        self._choose(self.lines[0])

    def on_wrong(self) -> None:
        self._choose(self._wrong_lines()[0])

    def on_kernel(self, node: int) -> None:
        self.selection, self.request = node, None
        self.request = "kernel", node

    def _choose(self, line: SourceLine) -> None:
        self._chosen, self.file = line, line.location.file
        bad = self.comparison and self.comparison.first_bad
        blamed = bad.node.origin if bad and bad.location == line.location else None

        def rank(node: Node) -> tuple[bool, float]:
            return node.origin is blamed, self._lines.seconds.get(node.id, 0.0)

        if line.nodes:
            self.selection = max(line.nodes, key=rank).id
        self._follow_selection()

    def _wrong_lines(self) -> list[SourceLine]:
        first = self.comparison and self.comparison.first_bad
        wrong = (line for line in self._lines.by_place.values() if line.is_wrong)
        return sorted(wrong, key=lambda line: not (first and line.location == first.location))

    @traitlets.validate("file")
    def _check_file(self, proposal: Any) -> str:
        for file in self._files or [""]:
            if proposal["value"] == file:
                return file
        named = [file for file in self._files if file_name(file) == proposal["value"]]
        if not named:
            raise InputError(f"The model has no line of {proposal['value']!r}.")
        return named[0]

    @traitlets.observe("comparison")
    def _on_comparison(self, _: Any) -> None:
        self._load(graph_changed=False)

    def _load(self, graph_changed: bool) -> None:
        self._lines = SourceLines(self.subject, self.comparison)
        place = self._chosen and (self._chosen.location.file, self._chosen.location.line)
        self._chosen = self._lines.by_place.get(place) if place else None
        self._files = list(dict.fromkeys(line.location.file for line in self.lines))
        first = [line.location.file for line in self._wrong_lines()] + self._files + [""]
        with self.hold_sync():
            if self.file not in self._files or self._wrong_lines():
                self.file = first[0]
            self._list()
            self._follow_selection()

    @traitlets.observe("file")
    def _list(self, _: Any = None) -> None:
        lines = self.lines
        known = {x.location.line: x for x in lines if x.location.file == self.file}
        stored = {number: known[number].location.code for number in sorted(known)}
        text = verified_lines(self.file, stored) if stored else None
        most = max((line.seconds for line in lines), default=0.0)
        numbered = enumerate(text, 1) if text else stored.items()
        with self.hold_sync():
            self.version += 1
            self.listing = {
                "files": [printable(file_name(file)) for file in self._files],
                "index": self._files.index(self.file) if stored else 0,
                "path": printable(self.file),
                "is_stored": not text,
                "is_timed": most > 0,
                "has_wrong": bool(self._wrong_lines()),
                "rows": [_row(number, code, known.get(number), most) for number, code in numbered],
            }
            self._mark()

    def _follow_selection(self) -> None:
        files = [line.location.file for line in self.selected_lines]
        if files and self.file not in files:
            self.file = files[0]
        self._mark()

    def _mark(self) -> None:
        lines = [line for line in self.selected_lines if line.location.file == self.file]
        kernels = self._counters(lines[0]) if lines else []
        self.marks = {
            "lines": [line.location.line for line in lines],
            "title": printable(lines[0].location.short) if lines else "",
            "remark": printable(lines[0].remark) if lines else "",
            "kernels": [
                {"name": printable(x.name), "time": duration(x.time.median), "node": x.node}
                for x in kernels[:_MOST_KERNELS]
            ],
            "more": max(len(kernels) - _MOST_KERNELS, 0),
        }

    def _counters(self, line: SourceLine) -> list[Counter]:
        """The kernels that do any of a line's work, the slowest first."""
        if (profile := self.subject.profile) is None:
            return []
        trace = profile.executable.trace
        ran = [x for x in profile.counters if x.kind != "transfer" and x.node in trace.graph.nodes]
        sources = (trace.history.sources.of(trace.graph.nodes[x.node or 0]) for x in ran)
        found = (x for x, nodes in zip(ran, sources, strict=True) if line.nodes.keys() & nodes)
        return sorted(found, key=lambda counter: -counter.time.median)

    def _still_lines(self) -> Iterator[Line]:
        yield Line(file_name(self.listing["path"]), cells=["Time", "Error"], bold=True)
        for row in (row for row in self.listing["rows"] if "time" in row):
            text, colour = (
                f"{row['line']}  {row['code'].strip()}",
                "error" if row["is_wrong"] else "ink",
            )
            yield Line(text, cells=[row["time"], row["error"]], colour=colour)


def _row(number: int, code: str, line: SourceLine | None, most: float) -> dict[str, Any]:
    row = {"line": number, "code": printable(code[:_LONGEST_CODE].expandtabs(4))}
    if line is None:
        return row
    return row | {
        "time": duration(line.total_seconds) if line.total_seconds else "",
        "heat": heat_roles(line.seconds / most) if line.seconds else None,
        "error": "" if line.error is None else f"{line.error:.2g}",
        "is_wrong": line.is_wrong,
    }
