"""Comparing a model with a reference, layer by layer, in one pass over both."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.comparison.blame import Examiner
from workbench.comparison.cursor import Cursor, Evaluate, release
from workbench.comparison.forced_run import ForcedRun
from workbench.comparison.forms import Form, Pair
from workbench.comparison.judging import Judge
from workbench.comparison.pairing import Pairing
from workbench.comparison.reference import GraphReference, Reference
from workbench.comparison.report import Span, TensorReport, Unpaired
from workbench.comparison.reproducer import Reproducer, layer_reproducer
from workbench.comparison.structure import (
    Structure,
    is_layer_output,
    is_random,
    tensor_name,
)
from workbench.ir import Node, Ref, Result, RunError, Terminal
from workbench.ir.evaluation import Arrays
from workbench.numerics import Agreement, Verdict

_IDENTICAL = Agreement(Verdict.RIGHT, 0.0, "")


class LayerComparison:
    """The model runs twice, in step: forced for each layer's own error, and freely for the rest.

    `edges` maps the ids of the model's parameters and results to the reference's tensors.
    """

    def __init__(
        self,
        structure: Structure,
        inputs: Arrays,
        evaluate: Evaluate,
        reference: Reference,
        edges: Mapping[int, int],
        judge: Judge,
    ) -> None:
        graph = self._graph = structure.graph
        self._structure, self._reference, self._judge = structure, reference, judge
        self._run = run = ForcedRun(structure, evaluate)
        results = {node.id: edges[node.id] for node in graph.results if node.id in edges}
        self._pairing = Pairing(run, reference, judge, results)
        self._free: dict[Ref, np.ndarray | None] = {}  # None once the free run has failed
        self._reproduce = partial(
            _reproducer, structure, inputs, evaluate, reference.restarted(), run.pairs
        )
        self._expected: dict[int, np.ndarray] = {}
        self.rows: dict[Ref, TensorReport] = {}
        self._examiner = Examiner(self._pairing, self.rows)
        self.outputs: list[np.ndarray | None] = [None] * len(graph.results)
        for node, array in zip(graph.parameters, inputs, strict=True):
            ref = Ref(node.id)
            self._free[ref] = run.values[ref] = array
            if node.id in edges:
                expected, form = reference.peek(edges[node.id]), Form.of(array)
                run.pairs[ref] = Pair(edges[node.id], form, "input", form == Form.of(expected))
                self._pairing.taken.add(edges[node.id])

    def run(self) -> None:
        for node, expired in self._graph.schedule:
            if not self._step(node):
                return
            for ref in expired:
                self._run.forget(ref)
                del self._free[ref]
                release(self._graph.nodes[ref.node])

    def expected(self, index: int) -> np.ndarray:
        """One of the reference's outputs."""
        return self._expected[index] if index in self._expected else self._reference.take(index)

    @property
    def unpaired(self) -> list[Unpaired]:
        return _unpaired(self._structure, {*self._run.pairs, *self.rows})

    @property
    def unpaired_in_reference(self) -> list[Unpaired]:
        if not isinstance(reference := self._reference, GraphReference):
            return []
        return _unpaired(reference.structure, {reference.refs[i] for i in self._pairing.taken})

    @property
    def partners(self) -> dict[Ref, int]:
        return {ref: pair.number for ref, pair in self._run.pairs.items()}

    def _step(self, node: Node) -> bool:
        """False if the model cannot go on."""
        run, pairing = self._run, self._pairing
        operands = [run.values[ref] for ref in node.inputs]
        behind = run.operands_behind(node)
        twin = None if isinstance(node.op, Terminal) else pairing.identical(node)
        if twin is not None:
            indices = [pairing.index_of(twin, ref.output) for ref in node.outputs]
            outputs: Arrays = [self._reference.take(index) for index in indices]
        else:
            try:
                outputs = run.evaluate(node, operands)
            except RunError as error:
                return self._go_round(node, error)
        self._run_freely(node, operands, outputs)
        for ref, array in zip(node.outputs, outputs, strict=True):
            run.values[ref], run.sources[ref] = array, dict(behind)
        if isinstance(node.op, Result):
            self.outputs[self._graph.results.index(node)] = self._free[Ref(node.id)]
        elif twin is not None:
            for ref, index, array in zip(node.outputs, indices, outputs, strict=True):
                pair = Pair(index, Form.of(array), "structure", True)
                self._record(ref, pair, array, _IDENTICAL, [node], [twin])
        elif not isinstance(node.op, Terminal):
            for ref in node.outputs:
                if found := pairing.find(node, ref, operands):
                    self._examine(ref, found)
        return True

    def _run_freely(self, node: Node, operands: Arrays, outputs: Arrays) -> None:
        own = [self._free[ref] for ref in node.inputs]
        found: Sequence[np.ndarray | None] = [None] * len(outputs)
        if is_random(node) or all(x is y for x, y in zip(own, operands, strict=True)):
            found = outputs
        elif len(arrays := [x for x in own if x is not None]) == len(own):
            try:
                found = self._run.evaluate(node, arrays)
            except RunError:  # after a fault, which its own layer reports
                found = [None] * len(outputs)
        self._free.update(zip(node.outputs, found, strict=True))

    def _go_round(self, node: Node, error: RunError) -> bool:
        """A node that fails is wrong. The run goes on with its twin's values, if it has one."""
        failure = Agreement(Verdict.WRONG, math.inf, f"it cannot run: {error}")
        twins = self._pairing.twins_of(node)
        for ref in node.outputs:
            self._free[ref] = None
            index = self._pairing.output_partner(ref)
            if index is None and twins:
                index = self._pairing.index_of(twins[0].node, ref.output)
            if index is None:
                self.rows[ref] = self._row(ref, failure, self._run.layer(ref))
                return False
            theirs, expected = self._examiner.layer_of(ref, index), self._reference.take(index)
            pair = Pair(index, Form.of(expected), "structure", True)
            self._record(ref, pair, expected, failure, self._run.layer(ref), theirs)
        return True

    def _examine(self, ref: Ref, pair: Pair) -> None:
        found, ours, theirs = self._examiner.verdict(ref, pair)
        if found.verdict is Verdict.WRONG and self._examiner.blames_a_fused_op(
            ref, pair, ours, theirs
        ):
            found, ours, theirs = self._examiner.verdict(ref, pair)
        self._record(ref, pair, self._reference.take(pair.number), found, ours, theirs)

    def _record(
        self,
        ref: Ref,
        pair: Pair,
        expected: np.ndarray,
        found: Agreement,
        ours: Sequence[Node],
        theirs: Sequence[Node],
    ) -> None:
        node, free = self._graph.nodes[ref.node], self._free[ref]
        is_own = free is self._run.values.get(ref)
        if found is not _IDENTICAL or is_layer_output(node, ref.output):
            if is_own and found.verdict is not Verdict.NOT_CHECKED:
                accumulated = found.error
            else:
                seen = None if free is None else pair.form.to_reference(free, expected)
                accumulated = self._judge.error(seen, expected)
            self.rows[ref] = replace(
                self._row(ref, found, ours),
                accumulated=accumulated,
                reference=self._reference.name(pair.number),
                reference_nodes=theirs,
                paired_by=pair.by,
                _reproduce=partial(self._reproduce, ref),
            )
        if pair.number in self._reference.outputs.values():
            self._expected[pair.number] = expected
        self._pairing.taken.add(pair.number)
        self._run.force(ref, pair, expected)
        if (
            found.error == math.inf
            and Span.of(self._run.values[ref]).infinities > Span.of(expected).infinities
        ):
            self._examiner.overflowed.add(ref)
        if is_own and not found.error and found.ok and pair.is_plain:
            self._free[ref] = self._run.values[ref]  # so the two runs stay one

    def _row(self, ref: Ref, found: Agreement, nodes: Sequence[Node]) -> TensorReport:
        node, main = self._graph.nodes[ref.node], self._examiner.main_node(ref)
        return TensorReport(
            main,
            ref.output if main is node else 0,
            "",
            found.error,
            found.verdict,
            *Span.of(self._free[ref]),
            remark="" if found.ok else found.summary,
            name=tensor_name(node, ref.output),
            nodes=nodes,
        )


def _reproducer(
    structure: Structure,
    inputs: Arrays,
    evaluate: Evaluate,
    reference: Reference,
    pairs: Mapping[Ref, Pair],
    end: Ref,
) -> Reproducer:
    run = Cursor(structure.graph, inputs, evaluate)
    return layer_reproducer(structure, run, reference.restarted(), pairs, end)


def _unpaired(structure: Structure, paired: set[Ref]) -> list[Unpaired]:
    """Weights and shapes are left out: a tool is expected to fold those."""
    return [
        Unpaired(node, ref.output)
        for node in structure.graph.order
        if node.id not in structure.static
        for ref in node.outputs
        if ref not in paired and is_layer_output(node, ref.output)
    ]
