"""Two graphs side by side, with a walk through their differences."""

from __future__ import annotations

from typing import Any

import traitlets

from workbench import analysis
from workbench.drawing.comparison import Side, groups_with_changes, sides_of_diff
from workbench.ir import InputError, Node
from workbench.ir.wording import plural
from workbench.ui.node_view import Subject
from workbench.ui.side_by_side import SideBySide
from workbench.ui.view import configure


class DiffView(SideBySide):
    """Of a `Diff`, or of two graphs. `change` indexes `changes`, and is None for the overview.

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
        self.changes = self._in_reading_order()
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
        for change in self.changes:
            if (picked := change[side]) and picked.id == node:
                self._explain(*change)

    def _in_reading_order(self) -> list[tuple[Node | None, Node | None]]:
        """Each difference as (old, new), either of which may be None."""

        def place(side: Side) -> dict[int, float]:
            return {node.id: i / len(side.graph.order) for i, node in enumerate(side.graph.order)}

        old, new = place(self.before), place(self.after)
        changes: list[tuple[float, Node | None, Node | None]] = []
        changes += [(old[node.id], node, None) for node in self.diff.removed]
        changes += [(new[node.id], None, node) for node in self.diff.added]
        changes += [(new[now.id], was, now) for was, now in self.diff.changed]
        return [change[1:] for change in sorted(changes, key=lambda change: change[0])]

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
                "sentence": "A node that was only renamed is no change.",
            }
            first = self._around(*self.changes[0]) if self.changes else ([], [])
            self._show_whole(first, opening=len(self.changes) == 1)
            return
        self._explain(*self.changes[self.change])
        self._show_whole(self._around(*self.changes[self.change]))

    def _explain(self, was: Node | None, now: Node | None) -> None:
        node = now or was
        assert node is not None
        what = self.diff.reason(was) if was and now else "Added." if now else "Removed."
        self.caption = {"title": node.op.label, "sentence": what, "aside": node.name[-200:]}

    def _around(self, was: Node | None, now: Node | None) -> tuple[list[int], list[int]]:
        """Where to look on each side. A node with no partner is found by a neighbour's."""
        forward, backward = self.diff.matched, self._backward
        old = [was.id] if was else _partner_nearby(self.after, now, backward)
        return old, [now.id] if now else _partner_nearby(self.before, was, forward)

    @property
    def _backward(self) -> dict[int, int]:
        return {new: old for old, new in self.diff.matched.items()}

    def _selected_nodes(self, side: int) -> tuple[list[int], list[int]]:
        id = self.selected
        if id is None:
            return [], []
        partner = (self.diff.matched if side == 0 else self._backward).get(id)
        others = [] if partner is None else [partner]
        return ([id], others) if side == 0 else (others, [id])

    def __repr__(self) -> str:
        return f"DiffView of {plural(len(self.changes), 'difference')}"


def _partner_nearby(side: Side, node: Node | None, partners: dict[int, int]) -> list[int]:
    """The partner of the nearest node downstream that has one."""
    pending = [node] if node else []
    seen: set[int] = set()
    for each in pending:
        if each.id in partners:
            return [partners[each.id]]
        fresh = [user for user in side.graph.dependents(each) if user.id not in seen]
        seen.update(user.id for user in fresh)
        pending += fresh
    return []
