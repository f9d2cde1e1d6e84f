"""Checking each rewrite on the values of one reference run.

A step is evaluated only where it changed the graph. If its results are not within a few units in
the last place, both sides run again in f64, which measures how much of the gap rounding explains.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.analysis.distance import (
    distance,
    errors,
    is_requantized,
    loss,
    rounding_step,
    worst_element,
)
from workbench.analysis.inputs import given_or_valid_inputs
from workbench.analysis.precision import run_precisely
from workbench.analysis.recording import Recording
from workbench.analysis.regions import Rewrite
from workbench.ir import (
    Graph,
    InputError,
    Module,
    Node,
    Ref,
    Terminal,
    UnsupportedError,
    WorkbenchError,
    evaluate_graph,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.rewrite import Check, Trace
from workbench.rewrite.manager import Progress
from workbench.runtime import Executable

_PLAINLY_ROUNDING = 4  # units in the last place
_MARGIN = 8  # times the rounding noise that was measured
_MOST_NEW_NOISE = 1000  # units in the last place; a less stable replacement is a wrong one
_NODES_NAMED = 8


def check_trace(
    item: Trace | Executable, inputs: Any = None, progress: Progress | None = None
) -> Trace:
    """Give every step its `check`, and every pass its `drift`. A backend's steps are checked too.

    `inputs` is a list or a dict of arrays; without it, valid ones are made up.
    """
    trace = item.trace if isinstance(item, Executable) else item
    if not isinstance(trace, Trace):
        raise InputError(f"Expected a trace or an executable; got {type(item).__name__}.")
    arrays = given_or_valid_inputs(trace.source, inputs)
    recording = Recording(trace.source, arrays)
    expected = [recording.values.get(Ref(node.id)) for node in trace.source.results]
    module = Module(trace.source, trace.steps)
    records = []
    drift: float | None = 0.0
    for record in trace.passes:
        for step in trace.steps[module.position : record.stop]:
            if progress:
                progress(f"Checking step {step.index + 1} of {len(trace.steps)}: {step.rule}")
            module.redo()
            step.check = _check_step(Rewrite(step, module), recording, record.changes_values)
        checks = [step.check for step in trace.steps[record.start : record.stop]]
        is_last = bool(checks) and record.stop == len(trace.steps)
        # Steps whose values are identical cannot have moved the outputs.
        if is_last or any(check.error or check.skipped for check in checks):
            drift = _drift(module.snapshot(), arrays, expected, recording)
        records.append(dataclasses.replace(record, drift=drift))
    trace.passes = tuple(records)
    return trace


def _check_step(rewrite: Rewrite, recording: Recording, is_lossy: bool) -> Check:
    olds, news = ([pair[side] for pair in rewrite.pairs] for side in (0, 1))
    kept = {
        ref: recording.values.get(ref) for node in rewrite.edited.values() for ref in node.outputs
    }
    try:
        expected = recording.read(rewrite.before, olds)
        # Later steps are checked on the values that should have been, so one fault shows once.
        kept |= {
            new: x for new, x in zip(news, expected, strict=True) if _is_computed(rewrite, new)
        }
        recording.forget(rewrite.edited.values())
        return _verdict(rewrite, recording, expected, is_lossy)
    except UnsupportedError as error:
        return Check(True, 0.0, f"not checked: {error}", skipped=str(error))
    finally:
        recording.values.update(
            {new: x for _, new in rewrite.pairs if (x := kept.get(new)) is not None}
        )
        recording.forget(rewrite.step.removed)


def _is_computed(rewrite: Rewrite, ref: Ref) -> bool:
    is_new = ref.node in rewrite.added or ref.node in rewrite.edited
    return is_new and rewrite.after[ref.node].op.family != "constant"


def _verdict(rewrite: Rewrite, recording: Recording, expected: Arrays, is_lossy: bool) -> Check:
    try:
        actual = recording.read(rewrite.after, [new for _, new in rewrite.pairs])
    except UnsupportedError:
        raise
    except WorkbenchError as fault:
        return _failure(rewrite, recording, math.inf, f"its replacement fails to run: {fault}")
    gaps = list(map(distance, actual, expected))
    error = max(gaps, default=0.0)
    if error == 0:
        return Check(True, 0.0, "the values are identical")
    if is_lossy:
        return _measure_loss(rewrite, recording)
    units = (rounding_step([rewrite.before[old.node]]) for old, _ in rewrite.pairs)
    if all(gap <= _PLAINLY_ROUNDING * unit for gap, unit in zip(gaps, units, strict=True)):
        return Check(True, error, f"error {error:.2g}, which is rounding")
    return _second_opinion(rewrite, recording)


def _measure_loss(rewrite: Rewrite, recording: Recording) -> Check:
    before, after, edge = rewrite.graphs()
    inputs = recording.read(rewrite.before, edge)
    error = 0.0
    for old, new in zip(evaluate_graph(before, inputs), evaluate_graph(after, inputs), strict=True):
        error = max(error, loss(new, old))
        if error == math.inf:
            return _failure(rewrite, recording, error, f"it overflows: {worst_element(new, old)}")
    return Check(True, error, f"root-mean-square error {error:.2g}, which this pass may bring")


def _second_opinion(rewrite: Rewrite, recording: Recording) -> Check:
    before, after, edge = rewrite.graphs()
    inputs = recording.read(rewrite.before, edge)
    olds, news = evaluate_graph(before, inputs), evaluate_graph(after, inputs)
    exact = run_precisely(before, inputs)
    unit = rounding_step(node for node in before.order if node.op.family != "constant")
    worst = 0.0
    for index, (old, new, truth) in enumerate(zip(olds, news, exact, strict=True)):
        error = _nearer(new, old, truth)
        worst = max(worst, error)
        if error == 0 or is_requantized(new, old, before.order):
            continue
        allowed = 0.0
        if before.output_types[index].dtype.is_float:
            noise = errors(old, truth)
            allowed = _MARGIN * max(unit, float(noise.max(where=np.isfinite(noise), initial=0)))
            if allowed < error < math.inf:
                shaken = _sensitivity(after, inputs, index, unit)
                allowed = max(allowed, min(_MARGIN * shaken, _MOST_NEW_NOISE * unit))
        if error > allowed:
            bound = f", where rounding explains {allowed:.2g}" if error < math.inf else ""
            what = f"error {error:.2g}{bound}: {worst_element(new, old)}"
            return _failure(rewrite, recording, error, what)
    return Check(True, worst, f"error {worst:.2g}, which is rounding")


def _nearer(new: np.ndarray, old: np.ndarray, truth: np.ndarray) -> float:
    """An element is right if it agrees with what was computed before, or with the exact result."""
    gap = distance(new, old)
    if gap == 0 or (new.shape, new.dtype) != (old.shape, old.dtype) or truth.shape != old.shape:
        return gap
    return float(np.minimum(errors(new, old), errors(new, truth)).max())


def _sensitivity(graph: Graph, inputs: Arrays, index: int, unit: float) -> float:
    steady = run_precisely(graph, inputs)[index]
    # A small tensor needs several draws to show its worst.
    draws = range(1 if steady.size > 1000 else 4)
    return max(distance(run_precisely(graph, inputs, unit, seed)[index], steady) for seed in draws)


def _failure(rewrite: Rewrite, recording: Recording, error: float, what: str) -> Check:
    step = rewrite.step
    before, after, edge = rewrite.graphs()
    inputs = dict(zip(before.input_names, recording.read(rewrite.before, edge), strict=True))
    details = (
        f"rule: {step.rule}" + (f", at {step.location}" if step.location else ""),
        f"replaced: {_listed(before.order)}",
        f"with: {_listed(after.order)}",
        "`.check.reproducer` and `.check.rewritten` are these nodes as graphs; they differ on "
        "`.check.inputs`.",
    )
    return Check(False, error, what, None, details, before, after, inputs)


def _listed(nodes: Sequence[Node]) -> str:
    work = [str(node) for node in nodes if not isinstance(node.op, Terminal)]
    rest = [f"{len(work) - _NODES_NAMED} more"] if len(work) > _NODES_NAMED else []
    return ", ".join(work[:_NODES_NAMED] + rest) or "no node of its own"


def _drift(
    graph: Graph, inputs: Arrays, expected: Sequence[np.ndarray | None], recording: Recording
) -> float | None:
    """How far the whole graph's outputs lie from the source's, with the same random draws."""

    def run_node(node: Node, operands: Arrays) -> Arrays:
        is_recorded = node.op.effectful and not isinstance(node.op, Terminal)
        if is_recorded or not node.op.can_evaluate:
            return recording.read(graph.nodes, node.outputs)
        return evaluate_node(node, operands)

    try:
        pairs = zip(evaluate_graph(graph, inputs, run_node), expected, strict=True)
        return max((distance(y, wanted) for y, wanted in pairs if wanted is not None), default=0.0)
    except UnsupportedError:
        return None
    except (WorkbenchError, ValueError):  # a step broke the graph, or changed its signature
        return math.inf
