"""Cases from inside If, Loop and Scan: a body as a model of its own, or with fewer nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.comparison.cutting import as_model, constant_for, input_for, unused
from workbench.comparison.structure import tensor_name
from workbench.ir import DType, Graph, Node, Op, Ref, Value, WorkbenchError
from workbench.ir.cutting import cut_values
from workbench.ir.evaluation import Arrays
from workbench.ops.control import If, Loop, RunBody, Scan
from workbench.reduction.case import Case, Unit, unit_of
from workbench.reduction.recording import body_runner

_FIRST_ITERATIONS = 2  # the first one often has a state of zeros


class BodyPath(NamedTuple):
    """The way to a body, which holds in every case that is cut from this one."""

    steps: tuple[tuple[Unit, str], ...]  # a node and the attribute that holds the next body

    def open(self, case: Case) -> tuple[Case, Callable[[Graph], Case], Op] | None:
        """The body on the arguments of one run, how to put another in its place, and its op."""
        (unit, role), *rest = self.steps
        graph = case.graph
        node = next((x for x in _with_bodies(graph) if unit_of(x) == unit), None)
        if node is None or not (runs := _runs(case, node)):
            return None
        inner = case.derive(node.op.bodies[role], runs[0])

        def put(new: Graph) -> Case:
            changed = replace(node, op=replace(node.op, **{role: new}))
            nodes = {**graph.nodes, node.id: changed}
            return case.derive(Graph.from_nodes(nodes, graph.name, graph.metadata), case.inputs)

        if not rest:
            return inner, put, node.op
        if (deeper := BodyPath(tuple(rest)).open(inner)) is None:
            return None
        return deeper[0], lambda new: put(deeper[1](new).graph), deeper[2]


def body_paths(graph: Graph) -> Iterator[BodyPath]:
    """Outer bodies first."""
    for node in _with_bodies(graph):
        for role, body in node.op.bodies.items():
            step = (unit_of(node), role)
            yield BodyPath((step,))
            yield from (BodyPath((step, *path.steps)) for path in body_paths(body))


def droppable(body: Case, op: Op) -> list[Unit]:
    """All but what decides when a loop ends."""
    if not isinstance(op, Loop):
        return body.units
    graph = body.graph
    carried = zip(graph.parameters[1 : 2 + op.carried], graph.results, strict=False)
    next_value = {x.id: [y.id] for x, y in carried}
    needed: set[int] = set()
    pending = [graph.results[0].id]
    while pending:
        if (id := pending.pop()) not in needed:
            needed.add(id)
            pending += next_value.get(id) or [ref.node for ref in graph.nodes[id].inputs]
    deciding = {unit_of(graph.nodes[id]) for id in needed}
    return [unit for unit in body.units if unit not in deciding]


def lifted_bodies(case: Case) -> Iterator[Callable[[], Case]]:
    """Each body as a whole model, on the arguments of each of its telling runs."""
    for node in _with_bodies(case.graph):
        operands = case.values(node.inputs)
        pairs = zip(node.inputs, operands, strict=True)
        weights = {id(array) for ref, array in pairs if ref.node in case.structure.static}
        for arguments in _runs(case, node):
            for body in node.op.bodies.values():
                yield partial(_lifted, case, body, arguments, weights)


def _with_bodies(graph: Graph) -> list[Node]:
    return [node for node in graph.order if isinstance(node.op, If | Loop | Scan)]


def _lifted(case: Case, body: Graph, arguments: Arrays, weights: Collection[int]) -> Case:
    outputs: dict[str, Ref] = {}
    for ref in dict.fromkeys(node.inputs[0] for node in body.results):
        if unit_of(node := body.nodes[ref.node]) is not None:
            outputs[unused(tensor_name(node, ref.output), outputs)] = ref
    arrays = {Ref(x.id): array for x, array in zip(body.parameters, arguments, strict=True)}
    fed: dict[str, tuple[Value, np.ndarray]] = {}

    def given(ref: Ref) -> Value | None:
        if ref not in arrays:
            return None
        if id(arrays[ref]) in weights:
            return constant_for(arrays[ref])
        name = unused(tensor_name(body.nodes[ref.node], 0), {*outputs, *fed})
        fed[name] = input_for(arrays[ref], name), np.array(arrays[ref], order="C")
        return fed[name][0]

    values = cut_values(body.nodes, list(outputs.values()), given)
    model = as_model(case.graph, [x for x, _ in fed.values()], values, list(outputs))
    return case.derive(model, [array for _, array in fed.values()])


def _runs(case: Case, node: Node) -> list[Arrays]:
    """The arguments of the first iterations, of the first to give NaN, and of the last."""
    op, operands = node.op, case.values(node.inputs)
    if isinstance(op, If):
        return [operands[1:]]
    first: list[Arrays] = []
    later: dict[str, Arrays] = {}
    evaluate = body_runner()

    def run(body: Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        if is_early := len(first) < _FIRST_ITERATIONS:
            first.append(arguments)
        else:
            later["last"] = arguments
        outputs = list(map(np.asarray, evaluate(body, arguments)))
        if not is_early and any(map(has_nan, outputs)):
            later.setdefault("NaN", arguments)
        return outputs

    with suppress(WorkbenchError):  # the iteration that stopped it is the last
        if isinstance(op, Loop):
            op.execute(run, *operands)
        elif isinstance(op, Scan):
            _scan(op, run, operands)
    if first:
        return [*first, *later.values()]
    return [[np.array(0, np.int64), np.array(True), *operands[2:]]] if isinstance(op, Loop) else []


def _scan(op: Scan, run: RunBody, operands: Arrays) -> None:
    state, end = operands[: op.carried], op.carried + op.scanned
    for rows in zip(*operands[op.carried : end], strict=False):
        outputs = run(op.body, [*state, *map(np.asarray, rows), *operands[end:]])
        state = list(map(np.asarray, outputs[: op.carried]))


def has_nan(array: np.ndarray) -> bool:
    return DType.of(array.dtype).is_float and bool(np.isnan(array).any())
