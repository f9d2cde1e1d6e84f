"""The verdict on one rewrite, from running the nodes that went beside those that came."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from workbench import ops
from workbench.analysis.branches import Coverage
from workbench.analysis.recording import GUESSED_EXTENT, extents_in, is_possible
from workbench.analysis.regions import Rewrite
from workbench.ir import (
    Constant,
    Graph,
    Node,
    Parameter,
    Result,
    TensorType,
    Terminal,
    UnsupportedError,
    WorkbenchError,
)
from workbench.ir.evaluation import Arrays
from workbench.numerics import ROUNDING, Verdict, distance, loss, rounding_step, worst_element
from workbench.numerics.noise import second_opinion
from workbench.rewrite import Check
from workbench.runtime.inputs import random_array

_NODES_NAMED = 8
_SCALES = (1.0, 30.0, 1e3, 1e6, 1e-3)  # so that thresholds far from 1 are crossed too
_SMALL_CONSTANT = 16  # elements


def rounding_check(error: float) -> Check:
    summary = f"error {error:.2g}, which is rounding" if error else "the values are identical"
    return Check(True, error, summary)


class Judge:
    """`before` and `after` are the two sides of a rewrite, as graphs of the values at `edge`.

    `max_error` is None for a rewrite that claims to be exact.
    """

    def __init__(self, rewrite: Rewrite, max_error: float | None) -> None:
        self._step, self._max_error = rewrite.step, max_error
        self.before, self.after, self.edge = rewrite.graphs()
        self.edge_types: list[TensorType] = list(map(rewrite.type_of, self.edge))
        self.coverage = Coverage(self.before, self.after)

    def check(self, inputs: Arrays) -> tuple[Check, Arrays]:
        """The verdict on these operands, and what the replaced nodes made of them."""
        olds = self.coverage.run(self.before, inputs)
        try:
            news = self.coverage.run(self.after, inputs)
        except UnsupportedError:
            raise
        except WorkbenchError as fault:
            return self.failure(inputs, math.inf, f"its replacement fails to run: {fault}"), olds
        judged = self._exact if self._max_error is None else self._lossy
        return judged(inputs, olds, news), olds

    def _exact(self, inputs: Arrays, olds: Arrays, news: Arrays) -> Check:
        worst, doubt = 0.0, None
        for index, (old, new) in enumerate(zip(olds, news, strict=True)):
            error, result = distance(new, old), self.before.results[index]
            plain = ROUNDING.allowed(rounding_step([result])) if result.type.dtype.is_float else 0
            if error > plain:
                found = second_opinion(new, old, self.before, inputs, index, ROUNDING, self.after)
                if found.verdict is Verdict.WRONG:
                    return self.failure(inputs, found.error, found.summary)
                error, doubt = found.error, doubt if found.ok else found.summary
            worst = max(worst, error)
        return Check.not_checked(doubt) if doubt else rounding_check(worst)

    def _lossy(self, inputs: Arrays, olds: Arrays, news: Arrays) -> Check:
        assert self._max_error is not None
        losses = list(map(loss, news, olds))
        error = max(losses, default=0.0)
        if error == 0:
            return rounding_check(error)
        what = f"root-mean-square error {error:.2g}"
        if error <= self._max_error and error < math.inf:
            return Check(True, error, f"{what}, within the {self._max_error:g} allowed")
        place = worst_element(news[losses.index(error)], olds[losses.index(error)])
        if error == math.inf:
            return self.failure(inputs, error, f"it overflows: {place}")
        what += f", past the {self._max_error:g} of `max_error`"
        return self.failure(inputs, error, f"{what}: {place}")

    def failure(self, inputs: Arrays, error: float, what: str) -> Check:
        step, before, after = self._step, self.before, self.after
        details = (
            f"rule: {step.rule}" + (f", at {step.location}" if step.location else ""),
            f"replaced: {_listed(before.order)}",
            f"with: {_listed(after.order)}",
            "`.check.reproducer` and `.check.rewritten` are these nodes as graphs; they differ on "
            "`.check.inputs`.",
        )
        named = dict(zip(before.input_names, inputs, strict=True))
        return Check(False, error, what, None, details, before, after, named)

    def is_settled(self, index: int) -> bool:
        """Whether an output can be judged even if it is all zero, NaN or empty.

        That is so if it is always empty, if both sides are one computation, or if the replacement
        reads no data: its whole claim is then that the value is this one.
        """
        old, new = self.before.outputs[index], self.after.outputs[index]
        if old.type.dims is not None and 0 in old.type.dims:
            return True
        numbers: dict[object, int] = {}
        if _numbered(self.before, numbers)[index] == _numbered(self.after, numbers)[index]:
            return True
        return new.node.id not in self._from_data(self.after)

    def free_operands(self, like: Arrays) -> Iterator[Arrays]:
        """Random operands of the shapes of `like`. The graph around may be unable to give them."""
        generator = np.random.default_rng(0)
        small = [
            node.op.tensor.array.ravel().astype(np.float64)
            for node in (*self.before.order, *self.after.order)
            if isinstance(node.op, Constant) and node.op.tensor.array.size <= _SMALL_CONSTANT
        ]
        landmarks = np.concatenate([[0.0, 1.0], *small])  # what the nodes may compare with

        def drawn(x: np.ndarray, scale: float | None) -> np.ndarray:
            type = TensorType.of_array(x).plain()
            if scale is None:
                data = generator.choice(landmarks, x.shape) + generator.integers(-1, 2, x.shape)
            elif type.dtype.is_float or (type.dtype.is_integer and scale > 1):
                data = generator.uniform(-scale, scale, x.shape)
            else:
                data = random_array(type, generator)
            with np.errstate(all="ignore"):
                return np.asarray(np.clip(data, *type.dtype.limits)).astype(x.dtype)

        pairs = list(zip(self._not_empty(like, generator), self.edge_types, strict=True))
        if not all(_is_known(type) for type in self.edge_types):
            for scale in (1.0,) if self._has_sizing_operand() else (*_SCALES, None):
                yield [x if _is_known(type) else drawn(x, scale) for x, type in pairs]

    def _has_sizing_operand(self) -> bool:
        """Whether data decides a shape or a trip count, so that large numbers must not be tried."""
        for graph in (self.before, self.after):
            from_data = self._from_data(graph)
            for node in graph.order:
                is_driven = isinstance(node.op, ops.ControlFlow | ops.Scan | ops.Composite)
                places = range(len(node.inputs)) if is_driven else node.op.shape_operands
                sizing = (ref for place, ref in enumerate(node.inputs) if place in places)
                if any(ref.node in from_data for ref in sizing):
                    return True
        return False

    def _from_data(self, graph: Graph) -> set[int]:
        """The nodes whose values depend on more than constants and shapes."""
        parameters = zip(graph.parameters, self.edge_types, strict=True)
        found = {node.id for node, type in parameters if not _is_known(type)}
        for node in graph.order:
            if not node.op.reads_shapes_only and any(ref.node in found for ref in node.inputs):
                found.add(node.id)
        return found

    def _not_empty(self, like: Arrays, generator: np.random.Generator) -> Arrays:
        """`like`, or if one is empty, operands with a low extent for each symbol that was 0."""
        if all(x.size for x in like):
            return like
        pairs = list(zip(self.edge_types, like, strict=True))
        extents = {name: GUESSED_EXTENT for type, _ in pairs for name in type.symbols}
        for type, x in pairs:
            extents |= {name: n for name, n in extents_in(type, x).items() if n}
        types = [(type.substitute(extents), x) for type, x in pairs]
        return [random_array(type, generator) if is_possible(type) else x for type, x in types]

    def other_branches(self, inputs: Arrays) -> Iterator[Arrays]:
        """`inputs` with a condition or a trip count changed, so that another body runs."""
        places = {node.id: place for place, node in enumerate(self.before.parameters)}
        for node in self.before.order:
            if not isinstance(node.op, ops.If | ops.Loop):
                continue
            changed, is_if = list(inputs), isinstance(node.op, ops.If)
            for ref in node.inputs[: 1 if is_if else 2]:
                place = places.get(ref.node)
                if place is not None and not _is_known(self.edge_types[place]):
                    x = inputs[place]
                    changed[place] = np.asarray(~x if is_if else np.maximum(x, 1), x.dtype)
            yield changed


def _is_known(type: TensorType) -> bool:
    """Whether the type tells every element, as it does for a shape."""
    return type.content is not None and None not in type.content


def _numbered(graph: Graph, numbers: dict[object, int]) -> list[int]:
    """Value numbering: outputs that get one number are the same ops on the same operands."""
    found: dict[int, int] = {}
    for node in graph.order:
        what = node.name if isinstance(node.op, Parameter) else node.op
        operands = tuple((found[ref.node], ref.output) for ref in node.inputs)
        if isinstance(node.op, ops.Identity | Result) and operands[0][1] == 0:
            found[node.id] = operands[0][0]
        else:
            found[node.id] = numbers.setdefault((what, operands), len(numbers))
    return [found[node.id] for node in graph.results]


def _listed(nodes: Sequence[Node]) -> str:
    work = [str(node) for node in nodes if not isinstance(node.op, Terminal)]
    rest = [f"{len(work) - _NODES_NAMED} more"] if len(work) > _NODES_NAMED else []
    return ", ".join(work[:_NODES_NAMED] + rest) or "no node of its own"
