"""Pairs the nodes of two graphs by structure, for the diff."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from workbench.ir import Constant, Graph, Node, Op, Tensor


def pair_nodes(before: Graph, after: Graph, ends_by_name: bool) -> dict[int, int]:
    """Ids of `before` to ids of `after`. Inputs and outputs that no name pairs go by position."""
    return _Pairing(before, after).run(ends_by_name)


class _Pairing:
    """Spreads along edges from the graphs' inputs and outputs, exact matches first."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.matched: dict[int, int] = {}
        self.taken: set[int] = set()
        self.keys = {node: _key(node.op) for graph in (before, after) for node in graph.order}

    def run(self, ends_by_name: bool) -> dict[int, int]:
        for ends in ("parameters", "results"):
            olds, news = getattr(self.before, ends), getattr(self.after, ends)
            if ends_by_name:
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
        return item.type.plain(), item.sample()
    if isinstance(item, Graph):
        return len(item.nodes)
    return tuple(map(_key, item)) if isinstance(item, tuple) else repr(item)
