"""Finding a fault that an engine shows only while its inner tensors are hidden from us.

Asking for a tensor keeps the engine from fusing across it. So each try here is a part of the
graph with no more outputs than the cut needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from workbench.comparison.cursor import Cursor, Evaluate
from workbench.comparison.judging import Judge
from workbench.comparison.peers import part_of, run_on
from workbench.comparison.reproducer import Reproducer
from workbench.comparison.structure import Structure, downstream_of_random, is_layer_output
from workbench.ir import Constant, Graph, Node, Ref, Result, WorkbenchError
from workbench.ir.evaluation import Arrays
from workbench.numerics import Agreement, Verdict

if TYPE_CHECKING:
    from workbench.backends.peers import PeerBackend


class Departure(NamedTuple):
    """On `nodes`, the engine gives a wrong value for `ref`, which is one of the outputs `ends`."""

    ref: Ref
    found: Agreement
    nodes: list[Node]
    ends: Sequence[Ref]


class Bisection:
    def __init__(
        self, peer: PeerBackend, model: Structure, inputs: Arrays, evaluate: Evaluate, judge: Judge
    ) -> None:
        self._peer, self._structure, self._graph, self._judge = peer, model, model.graph, judge
        self._inputs, self._evaluate = inputs, evaluate
        self._random = downstream_of_random(self._graph)

    def run(self) -> Departure | None:
        """The shortest start of the graph that is wrong, then the shortest end of that."""
        layers = self._layers(self._graph.order)
        late = _least(len(layers), lambda count: self._try_start(layers[count - 1]))
        if late is None:
            return None
        late = self._try(late.nodes, [late.ref]) or late
        layers = self._layers(late.nodes)

        def try_end(count: int) -> Departure | None:
            nodes = self._from(late.nodes, layers[-count])
            return self._try(nodes, [x for x in late.ends if self._graph.nodes[x.node] in nodes])

        return _least(len(layers), try_end, is_small=True) or late

    def reproducer(self, nodes: Sequence[Node], ends: Sequence[Ref]) -> Reproducer:
        model, inputs, expected = self._part(nodes, ends)
        return Reproducer(model, model, inputs, expected)

    def _layers(self, nodes: Sequence[Node]) -> list[Node]:
        static = self._structure.static
        return [node for node in nodes if node.id not in static and is_layer_output(node, 0)]

    def _from(self, nodes: Sequence[Node], first: Node) -> list[Node]:
        """Those from `first` on, with the weights and the inner nodes that they need."""
        structure, allowed = self._structure, set(nodes)
        start = structure.position[first.id]

        def is_cut(ref: Ref) -> bool:
            node = self._graph.nodes[ref.node]
            is_weight = node.id in structure.static and node.id not in structure.from_shapes
            is_early = structure.position[node.id] < start and is_layer_output(node, ref.output)
            return node not in allowed or (is_early and not is_weight)

        ends = [Ref(node.id) for node in nodes if structure.position[node.id] >= start]
        return self._in_order(structure.cone(ends, is_cut))

    def _in_order(self, nodes: Sequence[Node]) -> list[Node]:
        return sorted(nodes, key=lambda node: self._structure.position[node.id])

    def _try_start(self, last: Node) -> Departure | None:
        graph, position = self._graph, self._structure.position
        stop = position[last.id]
        ends = [
            ref
            for node in self._layers(graph.order[: stop + 1])
            for ref in node.outputs
            if any(position[x.id] > stop or isinstance(x.op, Result) for x in graph.users(ref))
        ]
        return self._try(graph.order[: stop + 1], ends)

    def _try(self, nodes: Sequence[Node], ends: Sequence[Ref]) -> Departure | None:
        ids = {node.id for node in nodes}
        needed = self._in_order(self._structure.cone(ends, lambda ref: ref.node not in ids))
        try:
            model, inputs, expected = self._part(needed, ends)
            outputs = run_on(self._peer, model, inputs) if ends else []
        except WorkbenchError:  # a part that it refuses tells nothing
            return None
        for ref, actual, wanted in zip(ends, outputs, expected, strict=True):
            found = self._judge.output(actual, wanted)
            if found.verdict is Verdict.WRONG and ref.node not in self._random:
                return Departure(ref, found, needed, ends)
        return None

    def _part(self, nodes: Sequence[Node], ends: Sequence[Ref]) -> tuple[Graph, Arrays, Arrays]:
        """With its inputs and its outputs, both from the interpreter."""
        ids, run = {node.id for node in nodes}, Cursor(self._graph, self._inputs, self._evaluate)
        cuts = {ref for node in nodes for ref in node.inputs if ref.node not in ids}
        position, nodes_by_id = self._structure.position, self._graph.nodes
        wanted = (
            ref for ref in {*cuts, *ends} if not isinstance(nodes_by_id[ref.node].op, Constant)
        )
        values = {ref: run.take(ref) for ref in sorted(wanted, key=lambda x: position[x.node])}
        model, inputs = part_of(self._structure, ends, ids, values.__getitem__, True)
        return model, inputs, [values[ref] for ref in ends]


def _least(
    most: int, attempt: Callable[[int], Departure | None], is_small: bool = False
) -> Departure | None:
    """For a count up to `most` at which `attempt` fails, while at one less it does not."""
    low, high, best = 0, most + 1, None
    while high - low > 1:
        count = (low + high) // 2
        if is_small and best is None:
            count = min(max(2 * low, 1), most)
        if found := attempt(count):
            high, best = count, found
        else:
            low = count
    return best
