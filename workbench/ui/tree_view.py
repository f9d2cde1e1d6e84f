"""The scope hierarchy with its totals, and the expression that computes the selected value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import traitlets

from workbench.drawing.describe import operand_names, shape_text
from workbench.drawing.heat import heat, modelled_cost
from workbench.drawing.picture import hierarchy_of
from workbench.drawing.scopes import Child, Group, members_of
from workbench.drawing.theme import family_of
from workbench.ir import Graph, Ref
from workbench.ir.wording import amount, duration
from workbench.ui.inputs import extents_text
from workbench.ui.node_view import NodeView, Pick

EXPRESSION_DEPTH = 3  # levels open at first
EXPRESSION_OPERANDS = 50

Row = dict[str, Any]


@dataclass(frozen=True)
class Totals:
    """FLOPs are modelled. They are a lower bound unless `exact`: some shapes need the data."""

    nodes: int
    parameters: int
    flops: int
    exact: bool
    seconds: float


class TreeView(NodeView):
    """`extents` gives symbolic dims their values for counting FLOPs."""

    script = "tree_view.js"
    styles = ("tree_view.css",)

    scopes = traitlets.Dict().tag(sync=True)
    expression = traitlets.Dict().tag(sync=True)

    def __init__(self, item: Any, graph: Graph | None = None, **traits: Any) -> None:
        self._toggled: set[str] = set()  # rows of the expression
        self._current = ""
        super().__init__(item, graph, **traits)

    def totals(self, key: str = "") -> Totals:
        """Of the group with this key, or of the whole graph."""
        return self._totals(self._hierarchy.groups[key])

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
        self._pick(Pick(self.graph, self._hierarchy.key(node)), node)
        self._reveal()
        self._list_expression(key)

    def _load(self, graph_changed: bool) -> None:
        if graph_changed:
            self._hierarchy = hierarchy_of(self.graph)
            self._opened = self._hierarchy.first_sight()
        profile = self.subject.profile
        self._heat = heat(profile, self.graph) if profile else {}
        self._count()
        self._root_expression()

    @traitlets.observe("extents")
    def _count(self, _: Any = None) -> None:
        self._extents = self.subject.extents | self.extents
        nodes = self.graph.nodes
        costs = {
            id: modelled_cost(self.graph, nodes[id], self._extents) for id in self._hierarchy.order
        }
        self._flops = {id: cost[0] for id, cost in costs.items() if cost}
        self._known: dict[Child, Totals] = {}
        self._reveal()

    def _follow_selection(self) -> None:
        with self.hold_sync():
            self._reveal()
            self._root_expression()

    def _reveal(self) -> None:
        self._current = ""
        for node in self.nodes[:1]:
            self._opened.update(self._hierarchy.keys_around(node.id))
            self._current = self._hierarchy.key(self._hierarchy.hosts(node.id)[0])
        self._list_scopes()

    def _totals(self, child: Child) -> Totals:
        if child not in self._known:
            outline, ids = self._hierarchy.outline, members_of(child)
            sources = {source for id in ids for source in outline.producers[id]}
            working = [id for id in ids if outline.items[id].kind == "op"]
            self._known[child] = Totals(
                len(working),
                sum(outline.items[id].weights for id in sources & self._hierarchy.folded),
                sum(self._flops.get(id, 0) for id in working),
                all(id in self._flops for id in working),
                sum(self._heat[id].seconds for id in ids if id in self._heat),
            )
        return self._known[child]

    def _list_scopes(self) -> None:
        root = self._hierarchy.root
        note = f" at {extents_text(self._extents)}" if self._extents else ""
        self.scopes = {
            "rows": [self._scope_row(root, 0), *self._scope_rows(root, 1)],
            "current": self._current,
            "timed": bool(self._heat),
            "note": f"FLOPs are modelled{note}." + " Times are measured." * bool(self._heat),
        }

    def _scope_rows(self, group: Group, depth: int) -> Iterator[Row]:
        for child in group.children:
            yield self._scope_row(child, depth)
            if isinstance(child, Group) and child.key in self._opened:
                yield from self._scope_rows(child, depth + 1)

    def _scope_row(self, child: Child, depth: int) -> Row:
        own, whole = self._totals(child), self.totals()
        row: Row = {"key": self._hierarchy.key(child), "depth": depth}
        if isinstance(child, Group):
            row["label"] = child.label if depth else self.graph.name
            row["open"] = child.key in self._opened if depth else None
        else:
            node, scope = self.graph.nodes[child], "/".join(self._hierarchy.home[child].scope)
            name = node.name.lstrip("/").removeprefix(scope).lstrip("/")
            row |= {"label": node.op.label, "aside": name[-200:], "node": child}
            row["family"] = family_of(node.op) if own.nodes else "border"
        flops = amount(own.flops) if own.exact else f"≥ {amount(own.flops)}"
        row["cells"] = [
            [f"{own.nodes:,}" if isinstance(child, Group) else "", 0],
            _cell(amount(own.parameters), own.parameters, whole.parameters),
            _cell(flops, own.flops, whole.flops),
            _cell(duration(own.seconds), own.seconds, whole.seconds),
        ]
        return row

    def _root_expression(self) -> None:
        self._root = next((node.id for node in self.nodes), None)
        self._toggled.clear()
        self._list_expression("0")

    def _list_expression(self, current: str | None = None) -> None:
        rows: list[Row] = []
        pending = [] if self._root is None else [("0", 0, "", Ref(self._root))]
        while pending:
            key, depth, role, ref = pending.pop()
            node = self.graph.nodes[ref.node]
            is_open = (depth < EXPRESSION_DEPTH) != (key in self._toggled) if node.inputs else None
            item = self._hierarchy.outline.items[node.id]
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
    return [text, round(part / whole, 3)] if part and whole else ["", 0]
