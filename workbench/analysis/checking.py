"""Checking a trace: a verdict for each step, and the drift of the outputs after each pass."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.analysis.inputs import given_or_valid_inputs
from workbench.analysis.recording import Recording
from workbench.analysis.step_checker import StepChecker
from workbench.ir import (
    Graph,
    InputError,
    Node,
    Parameter,
    Ref,
    Result,
    RewriteError,
    Step,
    Terminal,
    UnsupportedError,
    WorkbenchError,
    evaluate_graph,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.numerics import MAX_ERROR, distance, loss
from workbench.rewrite import Check, Trace
from workbench.rewrite.manager import Progress
from workbench.runtime import Executable

Outputs = Sequence[np.ndarray | None]  # None is for one that nothing can compute


class CheckError(RewriteError):
    """A checked compile found a wrong step. `trace.first_bad` is that step."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(
            f"A rewrite is wrong; this error's `trace` has the evidence.\n{trace.first_bad!r}"
        )
        self.trace = trace


def check_trace(
    item: Trace | Executable,
    inputs: Any = None,
    progress: Progress | None = None,
    max_error: float | None = None,
) -> Trace:
    """Give every step its `check`, and every pass its `drift`. A backend's steps are checked too.

    `inputs` is a list or a dict of arrays; without it, valid ones are made up. `max_error` bounds
    what a lossy pass may do to each node and each output. With neither, a lossy step that was
    measured before keeps its verdict, since made-up data would not suit its calibration.
    """
    trace = item.trace if isinstance(item, Executable) else item
    if not isinstance(trace, Trace):
        raise InputError(f"Expected a trace or an executable; got {type(item).__name__}.")
    if max_error is not None and not max_error >= 0:
        raise InputError(f"`max_error` must be 0 or more, such as 0.05 for 5%; got {max_error}.")
    budget = MAX_ERROR if max_error is None else max_error
    arrays = given_or_valid_inputs(trace.source, inputs, uneven=True)
    checker = StepChecker(trace.source, arrays)
    expected = [checker.recording.values.get(Ref(node.id)) for node in trace.source.results]
    records = []
    drift: float | None = 0.0
    for record in trace.passes:
        steps = trace.steps[len(checker.module.steps) : record.stop]
        is_lossy = record.changes_values
        keeps = is_lossy and inputs is None and max_error is None and all(s.check for s in steps)
        checks = []
        for step in steps:
            if progress:
                progress(f"Checking step {step.index + 1} of {len(trace.steps)}: {step.rule}")
            check = checker.check(step, budget if is_lossy else None)
            if fault := _broken_interface(step):
                check = Check(False, math.inf, fault)
            step.check = (keeps and step.check) or check
            checks.append(step.check)
        is_last = bool(steps) and record.stop == len(trace.steps)
        # Steps whose values are identical cannot have moved the outputs.
        if is_last or any(check.error or not check.ok for check in checks):
            drift, lost = _drift(checker.module.snapshot(), arrays, expected, checker.recording)
            has_fault = any(step.is_wrong for step in trace.steps[: record.stop])
            if is_lossy and not keeps and not has_fault and lost > budget:
                _blame(steps, checks, lost, budget)
        records.append(dataclasses.replace(record, drift=drift))
    trace.passes = tuple(records)
    return trace


def _broken_interface(step: Step) -> str | None:
    """Callers find inputs and outputs by name, which no comparison of values shows."""
    for role, kind in (("input", Parameter), ("output", Result)):
        changes = [(was, now) for _, was, now in step.changes if was and isinstance(was.op, kind)]
        names = {was.name for was, _ in changes}
        kept = {node.name for node in step.added if isinstance(node.op, kind)}
        for was, now in changes:
            if now is None and kind is Result and was.name not in kept:
                return f"the graph loses its output {was.name!r}"
            if now is not None and now.name != was.name and now.name in names:
                return f"the {role} {was.name!r} takes the name of another, {now.name!r}"
    return None


def _blame(steps: Sequence[Step], checks: Sequence[Check], lost: float, budget: float) -> None:
    """Small errors can add up past the budget. The step that loses most answers for them."""
    step, check = max(zip(steps, checks, strict=True), key=lambda pair: pair[1].error)
    what = f"moves an output by {lost:.2g}, past the {budget:g} of `max_error`"
    what = what if lost < math.inf else "gives an output a new NaN or infinity"
    summary = f"its pass {what}, and this step loses the most: {check.error:.2g}"
    step.check = dataclasses.replace(check, ok=False, skipped=None, summary=summary)


def _drift(
    graph: Graph, inputs: Arrays, expected: Outputs, recording: Recording
) -> tuple[float | None, float]:
    """The `distance` and the `loss` of the graph's outputs, with the source's random draws."""

    def run_node(node: Node, operands: Arrays) -> Arrays:
        is_recorded = node.op.effectful and not isinstance(node.op, Terminal)
        if is_recorded or not node.op.can_evaluate:
            return recording.read(graph.nodes, node.outputs)
        return evaluate_node(node, operands)

    try:
        outputs = zip(evaluate_graph(graph, inputs, run_node), expected, strict=True)
        pairs = [(y, wanted) for y, wanted in outputs if wanted is not None]
    except UnsupportedError:
        return None, 0.0
    except (WorkbenchError, ValueError):  # a step broke the graph, or changed its signature
        return math.inf, math.inf
    # Lower precision may well change a class or a count, and a norm says nothing of those.
    floats = [(y, wanted) for y, wanted in pairs if wanted.dtype.kind not in "iub"]
    return (
        max((distance(*pair) for pair in pairs), default=0.0),
        max((loss(*pair) for pair in floats), default=0.0),
    )
