"""Two graphs side by side, with a walk through their differences."""

from __future__ import annotations

from typing import Any

import traitlets

from workbench import analysis
from workbench.analysis.differences import Difference
from workbench.common.wording import plural
from workbench.drawing.comparison import groups_with_changes, sides_of_diff
from workbench.ir import Graph, InputError, Node, NodePath
from workbench.ir.paths import Address
from workbench.ui.node_view import Subject
from workbench.ui.side_by_side import Focus, SideBySide
from workbench.ui.view import configure


class DiffView(SideBySide):
    """Of a `Diff`, or of two graphs. `change` indexes `changes`, and is None for the overview.

    `changes` holds (old, new) for each difference in the graph's order; either may be None.
    `selected` is an id in the graph that was last clicked; set from Python, in the second.
    """

    script = "diff_view.js"

    change = traitlets.Int(None, allow_none=True).tag(sync=True)
    change_count = traitlets.Int().tag(sync=True)

    def __init__(self, first: Any, second: Any = None, **traits: Any) -> None:
        if not isinstance(first, analysis.Diff):
            first = analysis.diff(Subject.of(first).final, Subject.of(second).final)
        self.diff = first
        self.before, self.after = sides_of_diff(first)
        self.changes = [(each.old, each.new) for each in first.differences]
        super().__init__()
        self._opened = groups_with_changes(self.before, self.after)
        self.change_count = len(self.changes)
        self._refresh()
        configure(self, traits)

    def on_move(self, count: int) -> None:
        if self.changes:
            here = -max(count, 0) if self.change is None else self.change
            self.change = (here + count) % len(self.changes)

    def on_pick(self, side: int, key: str, node: int | None) -> None:
        super().on_pick(side, key, node)
        path = self.picked.path
        for difference in self.diff.differences if path else ():
            if (difference.old, difference.new)[side] is path.node:
                self._explain(difference)

    @traitlets.validate("change")
    def _check_change(self, proposal: Any) -> int | None:
        index = proposal["value"]
        if index is not None and not 0 <= index < len(self.changes):
            raise InputError(f"There is no change {index}: there are {len(self.changes)}.")
        return index

    @traitlets.observe("change")
    def _refresh(self, _: Any = None) -> None:
        if self.change is None:
            title = plural(len(self.changes), "difference") if self.changes else "No differences"
            self.caption = {
                "title": title,
                "sentence": "A new name is no change, but for an input or output.",
            }
            first = _around(self.diff.differences[0]) if self.changes else ([], [])
            self._show_whole(first, opening=len(self.changes) == 1)
            return
        self._explain(self.diff.differences[self.change])
        self._show_whole(_around(self.diff.differences[self.change]))

    def _explain(self, difference: Difference) -> None:
        node, reason = difference.new or difference.old, difference.reason
        assert node is not None
        what = reason if difference.old and difference.new else f"{reason.capitalize()}."
        self.caption = {"title": node.op.label, "sentence": what, "aside": node.name[-200:]}

    def _selected_addresses(self, inner: NodePath) -> list[list[Address]]:
        side = int(inner.outermost.graph is not self.before.graph)
        partner = _partner(self.diff, side, inner.address)
        found = [[inner.address], [partner] if partner else []]
        return found[::-1] if side else found

    def _selected_nodes(self, side: int) -> tuple[list[int], list[int]]:
        id = self.selected
        if id is None:
            return [], []
        partner = _partners(self.diff, side).get(id)
        others = [] if partner is None else [partner]
        return ([id], others) if side == 0 else (others, [id])

    def __repr__(self) -> str:
        return f"DiffView of {plural(len(self.changes), 'difference')}"


def _partners(diff: analysis.Diff, side: int) -> dict[int, int]:
    return {new: old for old, new in diff.matched.items()} if side else diff.matched


def _partner(diff: analysis.Diff, side: int, address: Address) -> Address:
    """Where a node of one side lies on the other; empty if nowhere."""
    id, *deeper = address
    if (other := _partners(diff, side).get(id)) is None:
        return ()
    if not deeper:
        return (other,)
    old, new = (other, id) if side else (id, other)
    owners = diff.before.nodes[old], diff.after.nodes[new]
    was, now = (list(owner.op.bodies.values())[deeper[0]] for owner in owners)
    inner = _partner(
        analysis.Diff(was, now, ((old, deeper[0]), (new, deeper[0]))), side, address[2:]
    )
    return (other, deeper[0], *inner) if inner else ()


def _around(difference: Difference) -> Focus:
    """Where to look on each side. A node with no partner is found by a neighbour's."""
    diff, was, now = difference
    old = [was.id] if was else _partner_nearby(diff.after, now, _partners(diff, 1))
    new = [now.id] if now else _partner_nearby(diff.before, was, _partners(diff, 0))
    return [(*diff.prefixes[0], id) for id in old], [(*diff.prefixes[1], id) for id in new]


def _partner_nearby(graph: Graph, node: Node | None, partners: dict[int, int]) -> list[int]:
    """The partner of the nearest node downstream that has one."""
    pending = [node] if node else []
    seen: set[int] = set()
    for each in pending:
        if each.id in partners:
            return [partners[each.id]]
        fresh = [user for user in graph.dependents(each) if user.id not in seen]
        seen.update(user.id for user in fresh)
        pending += fresh
    return []
