"""Checking each value that an engine shows against the interpreter, on the engine's operands."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from workbench.analysis.branches import Coverage, has_control_flow
from workbench.comparison import peers
from workbench.comparison.bisection import Bisection
from workbench.comparison.cursor import Cursor, Evaluate, release
from workbench.comparison.judging import Judge
from workbench.comparison.report import Span, TensorReport, layer_names
from workbench.comparison.reproducer import Reproducer
from workbench.comparison.structure import Structure, is_layer_output, is_random, tensor_name
from workbench.ir import (
    Call,
    Graph,
    Node,
    Parameter,
    Ref,
    UnsupportedError,
    WorkbenchError,
    evaluate_node,
    postorder,
)
from workbench.ir.evaluation import Arrays
from workbench.numerics import (
    KERNEL,
    Agreement,
    Tolerance,
    Verdict,
    agreement,
    distance,
    quantized_types,
    rounding_step,
)
from workbench.numerics.noise import kernel_agreement
from workbench.runtime import Executable

if TYPE_CHECKING:
    from workbench.backends.peers import PeerBackend


class EngineCheck:
    """`rows` fills as the engine shows its values."""

    def __init__(
        self, model: Structure, inputs: Arrays, evaluate: Evaluate, tolerance: float | None
    ) -> None:
        self._structure, self._graph = model, model.graph
        self._inputs, self._evaluate, self._tolerance = inputs, evaluate, tolerance
        self._shadow = _Shadow(self._graph, inputs)
        self._free: Cursor | None = Cursor(self._graph, inputs, evaluate)
        self.rows: dict[Ref, TensorReport] = {}

    def run_executable(self, executable: Executable) -> None:
        executable.run_observed(self._inputs, self._observe)
        kernels = {kernel.node.id: kernel.name for kernel in executable.kernels}
        for ref, row in self.rows.items():
            self.rows[ref] = replace(row, kernel=kernels.get(ref.node, ""))

    def run_peer(self, peer: PeerBackend) -> None:
        def refused(ref: Ref, reason: str) -> None:
            self.rows[ref] = self._row(ref, Agreement(Verdict.NOT_CHECKED, 0.0, reason), None)

        peers.run_observed(peer, self._structure, self._inputs, self._observe, refused)
        for ref, row in self.rows.items():
            if row.verdict is Verdict.WRONG:
                alone = self._alone(peer, ref, row)
                if alone is None or alone.verdict is Verdict.WRONG:
                    break
                remark = "" if alone.ok else alone.summary
                self.rows[ref] = replace(
                    row, error=alone.error, verdict=alone.verdict, remark=remark
                )

    def _alone(self, peer: PeerBackend, ref: Ref, row: TensorReport) -> Agreement | None:
        """Showing every tensor can bring out faults of its own, which the user's model never meets.

        So the first layer to be blamed must be wrong as a model by itself too.
        """
        try:
            case = row.reproducer
            actual = peers.run_on(peer, case.model, case.inputs)[ref.output]
        except WorkbenchError:
            return None
        judge = Judge.of(self._structure, None, self._tolerance)
        return judge.layer(actual, case.outputs[ref.output], row.nodes, lambda: None)

    def bisect(self, peer: PeerBackend) -> None:
        """For a model whose outputs are wrong on `peer`, though each of its layers was right."""
        judge = Judge.of(self._structure, None, self._tolerance)
        search = Bisection(peer, self._structure, self._inputs, self._evaluate, judge)
        if (departure := search.run()) is None:
            return
        ref, found, nodes, ends = departure
        count = len(layer_names(nodes))
        when = f"it runs these {count} nodes together" if count > 1 else "it has the whole model"
        self.rows[ref] = replace(
            self.rows.get(ref) or self._row(ref, found, None),
            error=found.error,
            accumulated=found.error,
            verdict=Verdict.WRONG,
            remark=f"the engine goes wrong only when {when}; {found.summary}",
            nodes=nodes,
            _reproduce=partial(search.reproducer, nodes, ends),
        )

    def _observe(self, ref: Ref, array: np.ndarray) -> None:
        if ref not in self.rows:
            actual = np.array(array)
            found = _agreement(self._shadow, ref, actual, self._tolerance)
            self._shadow.replace(ref, actual)
            self.rows[ref] = replace(
                self._row(ref, found, actual), accumulated=self._accumulated(ref, actual)
            )

    def _accumulated(self, ref: Ref, actual: np.ndarray) -> float:
        try:
            return distance(actual, self._free.take(ref)) if self._free else math.nan
        except WorkbenchError:  # the layer's own verdict says why
            self._free = None
            return math.nan

    def _row(self, ref: Ref, found: Agreement, actual: np.ndarray | None) -> TensorReport:
        structure, nodes = self._structure, self._graph.nodes
        layer = structure.cone([ref], lambda x: is_layer_output(nodes[x.node], x.output))
        return TensorReport(
            nodes[ref.node],
            ref.output,
            "",
            found.error,
            found.verdict,
            *Span.of(actual),
            remark="" if found.ok else found.summary,
            name=tensor_name(nodes[ref.node], ref.output),
            nodes=layer,
            _reproduce=partial(_reproducer, structure, self._inputs, self._evaluate, layer, ref),
        )


def _reproducer(
    structure: Structure, inputs: Arrays, evaluate: Evaluate, nodes: Sequence[Node], end: Ref
) -> Reproducer:
    run, ids = Cursor(structure.graph, inputs, evaluate), {node.id for node in nodes}
    ends = structure.graph.nodes[end.node].outputs
    model, arrays = peers.part_of(structure, ends, ids, run.take)
    return Reproducer(model, model, arrays, [np.array(run.take(ref)) for ref in ends])


class _Shadow:
    """The interpreter, following a backend's run. It drops each value after its last reader."""

    def __init__(self, graph: Graph, inputs: Arrays) -> None:
        self.graph = graph
        self.values = {Ref(node.id): x for node, x in zip(graph.parameters, inputs, strict=True)}
        self._done = {node.id for node in graph.parameters}
        self._reads: Counter[Ref] = Counter()
        self._latest: tuple[int, Arrays] = (-1, ())

    def catch_up(self, id: int) -> Arrays | None:
        """Run a node and the unseen ones before it, such as views. Gives its operands."""

        def waiting(ids: Sequence[int]) -> list[int]:
            return [id for id in ids if id not in self._done]

        nodes = self.graph.nodes
        for each in postorder(
            waiting([id]), lambda at: waiting([r.node for r in nodes[at].inputs])
        ):
            self._run(nodes[each])
        return self._latest[1] if self._latest[0] == id else None

    def replace(self, ref: Ref, actual: np.ndarray) -> None:
        """The later nodes get what the engine gave them."""
        if self._reads[ref] < self.graph.user_count(ref):
            self.values[ref] = actual
        else:
            self.values.pop(ref, None)

    def _run(self, node: Node) -> None:
        self._done.add(node.id)
        operands = [self.values[ref] for ref in node.inputs]
        self._latest = node.id, operands
        for ref in set(node.inputs):
            self._reads[ref] += 1
            if self._reads[ref] == self.graph.user_count(ref):
                del self.values[ref]
                release(self.graph.nodes[ref.node])
        self.values.update(zip(node.outputs, evaluate_node(node, operands), strict=True))


def _agreement(shadow: _Shadow, ref: Ref, actual: np.ndarray, tolerance: float | None) -> Agreement:
    node = shadow.graph.nodes[ref.node]
    try:
        operands = shadow.catch_up(node.id)
    except UnsupportedError as error:
        return Agreement(Verdict.NOT_CHECKED, 0.0, str(error))
    except WorkbenchError as failure:
        return Agreement(Verdict.WRONG, math.inf, f"the interpreter stops: {failure}")
    expected = shadow.values.get(ref)
    if is_random(node):
        return Agreement(Verdict.NOT_CHECKED, 0.0, "it cannot be run again to the same result")
    if expected is None:
        return Agreement(Verdict.NOT_CHECKED, 0.0, "its readers ran before it was seen")
    if tolerance is None and operands is not None:
        found = kernel_agreement(node, operands, ref.output, actual, expected)
    else:
        step, quantized = rounding_step([node]), quantized_types([node])
        bounds = KERNEL if tolerance is None else Tolerance.uniform(tolerance, step)
        found = agreement([actual], [expected], bounds, step=step, quantized=quantized)
    if found.ok and has_control_flow(node) and operands is not None:
        parameters = tuple(Parameter(type)() for type in shadow.graph.input_types(node))
        alone = Graph(parameters, Call(node.op, parameters, node.types, node.name).outputs)
        coverage = Coverage(alone)
        coverage.run(alone, operands)
        if coverage.missed:
            return Agreement(Verdict.NOT_CHECKED, found.error, coverage.missed)
    return found
