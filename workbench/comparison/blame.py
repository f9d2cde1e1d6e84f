"""The verdict on a layer whose tensor has found its partner, and the node to blame for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench import ops
from workbench.analysis.branches import Coverage, has_control_flow
from workbench.comparison.cutting import input_for, rebuilt
from workbench.comparison.forced_run import Values
from workbench.comparison.forms import Pair
from workbench.comparison.pairing import Pairing
from workbench.comparison.reference import GraphReference
from workbench.comparison.report import TensorReport
from workbench.comparison.structure import (
    is_random,
    only_moves,
    op_type,
)
from workbench.ir import Graph, Node, Ref, Terminal, WorkbenchError
from workbench.ir.evaluation import Arrays
from workbench.numerics import KERNEL, Agreement, Verdict
from workbench.numerics.noise import second_opinion

_DROWNED = 4  # times
_LONGEST_LEFT_OUT = 3  # nodes of the reference that a fused op may have lost


class Examiner:
    """`rows` are the earlier layers'. `overflowed` cannot hold the reference's values."""

    def __init__(self, pairing: Pairing, rows: dict[Ref, TensorReport]) -> None:
        self._pairing, self._run, self._rows = pairing, pairing.run, rows
        self._reference, self._judge = pairing.reference, pairing.judge
        self._structure, self._graph = pairing.run.structure, pairing.run.graph
        self.overflowed: set[Ref] = set()

    def verdict(self, ref: Ref, pair: Pair) -> tuple[Agreement, list[Node], list[Node]]:
        """With the two layers that it is about."""
        ours, theirs = self._run.layer(ref), self.layer_of(ref, pair.number)
        expected = self._reference.peek(pair.number)
        actual = pair.form.to_reference(self._run.values[ref], expected)
        if any(map(is_random, ours)):
            return Agreement(Verdict.NOT_CHECKED, 0.0, "its values are random"), ours, theirs
        if not self._reference.is_dense:  # its tensors may lie far apart
            return self._judge.output(actual, expected), ours, theirs
        read = [self._graph.nodes[x.node] for node in ours for x in node.inputs]
        main = self.main_node(ref)

        def ask_again() -> Agreement | None:
            value = self._run.values[ref]
            if self._cause(main, theirs) or value.dtype != expected.dtype:
                return None
            wanted = pair.form.from_reference(expected)
            # It is the model's layer that is at hand, so the two sides change roles here.
            try:
                return second_opinion(wanted, value, *self._alone(ref), 0, KERNEL)
            except WorkbenchError:  # such as an op that only the engine can run
                return None

        found = self._judge.layer(actual, expected, [*ours, *read, *theirs], ask_again)
        if found.verdict is Verdict.WRONG:
            if not self.overflowed.isdisjoint(self._run.sources[ref]):
                found = Agreement(Verdict.NOT_CHECKED, 0.0, "its operand has overflowed already")
            elif self._is_drowned(ref, found.error):
                found = Agreement(Verdict.RIGHT, found.error, "")
            elif cause := self._cause(main, theirs) or self._left_out(ours, theirs):
                found = found._replace(summary=f"{cause}; {found.summary}")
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
        rows = (self._rows.get(operand) for operand in self._run.sources[ref])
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

    def layer_of(self, ref: Ref, index: int) -> list[Node]:
        reference, taken = self._reference, self._pairing.taken
        if not isinstance(reference, GraphReference):
            return []
        read = (self._run.pairs.get(x) for x in self._run.sources.get(ref, ()))
        if any(pair and pair.number == index for pair in read):  # the reference does nothing here
            return []
        return reference.structure.layer(
            reference.refs[index], lambda x: reference.index[x] in taken
        )

    def main_node(self, ref: Ref) -> Node:
        """The node that does the work, behind the conversions that end its layer."""
        source = self._structure.through_conversions(ref, self._run.is_paired)
        node = self._graph.nodes[source.node]
        if source in self._run.pairs or isinstance(node.op, Terminal):
            return self._run.layer(ref)[0]
        if self._judge.is_lossy and isinstance(node.op, ops.Multiply):  # an integer product's scale
            products = [each for each in self._run.layer(ref) if each.op.compute_bound]
            return products[0] if len(products) == 1 else node
        return node

    def blames_a_fused_op(
        self, ref: Ref, pair: Pair, ours: Sequence[Node], theirs: Sequence[Node]
    ) -> bool:
        """Moves the blame back to a fused op that has lost its last step, such as its bias.

        That op equals an earlier tensor of the reference, and so seemed right. A Transpose counts
        too, since tools merge several into one.
        """
        reference, run = self._reference, self._run
        if not isinstance(reference, GraphReference):
            return False
        missing = reference.structure.primitive_counts(theirs)
        missing -= self._structure.primitive_counts(ours)
        expected = reference.peek(pair.number)
        for operand in list(run.sources[ref]):
            row = self._rows.get(operand)
            if row is None:
                continue
            is_fused = op_type(row.node) not in map(op_type, row.reference_nodes)
            if not (is_fused or isinstance(row.node.op, ops.Transpose)):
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
                if not is_fused and not only_moves(users[0]):
                    break
                if is_fused and not missing & reference.structure.primitive_counts(steps):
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
        row = self._rows[ref]
        found = self._judge.layer(actual, expected, row.nodes, lambda: None)
        lost = " and ".join(map(op_type, steps))
        self._pairing.taken.discard(self._run.pairs[ref].number)
        self._pairing.taken.add(pair.number)
        self._run.force_again(ref, pair, expected)
        self._rows[ref] = replace(
            row,
            error=found.error,
            accumulated=max(row.accumulated, found.error),
            verdict=found.verdict,
            remark="" if found.ok else f"it lacks the reference's {lost}; {found.summary}",
            reference=self._reference.name(pair.number),
            reference_nodes=[*row.reference_nodes, *steps],
            paired_by=pair.by,
        )
