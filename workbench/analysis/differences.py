"""What changed between any two graphs. Only the names of inputs and outputs count."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis.pairing import pair_nodes
from workbench.common.wording import exact_elements, plural
from workbench.ir import Constant, Graph, Node, Op, Ref, Tensor, TensorType, Terminal, dims
from workbench.ir.display import Displayable
from workbench.ir.graph import require_graph
from workbench.ir.paths import Address
from workbench.rewrite import Trace

_NODES_SHOWN = 8
_LONGEST_LITERAL = 4  # elements of a constant that is written out before and after
_CHUNK = 1 << 20  # elements at a time, so that a large weight is never copied whole

# Measuring a weight reads all of it, so that waits until somebody asks.
_Reason = str | Callable[[], str]


class Difference(NamedTuple):
    """A node that was removed, added or changed. `diff` is of the graphs or bodies that hold it."""

    diff: Diff
    old: Node | None
    new: Node | None

    @property
    def reason(self) -> str:
        if self.old and self.new:
            return self.diff.reason(self.old)
        return "added" if self.new else "removed"

    def __repr__(self) -> str:
        return f"{self.new or self.old}: {self.reason}"


class Diff(Displayable):
    """`matched` maps the ids of `before` to those of `after`. False if nothing differs.

    For two bodies, `prefixes` holds how the addresses of their nodes begin.
    """

    def __init__(
        self, before: Graph, after: Graph, prefixes: tuple[Address, Address] = ((), ())
    ) -> None:
        self.before, self.after, self.prefixes = before, after, prefixes
        self._is_of_bodies = bool(prefixes[0])  # whose inputs and outputs go by position alone
        self.matched = pair_nodes(before, after, ends_by_name=not self._is_of_bodies)
        self._taken = set(self.matched.values())
        self.removed = [node for node in _reading_order(before) if node.id not in self.matched]
        self.added = [node for node in _reading_order(after) if node.id not in self._taken]
        self._reasons: dict[int, list[_Reason]] = {}
        self._bodies: dict[int, dict[int, Diff]] = {}

    @cached_property
    def changed(self) -> list[tuple[Node, Node]]:
        kept = (node for node in _reading_order(self.before) if node.id in self.matched)
        return [(old, self._partner(old)) for old in kept if self._own(old) or self.bodies(old)]

    @cached_property
    def differences(self) -> list[Difference]:
        """All of them in the graph's order. Those in a body stand where its loop or branch does."""
        place = {node.id: index for index, node in enumerate(_reading_order(self.after))}
        gaps = self._gaps(place)
        pairs: list[tuple[tuple[int, int], Node | None, Node | None]] = []
        pairs += [((gaps[old.id], 0), old, None) for old in self.removed]
        pairs += [((place[new.id], 1), None, new) for new in self.added]
        pairs += [((place[new.id], 1), old, new) for old, new in self.changed]
        found = []
        for _, old, new in sorted(pairs, key=lambda pair: pair[0]):
            if not (old and new) or self._own(old):
                found.append(Difference(self, old, new))
            for inner in self.bodies(old).values() if old and new else ():
                found += inner.differences
        return found

    def reason(self, old: Node) -> str:
        """How a node of `before` differs from its counterpart; empty if it does not."""
        reasons = [each if isinstance(each, str) else each() for each in self._own(old)]
        roles = list(old.op.bodies)
        for position, inner in self.bodies(old).items():
            first, *others = inner.differences
            more = f", and {len(others):,} more" * bool(others)
            reasons.append(f"its {roles[position]} differs ({first}{more})")
        return "; ".join(reasons)

    def bodies(self, old: Node) -> dict[int, Diff]:
        """The diffs of those bodies of a matched node that differ, by their position in its op."""
        if old.id not in self._bodies:
            new, (left, right) = self._partner(old), self.prefixes
            pairs = enumerate(zip(old.op.bodies.values(), new.op.bodies.values(), strict=False))
            diffs = {
                i: Diff(was, now, ((*left, old.id, i), (*right, new.id, i)))
                for i, (was, now) in pairs
                if was is not now
            }
            self._bodies[old.id] = {i: inner for i, inner in diffs.items() if inner}
        return self._bodies[old.id]

    def _partner(self, old: Node) -> Node:
        return self.after.nodes[self.matched[old.id]]

    def _gaps(self, place: dict[int, int]) -> dict[int, int]:
        """For each node of `before`, the place in `after` ahead of which it belongs."""
        order = _reading_order(self.before)
        gaps: dict[int, int] = {}
        following = 0
        for old in order:
            if old.id in self.matched:
                gaps[old.id] = place[self.matched[old.id]]
                following = following if isinstance(old.op, Constant) else gaps[old.id] + 1
            else:
                producers = (gaps[ref.node] + (ref.node in self.matched) for ref in old.edges)
                gaps[old.id] = max([following, *producers])
        # Branches may have changed places, and a node must not come after its user.
        for old in reversed(self.removed):
            gaps[old.id] = min(gaps[node.id] for node in (old, *self.before.dependents(old)))
        return gaps

    def _own(self, old: Node) -> list[_Reason]:
        """How a node differs, apart from what its bodies hold."""
        if old.id not in self._reasons:
            self._reasons[old.id] = list(self._compare(old, self._partner(old)))
        return self._reasons[old.id]

    def _compare(self, old: Node, new: Node) -> Iterator[_Reason]:
        if isinstance(old.op, Terminal) and not isinstance(old.op, Constant):
            if old.name != new.name and not self._is_of_bodies:
                yield f"name: {old.name!r} -> {new.name!r}"
            if old.id in self._moves:
                yield self._moves[old.id]
        else:
            bodies = old.op.bodies
            for name, was in old.op.attributes.items():
                if name not in bodies and not _same(was, now := getattr(new.op, name)):
                    yield partial(_change_text, name, was, now)
        if list(map(_outline, old.types)) != list(map(_outline, new.types)):
            yield " -> ".join(", ".join(map(repr, node.types)) for node in (old, new))
        if len(old.inputs) != len(new.inputs):
            yield f"operands: {len(old.inputs)} -> {len(new.inputs)}"
        elif self._is_rewired(old.inputs, new.inputs) and (
            not old.op.commutative or self._is_rewired(old.inputs, new.inputs[::-1])
        ):
            yield "it reads other values"
        waited = {self.matched[id] for id in old.after if id in self.matched}
        if waited != self._taken.intersection(new.after):
            yield "it waits for other nodes"

    @cached_property
    def _moves(self) -> dict[int, str]:
        """The inputs and outputs that changed places. To make room for a new one is no move."""
        moves = {}
        for kind, ends in (("input", "parameters"), ("output", "results")):
            was, now = (
                {node.id: place for place, node in enumerate(getattr(graph, ends))}
                for graph in (self.before, self.after)
            )
            kept = [id for id in was if id in self.matched]
            for id, in_its_place in zip(kept, (id for id in now if id in self._taken), strict=True):
                if (partner := self.matched[id]) != in_its_place and was[id] != now[partner]:
                    moves[id] = f"{kind} {was[id]} -> {kind} {now[partner]}"
        return moves

    def _is_rewired(self, olds: Iterable[Ref], news: Iterable[Ref]) -> bool:
        # Beside a node that came or went, a new edge is no news.
        for old, new in zip(olds, news, strict=True):
            both_stay = old.node in self.matched and new.node in self._taken
            if both_stay and Ref(self.matched[old.node], old.output) != new:
                was, now = self.before.nodes[old.node].op, self.after.nodes[new.node].op
                if not (isinstance(was, Constant) and _same(was, now)):
                    return True
        return False

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __repr__(self) -> str:
        changed = [f"{old}: {self.reason(old)}" for old, _ in self.changed[:_NODES_SHOWN]]
        added, removed = len(self.added), len(self.removed)
        lines = [f"Diff: {added} added, {removed} removed, {len(self.changed)} changed"]
        for mark, nodes in (("+", self.added), ("-", self.removed), ("~", changed)):
            lines += [f"  {mark} {node}" for node in nodes[:_NODES_SHOWN]]
        return "\n".join(lines)


def diff(before: Graph | Trace, after: Graph | Trace) -> Diff:
    """The nodes added, removed and changed from one graph to another.

    A new name is no change, but for an input or output; nor may those change places.
    """
    old, new = (x.graph if isinstance(x, Trace) else require_graph(x) for x in (before, after))
    return Diff(old, new)


def _reading_order(graph: Graph) -> list[Node]:
    """The graph's order, but with each constant just ahead of the first node that reads it."""
    order: dict[Node, None] = {}
    for node in graph.order:
        if not (isinstance(node.op, Constant) and graph.is_used(node)):
            order.update(dict.fromkeys([*(graph.nodes[ref.node] for ref in node.edges), node]))
    return list(order)


def _change_text(name: str, was: Any, now: Any) -> str:
    if isinstance(was, Tensor) and isinstance(now, Tensor) and was.type.dims == now.type.dims:
        return _weight_change(was.array, now.array)
    return f"its {name} differs" if isinstance(was, Graph | Tensor) else f"{name}: {was} -> {now}"


def _weight_change(was: np.ndarray, now: np.ndarray) -> str:
    """By how much the elements of a constant differ."""
    if was.size <= _LONGEST_LITERAL:
        return f"{exact_elements(was)} -> {exact_elements(now)}"
    count = nonfinite = 0
    largest = peak = 0.0
    for start in range(0, was.size, _CHUNK):
        old, new = (x.flat[start : start + _CHUNK] for x in (was, now))
        wide_old, wide_new = old.astype(np.float64), new.astype(np.float64)
        differs = old != new if old.dtype == new.dtype else wide_old != wide_new
        differs &= ~(np.isnan(wide_old) & np.isnan(wide_new))
        finite = np.isfinite(wide_old) & np.isfinite(wide_new)
        count += int(differs.sum())
        nonfinite += int((differs & ~finite).sum())
        largest = max(largest, abs(wide_new[finite] - wide_old[finite]).max(initial=0))
        peak = max(peak, abs(wide_old[finite]).max(initial=0))
    if not count:
        return "its values are equal, but not their bits"
    text = f"{count:,} of {plural(was.size, 'element')} changed"
    if largest:
        text += f", by up to {largest:.3g} (the old values reach ±{peak:.3g})"
    return text + f", {nonfinite:,} to or from NaN or infinity" * bool(nonfinite)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Op) and type(a) is type(b):
        return all(map(_same, a.attributes.values(), b.attributes.values()))
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return Tensor(np.asarray(a.array)) == Tensor(np.asarray(b.array))
    if isinstance(a, Graph) and isinstance(b, Graph):
        return not Diff(a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b or repr(a) == repr(b))


def _outline(type: TensorType) -> Hashable:
    """A type with its unknown extents blanked, as those are named after node ids."""

    def shown(dim: Any) -> Any:
        return None if any(name.startswith("?") for name in dims.symbols_of([dim])) else dim

    return type.dtype, type.dims and tuple(map(shown, type.dims)), type.layout
