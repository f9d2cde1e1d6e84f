"""Finding the first kernel that departs from the interpreter, with fusion left on."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.analysis.branches import Coverage, has_control_flow
from workbench.analysis.inputs import given_or_valid_inputs
from workbench.ir import (
    Call,
    DType,
    Graph,
    InputError,
    Node,
    Parameter,
    Ref,
    Terminal,
    UnsupportedError,
    WorkbenchError,
    evaluate_node,
    postorder,
)
from workbench.ir.evaluation import Arrays
from workbench.ir.wording import plural
from workbench.numerics import (
    KERNEL,
    Agreement,
    Tolerance,
    Verdict,
    Verdicts,
    agreement,
    quantized_types,
    rounding_step,
)
from workbench.numerics.noise import kernel_agreement
from workbench.runtime import Executable

_ROWS_SHOWN = 12


@dataclass(frozen=True)
class TensorReport:
    """One value that the backend wrote. `low` and `high` span its finite elements.

    `error` is against the interpreter on the very operands that the backend had, so it is this
    node's own. `remark` says where a bad one is worst, or why there was no comparison.
    """

    node: Node
    output: int
    kernel: str
    error: float
    verdict: Verdict
    low: float
    high: float
    nans: int
    infinities: int
    remark: str = ""

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.RIGHT

    def __repr__(self) -> str:
        subject = f"kernel {self.kernel} for {self.node}" if self.kernel else str(self.node)
        counts = f"{self.nans} NaN, {self.infinities} infinite"
        span = "" if math.isnan(self.low) else f"range [{self.low:.4g}, {self.high:.4g}], "
        facts = f"error {self.error:.2g}, {span}{counts}"
        return f"{subject}: {facts}" + (f"; {self.remark}" if self.remark else "")


@dataclass(frozen=True)
class Comparison:
    """`tensors` is in the order in which they were computed."""

    tensors: Sequence[TensorReport]

    @property
    def first_bad(self) -> TensorReport | None:
        return next((row for row in self.tensors if row.verdict is Verdict.WRONG), None)

    @property
    def verdicts(self) -> Verdicts:
        """How many tensors are right, wrong and not checked. Its `ok` is the all-clear."""
        return Verdicts.of((row.verdict, row.remark) for row in self.tensors)

    @property
    def first_nonfinite(self) -> TensorReport | None:
        """Where NaN or infinity first appears, as it does when f16 overflows."""
        return next((row for row in self.tensors if row.nans or row.infinities), None)

    def __repr__(self) -> str:
        worst = max((row.error for row in self.tensors), default=0.0)
        closely = f", to {worst:.2g}" if worst else " exactly"
        count, verdicts = plural(len(self.tensors), "tensor"), self.verdicts
        lines = [f"Against the interpreter, of {count}: {verdicts}."]
        if verdicts.ok and verdicts.right > 1:
            lines = [f"All {count} agree with the interpreter{closely}."]
        if bad := self.first_bad:
            sources = ", ".join(bad.node.origins[:_ROWS_SHOWN])
            lines += [f"First to depart from the interpreter: {bad}", f"It comes from: {sources}"]
        if odd := self.first_nonfinite:
            lines.append(f"First to hold NaN or infinity: {odd}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def line(tag: str, *cells: object) -> str:
            return (
                "<tr>" + "".join(f"<{tag}>{html.escape(str(c))}</{tag}>" for c in cells) + "</tr>"
            )

        rows = [
            line(
                "td",
                "" if row.ok else row.verdict,
                row.node.name,
                row.kernel or row.node.op.label,
                *("" if math.isnan(n) else f"{n:.3g}" for n in (row.error, row.low, row.high)),
                row.nans,
                row.infinities,
            )
            for row in self.tensors
        ]
        head = line("th", "", "node", "kernel", "error", "low", "high", "NaN", "infinite")
        state = " open" if len(rows) <= _ROWS_SHOWN else ""
        table = f"<table>{head}{''.join(rows)}</table>"
        details = f"<details{state}><summary>{len(rows)} tensors</summary>{table}</details>"
        return f"<pre>{html.escape(repr(self))}</pre>{details}"


def compare(
    executable: Executable, inputs: Any = None, tolerance: float | None = None
) -> Comparison:
    """Run once, and check each value that reaches memory against the interpreter.

    `inputs` is a list or a dict of arrays; without it, valid ones are made up. `tolerance` is the
    relative error allowed in floats: by default `numerics.KERNEL`, and more where the
    interpreter's own rounding is that large.
    """
    if not isinstance(executable, Executable):
        kind = type(executable).__name__
        raise InputError(f"Expected an executable, such as `compile` gives; got {kind}.")
    arrays = given_or_valid_inputs(executable.graph, inputs)
    shadow = _Shadow(executable.trace.graph, arrays)
    found: dict[Ref, dict[str, Any]] = {}

    def observe(ref: Ref, array: np.ndarray) -> None:
        if ref not in found:
            found[ref] = _examine(shadow, ref, np.array(array), tolerance)

    executable.run_observed(arrays, observe)
    kernels = {kernel.node.id: kernel.name for kernel in executable.kernels}
    nodes = executable.trace.graph.nodes
    return Comparison(
        [
            TensorReport(nodes[id], output, kernels.get(id, ""), **facts)
            for (id, output), facts in found.items()
        ]
    )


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

    def _run(self, node: Node) -> None:
        self._done.add(node.id)
        operands = [self.values[ref] for ref in node.inputs]
        self._latest = node.id, operands
        for ref in set(node.inputs):
            self._reads[ref] += 1
            if self._reads[ref] == self.graph.user_count(ref):
                del self.values[ref]
        self.values.update(zip(node.outputs, evaluate_node(node, operands), strict=True))


def _examine(
    shadow: _Shadow, ref: Ref, actual: np.ndarray, tolerance: float | None
) -> dict[str, Any]:
    found = _agreement(shadow, ref, actual, tolerance)
    shadow.values[ref] = actual
    numbers = actual.astype(DType.of(actual.dtype).widened.numpy, copy=False)
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (math.nan, math.nan)
    nans = int(np.isnan(numbers).sum())
    counts = {"nans": nans, "infinities": numbers.size - finite.size - nans}
    facts = {"error": found.error, "verdict": found.verdict, "low": low, "high": high}
    return {**facts, **counts, "remark": "" if found.ok else found.summary}


def _agreement(shadow: _Shadow, ref: Ref, actual: np.ndarray, tolerance: float | None) -> Agreement:
    node = shadow.graph.nodes[ref.node]
    try:
        operands = shadow.catch_up(node.id)
    except UnsupportedError as error:
        return Agreement(Verdict.NOT_CHECKED, 0.0, str(error))
    except WorkbenchError as failure:
        return Agreement(Verdict.WRONG, math.inf, f"the interpreter stops: {failure}")
    expected = shadow.values.get(ref)
    if node.op.effectful and not isinstance(node.op, Terminal):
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
