"""Choosing the checks that two sides call for, and joining their findings."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.analysis.inputs import given_or_valid_inputs
from workbench.common.files import as_path
from workbench.comparison.engines import EngineCheck
from workbench.comparison.extents import at_other_extents
from workbench.comparison.forms import Form
from workbench.comparison.generations import TOKENS, compare_generations, prompt_to_compare
from workbench.comparison.judging import Judge
from workbench.comparison.layers import LayerComparison
from workbench.comparison.recordings import as_recorded, is_recording, is_test_folder, read_arrays
from workbench.comparison.reference import GraphReference, Reference
from workbench.comparison.report import Comparison, OutputReport, TensorReport
from workbench.comparison.sides import Side, as_side, counterparts, inputs_for
from workbench.comparison.structure import downstream_of_random
from workbench.decoding import Decoder
from workbench.formats.pytorch import is_module
from workbench.ir import DType, Graph, InputError, Node, Ref, Terminal, evaluate_graph
from workbench.ir.evaluation import Arrays
from workbench.ir.provenance import ancestry
from workbench.numerics import Verdict
from workbench.rewrite import Trace
from workbench.runtime import Backend, Interpreter, create_backend

Rows = dict[Ref, TensorReport]


def compare_sides(
    model: Any,
    reference: Any,
    inputs: Any,
    backend: str | Backend | None,
    tolerance: float | None,
    shapes: Mapping[str, Any] | None,
    other_extents: Any = False,
    tokens: int | None = None,
) -> Comparison:
    """The work of `compare`."""
    if is_test_folder(model):
        inputs, reference = (model if x is None else x for x in (inputs, reference))
        model = as_path(model) / "model.onnx"
    elif inputs is None and is_test_folder(reference):
        inputs = reference
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        hint = "" if isinstance(tolerance, numbers.Real) else " A second model is `reference=`."
        raise InputError(f"`tolerance` is a number from 0 up; got {tolerance!r:.60}.{hint}")
    inputs = read_arrays(inputs, "input")
    chosen = Interpreter() if backend is None else create_backend(backend)
    if isinstance(model, Decoder) and backend is None and reference is None:
        tokens = TOKENS if tokens is None else tokens
    side = as_side(model, "the model", inputs, shapes)
    if side.executable and backend is not None and reference is None:
        raise InputError("An executable has its backend; give its `.graph` to run it on another.")
    if reference is None and isinstance(model, Trace) and isinstance(chosen, Interpreter):
        reference = model.source
    if tokens and (is_module(reference) or is_recording(reference) or other_extents):
        raise InputError("`tokens` is for two models, or two engines, at the prompt's extents.")
    if is_module(reference):
        return _against_module(side.on(chosen), reference, inputs, tolerance, other_extents)
    if is_recording(reference):
        if other_extents:
            raise InputError(
                "Recorded outputs are of one input, so `other_extents` cannot be tried."
            )
        return _against_recording(side.on(chosen), reference, inputs, tolerance)
    other = None if reference is None else as_side(reference, "the reference", inputs, shapes)
    side, other = side.on(chosen), other and other.on(chosen)

    def once(inputs: Any) -> Comparison:
        if other is None:
            return _against_interpreter(side, inputs, tolerance)
        return _against_model(side, other, inputs, tolerance)

    if not other_extents:
        if (prompt := prompt_to_compare(side, other, inputs, tokens)) is None:
            return once(inputs)
        return compare_generations(side, other, prompt, tokens, tolerance, once)
    arrays, _ = inputs_for(side.graph, (other or side).graph, inputs)
    return at_other_extents(side.graph, arrays, other_extents, once)


def _against_interpreter(side: Side, inputs: Any, tolerance: float | None) -> Comparison:
    if not side.has_engine:
        raise InputError(
            "There is nothing to compare the model with: give a `reference`, a `backend`, "
            "or an executable, such as `compile` gives."
        )
    source = side.executable.graph if side.executable else side.graph
    arrays, outputs = given_or_valid_inputs(source, inputs), []
    if side.peer or side.is_compiled_here:
        graph = side.graph
        actual, expected = side.run(arrays), evaluate_graph(graph, arrays, side.evaluate)
        recorded = as_recorded(expected, graph)
        judge = Judge.of(side.structure, None, tolerance)
        outputs = list(_outputs(graph, actual, recorded.outputs, expected, judge))
    rows = _check_engine(side, arrays, tolerance, _any_wrong(outputs))
    labels = side.peer.device_name if side.peer else side.label, "the interpreter"
    return Comparison(list(rows.values()), side.graph, outputs=outputs, labels=labels)


def _against_recording(side: Side, item: Any, inputs: Any, tolerance: float | None) -> Comparison:
    if inputs is None and side.graph.parameters:
        raise InputError("Recorded outputs need the `inputs` that they were recorded on.")
    recorded = as_recorded(item, side.graph)
    judge = Judge.of(side.structure, None, tolerance)
    arrays = given_or_valid_inputs(side.graph, inputs)
    report, rows, _ = _by_layers(side, arrays, recorded, None, judge)
    tensors = list(rows.values())
    return replace(report, tensors=tensors, labels=(side.label, "the recorded values"))


def _against_module(
    side: Side, module: Any, inputs: Any, tolerance: float | None, other_extents: Any
) -> Comparison:
    from workbench.comparison.pytorch.explaining import explained
    from workbench.comparison.pytorch.feeding import Feed
    from workbench.comparison.pytorch.recording import ModuleReference

    feed = Feed.of(module, side.graph, inputs)

    def once(arrays: Arrays) -> Comparison:
        reference = ModuleReference(feed.with_arrays(arrays))
        judge = reference.judge(side.structure, tolerance)
        report, rows, partners = _by_layers(side, arrays, reference, None, judge)
        tensors = explained(side, reference, judge, rows, partners)
        return replace(report, tensors=tensors, labels=(side.label, "the module"))

    return at_other_extents(side.graph, feed.arrays, other_extents or [], once)


def _against_model(side: Side, other: Side, inputs: Any, tolerance: float | None) -> Comparison:
    arrays, theirs = inputs_for(side.graph, other.graph, inputs)
    reference = GraphReference(other.graph, theirs, other.evaluate)
    judge = Judge.of(side.structure, reference.structure, tolerance)
    expected = other.run(theirs) if other.has_engine else None
    report, rows, partners = _by_layers(side, arrays, reference, expected, judge)
    is_unexplained = _any_wrong(report.outputs) and not _any_wrong(rows.values())
    if other.wants_engine_check or (other.has_engine and is_unexplained):
        found = _check_engine(other, theirs, None if judge.is_lossy else tolerance, is_unexplained)
        ours = {reference.refs[index]: ref for ref, index in partners.items() if ref in rows}
        for ref, row in found.items():
            if row.verdict is Verdict.WRONG and ref in ours:
                remark = f"the reference's engine departs from the interpreter: {row.remark}"
                rows[ours[ref]] = replace(
                    rows[ours[ref]],
                    error=row.error,
                    verdict=row.verdict,
                    remark=remark,
                    _reproduce=row._reproduce,
                )
    labels = side.label, other.label if other.label != side.label else "the reference"
    return replace(report, tensors=list(rows.values()), reference_graph=other.graph, labels=labels)


def _by_layers(
    side: Side, arrays: Arrays, reference: Reference, expected: Arrays | None, judge: Judge
) -> tuple[Comparison, Rows, dict[Ref, int]]:
    """What the model means against the reference, and then what its engine makes of it."""
    graph = side.graph
    edges: dict[int, int] = {}
    for nodes, names in ((graph.parameters, reference.inputs), (graph.results, reference.outputs)):
        indices, links = list(names.values()), counterparts([x.name for x in nodes], list(names))
        edges |= {nodes[ours].id: indices[theirs] for ours, theirs in links.items()}
    layers = LayerComparison(side.structure, arrays, side.evaluate, reference, edges, judge)
    layers.run()
    if expected is None:
        expected = [layers.expected(index) for index in reference.outputs.values()]
    actual = side.run(arrays) if side.has_engine else layers.outputs
    outputs = list(_outputs(graph, actual, reference.outputs, expected, judge))
    rows = layers.rows
    is_unexplained = _any_wrong(outputs) and not _any_wrong(rows.values())
    if side.wants_engine_check or (side.has_engine and is_unexplained):
        tolerance = None if judge.is_lossy else judge.tolerance
        found = _check_engine(side, arrays, tolerance, is_unexplained)
        rows = _joined(graph, rows, found, judge.is_lossy)
    unpaired = layers.unpaired, layers.unpaired_in_reference
    return Comparison([], graph, None, outputs, *unpaired, judge.metric), rows, layers.partners


def _check_engine(side: Side, arrays: Arrays, tolerance: float | None, bisects: bool) -> Rows:
    if side.executable and side.is_compiled_here:
        compiled = Side(side.executable.trace.graph, side.label, side.executable)
        return _on_source(_check_engine(compiled, arrays, tolerance, bisects), side.graph)
    check = EngineCheck(side.structure, arrays, side.evaluate, tolerance)
    if side.peer:
        check.run_peer(side.peer)
        if bisects and not _any_wrong(check.rows.values()):
            check.bisect(side.peer)
    elif side.executable:
        check.run_executable(side.executable)
    return check.rows


def _joined(graph: Graph, rows: Rows, engine: Rows, is_lossy: bool) -> Rows:
    """A layer that means the right thing is still wrong if the engine runs it wrongly."""
    joined = dict(rows)
    for ref, row in engine.items():
        old = rows.get(ref)
        if row.verdict is Verdict.WRONG and not (old and old.verdict is Verdict.WRONG):
            joined[ref] = replace(
                row, remark=f"its engine departs from the interpreter: {row.remark}"
            )
        elif old:
            facts = (old, row) if old.ok and not is_lossy else (old,)
            error, total = max(x.error for x in facts), max(x.accumulated for x in facts)
            joined[ref] = replace(old, kernel=row.kernel, error=error, accumulated=total)
    return {ref: joined[ref] for node in graph.order for ref in node.outputs if ref in joined}


def _outputs(
    graph: Graph,
    actual: Sequence[np.ndarray | None],
    names: Mapping[str, int],
    expected: Arrays,
    judge: Judge,
) -> Iterator[OutputReport]:
    links, random = counterparts(graph.output_names, list(names)), downstream_of_random(graph)
    for place, (node, array) in enumerate(zip(graph.results, actual, strict=True)):
        if place not in links:
            yield OutputReport(node.name, Verdict.NOT_CHECKED, 0.0, "the reference lacks it")
        elif array is None:
            yield OutputReport(node.name, Verdict.WRONG, math.inf, "the model fails before it")
        else:
            wanted = expected[links[place]]
            form = Form(wanted.shape, DType.of(array.dtype))
            found = judge.output(form.to_reference(array, wanted), wanted)
            if found.verdict is Verdict.WRONG and node.id in random:
                yield OutputReport(node.name, Verdict.NOT_CHECKED, 0.0, "its values are random")
            else:
                remark = "" if found.ok else found.summary
                yield OutputReport(node.name, found.verdict, found.error, remark)
    for place, name in enumerate(names):
        if place not in links.values():
            yield OutputReport(name, Verdict.NOT_CHECKED, 0.0, "the model lacks it")


def _any_wrong(rows: Iterable[TensorReport | OutputReport]) -> bool:
    return any(row.verdict is Verdict.WRONG for row in rows)


def _on_source(rows: Rows, source: Graph) -> Rows:
    """For a graph that was compiled here: the user knows its nodes, and not the compiled ones."""
    places = {node.origin: place for place, node in enumerate(source.order)}

    def behind(nodes: Iterable[Node]) -> list[Node]:
        origins = ancestry(node.origin for node in nodes)
        found = [source.order[place] for place in sorted(places[x] for x in origins if x in places)]
        return [node for node in found if not isinstance(node.op, Terminal)] or found

    moved: Rows = {}
    for row in rows.values():
        node = (behind([row.node]) or source.order)[-1]
        ref = Ref(node.id, min(row.output, len(node.types) - 1))
        new = replace(row, node=node, output=ref.output, nodes=behind(row.nodes))
        # A reorder gives a second row for one node.
        moved[ref] = max(moved.get(ref, new), new, key=lambda row: row.badness)
    return moved
