"""Which bodies of If, Loop and Scan a run entered, and with what."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from workbench import ops
from workbench.ir import FusedOp, Graph, Node, WorkbenchError, evaluate_graph, evaluate_node
from workbench.ir.evaluation import Arrays


def has_control_flow(node: Node) -> bool:
    """Whether it has a body that a run may leave out. A fused kernel's body always runs."""
    return isinstance(node.op, ops.If | ops.Loop | ops.Scan)


class Coverage:
    """Runs graphs, and tells which of their bodies never ran.

    A body that all the graphs share is left out of account: it cannot make them differ.
    """

    def __init__(self, *graphs: Graph) -> None:
        self._bodies = [dict(_reachable_bodies(graph)) for graph in graphs]
        self._entered: set[Graph] = set()

    def run(self, graph: Graph, inputs: Arrays) -> Arrays:
        self._entered.add(graph)
        return evaluate_graph(graph, inputs, self.run_node)

    def run_node(self, node: Node, operands: Arrays) -> Arrays:
        if not has_control_flow(node) or not self.missed:
            return evaluate_node(node, operands)
        if isinstance(node.op, ops.ControlFlow):
            return node.op.execute_on_host(self.run, *operands)
        if (first_turn := body_arguments(node, operands)) is not None:
            self.run(node.op.bodies["body"], first_turn)
        return evaluate_node(node, operands)

    @property
    def missed(self) -> str | None:
        """A phrase for the first body that could have run and did not."""
        for bodies in self._bodies:
            for body, phrase in bodies.items():
                is_shared = len(self._bodies) > 1 and all(body in each for each in self._bodies)
                if body not in self._entered and not is_shared:
                    return phrase
        return None


def inputs_for_other_branches(graph: Graph, inputs: Arrays) -> tuple[list[Arrays], str | None]:
    """Variants of `inputs` that run more of the graph's bodies, and what none of them reaches.

    Each has one flag negated, or one count raised from 0.
    """
    coverage = Coverage(graph)
    found: list[Arrays] = []
    if not coverage.missed:
        return found, None
    try:
        coverage.run(graph, inputs)
    except WorkbenchError:
        return (
            found,
            coverage.missed and "the interpreter cannot tell which bodies the inputs reach",
        )
    for place, x in enumerate(inputs):
        if (
            coverage.missed
            and x.size == 1
            and (x.dtype == bool or (x.dtype.kind in "iu" and not x))
        ):
            changed = [*inputs[:place], np.asarray(x == 0, x.dtype), *inputs[place + 1 :]]
            with suppress(WorkbenchError):
                coverage.run(graph, changed)
                found.append(changed)
    return found, coverage.missed


def _reachable_bodies(graph: Graph) -> Iterator[tuple[Graph, str]]:
    for node in filter(has_control_flow, graph.order):
        bodies = dict(node.op.bodies)
        first, *others = (type.integers for type in graph.input_types(node))
        if isinstance(node.op, ops.If) and first:
            del bodies["else_body" if first[0] else "then_body"]
        elif isinstance(node.op, ops.Loop) and ((first and first[0] <= 0) or others[0] == (0,)):
            continue
        for role, body in bodies.items():
            yield body, f"the inputs never reach the {role.replace('_', ' ')} of {node}"
            yield from _reachable_bodies(body)


def body_arguments(node: Node, operands: Arrays) -> Sequence[np.ndarray] | None:
    """What a node's bodies are given, whether or not its condition lets them run.

    A Loop's are those of its first turn. None is for a node whose bodies get nothing known.
    """
    op = node.op
    if isinstance(op, ops.If):
        return operands[1:]
    if isinstance(op, ops.Loop):
        return [np.array(0, np.int64), np.array(True), *operands[2:]]
    if isinstance(op, ops.Scan):
        first, last = op.carried, op.carried + op.scanned
        if not len(operands[first]):
            return None
        rows = [np.asarray(x[0]) for x in operands[first:last]]
        return [*operands[:first], *rows, *operands[last:]]
    return operands if isinstance(op, FusedOp) else None
