"""Running a graph a few nodes at a time, in bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from workbench.ir import Constant, Graph, Node, Ref, Result, evaluate_node, postorder
from workbench.ir.evaluation import Arrays

Evaluate = Callable[[Node, Arrays], Arrays]
_LONGEST_PEEK = 200  # nodes, whose values are then all held


class Cursor:
    """Computes any value on demand, and quickly if they are asked for in about the graph's order.

    A value is held until its readers have been passed. One that is needed later is computed again.
    """

    def __init__(self, graph: Graph, inputs: Arrays, evaluate: Evaluate = evaluate_node) -> None:
        self.graph, self._evaluate = graph, evaluate
        self._inputs = {Ref(node.id): x for node, x in zip(graph.parameters, inputs, strict=True)}
        self._values: dict[Ref, np.ndarray] = {}
        self._passed = {node.id for node in graph.parameters}
        self._loose: list[Ref] = []  # values that no reader may come to drop
        needed = postorder((n.id for n in graph.results), self._operand_ids)
        self._readers = Counter(
            ref
            for node in map(graph.nodes.__getitem__, needed)
            if not isinstance(node.op, Result)
            for ref in set(node.inputs)
        )

    def peek(self, ref: Ref) -> np.ndarray:
        """The value, without moving on: all that is held stays."""
        if not self._holds(ref):
            self._compute(ref, moves_on=False)
        return self._held(ref)

    def take(self, ref: Ref) -> np.ndarray:
        """The value. The nodes behind it are passed, and what only they read is dropped."""
        if not self._holds(ref):
            self._compute(ref, moves_on=True)
        value = self._held(ref)
        self._pass(ref.node)
        # A node's outputs are asked for one by one, so these last until the next move.
        for stale in self._loose:
            if stale.node != ref.node:
                self._drop_if_read(stale)
        self._loose = list(self.graph.nodes[ref.node].outputs)
        return value

    def _holds(self, ref: Ref) -> bool:
        return ref in self._values or ref in self._inputs

    def _held(self, ref: Ref) -> np.ndarray:
        return self._values[ref] if ref in self._values else self._inputs[ref]

    def _operand_ids(self, id: int) -> list[int]:
        return [ref.node for ref in self.graph.nodes[id].inputs]

    def _compute(self, target: Ref, moves_on: bool) -> None:
        nodes = self.graph.nodes

        def missing(id: int) -> list[int]:
            return [ref.node for ref in nodes[id].inputs if not self._holds(ref)]

        plan = [nodes[id] for id in postorder([target.node], missing)]
        moves_on = moves_on or len(plan) > _LONGEST_PEEK
        wanted = Counter([target, *(ref for node in plan for ref in set(node.inputs))])
        for node in plan:
            outputs = self._evaluate(node, [self._held(ref) for ref in node.inputs])
            self._values.update(zip(node.outputs, outputs, strict=True))
            if node.id in self._passed:
                self._loose += node.outputs
            if moves_on:
                wanted.subtract(set(node.inputs))
                self._pass(node.id, wanted)
                for ref in node.inputs:
                    if not wanted[ref]:
                        self._drop_if_read(ref)

    def _pass(self, id: int, wanted: Counter[Ref] | None = None) -> None:
        def ahead(ids: list[int]) -> list[int]:
            return [id for id in ids if id not in self._passed]

        for each in list(postorder(ahead([id]), lambda at: ahead(self._operand_ids(at)))):
            node = self.graph.nodes[each]
            self._passed.add(each)
            self._readers.subtract(set(node.inputs))
            for ref in node.inputs:
                if not (wanted and wanted[ref]):
                    self._drop_if_read(ref)
            self._loose += node.outputs

    def _drop_if_read(self, ref: Ref) -> None:
        if self._readers[ref] <= 0 and self._values.pop(ref, None) is not None:
            release(self.graph.nodes[ref.node])


def release(node: Node) -> None:
    """Lets go of a weight that was read from its file, so that a run holds few at a time."""
    if isinstance(node.op, Constant) and node.op.tensor.is_lazy:
        node.op.tensor.release()
