"""The scope hierarchy with its totals, and the expression that computes the selected value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import traitlets

from workbench.common.wording import amount, duration
from workbench.drawing.describe import operand_names, shape_text
from workbench.drawing.groups import Hierarchy
from workbench.drawing.heat import heat
from workbench.drawing.picture import hierarchy_of
from workbench.drawing.scopes import Child, Group
from workbench.drawing.sheets import Line, sheet_png
from workbench.drawing.theme import family_of
from workbench.ir import Graph, InputError, NodePath, Ref, suggest
from workbench.ir.paths import graph_at
from workbench.ui.inputs import extents_text
from workbench.ui.inspecting.totals import Totaller, Totals
from workbench.ui.node_view import NodeView, Pick
from workbench.ui.places import carry_over

EXPRESSION_DEPTH = 3  # levels open at first
EXPRESSION_OPERANDS = 50
_STILL_WIDTH = 720.0
_ROWS_ABOVE_SELECTION = 30  # in the still
_ON_CONTROL_FLOW = " ≈ counts the costlier branch, and one iteration if their number is unknown."

Row = dict[str, Any]


class TreeView(NodeView):
    """`extents` gives symbolic dims their values for counting FLOPs."""

    script = "tree_view.js"
    styles = ("tree_view.css",)
    versioned = frozenset({"pick", "toggle", "pick_operand", "toggle_operand"})

    scopes = traitlets.Dict().tag(sync=True)
    expression = traitlets.Dict().tag(sync=True)

    def __init__(self, item: Any, graph: Graph | None = None, **traits: Any) -> None:
        self._toggled: set[str] = set()  # rows of the expression
        self._current = ""
        self._listed: Graph | None = None
        super().__init__(item, graph, **traits)

    def totals(self, key: str = "") -> Totals:
        """Of the group with this key, or of the whole graph. Loops and branches count in full."""
        if (found := self._hierarchy.locate(key)) is None:
            known = (key for level in self._hierarchy.levels() for key in level.groups if key)
            raise InputError(f"The graph has no group {key!r}. {suggest(key, known)}")
        return self._totaller.totals(*found)

    def still(self) -> bytes:
        return sheet_png(self._lines(), _STILL_WIDTH)

    def on_toggle(self, key: str) -> None:
        self._opened ^= {key}
        self._list_scopes()

    def on_pick(self, key: str, node: int | None) -> None:
        self._current = key
        self._pick(Pick(self.graph, key), node)
        self._list_scopes()
        self._root_expression()

    def on_toggle_operand(self, key: str) -> None:
        self._toggled ^= {key}
        self._list_expression()

    def on_pick_operand(self, key: str, node: int) -> None:
        """The expression keeps its root, so that it can be walked."""
        assert self._root is not None
        level = self._hierarchy.level(self._root.address[:-1])
        self._pick(Pick(self.graph, level.key(node)), None)
        self._reveal()
        self._list_expression(key)

    def _load(self, graph_changed: bool) -> None:
        if graph_changed:
            self._hierarchy = hierarchy_of(self.graph)
            if self._listed is None:
                self._opened = self._hierarchy.first_sight()
            else:
                trace = self.subject.trace
                self._opened, _ = carry_over(self._listed, self.graph, trace, self._opened)
            self._listed = self.graph
        profile = self.subject.profile
        self._heat = heat(profile, self.graph) if profile else {}
        self._count()
        self._root_expression()

    @traitlets.observe("extents")
    def _count(self, _: Any = None) -> None:
        self._extents = self.subject.extents | self.extents
        self._totaller = Totaller(self.graph, self._extents, self._heat)
        self._reveal()

    def _follow_selection(self) -> None:
        with self.hold_sync():
            self._reveal()
            self._root_expression()

    def _reveal(self) -> None:
        self._current = ""
        for path in self.paths[:1]:
            level = self._hierarchy.level(path.address[:-1])
            host = level.hosts(path.node.id)[0]
            self._opened.update(self._hierarchy.covers((*level.prefix, host)))
            while path.owner:  # each of two branches has a row of its own to open
                self._opened.add(self._hierarchy.level(path.address[:-1]).root.key)
                path = path.owner
            self._current = level.key(host)
        self._list_scopes()

    def _list_scopes(self) -> None:
        top = self._hierarchy
        note = f" at {extents_text(self._extents)}" if self._extents else ""
        note = f"FLOPs are modelled{note}." + _ON_CONTROL_FLOW * self.totals().estimated
        whole = self._scope_row(top, top.root, 0) | {"label": self.graph.name, "open": None}
        self.scopes = {
            "rows": [whole, *self._scope_rows(top, top.root, 1)],
            "current": self._current,
            "timed": bool(self._heat),
            "note": note + " Times are measured." * bool(self._heat),
        }

    def _scope_rows(self, level: Hierarchy, group: Group, depth: int) -> Iterator[Row]:
        for child in group.children:
            row = self._scope_row(level, child, depth)
            yield row
            if row["open"] and isinstance(child, Group):
                yield from self._scope_rows(level, child, depth + 1)
            elif row["open"] and not isinstance(child, Group):
                yield from self._body_rows(level.bodies(child), depth + 1)

    def _body_rows(self, bodies: list[tuple[str, Hierarchy]], depth: int) -> Iterator[Row]:
        for role, body in bodies:
            if len(bodies) == 1:
                yield from self._scope_rows(body, body.root, depth)
                continue
            yield self._scope_row(body, body.root, depth) | {"label": role}
            if body.root.key in self._opened:
                yield from self._scope_rows(body, body.root, depth + 1)

    def _scope_row(self, level: Hierarchy, child: Child, depth: int) -> Row:
        own, whole, key = self._totaller.totals(level, child), self.totals(), level.key(child)
        row: Row = {"key": key, "depth": depth, "open": key in self._opened}
        holds_nodes = True
        if isinstance(child, Group):
            row["label"] = child.label
        else:
            node = graph_at(self.graph, level.prefix).nodes[child]
            scope = "/".join(level.home[child].scope)
            name = level.outline.items[child].name.lstrip("/").removeprefix(scope).lstrip("/")
            row |= {"label": node.op.label, "aside": name[-200:], "node": child}
            row["family"] = family_of(node.op) if own.nodes else "border"
            holds_nodes = own.estimated
            row["open"] = row["open"] if node.op.bodies else None
        sign = "≈ " if own.estimated else "" if own.exact else "≥ "
        row["cells"] = [
            [f"{own.nodes:,}" if holds_nodes else "", 0],
            _cell(amount(own.parameters), own.parameters, whole.parameters),
            _cell(sign + amount(own.flops), own.flops, whole.flops),
            _cell(duration(own.seconds), own.seconds, whole.seconds),
        ]
        return row

    def _lines(self) -> Iterator[Line]:
        columns = ["Nodes", "Weights", "FLOPs", "Time"][: 4 if self._heat else 3]
        yield Line("Scope", cells=columns, colour="muted", background="panel")
        rows = self.scopes["rows"]
        current = next((i for i, row in enumerate(rows) if row["key"] == self._current), 0)
        for row in [rows[0], *rows[max(1, current - _ROWS_ABOVE_SELECTION) :]]:
            yield Line(
                row["label"],
                row.get("aside", ""),
                [text for text, _ in row["cells"][: len(columns)]],
                row["depth"],
                row.get("family", ""),
                bold="family" not in row,
                background="terminal" if self._current and row["key"] == self._current else "",
            )

    def _root_expression(self) -> None:
        self._root: NodePath | None = next(iter(self.paths), None)
        self._toggled.clear()
        self._list_expression("0")

    def _list_expression(self, current: str | None = None) -> None:
        rows: list[Row] = []
        prefix = self._root.address[:-1] if self._root else ()
        graph, outline = graph_at(self.graph, prefix), self._hierarchy.level(prefix).outline
        pending = [] if self._root is None else [("0", 0, "", Ref(self._root.node.id))]
        while pending:
            key, depth, role, ref = pending.pop()
            node = graph.nodes[ref.node]
            is_open = (depth < EXPRESSION_DEPTH) != (key in self._toggled) if node.inputs else None
            item = outline.items[node.id]
            rows.append(
                {
                    "key": key,
                    "depth": depth,
                    "open": is_open,
                    "node": node.id,
                    "role": role,
                    "label": node.op.label + f"[{ref.output}]" * (len(node.types) > 1),
                    "family": item.family if item.kind == "op" else "border",
                    "aside": item.detail or node.name[-200:],
                    "cells": [[shape_text(node.types[ref.output]) if node.types else "", 0]],
                }
            )
            names = dict(enumerate(operand_names(node.op)))
            operands = list(enumerate(node.inputs[:EXPRESSION_OPERANDS])) if is_open else []
            pending += [
                (f"{key}.{i}", depth + 1, names.get(i, ""), r) for i, r in reversed(operands)
            ]
        self.expression = {"rows": rows, "current": current or self.expression.get("current")}


def _cell(text: str, part: float, whole: float) -> list[Any]:
    """The text, and the share that the bar behind it shows."""
    return [text, round(min(part / whole, 1), 3)] if part and whole else ["", 0]
