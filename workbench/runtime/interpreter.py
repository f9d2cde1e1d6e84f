"""The NumPy interpreter: the reference that rewrites and kernels are checked against."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from workbench.ir import (
    Constant,
    Graph,
    GraphError,
    Node,
    RunError,
    StoredCall,
    TensorType,
    Terminal,
    UnsupportedError,
    evaluate_graph,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.ops.collectives import Collective
from workbench.ops.foreign import fault_of
from workbench.rewrite import Trace
from workbench.runtime.backend import Backend
from workbench.runtime.executable import Executable, Observer
from workbench.runtime.profile import Event, Kind


class Interpreter(Backend):
    """Runs any graph, dynamic ones included, node by node."""

    name = "interpreter"

    @property
    def device_name(self) -> str:
        return "NumPy on the host"

    def declines(self, call: StoredCall) -> str | None:
        missing = next(_unrunnable(call.node), None)
        return None if missing is None else f"nothing defines how {missing.op.label} is computed"

    def build(self, trace: Trace) -> Executable:
        require_runnable(trace.graph)
        return InterpretedGraph(self, trace)


class InterpretedGraph(Executable):
    def run(self, inputs: Arrays) -> list[np.ndarray]:
        outputs = evaluate_graph(self.trace.graph, inputs, self._evaluate)
        try:
            return [np.array(output, order="C") for output in outputs]
        except (MemoryError, ValueError) as error:  # a broadcast took no room until now
            raise RunError(f"The outputs do not fit in memory: {error}") from None

    def run_timed(self, inputs: Arrays) -> list[Event]:
        events: list[Event] = []

        def timed(node: Node, operands: Arrays) -> Arrays:
            start = time.perf_counter()
            outputs = self._evaluate(node, operands)
            duration = time.perf_counter() - start
            if not isinstance(node.op, Terminal):
                # The clock stands still while the cost is modelled.
                elapsed = events[-1].start + events[-1].duration if events else 0.0
                events.append(node_event(node, "kernel", elapsed, duration, operands, outputs))
            return outputs

        evaluate_graph(self.trace.graph, inputs, timed)
        return events

    def run_observed(self, inputs: Arrays, observe: Observer) -> None:
        def observed(node: Node, operands: Arrays) -> Arrays:
            outputs = self._evaluate(node, operands)
            if not isinstance(node.op, Terminal):
                for ref, output in zip(node.outputs, outputs, strict=True):
                    observe(ref, output)
            return outputs

        evaluate_graph(self.trace.graph, inputs, observed)

    def release(self) -> None:
        super().release()
        vars(self).pop("_constants", None)

    @cached_property
    def _constants(self) -> dict[int, Arrays]:
        """Held here, since the cache of folded constants is too small for a large model."""
        nodes = self.trace.graph.nodes.values()
        return {node.id: [node.op.tensor.array] for node in nodes if isinstance(node.op, Constant)}

    def _evaluate(self, node: Node, operands: Arrays) -> Arrays:
        return self._constants.get(node.id) or evaluate_node(node, operands)


def node_event(
    node: Node, kind: Kind, start: float, duration: float, inputs: Arrays, outputs: Arrays
) -> Event:
    """The event for a node that ran in NumPy, costed at the shapes that it really had."""
    input_types, output_types = (
        [TensorType.of_array(x) for x in side] for side in (inputs, outputs)
    )
    cost = node.op.cost(input_types, output_types)
    flops, moved = (amount if isinstance(amount, int) else 0 for amount in cost)
    shapes = ", ".join(map(repr, input_types))
    kind = "communication" if isinstance(node.op, Collective) else kind
    return Event(node.name, kind, node.id, start, duration, flops, moved, shapes)


def require_runnable(graph: Graph) -> None:
    """Raise one error that lists every op which nothing knows how to compute."""
    missing = [found for node in graph.order for found in _unrunnable(node)]
    for node in (node for node in missing if fault_of(node.op)):
        raise GraphError(f"The graph cannot run, as {node} is invalid: {fault_of(node.op)}")
    if missing:
        counts = Counter(node.op.label for node in missing)
        example = {node.op.label: node.name for node in reversed(missing)}
        listed = ", ".join(f"{op} ({n}, such as {example[op]!r})" for op, n in counts.items())
        raise UnsupportedError(f"The graph cannot run, as these ops are unsupported: {listed}.")


def _unrunnable(node: Node) -> Iterator[Node]:
    if not node.op.can_evaluate and not isinstance(node.op, Terminal):
        yield node
    bodies: Sequence[Graph] = list(node.op.bodies.values())
    for body in bodies:
        for inner in body.order:
            yield from _unrunnable(inner)
