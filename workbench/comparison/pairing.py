"""The pairs found so far between a model and its reference, and the quick ways to another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.comparison.forced_run import ForcedRun
from workbench.comparison.forms import Form, Pair, grid_of, rounding_for_readers
from workbench.comparison.judging import Judge
from workbench.comparison.reference import GraphReference, Reference
from workbench.comparison.samples import Candidate, is_uniform
from workbench.comparison.search import Search
from workbench.comparison.structure import (
    is_layer_output,
    names,
    op_behind_default,
)
from workbench.comparison.twins import Operand, Twin, Twins
from workbench.ir import Constant, DType, Node, Ref, Result
from workbench.ir.evaluation import Arrays
from workbench.numerics import distance, loss

_STEPS_PER_NODE, _LEAST_STEPS = 30, 3000  # of looking ahead, in all: the models may be unrelated


class Pairing:
    """`outputs` maps the model's results to the reference's tensors."""

    def __init__(
        self, run: ForcedRun, reference: Reference, judge: Judge, outputs: Mapping[int, int]
    ) -> None:
        self.run, self.reference, self.judge, self.outputs = run, reference, judge, outputs
        self.twins = Twins(reference) if isinstance(reference, GraphReference) else None
        self.taken: set[int] = set()
        self.harmless: set[Ref] = set()  # unpaired tensors that are known to lead to a match
        self.steps_left = _LEAST_STEPS + _STEPS_PER_NODE * len(run.graph.nodes)

    def identical(self, node: Node) -> Node | None:
        """The reference's node that must give what `node` gives, so that only one has to run."""
        operands = self.operands(node, exactly=True)
        if self.twins is None or any(isinstance(x, str) for x in operands):
            return None
        for twin, is_whole in self.twins.find(node, operands)[:2]:
            if is_whole and self.twins.is_identical(node, operands, twin):
                indices = [self.index_of(twin, ref.output) for ref in node.outputs]
                wanted = [self.output_partner(ref) for ref in node.outputs]
                if all(x in (None, index) for x, index in zip(wanted, indices, strict=True)):
                    return twin
        return None

    def operands(self, node: Node, exactly: bool = False) -> list[Operand]:
        """What `Twins` goes by. Unless `exactly`, an operand may be in another form."""
        run, found = self.run, []
        for ref in node.inputs:
            ref = ref if exactly else run.structure.through_conversions(ref, run.is_paired)
            op, pair = op_behind_default(run.graph, ref), run.pairs.get(ref)
            operand: Operand = "static" if ref.node in run.structure.static else "unpaired"
            if isinstance(op, Constant):
                operand = op.tensor
            elif pair and (pair.is_plain or not exactly):
                operand = pair.number
            found.append(operand)
        return found

    def index_of(self, twin: Node, output: int) -> int:
        assert isinstance(self.reference, GraphReference)
        return self.reference.index[Ref(twin.id, output)]

    def twins_of(self, node: Node) -> list[Twin]:
        return self.twins.find(node, self.operands(node)) if self.twins else []

    def output_partner(self, ref: Ref) -> int | None:
        users = self.run.graph.users(ref)
        return next((self.outputs[user.id] for user in users if user.id in self.outputs), None)

    def find(self, node: Node, ref: Ref, operands: Arrays) -> Pair | None:
        """The partner of a value that the run has just computed."""
        run, array = self.run, self.run.values[ref]
        index = self.output_partner(ref)
        if index is None and self.twins is None:
            found = map(self.reference.named, names(node, ref.output) or [node.name])
            index = next((index for index in found if index is not None), None)
        if index is not None:
            return self.as_it_is(array, index, "output" if self.twins else "name")
        if not is_layer_output(node, ref.output):
            return None
        pair = Search(self, node, ref, grid_of(node, operands, array)).run()
        if pair and self.judge.is_lossy and (grid := rounding_for_readers(run.structure, node)):
            return pair._replace(form=replace(pair.form, rounding=grid), is_plain=False)
        return pair

    def as_it_is(self, array: np.ndarray, index: int, by: str) -> Pair:
        """Only the element type may differ: another shape is a fault."""
        expected = self.reference.peek(index)
        form = Form(expected.shape, DType.of(array.dtype))
        return Pair(index, form, by, form == Form.of(expected))

    def matches(self, bound: float, ref: Ref, array: np.ndarray, operands: Arrays) -> bool:
        """Whether a tensor further on is within `bound` of one that has no partner yet."""
        node, reference = self.run.graph.nodes[ref.node], self.reference
        if self.judge.is_lossy and (grid := grid_of(node, operands, array)):
            array = grid.real(array)
        if isinstance(node.op, Result):
            found = [Candidate(0, self.outputs[node.id])] if node.id in self.outputs else []
        elif is_uniform(array):
            return False
        else:
            like = reference.samples.like(array, transposed=True)
            found = sorted(x for x in like if x.gap <= bound and x.number not in self.taken)
        for _, index, layout in found[:2]:
            expected = reference.peek(index)
            if expected.size == array.size:
                actual = Form(array.shape, DType.of(array.dtype), layout)
                ours = actual.to_reference(array, expected)
                if (loss if self.judge.narrow else distance)(ours, expected) <= bound:
                    return True
        return False
