"""Writes an outline in Graphviz's DOT language, with a cluster for each group."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from workbench.common.wording import duration, printable
from workbench.drawing.accents import SIGNS, Accent, Accents, with_faults
from workbench.drawing.boxes import MOST_ROWS
from workbench.drawing.groups import Hierarchy
from workbench.drawing.outline import Item
from workbench.drawing.scopes import Group

LONGEST_LINE = 200  # characters; Graphviz refuses a string of over 16,384 bytes


def to_dot(panels: list[tuple[str, Hierarchy, Accents]], colours: dict[str, str]) -> str:
    """One graph, or several side by side under their titles."""
    lines = [
        "digraph {",
        f"bgcolor={_quoted(colours['paper'])} fontcolor={_quoted(colours['ink'])}",
        'fontname="Helvetica" labeljust="l"',
        'node [shape="box" style="rounded,filled" fontname="Helvetica" fontsize=11 penwidth=0]',
        f"edge [color={_quoted(colours['edge'])} fontcolor={_quoted(colours['muted'])}"
        ' fontname="Helvetica" fontsize=9]',
    ]
    for index, (title, hierarchy, accents) in enumerate(panels):
        inner = _Writer(hierarchy, accents, colours, f"g{index}").lines()
        lines += _cluster(f"g{index}", title, inner) if title else inner
    return "\n".join([*lines, "}\n"])


def _quoted(*lines: str) -> str:
    """Backslashes start escapes and ampersands start entities, even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    shown = (printable(_clipped(line)).translate(escapes) for line in lines if line)
    return '"' + "\\n".join(shown) + '"'


def _clipped(line: str) -> str:
    half = LONGEST_LINE // 2
    return line if len(line) <= LONGEST_LINE else f"{line[:half]}…{line[-half:]}"


def _cluster(key: str, label: str, lines: Iterator[str]) -> Iterator[str]:
    """`key` is ours, never a model's name: Graphviz merges clusters whose keys read the same."""
    yield f'subgraph "cluster {key}" {{'
    yield f'  label={_quoted(label)} style="rounded" color="gray"'
    yield from ("  " + line for line in lines)
    yield "}"


class _Writer:
    def __init__(
        self, hierarchy: Hierarchy, accents: Accents, colours: dict[str, str], prefix: str
    ) -> None:
        self.hierarchy, self.colours = hierarchy, colours
        self.accents = with_faults(accents, hierarchy.outline)
        self.items, self.prefix = hierarchy.outline.items, prefix
        self.group_numbers = itertools.count()

    def lines(self) -> Iterator[str]:
        yield from self._group(self.hierarchy.root)
        drawn = self.hierarchy.home
        for id in self.hierarchy.order:
            item = self.items[id]
            edges = [(s, f"label={_quoted(self.items[s].shape(i))}") for s, i in item.inputs]
            for source, style in edges + [(source, 'style="dashed"') for source in item.after]:
                if source in drawn:
                    yield f"{self._name(source)} -> {self._name(id)} [{style}]"

    def _name(self, id: int) -> str:
        return f'"{self.prefix}{self.hierarchy.key(id)}"'

    def _group(self, group: Group) -> Iterator[str]:
        for child in group.children:
            if isinstance(child, Group):
                key = f"{self.prefix}{self.hierarchy.root.key}/{next(self.group_numbers)}"
                yield from _cluster(key, child.label, self._group(child))
                continue
            yield self._node(self.items[child])
            for label, body in self.hierarchy.bodies(child):
                inner = _Writer(body, {}, self.colours, self.prefix).lines()
                title = f"{label} of {self.items[child].name}"
                yield from _cluster(self.prefix + body.root.key, title, inner)

    def _node(self, item: Item) -> str:
        accent = self.accents.get(item.id, Accent())
        lines = [f"{SIGNS.get(accent.mark, '')} {item.op}".strip(), item.name, item.detail]
        folded = (self.items[id] for id, _ in item.inputs if id in self.hierarchy.folded)
        rows = [f"{source.name}: {source.detail or source.shape()}" for source in folded]
        if len(rows) > MOST_ROWS:
            rows[MOST_ROWS - 1 :] = [f"and {len(rows) - MOST_ROWS + 1:,} more"]
        lines += rows
        lines += [duration(accent.seconds) if accent.seconds else "", accent.note]
        fill = accent.mark or (item.family if item.kind == "op" else "terminal")
        ink = "ink" if fill == "terminal" else "white"
        return (
            f"{self._name(item.id)} [label={_quoted(*lines)} "
            f"fillcolor={_quoted(self.colours[fill])} fontcolor={_quoted(self.colours[ink])}]"
        )
