"""What changed between any two graphs. Nodes are paired by structure, so names do not count."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from workbench.ir import (
    Constant,
    Graph,
    Node,
    Op,
    Ref,
    Tensor,
    TensorType,
    Terminal,
    dims,
)
from workbench.ir.display import Displayable
from workbench.ir.graph import require_graph
from workbench.rewrite import Trace

_NODES_SHOWN = 8


class Diff(Displayable):
    """`matched` maps the ids of `before` to those of `after`. False if nothing differs."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.matched = _Pairing(before, after).run()
        self._taken = set(self.matched.values())
        self.removed = [node for node in before.order if node.id not in self.matched]
        self.added = [node for node in after.order if node.id not in self._taken]

    @cached_property
    def changed(self) -> list[tuple[Node, Node]]:
        kept = (node for node in self.before.order if node.id in self.matched)
        return [(old, self.after.nodes[self.matched[old.id]]) for old in kept if self.reason(old)]

    def reason(self, old: Node) -> str:
        """How a node of `before` differs from its counterpart; empty if it does not."""
        new = self.after.nodes[self.matched[old.id]]
        reasons = []
        if not isinstance(old.op, Terminal) or isinstance(old.op, Constant):
            for name, was in old.op.attributes.items():
                if not _same(was, now := getattr(new.op, name)):
                    is_large = isinstance(was, Graph | Tensor)
                    reasons.append(f"its {name} differs" if is_large else f"{name}: {was} -> {now}")
        if list(map(_outline, old.types)) != list(map(_outline, new.types)):
            reasons.append(" -> ".join(", ".join(map(repr, node.types)) for node in (old, new)))
        if len(old.inputs) != len(new.inputs):
            reasons.append(f"operands: {len(old.inputs)} -> {len(new.inputs)}")
        elif self._is_rewired(old.inputs, new.inputs) and (
            not old.op.commutative or self._is_rewired(old.inputs, new.inputs[::-1])
        ):
            reasons.append("it reads other values")
        return "; ".join(reasons)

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
    """The nodes added, removed and changed from one graph to another. A new name is no change."""
    return Diff(*(x.graph if isinstance(x, Trace) else require_graph(x) for x in (before, after)))


class _Pairing:
    """Spreads along edges from the graphs' inputs and outputs, exact matches first."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.matched: dict[int, int] = {}
        self.taken: set[int] = set()
        self.keys = {node: _key(node.op) for graph in (before, after) for node in graph.order}

    def run(self) -> dict[int, int]:
        for ends in ("parameters", "results"):
            olds, news = getattr(self.before, ends), getattr(self.after, ends)
            self._pair_unique(olds, news, lambda graph, node: node.name)
            for old, new in zip(*self._free(olds, news), strict=False):
                self._pair(old, new)
        for old in self.before.order:  # two stages of one trace share their records
            if (same := self.after.nodes.get(old.id)) and same.origin is old.origin:
                self._pair(old, same)
        self._spread(exactly=True)
        self._pair_unique(self.before.order, self.after.order, self._signature)
        self._spread(exactly=True)
        self._pair_unique(self.before.order, self.after.order, self._named)
        self._spread(exactly=False)
        self._pair_unique(self.before.order, self.after.order, self._with_operands)
        self._spread(exactly=False)
        return self.matched

    def _pair(self, old: Node, new: Node) -> bool:
        is_free = old.id not in self.matched and new.id not in self.taken
        if is_free and (type(old.op), old.op.label) == (type(new.op), new.op.label):
            self.matched[old.id] = new.id
            self.taken.add(new.id)
            return True
        return False

    def _free(self, olds: Iterable[Node], news: Iterable[Node]) -> tuple[list[Node], list[Node]]:
        return (
            [node for node in olds if node.id not in self.matched],
            [node for node in news if node.id not in self.taken],
        )

    def _pair_unique(
        self, olds: Iterable[Node], news: Iterable[Node], key: Callable[[Graph, Node], Hashable]
    ) -> None:
        groups: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate(self._free(olds, news)):
            for node in nodes:
                groups[key((self.before, self.after)[side], node)][side].append(node)
        for name, (left, right) in groups.items():
            if name is not None and len(left) == len(right) == 1:
                self._pair(left[0], right[0])

    def _signature(self, graph: Graph, node: Node) -> Hashable:
        """The op and its weights. Without weights, being one of a kind proves too little."""
        operands = (graph.nodes[ref.node] for ref in node.inputs)
        weights = tuple(self.keys[x] for x in operands if isinstance(x.op, Constant))
        return (self.keys[node], weights) if weights else None

    def _with_operands(self, graph: Graph, node: Node) -> Hashable:
        operands = tuple(self.keys[graph.nodes[ref.node]] for ref in node.inputs)
        return (self.keys[node], operands) if operands else None

    def _named(self, graph: Graph, node: Node) -> Hashable:
        """A name is a hint, for what structure left open. A made-up one is none."""
        return None if node.name == f"{node.op.label}_{node.id}" else (node.op.label, node.name)

    def _spread(self, exactly: bool) -> None:
        self._spread_forward(exactly)
        for old in reversed(self.before.order):
            if old.id in self.matched:
                new = self.after.nodes[self.matched[old.id]]
                for order in (1, -1) if old.op.commutative else (1,):
                    for a, b in zip(old.inputs, new.inputs[::order], strict=False):
                        was, now = self.before.nodes[a.node], self.after.nodes[b.node]
                        if not exactly or self.keys[was] == self.keys[now]:
                            self._pair(was, now)

    def _spread_forward(self, exactly: bool) -> None:
        def contexts(graph: Graph, node: Node, ids: Callable[[int], int | None]) -> list[Hashable]:
            operands = [
                self.keys[x]
                if isinstance((x := graph.nodes[id]).op, Constant)
                else (ids(id), output)
                for id, output in node.inputs
            ]
            whole = frozenset(operands) if node.op.commutative else tuple(operands)
            edges = (
                (node.op.label, 0 if node.op.commutative else place, operand)
                for place, (operand, ref) in enumerate(zip(operands, node.inputs, strict=True))
                if not isinstance(graph.nodes[ref.node].op, Constant)
            )
            return [(self.keys[node], whole), *([] if exactly else edges)] if operands else []

        olds, news = self._free(self.before.order, self.after.order)
        waiting: dict[Hashable, list[Node]] = defaultdict(list)
        for new in reversed(news):
            for context in contexts(self.after, new, lambda id: id):
                waiting[context].append(new)
        for old in olds:
            for context in contexts(self.before, old, self.matched.get):
                candidates = waiting.get(context, [])
                while candidates and old.id not in self.matched:
                    self._pair(old, candidates.pop())


def _key(item: Any) -> Hashable:
    """Equal for equal ops. Tensors are only sampled, and bodies only counted."""
    if isinstance(item, Op):
        return item.label, *map(_key, item.attributes.values())
    if isinstance(item, Tensor):
        data = item.array
        return item.type.plain(), data.flat[:: max(1, data.size // 16)].tobytes()
    if isinstance(item, Graph):
        return len(item.nodes)
    return tuple(map(_key, item)) if isinstance(item, tuple) else repr(item)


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
