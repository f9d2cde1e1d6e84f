"""Finding the first kernel that departs from the interpreter, with fusion left on."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.analysis.distance import (
    are_few,
    distance,
    errors,
    is_requantized,
    rounding_step,
    worst_element,
)
from workbench.analysis.inputs import given_or_valid_inputs
from workbench.analysis.precision import run_precisely
from workbench.ir import (
    Call,
    DType,
    Graph,
    InputError,
    Node,
    Parameter,
    Ref,
    WorkbenchError,
    evaluate_node,
    postorder,
)
from workbench.ir.evaluation import Arrays
from workbench.runtime import Executable

_MARGIN = 16  # times the interpreter's own rounding error; kernels sum in longer runs than NumPy
_DRAWS = 16  # of rounding noise, to see how far it can move each element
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
    ok: bool
    low: float
    high: float
    nans: int
    infinities: int
    remark: str = ""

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
        return next((row for row in self.tensors if not row.ok), None)

    @property
    def first_nonfinite(self) -> TensorReport | None:
        """Where NaN or infinity first appears, as it does when f16 overflows."""
        return next((row for row in self.tensors if row.nans or row.infinities), None)

    def __repr__(self) -> str:
        worst = max((row.error for row in self.tensors), default=0.0)
        closely = f", to {worst:.2g}" if worst else " exactly"
        lines = [f"All {len(self.tensors)} tensors agree with the interpreter{closely}."]
        if bad := self.first_bad:
            sources = ", ".join(bad.node.origins[:_ROWS_SHOWN])
            lines = [f"First to depart from the interpreter: {bad}", f"It comes from: {sources}"]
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
                "" if row.ok else "wrong",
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
    relative error allowed: by default 1e-4 for f32, ten units in the last place for narrower
    floats, and more where the interpreter's own rounding is that large.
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
    node = shadow.graph.nodes[ref.node]
    error, ok, remark = 0.0, True, ""
    try:
        operands = shadow.catch_up(node.id)
        expected = shadow.values.get(ref)
    except WorkbenchError as failure:
        expected, error, ok, remark = None, math.inf, False, f"the interpreter stops: {failure}"
    if node.op.effectful:
        remark = "not compared, as it cannot be repeated"
    elif expected is not None:
        error = distance(actual, expected)
        ok = error == 0 or _is_rounding(shadow.graph, ref, operands, actual, expected, tolerance)
        remark = "" if ok else worst_element(actual, expected)
    shadow.values[ref] = actual
    numbers = actual.astype(DType.of(actual.dtype).widened.numpy, copy=False)
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (math.nan, math.nan)
    nans = int(np.isnan(numbers).sum())
    counts = {"nans": nans, "infinities": numbers.size - finite.size - nans}
    return {"error": error, "ok": ok, "remark": remark, "low": low, "high": high, **counts}


def _is_rounding(
    graph: Graph,
    ref: Ref,
    operands: Arrays | None,
    actual: np.ndarray,
    expected: np.ndarray,
    tolerance: float | None,
) -> bool:
    node, error = graph.nodes[ref.node], distance(actual, expected)
    unit, is_float = rounding_step([node]), DType.of(expected.dtype).is_float
    if is_float and tolerance is not None:
        return error <= tolerance
    allowed = max(10 * unit, min(1000 * unit, 1e-4)) if is_float else 0.0
    if error <= allowed or is_requantized(actual, expected, [node]):
        return True
    if operands is None or error == math.inf:
        return False
    parameters = tuple(Parameter(type.plain())() for type in graph.input_types(node))
    alone = Graph(parameters, [Call(node.op, parameters, node.types).outputs[ref.output]])
    if is_float:
        (exact,) = run_precisely(alone, operands)
        noise = distance(expected, exact)
        if distance(actual, exact) <= (_MARGIN * noise if noise < math.inf else 10 * unit):
            return True
    # Only a fused kernel rounds on the way, where a cast or a cancellation may magnify that.
    departs = errors(actual, expected).reshape(actual.shape) > allowed
    if not node.op.bodies or not (is_float or are_few(departs)):
        return False
    runs = (run_precisely(alone, operands, 2 * unit, seed)[0] for seed in range(_DRAWS))
    gap, *spreads = (abs(y.astype(float) - expected.astype(float)) for y in (actual, *runs))
    return bool(np.all(gap <= np.max(spreads, 0), where=departs))
