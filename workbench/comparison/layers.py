"""Comparing a model with a reference, layer by layer, in one pass over both."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workbench import ops
from workbench.analysis.branches import Coverage, has_control_flow
from workbench.comparison.cursor import Cursor, Evaluate, release
from workbench.comparison.cutting import input_for, rebuilt
from workbench.comparison.forced_run import ForcedRun, Values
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
    op_type,
    tensor_name,
)
from workbench.ir import Graph, Node, Ref, Result, RunError, Terminal, WorkbenchError
from workbench.ir.evaluation import Arrays
from workbench.numerics import KERNEL, Agreement, Verdict
from workbench.numerics.noise import second_opinion

_IDENTICAL = Agreement(Verdict.RIGHT, 0.0, "")
_DROWNED = 4  # times
_LONGEST_LEFT_OUT = 3  # nodes of the reference that a fused op may have lost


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
        self._overflowed: set[Ref] = set()  # too narrow to hold the reference's values
        self.rows: dict[Ref, TensorReport] = {}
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
            theirs, expected = self._layer_of(ref, index), self._reference.take(index)
            pair = Pair(index, Form.of(expected), "structure", True)
            self._record(ref, pair, expected, failure, self._run.layer(ref), theirs)
        return True

    def _examine(self, ref: Ref, pair: Pair) -> None:
        found, ours, theirs = self._verdict(ref, pair)
        if found.verdict is Verdict.WRONG and self._blames_a_fused_op(ref, pair, ours, theirs):
            found, ours, theirs = self._verdict(ref, pair)
        self._record(ref, pair, self._reference.take(pair.number), found, ours, theirs)

    def _verdict(self, ref: Ref, pair: Pair) -> tuple[Agreement, list[Node], list[Node]]:
        """With the two layers that it is about."""
        ours, theirs = self._run.layer(ref), self._layer_of(ref, pair.number)
        expected = self._reference.peek(pair.number)
        actual = pair.form.to_reference(self._run.values[ref], expected)
        if any(map(is_random, ours)):
            return Agreement(Verdict.NOT_CHECKED, 0.0, "its values are random"), ours, theirs
        if not isinstance(self._reference, GraphReference):  # its tensors may lie far apart
            return self._judge.output(actual, expected), ours, theirs
        read = [self._graph.nodes[x.node] for node in ours for x in node.inputs]
        main = self._main_node(ref)

        def ask_again() -> Agreement | None:
            ours = self._run.values[ref]
            if self._cause(main, theirs) or ours.dtype != expected.dtype:
                return None
            wanted = pair.form.from_reference(expected)
            # It is the model's layer that is at hand, so the two sides change roles here.
            try:
                return second_opinion(wanted, ours, *self._alone(ref), 0, KERNEL)
            except WorkbenchError:  # such as an op that only the engine can run
                return None

        found = self._judge.layer(actual, expected, [*ours, *read, *theirs], ask_again)
        if found.verdict is Verdict.WRONG and self._is_drowned(ref, found.error):
            found = Agreement(Verdict.RIGHT, found.error, "")
        if found.verdict is Verdict.WRONG and (
            text := self._cause(main, theirs) or self._left_out(ours, theirs)
        ):
            found = found._replace(summary=f"{text}; {found.summary}")
        if found.verdict is Verdict.WRONG and not self._overflowed.isdisjoint(
            self._run.sources[ref]
        ):
            found = Agreement(Verdict.NOT_CHECKED, 0.0, "its operand has overflowed already")
        if found.ok and any(map(has_control_flow, ours)):
            layer, operands = self._alone(ref)
            coverage = Coverage(layer)
            coverage.run(layer, operands)
            if coverage.missed:
                found = Agreement(Verdict.NOT_CHECKED, found.error, coverage.missed)
        return found, ours, theirs

    def _is_drowned(self, ref: Ref, error: float) -> bool:
        """Whether an error is far below the noise of a lossy operand that was paired by value.

        That noise may have hidden the step that sets the operand's true partner apart.
        """
        rows = (self.rows.get(operand) for operand in self._run.sources[ref])
        guessed = (row for row in rows if row and row.ok and row.paired_by == "value")
        noise = max((row.error for row in guessed), default=0.0)
        return self._judge.is_lossy and self._judge.tolerance is None and _DROWNED * error < noise

    def _alone(self, ref: Ref) -> tuple[Graph, Arrays]:
        operands = self._run.sources[ref]
        inputs = {x: input_for(array, f"x{n}") for n, (x, array) in enumerate(operands.items())}
        outputs = rebuilt(self._graph, [ref], inputs.get)
        return Graph(list(inputs.values()), outputs), list(operands.values())

    def _cause(self, node: Node, theirs: Sequence[Node]) -> str:
        """How the two graphs differ here, where each has one node that can be set by the other."""
        reference, twins = self._reference, self._pairing.twins
        if twins is None or not isinstance(reference, GraphReference) or self._judge.is_lossy:
            return ""
        working = [each for each in theirs[:-1] if each.id not in reference.structure.static]
        operands = self._pairing.operands(node)
        if not theirs:
            return "the reference has no such node"
        return "" if working or "unpaired" in operands else twins.cause(node, operands, theirs[-1])

    def _left_out(self, ours: Sequence[Node], theirs: Sequence[Node]) -> str:
        """Names the reference's first op here, if the model's layer does not seem to have it."""
        if not isinstance(reference := self._reference, GraphReference):
            return ""
        working = [node for node in theirs if node.id not in reference.structure.static]
        if len(working) < 2 or len(working[0].inputs) > 1:
            return ""
        first = reference.structure.primitive_counts(working[:1])
        is_lost = first - self._structure.primitive_counts(ours)
        return f"the reference applies {op_type(working[0])} first" if is_lost else ""

    def _layer_of(self, ref: Ref, index: int) -> list[Node]:
        reference, taken = self._reference, self._pairing.taken
        if not isinstance(reference, GraphReference):
            return []
        read = (self._run.pairs.get(x) for x in self._run.sources.get(ref, ()))
        if any(pair and pair.number == index for pair in read):  # the reference does nothing here
            return []
        return reference.structure.layer(
            reference.refs[index], lambda x: reference.index[x] in taken
        )

    def _main_node(self, ref: Ref) -> Node:
        """The node that does the work, behind the conversions that end its layer."""
        source = self._structure.through_conversions(ref, self._run.is_paired)
        node = self._graph.nodes[source.node]
        if source in self._run.pairs or isinstance(node.op, Terminal):
            return self._run.layer(ref)[0]
        if self._judge.is_lossy and isinstance(node.op, ops.Multiply):  # an integer product's scale
            products = [each for each in self._run.layer(ref) if each.op.compute_bound]
            return products[0] if len(products) == 1 else node
        return node

    def _blames_a_fused_op(
        self, ref: Ref, pair: Pair, ours: Sequence[Node], theirs: Sequence[Node]
    ) -> bool:
        """Moves the blame back to a fused op that has lost its last step, such as its bias.

        That op equals an earlier tensor of the reference, and so seemed right.
        """
        reference, run = self._reference, self._run
        if not isinstance(reference, GraphReference):
            return False
        missing = reference.structure.primitive_counts(theirs)
        missing -= self._structure.primitive_counts(ours)
        expected = reference.peek(pair.number)
        for operand in list(run.sources[ref]):
            row = self.rows.get(operand)
            if not row or op_type(row.node) in map(op_type, row.reference_nodes):
                continue
            was = run.pairs[operand]
            steps: list[Node] = []
            at = reference.refs[was.number]
            while len(steps) < _LONGEST_LEFT_OUT:
                users = [x for x in reference.graph.users(at) if not x.op.reads_shapes_only]
                if len(users) != 1 or users[0] not in theirs[:-1]:
                    break
                steps.append(users[0])
                at = Ref(users[0].id)
                wanted = reference.peek(reference.index[at])
                if wanted.size != math.prod(was.form.shape):
                    break
                if not missing & reference.structure.primitive_counts(steps):
                    continue
                trial: Values = run.sources[ref] | {operand: was.form.from_reference(wanted)}
                actual = pair.form.to_reference(run.computed(ref, trial), expected)
                if self._judge.closely(actual, expected, ours).ok:
                    had = was.form.to_reference(run.sources[ref][operand], wanted)
                    now = was._replace(number=reference.index[at], by="effect")
                    self._move_blame(operand, now, had, wanted, steps)
                    return True
        return False

    def _move_blame(
        self, ref: Ref, pair: Pair, actual: np.ndarray, expected: np.ndarray, steps: list[Node]
    ) -> None:
        row = self.rows[ref]
        found = self._judge.layer(actual, expected, row.nodes, lambda: None)
        lost = " and ".join(map(op_type, steps))
        self._pairing.taken.discard(self._run.pairs[ref].number)
        self._pairing.taken.add(pair.number)
        self._run.force_again(ref, pair, expected)
        self.rows[ref] = replace(
            row,
            error=found.error,
            accumulated=max(row.accumulated, found.error),
            verdict=found.verdict,
            remark="" if found.ok else f"it lacks the reference's {lost}; {found.summary}",
            reference=self._reference.name(pair.number),
            reference_nodes=[*row.reference_nodes, *steps],
            paired_by=pair.by,
        )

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
            self._overflowed.add(ref)
        if is_own and not found.error and found.ok and pair.is_plain:
            self._free[ref] = self._run.values[ref]  # so the two runs stay one

    def _row(self, ref: Ref, found: Agreement, nodes: Sequence[Node]) -> TensorReport:
        node, main = self._graph.nodes[ref.node], self._main_node(ref)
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
